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
from libshim.loader.systems import Loader
from libshim.model.findings import Finding
from libshim.model.names import name_matcher, stem_of
from libshim.model.need import Consumer, Entry, Need
from libshim.model.words import listed
from libshim.needs.imports import Imports, dotted_name, imports_of
from libshim.needs.openings import Opening, Openings
from libshim.needs.packages import Installed, PythonPackage

_Failures = dict[Path, list[Lookup]]  # By the package's own binary.


@dataclass(frozen=True)
class Inspection:
    package: PythonPackage
    loader: Loader
    installed: Installed
    _lacks_driver: dict[Path, str] = field(default_factory=dict)  # Noted as binaries are loaded.

    @cached_property
    def lacks(self) -> set[str]:
        """Every name that fails to load, before anything is made of what lies nearby."""
        names = {lookup.name for lookups in self._at_first.values() for lookup in lookups}
        return names | {name for opening in self._unopened for name in opening.names}

    def asks_for(self) -> set[str]:
        process = self.loader.process()
        loads = (process.import_module(binary) for binary in self._binaries)
        names = {lookup.name for load in loads for lookup in load.lookups}
        return names | {name for opening in self._openings for name in opening.names}

    def consumer(self, named: Collection[str] = (), *, always: bool = False) -> Consumer | None:
        """None if all that it seems to lack is loaded first, by itself or by what it requires.
        The names that the user has `named` are required, whatever the source suggests."""
        if not (self.lacks or self._notes or named or always):
            return None
        package, (preloaded, failures) = self.package, self._with_nearby(named)
        openings = self._openings if always else self._unopened
        openings = [o for o in openings if {*o.names} & {*named} or not self._is_bundled(o)]
        if not (failures or openings or self._notes or named or always):
            return None
        required = self._required(failures) | _lacking(failures, named)
        variants = [modules for modules in self._builds.values() if len(modules) > 1]
        needs = [self._need(opening, named) for opening in openings if opening.names]
        needs += filter(None, (_any_of(modules, failures, required) for modules in variants))
        single = [b for b in self._binaries if not any(b in modules for modules in variants)]
        stopped = {
            file
            for o in openings
            if self._is_required(o, named)
            for file in self._source.stopped_by(o)
        }
        stopped |= {modules[0] for modules in variants if required.intersection(modules)}
        return Consumer(
            name=package.name,
            location=package.location,
            modules=(package.name,),
            entries=(
                *(Entry(library, required=False, preloaded=True) for library in preloaded * 2),
                *(Entry(b, b in required, is_module=b in package.modules) for b in single),
            ),
            needs=_merged(needs),
            built_with=self.loader.knowledge.toolkits_with(
                lookup.name for binary in required for lookup in failures.get(binary, ())
            ),
            opened_by=tuple(sorted(".".join(dotted_name(f, package.location)) for f in stopped)),
            may_fail=bool(self._openings),
            notes=self._notes,
        )

    @property
    def _notes(self) -> tuple[Finding, ...]:
        """As for a framework, it is a warning, since this may be a login node."""
        lacks = self._lacks_driver
        names = tuple(sorted({lacks[file] for file in lacks if file in self._imports.sure}))
        message = f"{self.package.name} cannot be imported without the driver's {listed(names)}."
        hint = "run it where the driver is installed. libshim never supplies the driver's files."
        return (Finding("driver-not-visible", "warning", message, hint, names),) if names else ()

    @cached_property
    def _source(self) -> Openings:
        return Openings(self.package, self.loader.target.platform.system)

    @cached_property
    def _openings(self) -> list[Opening]:
        """Not the C library or the driver, which packages only probe for."""
        family_of, search = self.loader.knowledge.family_of, self.loader.search
        return [
            opening
            for opening in self._source
            if not any(family_of(name).kind in ("system", "driver") for name in opening.names)
            if not any(map(search.is_built_in, opening.names))
        ]

    @cached_property
    def _unopened(self) -> list[Opening]:
        def opens(opening: Opening, view: Loader) -> bool:
            names = view.spellings_of(opening.names)
            return any(view.process().open(name).ok for name in names)

        named = (opening for opening in self._openings if opening.names)
        return [o for o in named if not all(opens(o, view) for view in self.loader.views())]

    @cached_property
    def _binaries(self) -> list[Path]:
        """Its modules, and the libraries that nothing of its own links, so that it must open them.
        A package with no code that could is only a carrier of libraries for others."""
        package, linked = self.package, set[str]()
        others = [file for file in package.libraries.values() if file not in package.modules]
        if not (others and (package.modules or self._openings)):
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
    def _builds(self) -> dict[tuple[str, ...], list[Path]]:
        """By module. mpi4py has a build of one module for each MPI."""
        builds: dict[tuple[str, ...], list[Path]] = {}
        for module in self.package.modules:
            builds.setdefault(dotted_name(module, self.package.location), []).append(module)
        return builds

    @cached_property
    def _imports(self) -> Imports:
        return imports_of(self.package, self.loader.target.platform.system)

    @cached_property
    def _nearby(self) -> dict[str, Path]:
        distribution = self.installed.distribution_of(self.package.location)
        near = self.installed.libraries_near(distribution) if distribution else {}
        # Whatever uses a stack's own libraries imports that first, even if it does not say so.
        symbols = [s for found in self._at_first.values() for x in found for s in x.undefined]
        for stack in self.loader.knowledge.frameworks:
            if not (own := stack.extensions):
                continue
            links_it = any(map(name_matcher(own.libraries).match, self.lacks))
            if links_it or any(re.search(own.symbols, symbol) for symbol in symbols):
                site = self.package.location.parent
                host = self.installed.distribution_of(site / stack.modules[0])
                near |= self.installed.libraries_near(host) if host else {}
        return near | self.package.libraries

    @cached_property
    def _at_first(self) -> _Failures:
        return self._failures(())

    def _failures(self, preloaded: Sequence[Path]) -> _Failures:
        failures: _Failures = {}
        for view in self.loader.views() if self._binaries else ():
            process, family_of = view.process(counts_symbols=True), view.knowledge.family_of
            for library in preloaded:
                process.open(str(library))
            for file in self._binaries:
                is_module = file in self.package.modules
                load = process.import_module(file) if is_module else process.open(str(file))
                for lookup in (lookup for lookup in load.lookups if not lookup.ok):
                    if family_of(lookup.name).kind == "driver":
                        self._lacks_driver[file] = lookup.name
                    else:
                        failures.setdefault(file, []).append(lookup)
        for modules in self._builds.values():  # One build that loads is enough.
            for module in modules if not failures.keys() >= set(modules) else ():
                failures.pop(module, None)
        return failures

    def _with_nearby(self, named: Collection[str]) -> tuple[list[Path], _Failures]:
        """The files that it is taken to load first, and what fails even so."""
        preloaded: list[Path] = []
        failures = self._at_first
        while more := set(self._suppliers(failures, named)) - set(preloaded):
            preloaded[:0] = sorted(more)
            failures = self._failures(preloaded * 2)  # Twice, since they may need each other.
        return preloaded, failures

    def _suppliers(self, failures: _Failures, named: Collection[str]) -> Iterator[Path]:
        lookups = [lookup for found in failures.values() for lookup in found]
        missed = {x.name.lower() for x in lookups if not x.found} - {name.lower() for name in named}
        yield from (self._nearby[name] for name in missed if name in self._nearby)
        inspector = self.loader.inspector
        symbols = {symbol for x in lookups for symbol in (*x.absent_symbols, *x.undefined)}
        for file in self._nearby.values() if symbols else ():
            with suppress(BadBinary):
                yield from [file] if symbols & inspector.exports(inspector.read(file)) else []

    def _required(self, failures: _Failures) -> set[Path]:
        if not failures:
            return set()
        imports, modules = self._imports, self.package.modules
        sure = [
            opening for opening in self._openings if self._source.stopped_by(opening) & imports.sure
        ]
        required = {
            file
            for file in self._binaries
            if file in imports.sure or any(file.name.lower() in opening.words for opening in sure)
        }
        if not modules:  # It opens one of its libraries, and no source says which.
            opens_one = not required and any(not opening.names for opening in sure)
            return set(failures) if opens_one and len(failures) == len(self._binaries) else required
        # Users import the rest by themselves, and a name that most modules lack is no plugin's.
        lacks = {m: {x.name for x in failures[m]} for m in modules if m in failures}
        counts = Counter(name for names in lacks.values() for name in names)
        usual = {name for name, count in counts.items() if 2 * count > len(modules)}
        main = {module for module, names in lacks.items() if names <= usual}
        is_all_broken = len(lacks) == len(modules)
        return required | (main or (set(lacks) if is_all_broken else set())) - imports.guarded

    def _is_bundled(self, opening: Opening) -> bool:
        """A package that brings a copy, or whose `[binary]` extra does, asks the system last."""
        starts = tuple(stem_of(name).lower() + end for name in opening.names for end in ".-_")
        companions = self.installed.libraries_of_namesakes(self.package.location)
        return any(name.startswith(starts) for name in (*self.package.libraries, *companions))

    def _is_required(self, opening: Opening, named: Collection[str]) -> bool:
        """If importing the package fails without it, or the package is nothing but its binding."""
        words = (stem_of(name).lower().removeprefix("lib") for name in opening.names)
        is_binding = not self.package.modules and any(w in self.package.name.lower() for w in words)
        stopped = self._source.stopped_by(opening)
        is_sure = bool(stopped) and (is_binding or bool(stopped & self._imports.sure))
        return is_sure or bool({*opening.names} & {*named})

    def _need(self, opening: Opening, named: Collection[str]) -> Need:
        names = sorted(opening.names, key=lambda name: name not in named)
        name, *others = self.loader.spellings_of(names)
        return Need(
            name,
            self._is_required(opening, named),
            "inferred",
            spellings=tuple(others),
            uses_find_library=opening.uses_find_library,
        )


def _lacking(failures: _Failures, names: Collection[str]) -> set[Path]:
    wanted = {name.lower() for name in names}
    return {
        file for file, found in failures.items() if any(x.name.lower() in wanted for x in found)
    }


def _any_of(builds: Sequence[Path], failures: _Failures, required: set[Path]) -> Need | None:
    names = list(dict.fromkeys(failures[build][0].name for build in builds if build in failures))
    is_required = not required.isdisjoint(builds)
    return Need(names[0], is_required, "linked", spellings=tuple(names[1:])) if names else None


def _merged(needs: Sequence[Need]) -> tuple[Need, ...]:
    by_name: Mapping[str, Need] = {need.name: need for need in needs}
    return tuple(
        replace(need, required=any(other.required for other in needs if other.name == name))
        for name, need in by_name.items()
    )
