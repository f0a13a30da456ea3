"""Which package an archive is, which toolkit it is for, and which families it holds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs, normalize_package_name
from libshim.model.package import Package
from libshim.model.platform import Platform
from libshim.model.toolkit import extract_major_minor
from libshim.model.versions import format_version
from libshim.providers.provenance import parse_header_version
from libshim.store import archives
from libshim.store.archives import platform_from_name
from libshim.store.archives.names import split_archive_name

_WHEEL_FILENAME = (
    r"(?P<name>[\w.]+)-(?P<version>\d[\w.!+]*)(-\d\w*)?-[\w.]+-[\w.]+-(?P<platform>[\w.]+)"
)
_CONDA_FILENAME = r"(?P<name>[\w.-]+)-(?P<version>\d[\w.!+]*)-(?P<build>[\w.+]+)"


@dataclass(frozen=True)
class PackageArchive:
    path: Path
    package: Package
    platform: Platform | None  # None where nothing says, as in a conda package's name.
    families: tuple[str, ...]  # What it is expected to hold. Empty for an unrelated package.


def identify_archive_by_name(path: Path, knowledge: Knowledge) -> PackageArchive | None:
    """Reads nothing but the name."""
    if not (parts := split_archive_name(path.name)):
        return None
    stem, suffix, filename = parts[0], parts[1].lower(), "".join(parts)
    toolkits = knowledge.toolkits.values()
    schemes = (scheme for toolkit in toolkits for scheme in toolkit.archives)
    if suffix == ".whl" and (match := re.fullmatch(_WHEEL_FILENAME, stem, re.ASCII)):
        package = Package(
            "wheel", normalize_package_name(match["name"]), match["version"], filename=filename
        )
    elif match := next(filter(None, (re.fullmatch(s, stem, re.ASCII) for s in schemes)), None):
        name = match["name"].replace("_", "-")
        package = Package("archive", name, match["version"], match["toolkit"], filename)
    elif suffix in (".conda", ".tar.bz2") and (
        match := re.fullmatch(_CONDA_FILENAME, stem, re.ASCII)
    ):
        built_for = max(
            extract_major_minor(toolkit.conda_build, match["build"]) for toolkit in toolkits
        )
        package = Package(
            "conda", match["name"], match["version"], format_version(built_for) or None, filename
        )
    else:
        return None
    platform = platform_from_name(match.groupdict().get("platform", ""))
    return PackageArchive(
        path,
        _add_toolkit_version(package, knowledge),
        platform,
        knowledge.families_in_package(package.name),
    )


def identify_archive(path: Path, knowledge: Knowledge) -> PackageArchive:
    """By its name if that tells all, else by what it holds. Raises `InputError` if it is damaged,
    or no archive."""
    named = identify_archive_by_name(path, knowledge)
    if named and named.families and named.package.kind != "conda":
        archives.check_opens(path)
        return named
    headers = [pattern for family in knowledge.families.values() for pattern in family.headers]
    inside = archives.read_contents(
        path, headers, lambda package: bool(knowledge.rows_for_package(package.name))
    )
    if inside.package:
        package = _add_toolkit_version(inside.package, knowledge)
        if known := knowledge.families_in_package(package.name):
            return PackageArchive(path, package, inside.platform, known)
    else:
        package = (
            named.package if named else _guess_package_from_headers(path, inside.texts, knowledge)
        )
    families = map(knowledge.family_of, filter(knowledge.is_library_name, sorted(inside.names)))
    held = dict.fromkeys(
        family.id for family in families if family.kind not in ("driver", "system")
    )
    return PackageArchive(
        path, package, inside.platform or (named.platform if named else None), tuple(held)
    )


def _add_toolkit_version(package: Package, knowledge: Knowledge) -> Package:
    built_for = max(
        toolkit.version_from_package(package) for toolkit in knowledge.toolkits.values()
    )
    return replace(package, toolkit=format_version(built_for) or None)


def _guess_package_from_headers(
    path: Path, headers: Mapping[str, str], knowledge: Knowledge
) -> Package:
    filename = path.name.encode(errors="replace").decode()
    for family in knowledge.families.values():
        for name, text in headers.items():
            if compile_globs(family.headers).match(Path(name).name) and (
                version := parse_header_version(text)
            ):
                return Package("archive", family.id, format_version(version), filename=filename)
    return Package("archive", filename, "0", filename=filename)
