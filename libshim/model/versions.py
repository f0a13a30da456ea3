"""Versions of libraries, toolkits and drivers: plain runs of numbers."""

import re

Version = tuple[int, ...]


def parse_version(text: str) -> Version:
    """The first run of dotted numbers in `text`, or `()`."""
    match = re.search(r"[0-9]{1,18}(?:\.[0-9]{1,18})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def decode_toolkit_version(number: int) -> Version:
    """A toolkit's functions give 10.1 as 10010."""
    return number // 1000, number % 1000 // 10
