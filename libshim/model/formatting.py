"""Text for people to read."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence


def format_name_list(words: Iterable[str], most: int = 4) -> str:
    """`a`, `b` and 3 more."""
    items = [f"`{word}`" for word in dict.fromkeys(words)]
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} more"]
    return join_with_and(items)


def join_with_and(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_size(size: int) -> str:
    """`263 MB`, `1.2 GB`."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale * 0.9995:
            return f"{size / scale:.{1 if size < 9.95 * scale else 0}f} {unit}"
    return f"{size} bytes"


def quote_for_shell(text: str) -> str:
    """For a command in a hint, to be pasted into this system's shell."""
    if os.name != "nt":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w:\\/.~+-]+", text) else f'"{text}"'
