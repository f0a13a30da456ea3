"""The names of libraries and packages."""

import fnmatch
import re
from collections.abc import Iterable
from functools import cache

from libshim.model.platform import System
from libshim.model.versions import Version, parse_version

_MIN_NAMESAKE_LENGTH = 3  # A shorter word is found in any name by chance.
# Code that serves every system tries Linux's, macOS's and Cygwin's names on Windows too.
_OTHER_SYSTEMS_DLL = re.compile(r"(cyg|msys-).*\.dll|.*\.(so|dylib)(\.[\d.]*)?\.dll", re.IGNORECASE)


def library_stem(name: str) -> str:
    """Return the part of a name that all versions of a library share: `libcudnn` or `cudnn64`."""
    if name.lower().endswith(".dll"):
        return re.sub(r"(_[\d.]+)*\.dll$", "", name.lower())
    return re.sub(r"\.so(\.[\w.]*)?$", "", name)


def library_base_name(name: str) -> str:
    """Return what is common to all the spellings that code may try for one library.

    That is `usb` for `libusb-1.0.so.0`, `libusb.so` and `libusb-0.1.so.4`.
    """
    return re.split(r"-\d", library_stem(name).lower().removeprefix("lib"))[0]


def is_dll_of_another_system(name: str) -> bool:
    """Say whether a name that code tries on Windows is no use there, as `cygusb-1.0.dll` is."""
    return bool(_OTHER_SYSTEMS_DLL.fullmatch(name))


def spelling_preference(name: str) -> tuple[bool, Version]:
    """Return a key that is largest for a name with a soname's version, and then for the newest."""
    version = re.search(r"-(\d[\d.]*)", name)
    return not name.endswith(".so"), parse_version(version[1]) if version else ()


def is_namesake(package: str, library: str) -> bool:
    """Say whether a package has a library's name, or part of it: `wand` and `libMagickWand.so`."""
    word = _letters_and_digits(library_base_name(library))
    own = _letters_and_digits(package)
    is_part = len(own) > _MIN_NAMESAKE_LENGTH and own in word and not word.startswith("python")
    return is_part or has_name_of_library(package, library)


def has_name_of_library(package: str, library: str) -> bool:
    """Say whether a package's name holds all of a library's, as `pyzbar` does `libzbar.so.0`."""
    word = _letters_and_digits(library_base_name(library))
    if len(word) < _MIN_NAMESAKE_LENGTH or word.startswith("python"):
        return False
    return word in _letters_and_digits(package)


def _letters_and_digits(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def library_filename(word: str, system: System) -> str:
    """Return the file name for a word from an error or `find_library`: `zbar` is `libzbar.so`."""
    if library_stem(word) != word:
        return word
    if system == "windows":
        return f"{word}.dll"
    return f"lib{word.removeprefix('lib')}.so"


def is_name_for_library(word: str, name: str) -> bool:
    """Say whether a word means the library with this file name.

    `libcudnn.so.8` is meant by itself, by `libcudnn.so`, by `libcudnn` and by `cudnn`.
    """
    word = word.lower()
    stems = (word.removesuffix(".so"), f"lib{word}", f"{word}64")
    return name.lower() == word or library_stem(name).lower() in stems


def library_major_version(name: str) -> Version:
    """Return the major in a file name: `(8,)` for `libcudnn.so.8.9.7` and for `cudnn64_8.dll`."""
    suffix = name[len(library_stem(name)) :]
    return parse_version(suffix)[:1]


def compile_globs(patterns: Iterable[str]) -> re.Pattern[str]:
    """Compile glob patterns into one expression. Windows names compare without case."""
    return _compile_globs(tuple(patterns))


@cache
def _compile_globs(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Compile and cache the expression for `compile_globs`. With no patterns, nothing matches."""
    expressions = []
    for pattern in patterns:
        expression = fnmatch.translate(pattern)
        if pattern.lower().endswith((".dll", ".exe")):
            expression = f"(?i:{expression})"
        expressions.append(expression)
    return re.compile("|".join(expressions) or "(?!)")


def normalize_package_name(name: str) -> str:
    """Return the one spelling under which packages' names are compared."""
    return re.sub(r"[-_.]+", "-", name).lower()


def is_within(module: str, parent: str) -> bool:
    """Say whether a Python module is `parent`, or one of its submodules."""
    return f"{module}.".startswith(f"{parent}.")
