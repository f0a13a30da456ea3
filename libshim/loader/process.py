"""A process on paper: loads files as the real loader would, and records each decision."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.loader.model import (
    VIA_IMPORT_HOOK,
    VIA_SYSTEM_FOLDER,
    LoadedFile,
    LoadMethod,
    LoadResult,
    Lookup,
    SearchAttempt,
    SearchLocation,
    SearchRules,
)
from libshim.loader.symbols import bind_symbols

NO_EXEC_STACK_GLIBC = "GLIBC_2.41"


class SimulatedProcess:
    def __init__(
        self,
        search: SearchRules,
        inspector: Inspector,
        *,
        checks_symbols: Callable[[str], bool] = lambda name: True,
        planned: Mapping[Path, Path] | None = None,
    ) -> None:
        """`planned` holds links that are not written yet. Reading symbol tables is the costly
        part, so `checks_symbols` can limit it to some libraries."""
        self.search = search
        self.checks_all_symbols = False  # All of them, with a version or without.
        self._inspector = inspector
        self._should_check_symbols = checks_symbols
        self._planned_links = {self._link_key(link): file for link, file in (planned or {}).items()}
        self._program: LoadedFile | None = None
        self._has_executable_stack = False
        self._loaded_by_name: dict[str, LoadedFile] = {}
        self._loaded_by_path: dict[Path, LoadedFile] = {}

    def start(self, program: Path) -> LoadResult:
        load = self._load(os.path.realpath(program), None, "program")
        self._has_executable_stack = any(
            f.binary.executable_stack for f in self._loaded_by_path.values()
        )
        return load

    def import_module(self, path: Path) -> LoadResult:
        return self._load(str(path), None, "import")

    def open(self, name: str, caller: LoadedFile | None = None) -> LoadResult:
        """`dlopen` or `LoadLibrary` of a name or a path, called from the code of `caller`."""
        return self._load(name, caller or self._program, "open")

    def find(self, name: str) -> LoadedFile | None:
        """The file that `open` would begin with. Nothing is loaded."""
        if loaded := self.find_loaded(name):
            return loaded
        places = self.search.search_locations(name, self._program, "open", self._program)
        hit = self._find_first_usable(places, Lookup(name, self._program))
        return LoadedFile(hit[1], hit[0], "open", None) if hit else None

    def add_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> None:
        self.search = self.search.with_directory(directory, via)

    def find_loaded(self, name: str) -> LoadedFile | None:
        return self._loaded_by_name.get(self.search.name_key(name))

    def is_exec_stack_refused(self, library: Binary) -> bool:
        """From 2.41 on, glibc makes the stack executable only as a program starts."""
        libc = self.find_loaded("libc.so.6")
        is_strict = bool(libc and NO_EXEC_STACK_GLIBC in libc.binary.defined_versions)
        return library.executable_stack and is_strict and not self._has_executable_stack

    def _load(self, name: str, caller: LoadedFile | None, manner: LoadMethod) -> LoadResult:
        before = dict(self._loaded_by_path)
        fresh: deque[LoadedFile] = deque()
        lookups = [self._look_up(name, caller, manner, fresh)]
        if manner == "program":
            self._program = lookups[0].found
        while fresh:
            requester = fresh.popleft()
            for needed in requester.binary.needed:
                if not self.search.is_built_in(needed):
                    lookups.append(self._look_up(needed, requester, "link", fresh))
        for lookup in lookups[1:]:
            self._check_versions_and_symbols(lookup)
        for lookup in lookups if manner != "program" else ():
            lookup.is_exec_stack_refused = bool(
                lookup.found and self.is_exec_stack_refused(lookup.found.binary)
            )
        load = LoadResult(tuple(lookups))
        if self.checks_all_symbols and load.ok and self.search.platform.system == "linux":
            self._bind_symbols(load, before.keys())
        if not load.ok and manner != "program":  # A failed load leaves no file behind.
            self._loaded_by_path = before
            self._loaded_by_name = {
                n: f for n, f in self._loaded_by_name.items() if f.binary.path in before
            }
        return load

    def _look_up(
        self, name: str, requester: LoadedFile | None, manner: LoadMethod, fresh: deque[LoadedFile]
    ) -> Lookup:
        # What a linked `$ORIGIN/name` means depends on who links it.
        asked = () if manner == "link" and "/" in name else (name,)
        lookup = Lookup(name, requester, found=self.find_loaded(name) if asked else None)
        if lookup.found:
            return lookup
        places: Iterable[SearchLocation] = [SearchLocation(Path(name), "its path")]
        if not os.path.isabs(name):
            places = self.search.search_locations(name, requester, manner, self._program)
        if hit := self._find_first_usable(places, lookup):
            place, binary = hit
            if binary.path not in self._loaded_by_path:
                parent = requester if manner == "link" else None
                self._loaded_by_path[binary.path] = LoadedFile(binary, place, manner, parent)
                fresh.append(self._loaded_by_path[binary.path])
            lookup.found = self._loaded_by_path[binary.path]
            for known_as in (*asked, *self.search.loaded_names(lookup.found)):
                self._loaded_by_name.setdefault(self.search.name_key(known_as), lookup.found)
        return lookup

    def _find_first_usable(
        self, places: Iterable[SearchLocation], lookup: Lookup
    ) -> tuple[SearchLocation, Binary] | None:
        abandoned = None
        for place in places:
            if place.via == abandoned:
                continue
            file = self._planned_links.get(self._link_key(place.path), place.path)
            try:
                binary = self._inspector.read(file)
            except BadBinary as problem:
                attempt = SearchAttempt(place, problem)
            else:
                if binary.platform == self.search.platform:
                    lookup.attempts.append(SearchAttempt(place))
                    return place, binary
                attempt = SearchAttempt(place, foreign_platform=binary.platform)
            lookup.attempts.append(attempt)
            reaction = self.search.action_after(attempt)
            if reaction == "stop":
                lookup.is_blocked = True
                break
            if reaction == "skip-list":
                abandoned = place.via
        return None

    def _bind_symbols(self, load: LoadResult, bound: Collection[Path]) -> None:
        """The loader defines a few symbols itself, so nothing can be said if it is not found."""
        names = {name for file in self._loaded_by_path.values() for name in file.binary.needed}
        own = [self.find(name) for name in names if self.search.is_built_in(name)]
        if all(own):
            files = [file.binary for file in (*self._loaded_by_path.values(), *own) if file]
            is_whole = bool(self._program and self._program.binary.interpreter)
            bind_symbols(load, files, bound, self._inspector, is_whole=is_whole)

    def _link_key(self, link: Path) -> tuple[Path, str]:
        return link.parent, self.search.name_key(link.name)

    def _check_versions_and_symbols(self, lookup: Lookup) -> None:
        if lookup.found and lookup.requester:
            requester, provider = lookup.requester.binary, lookup.found.binary
            lookup.absent_versions = absent_versions(requester, lookup.name, provider)
            # A DLL names the file that each import is from. Windows' own forward many of theirs.
            is_dll = (
                provider.platform.system == "windows"
                and lookup.found.place.via != VIA_SYSTEM_FOLDER
            )
            is_counted = self._should_check_symbols(lookup.name) or (
                self.checks_all_symbols and is_dll
            )
            if is_counted and not lookup.absent_versions:
                absent = absent_symbols(requester, lookup.name, provider, self._inspector)
                # Any file that defines the version will do: libc now has libpthread's functions.
                versions = requester.wanted_versions.get(lookup.name, frozenset())
                for other in (file.binary for file in self._loaded_by_path.values()):
                    if absent and versions & other.defined_versions:
                        there_too = absent_symbols(requester, lookup.name, other, self._inspector)
                        absent = tuple(name for name in absent if name in there_too)
                lookup.absent_symbols = absent


def absent_versions(requester: Binary, name: str, provider: Binary) -> tuple[str, ...]:
    if not provider.defined_versions:  # glibc only warns: "no version information available".
        return ()
    wanted = requester.wanted_versions.get(name, frozenset())
    return tuple(sorted(wanted - provider.defined_versions))


def absent_symbols(
    requester: Binary, name: str, provider: Binary, inspector: Inspector
) -> tuple[str, ...]:
    try:
        wanted = inspector.imports(requester).get(name)
        return tuple(sorted(wanted - inspector.exports(provider))) if wanted else ()
    except BadBinary:  # A symbol table that cannot be read refutes nothing.
        return ()
