"""Tells the loads that a failed command complains of from those that may be only probes."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from libshim.model.names import library_stem
from libshim.needs.observed import MissedLibrary

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"(another exception occurred|the following exception):\s+Traceback")
_PYTEST_ERROR_LINE = re.compile(r"(?m)^E  .*\n")


def split_misses_by_blame(
    misses: Sequence[MissedLibrary], output: str, errors: str
) -> tuple[list[MissedLibrary], list[MissedLibrary]]:
    """Return the misses that stopped a command, and the others with the likeliest cause first."""
    final_error = _extract_final_error(errors.strip() or output.strip())
    final_error += "".join(_PYTEST_ERROR_LINE.findall(output))
    blamed = [miss for miss in misses if miss.is_fatal or _is_mentioned_in(final_error, miss)]
    blamed += _find_other_spellings(blamed, misses)

    others = [miss for miss in reversed(misses) if miss not in blamed]
    others.sort(key=lambda miss: not _is_mentioned_in(output + errors, miss))
    return blamed, others


def _find_other_spellings(
    blamed: Sequence[MissedLibrary], misses: Sequence[MissedLibrary]
) -> list[MissedLibrary]:
    """Return the misses that are further tries to open a blamed library.

    Code that complains of `libusb` has tried `libusb-1.0` as well.
    """
    prefixes: tuple[str, ...] = ()
    for miss in blamed:
        if not miss.linked_by:
            prefixes += (f"{library_stem(miss.name)}-",)
    spellings = []
    for miss in misses:
        if miss not in blamed and not miss.linked_by and miss.name.startswith(prefixes):
            spellings.append(miss)
    return spellings


def _extract_final_error(text: str) -> str:
    """Return the messages of the last chain of exceptions, or else the last line."""
    if _TRACEBACK not in text:
        return text.rpartition("\n")[2] + "\n"
    last_chain = _CHAINED.sub("", text).rpartition(_TRACEBACK)[2]
    messages = []
    for line in last_chain.splitlines():
        if not line.startswith("  "):  # The frames are indented.
            messages.append(f"{line}\n")
    return "".join(messages)


def _is_mentioned_in(text: str, miss: MissedLibrary) -> bool:
    """Say whether a text names a missed library, or the file that links it.

    `libzbar.so.0` may be called `zbar`, and a plugin's need goes by the plugin's name.
    """
    plugin = PureWindowsPath(miss.linked_by).name.partition(".")[0]
    words = []
    for name in filter(None, (miss.name, plugin)):
        words.append(re.escape(library_stem(name).removeprefix("lib")))
    any_word = "|".join(words)
    return bool(re.search(rf"(?<!\w)(lib)?({any_word})(?![a-z0-9])", text, re.IGNORECASE))
