"""Rows of a manifest: what may be downloaded, and what may stand under another name."""

from typing import Literal

from libshim.model.family import Family
from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs
from libshim.model.platform import Platform, System
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, parse_version

PlatformName = Literal["linux-x86_64", "linux-aarch64", "windows-x86_64"]


class Row(ManifestTable, frozen=True, kw_only=True):
    """The versions of one package that hold the same files."""

    wheel: str = ""
    conda: str = ""
    versions: str = ""  # PEP 440 specifiers, applied to the version's leading numbers.
    families: tuple[str, ...]
    platforms: tuple[PlatformName, ...] = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
    toolkits: tuple[str, ...] = ()  # The releases of its toolkit, or whole majors, that it is for.
    # A part of a toolkit is numbered as that is, unless this gives its first version in each.
    first_versions: tuple[str, ...] = ()
    separate: bool = False  # It is released on its own schedule, as cuDNN is.
    builds_before: str = "999"  # It does not suit programs built with this toolkit or a later one.
    # Patterns for the files that no generation lists. `{major}` and `{minor}` are the toolkit's.
    names: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()  # Libraries that it cannot work without, but does not link.
    # Only its maker's index has the wheels. The usual one has a source package that fetches them.
    elsewhere: bool = False
    licence: str | None = None  # For where the index does not say. The default is its toolkit's.

    def __post_init__(self) -> None:
        if bool(self.wheel) == bool(self.conda):
            raise ValueError("give either `wheel` or `conda`")
        if not self.families:
            raise ValueError("`families` needs an entry")
        if self.first_versions and len(self.first_versions) != len(self.toolkits):
            raise ValueError("`first_versions` needs one entry for each in `toolkits`")

    @property
    def name(self) -> str:
        """The package's name in its index."""
        return self.wheel or self.conda

    @property
    def kind(self) -> Literal["wheel", "conda"]:
        """The kind of index that has the package."""
        return "wheel" if self.wheel else "conda"

    @property
    def toolkit_releases(self) -> tuple[Version, ...]:
        """The entries of `toolkits`, as versions."""
        return tuple(map(parse_version, self.toolkits))

    @property
    def is_toolkit_component(self) -> bool:
        """Whether the package is released as a part of its toolkit."""
        return bool(self.toolkits) and not self.separate

    def is_for_platform(self, platform: Platform) -> bool:
        """Say whether the package is built for a platform."""
        return f"{platform.system}-{platform.machine}" in self.platforms

    def is_compatible(self, toolkit: Toolkit, release: Version, built_with: Version) -> bool:
        """Say whether the package's build for `release` suits a program built with `built_with`."""
        significant_numbers = 1 if toolkit.is_minor_compatible(release) else 2
        depth = min(len(built_with), len(release), significant_numbers)
        is_same_release = built_with[:depth] == release[:depth]
        return is_same_release and built_with < parse_version(self.builds_before)

    def file_patterns(
        self, family: Family, toolkit: Toolkit, release: Version, system: System
    ) -> tuple[str, ...]:
        """Return patterns for a family's files in the build for one release of the toolkit."""
        patterns: list[str] = []
        if self.is_toolkit_component:
            patterns += toolkit.file_names_for(family, release, system)
        major, minor = (*release, "*", "*")[:2]
        family_pattern = compile_globs(family.file_patterns(system))
        for template in self.names:
            name = template.format(major=major, minor=minor)
            if family_pattern.match(name):
                patterns.append(name)
        return tuple(patterns)


class Alias(ManifestTable, frozen=True):
    """A rule that lets a library stand under another's name."""

    wanted: tuple[str, ...]  # Glob patterns.
    actual: tuple[str, ...]
    reason: str
    same_version: bool = False  # Only the name differs.
