"""The packages that an environment can import, and the files in each that can load a library."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import list_names
from libshim.model.target import Target

_BINARY_FILE_NAME = re.compile(r".*\.(so(\.\d+)*|pyd|dll)", re.IGNORECASE)
# `MPI.openmpi.cpython-311-x86_64-linux-gnu.so` is one of several builds of the module `MPI`.
_EXTENSION_MODULE_NAME = re.compile(
    r"\w+(\.\w+)?\.((cpython-|pypy|abi3)[\w-]*\.so|([\w-]+\.)?pyd)|(?!lib)\w+\.so"
)
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d)(\d+)")
_IGNORED_FOLDERS = frozenset({"__pycache__", "include", "test", "tests", "testing", "examples"})


@dataclass
class PythonPackage:
    """One top-level package or module, with its binaries and source files."""

    name: str  # As it is imported.
    location: Path  # Its folder, or its one file.
    modules: list[Path] = field(default_factory=list)  # Extension modules.
    # All its binaries, by lower-case name.
    libraries: dict[str, Path] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    fingerprint: str = ""  # It changes whenever one of those files does.


def iter_importable_packages(target: Target) -> Iterator[tuple[str, Path]]:
    """Yield the name and location of each top-level package of an environment.

    Of two with one name, only the one that an import would get is yielded.
    """
    seen = set()
    for site in _list_site_directories(target):
        for entry in list_names(site):
            is_file = entry.endswith(".py") or _is_extension_module(entry, target)
            name = entry.partition(".")[0] if is_file else entry
            is_package = name.isidentifier() and not name.startswith(("__", "_libshim_"))
            if is_package and name not in seen:
                seen.add(name)
                yield name, site / entry


def read_package(name: str, location: Path, target: Target) -> PythonPackage:
    """List a package's source files and binaries, with those that auditwheel has put beside it."""
    package = PythonPackage(name, location)
    digest = hashlib.sha256()
    auditwheel_folder = str(location.with_name(f"{name}.libs"))
    for path in (*_walk_files(str(location)), *_walk_files(auditwheel_folder)):
        filename = os.path.basename(path)
        if filename.endswith(".py"):
            package.sources.append(path)
        elif _is_extension_module(filename, target) and not path.startswith(auditwheel_folder):
            package.modules.append(Path(path))
            package.libraries.setdefault(filename.lower(), Path(path))
        elif _BINARY_FILE_NAME.fullmatch(filename) and not _PYTHON_TAG.search(filename):
            package.libraries.setdefault(filename.lower(), Path(path))
        else:
            continue
        digest.update(os.fsencode(f"{path} {file_fingerprint(path)}"))
    package.fingerprint = digest.hexdigest()
    return package


def file_fingerprint(path: str | Path) -> str:
    """Return a text that changes whenever a file does. It is empty if the file is not there."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _list_site_directories(target: Target) -> list[Path]:
    """Return the folders on the import path that packages are installed in, in order."""
    if not target.interpreter:
        return []
    in_use = {distribution.site_directory for distribution in target.distributions}
    sites = []
    for folder in target.interpreter.import_path:
        if folder in in_use or folder.name.endswith("-packages"):
            sites.append(folder)
    return sites


def _walk_files(location: str) -> Iterator[str]:
    """Yield the files at or below a path in a fixed order, without tests, examples or headers."""
    if os.path.isfile(location):
        yield location
    for parent, folders, names in os.walk(location):
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        for name in sorted(names):
            yield f"{parent}{os.sep}{name}"


def _is_extension_module(filename: str, target: Target) -> bool:
    """Say whether a file is named like an extension module for the target's Python.

    Some wheels hold modules for other Pythons too, which this one never imports.
    """
    if not (filename.endswith((".so", ".pyd")) and _EXTENSION_MODULE_NAME.fullmatch(filename)):
        return False
    tag = _PYTHON_TAG.search(filename)
    if not (tag and target.interpreter):
        return True
    return (int(tag[1]), int(tag[2])) == target.interpreter.version[:2]
