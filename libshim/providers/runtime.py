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
    """A library's RUNPATH hides a conda Python's RPATH, and so would bring in the system's C++
    runtime. Where there are two, the newer is linked, to be loaded first."""

    loader: Loader
    rank = Rank.RUNTIME

    def offer(self, need: Need) -> Iterator[Candidate]:
        loader = self.loader.after_login()
        family = loader.knowledge.family_of(need.name)
        if family.kind not in ("general", "system"):
            return
        views: dict[Path, LoadedFile] = {}
        for view in filter(
            None, (loader.new_process().find(need.name), loader.find_system_library(need.name))
        ):
            views.setdefault(view.binary.path, view)
        contested = len(views) > 1 and loader.target.platform.system == "linux"
        for view in sorted(views.values(), key=lambda view: -len(view.binary.defined_versions)):
            origin = "the newer of two copies" if contested else view.place.via
            candidate = candidate_from_binary(need.name, family, view.place.path, view.binary)
            yield replace(
                candidate, rank=self.rank, origin=origin, is_on_default_path=not contested
            )
