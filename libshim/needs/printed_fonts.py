"""The fonts that a failed command's output shows it to lack."""

import re

from libshim.loader.target_loader import Loader
from libshim.needs.observed import MissedLibrary
from libshim.needs.scripts import ANY_SCRIPT


def list_printed_fonts(output: str, loader: Loader) -> list[MissedLibrary]:
    """Return a miss for the usual font, if a command says that it finds none.

    A wheel that bundles fontconfig lacks no library, so nothing else would bring it a font.
    """
    rules = loader.knowledge.data.fonts
    if loader.target.platform.system != "linux" or not re.search(rules.complaint, output):
        return []
    owner = ANY_SCRIPT if loader.target.interpreter else ""
    return [MissedLibrary(owner, name) for name in rules.features["fonts"]]
