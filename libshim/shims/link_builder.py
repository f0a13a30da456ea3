"""Describes one link of a receipt: the file that it leads to, and how it is to be made."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from libshim.formats.receipt import Link, LinkMethod
from libshim.host.folders import real_path
from libshim.host.trust import find_unreadable_component, is_safe_to_share
from libshim.loader.process import SimulatedProcess
from libshim.loader.target_loader import Loader
from libshim.model.options import Options
from libshim.model.plan import Candidate, Rank
from libshim.shims.groups import group_id_of
from libshim.shims.installed import Shim
from libshim.shims.placement import Placement


@dataclass(frozen=True)
class LinkBuilder:
    """A builder of link records, which all the sections of a receipt share."""

    place: Placement
    loader: Loader
    options: Options
    store_copies: Mapping[Path, Path]  # From files that may vanish to their copies in the store.
    previous_shim: Shim | None

    def build(self, candidate: Candidate) -> Link:
        """Return the link that delivers a chosen file."""
        knowledge = self.loader.knowledge
        file = self._file_to_link(candidate)
        source = self.place.to_recorded_path(file)
        is_mended = self._needs_mending(candidate)
        return Link(
            path=Path(knowledge.family_of(candidate.name).folder, candidate.name).as_posix(),
            source=source,
            size=file.stat().st_size,
            group=group_id_of(candidate, knowledge),
            method="copy" if is_mended else self._choose_method(file),
            is_mended=is_mended,
            alias_of=candidate.alias_of,
            origin=self._previous_origin(candidate, source) or candidate.origin,
            package=candidate.package,
            version=candidate.version,
            toolkit=candidate.toolkit,
        )

    def build_for_data(self, path: str, file: Path, library: str) -> Link:
        """Return the link that puts a library's data file at `path` in the consumer's folder."""
        return Link(
            path=path,
            source=self.place.to_recorded_path(file),
            size=file.stat().st_size,
            group=library,
            method=self._choose_method(file),
        )

    def lasting_copy_of(self, file: Path) -> Path:
        """Return the store's copy of a file that may vanish, or else the file itself."""
        return self.store_copies.get(file, file)

    def _file_to_link(self, candidate: Candidate) -> Path:
        """Return the path that a candidate's link leads to."""
        if candidate.rank == Rank.RUNTIME:  # Linked by its soname, which outlasts an upgrade.
            return real_path(candidate.path.parent) / candidate.path.name
        return self.lasting_copy_of(candidate.file)

    def _previous_origin(self, candidate: Candidate, source: str) -> str:
        """Return where the last fix found a file that is kept from it, or else an empty string."""
        if self.previous_shim and candidate.rank == Rank.PREVIOUS_FIX:
            for _, link in self.previous_shim.links():
                if link.source == source:
                    return link.origin
        return ""

    def _needs_mending(self, candidate: Candidate) -> bool:
        """Say whether a library asks for an executable stack, which the process would refuse."""
        if candidate.kind != "library":
            return False
        return self._process.is_exec_stack_refused(self.loader.inspector.read(candidate.file))

    @cached_property
    def _process(self) -> SimulatedProcess:
        return self.loader.new_process()

    def _choose_method(self, file: Path) -> LinkMethod:
        """Return the first way to try of putting a file into a generation."""
        mode = self.options.link_mode
        if self.place.target.platform.system == "windows":  # A symlink needs a privilege there.
            return "copy" if mode == "copy" else "hardlink"
        if mode and mode != "auto":
            return mode
        if self._is_hidden_from_other_users(file):
            return "hardlink" if is_safe_to_share(file.stat()) else "copy"
        return "symlink"

    def _is_hidden_from_other_users(self, file: Path) -> bool:
        """Say whether others who can use the environment could not follow a symlink to a file."""
        if not (self.place.is_in_environment and self.place.hook_folder):
            return False
        return bool(find_unreadable_component(file, self.place.hook_folder))
