"""Tells which package an archive is, which toolkit it is for, and which families it holds."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs, normalize_package_name
from libshim.model.package import Package
from libshim.model.platform import Platform
from libshim.model.toolkit import extract_major_minor
from libshim.model.versions import format_version
from libshim.providers.nearby_versions import parse_header_version
from libshim.store import archives
from libshim.store.archives import ArchiveContents, platform_from_name
from libshim.store.archives.names import split_archive_name

_WHEEL_FILENAME = (
    r"(?P<name>[\w.]+)-(?P<version>\d[\w.!+]*)(-\d\w*)?-[\w.]+-[\w.]+-(?P<platform>[\w.]+)"
)
_CONDA_FILENAME = r"(?P<name>[\w.-]+)-(?P<version>\d[\w.!+]*)-(?P<build>[\w.+]+)"


@dataclass(frozen=True)
class PackageArchive:
    """An archive on this machine, and what is known of it before it is unpacked."""

    path: Path
    package: Package
    platform: Platform | None  # None where nothing says, as in a conda package's name.
    families: tuple[str, ...]  # What it is expected to hold. Empty for an unrelated package.


class _ParsedName(NamedTuple):
    """What an archive's file name states."""

    package: Package
    platform_tag: str = ""


def identify_archive_by_name(path: Path, knowledge: Knowledge) -> PackageArchive | None:
    """Return what an archive's name says about it, or None if the name follows no known scheme.

    The file is not read.
    """
    name_parts = split_archive_name(path.name)
    if not name_parts:
        return None
    stem, extension = name_parts
    parsed = (
        _parse_wheel_name(stem, extension)
        or _parse_vendor_name(stem, extension, knowledge)
        or _parse_conda_name(stem, extension, knowledge)
    )
    if not parsed:
        return None
    return PackageArchive(
        path=path,
        package=_add_toolkit_version(parsed.package, knowledge),
        platform=platform_from_name(parsed.platform_tag),
        families=knowledge.families_in_package(parsed.package.name),
    )


def identify_archive(path: Path, knowledge: Knowledge) -> PackageArchive:
    """Return what an archive is: by its name if that tells all, or else by what it holds.

    Raise `InputError` if the file is damaged, or is no archive.
    """
    by_name = identify_archive_by_name(path, knowledge)
    if by_name and by_name.families and by_name.package.kind != "conda":
        archives.check_opens(path)
        return by_name

    contents = _read_contents(path, knowledge)
    if contents.package:
        package = _add_toolkit_version(contents.package, knowledge)
        if families := knowledge.families_in_package(package.name):
            return PackageArchive(path, package, contents.platform, families)
    elif by_name:
        package = by_name.package
    else:
        package = _guess_package_from_headers(path, contents.texts, knowledge)

    platform = contents.platform
    if not platform and by_name:
        platform = by_name.platform
    return PackageArchive(path, package, platform, _families_of_files(contents.names, knowledge))


def _parse_wheel_name(stem: str, extension: str) -> _ParsedName | None:
    """Return what a wheel's name states, or None for any other name."""
    if extension.lower() != ".whl":
        return None
    match = re.fullmatch(_WHEEL_FILENAME, stem, re.ASCII)
    if not match:
        return None
    name = normalize_package_name(match["name"])
    package = Package("wheel", name, match["version"], filename=stem + extension)
    return _ParsedName(package, match["platform"])


def _parse_vendor_name(stem: str, extension: str, knowledge: Knowledge) -> _ParsedName | None:
    """Return what a name states if it follows one of a toolkit's schemes, or else None."""
    for toolkit in knowledge.toolkits.values():
        for scheme in toolkit.archives:
            if match := re.fullmatch(scheme, stem, re.ASCII):
                name = match["name"].replace("_", "-")
                filename = stem + extension
                package = Package("archive", name, match["version"], match["toolkit"], filename)
                return _ParsedName(package, match.groupdict().get("platform", ""))
    return None


def _parse_conda_name(stem: str, extension: str, knowledge: Knowledge) -> _ParsedName | None:
    """Return what a conda package's name states, or None for any other name."""
    if extension.lower() not in (".conda", ".tar.bz2"):
        return None
    match = re.fullmatch(_CONDA_FILENAME, stem, re.ASCII)
    if not match:
        return None
    toolkits = knowledge.toolkits.values()
    release = max(extract_major_minor(toolkit.conda_build, match["build"]) for toolkit in toolkits)
    built_for = format_version(release) or None
    package = Package("conda", match["name"], match["version"], built_for, stem + extension)
    return _ParsedName(package)


def _read_contents(path: Path, knowledge: Knowledge) -> ArchiveContents:
    """Return an archive's names and C headers, but stop early if the manifests know its package."""
    header_patterns: list[str] = []
    for family in knowledge.families.values():
        header_patterns += family.headers

    def is_in_manifests(package: Package) -> bool:
        return bool(knowledge.rows_for_package(package.name))

    return archives.read_contents(path, header_patterns, is_in_manifests)


def _families_of_files(names: Iterable[str], knowledge: Knowledge) -> tuple[str, ...]:
    """Return the families of the libraries among `names`, but not the driver's or the system's."""
    family_ids = []
    for name in filter(knowledge.is_library_name, sorted(names)):
        family = knowledge.family_of(name)
        if family.kind not in ("driver", "system"):
            family_ids.append(family.id)
    return tuple(dict.fromkeys(family_ids))


def _add_toolkit_version(package: Package, knowledge: Knowledge) -> Package:
    """Return a package with the version of the toolkit that it was built for filled in."""
    toolkits = knowledge.toolkits.values()
    built_for = max(toolkit.version_from_package(package) for toolkit in toolkits)
    return replace(package, toolkit=format_version(built_for) or None)


def _guess_package_from_headers(
    path: Path, headers: Mapping[str, str], knowledge: Knowledge
) -> Package:
    """Return a package named after the first family whose C header states a version.

    With no such header, the package is named after the archive.
    """
    filename = path.name.encode(errors="replace").decode()
    for family in knowledge.families.values():
        for name, text in headers.items():
            if not compile_globs(family.headers).match(Path(name).name):
                continue
            if version := parse_header_version(text):
                return Package("archive", family.id, format_version(version), filename=filename)
    return Package("archive", filename, "0", filename=filename)
