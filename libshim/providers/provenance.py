"""Which release a file is, and which version of its toolkit. Its name alone rarely tells."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import glob_sorted, list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.loader.target_loader import Loader
from libshim.model.family import Family
from libshim.model.names import library_major_version, library_stem
from libshim.model.package import Package
from libshim.model.plan import Candidate, Objection
from libshim.model.toolkit import Toolkit, extract_major_minor
from libshim.model.versions import Version, decode_toolkit_version, format_version, parse_version
from libshim.providers.data_files import find_data_files, is_missing_data_files
from libshim.store import entry_containing
from libshim.targets.conda import conda_packages, is_conda_prefix
from libshim.targets.installed import list_distributions

_MAX_MARKER_DEPTH = 5  # `site-packages/NAMESPACE/PACKAGE/nvvm/libdevice/FILE` is the deepest.


class _FileRelease(NamedTuple):
    package: Package | None = None
    version: Version = ()
    toolkit: Version = ()


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    depends: list[str] = []
    constrains: list[str] = []
    files: list[str] = []


class ProvenanceReader:
    def __init__(self, loader: Loader) -> None:
        self.loader, self._knowledge = loader, loader.knowledge
        self._releases: dict[Path, _FileRelease] = {}
        self._distributions = cache(lambda site: list_distributions([site]))

    def register_release(
        self, file: Path, package: Package | None, version: Version, toolkit: Version
    ) -> None:
        """For a copy, which has left behind whatever described the original."""
        self._releases[real_path(file)] = _FileRelease(package, version, toolkit)

    def read_candidate(self, name: str, path: Path) -> Candidate:
        """Reads the file. The only objection that this can raise is that it is no library."""
        family, binary = self._knowledge.family_of(name), None
        candidate = Candidate(name=name, family=family.id, path=path, file=real_path(path))
        try:
            if family.kind != "data":
                binary = self.loader.inspector.read(path)
            elif not os.path.isfile(path) or not os.path.getsize(path):
                raise BadBinary(path, "truncated", "is empty, absent or out of reach")
        except BadBinary as problem:
            return replace(candidate, objection=Objection("broken-file", problem.detail))
        if binary and binary.platform != self.loader.target.platform:
            built_for = f"is built for {binary.platform.system} on {binary.platform.machine}"
            return replace(candidate, objection=Objection("wrong-bitness", built_for))
        if is_missing_data_files(name, candidate.file, self._knowledge):
            return replace(candidate, objection=Objection("broken-file", "has lost its own files"))
        if binary and family.need_kind == "library":
            candidate = candidate_from_binary(name, family, path, binary)
            candidate = replace(candidate, needed=self._needed_including_modules(candidate))
        own_family = self._knowledge.family_of(candidate.soname or name)
        return replace(
            candidate, **self._identify_release(candidate.file, own_family, binary)._asdict()
        )

    def _needed_including_modules(self, library: Candidate) -> tuple[str, ...]:
        """What it links, and what the modules that came with it do."""
        needed = list(library.needed)
        for _, files in find_data_files(library.name, library.file, self._knowledge):
            for module in (file for file in files.values() if file.suffix == ".so"):
                with suppress(BadBinary):
                    needed += self.loader.inspector.read(module).needed
        return tuple(name for name in dict.fromkeys(needed) if name != library.name)

    def _identify_release(self, file: Path, family: Family, binary: Binary | None) -> _FileRelease:
        if file not in self._releases:
            package = self._find_owning_package(file, family)
            try:
                version = self._detect_version(file, family, binary, package)
                toolkit = self._detect_toolkit_version(file, family, binary, package, version)
            except BadBinary:
                version = toolkit = ()
            self._releases[file] = _FileRelease(package, version, toolkit)
        return self._releases[file]

    def _find_owning_package(self, file: Path, family: Family) -> Package | None:
        if entry := entry_containing(file):
            return entry.package
        for parent in file.parents[:_MAX_MARKER_DEPTH] if family.kind != "general" else ():
            if parent.name in ("site-packages", "dist-packages"):
                return self._find_owning_wheel(parent, file, family)
            if is_conda_prefix(parent):
                return self._find_owning_conda_package(parent, file, family)
            if record := _read_conda_record(parent / "info/index.json"):
                return _package_from_conda_record(record)
        return None

    def _find_owning_wheel(self, site: Path, file: Path, family: Family) -> Package | None:
        line = re.escape(file.relative_to(site).as_posix())
        for wheel in self._distributions(site):
            if family.id in self._knowledge.families_in_package(
                wheel.name
            ) and wheel.files_matching(line):
                return Package("wheel", wheel.name, wheel.version)
        return None

    def _find_owning_conda_package(
        self, prefix: Path, file: Path, family: Family
    ) -> Package | None:
        """People copy a library into an environment by hand, so the package must list the file."""
        for installed in conda_packages(prefix):
            if family.id in self._knowledge.families_in_package(installed.name):
                record = _read_conda_record(installed.record)
                if record and file.relative_to(prefix).as_posix() in record.files:
                    return _package_from_conda_record(record)
        return None

    def _detect_version(
        self, file: Path, family: Family, binary: Binary | None, package: Package | None
    ) -> Version:
        if binary and binary.soname and file.name.startswith(f"{binary.soname}."):
            return parse_version(file.name.partition(".so.")[2])
        if package and family.kind != "general" and self._has_package_version(package, family):
            return parse_version(package.version)
        major = library_major_version(file.name)
        if binary and major and binary.file_version[:1] == major:
            return binary.file_version  # Many DLLs have an unrelated number here.
        if family.version_text:
            return max(map(parse_version, find_strings(file, family.version_text)), default=())
        if binary and (number := self._read_returned_constant(binary, family.version_function)):
            scale = 10000 if number >= 90000 else 1000
            return number // scale, number % scale // 100, number % 100
        return _version_from_nearby_header(file, family, binary) if binary else ()

    def _has_package_version(self, package: Package, family: Family) -> bool:
        """The number of a whole toolkit says nothing of most libraries in it."""
        held = (
            self._knowledge.families[id] for id in self._knowledge.families_in_package(package.name)
        )
        return family.versioned_as_toolkit or all(f == family or f.kind == "data" for f in held)

    def _detect_toolkit_version(
        self,
        file: Path,
        family: Family,
        binary: Binary | None,
        package: Package | None,
        version: Version,
    ) -> Version:
        toolkit = self._knowledge.toolkit_of(family)
        if family.versioned_as_toolkit and version:
            return version[:2]
        if package and (
            stated := toolkit.version_from_package(
                package, "/".join(file.parts[-_MAX_MARKER_DEPTH:])
            )
        ):
            return stated
        names = (binary.soname or file.name, *binary.needed) if binary else ()
        shown = toolkit.version_from_file_names(names) or family.toolkit_version_for(version)
        if binary and family.toolkit_function and not shown:
            number = self._read_returned_constant(binary, family.toolkit_function)
            return (
                decode_toolkit_version(number)
                if number
                else _toolkit_version_from_sublibrary(file, family, toolkit)
            )
        for other in glob_sorted(file.parent, family.released_with) if family.released_with else ():
            own = self._knowledge.family_of(other.name)
            if its := self._identify_release(real_path(other), own, None).toolkit:
                return its
        around = (
            _toolkit_version_from_nearby_files(file, toolkit)
            if family.stack and not family.separate
            else ()
        )
        return around if around and shown in ((), around[:1]) else shown

    def _read_returned_constant(self, binary: Binary, function: str | None) -> int | None:
        return self.loader.inspector.constant_returned_by(binary, function) if function else None


def candidate_from_binary(name: str, family: Family, path: Path, binary: Binary) -> Candidate:
    """All that the loader sees of a file."""
    return Candidate(
        name=name,
        family=family.id,
        path=path,
        file=binary.path,
        soname=binary.soname,
        needed=binary.needed,
    )


def _read_conda_record(path: Path) -> _CondaRecord | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
    except (OSError, msgspec.DecodeError):
        return None


def _package_from_conda_record(record: _CondaRecord) -> Package:
    return Package(
        "conda", record.name, record.version, depends=(*record.depends, *record.constrains)
    )


def _version_from_nearby_header(file: Path, family: Family, binary: Binary) -> Version:
    """A header left by another release gives itself away by its major version, at best."""
    headers = (
        h for pattern in family.headers for h in glob_sorted(file.parent, f"../include/{pattern}")
    )
    versions = map(parse_header_version, map(read_text_or_empty, headers))
    major = library_major_version(binary.soname or file.name)
    return next((version for version in versions if version and version[:1] == major), ())


def parse_header_version(header: str) -> Version:
    return tuple(
        map(int, re.findall(r"#define\s+[A-Z]+_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d{1,9})", header))
    )


def _toolkit_version_from_sublibrary(file: Path, family: Family, toolkit: Toolkit) -> Version:
    major = library_major_version(file.name)
    first = family.required_parts.get(format_version(major), ())[:1]
    for name in list_names(file.parent) if first else ():
        if (
            family.named_in_part
            and family.is_part(name)
            and first[0] in name
            and library_major_version(name) == major
        ):
            names = find_strings(real_path(file.parent / name), family.named_in_part)
            return toolkit.version_from_file_names(
                n if n.endswith(".dll") else f"lib{n}" for n in names
            )
    return ()


def _toolkit_version_from_nearby_files(file: Path, toolkit: Toolkit) -> Version:
    """Its runtime beside the file is the best witness, then the toolkit's own note or name."""
    siblings = [name for name in list_names(file.parent) if library_stem(name) in toolkit.runtime]
    files = {real_path(file.parent / name).name for name in siblings}
    versions = {parse_version(name)[:2] for name in files if name.count(".") > 3}
    if len(versions) == 1:
        return versions.pop()
    for parent in file.parents[:4]:
        notes = "".join(read_text_or_empty(parent / name) for name in toolkit.notes)
        stated = extract_major_minor(toolkit.stated, notes)
        if version := stated or extract_major_minor(toolkit.folder, parent.as_posix()):
            return version
    return toolkit.version_from_file_names(siblings)
