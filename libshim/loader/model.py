"""The records and the protocol that the glibc and Windows loader models share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from libshim.binaries.record import BadBinary, Binary
from libshim.model.platform import Platform

# How a file came to be loaded: started, imported by Python, opened by code, or linked.
LoadMethod = Literal["program", "import", "open", "link"]

# What the search does after a file that it cannot use.
SearchAction = Literal["skip", "skip-list", "stop"]

VIA_SYSTEM_FOLDER = "the system folder"
VIA_IMPORT_HOOK = "libshim's import hook"


@dataclass(frozen=True)
class SearchLocation:
    """One file that the loader tries, and what leads it there."""

    path: Path
    via: str  # For people: "LD_LIBRARY_PATH", "RUNPATH of libfoo.so", "ld.so.cache".
    from_shell: bool = False  # Tried only because of this shell's variables.


@dataclass(frozen=True, eq=False)
class LoadedFile:
    """A binary in a simulated process, and how it got there."""

    binary: Binary
    place: SearchLocation
    load_method: LoadMethod
    parent: "LoadedFile | None"  # What linked it.

    def ancestry(self) -> Iterator["LoadedFile"]:
        """Yield this file, then each parent up to the one that was started, imported or opened."""
        current: LoadedFile | None = self
        while current:
            yield current
            current = current.parent


@dataclass(frozen=True)
class SearchAttempt:
    """One location that the loader tried, and what was wrong with it, if anything."""

    place: SearchLocation
    problem: BadBinary | None = None
    # What the file was built for, when that is the problem.
    foreign_platform: Platform | None = None

    @property
    def outcome(self) -> str:
        """What was found, in words that complete the sentence "The file ..."."""
        if self.foreign_platform:
            return f"is built for {self.foreign_platform.system} on {self.foreign_platform.machine}"
        return self.problem.detail if self.problem else "is there"


@dataclass(eq=False)
class Lookup:
    """One request for one name."""

    name: str
    requester: LoadedFile | None
    attempts: list[SearchAttempt] = field(default_factory=list)
    found: LoadedFile | None = None
    own_loader: Path | None = None  # The loader that is asked, if that is not the machine's.
    is_blocked: bool = False  # The last attempt was a bad file that ends the search.
    absent_versions: tuple[str, ...] = ()
    absent_symbols: tuple[str, ...] = ()
    # What the file itself uses, and none of its libraries seems meant to define.
    undefined_symbols: tuple[str, ...] = ()
    # The file asks for an executable stack, and it is too late for that.
    is_exec_stack_refused: bool = False

    @property
    def is_for_loader(self) -> bool:
        """Whether the request is a program's for its own loader."""
        return bool(self.own_loader) and self.name == str(self.own_loader)

    @property
    def ok(self) -> bool:
        """Whether a file was found, and nothing keeps it from loading."""
        if not self.found or self.is_exec_stack_refused:
            return False
        return not (self.absent_versions or self.absent_symbols or self.undefined_symbols)


@dataclass(frozen=True)
class LoadResult:
    """One start, import or open: the lookup of the file itself, then those of all that it links."""

    lookups: tuple[Lookup, ...]

    @property
    def ok(self) -> bool:
        return all(lookup.ok for lookup in self.lookups)


class SearchRules(Protocol):
    """The rules of one operating system's loader."""

    @property
    def platform(self) -> Platform: ...

    @property
    def own_loader(self) -> Path | None:
        """The loader whose rules these are, if it is not the machine's own."""

    def for_program(self, program: Binary) -> "SearchRules":
        """Return the rules that a program runs under, in the same shell."""

    def for_system_programs(self) -> "SearchRules":
        """Return the rules that the machine's own programs run under, in the same shell."""

    def name_key(self, name: str) -> str:
        """Return a name in the form in which the loader compares names."""

    def loaded_names(self, loaded: LoadedFile) -> tuple[str, ...]:
        """Return the names that a loaded file answers to, besides the one that was asked for."""

    def is_built_in(self, name: str) -> bool:
        """Say whether the system supplies the name with no file to look at."""

    def search_locations(
        self,
        name: str,
        requester: LoadedFile | None,
        load_method: LoadMethod,
        program: LoadedFile | None,
    ) -> Iterator[SearchLocation]:
        """Yield the files that the loader tries for a name, in order."""

    def action_after(self, attempt: SearchAttempt) -> SearchAction:
        """Return what the search does after a file that it cannot use."""

    def with_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> "SearchRules":
        """Return the same rules once the process has put a folder ahead of the shell's own."""

    def with_path(self, directories: tuple[Path, ...]) -> "SearchRules":
        """Return the same rules in a shell whose `LD_LIBRARY_PATH` or `PATH` is `directories`."""
