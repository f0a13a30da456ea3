"""What a bundle holds. It names no folder, account or address of the machine that made it."""

import json
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import msgspec

from libshim.formats.options import StoredOptions
from libshim.formats.store_entry import LICENCE_FILENAME, RECORD_FILENAME, is_safe_entry_path
from libshim.formats.version import require_known_format
from libshim.model.package import Package

FORMAT = 2  # Format 1 had no `data`.

NameFilter = Callable[[str], bool]  # Says whether libshim may provide a library of this name.


class BundledFile(msgspec.Struct, frozen=True):
    name: str
    size: int
    sha256: str


class BundledLibrary(msgspec.Struct, frozen=True):
    """A library, a tool or a data file."""

    name: str  # As it is asked for: `libcudnn.so.7`, whose file may be `libcudnn.so.7.6.5`.
    file: BundledFile
    version: tuple[int, ...] = ()
    toolkit: tuple[int, ...] = msgspec.field(default=(), name="cuda")  # As in `Package`.


class BundledPackage(msgspec.Struct, frozen=True):
    """One family, from one folder. It becomes one entry in the store."""

    family: str
    origin: str  # For people: "a download", "conda's package cache".
    libraries: tuple[BundledLibrary, ...]
    package: Package | None = None
    licence: BundledFile | None = None
    data: tuple[BundledFile, ...] = ()  # What its libraries look for, named by path in the package.


class BundledConsumer(msgspec.Struct, frozen=True):
    """A package or program, and what it loads."""

    consumer: str
    title: str
    # The files that state its needs, named from the folder that it is in. They are not packed.
    evidence: tuple[BundledFile, ...]
    parts: tuple[BundledPackage, ...]


class BundleManifest(msgspec.Struct, frozen=True):
    format: int
    system: str
    machine: str
    options: StoredOptions  # Without `search` and `link_mode`, which belong to one machine.
    builds: tuple[BundledConsumer, ...]

    @property
    def packages(self) -> list[BundledPackage]:
        return list(dict.fromkeys(part for build in self.builds for part in build.parts))

    @property
    def files(self) -> list[BundledFile]:
        files = [library.file for part in self.packages for library in part.libraries]
        files += [file for part in self.packages for file in part.data]
        files += [part.licence for part in self.packages if part.licence]
        return list({(file.sha256, file.size): file for file in files}.values())


def decode_manifest(data: bytes, path: Path, can_provide: NameFilter) -> BundleManifest:
    """Parse and validate the manifest of the bundle at `path`. Raise `ValueError` if it is bad."""
    document = json.loads(data)
    hint = "upgrade libshim here, or export it with this version."
    require_known_format(document, FORMAT, path, hint)
    manifest = msgspec.convert(document, BundleManifest)
    if not manifest.packages or not all(part.libraries for part in manifest.packages):
        raise ValueError("it lists no files")
    for part in manifest.packages:
        files = {library.file for library in part.libraries}
        if len({file.name for file in files}) < len(files):
            raise ValueError(f"it lists two files of `{part.family}` under one name")
        for name in (name for item in part.libraries for name in (item.name, item.file.name)):
            if not can_be_bundled(name, can_provide):
                raise ValueError(f"`{name[:100]}` cannot be the name of a bundled library")
        taken = {file.name for file in files}
        for name in sorted(file.name for file in part.data):
            clashes = not taken.isdisjoint(map(str, (name, *PurePosixPath(name).parents)))
            if clashes or "/" not in name or not is_safe_entry_path(name):
                raise ValueError(f"`{name[:100]}` cannot be the path of a library's own file")
            taken.add(name)
    for file in (file for build in manifest.builds for file in build.evidence):
        if not all(re.fullmatch(r"\w[\w.+-]*", step) for step in file.name.split("/")):
            raise ValueError(f"`{file.name[:100]}` cannot be the name of a package's file")
    return manifest


def can_be_bundled(name: str, can_provide: NameFilter) -> bool:
    """A plain file name, which leads out of no folder. The driver and glibc never travel."""
    return (
        bool(re.fullmatch(r"\w[\w.+-]{0,200}", name, re.ASCII))
        and name.lower().rstrip(".") not in (RECORD_FILENAME.lower(), LICENCE_FILENAME.lower())
        and can_provide(name)
    )
