"""A toolkit is a set of families that a program is built against, in one version: CUDA 10.1."""

import re
from collections.abc import Iterable

import msgspec

from libshim.model.family import Family
from libshim.model.findings import FindingCode
from libshim.model.manifest_table import ManifestTable, validate_regex
from libshim.model.names import compile_globs
from libshim.model.package import Package
from libshim.model.platform import System
from libshim.model.versions import Version, parse_version


class Generation(ManifestTable, frozen=True):
    """The releases from `version` on that have the same file names, drivers and GPUs."""

    version: str
    names: dict[System, tuple[str, ...]]
    driver: dict[System, str] = msgspec.field(default_factory=dict)  # The least that runs it.
    capability: tuple[str, str] = ("0", "999")  # The oldest and newest GPUs that it has code for.

    @property
    def first_version(self) -> Version:
        return parse_version(self.version)

    def has_file_name(self, name: str) -> bool:
        return any(name.lower() == own.lower() for names in self.names.values() for own in names)


class Toolkit(ManifestTable, frozen=True):
    title: str = ""  # Its stack's. Filled in when that is loaded.
    generations: tuple[Generation, ...] = ()  # Oldest first.
    any_minor_from: str = "0"  # From this major on, a program runs with any of its minors.
    mismatch: FindingCode = "wrong-version"  # The finding for a file from another version of it.
    source: str = "its maker"  # Where a person gets it by hand.
    licence: str | None = None  # Of its packages, where neither the index nor a row says.
    jit_variables: dict[str, str] = msgspec.field(default_factory=dict)  # Set if a GPU compiles.

    # How to tell which version of it a folder holds. Expressions have a group around the version.
    runtime: tuple[str, ...] = ()  # The stems of a library that is numbered as it is.
    notes: tuple[str, ...] = ()  # Files at its root.
    stated: str | None = None  # In those files.
    folder: str | None = None  # In the path of its root.

    # How it is packaged.
    conda_packages: tuple[str, ...] = ()  # Those that are numbered as it is.
    conda_build: str | None = None  # In the build string of a package for it.
    wheels: str | None = None  # How the names of its wheels begin.
    wheel_tag: str | None = None  # In a wheel's name or paths.
    in_name: str | None = None  # In the name of a distribution that was built with it.
    carriers: tuple[str, ...] = ()  # How the `.dist-info` of other wheels that hold it begin.
    # Its maker's file names, with the groups `name`, `version`, `platform` and `toolkit`.
    archives: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for key in ("stated", "folder", "conda_build", "wheel_tag", "in_name"):
            validate_regex(key, getattr(self, key), with_group=True)
        for expression in self.archives:
            validate_regex("archives", expression)
            if not {"name", "version", "toolkit"} <= re.compile(expression).groupindex.keys():
                raise ValueError("`archives` needs the groups `name`, `version` and `toolkit`")

    def is_minor_compatible(self, version: Version) -> bool:
        return version >= parse_version(self.any_minor_from)

    def find_generation(self, version: Version) -> Generation | None:
        """A major alone means its first release."""
        rows = [row for row in self.generations if row.first_version[:1] == version[:1]]
        return next(
            (row for row in reversed(rows) if row.first_version <= version), next(iter(rows), None)
        )

    def first_version_for_gpu(self, gpu: Version) -> Version:
        """The first release that has code for a GPU, or `()` if none is known to."""
        rows = (row for row in self.generations if gpu <= parse_version(row.capability[1]))
        return next((row.first_version for row in rows), ())

    def generations_with_file(self, name: str) -> list[Generation]:
        return [row for row in self.generations if row.has_file_name(name)]

    def file_names_for(self, family: Family, version: Version, system: System) -> tuple[str, ...]:
        generation = self.find_generation(version)
        names = generation.names.get(system, ()) if generation else ()
        return tuple(filter(compile_globs(family.file_patterns(system)).match, names))

    def version_from_file_names(self, names: Iterable[str]) -> Version:
        """The one version that has all of these names, or `()`. Unknown names do not count."""
        possible = [
            {r.first_version for r in rows}
            for rows in map(self.generations_with_file, names)
            if rows
        ]
        versions = set.intersection(*possible) if possible else set()
        if len({version[:1] for version in versions}) != 1:
            return ()
        first = min(versions)
        return first if len(versions) == 1 else first[:1]

    def version_from_package(self, package: Package, path: str = "") -> Version:
        """What a package's record, name or dependencies say that it was built for."""
        if package.toolkit:
            return parse_version(package.toolkit)[:2]
        if package.kind == "wheel":
            return extract_major_minor(self.wheel_tag, f"{package.name} {path}")
        for dependency in (f"{package.name} {package.version}", *package.depends):
            name, _, spec = dependency.partition(" ")
            if name in self.conda_packages and (least := parse_version(spec.partition("<")[0])):
                spans_minors = (
                    ">" in spec and parse_version(spec.partition("<")[2])[:1] != least[:1]
                )
                return least[: 1 if spans_minors and self.is_minor_compatible(least) else 2]
        return ()


def extract_major_minor(expression: str | None, text: str) -> Version:
    found = re.search(expression, text) if expression else None
    return parse_version(found[1])[:2] if found else ()
