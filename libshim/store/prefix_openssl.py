"""Give the libraries of a conda prefix an OpenSSL under names that nothing else asks for.

A process holds one file for each name, and Python's `ssl` asks for `libssl.so.3` too. Were the
system's loaded first, it could be too old for the prefix. Were the prefix's, Python would no longer
trust the system's certificates. Wheels rename what they bundle for the same reasons.
"""

import re
import shutil
from pathlib import Path

from libshim.host.folders import glob_sorted
from libshim.targets.conda import read_conda_records

_OPENSSL_NAME = re.compile(r"lib(ssl|crypto)\.so(\.\d+)+")
_LIBRARY_PATH = re.compile(r"lib/.*\.so(\.\d+)*")


def give_own_openssl(root: Path) -> None:
    """Copy a prefix's OpenSSL to private names, and make its other libraries link those."""
    originals = []
    for path in glob_sorted(root, "lib/*.so.*"):
        if _OPENSSL_NAME.fullmatch(path.name) and _is_own_file(path, root):
            originals.append(path)
    users = _list_libraries_of_dependents(root) if originals else []
    if not users:
        return
    for original in originals:
        copy = original.with_name(_private_name(original.name))
        copy.unlink(missing_ok=True)
        shutil.copy(original, copy)
        users.append(copy)
    names = [original.name for original in originals]
    for library in users:
        _rename_references(library, names)


def _private_name(name: str) -> str:
    """Return a name of the same length, so that nothing in a binary has to move."""
    return "own" + name.removeprefix("lib")


def _list_libraries_of_dependents(root: Path) -> list[Path]:
    """Return the libraries of the installed packages that depend on OpenSSL."""
    libraries = []
    for package in read_conda_records(root):
        if any(dependency.split()[0] == "openssl" for dependency in package.depends):
            libraries += [root / path for path in package.files if _LIBRARY_PATH.fullmatch(path)]
    return [path for path in libraries if _is_own_file(path, root)]


def _is_own_file(path: Path, root: Path) -> bool:
    """Say whether a path is a regular file, and no link leads it out of the prefix."""
    is_regular = path.is_file() and not path.is_symlink()
    return is_regular and path.resolve().is_relative_to(root.resolve())


def _rename_references(library: Path, names: list[str]) -> None:
    """Put the private names in place of these, wherever a library has one as a whole string."""
    before = library.read_bytes()
    after = before
    for name in names:
        after = after.replace(f"\0{name}\0".encode(), f"\0{_private_name(name)}\0".encode())
    if after == before:
        return
    mode = library.stat().st_mode
    library.unlink()  # It may be read-only, or a hard link.
    library.write_bytes(after)
    library.chmod(mode)
