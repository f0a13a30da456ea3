"""Turn an archive into entries of the store."""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from libshim.host import locks
from libshim.host.hashing import sha256_of_file
from libshim.model.package import Package, PatternsByFamily
from libshim.model.platform import System
from libshim.model.progress import Progress
from libshim.store import entries, files
from libshim.store.archives.contents import ArchiveMetadata, cannot_unpack_error, check_archive_file
from libshim.store.archives.extraction import ExtractionResult, extract_members
from libshim.store.archives.formats import open_archive
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.local_conda import open_local_conda_package
from libshim.store.archives.members import ArchiveMember, ArchiveSource, LocalArchive
from libshim.store.archives.names import platform_from_name
from libshim.store.entries import StoreEntry
from libshim.store.layout import StoreLayout
from libshim.store.selection import MemberSelector

_MAX_PATH_LENGTH = 259 if sys.platform == "win32" else 4095


@dataclass(frozen=True)
class UnpackJob:
    """The unpacking of some families of one archive, each into an entry of its own."""

    layout: StoreLayout
    package: Package
    sha256: str
    families: PatternsByFamily
    system: System
    progress: Progress
    check_stop: Callable[[], None] = lambda: None  # Raises to stop the work.

    def stored_entries(self) -> list[StoreEntry]:
        """Return the entries that exist and hold files.

        A family that the archive lacks has an empty entry, so that it is not sought again.
        """
        return [entry for entry in map(self._find_entry, self.families) if entry and entry.files]

    def missing_families(self) -> list[str]:
        """Return the families that have no entry yet."""
        return [family for family in self.families if not self._find_entry(family)]

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold this archive's lock, and clear away what a killed holder left."""
        text = f"Waiting for another libshim that is getting {self.package}"
        note_once = locks.call_once(lambda: self.progress.note(text))

        def while_waiting() -> None:
            self.check_stop()
            note_once()

        with locks.file_lock(self.layout.work_folder / f"{self.sha256}.lock", while_waiting):
            entries.clear_drafts(self.layout, self.sha256)
            yield

    def unpack_missing_families(self, source: ArchiveSource, *, hash_is_checked: bool) -> None:
        """Publish an entry for each family that has none. The caller holds the lock."""
        selectors = {family: self._selector(family) for family in self.missing_families()}
        metadata = ArchiveMetadata(self.package.filename or "")

        def is_wanted(path: str) -> bool:
            return any(selector.matches(path) for selector in selectors.values())

        with entries.open_draft(self.layout, self.sha256) as scratch:
            with (
                self._report_progress() as on_write,
                self._open_members(source, scratch.directory, on_write) as members,
            ):
                extraction = extract_members(
                    members,
                    scratch.directory,
                    is_wanted,
                    metadata,
                    on_write=on_write,
                    stop_early=hash_is_checked,
                )
            source.complete_file()  # This raises if it is not the file that was expected.
            self._publish_families(selectors, metadata, extraction)

    def _selector(self, family: str) -> MemberSelector:
        return MemberSelector(self.families[family], self.system)

    def _open_members(
        self, source: ArchiveSource, scratch: Path, on_write: Callable[[int], None]
    ) -> AbstractContextManager[Iterator[ArchiveMember]]:
        """Open a conda package on disk with conda-package-handling, and stream anything else."""
        if isinstance(source, LocalArchive) and self.package.kind == "conda":
            return open_local_conda_package(source, scratch, lambda: on_write(0))
        return open_archive(source)

    @contextmanager
    def _report_progress(self) -> Iterator[Callable[[int], None]]:
        """Give a function that counts written bytes, from any thread.

        The task is shown only once there is something to show: a zip first has to arrive.
        """
        lock = threading.Lock()
        total = 0
        meter = None

        def on_write(size: int) -> None:
            """Add `size` to the count, or raise if the work is to stop."""
            nonlocal total, meter
            self.check_stop()
            with lock:
                if meter is None:
                    task = self.progress.task(f"Unpacking {self.package}", None)
                    meter = tasks.enter_context(task)
                total += size
                meter(total)

        with ExitStack() as tasks:
            yield on_write

    def _publish_families(
        self,
        selectors: dict[str, MemberSelector],
        metadata: ArchiveMetadata,
        extraction: ExtractionResult,
    ) -> None:
        """Share out the extracted files among the families, and publish each."""
        declared = metadata.package or self.package
        package = msgspec.structs.replace(
            self.package,
            sha256=self.sha256,
            licence=self.package.licence or declared.licence,
            depends=tuple(dict.fromkeys((*declared.depends, *self.package.depends))),
        )
        platform = metadata.platform or platform_from_name(package.filename or "")
        machine = platform.machine if platform else None
        pending = {}
        for family, selector in selectors.items():
            pending[family] = selector.choose_members(extraction.files, extraction.links, machine)
        while pending:
            family, targets = pending.popitem()
            still_needed: set[str] = set()
            for other_targets in pending.values():
                still_needed.update(other_targets.values())
            self._publish_family(family, package, extraction, targets, still_needed)

    def _publish_family(
        self,
        family: str,
        package: Package,
        extraction: ExtractionResult,
        targets: dict[str, str],
        still_needed: set[str],
    ) -> None:
        """Publish one family's entry.

        `targets` maps each chosen path to the file that it leads to, which may be itself. Files in
        `still_needed` are copied, not moved, because another family is still to take them.
        """
        name = self._entry_name(family)
        with entries.open_draft(self.layout, self.sha256) as draft:
            folders = (draft.directory, self.layout.entries_folder / name)
            longest_folder = max(len(str(folder.absolute())) for folder in folders)
            room = _MAX_PATH_LENGTH - 1 - longest_folder
            selector = self._selector(family)
            entry_paths = selector.assign_entry_paths(targets, room)
            for path, entry_path in entry_paths.items():  # The files come before the links.
                target = targets[path]
                if target == path:
                    file = extraction.files[path]
                    destination = draft.prepare_path(entry_path)
                    if path in still_needed:
                        shutil.copyfile(file.path, destination)
                    else:
                        file.path.rename(destination)
                    draft.add_file(entry_path, file.size, file.sha256)
                elif target in entry_paths:
                    draft.add_link(entry_path, entry_paths[target])
            draft.loose_links = selector.find_loose_links(extraction.files, extraction.links)
            draft.publish(name, family, package, extraction.licence)

    def _entry_name(self, family: str) -> str:
        """Return the name of a family's entry, which changes when its patterns do."""
        patterns = sorted(set(self.families[family]))
        return entries.make_entry_name(family, (self.sha256, self.system, patterns))

    def _find_entry(self, family: str) -> StoreEntry | None:
        """Return a family's entry, or one of the older format that serves as well."""
        entry = entries.find_entry(self.layout, self._entry_name(family))
        if entry or any("/" in pattern for pattern in self.families[family]):
            return entry
        # An entry of format 1 was named without its patterns, and has no tree.
        old_name = entries.make_entry_name(family, (self.sha256, self.system))
        return entries.find_entry(self.layout, old_name)


