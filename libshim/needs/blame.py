"""Tells the loads that a failed command complains of from those that may be only probes."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

from libshim.model.names import library_stem
from libshim.needs.observed import MissedLibrary

_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = re.compile(r"(another exception occurred|the following exception):\s+Traceback")


def split_misses_by_blame(
    misses: Sequence[MissedLibrary], output: str, errors: str
) -> tuple[list[MissedLibrary], list[MissedLibrary]]:
    """Those that stopped it, and the others with the likeliest first."""
    verdict = _extract_final_error(errors.strip() or output.strip())
    verdict += "".join(re.findall(r"(?m)^E  .*\n", output))  # pytest's form of an exception.
    blamed = [miss for miss in misses if miss.is_fatal or _is_mentioned_in(verdict, miss)]
    # Code that complains of `libusb` has tried `libusb-1.0` as well.
    starts = tuple(f"{library_stem(miss.name)}-" for miss in blamed if not miss.linked_by)
    blamed += [
        m for m in misses if m not in blamed and not m.linked_by and m.name.startswith(starts)
    ]
    others = [miss for miss in reversed(misses) if miss not in blamed]
    return blamed, sorted(others, key=lambda miss: not _is_mentioned_in(output + errors, miss))


def _extract_final_error(text: str) -> str:
    """The messages of the last chain of exceptions, or else the last line."""
    if _TRACEBACK not in text:
        return text.rpartition("\n")[2] + "\n"
    lines = _CHAINED.sub("", text).rpartition(_TRACEBACK)[2].splitlines()
    return "".join(f"{line}\n" for line in lines if not line.startswith("  "))


def _is_mentioned_in(text: str, miss: MissedLibrary) -> bool:
    """`libzbar.so.0` may be called `zbar`, and a plugin's need goes by the plugin's name."""
    names = filter(None, [miss.name, PureWindowsPath(miss.linked_by).name.partition(".")[0]])
    words = "|".join(re.escape(library_stem(name).removeprefix("lib")) for name in names)
    return bool(re.search(rf"(?<!\w)(lib)?({words})(?![a-z0-9])", text, re.IGNORECASE))
