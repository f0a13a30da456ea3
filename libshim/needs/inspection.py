"""What a package that no manifest describes is seen to need, without running any of it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from libshim.loader.graphics import lacks_nvidia_vendor_file
from libshim.loader.model import Lookup
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.versions import Version
from libshim.needs.binary_roles import BinaryRoles
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.import_plan import ImportPlan, plan_imports
from libshim.needs.loading_source import LoadingSource
from libshim.needs.opened_libraries import OpenedLibraries
from libshim.needs.package_binaries import (
    FailedLookups,
    PackageBinaries,
    iter_lookups,
    listed_twice,
    names_of,
)
from libshim.needs.packages import PythonPackage
from libshim.needs.used_files import list_used_files


class PackageInspection:
    """One package's binaries and `dlopen` calls, tried in the loader model as questions arise."""

    def __init__(
        self, package: PythonPackage, loader: Loader, installed: InstalledDistributions
    ) -> None:
        self.package = package
        self.loader = loader
        self.source = LoadingSource(package, loader, installed)
        self._binaries = PackageBinaries(self.source)
        self._opened = OpenedLibraries(self.source)

    @cached_property
    def missing_names(self) -> set[str]:
        """Every name that fails to load, before anything is made of what lies nearby."""
        names = names_of(iter_lookups(self._binaries.initial_failures))
        for call in self._opened.failing_calls:
            names.update(call.names)
        return names

    def find_requested_names(self) -> set[str]:
        """Return every name that the package links or opens, whether or not it is found."""
        names = self._binaries.list_linked_names()
        for call in self._opened.calls:
            names.update(call.names)
        return names

    def list_helpers(self) -> list[Need]:
        """Return the programs and the system's files that the package is there to use."""
        # A saved result needs none of that code.
        from libshim.needs.wrapped_programs import list_wrapped_programs

        return [*list_wrapped_programs(self.source), *list_used_files(self.source)]

    def plan_imports(self) -> ImportPlan | None:
        """Return what to import of the package.

        That includes what loads only if a library nearby is loaded first, which is a guess.
        """
        modules = []
        others = []
        for file in self._binaries.initial_failures:
            if file in self.package.modules and self._binaries.may_be_importable(file):
                modules.append(file)
            else:
                others.append(file)
        return plan_imports(self.source, modules, others)

    def build_consumer(
        self, named: Collection[str] = (), *, always: bool = False
    ) -> Consumer | None:
        """Return the package as a consumer, or None if it lacks nothing and `always` is not set.

        It does not lack a library that is loaded first, by itself or by a package that it
        requires. The names that the user has `named` are required, whatever the source suggests.
        """
        is_asked_for = bool(named) or always
        apis = self._opened.graphics_apis
        lacks_vendor_file = any(lacks_nvidia_vendor_file(api, self.loader) for api in apis)
        is_of_interest = is_asked_for or lacks_vendor_file
        if not (self.missing_names or self._driver_findings or is_of_interest):
            return None
        preloaded, failures = self._binaries.preload_nearby_libraries(named)
        needs = self._opened.list_needs(named, always)
        if not (failures or needs or self._driver_findings or is_of_interest):
            return None

        roles = BinaryRoles(self.source, self._list_failing_names(failures))
        required = roles.required | _find_binaries_missing(failures, named, roles)
        for builds in self._binaries.modules_with_several_builds:
            if need := _build_need_of_any_build(builds, failures, required):
                needs.append(need)
        entries = self._build_entries(preloaded, failures, required, roles)
        if not (failures or is_asked_for or any(need.is_wanted for need in needs)):
            entries = ()  # Following them takes time, and only a fix would have a use for that.
        return Consumer(
            name=self.package.name,
            location=self.package.location,
            modules=(self.package.name,),
            entries=entries,
            needs=tuple(needs),
            draws_with=tuple(api.name for api in apis),
            built_with=self._infer_toolkit_versions(failures, required),
            opened_by=self._list_required_builds(required),
            notes=self._driver_findings,
        )

    def _build_entries(
        self,
        preloaded: Sequence[Path],
        failures: FailedLookups,
        required: set[Path],
        roles: BinaryRoles,
    ) -> tuple[ConsumerBinary, ...]:
        """Return the binaries to load, in order. A module with several builds is a need instead."""
        entries = []
        for library in listed_twice(preloaded):
            entries.append(ConsumerBinary(library, required=False, preloaded=True))
        for binary in self._binaries.roots:
            if any(binary in builds for builds in self._binaries.modules_with_several_builds):
                continue
            entry = ConsumerBinary(
                binary,
                required=binary in required,
                is_module=binary in self.package.modules,
                is_program=binary in self._binaries.programs,
            )
            if binary in failures:
                entry = self._describe_fault(entry, failures[binary], roles.describe_extra(binary))
            entries.append(entry)
        return tuple(entries)

    def _describe_fault(
        self, entry: ConsumerBinary, lookups: Sequence[Lookup], extra_feature: str
    ) -> ConsumerBinary:
        """Return a broken binary's entry, with what it lacks and what it is for."""
        module = ""
        if entry.is_module and self._binaries.may_be_importable(entry.path):
            module = self.package.module_name(entry.path)
        lacks = _list_absent_libraries(entry.path, lookups)
        return replace(
            entry,
            module=module,
            is_broken=True,
            lacks=lacks,
            wants_executable_stack=any(lookup.is_exec_stack_refused for lookup in lookups),
            is_offered=bool(lacks) and not extra_feature,
            serves=extra_feature or f"`{module or entry.path.name}`",
        )

    def _infer_toolkit_versions(
        self, failures: FailedLookups, required: set[Path]
    ) -> dict[str, Version]:
        """Return the toolkits' versions that show in the names that the required binaries lack."""
        names: set[str] = set()
        for binary in required:
            names |= names_of(failures.get(binary, ()))
        return self.loader.knowledge.infer_toolkit_versions(names)

    def _list_required_builds(self, required: set[Path]) -> tuple[str, ...]:
        """Return the names of the required modules that have several builds."""
        names = []
        for builds in self._binaries.modules_with_several_builds:
            if required.intersection(builds):
                names.append(self.package.module_name(builds[0]))
        return tuple(names)

    def _list_failing_names(self, failures: FailedLookups) -> dict[Path, set[str]]:
        """Return the names that each broken binary fails to load, with the driver's."""
        lacked = {file: names_of(lookups) for file, lookups in failures.items()}
        for file, name in self._binaries.missing_driver_libraries.items():
            if file in lacked:
                lacked[file].add(name)
        return lacked

    @property
    def _driver_findings(self) -> tuple[Finding, ...]:
        """The finding, if any, that the import needs libraries of a driver that is not here.

        As for a framework, it is only a warning, since this may be a login node.
        """
        lacked = {file: [name] for file, name in self._binaries.missing_driver_libraries.items()}
        roles = BinaryRoles(self.source, lacked)
        missing = {lacked[file][0] for file in lacked if roles.is_loaded_by_top_module(file)}
        if not missing:
            return ()
        names = tuple(sorted(missing))
        listed = format_name_list(names)
        message = f"{self.package.name} cannot be imported without the driver's {listed}."
        hint = "run it where the driver is installed. libshim never supplies the driver's files."
        return (Finding("driver-not-visible", "warning", message, hint, names),)


