"""The names of libraries and packages."""

import fnmatch
import re
from collections.abc import Iterable
from functools import cache

from libshim.model.platform import System
from libshim.model.versions import Version, parse_version


def library_stem(name: str) -> str:
    """What all versions of a library share: `libcudnn` or `cudnn64`."""
    if name.lower().endswith(".dll"):
        return re.sub(r"(_[\d.]+)*\.dll$", "", name.lower())
    return re.sub(r"\.so(\.[\w.]*)?$", "", name)


def library_filename(word: str, system: System) -> str:
    """The file name for a word that an error or `find_library` gave: `zbar` is `libzbar.so`."""
    if library_stem(word) != word:
        return word
    return f"{word}.dll" if system == "windows" else f"lib{word.removeprefix('lib')}.so"


def is_name_for_library(word: str, name: str) -> bool:
    """`libcudnn.so.8` is meant by itself, by `libcudnn.so`, by `libcudnn` and by `cudnn`."""
    word = word.lower()
    stems = (word.removesuffix(".so"), f"lib{word}", f"{word}64")
    return name.lower() == word or library_stem(name).lower() in stems


def library_major_version(name: str) -> Version:
    """`(8,)` for `libcudnn.so.8.9.7` and for `cudnn64_8.dll`."""
    return parse_version(name[len(library_stem(name)) :])[:1]


def compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    """Glob patterns as one expression. Windows names compare without case."""
    return _compile_globs(tuple(patterns))


@cache
def _compile_globs(patterns: tuple[str, ...]) -> re.Pattern[str]:
    expressions = [
        ("(?i:%s)" if pattern.lower().endswith((".dll", ".exe")) else "%s")
        % fnmatch.translate(pattern)
        for pattern in patterns
    ]
    return re.compile("|".join(expressions) or "(?!)")


def normalize_package_name(name: str) -> str:
    """The one spelling under which packages' names are compared."""
    return re.sub(r"[-_.]+", "-", name).lower()
