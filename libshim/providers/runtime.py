"""General-purpose libraries that the process has anyway."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from libshim.loader.copies import find_copies
from libshim.loader.target_loader import Loader
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.providers import Provider
from libshim.providers.provenance import candidate_from_binary


@dataclass(eq=False)
class RuntimeLibraryProvider(Provider):
    """A provider of the copies that the target's process, or any program, finds with no help.

    A library's RUNPATH hides a conda Python's RPATH, and so would bring in the system's C++
    runtime. Where there are two copies, the newer is linked, to be loaded first. So is a copy that
    only the RPATH leads to, for a library with a RUNPATH.
    """

    loader: Loader
    rank = Rank.RUNTIME

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield the target's copy and the system's, the newer first."""
        loader = self.loader.after_login()
        family = loader.knowledge.family_of(need.name)
        if family.kind not in ("general", "system"):
            return
        copies = find_copies(need.name, loader)
        copies_compete = len(copies) > 1 and loader.target.platform.system == "linux"
        needs_link = copies_compete or _is_hidden_by_runpath(need, loader)
        for copy in copies:
            origin = "the newer of two copies" if copies_compete else copy.place.via
            if origin == "its path":
                origin = "this environment"
            candidate = candidate_from_binary(need.name, family, copy.place.path, copy.binary)
            yield replace(
                candidate, rank=self.rank, origin=origin, is_on_default_path=not needs_link
            )


def _is_hidden_by_runpath(need: Need, loader: Loader) -> bool:
    """Say whether the system lacks a library, and what asks for it may not inherit an RPATH.

    With no Python in the target, the load test has none to inherit.
    """
    linkers = map(loader.inspector.read, need.linked_by)
    has_runpath = any(linker.runpath is not None for linker in linkers)
    may_be_hidden = has_runpath or need.origin == "observed" or not loader.target.interpreter
    return may_be_hidden and not loader.find_system_library(need.name)
