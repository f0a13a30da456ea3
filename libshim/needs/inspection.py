"""What a package that no manifest describes needs, and which of that it cannot do without."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.loader.model import Lookup
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs, library_stem
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.needs.dlopen_calls import DlopenCall, DlopenScanner
from libshim.needs.imports import ImportedFiles, dotted_name, find_imported_files
from libshim.needs.packages import InstalledDistributions, PythonPackage

_FailedLookups = dict[Path, list[Lookup]]  # By the package's own binary.


@dataclass(frozen=True)
class PackageInspection:
    package: PythonPackage
    loader: Loader
    installed: InstalledDistributions
    _missing_driver_libraries: dict[Path, str] = field(
        default_factory=dict
    )  # Noted as binaries are loaded.

    @cached_property
    def missing_names(self) -> set[str]:
        """Every name that fails to load, before anything is made of what lies nearby."""
        names = {lookup.name for lookups in self._initial_failures.values() for lookup in lookups}
        return names | {name for opening in self._failing_dlopen_calls for name in opening.names}

    def find_requested_names(self) -> set[str]:
        process = self.loader.new_process()
        loads = (process.import_module(binary) for binary in self._root_binaries)
        names = {lookup.name for load in loads for lookup in load.lookups}
        return names | {name for opening in self._dlopen_calls for name in opening.names}

    def build_consumer(
        self, named: Collection[str] = (), *, always: bool = False
    ) -> Consumer | None:
        """None if all that it seems to lack is loaded first, by itself or by what it requires.
        The names that the user has `named` are required, whatever the source suggests."""
        if not (self.missing_names or self._driver_findings or named or always):
            return None
        package, (preloaded, failures) = self.package, self._preload_nearby_libraries(named)
        openings = self._dlopen_calls if always else self._failing_dlopen_calls
        openings = [o for o in openings if {*o.names} & {*named} or not self._is_bundled(o)]
        if not (failures or openings or self._driver_findings or named or always):
            return None
        required = self._find_required_binaries(failures) | _find_binaries_missing(failures, named)
        variants = [modules for modules in self._module_variants.values() if len(modules) > 1]
        needs = [self._build_need(opening, named) for opening in openings if opening.names]
        needs += filter(
            None, (_build_variant_need(modules, failures, required) for modules in variants)
        )
        single = [b for b in self._root_binaries if not any(b in modules for modules in variants)]
        stopped = {
            file
            for o in openings
            if self._is_required(o, named)
            for file in self._dlopen_scanner.find_failing_imports(o)
        }
        stopped |= {modules[0] for modules in variants if required.intersection(modules)}
        return Consumer(
            name=package.name,
            location=package.location,
            modules=(package.name,),
            entries=(
                *(
                    ConsumerBinary(library, required=False, preloaded=True)
                    for library in preloaded * 2
                ),
                *(ConsumerBinary(b, b in required, is_module=b in package.modules) for b in single),
            ),
            needs=_merge_needs(needs),
            built_with=self.loader.knowledge.infer_toolkit_versions(
                lookup.name for binary in required for lookup in failures.get(binary, ())
            ),
            opened_by=tuple(sorted(".".join(dotted_name(f, package.location)) for f in stopped)),
            may_fail=bool(self._dlopen_calls),
            notes=self._driver_findings,
        )

    @property
    def _driver_findings(self) -> tuple[Finding, ...]:
        """As for a framework, it is a warning, since this may be a login node."""
        lacks = self._missing_driver_libraries
        names = tuple(
            sorted({lacks[file] for file in lacks if file in self._imports.unconditional})
        )
        message = f"{self.package.name} cannot be imported without the driver's {format_name_list(names)}."
        hint = "run it where the driver is installed. libshim never supplies the driver's files."
        return (Finding("driver-not-visible", "warning", message, hint, names),) if names else ()

    @cached_property
    def _dlopen_scanner(self) -> DlopenScanner:
        return DlopenScanner(self.package, self.loader.target.platform.system)

    @cached_property
    def _dlopen_calls(self) -> list[DlopenCall]:
        """Not the C library or the driver, which packages only probe for."""
        family_of, search = self.loader.knowledge.family_of, self.loader.search
        return [
            opening
            for opening in self._dlopen_scanner
            if not any(family_of(name).kind in ("system", "driver") for name in opening.names)
            if not any(map(search.is_built_in, opening.names))
        ]

    @cached_property
    def _failing_dlopen_calls(self) -> list[DlopenCall]:
        def opens(opening: DlopenCall, view: Loader) -> bool:
            names = view.expand_versioned_names(opening.names)
            return any(view.new_process().open(name).ok for name in names)

        named = (opening for opening in self._dlopen_calls if opening.names)
        return [
            o
            for o in named
            if not all(opens(o, view) for view in self.loader.shell_and_login_views())
        ]

    @cached_property
    def _root_binaries(self) -> list[Path]:
        """Its modules, and the libraries that nothing of its own links, so that it must open them.
        A package with no code that could is only a carrier of libraries for others."""
        package, linked = self.package, set[str]()
        others = [file for file in package.libraries.values() if file not in package.modules]
        if not (others and (package.modules or self._dlopen_calls)):
            return package.modules
        readable = []
        for file in (*package.modules, *others):
            with suppress(BadBinary):
                binary = self.loader.inspector.read(file)
                linked.update(name.lower() for name in binary.needed)
                readable += [binary] if binary.platform == self.loader.target.platform else []
        roots = {b.path for b in readable if (b.soname or b.path.name).lower() not in linked}
        others = [f for f in others if f.name.lower() not in linked and f.resolve() in roots]
        return [*package.modules, *others]

    @cached_property
    def _module_variants(self) -> dict[tuple[str, ...], list[Path]]:
        """By module. mpi4py has a build of one module for each MPI."""
        builds: dict[tuple[str, ...], list[Path]] = {}
        for module in self.package.modules:
            builds.setdefault(dotted_name(module, self.package.location), []).append(module)
        return builds

    @cached_property
    def _imports(self) -> ImportedFiles:
        return find_imported_files(self.package, self.loader.target.platform.system)

    @cached_property
    def _nearby_libraries(self) -> dict[str, Path]:
        distribution = self.installed.find_distribution(self.package.location)
        near = self.installed.find_libraries_with_dependencies(distribution) if distribution else {}
        # Whatever uses a stack's own libraries imports that first, even if it does not say so.
        symbols = [
            s
            for found in self._initial_failures.values()
            for x in found
            for s in x.undefined_symbols
        ]
        for stack in self.loader.knowledge.frameworks:
            if not (own := stack.extensions):
                continue
            links_it = any(map(compile_globs(own.libraries).match, self.missing_names))
            if links_it or any(re.search(own.symbols, symbol) for symbol in symbols):
                site = self.package.location.parent
                host = self.installed.find_distribution(site / stack.modules[0])
                near |= self.installed.find_libraries_with_dependencies(host) if host else {}
        return near | self.package.libraries

    @cached_property
    def _initial_failures(self) -> _FailedLookups:
        return self._find_load_failures(())

    def _find_load_failures(self, preloaded: Sequence[Path]) -> _FailedLookups:
        failures: _FailedLookups = {}
        for view in self.loader.shell_and_login_views() if self._root_binaries else ():
            process, family_of = view.new_process(counts_symbols=True), view.knowledge.family_of
            for library in preloaded:
                process.open(str(library))
            for file in self._root_binaries:
                is_module = file in self.package.modules
                load = process.import_module(file) if is_module else process.open(str(file))
                for lookup in (lookup for lookup in load.lookups if not lookup.ok):
                    if family_of(lookup.name).kind == "driver":
                        self._missing_driver_libraries[file] = lookup.name
                    else:
                        failures.setdefault(file, []).append(lookup)
        for modules in self._module_variants.values():  # One build that loads is enough.
            for module in modules if not failures.keys() >= set(modules) else ():
                failures.pop(module, None)
        return failures

    def _preload_nearby_libraries(
        self, named: Collection[str]
    ) -> tuple[list[Path], _FailedLookups]:
        """The files that it is taken to load first, and what fails even so."""
        preloaded: list[Path] = []
        failures = self._initial_failures
        while more := set(self._find_nearby_suppliers(failures, named)) - set(preloaded):
            preloaded[:0] = sorted(more)
            failures = self._find_load_failures(
                preloaded * 2
            )  # Twice, since they may need each other.
        return preloaded, failures

    def _find_nearby_suppliers(
        self, failures: _FailedLookups, named: Collection[str]
    ) -> Iterator[Path]:
        lookups = [lookup for found in failures.values() for lookup in found]
        missed = {x.name.lower() for x in lookups if not x.found} - {name.lower() for name in named}
        yield from (
            self._nearby_libraries[name] for name in missed if name in self._nearby_libraries
        )
        inspector = self.loader.inspector
        symbols = {symbol for x in lookups for symbol in (*x.absent_symbols, *x.undefined_symbols)}
        for file in self._nearby_libraries.values() if symbols else ():
            with suppress(BadBinary):
                yield from [file] if symbols & inspector.exports(inspector.read(file)) else []

    def _find_required_binaries(self, failures: _FailedLookups) -> set[Path]:
        if not failures:
            return set()
        imports, modules = self._imports, self.package.modules
        sure = [
            opening
            for opening in self._dlopen_calls
            if self._dlopen_scanner.find_failing_imports(opening) & imports.unconditional
        ]
        required = {
            file
            for file in self._root_binaries
            if file in imports.unconditional
            or any(file.name.lower() in opening.path_file_names for opening in sure)
        }
        if not modules:  # It opens one of its libraries, and no source says which.
            opens_one = not required and any(not opening.names for opening in sure)
            return (
                set(failures)
                if opens_one and len(failures) == len(self._root_binaries)
                else required
            )
        # Users import the rest by themselves, and a name that most modules lack is no plugin's.
        lacks = {m: {x.name for x in failures[m]} for m in modules if m in failures}
        counts = Counter(name for names in lacks.values() for name in names)
        usual = {name for name, count in counts.items() if 2 * count > len(modules)}
        main = {module for module, names in lacks.items() if names <= usual}
        is_all_broken = len(lacks) == len(modules)
        return required | (main or (set(lacks) if is_all_broken else set())) - imports.guarded

    def _is_bundled(self, opening: DlopenCall) -> bool:
        """A package that brings a copy, or whose `[binary]` extra does, asks the system last."""
        starts = tuple(library_stem(name).lower() + end for name in opening.names for end in ".-_")
        companions = self.installed.find_companion_libraries(self.package.location)
        return any(name.startswith(starts) for name in (*self.package.libraries, *companions))

    def _is_required(self, opening: DlopenCall, named: Collection[str]) -> bool:
        """If importing the package fails without it, or the package is nothing but its binding."""
        words = (library_stem(name).lower().removeprefix("lib") for name in opening.names)
        is_binding = not self.package.modules and any(w in self.package.name.lower() for w in words)
        stopped = self._dlopen_scanner.find_failing_imports(opening)
        is_sure = bool(stopped) and (is_binding or bool(stopped & self._imports.unconditional))
        return is_sure or bool({*opening.names} & {*named})

    def _build_need(self, opening: DlopenCall, named: Collection[str]) -> Need:
        names = sorted(opening.names, key=lambda name: name not in named)
        name, *others = self.loader.expand_versioned_names(names)
        return Need(
            name,
            self._is_required(opening, named),
            "inferred",
            alternatives=tuple(others),
            uses_find_library=opening.uses_find_library,
        )


def _find_binaries_missing(failures: _FailedLookups, names: Collection[str]) -> set[Path]:
    wanted = {name.lower() for name in names}
    return {
        file for file, found in failures.items() if any(x.name.lower() in wanted for x in found)
    }


def _build_variant_need(
    builds: Sequence[Path], failures: _FailedLookups, required: set[Path]
) -> Need | None:
    names = list(dict.fromkeys(failures[build][0].name for build in builds if build in failures))
    is_required = not required.isdisjoint(builds)
    return Need(names[0], is_required, "linked", alternatives=tuple(names[1:])) if names else None


def _merge_needs(needs: Sequence[Need]) -> tuple[Need, ...]:
    by_name: Mapping[str, Need] = {need.name: need for need in needs}
    return tuple(
        replace(need, required=any(other.required for other in needs if other.name == name))
        for name, need in by_name.items()
    )
