"""Which conda packages may hold a library, going by their names."""

import re
from collections.abc import Container, Iterable
from functools import cache

from libshim.model.names import library_major_version, library_stem

_MAX_SIMILAR_NAMES = 6  # Each costs a request or two.
_MIN_PROJECT_LENGTH = len("icu")
_NO_LIBRARY_NAME = re.compile(r"^(py|r-|perl-)|-(devel|dev|static|headers|docs?|data|python)$")


def guess_package_names(name: str) -> list[str]:
    """Return the names that a library's package may have, likeliest first.

    They follow conda-forge's habits: `libpq`, `libgfortran4`, `zbar`, `xorg-libxext` and
    `xcb-util-cursor`.
    """
    stem = _stem_of(name)
    bare = _without_number(stem)
    major = "".join(map(str, library_major_version(name)))
    names = [f"lib{stem}{major}", f"lib{stem}", stem, f"lib{bare}", bare, bare.replace("_", "-")]
    project = re.split(r"[-_]", bare)[0]  # `libxcb-shm`, `libboost_regex`.
    if stem.startswith("x"):
        names += [f"xorg-lib{stem}", stem.replace("xcb-", "xcb-util-"), f"xorg-lib{project}"]
    if not name.lower().startswith("lib") and "_" in bare and name.endswith(".so"):
        project = bare.rpartition("_")[2]  # Another program's module: `mod_spatialite`.
    return list(dict.fromkeys([*names, f"lib{project}", project]))


def find_similar_names(name: str, packages: frozenset[str], tried: Container[str]) -> list[str]:
    """Return the few untried packages whose names are most like a library's, best first."""
    ranked = _rank_by_likeness(_without_number(_stem_of(name)), packages)
    return [package for package in ranked if package not in tried][:_MAX_SIMILAR_NAMES]


@cache  # Firebird asks for ICU under hundreds of version numbers.
def _rank_by_likeness(bare: str, packages: frozenset[str]) -> list[str]:
    """Return the packages whose names are like a library's bare name, best first."""
    start = bare[:_MIN_PROJECT_LENGTH]
    ranked = []
    for package in packages:
        if start not in package or _NO_LIBRARY_NAME.search(package):
            continue
        if distance := _name_distance(bare.replace("_", "-"), package.replace("_", "-")):
            ranked.append((distance, package))
    return [package for _, package in sorted(ranked)]


def list_split_parts(package: str, depends: Iterable[str]) -> list[str]:
    """Return the dependencies that were split from a package, as `libxml2-16` from `libxml2`."""
    project = package.removeprefix("lib")
    parts = []
    for dependency in depends:
        name = dependency.split()[0]
        if name.removeprefix("lib").startswith(project):
            parts.append(name)
    return parts


def _name_distance(library: str, package: str) -> tuple[int, int] | None:
    """Return how far a package's name is from a library's bare name, or None if it is unlike."""
    project = re.sub(r"^(\w+-)?lib", "", package)
    bare_project = _without_number(project)
    if bare_project == library:  # `xorg-libsm`, `libudev1`.
        return 0, len(package)
    if project.startswith(f"{library}-"):  # `libvulkan-loader`, `lz4-c`.
        return 1, len(project)
    if len(bare_project) >= _MIN_PROJECT_LENGTH and library.startswith(bare_project):
        return 2, -len(project)  # `icu` for `libicuuc`.
    if len(library) <= _MIN_PROJECT_LENGTH:
        return None
    if project.startswith(library) or project.endswith(library):  # `pulseaudio`, `openldap`.
        return 3, len(project)
    return None


def _stem_of(name: str) -> str:
    return library_stem(name).lower().removeprefix("lib")


def _without_number(stem: str) -> str:
    """Return a name without the version that ends it, as in `pango-1.0` and `zlib1`."""
    return re.sub(r"[-_]?[\d.]+(_.*)?$", "", stem) or stem
