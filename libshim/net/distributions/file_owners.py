"""Chooses the package for a file at a full path, by name where a mirror has no lists of files."""

import re
from collections.abc import Iterable
from functools import cache

from libshim.model.system_files import COMMON_WORD, MIN_LONG_WORD
from libshim.net.distributions.catalogue import DistroPackage

_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_NEVER_DATA = re.compile(r"(python|golang|librust|libghc|node|ruby|r-cran)\d?-|.*-(dev|doc|dbg)$")
_MIN_WORD = 3


def rank_file_owner(path: str, record: DistroPackage) -> tuple[bool, int, int]:
    """Return a key that puts first the package of the right sort on which most others depend."""
    is_wrong_sort = (".so" in path) == record.is_for_any_machine
    return is_wrong_sort, -record.dependents, record.size


def guess_file_owners(path: str, packages: Iterable[DistroPackage]) -> list[DistroPackage]:
    """Return the packages that are named after a path, the likeliest first.

    `tesseract-ocr-eng` is named after `/usr/share/tesseract-ocr/5/tessdata/eng.traineddata`.
    """
    path = re.sub(r"/\w+-linux-gnu\w*", "", path)
    path_parts = [*_split_name(path), *_split_name(path.lower())]
    ranked = []
    for record in packages:
        parts = _split_name(record.name)
        shared = [part for part in parts if _is_in_path(part, path, path_parts)]
        longest = max((len(part) for part in shared if part.isalpha()), default=0)
        if longest < _MIN_WORD or _NEVER_DATA.match(record.name):
            continue
        is_whole = all(part in shared or part.isdigit() for part in parts)
        # A plugin's package is also named for its host, and a folder's for what it puts there.
        is_close = longest >= MIN_LONG_WORD and (len(shared) > 1 or path.endswith(f"/{parts[0]}"))
        if is_whole or is_close:
            is_wrong_sort, *rest = rank_file_owner(path, record)
            ranked.append(((-len(shared), is_wrong_sort, not is_whole, rest), record))
    ranked.sort(key=lambda pair: pair[0])
    return [record for _, record in ranked]


def _is_in_path(part: str, path: str, path_parts: list[str]) -> bool:
    """Say whether a path has a part of a name, if only as `corlib` is in `mscorlib`."""
    if len(part) >= MIN_LONG_WORD:
        return part in path.lower()
    return part in path_parts


@cache
def _split_name(text: str) -> list[str]:
    """Return the telling words and the numbers of a path or a name, with no leading `lib`."""
    parts = [part.lower().removeprefix("lib") for part in _NAME_PART.findall(text)]
    return [part for part in parts if part and not COMMON_WORD.fullmatch(part)]
