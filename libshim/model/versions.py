"""Versions of libraries, toolkits and drivers: plain runs of numbers."""

import re
from collections.abc import Iterable

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """Return the first run of dotted numbers in `text`, or `()`."""
    match = re.search(r"[0-9]{1,18}(?:\.[0-9]{1,18})*", text)
    if not match:
        return ()
    return tuple(map(int, match[0].split(".")))


def newest_glibc_version(symbol_versions: Iterable[str]) -> Version:
    """Return the newest release of glibc among some symbol versions, or `()`.

    glibc also defines marks that are no release, such as `GLIBC_ABI_DT_X86_64_PLT`.
    """
    releases = [name for name in symbol_versions if name.startswith("GLIBC_2")]
    return max(map(parse_version, releases), default=())


def format_version(version: Version) -> str:
    """Return a version with dots between its numbers."""
    return ".".join(map(str, version))


def decode_toolkit_version(number: int) -> Version:
    """Return the version in the number that a toolkit's functions give: 10010 is 10.1."""
    return number // 1000, number % 1000 // 10
