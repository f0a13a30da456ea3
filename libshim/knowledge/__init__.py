"""All that the manifests say, as one object that is passed to whatever needs it."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.formats.configuration import Settings
from libshim.host import Host
from libshim.knowledge.loading import MANIFEST_DIRECTORY, load_manifest_file, load_manifests
from libshim.model.family import Family
from libshim.model.machine_facts import DriverFacts, SearchLocations, WindowsDlls
from libshim.model.manifest_rows import Alias, Row
from libshim.model.names import compile_globs, library_stem, normalize_package_name
from libshim.model.platform import Platform, System
from libshim.model.runtime_data import RuntimeDataRules
from libshim.model.stack import Manifest, Stack
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version

if TYPE_CHECKING:
    from libshim.knowledge.logs import LogManifest

_NO_TOOLKIT = Toolkit()
_LIBRARY_SUFFIX = re.compile(r"\.so(\.|$)|\.dll$", re.IGNORECASE)


class Knowledge:
    """Each manifest is read when it is first asked about."""

    def __init__(
        self, directory: Path = MANIFEST_DIRECTORY, own: Callable[[], Sequence[Path]] = tuple
    ) -> None:
        self.directory, self._custom_folders = directory, own
        self._family_by_name: dict[str, Family] = {}

    @classmethod
    def for_host(cls, host: Host) -> "Knowledge":
        """With the user's and the site's own. A mistake there stops only what asks about them."""
        return cls(own=lambda: Settings.read(host).manifest_folders())

    @cached_property
    def _manifests(self) -> list[Manifest]:
        return load_manifests(self.directory, self._custom_folders())

    @cached_property
    def stacks(self) -> dict[str, Stack]:
        return {item.name: item for item in self._manifests if isinstance(item, Stack)}

    @cached_property
    def frameworks(self) -> list[Stack]:
        return [stack for stack in self.stacks.values() if stack.distributions]

    @cached_property
    def toolkits(self) -> dict[str, Toolkit]:
        return {name: stack.toolkit for name, stack in self.stacks.items() if stack.toolkit}

    @cached_property
    def families(self) -> dict[str, Family]:
        """In the order in which they are loaded."""
        return {family.id: family for item in self._manifests for family in item.family}

    @cached_property
    def package_rows(self) -> list[Row]:
        return [row for item in self._manifests for row in item.package]

    @cached_property
    def drivers(self) -> DriverFacts:
        return load_manifest_file(self.directory / "drivers.toml", DriverFacts)

    @cached_property
    def data(self) -> RuntimeDataRules:
        return load_manifest_file(self.directory / "data.toml", RuntimeDataRules)

    @cached_property
    def logs(self) -> "LogManifest":
        from libshim.knowledge.logs import load_log_manifest  # Few commands need its records.

        return load_log_manifest(self.directory)

    @cached_property
    def places(self) -> dict[System, SearchLocations]:
        return load_manifest_file(self.directory / "places.toml", dict[System, SearchLocations])

    @cached_property
    def windows_dlls(self) -> WindowsDlls:
        return load_manifest_file(self.directory / "windows.toml", WindowsDlls)

    def family_of(self, name: str) -> Family:
        """A library that no manifest knows is a general-purpose family of its own."""
        if name not in self._family_by_name:
            stem = library_stem(name)
            own = Family(
                id=stem, title=stem, kind="general", linux=(f"{stem}.so*",), windows=(name,)
            )
            known = self.families.values()
            matching = (f for f in known if compile_globs(f.linux + f.windows).match(name))
            self._family_by_name[name] = next(matching, own)
        return self._family_by_name[name]

    def can_provide(self, name: str) -> bool:
        """Say whether libshim may provide a library: it is not the driver's or glibc's."""
        return self.family_of(name).kind not in ("driver", "system")

    def is_library_name(self, name: str) -> bool:
        """Or the name of a tool or a data file that a manifest knows."""
        return bool(_LIBRARY_SUFFIX.search(name)) or name in self._tool_names

    @cached_property
    def _tool_names(self) -> set[str]:
        return {
            n
            for f in self.families.values()
            if f.need_kind != "library"
            for n in f.linux + f.windows
        }

    def is_toolkit_library(self, name: str) -> bool:
        return self.family_of(name).kind == "toolkit"

    def toolkit_of(self, family: Family) -> Toolkit:
        """An empty one, which knows no names and no versions, for a family that is in none."""
        return self.toolkits.get(family.stack, _NO_TOOLKIT)

    def library_names(self, family_id: str, version: Version, system: System) -> tuple[str, ...]:
        """A family's libraries in one version of its toolkit."""
        family = self.families[family_id]
        return self.toolkit_of(family).file_names_for(family, version, system)

    def infer_toolkit_versions(self, names: Iterable[str]) -> dict[str, Version]:
        """The version of each toolkit that these names show."""
        names = list(names)
        versions = {
            name: toolkit.version_from_file_names(names) for name, toolkit in self.toolkits.items()
        }
        return {name: version for name, version in versions.items() if version}

    def stack_with_dependencies(self, stack: Stack) -> list[Stack]:
        return [stack, *(self.stacks[name] for name in stack.uses)]

    def aliases_for(self, wanted: str) -> list[Alias]:
        aliases = (alias for item in self._manifests for alias in item.alias)
        return [alias for alias in aliases if compile_globs(alias.wanted).match(wanted)]

    def allowed_alias(self, wanted: str, actual: str) -> Alias | None:
        fitting = (a for a in self.aliases_for(wanted) if compile_globs(a.actual).match(actual))
        return next(fitting, None)

    def rows_for_package(self, package: str) -> list[Row]:
        """However the name is spelt."""
        return self._rows_by_name.get(normalize_package_name(package), [])

    def families_in_package(self, package: str) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(f for row in self.rows_for_package(package) for f in row.families)
        )

    def rows_providing(self, name: str, built_with: Version, platform: Platform) -> list[Row]:
        """The packages that have this file for a program of that build. No index is asked."""
        return [
            row
            for row in self.package_rows
            if self.family_of(name).id in row.families and row.is_for_platform(platform)
            if any(
                self.release_contains(row, r, name, built_with, platform)
                for r in row.toolkit_releases or [()]
            )
        ]

    def release_contains(
        self, row: Row, release: Version, name: str, built_with: Version, platform: Platform
    ) -> bool:
        """The same question, of one package's build for one release of its toolkit."""
        family = self.family_of(name)
        toolkit = self.toolkit_of(family)
        patterns = row.file_patterns(family, toolkit, release, platform.system)
        return row.is_compatible(toolkit, release, built_with) and bool(
            compile_globs(patterns).match(name)
        )

    @cached_property
    def watched_prefixes(self) -> tuple[str, ...]:
        """How the `.dist-info` names of stacks and of their wheels begin."""
        stacks = (item for item in self.frameworks if item.can_conflict)
        names = [name.replace("-", "_") for item in stacks for name in item.distributions]
        starts = [name.partition("*")[0] if "*" in name else f"{name}-" for name in names]
        starts += [start for toolkit in self.toolkits.values() for start in toolkit.carriers]
        return tuple(sorted({*starts, *self.wheel_prefixes}))

    @property
    def wheel_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{toolkit.wheels}_" for toolkit in self.toolkits.values() if toolkit.wheels)

    @cached_property
    def _rows_by_name(self) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {}
        for row in self.package_rows:
            found.setdefault(normalize_package_name(row.name), []).append(row)
        return found
