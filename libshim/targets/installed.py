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
    """Return the Python packages that are installed in these folders, in order."""
    distributions = []
    for folder in folders:
        for entry in list_names(folder):
            if match := _METADATA_FOLDER.fullmatch(entry):
                name = normalize_package_name(match[1])
                distributions.append(Distribution(name, version=match[2], metadata=folder / entry))
    return tuple(distributions)


def watched_packages(target: Target, knowledge: Knowledge) -> list[Distribution]:
    """Return a target's stacks and their wheels. A change among them makes a shim stale."""
    watched = []
    for distribution in target.distributions:
        if distribution.metadata.suffix != ".dist-info":
            continue
        if distribution.metadata.name.lower().startswith(knowledge.watched_prefixes):
            watched.append(distribution)
    return watched
