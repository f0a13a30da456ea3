"""Follows one consumer through the loader model: every name that it asks for, and the answer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

from libshim.host.folders import real_path
from libshim.knowledge import Knowledge
from libshim.loader.model import LoadedFile, LoadResult, Lookup
from libshim.loader.need_result import NeedResult
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.loader.tools import find_tool
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.model.target import CONDA_PROGRAMS


@dataclass(frozen=True)
class SimulatedHook:
    """What a shim's import hook does before the consumer loads anything."""

    prepare: Callable[[SimulatedProcess], Sequence[LoadResult]] = lambda process: ()
    toolkit_root: Path | None = None


@dataclass(frozen=True)
class _TracedLookup:
    """One request for a name, and how much depends on it."""

    lookup: Lookup
    asker: Need | ConsumerBinary  # The consumer's need or binary that has led to it.
    is_linked: bool
    can_load: bool  # The file and all that it links are there.

    @property
    def requester_name(self) -> str:
        return self.lookup.requester.place.path.name if self.lookup.requester else ""


@dataclass
class _Tracer:
    """A record of every request that one consumer makes in a simulated process."""

    consumer: Consumer
    loader: Loader
    requests: dict[str, list[_TracedLookup]] = field(default_factory=dict)
    # For each name, the first lookup that tried any place.
    first_searches: dict[str, Lookup] = field(default_factory=dict)
    loaded_files: dict[Path, LoadedFile] = field(default_factory=dict)

    def run(self, hook: SimulatedHook) -> None:
        """Load all that the consumer would, in the same order."""
        process = self._new_process()
        self._add_dll_folders(process)
        for load in hook.prepare(process):
            self._index_load(load)
        for need in self.consumer.needs:
            if need.first:
                self._open_need(process, need)
        for entry in self.consumer.entries:
            if entry.is_module and not self.loader.target.interpreter:
                process = self._new_process()  # Each has its own, which opens what follows it.
            self._load_entry(process, entry)
        for need in self.consumer.needs:
            if need.kind == "library" and not need.first:
                self._open_need(process, need)
        for requests in list(self.requests.values()):
            self._open_sub_libraries(process, requests)

    def _new_process(self) -> SimulatedProcess:
        """Return a new process, which checks every symbol unless the consumer is a stack.

        A stack's own binaries were linked together, and their tables take seconds to read.
        """
        return self.loader.new_process(checks_all_symbols=not self.consumer.stack)

    def _add_dll_folders(self, process: SimulatedProcess) -> None:
        """Add the folders that the consumer's own code adds on Windows."""
        for pattern in self.consumer.dll_folders:
            with suppress(KeyError):  # The variable is not set.
                folder = Path(Template(pattern).substitute(self.loader.variables))
                variable = pattern.removeprefix("$").partition("/")[0]
                process.add_directory(folder, f"{variable}, which {self.consumer.name} adds")

    def _load_entry(self, process: SimulatedProcess, entry: ConsumerBinary) -> None:
        """Open, import or start one of the consumer's own binaries."""
        if entry.preloaded:
            if self.consumer.stack:  # A framework goes on to search if its own copy fails.
                self._index_load(process.open(str(entry.path)))
            else:
                self._index_load(process.preload(entry.path))
            return
        if entry.is_program:
            load = self.loader.start_child(entry.path, process)
        elif not entry.is_module:
            load = process.open(str(entry.path))
        elif self.loader.target.interpreter:
            load = process.import_module(entry.path)
        else:
            load = process.start(entry.path)
        self._record_requests(load, entry, is_own_file=True)

    def _open_need(self, process: SimulatedProcess, need: Need) -> None:
        """Open a library by its name, or else by the first of its other names that loads."""
        caller = None
        if need.opener:
            caller = self.loaded_files.get(real_path(need.opener))
        elif need.origin == "observed":  # Whatever missed it may not inherit the program's RPATH.
            caller = process.caller_with_runpath()
        load = process.open(need.asked_as or need.name, caller)
        load.lookups[0].name = need.name
        for alternative in need.alternatives:
            if load.ok:
                break
            other_load = process.open(alternative, caller)
            if other_load.ok:
                lookup = Lookup(need.name, caller, found=other_load.lookups[0].found)
                load = LoadResult((lookup,))
        self._record_requests(load, need)

    def _open_sub_libraries(self, process: SimulatedProcess, requests: list[_TracedLookup]) -> None:
        """Open the sub-libraries, and others, that a library opens only when it is first called."""
        lookup = requests[0].lookup
        library = lookup.found
        if not library:
            return
        knowledge = self.loader.knowledge
        system = self.loader.target.platform.system
        family = knowledge.family_of(lookup.name)
        version = self.consumer.toolkit_for(family)

        sub_libraries = family.required_sublibraries(library.binary.soname or lookup.name)
        loads = [process.open(name, library) for name in sub_libraries]
        # The first sub-library that loads is the one whose code opens the rest.
        caller = next((load.lookups[0].found for load in loads if load.ok), library)
        for dependency in family.dependencies_for_toolkit(version):
            if dependency.opened and dependency.required:
                for name in knowledge.library_names(dependency.family, version, system):
                    loads.append(process.open(name, caller))

        asker = _select_most_wanted(requests)[0].asker
        for load in loads:
            self._record_requests(load, asker)

    def _index_load(self, load: LoadResult) -> None:
        """Remember the searches that a load made and the files that it found."""
        for lookup in load.lookups:
            if lookup.attempts:
                self.first_searches.setdefault(self.loader.search.name_key(lookup.name), lookup)
            if lookup.found:
                self.loaded_files.setdefault(lookup.found.binary.path, lookup.found)

    def _record_requests(
        self, load: LoadResult, asker: Need | ConsumerBinary, *, is_own_file: bool = False
    ) -> None:
        """Record each lookup of a load as a request of the consumer's."""
        self._index_load(load)
        failing = _failing_lookups(load, self.loader.knowledge)
        for index, lookup in enumerate(load.lookups):
            is_linked = index > 0
            if is_own_file and not is_linked and lookup.ok:
                continue  # The consumer's own file is no need, unless it is damaged.
            request = _TracedLookup(lookup, asker, is_linked, can_load=lookup not in failing)
            key = self.loader.search.name_key(lookup.name)
            self.requests.setdefault(key, []).append(request)

    def results(self) -> Iterator[NeedResult]:
        """Yield one result for each name that was asked for."""
        name_key = self.loader.search.name_key
        declared_needs = {name_key(need.name): need for need in self.consumer.needs}
        for key, requests in self.requests.items():
            yield self._result_for(key, _select_most_wanted(requests), declared_needs.get(key))

    def _result_for(
        self, key: str, requests: list[_TracedLookup], declared_need: Need | None
    ) -> NeedResult:
        """Return the result of the requests for one name, with the first lookup that failed."""
        knowledge = self.loader.knowledge
        failed_lookups = (request.lookup for request in requests if not request.lookup.ok)
        lookup = next(failed_lookups, requests[0].lookup)

        wanted_by: str | None = requests[0].requester_name
        linked_by = []
        for request in requests:
            if knowledge.is_toolkit_library(request.requester_name):
                continue
            wanted_by = None  # The consumer's own code asks.
            if request.is_linked and request.lookup.requester:
                linked_by.append(request.lookup.requester.binary.path)

        need = replace(
            declared_need or Need(lookup.name, origin="linked"),
            name=lookup.name,
            owner=self.consumer.name,
            required=requests[0].asker.required,
            is_offered=requests[0].asker.is_offered,
            serves=requests[0].asker.serves,
            linked_by=tuple(dict.fromkeys(linked_by)),
        )
        place = lookup.found.place if lookup.found else None
        return NeedResult(
            need=need,
            family=knowledge.family_of(need.name),
            place=place,
            attempts=tuple(lookup.attempts or self.first_searches.get(key, lookup).attempts),
            lookup=lookup,
            wanted_by=wanted_by,
            can_load=all(request.can_load for request in requests),
        )


