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

FORMAT = 3  # Format 1 had no `data`, and format 2 no `prefixes`.

NameFilter = Callable[[str], bool]  # Says whether libshim may provide a library of this name.


class BundledFile(msgspec.Struct, frozen=True):
    """A file's name, size and hash."""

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


class BundledPrefix(msgspec.Struct, frozen=True):
    """Packages that are installed whole. They travel as their archives."""

    packages: tuple[Package, ...]  # The main one first.
    archives: tuple[BundledFile, ...]  # In the same order.
    libraries: dict[str, str]  # As in `LockedPrefix`.


class BundledConsumer(msgspec.Struct, frozen=True):
    """A package or program, and what it loads."""

    consumer: str
    title: str
    # The files that state its needs, named from the folder that it is in. They are not packed.
    evidence: tuple[BundledFile, ...]
    parts: tuple[BundledPackage, ...]
    prefixes: tuple[BundledPrefix, ...] = ()


class BundleManifest(msgspec.Struct, frozen=True):
    """The contents of `libshim-bundle.json`."""

    format: int
    system: str
    machine: str
    options: StoredOptions  # Without `search` and `link_mode`, which belong to one machine.
    builds: tuple[BundledConsumer, ...]

    @property
    def packages(self) -> list[BundledPackage]:
        """The packages of all consumers, each once."""
        packages: list[BundledPackage] = []
        for consumer in self.builds:
            packages += consumer.parts
        return list(dict.fromkeys(packages))

    @property
    def prefixes(self) -> list[BundledPrefix]:
        """The prefixes of all consumers."""
        prefixes: list[BundledPrefix] = []
        for consumer in self.builds:
            prefixes += consumer.prefixes
        return prefixes

    @property
    def files(self) -> list[BundledFile]:
        """The files to pack, each content once: libraries, data, archives, then licences."""
        libraries: list[BundledFile] = []
        data: list[BundledFile] = []
        licences: list[BundledFile] = []
        for package in self.packages:
            libraries += [library.file for library in package.libraries]
            data += package.data
            if package.licence:
                licences.append(package.licence)
        for prefix in self.prefixes:
            data += prefix.archives
        by_content = {(file.sha256, file.size): file for file in libraries + data + licences}
        return list(by_content.values())


def decode_manifest(data: bytes, path: Path, can_provide: NameFilter) -> BundleManifest:
    """Parse and validate the manifest of the bundle at `path`. Raise `ValueError` if it is bad."""
    document = json.loads(data)
    hint = "upgrade libshim here, or export it with this version."
    require_known_format(document, FORMAT, path, hint)
    manifest = msgspec.convert(document, BundleManifest)
    packages = manifest.packages
    if not manifest.files or not all(package.libraries for package in packages):
        raise ValueError("it lists no files")
    for package in packages:
        _validate_library_names(package, can_provide)
        _validate_data_paths(package)
    for prefix in manifest.prefixes:
        _validate_prefix(prefix, can_provide)
    for consumer in manifest.builds:
        _validate_evidence_paths(consumer)
    return manifest


def can_be_bundled(name: str, can_provide: NameFilter) -> bool:
    """Say whether a bundle may hold a library under this name.

    The name must be a plain one, which leads out of no folder. The driver and glibc never travel.
    """
    if not re.fullmatch(r"\w[\w.+-]{0,200}", name, re.ASCII):
        return False
    is_reserved = name.lower().rstrip(".") in (RECORD_FILENAME.lower(), LICENCE_FILENAME.lower())
    return not is_reserved and can_provide(name)


def _validate_library_names(package: BundledPackage, can_provide: NameFilter) -> None:
    """Raise `ValueError` if two files share a name, or a library's name cannot be bundled."""
    files = {library.file for library in package.libraries}
    file_names = {file.name for file in files}
    if len(file_names) < len(files):
        raise ValueError(f"it lists two files of `{package.family}` under one name")
    for library in package.libraries:
        for name in (library.name, library.file.name):
            if not can_be_bundled(name, can_provide):
                raise ValueError(f"`{name[:100]}` cannot be the name of a bundled library")


def _validate_data_paths(package: BundledPackage) -> None:
    """Raise `ValueError` if a data file's path is unsafe, has no folder, or clashes.

    A path clashes if another file has that path, or the path of a folder above it.
    """
    taken = {library.file.name for library in package.libraries}
    for path in sorted(file.name for file in package.data):
        folders = map(str, PurePosixPath(path).parents)
        clashes = path in taken or not taken.isdisjoint(folders)
        if clashes or "/" not in path or not is_safe_entry_path(path):
            raise ValueError(f"`{path[:100]}` cannot be the path of a library's own file")
        taken.add(path)


def _validate_prefix(prefix: BundledPrefix, can_provide: NameFilter) -> None:
    """Raise `ValueError` unless each package has its own archive, and each link a fit name."""
    hashes = [package.sha256 for package in prefix.packages]
    if not hashes or hashes != [archive.sha256 for archive in prefix.archives]:
        raise ValueError("it lists packages without their archives")
    for name in prefix.libraries:
        if not can_be_bundled(name, can_provide):
            raise ValueError(f"`{name[:100]}` cannot be the name of a bundled library")


def _validate_evidence_paths(consumer: BundledConsumer) -> None:
    """Raise `ValueError` if the path of a consumer's evidence has a step that is no plain name."""
    for file in consumer.evidence:
        for step in file.name.split("/"):
            if not re.fullmatch(r"\w[\w.+-]*", step):
                raise ValueError(f"`{file.name[:100]}` cannot be the name of a package's file")
