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
from libshim.model.need import Consumer, Need


@dataclass(frozen=True)
class SimulatedHook:
    """What a shim's import hook does before the consumer loads anything."""

    prepare: Callable[[SimulatedProcess], Sequence[LoadResult]] = lambda process: ()
    toolkit_root: Path | None = None


@dataclass(frozen=True)
class _TracedLookup:
    lookup: Lookup
    is_required: bool
    is_linked: bool
    can_load: bool

    @property
    def requester_name(self) -> str:
        return self.lookup.requester.place.path.name if self.lookup.requester else ""


@dataclass
class _Tracer:
    consumer: Consumer
    loader: Loader
    requests: dict[str, list[_TracedLookup]] = field(default_factory=dict)
    first_searches: dict[str, Lookup] = field(
        default_factory=dict
    )  # The first that tried any place.
    loaded_files: dict[Path, LoadedFile] = field(default_factory=dict)

    def run(self, hook: SimulatedHook) -> None:
        process = self._new_process()
        self._add_dll_folders(process)
        for load in hook.prepare(process):
            self._index_load(load)
        for item in self.consumer.needs:
            if item.first:
                self._open_need(process, item)
        for entry in self.consumer.entries:
            if not self.loader.target.interpreter:
                process = self._new_process()  # Each binary has a process of its own.
            if entry.preloaded:
                self._index_load(process.open(str(entry.path)))
            elif not entry.is_module:
                self._record_requests(process.open(str(entry.path)), entry.required, own=True)
            elif self.loader.target.interpreter:
                self._record_requests(process.import_module(entry.path), entry.required, own=True)
            else:
                self._record_requests(process.start(entry.path), entry.required, own=True)
        for item in self.consumer.needs:
            if item.kind == "library" and not item.first:
                self._open_need(process, item)
        for requests in list(self.requests.values()):
            self._open_sub_libraries(process, requests)

    def _new_process(self) -> SimulatedProcess:
        """A stack's own binaries were linked together, and their tables take seconds to read."""
        return self.loader.new_process(counts_symbols=not self.consumer.stack)

    def _add_dll_folders(self, process: SimulatedProcess) -> None:
        for pattern in self.consumer.dll_folders:
            with suppress(KeyError):  # The variable is not set.
                folder = Path(Template(pattern).substitute(self.loader.variables))
                variable = pattern.removeprefix("$").partition("/")[0]
                process.add_directory(folder, f"{variable}, which {self.consumer.name} adds")

    def _open_need(self, process: SimulatedProcess, item: Need) -> None:
        caller = self.loaded_files.get(real_path(item.opener)) if item.opener else None
        load = process.open(item.asked_as or item.name, caller)
        load.lookups[0].name = item.name
        for spelling in item.alternatives:
            if not load.ok and (other := process.open(spelling, caller)).ok:
                load = LoadResult((Lookup(item.name, caller, [], other.lookups[0].found),))
        self._record_requests(load, item.required)

    def _open_sub_libraries(self, process: SimulatedProcess, requests: list[_TracedLookup]) -> None:
        """Some libraries open their sub-libraries, and others, only when they are first called."""
        lookup, required = requests[0].lookup, any(request.is_required for request in requests)
        if not (caller := lookup.found):
            return
        knowledge, system = self.loader.knowledge, self.loader.target.platform.system
        family = knowledge.family_of(lookup.name)
        version = self.consumer.toolkit_for(family)
        parts = family.required_sublibraries(caller.binary.soname or lookup.name)
        loads = [process.open(part, caller) for part in parts]
        caller = next((load.lookups[0].found for load in loads if load.ok), caller)
        for use in family.dependencies_for_toolkit(version):
            if use.opened and use.required:
                names = knowledge.library_names(use.family, version, system)
                loads += [process.open(name, caller) for name in names]
        for load in loads:
            self._record_requests(load, required)

    def _index_load(self, load: LoadResult) -> None:
        for lookup in load.lookups:
            if lookup.attempts:
                self.first_searches.setdefault(self.loader.search.name_key(lookup.name), lookup)
            if lookup.found:
                self.loaded_files.setdefault(lookup.found.binary.path, lookup.found)

    def _record_requests(self, load: LoadResult, required: bool, *, own: bool = False) -> None:
        self._index_load(load)
        failing = _failing_lookups(load, self.loader.knowledge)
        for index, lookup in enumerate(load.lookups):
            if index or not (own and lookup.ok):  # Its own file is no need, unless it is damaged.
                request = _TracedLookup(
                    lookup, required, is_linked=index > 0, can_load=lookup not in failing
                )
                self.requests.setdefault(self.loader.search.name_key(lookup.name), []).append(
                    request
                )

    def results(self) -> Iterator[NeedResult]:
        knowledge, key_of = self.loader.knowledge, self.loader.search.name_key
        declared = {key_of(need.name): need for need in self.consumer.needs}
        for key, requests in self.requests.items():
            requests = [request for request in requests if request.is_required] or requests
            lookup = next((r.lookup for r in requests if not r.lookup.ok), requests[0].lookup)
            own = [
                request
                for request in requests
                if not knowledge.is_toolkit_library(request.requester_name)
            ]
            linkers = (r.lookup.requester.binary for r in own if r.is_linked and r.lookup.requester)
            need = replace(
                declared.get(key) or Need(lookup.name, origin="linked"),
                name=lookup.name,
                owner=self.consumer.name,
                required=requests[0].is_required,
                linked_by=tuple(dict.fromkeys(binary.path for binary in linkers)),
            )
            yield NeedResult(
                need=need,
                family=knowledge.family_of(need.name),
                place=lookup.found.place if lookup.found else None,
                attempts=tuple(lookup.attempts or self.first_searches.get(key, lookup).attempts),
                lookup=lookup,
                wanted_by=None if own else requests[0].requester_name,
                can_load=all(request.can_load for request in requests),
            )


def trace_consumer(
    consumer: Consumer, loader: Loader, hook: SimulatedHook | None = None
) -> dict[str, NeedResult]:
    """By name, in the order asked. The driver's own files are left out."""
    hook = hook or SimulatedHook()
    tracer = _Tracer(consumer, loader)
    tracer.run(hook)
    tools = [
        replace(need, owner=consumer.name) for need in consumer.needs if need.kind != "library"
    ]
    answers = [
        *tracer.results(),
        *(find_tool(n, consumer, loader, hook.toolkit_root) for n in tools),
    ]
    return {answer.need.name: answer for answer in answers if answer.family.kind != "driver"}


def _failing_lookups(load: LoadResult, knowledge: Knowledge) -> set[Lookup]:
    """The lookups that fail, and those that lead to one that does."""
    found_by: dict[LoadedFile | None, list[Lookup]] = {}
    for lookup in load.lookups:
        if lookup.found:
            found_by.setdefault(lookup.found, []).append(lookup)
    pending = [
        lookup
        for lookup in load.lookups
        if not lookup.ok and knowledge.family_of(lookup.name).kind != "driver"
    ]
    failing = set(pending)
    while pending:
        above = [up for up in found_by.get(pending.pop().requester, ()) if up not in failing]
        failing.update(above)
        pending += above
    return failing
