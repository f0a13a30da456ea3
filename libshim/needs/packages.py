"""The packages that an environment can import, and the files in each that can load a library."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from libshim.host.folders import list_names
from libshim.model.names import normalize_package_name
from libshim.model.target import Distribution, Target

_BINARY_FILE_NAME = re.compile(r".*\.(so(\.\d+)*|pyd|dll)", re.IGNORECASE)
# `MPI.openmpi.cpython-311-x86_64-linux-gnu.so` is one of several builds of the module `MPI`.
_EXTENSION_MODULE_NAME = re.compile(
    r"\w+(\.\w+)?\.((cpython-|pypy|abi3)[\w-]*\.so|([\w-]+\.)?pyd)|(?!lib)\w+\.so"
)
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d)(\d+)")
_IGNORED_FOLDERS = frozenset({"__pycache__", "include", "test", "tests", "testing", "examples"})


@dataclass
class PythonPackage:
    name: str  # As it is imported.
    location: Path  # Its folder, or its one file.
    modules: list[Path] = field(default_factory=list)  # Extension modules.
    libraries: dict[str, Path] = field(
        default_factory=dict
    )  # All its binaries, by lower-case name.
    sources: list[str] = field(default_factory=list)
    fingerprint: str = ""  # It changes whenever one of those files does.


def iter_importable_packages(target: Target) -> Iterator[tuple[str, Path]]:
    """Of two with one name, the one that an import would get."""
    sites = {distribution.site_directory for distribution in target.distributions}
    seen = set()
    for site in target.interpreter.import_path if target.interpreter else ():
        for entry in list_names(site) if site in sites or site.name.endswith("-packages") else ():
            is_file = entry.endswith(".py") or _is_extension_module(entry, target)
            name = entry.partition(".")[0] if is_file else entry
            is_package = name.isidentifier() and not name.startswith(("__", "_libshim_"))
            if is_package and name not in seen:
                seen.add(name)
                yield name, site / entry


def read_package(name: str, location: Path, target: Target) -> PythonPackage:
    package, state = PythonPackage(name, location), hashlib.sha256()
    beside = location.with_name(f"{name}.libs")  # Where auditwheel puts what it bundles.
    for path in (*_walk_files(str(location)), *_walk_files(str(beside))):
        filename = os.path.basename(path)
        if filename.endswith(".py"):
            package.sources.append(path)
        elif _is_extension_module(filename, target) and not path.startswith(str(beside)):
            package.modules.append(Path(path))
            package.libraries.setdefault(filename.lower(), Path(path))
        elif _BINARY_FILE_NAME.fullmatch(filename) and not _PYTHON_TAG.search(filename):
            package.libraries.setdefault(filename.lower(), Path(path))
        else:
            continue
        state.update(os.fsencode(f"{path} {file_fingerprint(path)}"))
    package.fingerprint = state.hexdigest()
    return package


def file_fingerprint(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _walk_files(location: str) -> Iterator[str]:
    if os.path.isfile(location):
        yield location
    for parent, folders, names in os.walk(location):
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        yield from (f"{parent}{os.sep}{name}" for name in sorted(names))


def _is_extension_module(filename: str, target: Target) -> bool:
    """Some wheels hold modules for other Pythons too, which this one never imports."""
    if not (filename.endswith((".so", ".pyd")) and _EXTENSION_MODULE_NAME.fullmatch(filename)):
        return False
    tag, python = _PYTHON_TAG.search(filename), target.interpreter
    return not (tag and python) or (int(tag[1]), int(tag[2])) == python.version[:2]


class InstalledDistributions:
    """What the distributions' own records say. Each is read once, and only if it is asked about."""

    def __init__(self, target: Target) -> None:
        self._distributions = target.distributions
        self._by_name = {item.name: item for item in reversed(target.distributions)}

    def find_distribution(self, location: Path) -> Distribution | None:
        name = location.name.partition(".")[0]
        namesake = self._by_name.get(normalize_package_name(name))
        if (
            namesake
            and namesake.site_directory == location.parent
            and name in namesake.top_level_names
        ):
            return namesake
        return self._by_import_name.get((location.parent, name))

    def find_libraries_with_dependencies(self, distribution: Distribution) -> dict[str, Path]:
        """torchvision links `libtorch.so`, and relies on `import torch` to have loaded it."""
        reached = [distribution]
        libraries: dict[str, Path] = {}
        for current in reached:
            libraries |= {file.name.lower(): file for file in current.binaries}
            names = (
                normalize_package_name(re.split(r"[^\w.-]", text)[0])
                for text in current.requirements
            )
            required = [self._by_name[n] for n in dict.fromkeys(names) if n in self._by_name]
            reached += [other for other in required if other not in reached]
        return libraries

    def find_companion_libraries(self, location: Path) -> list[str]:
        """Of its own distribution, and of those that extend its name, as `psycopg-binary` does."""
        own = self.find_distribution(location)
        namesakes = (
            d for d in self._distributions if own and f"{d.name}-".startswith(f"{own.name}-")
        )
        return [file.name.lower() for distribution in namesakes for file in distribution.binaries]

    @cached_property
    def _by_import_name(self) -> dict[tuple[Path, str], Distribution]:
        return {
            (d.site_directory, name): d
            for d in reversed(self._distributions)
            for name in d.top_level_names
        }
