"""What this machine has of its own, learnt without loading anything."""

import os
import sys

MYPY = False
if MYPY:
    from libshim.shims.hook.generation_files import Record


def needs_newer_glibc(section: "Record") -> bool:
    """Say whether this machine's glibc is too old for any of a section's files."""
    if not section["glibc"] or sys.platform == "win32":
        return False
    text = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    version = [int(number) for number in text.split(".")[:2]]
    return version < list(section["glibc"][:2])


def system_has_libraries(folder: str, names: "list[str]", any_version: bool = False) -> bool:
    """Say whether ld.so.cache leads to a library for each of these links. None is loaded."""
    cache = _read_ld_cache()
    for name in names:
        text = b"/" + os.fsencode(name)
        is_prefix = name.endswith(".so.") or (any_version and name.endswith(".so"))
        if not is_prefix:
            text += b"\0"
        link = os.path.join(folder, name)
        wanted = _read_architecture(link) or _read_architecture("/proc/self/exe")
        if not any(_read_architecture(path) == wanted for path in _find_cache_paths(cache, text)):
            return False
    return bool(names)


def system_has_newer_release(link: str) -> bool:
    """Say whether ld.so.cache leads to a later release of a library, going by the files' names."""
    ours = release_in_name(link)
    for path in find_in_ld_cache(os.path.basename(link)) if len(ours) > 1 else ():
        is_newer = release_in_name(path) > ours
        if is_newer and _read_architecture(path) == _read_architecture(link):
            return True
    return False


def find_in_ld_cache(name: str) -> "list[str]":
    """Return the paths that ld.so.cache has for a library, of any architecture."""
    text = b"/" + os.fsencode(name) + b"\0"
    return [os.fsdecode(path) for path in _find_cache_paths(_read_ld_cache(), text)]


def release_in_name(link: str) -> "list[int]":
    """Return the numbers that end the name of the file behind a link: `libstdc++.so.6.0.30`."""
    suffix = os.path.basename(os.path.realpath(link)).partition(".so.")[2]
    return [int(number) for number in suffix.split(".") if number.isdigit()]


def _read_ld_cache() -> bytes:
    try:
        with open("/etc/ld.so.cache", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _find_cache_paths(cache: bytes, text: bytes) -> "list[bytes]":
    """Return the paths in ld.so.cache that contain a text."""
    paths = []
    position = cache.find(text)
    while position >= 0:
        start = cache.rfind(b"\0", 0, position) + 1
        paths.append(cache[start : cache.find(b"\0", position)])
        position = cache.find(text, position + 1)
    return paths


def _read_architecture(path: "str | bytes") -> bytes:
    """Return an ELF file's word size and machine, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(20)
    except OSError:
        return b""
    return header[4:5] + header[18:20]
