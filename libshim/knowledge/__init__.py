"""All that the manifests say, as one object that is passed to whatever needs it."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.formats.configuration import Settings
from libshim.host import Host
from libshim.knowledge.loading import MANIFEST_DIRECTORY, load_manifest_file, load_manifests
from libshim.model.conda import CondaRules
from libshim.model.family import Family
from libshim.model.graphics import GraphicsRules
from libshim.model.machine_facts import DriverFacts, SearchLocations, WindowsDlls
from libshim.model.manifest_rows import Alias, Row
from libshim.model.names import compile_globs, library_stem, normalize_package_name
from libshim.model.package_parts import PackageParts
from libshim.model.platform import Platform, System
from libshim.model.programs import ProgramRules
from libshim.model.runtime_data import RuntimeDataRules
from libshim.model.stack import Manifest, Stack
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version

if TYPE_CHECKING:
    from libshim.knowledge.logs import LogManifest

_NO_TOOLKIT = Toolkit()
_LIBRARY_SUFFIX = re.compile(r"\.so(\.|$)|\.dll$", re.IGNORECASE)


class Knowledge:
    """The contents of the manifests. Each is read when it is first asked about."""

    def __init__(
        self,
        directory: Path = MANIFEST_DIRECTORY,
        custom_folders: Callable[[], Sequence[Path]] = tuple,
    ) -> None:
        """Use the manifests in `directory`, and those in what `custom_folders` returns."""
        self.directory = directory
        self._custom_folders = custom_folders
        self._family_by_name: dict[str, Family] = {}

    @classmethod
    def for_host(cls, host: Host) -> "Knowledge":
        """Return libshim's manifests with the user's and the site's own.

        A mistake in those stops only what asks about them.
        """
        return cls(custom_folders=lambda: Settings.read(host).manifest_folders())

    @cached_property
    def _manifests(self) -> list[Manifest]:
        return load_manifests(self.directory, self._custom_folders())

    @cached_property
    def stacks(self) -> dict[str, Stack]:
        return {stack.name: stack for stack in self._manifests if isinstance(stack, Stack)}

    @cached_property
    def frameworks(self) -> list[Stack]:
        """The stacks that are installed as packages."""
        return [stack for stack in self.stacks.values() if stack.distributions]

    @cached_property
    def toolkits(self) -> dict[str, Toolkit]:
        return {name: stack.toolkit for name, stack in self.stacks.items() if stack.toolkit}

    @cached_property
    def families(self) -> dict[str, Family]:
        """Every family by its id, in the order in which they are loaded."""
        families = {}
        for manifest in self._manifests:
            for family in manifest.family:
                families[family.id] = family
        return families

    @cached_property
    def package_rows(self) -> list[Row]:
        """The `package` rows of every manifest."""
        rows: list[Row] = []
        for manifest in self._manifests:
            rows += manifest.package
        return rows

    @cached_property
    def drivers(self) -> DriverFacts:
        return load_manifest_file(self.directory / "drivers.toml", DriverFacts)

    @cached_property
    def known_programs(self) -> dict[str, set[str]]:
        """Each program that a manifest names, with the words that show a text to be about it."""
        return self.programs.list_known()

    @cached_property
    def data(self) -> RuntimeDataRules:
        return load_manifest_file(self.directory / "data.toml", RuntimeDataRules)

    @cached_property
    def conda(self) -> CondaRules:
        return load_manifest_file(self.directory / "conda.toml", CondaRules)

    @cached_property
    def graphics(self) -> GraphicsRules:
        return load_manifest_file(self.directory / "graphics.toml", GraphicsRules)

    @cached_property
    def parts(self) -> PackageParts:
        return load_manifest_file(self.directory / "parts.toml", PackageParts)

    @cached_property
    def programs(self) -> ProgramRules:
        return load_manifest_file(self.directory / "programs.toml", ProgramRules)

    @cached_property
    def logs(self) -> "LogManifest":
        """The patterns and rules that explain a log."""
        from libshim.knowledge.logs import load_log_manifest  # Few commands need its records.

        return load_log_manifest(self.directory)

    @cached_property
    def places(self) -> dict[System, SearchLocations]:
        return load_manifest_file(self.directory / "places.toml", dict[System, SearchLocations])

    @cached_property
    def windows_dlls(self) -> WindowsDlls:
        return load_manifest_file(self.directory / "windows.toml", WindowsDlls)

    def family_of(self, name: str) -> Family:
        """Return the family that a file name belongs to.

        A library that no manifest knows is a general-purpose family of its own.
        """
        if name not in self._family_by_name:
            self._family_by_name[name] = self._family_of_uncached(name)
        return self._family_by_name[name]

    def _family_of_uncached(self, name: str) -> Family:
        """Return the first family with a pattern that matches a name, or else a new one."""
        for family in self.families.values():
            if compile_globs(family.linux + family.windows).match(name):
                return family
        stem = library_stem(name)
        return Family(id=stem, title=stem, kind="general", linux=(f"{stem}.so*",), windows=(name,))

    def list_setup_commands(self) -> list[tuple[str, str]]:
        """Return the scripts that stand in for install scripts, each with its file."""
        return [*self.data.list_link_commands(), *self.programs.setup.items()]

    def can_provide(self, name: str) -> bool:
        """Say whether libshim may provide a library: it is not the driver's or glibc's."""
        return self.family_of(name).kind not in ("driver", "system")

    def is_other_systems_library(self, name: str, system: System) -> bool:
        """Say whether a name is one that portable code tries, and that only another system has.

        One with a version is a real soname. Of Windows' own DLLs, only those that end in a digit
        count, since Linux has libraries with plain names such as `gdiplus` and `bcrypt` too.
        """
        if not name.lower().endswith((".so", ".dll")):
            return False
        word = library_stem(name).lower().removeprefix("lib")
        dll = f"{word}.dll"
        is_windows_own = dll in self.windows_dlls.known or dll in self.windows_dlls.system
        if system == "windows":
            return word in self.parts.other_systems_libraries and not is_windows_own
        if word.endswith((".dylib", ".dll", ".framework")):
            return True
        return word in self.parts.other_systems_libraries or (is_windows_own and word[-1].isdigit())

    def is_library_name(self, name: str) -> bool:
        """Say whether a name is a library's, or that of a tool or data file in a manifest."""
        return bool(_LIBRARY_SUFFIX.search(name)) or name in self._tool_names

    @cached_property
    def _tool_names(self) -> set[str]:
        """The names of the tools and data files that the manifests know."""
        names: set[str] = set()
        for family in self.families.values():
            if family.need_kind != "library":
                names.update(family.linux + family.windows)
        return names

    def is_toolkit_library(self, name: str) -> bool:
        return self.family_of(name).kind == "toolkit"

    def toolkit_of(self, family: Family) -> Toolkit:
        """Return a family's toolkit, or else an empty one that knows no names and no versions."""
        return self.toolkits.get(family.stack, _NO_TOOLKIT)

    def library_names(self, family_id: str, version: Version, system: System) -> tuple[str, ...]:
        """Return the names of a family's libraries in one version of its toolkit."""
        family = self.families[family_id]
        return self.toolkit_of(family).file_names_for(family, version, system)

    def infer_toolkit_versions(self, names: Iterable[str]) -> dict[str, Version]:
        """Return the version of each toolkit that these file names show."""
        file_names = list(names)
        versions = {}
        for stack_name, toolkit in self.toolkits.items():
            if version := toolkit.version_from_file_names(file_names):
                versions[stack_name] = version
        return versions

    def stack_with_dependencies(self, stack: Stack) -> list[Stack]:
        return [stack, *(self.stacks[name] for name in stack.uses)]

    def aliases_for(self, wanted: str) -> list[Alias]:
        """Return the aliases that let another library stand in for `wanted`."""
        aliases = []
        for manifest in self._manifests:
            for alias in manifest.alias:
                if compile_globs(alias.wanted).match(wanted):
                    aliases.append(alias)
        return aliases

    def allowed_alias(self, wanted: str, actual: str) -> Alias | None:
        """Return the first alias that lets `actual` stand in for `wanted`, if there is one."""
        for alias in self.aliases_for(wanted):
            if compile_globs(alias.actual).match(actual):
                return alias
        return None

    def rows_for_package(self, package: str) -> list[Row]:
        """Return a package's rows, however its name is spelt."""
        return self._rows_by_name.get(normalize_package_name(package), [])

    def families_in_package(self, package: str) -> tuple[str, ...]:
        """Return the ids of the families that any version of a package holds."""
        family_ids: list[str] = []
        for row in self.rows_for_package(package):
            family_ids += row.families
        return tuple(dict.fromkeys(family_ids))

    def rows_providing(self, name: str, built_with: Version, platform: Platform) -> list[Row]:
        """Return the packages that have a file for a program of that build. No index is asked."""
        rows = []
        for row in self.package_rows:
            if self.family_of(name).id not in row.families or not row.is_for_platform(platform):
                continue
            for release in row.toolkit_releases or [()]:
                if self.release_contains(row, release, name, built_with, platform):
                    rows.append(row)
                    break
        return rows

    def release_contains(
        self, row: Row, release: Version, name: str, built_with: Version, platform: Platform
    ) -> bool:
        """Say whether a package's build for one toolkit release has a file for such a program."""
        family = self.family_of(name)
        toolkit = self.toolkit_of(family)
        patterns = row.file_patterns(family, toolkit, release, platform.system)
        if not row.is_compatible(toolkit, release, built_with):
            return False
        return bool(compile_globs(patterns).match(name))

    @cached_property
    def watched_prefixes(self) -> tuple[str, ...]:
        """The beginnings of the `.dist-info` names of stacks and of their wheels."""
        prefixes = set(self.wheel_prefixes)
        for framework in self.frameworks:
            if framework.can_conflict:
                prefixes.update(map(_dist_info_prefix, framework.distributions))
        for toolkit in self.toolkits.values():
            prefixes.update(toolkit.carriers)
        return tuple(sorted(prefixes))

    @property
    def wheel_prefixes(self) -> tuple[str, ...]:
        """The beginnings of the names of each toolkit's wheels."""
        return tuple(f"{toolkit.wheels}_" for toolkit in self.toolkits.values() if toolkit.wheels)

    @cached_property
    def _rows_by_name(self) -> dict[str, list[Row]]:
        """The package rows, by normalized name."""
        rows: dict[str, list[Row]] = {}
        for row in self.package_rows:
            rows.setdefault(normalize_package_name(row.name), []).append(row)
        return rows


def _dist_info_prefix(pattern: str) -> str:
    """Return how the `.dist-info` name of a distribution that matches a glob pattern begins."""
    name = pattern.replace("-", "_")
    if "*" in name:
        return name.partition("*")[0]
    return f"{name}-"
