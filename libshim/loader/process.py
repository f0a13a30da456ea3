"""A simulated process, which loads files as the real loader would and records each decision."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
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
    """The files that one process has loaded, and the rules by which it finds more."""

    def __init__(
        self,
        search: SearchRules,
        inspector: Inspector,
        *,
        checks_symbols: Callable[[str], bool] = lambda name: True,
        planned: Mapping[Path, Path] | None = None,
    ) -> None:
        """Make a process in which nothing is loaded.

        `planned` holds links that are not written yet. Reading symbol tables is the costly part,
        so `checks_symbols` can limit it to some libraries.
        """
        self.search = search
        self.checks_all_symbols = False  # All of them, with a version or without.
        self.hook_folder: Path | None = None  # Where the import hook has loaded links from.
        self._inspector = inspector
        self._should_check_symbols = checks_symbols
        self._planned_links: dict[tuple[Path, str], Path] = {}
        if planned:
            for link, file in planned.items():
                self._planned_links[self._link_key(link)] = file
        self._program: LoadedFile | None = None
        self._has_executable_stack = False
        self._expected_files: dict[str, Path] = {}  # By name, from `preload`.
        self._loaded_by_name: dict[str, LoadedFile] = {}
        self._loaded_by_path: dict[Path, LoadedFile] = {}

    def start(self, program: Path) -> LoadResult:
        """Load a program and all that it links."""
        load = self._load(os.path.realpath(program), None, "program")
        loaded_files = self._loaded_by_path.values()
        self._has_executable_stack = any(file.binary.executable_stack for file in loaded_files)
        return load

    def import_module(self, path: Path) -> LoadResult:
        """Load an extension module as Python's `import` does."""
        return self._load(str(path), None, "import")

    def open(self, name: str, caller: LoadedFile | None = None) -> LoadResult:
        """Load a name or a path as `dlopen` or `LoadLibrary` does from the code of `caller`."""
        return self._load(name, caller or self._program, "open")

    def caller_with_runpath(self) -> LoadedFile | None:
        """Return the program as a caller whose RUNPATH leads nowhere, and hides every RPATH."""
        if not self._program or not self._program.binary.rpath:
            return self._program
        return replace(self._program, binary=replace(self._program.binary, runpath=()))

    def preload(self, path: Path) -> LoadResult:
        """Open a file that a package is taken to load first, and that its name then leads to.

        If it fails, whatever links it is thus seen to lack what it lacks, and not the file itself.
        """
        self._expected_files.setdefault(self.search.name_key(path.name), path)
        return self.open(str(path))

    def find(self, name: str) -> LoadedFile | None:
        """Return the file that `open` would begin with, and load nothing."""
        if loaded := self.find_loaded(name):
            return loaded
        places = self.search.search_locations(name, self._program, "open", self._program)
        hit = self._find_first_usable(places, Lookup(name, self._program))
        if not hit:
            return None
        place, binary = hit
        return LoadedFile(binary, place, "open", None)

    def add_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> None:
        self.search = self.search.with_directory(directory, via)

    def find_loaded(self, name: str) -> LoadedFile | None:
        return self._loaded_by_name.get(self.search.name_key(name))

    def is_exec_stack_refused(self, library: Binary) -> bool:
        """Say whether a library asks for an executable stack that it cannot get.

        From 2.41 on, glibc makes the stack executable only as a program starts.
        """
        libc = self.find_loaded("libc.so.6")
        is_strict = bool(libc and NO_EXEC_STACK_GLIBC in libc.binary.defined_versions)
        return library.executable_stack and is_strict and not self._has_executable_stack

    def _load(self, name: str, caller: LoadedFile | None, load_method: LoadMethod) -> LoadResult:
        """Load a file and all that it links, breadth first, and check what was found."""
        is_program = load_method == "program"
        loaded_before = dict(self._loaded_by_path)
        queue: deque[LoadedFile] = deque()
        lookups = [self._look_up(name, caller, load_method, queue)]
        if is_program:
            self._program = lookups[0].found
            lookups += self._switch_to_programs_loader()
        while queue:
            requester = queue.popleft()
            for needed in requester.binary.needed:
                if not self.search.is_built_in(needed):
                    lookups.append(self._look_up(needed, requester, "link", queue))

        for lookup in lookups[1:]:
            self._check_versions_and_symbols(lookup)
        if not is_program:
            for lookup in lookups:
                if lookup.found:
                    lookup.is_exec_stack_refused = self.is_exec_stack_refused(lookup.found.binary)
        load = LoadResult(tuple(lookups))
        if self.checks_all_symbols and load.ok and self.search.platform.system == "linux":
            self._bind_symbols(load, loaded_before.keys())
        if not load.ok and not is_program:  # A failed load leaves no file behind.
            self._unload_all_but(loaded_before)
        return load

    def _switch_to_programs_loader(self) -> list[Lookup]:
        """Adopt the rules of the program's loader. Return the lookup of its file, if that fails."""
        if not (self._program and self._program.binary.interpreter):
            return []
        self.search = self.search.for_program(self._program.binary)
        if not self.search.own_loader:
            return []
        lookup = self._look_up(str(self.search.own_loader), self._program, "link", deque())
        return [] if lookup.ok else [lookup]

    def _unload_all_but(self, kept: dict[Path, LoadedFile]) -> None:
        """Forget every loaded file that is not in `kept`, with the names that it answers to."""
        self._loaded_by_path = kept
        for name, file in list(self._loaded_by_name.items()):
            if file.binary.path not in kept:
                del self._loaded_by_name[name]

    def _look_up(
        self,
        name: str,
        requester: LoadedFile | None,
        load_method: LoadMethod,
        queue: deque[LoadedFile],
    ) -> Lookup:
        """Find one name among the loaded files or on disk. A new file is loaded and queued."""
        lookup = Lookup(name, requester, own_loader=self.search.own_loader)
        # What a linked `$ORIGIN/name` means depends on who links it.
        is_linked_path = load_method == "link" and "/" in name
        if not is_linked_path:
            lookup.found = self.find_loaded(name)
        if lookup.found:
            return lookup

        places: Iterable[SearchLocation]
        if os.path.isabs(name):
            places = [SearchLocation(Path(name), "its path")]
        elif expected := self._expected_files.get(self.search.name_key(name)):
            places = [SearchLocation(expected, "its package")]
        else:
            places = self.search.search_locations(name, requester, load_method, self._program)
        hit = self._find_first_usable(places, lookup)
        if not hit:
            return lookup

        place, binary = hit
        if binary.path not in self._loaded_by_path:
            parent = requester if load_method == "link" else None
            new_file = LoadedFile(binary, place, load_method, parent)
            self._loaded_by_path[binary.path] = new_file
            queue.append(new_file)
        lookup.found = self._loaded_by_path[binary.path]
        names = self.search.loaded_names(lookup.found)
        if not is_linked_path:
            names = (name, *names)
        for known_as in names:
            self._loaded_by_name.setdefault(self.search.name_key(known_as), lookup.found)
        return lookup

    def _find_first_usable(
        self, places: Iterable[SearchLocation], lookup: Lookup
    ) -> tuple[SearchLocation, Binary] | None:
        """Return the first place with a file that can load, and note each attempt in `lookup`."""
        abandoned_list = None
        for place in places:
            if place.via == abandoned_list:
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
            action = self.search.action_after(attempt)
            if action == "stop":
                lookup.is_blocked = True
                break
            if action == "skip-list":
                abandoned_list = place.via
        return None

    def _bind_symbols(self, load: LoadResult, already_bound: Collection[Path]) -> None:
        """Record the symbols of a load that no file in the process defines.

        The loader defines a few symbols itself, so nothing can be said if its file is not found.
        """
        files = [loaded.binary for loaded in self._loaded_by_path.values()]
        needed: set[str] = set()
        for file in files:
            needed.update(file.needed)
        built_in_files = [self.find(name) for name in needed if self.search.is_built_in(name)]
        if not all(built_in_files):
            return
        files += [loaded.binary for loaded in built_in_files if loaded]
        is_whole_program = bool(self._program and self._program.binary.interpreter)
        bind_symbols(load, files, already_bound, self._inspector, is_whole_program=is_whole_program)

    def _link_key(self, link: Path) -> tuple[Path, str]:
        return link.parent, self.search.name_key(link.name)

    def _check_versions_and_symbols(self, lookup: Lookup) -> None:
        """Record the versions and symbols that a linked file is asked for, and lacks."""
        if not (lookup.found and lookup.requester):
            return
        requester = lookup.requester.binary
        provider = lookup.found.binary
        lookup.absent_versions = absent_versions(requester, lookup.name, provider)

        # A DLL names the file that each import is from. Windows' own forward many of theirs.
        is_dll = provider.platform.system == "windows"
        is_checkable_dll = is_dll and lookup.found.place.via != VIA_SYSTEM_FOLDER
        is_selected = self._should_check_symbols(lookup.name)
        should_check = is_selected or (self.checks_all_symbols and is_checkable_dll)
        if not should_check or lookup.absent_versions:
            return

        absent = absent_symbols(requester, lookup.name, provider, self._inspector)
        # Any file that defines the version will do: a recent libc has libpthread's functions.
        versions = requester.wanted_versions.get(lookup.name, frozenset())
        for other in self._loaded_by_path.values():
            if absent and versions & other.binary.defined_versions:
                also_absent = absent_symbols(requester, lookup.name, other.binary, self._inspector)
                absent = tuple(symbol for symbol in absent if symbol in also_absent)
        lookup.absent_symbols = absent


def absent_versions(requester: Binary, name: str, provider: Binary) -> tuple[str, ...]:
    """Return the versions that `requester` asks of the library `name`, and `provider` lacks."""
    if not provider.defined_versions:  # glibc only warns: "no version information available".
        return ()
    wanted = requester.wanted_versions.get(name, frozenset())
    return tuple(sorted(wanted - provider.defined_versions))


def absent_symbols(
    requester: Binary, name: str, provider: Binary, inspector: Inspector
) -> tuple[str, ...]:
    """Return the symbols that `requester` asks of the library `name`, and `provider` lacks."""
    try:
        wanted = inspector.imports(requester).get(name)
        if not wanted:
            return ()
        return tuple(sorted(wanted - inspector.exports(provider)))
    except BadBinary:  # A symbol table that cannot be read refutes nothing.
        return ()
