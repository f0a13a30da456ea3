"""From an archive to entries."""

import hashlib
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.host import locks
from libshim.model.package import Package, PatternsByFamily
from libshim.model.platform import System
from libshim.model.progress import Progress
from libshim.store import entries, files
from libshim.store.archives.contents import ArchiveMetadata, cannot_unpack_error, check_archive_file
from libshim.store.archives.extraction import ExtractionResult, extract_members
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import ArchiveSource, LocalArchive
from libshim.store.archives.names import platform_from_name
from libshim.store.entries import StoreEntry
from libshim.store.layout import StoreLayout
from libshim.store.selection import MemberSelector

_MAX_PATH_LENGTH = 259 if sys.platform == "win32" else 4095


@dataclass(frozen=True)
class UnpackJob:
    """Some families of one archive."""

    layout: StoreLayout
    package: Package
    sha256: str
    families: PatternsByFamily
    system: System
    progress: Progress
    check_stop: Callable[[], None] = lambda: None  # Raises to stop the work.

    def stored_entries(self) -> list[StoreEntry]:
        """A family that the archive lacks has an empty entry, so that it is not sought again."""
        return [entry for entry in map(self._find_entry, self.families) if entry and entry.files]

    def missing_families(self) -> list[str]:
        return [family for family in self.families if not self._find_entry(family)]

    @contextmanager
    def lock(self) -> Iterator[None]:
        text = f"Waiting for another libshim that is getting {self.package}"
        say = locks.call_once(lambda: self.progress.note(text))

        def waiting() -> None:
            self.check_stop()
            say()

        with locks.file_lock(self.layout.work_folder / f"{self.sha256}.lock", waiting):
            entries.clear_drafts(self.layout, self.sha256)
            yield

    def unpack_missing_families(self, source: ArchiveSource, *, hash_is_checked: bool) -> None:
        """Publishes the families that are lacking. The caller holds the lock."""
        wanted = {f: MemberSelector(self.families[f], self.system) for f in self.missing_families()}
        metadata = ArchiveMetadata(self.package.filename or "")
        with entries.open_draft(self.layout, self.sha256) as scratch:
            with self._report_progress() as wrote:
                extraction = extract_members(
                    source,
                    scratch.directory,
                    lambda path: any(selection.matches(path) for selection in wanted.values()),
                    metadata,
                    wrote=wrote,
                    stop_early=hash_is_checked,
                )
            source.complete_file()
            inside = metadata.package or self.package
            package = msgspec.structs.replace(
                self.package,
                sha256=self.sha256,
                licence=self.package.licence or inside.licence,
                depends=inside.depends or self.package.depends,
            )
            platform = metadata.platform or platform_from_name(package.filename or "")
            machine = platform.machine if platform else None
            chosen = {
                family: selection.choose_members(extraction.files, extraction.links, machine)
                for family, selection in wanted.items()
            }
            while chosen:
                family, ends = chosen.popitem()
                shared = {end for others in chosen.values() for end in others.values()}
                self._publish_family(family, package, extraction, ends, shared)

    @contextmanager
    def _report_progress(self) -> Iterator[Callable[[int], None]]:
        """Shows a task only once there is something to show: a zip first has to arrive."""
        lock, done, meter = threading.Lock(), 0, None

        def wrote(size: int) -> None:
            nonlocal done, meter
            self.check_stop()
            with lock:
                label = f"Unpacking {self.package}"
                meter = meter or tasks.enter_context(self.progress.task(label, None))
                done += size
                meter(done)

        with ExitStack() as tasks:
            yield wrote

    def _publish_family(
        self,
        family: str,
        package: Package,
        extraction: ExtractionResult,
        ends: dict[str, str],
        shared: set[str],  # Files that another family is still to take.
    ) -> None:
        name = self._entry_name(family)
        with entries.open_draft(self.layout, self.sha256) as draft:
            folders = (draft.directory, self.layout.entries_folder / name)
            room = _MAX_PATH_LENGTH - 1 - max(len(str(folder.absolute())) for folder in folders)
            places = MemberSelector(self.families[family], self.system).assign_entry_paths(
                ends, room
            )
            for path, place in places.items():  # The files come before the links.
                if (end := ends[path]) == path:
                    file = extraction.files[path]
                    move = shutil.copyfile if path in shared else Path.rename
                    move(file.path, draft.prepare_path(place))
                    draft.add_file(place, file.size, file.sha256)
                elif end in places:
                    draft.add_link(place, places[end])
            draft.publish(name, family, package, extraction.licence)

    def _entry_name(self, family: str) -> str:
        return entries.make_entry_name(
            family, (self.sha256, self.system, sorted({*self.families[family]}))
        )

    def _find_entry(self, family: str) -> StoreEntry | None:
        entry = entries.find_entry(self.layout, self._entry_name(family))
        if entry or any("/" in pattern for pattern in self.families[family]):
            return entry
        # An entry of format 1 was named without its patterns, and has no tree.
        return entries.find_entry(
            self.layout, entries.make_entry_name(family, (self.sha256, self.system))
        )


def unpack_local_archive(
    layout: StoreLayout,
    path: Path,
    package: Package,
    families: PatternsByFamily,
    system: System,
    progress: Progress,
) -> list[StoreEntry]:
    source, digest = LocalArchive(path), hashlib.sha256()
    try:
        size, done = check_archive_file(path), 0
        version = path.stat().st_mtime_ns
        with progress.task(f"Reading {package}", size) as meter:
            for chunk in source.iter_chunks():
                digest.update(chunk)
                meter(done := done + len(chunk))
    except (BadArchive, OSError) as error:
        raise cannot_unpack_error(path, error) from None
    order = UnpackJob(layout, package, digest.hexdigest(), families, system, progress)
    with order.lock():
        if order.missing_families():
            files.require_space(layout.root, size // 2)  # A vendor's may be half static libraries.
            try:
                order.unpack_missing_families(_UnmodifiedFile(path, version), hash_is_checked=False)
            except BadArchive as error:
                raise cannot_unpack_error(path, error) from None
    return order.stored_entries()


@dataclass(frozen=True)
class _UnmodifiedFile(LocalArchive):
    """A file that must still be the one that was hashed. It may be in the middle of a copy."""

    mtime_ns: int

    def complete_file(self) -> Path:
        if self.path.stat().st_mtime_ns != self.mtime_ns:
            raise BadArchive("it changed while it was being read")
        return self.path
