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
        return self.wheel or self.conda

    @property
    def kind(self) -> Literal["wheel", "conda"]:
        return "wheel" if self.wheel else "conda"

    @property
    def toolkit_releases(self) -> tuple[Version, ...]:
        return tuple(map(parse_version, self.toolkits))

    @property
    def is_toolkit_component(self) -> bool:
        return bool(self.toolkits) and not self.separate

    def is_for_platform(self, platform: Platform) -> bool:
        return f"{platform.system}-{platform.machine}" in self.platforms

    def is_compatible(self, toolkit: Toolkit, release: Version, built_with: Version) -> bool:
        """Whether its build for `release` suits a program that was built with `built_with`."""
        depth = min(len(built_with), len(release), 1 if toolkit.is_minor_compatible(release) else 2)
        is_same = built_with[:depth] == release[:depth]
        return is_same and built_with < parse_version(self.builds_before)

    def file_patterns(
        self, family: Family, toolkit: Toolkit, release: Version, system: System
    ) -> tuple[str, ...]:
        """The family's files in its build for one release of the toolkit."""
        major, minor = (*release, "*", "*")[:2]
        own = (name.format(major=major, minor=minor) for name in self.names)
        usual = toolkit.file_names_for(family, release, system) if self.is_toolkit_component else ()
        return (*usual, *filter(compile_globs(family.file_patterns(system)).match, own))


class Alias(ManifestTable, frozen=True):
    wanted: tuple[str, ...]  # Glob patterns.
    actual: tuple[str, ...]
    reason: str
    same_version: bool = False  # Only the name differs.
