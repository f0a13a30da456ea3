"""The packages that an interpreter can import, listed from their folder names alone."""

import re
from collections.abc import Iterable
from pathlib import Path

from libshim.host.folders import list_names
from libshim.knowledge import Knowledge
from libshim.model.names import normalize_package_name
from libshim.model.target import Distribution, Target

_METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info")


def list_distributions(folders: Iterable[Path]) -> tuple[Distribution, ...]:
    return tuple(
        Distribution(normalize_package_name(match[1]), match[2], folder / name)
        for folder in folders
        for name in list_names(folder)
        if (match := _METADATA_FOLDER.fullmatch(name))
    )


def watched_packages(target: Target, knowledge: Knowledge) -> list[Distribution]:
    """The stacks and their wheels. A change among them makes a shim stale."""
    return [
        distribution
        for distribution in target.distributions
        if distribution.metadata.suffix == ".dist-info"
        and distribution.metadata.name.lower().startswith(knowledge.watched_prefixes)
    ]
