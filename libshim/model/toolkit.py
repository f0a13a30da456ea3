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
        """The first release of this generation."""
        return parse_version(self.version)

    def has_file_name(self, name: str) -> bool:
        """Say whether the generation has a file of this name on any system, ignoring case."""
        name = name.lower()
        return any(name in map(str.lower, names) for names in self.names.values())


class Toolkit(ManifestTable, frozen=True):
    """A toolkit's generations, and the ways to tell the version of a folder or a package of it."""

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
            group_names = re.compile(expression).groupindex.keys()
            if not {"name", "version", "toolkit"} <= group_names:
                raise ValueError("`archives` needs the groups `name`, `version` and `toolkit`")

    def is_minor_compatible(self, version: Version) -> bool:
        """Say whether a program built with this version runs with any minor of the same major."""
        return version >= parse_version(self.any_minor_from)

    def find_generation(self, version: Version) -> Generation | None:
        """Return the generation that a version belongs to, or None if its major is unknown.

        A major alone means its first release.
        """
        same_major = [each for each in self.generations if each.first_version[:1] == version[:1]]
        if not same_major:
            return None
        for generation in reversed(same_major):
            if generation.first_version <= version:
                return generation
        return same_major[0]

    def first_version_for_gpu(self, gpu: Version) -> Version:
        """Return the first release that has code for a GPU, or `()` if none is known to."""
        for generation in self.generations:
            _, newest_gpu = generation.capability
            if gpu <= parse_version(newest_gpu):
                return generation.first_version
        return ()

    def generations_with_file(self, name: str) -> list[Generation]:
        """Return the generations that have a file of this name."""
        return [generation for generation in self.generations if generation.has_file_name(name)]

    def file_names_for(self, family: Family, version: Version, system: System) -> tuple[str, ...]:
        """Return the names of a family's files in one version of the toolkit."""
        generation = self.find_generation(version)
        if not generation:
            return ()
        family_pattern = compile_globs(family.file_patterns(system))
        return tuple(filter(family_pattern.match, generation.names.get(system, ())))

    def version_from_file_names(self, names: Iterable[str]) -> Version:
        """Return the one version that has all of these names, or `()`. Unknown names do not count.

        If several generations of one major have them all, the result is that major alone.
        """
        versions_per_name = []
        for name in names:
            if generations := self.generations_with_file(name):
                versions_per_name.append({generation.first_version for generation in generations})
        if not versions_per_name:
            return ()
        versions = set.intersection(*versions_per_name)
        if len(versions) == 1:
            return versions.pop()
        majors = {version[:1] for version in versions}
        if len(majors) == 1:
            return majors.pop()
        return ()

    def version_from_package(self, package: Package, path: str = "") -> Version:
        """Return the version that a package's record, name or dependencies say it was built for."""
        if package.toolkit:
            return parse_version(package.toolkit)[:2]
        if package.kind == "wheel":
            return extract_major_minor(self.wheel_tag, f"{package.name} {path}")
        for dependency in (f"{package.name} {package.version}", *package.depends):
            name, _, spec = dependency.partition(" ")
            if name not in self.conda_packages:
                continue
            if version := self._version_from_conda_spec(spec):
                return version
        return ()

    def _version_from_conda_spec(self, spec: str) -> Version:
        """Return the lowest release that a spec such as `>=11.2,<12` allows, or `()`.

        The result is the major alone if the spec and the toolkit both allow any later minor.
        """
        lower_bound, _, upper_bound = spec.partition("<")
        lowest = parse_version(lower_bound)
        spans_minors = ">" in spec and parse_version(upper_bound)[:1] != lowest[:1]
        if spans_minors and self.is_minor_compatible(lowest):
            return lowest[:1]
        return lowest[:2]


def extract_major_minor(expression: str | None, text: str) -> Version:
    """Return the major and minor that an expression's first group finds in a text, or `()`."""
    if not expression:
        return ()
    match = re.search(expression, text)
    if not match:
        return ()
    return parse_version(match[1])[:2]