def _list_absent_libraries(binary: Path, lookups: Iterable[Lookup]) -> tuple[str, ...]:
    """Return the names in a binary's failed lookups that a file from elsewhere might satisfy."""
    names = []
    for lookup in lookups:
        is_unfit = lookup.absent_versions or lookup.is_exec_stack_refused
        if lookup.name != str(binary) and (is_unfit or not lookup.found):
            names.append(lookup.name)
    return tuple(dict.fromkeys(names))


def _find_binaries_missing(
    failures: FailedLookups, names: Collection[str], roles: BinaryRoles
) -> set[Path]:
    """Return the binaries that these names are needed for.

    Those are the ones that fail to load a name. An extra counts only if no other binary does,
    since it may lack much else.
    """
    binaries = set()
    for name in map(str.lower, names):
        lacking = []
        for file, lookups in failures.items():
            if any(lookup.name.lower() == name for lookup in lookups):
                lacking.append(file)
        ordinary = [file for file in lacking if not roles.describe_extra(file)]
        binaries.update(ordinary or lacking)
    return binaries


def _build_need_of_any_build(
    builds: Sequence[Path], failures: FailedLookups, required: set[Path]
) -> Need | None:
    """Return one need for all of a module's builds: the first library that any of them lacks."""
    names = []
    for build in builds:
        if build in failures:
            first_failure = failures[build][0]
            names.append(first_failure.name)
    if not names:
        return None
    name, *alternatives = dict.fromkeys(names)
    is_required = not required.isdisjoint(builds)
    return Need(name, is_required, "linked", alternatives=tuple(alternatives), is_offered=True)
