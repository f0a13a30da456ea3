"""Searches of a package's summary, source and binaries, for signs of what it is there to do."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary
from libshim.needs.loading_source import LoadingSource


def is_described_as(source: LoadingSource, pattern: str) -> bool:
    """Say whether the name or the summary of a package's distribution matches, in any case."""
    distribution = source.installed.find_distribution(source.package.location)
    if not distribution:
        return False
    return bool(re.search(pattern, f"{distribution.name} {distribution.summary}", re.IGNORECASE))


def list_shipped_binaries(source: LoadingSource) -> list[Path]:
    """Return a package's modules and libraries, with those that auditwheel has grafted."""
    grafted = source.installed.find_grafted_libraries(source.package.location)
    return list(dict.fromkeys([*source.package.libraries.values(), *grafted]))


def any_file_matches(source: LoadingSource, pattern: str) -> bool:
    """Say whether a package's source, its binaries or their names match a pattern."""
    binaries = list_shipped_binaries(source)
    if any(re.search(pattern, file.name) for file in binaries):
        return True
    return any_source_matches(source, pattern) or any_binary_matches(binaries, pattern)


def any_source_matches(source: LoadingSource, pattern: str) -> bool:
    """Say whether one of a package's Python files matches a pattern."""
    expression = re.compile(pattern.encode())
    for path in source.package.sources:
        with suppress(OSError):
            if expression.search(Path(path).read_bytes()):
                return True
    return False


def any_binary_matches(binaries: Iterable[Path], pattern: str) -> bool:
    """Say whether the data of one of these binaries match a pattern."""
    for file in binaries:
        with suppress(BadBinary):
            if find_strings(file, pattern):
                return True
    return False
