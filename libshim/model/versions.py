"""Versions of libraries, toolkits and drivers: plain runs of numbers."""

import re

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """Return the first run of dotted numbers in `text`, or `()`."""
    match = re.search(r"[0-9]{1,18}(?:\.[0-9]{1,18})*", text)
    if not match:
        return ()
    return tuple(map(int, match[0].split(".")))


def format_version(version: Version) -> str:
    """Return a version with dots between its numbers."""
    return ".".join(map(str, version))


def decode_toolkit_version(number: int) -> Version:
    """Return the version in the number that a toolkit's functions give: 10010 is 10.1."""
    return number // 1000, number % 1000 // 10
