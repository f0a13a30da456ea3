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
    r"(?i)\w*(error|exception|warning)|\W*|\d.*|\w+ly"
    r"|in|at|on|to|from|or|and|of|with|because|please|using"
    r"|it|its|that|which|if|some|one|all|your|python|path|specified|following|not|no|but|by|as"
)
_FFI_MARKER = re.compile(
    rb"OSError|ctypes|find_library|LD_LIBRARY_PATH|UnsatisfiedLink|DllNotFound"
)
SEARCH_DISTANCE = 120


def find_adjacent_library_name(
    text: bytes, position: int, step: int, files: Mapping[str, str]
) -> str | None:
    """Return the library that the words after `position` name, or those before it if `step` is -1.

    `files` holds the known libraries, by what people call them.
    """
    if step > 0:
        words = text[position : position + SEARCH_DISTANCE]
    else:
        words = text[max(0, position - SEARCH_DISTANCE) : position]
    if not _LIBRARY_MARKER.search(words) or _NON_LIBRARY_NAME.search(words.replace(b"\n", b"")):
        return None
    sentence = _nearest(_SENTENCE_END.split(words.decode("ascii", "replace")), step)
    through_ffi = _is_near_ffi_marker(text, position)

    guess = None
    for reading in _unwrapped_variants(_WITH_NAME_PHRASE.sub(" ", sentence)):
        name = _pick_library_name(_TOKEN.findall(reading)[::step], through_ffi, files)
        if not name:
            continue
        if _LIBRARY_FILE_NAME.fullmatch(name) or short_library_name(name) in files:
            return name
        guess = guess or name
    return guess or _find_file_name(sentence, step)


def short_library_name(name: str) -> str:
    """Return what people call a library: `zbar` for `libzbar.so.0`."""
    return name.lower().removeprefix("lib").partition(".so")[0]


def _nearest(pieces: list[str], step: int) -> str:
    """Return the piece of a text that one meets first when reading in the direction `step`."""
    return pieces[0] if step > 0 else pieces[-1]


def _is_near_ffi_marker(text: bytes, position: int) -> bool:
    """Say whether the words around a position show a load through ctypes or the like."""
    reach = 2 * SEARCH_DISTANCE
    return bool(_FFI_MARKER.search(text, max(0, position - reach), position + reach))


def _unwrapped_variants(text: str) -> Iterator[str]:
    """Yield each way to read a text's line breaks: as a space, or as a wrap inside a word."""
    first, *lines = text.split("\n", 4)
    for joints in itertools.product((" ", ""), repeat=len(lines)):
        yield first + "".join(joint + line for joint, line in zip(joints, lines, strict=True))


def _pick_library_name(
    tokens: list[str], through_ffi: bool, files: Mapping[str, str]
) -> str | None:
    """Return the first specific word, if it or its neighbours show that it is a native library."""
    words = [_last_path_component(token.strip(".\\")) for token in tokens]
    specific = [index for index, word in enumerate(words) if not _is_generic_word(word)]
    if not specific:
        return None
    name = words[specific[0]]
    if _STOP_WORD.fullmatch(name):
        return None
    if _LIBRARY_FILE_NAME.fullmatch(name) or _LIB_PREFIX.fullmatch(name):
        return name

    neighbours = words[: specific[1]] if len(specific) > 1 else words
    # A Python package is called a library too.
    is_native = (
        through_ffi
        or short_library_name(name) in files
        or any(map(_NATIVE_CODE_WORD.fullmatch, neighbours))
    )
    if is_native and any(map(_LIBRARY_WORD.fullmatch, neighbours)):
        return name
    return None


def _find_file_name(sentence: str, step: int) -> str | None:
    """Return the nearest file name in a line that speaks of a library.

    An example is `The library (libfoo.so) that we depend on is not configured`.
    """
    line = _nearest(sentence.split("\n"), step)
    words = [_last_path_component(token) for token in _TOKEN.findall(line)[::step]]
    if not any(map(_LIBRARY_WORD.fullmatch, words)):
        return None
    return next(filter(_LIBRARY_FILE_NAME.fullmatch, words), None)


def _last_path_component(token: str) -> str:
    return re.split(r"[/\\]", token)[-1]


def _is_generic_word(word: str) -> bool:
    return any(kind.fullmatch(word) for kind in (_LIBRARY_WORD, _NATIVE_CODE_WORD, _FILLER_WORD))