def unpack_local_archive(
    layout: StoreLayout,
    path: Path,
    package: Package,
    families: PatternsByFamily,
    system: System,
    progress: Progress,
) -> list[StoreEntry]:
    """Return an entry for each of `families` that an archive on disk holds."""
    try:
        size = check_archive_file(path)
        source = _UnmodifiedFile(path, path.stat().st_mtime_ns)
        with progress.task(f"Reading {package}", size) as meter:
            sha256 = sha256_of_file(path, meter)
    except (BadArchive, OSError) as error:
        raise cannot_unpack_error(path, error) from None
    job = UnpackJob(layout, package, sha256, families, system, progress)
    with job.lock():
        if job.missing_families():
            files.require_space(layout.root, size // 2)  # A vendor's may be half static libraries.
            try:
                job.unpack_missing_families(source, hash_is_checked=False)
            except BadArchive as error:
                raise cannot_unpack_error(path, error) from None
    return job.stored_entries()


@dataclass(frozen=True)
class _UnmodifiedFile(LocalArchive):
    """An archive that is refused if it changes after it was hashed. It may be in mid-copy."""

    mtime_ns: int

    def complete_file(self) -> Path:
        if self.path.stat().st_mtime_ns != self.mtime_ns:
            raise BadArchive("it changed while it was being read")
        return self.path
