"""What a package that no manifest describes needs, and which of that it cannot do without."""

import re
from collections import Counter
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
from libshim.model.names import compile_globs, library_stem
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.stack import Extensions
from libshim.model.versions import Version
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.dlopen_calls import DlopenCall, DlopenScanner
from libshim.needs.imports import ImportedFiles, dotted_name, find_imported_files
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
            names |= _names_of(process.import_module(binary).lookups)
        for call in self._dlopen_calls:
            names.update(call.names)
        return names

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

        required = self._find_required_binaries(failures) | _find_binaries_missing(failures, named)
        needs = []
        for call in calls:
            if call.names:
                needs.append(self._build_dlopen_need(call, named))
        for builds in self._modules_with_several_builds:
            if need := _build_need_of_any_build(builds, failures, required):
                needs.append(need)
        return Consumer(
            name=self.package.name,
            location=self.package.location,
            modules=(self.package.name,),
            entries=self._build_entries(preloaded, required),
            needs=_merge_needs(needs),
            built_with=self._infer_toolkit_versions(failures, required),
            opened_by=self._find_failing_modules(calls, named, required),
            may_fail=bool(self._dlopen_calls),
            notes=self._driver_findings,
        )

    # The parts of the consumer.

    def _build_entries(
        self, preloaded: Sequence[Path], required: set[Path]
    ) -> tuple[ConsumerBinary, ...]:
        """Return the binaries to load, in order. A module with several builds is a need instead."""
        entries = []
        for library in _listed_twice(preloaded):
            entries.append(ConsumerBinary(library, required=False, preloaded=True))
        for binary in self._root_binaries:
            if not any(binary in builds for builds in self._modules_with_several_builds):
                is_module = binary in self.package.modules
                entries.append(ConsumerBinary(binary, binary in required, is_module=is_module))
        return tuple(entries)

    def _build_dlopen_need(self, call: DlopenCall, named: Collection[str]) -> Need:
        """Return the need for any one of a call's names. Those that the user named come first."""
        names = sorted(call.names, key=lambda name: name not in named)
        name, *alternatives = self.loader.expand_versioned_names(names)
        return Need(
            name,
            self._is_call_required(call, named),
            "inferred",
            alternatives=tuple(alternatives),
            uses_find_library=call.uses_find_library,
        )

    def _infer_toolkit_versions(
        self, failures: _FailedLookups, required: set[Path]
    ) -> dict[str, Version]:
        """Return the toolkits' versions that show in the names that the required binaries lack."""
        names: set[str] = set()
        for binary in required:
            names |= _names_of(failures.get(binary, ()))
        return self.loader.knowledge.infer_toolkit_versions(names)

    def _find_failing_modules(
        self, calls: Sequence[DlopenCall], named: Collection[str], required: set[Path]
    ) -> tuple[str, ...]:
        """Return the dotted names of the modules whose import fails without the required needs."""
        files = set()
        for call in calls:
            if self._is_call_required(call, named):
                files |= self._dlopen_scanner.find_failing_imports(call)
        for builds in self._modules_with_several_builds:
            if required.intersection(builds):
                files.add(builds[0])
        names = []
        for file in files:
            names.append(".".join(dotted_name(file, self.package.location)))
        return tuple(sorted(names))

    @property
    def _driver_findings(self) -> tuple[Finding, ...]:
        """The finding, if any, that the import needs libraries of a driver that is not here.

        As for a framework, it is only a warning, since this may be a login node.
        """
        missing = set()
        for file, name in self._missing_driver_libraries.items():
            if file in self._imports.unconditional:
                missing.add(name)
        if not missing:
            return ()
        names = tuple(sorted(missing))
        listed = format_name_list(names)
        message = f"{self.package.name} cannot be imported without the driver's {listed}."
        hint = "run it where the driver is installed. libshim never supplies the driver's files."
        return (Finding("driver-not-visible", "warning", message, hint, names),)

    # What the source imports and opens.

    @cached_property
    def _imports(self) -> ImportedFiles:
        return find_imported_files(self.package, self.loader.target.platform.system)

    @cached_property
    def _dlopen_scanner(self) -> DlopenScanner:
        return DlopenScanner(self.package, self.loader.target.platform.system)

    @cached_property
    def _dlopen_calls(self) -> list[DlopenCall]:
        """The calls that open anything but the C library or the driver, which are only probes."""
        return [call for call in self._dlopen_scanner if not self._opens_system_library(call)]

    @cached_property
    def _failing_dlopen_calls(self) -> list[DlopenCall]:
        """The calls whose names are known, and that fail in this shell or after a fresh login."""
        return [call for call in self._dlopen_calls if call.names and not self._always_opens(call)]

    def _opens_system_library(self, call: DlopenCall) -> bool:
        """Say whether any of a call's names is the operating system's or the driver's."""
        family_of = self.loader.knowledge.family_of
        if any(family_of(name).kind in ("system", "driver") for name in call.names):
            return True
        return any(map(self.loader.search.is_built_in, call.names))

    def _always_opens(self, call: DlopenCall) -> bool:
        """Say whether one of a call's names loads, both in this shell and after a fresh login."""
        for view in self.loader.shell_and_login_views():
            names = view.expand_versioned_names(call.names)
            if not any(view.new_process().open(name).ok for name in names):
                return False
        return True

    def _select_dlopen_calls(self, named: Collection[str], always: bool) -> list[DlopenCall]:
        """Return the calls to make needs of: those that fail or, with `always`, all of them."""
        calls = self._dlopen_calls if always else self._failing_dlopen_calls
        selected = []
        for call in calls:
            if _is_named(call, named) or not self._is_bundled(call):
                selected.append(call)
        return selected

    def _is_bundled(self, call: DlopenCall) -> bool:
        """Say whether the package, or its `[binary]` extra, brings a copy of what a call opens.

        Such a package asks the system last.
        """
        prefixes: tuple[str, ...] = ()
        for name in call.names:
            stem = library_stem(name).lower()
            prefixes += (f"{stem}.", f"{stem}-", f"{stem}_")
        companions = self.installed.find_companion_libraries(self.package.location)
        return any(name.startswith(prefixes) for name in (*self.package.libraries, *companions))

    def _is_call_required(self, call: DlopenCall, named: Collection[str]) -> bool:
        """Say whether the package cannot do without the library that a call opens."""
        if _is_named(call, named):
            return True
        failing_files = self._dlopen_scanner.find_failing_imports(call)
        if not failing_files:
            return False
        return self._is_binding_for(call) or bool(failing_files & self._imports.unconditional)

    def _is_binding_for(self, call: DlopenCall) -> bool:
        """Say whether the package only binds a library: it is pure Python, and named after it."""
        if self.package.modules:
            return False
        for name in call.names:
            word = library_stem(name).lower().removeprefix("lib")
            if word in self.package.name.lower():
                return True
        return False

    # What the binaries link.

    @cached_property
    def _root_binaries(self) -> list[Path]:
        """The package's modules, and those of its libraries that none of its binaries links.

        It must open those itself. A package with no code that could is only a carrier of libraries
        for others.
        """
        modules = self.package.modules
        libraries = [file for file in self.package.libraries.values() if file not in modules]
        if libraries and (modules or self._dlopen_calls):
            return [*modules, *self._select_unlinked_libraries(libraries)]
        return modules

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
        by_name: dict[tuple[str, ...], list[Path]] = {}
        for module in self.package.modules:
            by_name.setdefault(dotted_name(module, self.package.location), []).append(module)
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
            process = view.new_process(checks_all_symbols=True)
            for library in preloaded:
                process.open(str(library))
            for file in self._root_binaries:
                self._record_failures(file, self._load_binary(file, process), failures)

        for builds in self._modules_with_several_builds:
            if any(build not in failures for build in builds):  # One that loads is enough.
                for build in builds:
                    failures.pop(build, None)
        return failures

    def _load_binary(self, file: Path, process: SimulatedProcess) -> LoadResult:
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

    # Which of the binaries the package cannot do without.

    def _find_required_binaries(self, failures: _FailedLookups) -> set[Path]:
        """Return the binaries that have to load for the package to be of use, if any fails."""
        if not failures:
            return set()
        calls = [call for call in self._dlopen_calls if self._stops_the_import(call)]
        required = set()
        for file in self._root_binaries:
            is_opened = any(file.name.lower() in call.path_file_names for call in calls)
            if is_opened or file in self._imports.unconditional:
                required.add(file)
        if self.package.modules:
            return required | (self._find_main_broken_modules(failures) - self._imports.guarded)

        # It may open one of its libraries, with no source that says which.
        opens_unknown_library = not required and any(not call.names for call in calls)
        if opens_unknown_library and len(failures) == len(self._root_binaries):
            return set(failures)
        return required

    def _stops_the_import(self, call: DlopenCall) -> bool:
        """Say whether the import of the package itself fails if a call does."""
        return bool(self._dlopen_scanner.find_failing_imports(call) & self._imports.unconditional)

    def _find_main_broken_modules(self, failures: _FailedLookups) -> set[Path]:
        """Return the modules that fail to load and do not look like plugins.

        Users import by themselves the modules that the package does not, and a name that most
        modules lack is no plugin's. If that singles out none and no module loads, all count.
        """
        modules = self.package.modules
        missing_by_module = {}
        counts: Counter[str] = Counter()
        for module in modules:
            if module in failures:
                missing_by_module[module] = _names_of(failures[module])
                counts.update(missing_by_module[module])
        lacked_by_most = {name for name, count in counts.items() if 2 * count > len(modules)}
        main = set()
        for module, names in missing_by_module.items():
            if names.issubset(lacked_by_most):
                main.add(module)
        if not main and len(missing_by_module) == len(modules):
            return set(modules)
        return main


def _iter_lookups(failures: _FailedLookups) -> Iterator[Lookup]:
    for lookups in failures.values():
        yield from lookups


def _names_of(lookups: Iterable[Lookup]) -> set[str]:
    return {lookup.name for lookup in lookups}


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
    return Need(name, is_required, "linked", alternatives=tuple(alternatives))


def _merge_needs(needs: Sequence[Need]) -> tuple[Need, ...]:
    """Return the last need of each name, which is required if any of that name is."""
    required_names = {need.name for need in needs if need.required}
    merged = {}
    for need in needs:
        merged[need.name] = replace(need, required=need.name in required_names)
    return tuple(merged.values())
