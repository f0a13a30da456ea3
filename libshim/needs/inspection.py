"""What a package that no manifest describes is seen to need, without running any of it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.loader.model import LoadResult, Lookup
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs, library_base_name, spelling_preference
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Extensions
from libshim.model.versions import Version
from libshim.needs.binary_roles import BinaryRoles, describe_special_libraries
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.dlopen_calls import DlopenCall
from libshim.needs.import_plan import ImportPlan, plan_imports
from libshim.needs.loading_source import LoadingSource
from libshim.needs.opened_from_c import find_calls_from_c
from libshim.needs.packages import PythonPackage

_FailedLookups = dict[Path, list[Lookup]]  # By the package's own binary.


@dataclass(frozen=True)
class PackageInspection:
    """One package's binaries and `dlopen` calls, tried in the loader model as questions arise."""

    package: PythonPackage
    loader: Loader
    installed: InstalledDistributions
    # By the package's own binary. They are noted as the binaries are loaded.
    _missing_driver_libraries: dict[Path, str] = field(default_factory=dict)

    @cached_property
    def source(self) -> LoadingSource:
        return LoadingSource(self.package, self.loader, self.installed)

    @cached_property
    def missing_names(self) -> set[str]:
        """Every name that fails to load, before anything is made of what lies nearby."""
        names = _names_of(_iter_lookups(self._initial_failures))
        for call in self._failing_dlopen_calls:
            names.update(call.names)
        return names

    def find_requested_names(self) -> set[str]:
        """Return every name that the package links or opens, whether or not it is found."""
        process = self.loader.new_process()
        names: set[str] = set()
        for binary in self._root_binaries:
            names |= _names_of(self._load_binary(binary, process, self.loader).lookups)
        for call in self._dlopen_calls:
            names.update(call.names)
        return names

    def plan_imports(self) -> ImportPlan | None:
        """Return what to import of the package.

        That includes what loads only if a library nearby is loaded first, which is a guess.
        """
        modules = []
        others = []
        for file in self._initial_failures:
            if file in self.package.modules and self._may_be_importable(file):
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
        if not (self.missing_names or self._driver_findings or is_asked_for):
            return None
        preloaded, failures = self._preload_nearby_libraries(named)
        calls = self._select_dlopen_calls(named, always)
        if not (failures or calls or self._driver_findings or is_asked_for):
            return None

        roles = BinaryRoles(self.source, self._list_failing_names(failures))
        required = roles.required | _find_binaries_missing(failures, named)
        needs = [self._build_dlopen_need(call, named) for call in calls if call.names]
        for builds in self._modules_with_several_builds:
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
            needs=_merge_needs(needs),
            built_with=self._infer_toolkit_versions(failures, required),
            opened_by=self._list_required_builds(required),
            notes=self._driver_findings,
        )

    # The parts of the consumer.

    def _build_entries(
        self,
        preloaded: Sequence[Path],
        failures: _FailedLookups,
        required: set[Path],
        roles: BinaryRoles,
    ) -> tuple[ConsumerBinary, ...]:
        """Return the binaries to load, in order. A module with several builds is a need instead."""
        entries = []
        for library in _listed_twice(preloaded):
            entries.append(ConsumerBinary(library, required=False, preloaded=True))
        for binary in self._root_binaries:
            if any(binary in builds for builds in self._modules_with_several_builds):
                continue
            entry = ConsumerBinary(
                binary,
                required=binary in required,
                is_module=binary in self.package.modules,
                is_program=binary in self._programs,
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
        if entry.is_module and self._may_be_importable(entry.path):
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

    def _may_be_importable(self, file: Path) -> bool:
        """Say whether a file has a module's entry point, or is too damaged to tell."""
        inspector = self.loader.inspector
        try:
            return bool(inspector.find_symbols(inspector.read(file), "PyInit|PyModExport"))
        except BadBinary:
            return True

    def _build_dlopen_need(self, call: DlopenCall, named: Collection[str]) -> Need:
        """Return the need for any one of a call's names. Those that the user named come first."""
        names = sorted(call.names, key=lambda name: name not in named)
        name, *alternatives = self._spell_names(call, names, self.loader)
        is_certain = call.is_certain and self.package.is_top_module(call.file)
        feature = describe_special_libraries(call.names, self.loader.knowledge)
        is_essential = self.source.is_essential(call)
        return Need(
            name,
            required=is_certain or _is_named(call, named),
            origin="inferred",
            alternatives=tuple(alternatives),
            uses_find_library=call.uses_find_library,
            is_offered=is_essential and not feature,
            serves=call.serves or feature or f"`{self.package.module_name(call.file)}`",
        )

    def _infer_toolkit_versions(
        self, failures: _FailedLookups, required: set[Path]
    ) -> dict[str, Version]:
        """Return the toolkits' versions that show in the names that the required binaries lack."""
        names: set[str] = set()
        for binary in required:
            names |= _names_of(failures.get(binary, ()))
        return self.loader.knowledge.infer_toolkit_versions(names)

    def _list_required_builds(self, required: set[Path]) -> tuple[str, ...]:
        """Return the names of the required modules that have several builds."""
        names = []
        for builds in self._modules_with_several_builds:
            if required.intersection(builds):
                names.append(self.package.module_name(builds[0]))
        return tuple(names)

    def _list_failing_names(self, failures: _FailedLookups) -> dict[Path, set[str]]:
        """Return the names that each broken binary fails to load, with the driver's."""
        lacked = {file: _names_of(lookups) for file, lookups in failures.items()}
        for file, name in self._missing_driver_libraries.items():
            if file in lacked:
                lacked[file].add(name)
        return lacked

    @property
    def _driver_findings(self) -> tuple[Finding, ...]:
        """The finding, if any, that the import needs libraries of a driver that is not here.

        As for a framework, it is only a warning, since this may be a login node.
        """
        lacked = {file: [name] for file, name in self._missing_driver_libraries.items()}
        roles = BinaryRoles(self.source, lacked)
        missing = {lacked[file][0] for file in lacked if roles.is_loaded_by_top_module(file)}
        if not missing:
            return ()
        names = tuple(sorted(missing))
        listed = format_name_list(names)
        message = f"{self.package.name} cannot be imported without the driver's {listed}."
        hint = "run it where the driver is installed. libshim never supplies the driver's files."
        return (Finding("driver-not-visible", "warning", message, hint, names),)

    # What the package opens by name.

    @cached_property
    def _dlopen_calls(self) -> list[DlopenCall]:
        """The calls in the source, and those in the binaries."""
        if self.package.is_standard:
            return []
        return [*self.source.calls, *find_calls_from_c(self.package, self.loader)]

    @cached_property
    def _failing_dlopen_calls(self) -> list[DlopenCall]:
        """The calls whose names are known, and that fail in this shell or after a fresh login.

        One does not count if another finds the same library under another name.
        """
        failing = []
        found: set[str] = set()
        for call in self._dlopen_calls:
            if call.names and self._always_opens(call):
                found.update(map(library_base_name, call.names))
            elif call.names:
                failing.append(call)
        return [
            call
            for call in failing
            if call.is_certain or library_base_name(call.names[0]) not in found
        ]

    def _always_opens(self, call: DlopenCall) -> bool:
        """Say whether one of a call's names loads, both in this shell and after a fresh login."""
        for view in self.loader.shell_and_login_views():
            names = self._spell_names(call, call.names, view)
            if not any(view.new_process().open(name).ok for name in names):
                return False
        return True

    @staticmethod
    def _spell_names(call: DlopenCall, names: Sequence[str], loader: Loader) -> Sequence[str]:
        """Return a call's names, and the versions that `find_library` would answer them with."""
        return loader.expand_versioned_names(names) if call.uses_find_library else names

    def _select_dlopen_calls(self, named: Collection[str], always: bool) -> list[DlopenCall]:
        """Return the calls to make needs of: those that fail or, with `always`, all of them.

        A named library takes the place of a call that has only other spellings of it.
        """
        calls = self._dlopen_calls if always else self._failing_dlopen_calls
        named_libraries = set(map(library_base_name, named))
        selected = []
        for call in calls:
            is_replaced = not named_libraries.isdisjoint(map(library_base_name, call.names))
            is_replaced = is_replaced and not call.is_certain
            if _is_named(call, named) or not (is_replaced or self.source.is_bundled(call)):
                selected.append(call)
        return selected

    # What the binaries link.

    @cached_property
    def _root_binaries(self) -> list[Path]:
        """The package's modules and programs, and those of its libraries that none of them links.

        It must open those itself. A package with no code that could is only a carrier of libraries
        for others.
        """
        modules = self.package.modules
        libraries = [file for file in self.package.libraries.values() if file not in modules]
        if self.source.loading_files:
            libraries += self.installed.find_libraries_outside_site(self.package.location)
        elif not modules:
            libraries = []
        if libraries:
            libraries = self._select_unlinked_libraries(libraries)
        return [*modules, *libraries, *self._programs]

    @cached_property
    def _programs(self) -> list[Path]:
        """The package's programs for this platform, but for those that it has to set a path for."""
        programs = []
        for file in self.package.executables:
            with suppress(BadBinary):
                binary = self.loader.inspector.read(file)
                is_native = binary.platform == self.loader.target.platform
                if is_native and binary.interpreter and "musl" not in binary.interpreter:
                    programs.append(file)
        return [program for program in programs if not self._lacks_a_nearby_library(program)]

    def _lacks_a_nearby_library(self, program: Path) -> bool:
        """Say whether a program misses a library that its own package, or one that it uses, has."""
        lookups = self.loader.start_child(program).lookups
        absent = [lookup.name.lower() for lookup in lookups if not lookup.found]
        if not absent:
            return False
        nearby = self.installed.find_libraries_with_dependencies(self.package.location)
        return any(name in nearby or name in self.package.libraries for name in absent)

    def _select_unlinked_libraries(self, libraries: Sequence[Path]) -> list[Path]:
        """Return the libraries that are for this platform, and that none of its binaries links."""
        linked: set[str] = set()
        loadable = []
        for file in (*self.package.modules, *libraries):
            with suppress(BadBinary):
                binary = self.loader.inspector.read(file)
                linked.update(name.lower() for name in binary.needed)
                if binary.platform == self.loader.target.platform:
                    loadable.append(binary)
        unlinked = set()
        for binary in loadable:
            if (binary.soname or binary.path.name).lower() not in linked:
                unlinked.add(binary.path)
        selected = []
        for file in libraries:
            if file.name.lower() not in linked and file.resolve() in unlinked:
                selected.append(file)
        return selected

    @cached_property
    def _modules_with_several_builds(self) -> list[list[Path]]:
        """The builds of each module that has more than one. mpi4py has a build for each MPI."""
        by_name: dict[str, list[Path]] = {}
        for module in self.package.modules:
            by_name.setdefault(self.package.module_name(module), []).append(module)
        return [builds for builds in by_name.values() if len(builds) > 1]

    @cached_property
    def _initial_failures(self) -> _FailedLookups:
        """What the binaries fail to load when nothing is loaded before them."""
        return self._find_load_failures(())

    def _find_load_failures(self, preloaded: Sequence[Path]) -> _FailedLookups:
        """Load the binaries after `preloaded`, in this shell and after a login. Return what fails.

        A missing library of the driver is no failure, and is noted for `_driver_findings`.
        """
        failures: _FailedLookups = {}
        if not self._root_binaries:
            return failures
        for view in self.loader.shell_and_login_views():
            # Python's own modules were linked together with it.
            process = view.new_process(checks_all_symbols=not self.package.is_standard)
            for library in preloaded:
                process.preload(library)
            for file in self._root_binaries:
                self._record_failures(file, self._load_binary(file, process, view), failures)

        for builds in self._modules_with_several_builds:
            if any(build not in failures for build in builds):  # One that loads is enough.
                for build in builds:
                    failures.pop(build, None)
        return failures

    def _load_binary(self, file: Path, process: SimulatedProcess, loader: Loader) -> LoadResult:
        """Import, open or start one of the package's own binaries."""
        if file in self._programs:
            return loader.start_child(file)
        if file in self.package.modules:
            return process.import_module(file)
        return process.open(str(file))

    def _record_failures(self, file: Path, load: LoadResult, failures: _FailedLookups) -> None:
        """Add one binary's failed lookups to `failures`, or to the driver's missing libraries."""
        for lookup in load.lookups:
            if lookup.ok:
                continue
            if self.loader.knowledge.family_of(lookup.name).kind == "driver":
                self._missing_driver_libraries[file] = lookup.name
            else:
                failures.setdefault(file, []).append(lookup)

    # The libraries nearby, which the package is taken to load first.

    def _preload_nearby_libraries(
        self, named: Collection[str]
    ) -> tuple[list[Path], _FailedLookups]:
        """Return the files that the package is taken to load first, and what fails even so."""
        preloaded: list[Path] = []
        failures = self._initial_failures
        while suppliers := self._find_nearby_suppliers(failures, named) - set(preloaded):
            preloaded = [*sorted(suppliers), *preloaded]
            failures = self._find_load_failures(_listed_twice(preloaded))
        return preloaded, failures

    def _find_nearby_suppliers(self, failures: _FailedLookups, named: Collection[str]) -> set[Path]:
        """Return the nearby libraries with a missing symbol, or a missing name not in `named`."""
        names = set()
        symbols: set[str] = set()
        for lookup in _iter_lookups(failures):
            if not lookup.found:
                names.add(lookup.name.lower())
            symbols.update(lookup.absent_symbols, lookup.undefined_symbols)
        names -= {name.lower() for name in named}

        suppliers = set()
        for name in names:
            if name in self._nearby_libraries:
                suppliers.add(self._nearby_libraries[name])
        if symbols:
            inspector = self.loader.inspector
            for file in self._nearby_libraries.values():
                with suppress(BadBinary):
                    if symbols & inspector.exports(inspector.read(file)):
                        suppliers.add(file)
        return suppliers

    @cached_property
    def _nearby_libraries(self) -> dict[str, Path]:
        """The binaries of the package and of those that it relies on, by lower-case name."""
        libraries = self.installed.find_libraries_with_dependencies(self.package.location)
        # Whatever uses a stack's own libraries imports that first, even if it does not say so.
        for stack in self.loader.knowledge.frameworks:
            if stack.extensions and self._is_built_against(stack.extensions):
                location = self.package.location.parent / stack.modules[0]
                libraries |= self.installed.find_libraries_with_dependencies(location)
        return libraries | self.package.libraries

    def _is_built_against(self, extensions: Extensions) -> bool:
        """Say whether the package lacks one of a stack's own libraries or symbols."""
        if any(map(compile_globs(extensions.libraries).match, self.missing_names)):
            return True
        for lookup in _iter_lookups(self._initial_failures):
            if any(re.search(extensions.symbols, symbol) for symbol in lookup.undefined_symbols):
                return True
        return False


def _iter_lookups(failures: _FailedLookups) -> Iterator[Lookup]:
    for lookups in failures.values():
        yield from lookups


def _names_of(lookups: Iterable[Lookup]) -> set[str]:
    return {lookup.name for lookup in lookups}


def _list_absent_libraries(binary: Path, lookups: Iterable[Lookup]) -> tuple[str, ...]:
    """Return the names in a binary's failed lookups that a file from elsewhere might satisfy."""
    names = []
    for lookup in lookups:
        is_unfit = lookup.absent_versions or lookup.is_exec_stack_refused
        if lookup.name != str(binary) and (is_unfit or not lookup.found):
            names.append(lookup.name)
    return tuple(dict.fromkeys(names))


def _listed_twice(libraries: Sequence[Path]) -> list[Path]:
    """Return the order in which to preload libraries: twice over, as they may need each other."""
    return [*libraries, *libraries]


def _is_named(call: DlopenCall, named: Collection[str]) -> bool:
    return any(name in named for name in call.names)


def _find_binaries_missing(failures: _FailedLookups, names: Collection[str]) -> set[Path]:
    """Return the binaries that fail to load any of these names."""
    wanted = {name.lower() for name in names}
    binaries = set()
    for file, lookups in failures.items():
        if any(lookup.name.lower() in wanted for lookup in lookups):
            binaries.add(file)
    return binaries


def _build_need_of_any_build(
    builds: Sequence[Path], failures: _FailedLookups, required: set[Path]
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


def _merge_needs(needs: Sequence[Need]) -> tuple[Need, ...]:
    """Return one need for each library, which any of the spellings in these needs will meet.

    A required need stays as it is, since the code that has it asks for just those names. What else
    its module opens is offered, so that the user is not asked once for each.
    """
    required = {need.name: need for need in needs if need.required}
    covered = set(map(library_base_name, required))
    essential_modules = {need.serves for need in required.values()}
    others: dict[str, Need] = {}
    for need in sorted(needs, key=lambda need: spelling_preference(need.name), reverse=True):
        library = library_base_name(need.name)
        if library in covered:
            continue
        first = others.setdefault(library, need)
        _, *alternatives = dict.fromkeys((*first.names, *need.names))
        others[library] = replace(
            first,
            alternatives=tuple(alternatives),
            is_offered=first.is_offered or need.is_offered or need.serves in essential_modules,
            uses_find_library=first.uses_find_library or need.uses_find_library,
        )
    return (*required.values(), *others.values())
