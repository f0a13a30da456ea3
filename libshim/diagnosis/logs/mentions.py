"""The library in a sentence such as `Unable to find the zbar shared library`.

A package that looks for a library by itself reports the failure in its own words, and often
names no file.
"""

import itertools
import re
from collections.abc import Iterator, Mapping

_LIBRARY_MARKER = re.compile(rb"(?i)l\n?i\n?b|d\n?l\n?l|\.\n?s\n?o")
_SENTENCE_END = re.compile(r"[.!?] |[{}]")
_WITH_NAME_PHRASE = re.compile(r"with\s(the\s)?(base\s)?name")
_TOKEN = re.compile(r"[\w+./\\-]+", re.ASCII)
_LIBRARY_FILE_NAME = re.compile(r"(?i)\w[\w+.-]*\.(so(\.\d+)*|dll|dylib)")
_LIB_PREFIX = re.compile(r"lib(?!ra?$|rar)[A-Za-z][\w+.-]*")
_NON_LIBRARY_NAME = re.compile(rb"(?i)lib(device|rosa|erat|ero|reoffice)")
_LIBRARY_WORD = re.compile(r"(?i)librar(y|ies)|libs?|dlls?")
_NATIVE_CODE_WORD = re.compile(r"(?i)shared|dynamic|native|c|c\+\+|dlls?|system|runtime|client|so")
_FILLER_WORD = re.compile(
    r"(?i)the|an?|any|this|is|was|are|were|could|can|be|has|been|called|named|for|objects?|files?"
    r"|required|suitable|valid|compatible|working|installed|link|module|(32|64)-bit"
)
_STOP_WORD = re.compile(
    r"(?i)\w*(error|exception|warning)|\W*|\d.*|\w+ly|in|at|on|to|from|or|and|of|with|because|please|using"
    r"|it|its|that|which|if|some|one|all|your|python|path|specified|following|not|no|but|by|as"
)
_FFI_MARKER = re.compile(
    rb"OSError|ctypes|find_library|LD_LIBRARY_PATH|UnsatisfiedLink|DllNotFound"
)
SEARCH_DISTANCE = 120


def find_adjacent_library_name(
    text: bytes, at: int, step: int, files: Mapping[str, str]
) -> str | None:
    """What the words after `at` name, or those before it if `step` is -1."""
    words = text[at : at + SEARCH_DISTANCE] if step > 0 else text[max(0, at - SEARCH_DISTANCE) : at]
    if not _LIBRARY_MARKER.search(words) or _NON_LIBRARY_NAME.search(words.replace(b"\n", b"")):
        return None
    sentence = _SENTENCE_END.split(words.decode("ascii", "replace"))[0 if step > 0 else -1]
    through_ctypes = bool(
        _FFI_MARKER.search(text, max(0, at - 2 * SEARCH_DISTANCE), at + 2 * SEARCH_DISTANCE)
    )
    names = [
        name
        for reading in _unwrapped_variants(_WITH_NAME_PHRASE.sub(" ", sentence))
        if (name := _pick_library_name(_TOKEN.findall(reading)[::step], through_ctypes, files))
    ]
    sure = (
        name
        for name in names
        if _LIBRARY_FILE_NAME.fullmatch(name) or short_library_name(name) in files
    )
    return next(sure, names[0] if names else _find_file_name(sentence, step))


def short_library_name(name: str) -> str:
    return name.lower().removeprefix("lib").partition(".so")[0]


def _unwrapped_variants(text: str) -> Iterator[str]:
    """A line break is a space, or else a terminal put it inside a word."""
    first, *lines = text.split("\n", 4)
    for joints in itertools.product((" ", ""), repeat=len(lines)):
        yield first + "".join(joint + line for joint, line in zip(joints, lines, strict=True))


def _pick_library_name(
    tokens: list[str], through_ctypes: bool, files: Mapping[str, str]
) -> str | None:
    """The first real word, if it or the words around it say that it is a native library."""
    words = [re.split(r"[/\\]", token.strip(".\\"))[-1] for token in tokens]
    real = [index for index, word in enumerate(words) if not _is_generic_word(word)]
    if not real or _STOP_WORD.fullmatch(name := words[real[0]]):
        return None
    if _LIBRARY_FILE_NAME.fullmatch(name) or _LIB_PREFIX.fullmatch(name):
        return name
    around = words[: real[1] if len(real) > 1 else None]
    # A Python package is called a library too.
    is_native = (
        through_ctypes
        or short_library_name(name) in files
        or any(map(_NATIVE_CODE_WORD.fullmatch, around))
    )
    return name if is_native and any(map(_LIBRARY_WORD.fullmatch, around)) else None


def _find_file_name(sentence: str, step: int) -> str | None:
    """As in `The library (libfoo.so) that we depend on is not configured`."""
    line = sentence.split("\n")[0 if step > 0 else -1]
    tokens = [re.split(r"[/\\]", token)[-1] for token in _TOKEN.findall(line)[::step]]
    file = next(filter(_LIBRARY_FILE_NAME.fullmatch, tokens), None)
    return file if any(map(_LIBRARY_WORD.fullmatch, tokens)) else None


def _is_generic_word(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in (_LIBRARY_WORD, _NATIVE_CODE_WORD, _FILLER_WORD))
