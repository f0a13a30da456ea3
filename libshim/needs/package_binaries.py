"""Loads a package's own binaries in the loader model, and finds what they lack."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from libshim.binaries.record import BadBinary
from libshim.loader.model import LoadResult, Lookup
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.model.names import compile_globs
from libshim.model.stack import Extensions
from libshim.needs.loading_source import LoadingSource
from libshim.needs.packages import PythonPackage

FailedLookups = dict[Path, list[Lookup]]  # By the package's own binary.


@dataclass(frozen=True)
class PackageBinaries:
    """One package's modules, libraries and programs, which are read as questions arise."""

    source: LoadingSource
    # By the package's own binary. They are noted as the binaries are loaded.
    missing_driver_libraries: dict[Path, str] = field(default_factory=dict)

    @property
    def package(self) -> PythonPackage:
        return self.source.package

    @property
    def loader(self) -> Loader:
        return self.source.loader

    def list_linked_names(self) -> set[str]:
        """Return every name that the binaries link, whether or not it is found."""
        process = self.loader.new_process()
        names: set[str] = set()
        for binary in self.roots:
            names |= names_of(self._load_binary(binary, process, self.loader).lookups)
        return names

    @cached_property
    def roots(self) -> list[Path]:
        """The package's modules and programs, and those of its libraries that none of them links.

        It must open those itself. A package with no code that could is only a carrier of libraries
        for others.
        """
        modules = self.package.modules
        libraries = [file for file in self.package.libraries.values() if file not in modules]
        if self.source.loading_files:
            libraries += self.source.installed.find_libraries_outside_site(self.package.location)
        elif not modules:
            libraries = []
        if libraries:
            libraries = self._select_unlinked_libraries(libraries)
        return [*modules, *libraries, *self.programs]

    @cached_property
    def programs(self) -> list[Path]:
        """The package's programs for this platform, but for those that it has to set a path for."""
        programs = []
        for file in self.package.executables:
            with suppress(BadBinary):
                binary = self.loader.inspector.read(file)
                is_native = binary.platform == self.loader.target.platform
                if is_native and binary.interpreter and "musl" not in binary.interpreter:
                    programs.append(file)
        return [program for program in programs if not self._lacks_a_nearby_library(program)]

    @cached_property
    def modules_with_several_builds(self) -> list[list[Path]]:
        """The builds of each module that has more than one. mpi4py has a build for each MPI."""
        by_name: dict[str, list[Path]] = {}
        for module in self.package.modules:
            by_name.setdefault(self.package.module_name(module), []).append(module)
        return [builds for builds in by_name.values() if len(builds) > 1]

    @cached_property
    def initial_failures(self) -> FailedLookups:
        """What the binaries fail to load when nothing is loaded before them."""
        return self._find_load_failures(())

    def preload_nearby_libraries(self, named: Collection[str]) -> tuple[list[Path], FailedLookups]:
        """Return the files that the package is taken to load first, and what fails even so."""
        preloaded: list[Path] = []
        failures = self.initial_failures
        while suppliers := self._find_nearby_suppliers(failures, named) - set(preloaded):
            preloaded = [*sorted(suppliers), *preloaded]
            failures = self._find_load_failures(listed_twice(preloaded))
        return preloaded, failures

    def may_be_importable(self, file: Path) -> bool:
        """Say whether a file has a module's entry point, or is too damaged to tell."""
        inspector = self.loader.inspector
        try:
            return bool(inspector.find_symbols(inspector.read(file), "PyInit|PyModExport"))
        except BadBinary:
            return True

    def _lacks_a_nearby_library(self, program: Path) -> bool:
        """Say whether a program misses a library that its own package, or one that it uses, has."""
        lookups = self.loader.start_child(program).lookups
        absent = [lookup.name.lower() for lookup in lookups if not lookup.found]
        if not absent:
            return False
        nearby = self.source.installed.find_libraries_with_dependencies(self.package.location)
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

    def _find_load_failures(self, preloaded: Sequence[Path]) -> FailedLookups:
        """Load the binaries after `preloaded`, in this shell and after a login. Return what fails.

        A missing library of the driver is no failure, and is noted apart.
        """
        failures: FailedLookups = {}
        if not self.roots:
            return failures
        for view in self.loader.shell_and_login_views():
            # Python's own modules were linked together with it.
            process = view.new_process(checks_all_symbols=not self.package.is_standard)
            for library in preloaded:
                process.preload(library)
            for file in self.roots:
                self._record_failures(file, self._load_binary(file, process, view), failures)

        for builds in self.modules_with_several_builds:
            if any(build not in failures for build in builds):  # One that loads is enough.
                for build in builds:
                    failures.pop(build, None)
        return failures

    def _load_binary(self, file: Path, process: SimulatedProcess, loader: Loader) -> LoadResult:
        """Import, open or start one of the package's own binaries."""
        if file in self.programs:
            return loader.start_child(file)
        if file in self.package.modules:
            return process.import_module(file)
        return process.open(str(file))

    def _record_failures(self, file: Path, load: LoadResult, failures: FailedLookups) -> None:
        """Add one binary's failed lookups to `failures`, or to the driver's missing libraries."""
        for lookup in load.lookups:
            if lookup.ok:
                continue
            if self.loader.knowledge.family_of(lookup.name).kind == "driver":
                self.missing_driver_libraries[file] = lookup.name
            else:
                failures.setdefault(file, []).append(lookup)

    def _find_nearby_suppliers(self, failures: FailedLookups, named: Collection[str]) -> set[Path]:
        """Return the nearby libraries with a missing symbol, or a missing name not in `named`."""
        names = set()
        symbols: set[str] = set()
        for lookup in iter_lookups(failures):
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
        libraries = self.source.installed.find_libraries_with_dependencies(self.package.location)
        # Whatever uses a stack's own libraries imports that first, even if it does not say so.
        for stack in self.loader.knowledge.frameworks:
            if stack.extensions and self._is_built_against(stack.extensions):
                for module in stack.modules:
                    location = self.package.location.parent / module
                    libraries |= self.source.installed.find_libraries_with_dependencies(location)
        return libraries | self.package.libraries

    def _is_built_against(self, extensions: Extensions) -> bool:
        """Say whether the package lacks one of a stack's own libraries or symbols."""
        missing_names = names_of(iter_lookups(self.initial_failures))
        if any(map(compile_globs(extensions.libraries).match, missing_names)):
            return True
        for lookup in iter_lookups(self.initial_failures):
            if any(re.search(extensions.symbols, symbol) for symbol in lookup.undefined_symbols):
                return True
        return False


def iter_lookups(failures: FailedLookups) -> Iterator[Lookup]:
    for lookups in failures.values():
        yield from lookups


def names_of(lookups: Iterable[Lookup]) -> set[str]:
    return {lookup.name for lookup in lookups}


def listed_twice(libraries: Sequence[Path]) -> list[Path]:
    """Return the order in which to preload libraries: twice over, as they may need each other."""
    return [*libraries, *libraries]
