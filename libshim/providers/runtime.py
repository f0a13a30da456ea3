"""General-purpose libraries that the process has anyway."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from libshim.loader.model import LoadedFile
from libshim.loader.target_loader import Loader
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.providers import Provider
from libshim.providers.provenance import candidate_from_binary


@dataclass(eq=False)
class RuntimeLibraryProvider(Provider):
    """A provider of the copies that the target's process, or any program, finds with no help.

    A library's RUNPATH hides a conda Python's RPATH, and so would bring in the system's C++
    runtime. Where there are two copies, the newer is linked, to be loaded first.
    """

    loader: Loader
    rank = Rank.RUNTIME

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield the target's copy and the system's, the newer first."""
        loader = self.loader.after_login()
        family = loader.knowledge.family_of(need.name)
        if family.kind not in ("general", "system"):
            return
        copies = _find_copies(need.name, loader)
        copies_compete = len(copies) > 1 and loader.target.platform.system == "linux"
        for copy in copies:
            origin = "the newer of two copies" if copies_compete else copy.place.via
            candidate = candidate_from_binary(need.name, family, copy.place.path, copy.binary)
            yield replace(
                candidate, rank=self.rank, origin=origin, is_on_default_path=not copies_compete
            )


def _find_copies(name: str, loader: Loader) -> list[LoadedFile]:
    """Return the distinct files that the target and the system would load, the newer first.

    The newer is the one that defines more symbol versions.
    """
    copies: dict[Path, LoadedFile] = {}
    for copy in (loader.new_process().find(name), loader.find_system_library(name)):
        if copy:
            copies.setdefault(copy.binary.path, copy)
    return sorted(copies.values(), key=lambda copy: -len(copy.binary.defined_versions))