def trace_consumer(
    consumer: Consumer, loader: Loader, hook: SimulatedHook | None = None
) -> dict[str, NeedResult]:
    """Return what the loader does with each of a consumer's needs, by name, in the order asked.

    The driver's own files are left out.
    """
    hook = hook or SimulatedHook()
    if consumer.name == CONDA_PROGRAMS:
        loader = without_python(loader)
    tracer = _Tracer(consumer, loader)
    tracer.run(hook)
    results = list(tracer.results())
    for need in consumer.needs:
        if need.kind != "library":
            owned_need = replace(need, owner=consumer.name)
            results.append(find_tool(owned_need, consumer, loader, hook.toolkit_root))
    return {result.need.name: result for result in results if result.family.kind != "driver"}


def without_python(loader: Loader) -> Loader:
    """Return the loader for a target's other programs, whose processes begin empty."""
    return replace(loader, target=replace(loader.target, interpreter=None))


def _select_most_wanted(requests: list[_TracedLookup]) -> list[_TracedLookup]:
    """Return the required requests, or else the offered ones, or else all."""
    required = [request for request in requests if request.asker.required]
    offered = [request for request in requests if request.asker.is_offered]
    return required or offered or requests


def _failing_lookups(load: LoadResult, knowledge: Knowledge) -> set[Lookup]:
    """Return the lookups that fail, and those that lead to one that does."""
    lookups_by_file: dict[LoadedFile | None, list[Lookup]] = {}
    pending = []
    for lookup in load.lookups:
        if lookup.found:
            lookups_by_file.setdefault(lookup.found, []).append(lookup)
        if not lookup.ok and knowledge.family_of(lookup.name).kind != "driver":
            pending.append(lookup)
    failing = set(pending)
    while pending:
        requester = pending.pop().requester
        for lookup in lookups_by_file.get(requester, ()):
            if lookup not in failing:
                failing.add(lookup)
                pending.append(lookup)
    return failing
