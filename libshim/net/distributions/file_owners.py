"""Guesses which package holds a file, from its path alone, where a mirror has no list of files."""

import re
from collections.abc import Iterable

from libshim.model.system_files import COMMON_WORD, list_telling_words
from libshim.net.distributions.catalogue import DistroPackage

_NAME_PART = re.compile(r"[a-z]+|\d+")
_NEVER_DATA = re.compile(r"(python|golang|librust|libghc|node|ruby|r-cran)\d?-|.*-(dev|doc|dbg)$")
_MIN_LONG_WORD = 5


def guess_file_owners(path: str, packages: Iterable[DistroPackage]) -> list[DistroPackage]:
    """Return the packages that are named after a path, the likeliest first.

    `tesseract-ocr-eng` is named after `/usr/share/tesseract-ocr/5/tessdata/eng.traineddata`.
    """
    telling = set(list_telling_words(path))
    parts = {part for part in _split_name(path) if not COMMON_WORD.fullmatch(part)}
    is_code = ".so" in path
    ranked = []
    for record in packages:
        if not any(word in record.name for word in telling) or _NEVER_DATA.match(record.name):
            continue
        own_parts = _split_name(record.name)
        shared = parts.intersection(own_parts)
        others = [part for part in own_parts if part.isalpha() and part not in parts]
        is_whole = all(map(COMMON_WORD.fullmatch, others))
        # A plugin's package is also named for its host, and a folder's for what it puts there.
        has_long_word = any(len(word) >= _MIN_LONG_WORD for word in shared & telling)
        is_close = has_long_word and (len(shared) > 1 or path.endswith(f"/{own_parts[0]}"))
        if shared & telling and (is_whole or is_close):
            is_wrong_sort = is_code == record.is_for_any_machine
            key = (-len(shared), is_wrong_sort, not is_whole, -record.dependents, record.size)
            ranked.append((key, record))
    ranked.sort(key=lambda pair: pair[0])
    return [record for _, record in ranked]


def _split_name(text: str) -> list[str]:
    """Return the words and numbers of a path or a package's name, each without a leading `lib`."""
    parts = [part.removeprefix("lib") for part in _NAME_PART.findall(text.lower())]
    return list(filter(None, parts))
