"""Tells which release a file is, and which version of its toolkit. Its name alone rarely does."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import glob_sorted, real_path
from libshim.loader.target_loader import Loader
from libshim.model.family import Family
from libshim.model.names import library_major_version
from libshim.model.package import Package
from libshim.model.plan import Candidate, Objection
from libshim.model.versions import Version, decode_toolkit_version, parse_version
from libshim.providers.data_files import LibraryData, find_library_data
from libshim.providers.nearby_versions import (
    toolkit_version_from_nearby_files,
    toolkit_version_from_sublibrary,
    version_from_nearby_header,
)
from libshim.providers.ownership import MAX_DEPTH_IN_PACKAGE, OwnerFinder


class _FileRelease(NamedTuple):
    """A file's package, its own version and its toolkit's. What is not known is empty."""

    package: Package | None = None
    version: Version = ()
    toolkit: Version = ()


class ProvenanceReader:
    """A reader of files on disk as candidates, which works out each file's release only once."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._knowledge = loader.knowledge
        self._owners = OwnerFinder(loader.knowledge)
        self._releases: dict[Path, _FileRelease] = {}
        self._data: dict[tuple[str, Path], LibraryData] = {}

    def register_release(
        self, file: Path, package: Package | None, version: Version, toolkit: Version
    ) -> None:
        """Record the release of a copy, which has left behind whatever described the original."""
        self._releases[real_path(file)] = _FileRelease(package, version, toolkit)

    def read_candidate(self, name: str, path: Path) -> Candidate:
        """Read a file, and return it as a candidate for `name`.

        The candidate has an objection only if the file is no usable library at all: it is
        damaged, is for another platform, or has lost its data files.
        """
        family = self._knowledge.family_of(name)
        candidate = Candidate(name=name, family=family.id, path=path, file=real_path(path))
        try:
            binary = self._read_binary(path, family)
        except BadBinary as problem:
            return replace(candidate, objection=Objection("broken-file", problem.detail))
        if binary and binary.platform != self.loader.target.platform:
            built_for = f"is built for {binary.platform.system} on {binary.platform.machine}"
            return replace(candidate, objection=Objection("wrong-bitness", built_for))
        data = self.read_data(candidate)
        if data.is_lost:
            return replace(candidate, objection=Objection("missing-data", "has lost its own files"))

        if binary and family.need_kind == "library":
            candidate = candidate_from_binary(name, family, path, binary)
            candidate = self._add_needs_of_plugins(candidate, data)
        own_family = self._knowledge.family_of(candidate.soname or name)
        release = self._identify_release(candidate.file, own_family, binary)
        return replace(
            candidate, package=release.package, version=release.version, toolkit=release.toolkit
        )

    def read_data(self, library: Candidate) -> LibraryData:
        """Return the files that go with a library. Lost ones may since have been fetched again."""
        key = (library.name, library.file)
        if key not in self._data or self._data[key].is_lost:
            self._data[key] = find_library_data(library.name, library.file, self.loader)
        return self._data[key]

    def _read_binary(self, path: Path, family: Family) -> Binary | None:
        """Return a file's record, or None for a data file. Raise `BadBinary` if it is damaged."""
        if family.kind != "data":
            return self.loader.inspector.read(path)
        if not os.path.isfile(path) or not os.path.getsize(path):
            raise BadBinary(path, "truncated", "is empty, absent or out of reach")
        return None

    def _add_needs_of_plugins(self, library: Candidate, data: LibraryData) -> Candidate:
        """Return a library with what its plugins link. Only a row's plugins are required."""
        linked: list[str] = []
        for plugin in data.list_plugins():
            with suppress(BadBinary):
                linked += self.loader.inspector.read(plugin).needed
        known = {library.name, *library.needed}
        names = tuple(name for name in dict.fromkeys(linked) if name not in known)
        if data.rows:
            return replace(library, needed=(*library.needed, *names))
        return replace(library, plugin_needs=names)

    def _identify_release(self, file: Path, family: Family, binary: Binary | None) -> _FileRelease:
        """Return a file's release, and remember it."""
        if file not in self._releases:
            package = self._owners.find_package(file, family)
            try:
                version = self._detect_version(file, family, binary, package)
                toolkit = self._detect_toolkit_version(file, family, binary, package, version)
                self._releases[file] = _FileRelease(package, version, toolkit)
            except BadBinary:
                self._releases[file] = _FileRelease(package)
        return self._releases[file]

    def _detect_version(
        self, file: Path, family: Family, binary: Binary | None, package: Package | None
    ) -> Version:
        """Return a file's own version: from its name, its package, its content or a C header."""
        if binary and binary.soname and file.name.startswith(f"{binary.soname}."):
            return parse_version(file.name.partition(".so.")[2])
        if package and family.kind != "general" and self._has_package_version(package, family):
            return parse_version(package.version)
        # Many DLLs have an unrelated number as their file version, so the major has to agree.
        major = library_major_version(file.name)
        if binary and major and binary.file_version[:1] == major:
            return binary.file_version
        if family.version_text:
            return max(map(parse_version, find_strings(file, family.version_text)), default=())
        if not binary:
            return ()
        if number := self._read_returned_constant(binary, family.version_function):
            return _decode_library_version(number)
        return version_from_nearby_header(file, family, binary)

    def _has_package_version(self, package: Package, family: Family) -> bool:
        """Say whether a family's files are numbered as their package is.

        The number of a whole toolkit says nothing of most libraries in it.
        """
        if family.versioned_as_toolkit:
            return True
        for family_id in self._knowledge.families_in_package(package.name):
            other = self._knowledge.families[family_id]
            if other != family and other.kind != "data":
                return False
        return True

    def _detect_toolkit_version(
        self,
        file: Path,
        family: Family,
        binary: Binary | None,
        package: Package | None,
        version: Version,
    ) -> Version:
        """Return the version of the toolkit that a file is from, by the best evidence there is."""
        toolkit = self._knowledge.toolkit_of(family)
        if family.versioned_as_toolkit and version:
            return version[:2]
        if package:
            path_tail = "/".join(file.parts[-MAX_DEPTH_IN_PACKAGE:])
            if from_package := toolkit.version_from_package(package, path_tail):
                return from_package

        names = (binary.soname or file.name, *binary.needed) if binary else ()
        from_file = toolkit.version_from_file_names(names) or family.toolkit_version_for(version)
        if binary and family.toolkit_function and not from_file:
            if number := self._read_returned_constant(binary, family.toolkit_function):
                return decode_toolkit_version(number)
            return toolkit_version_from_sublibrary(file, family, toolkit)

        if from_companion := self._toolkit_version_of_companion(file, family):
            return from_companion
        if family.stack and not family.separate:
            from_nearby = toolkit_version_from_nearby_files(file, toolkit)
            # Nearby files may add a minor version, but may not contradict the file itself.
            if from_nearby and from_file in ((), from_nearby[:1]):
                return from_nearby
        return from_file

    def _toolkit_version_of_companion(self, file: Path, family: Family) -> Version:
        """Return the toolkit version of a nearby file that this family is released with."""
        if not family.released_with:
            return ()
        for companion in glob_sorted(file.parent, family.released_with):
            companion_family = self._knowledge.family_of(companion.name)
            release = self._identify_release(real_path(companion), companion_family, None)
            if release.toolkit:
                return release.toolkit
        return ()

    def _read_returned_constant(self, binary: Binary, function: str | None) -> int | None:
        """Return the constant that a function of a binary returns, if the manifests name one."""
        if not function:
            return None
        return self.loader.inspector.constant_returned_by(binary, function)


def candidate_from_binary(name: str, family: Family, path: Path, binary: Binary) -> Candidate:
    """Return a candidate that holds only what the loader sees of a file."""
    return Candidate(
        name=name,
        family=family.id,
        path=path,
        file=binary.path,
        soname=binary.soname,
        needed=binary.needed,
    )


def _decode_library_version(number: int) -> Version:
    """Return the version in a number: 8907 is 8.9.7, and from major 9 on, 90100 is 9.1.0."""
    scale = 10000 if number >= 90000 else 1000
    major, rest = divmod(number, scale)
    minor, patch = divmod(rest, 100)
    return major, minor, patch
