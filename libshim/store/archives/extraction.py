"""Take the wanted members out of an archive.

Members are written under numbers, and links are only noted. So no path or link in an archive
reaches the file system here, and which copy of a name wins does not depend on their order.
"""

import hashlib
import itertools
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from libshim.store.archives.contents import ArchiveMetadata
from libshim.store.archives.limits import worker_count
from libshim.store.archives.members import ArchiveMember

_LICENCE_PATH = re.compile(r"(^|/)licenses/|(licen[cs]e|eula|copying|_sla_)[^/]*$", re.IGNORECASE)
_MAX_LICENCE_BYTES = 2 * 10**6

_WORKERS = ThreadPoolExecutor(worker_count(), "unzip")  # Shared by all archives, to bound memory.


@dataclass(frozen=True)
class ExtractedFile:
    """A member that has been written to disk."""

    path: Path
    size: int
    sha256: str


@dataclass(frozen=True)
class ExtractionResult:
    """The wanted files and links by their paths in the archive, and its licence texts."""

    files: dict[str, ExtractedFile]
    links: dict[str, str]
    licence: bytes


def extract_members(
    members: Iterable[ArchiveMember],
    folder: Path,
    is_wanted: Callable[[str], bool],
    metadata: ArchiveMetadata,
    *,
    on_write: Callable[[int], None],
    stop_early: bool,
) -> ExtractionResult:
    """Write the wanted members into `folder`, and fill in `metadata` on the way.

    `on_write` is given each chunk's size, and may raise to stop the work. `stop_early` skips the
    archive's own checksums, so it is for an archive whose hash is checked.
    """
    extractor = _Extractor(folder, is_wanted, metadata, on_write)
    try:
        for member in members:
            on_write(0)  # A chance to stop, even among members that are skipped.
            extractor.take(member)
            if stop_early and extractor.has_everything():
                break
        return extractor.finish()
    finally:
        extractor.stop_workers()


class _Extractor:
    """A collector of files, links and licences, as the members of one archive pass by."""

    def __init__(
        self,
        folder: Path,
        is_wanted: Callable[[str], bool],
        metadata: ArchiveMetadata,
        on_write: Callable[[int], None],
    ) -> None:
        self._is_wanted = is_wanted
        self._metadata = metadata
        self._on_write = on_write
        self._targets = (folder / str(number) for number in itertools.count())
        self._stop = threading.Event()
        self._files: dict[str, ExtractedFile] = {}
        self._started: dict[Future[ExtractedFile], str] = {}
        self._links: dict[str, str] = {}
        self._licences: dict[str, bytes] = {}
        self._awaited: set[str] | None = None  # Unknown until the archive lists its paths.

    def take(self, member: ArchiveMember) -> None:
        """Write, note or skip one member."""
        if not self._is_wanted(member.path):
            if not self._metadata.try_read_member(member):
                self._keep_if_licence(member)
        elif member.link_target is not None:
            self._links[member.path] = member.link_target
        elif member.is_random_access:
            future = _WORKERS.submit(self._write, member, next(self._targets))
            self._started[future] = member.path
        else:
            self._files[member.path] = self._write(member, next(self._targets))
        self._update_awaited(member.path)

    def has_everything(self) -> bool:
        """Say whether a licence, the package's identity and every wanted path have been seen."""
        if self._awaited is None or self._awaited:
            return False
        return bool(self._licences and self._metadata.package)

    def finish(self) -> ExtractionResult:
        """Wait for the workers, and return what was collected."""
        for future, path in self._started.items():
            self._files[path] = future.result()
        distinct_texts = dict.fromkeys(self._licences[path] for path in sorted(self._licences))
        return ExtractionResult(self._files, self._links, b"\n\n".join(distinct_texts))

    def stop_workers(self) -> None:
        """Cancel the writes that have not begun, and wait for the others to stop."""
        self._stop.set()
        running = []
        for future in self._started:
            if not future.cancel():
                running.append(future)
        wait(running)

    def _keep_if_licence(self, member: ArchiveMember) -> None:
        """Keep the text of a licence file, while there is room for it."""
        if not _LICENCE_PATH.search(member.path):
            return
        room = _MAX_LICENCE_BYTES - sum(map(len, self._licences.values()))
        if 0 < member.size <= room:
            self._licences[member.path] = member.read()

    def _update_awaited(self, seen_path: str) -> None:
        """Keep track of the wanted paths that the archive lists, and that are still to come."""
        if self._awaited is None and self._metadata.listed_paths is not None:
            wanted = set(filter(self._is_wanted, self._metadata.listed_paths))
            self._awaited = wanted.difference(self._files, self._links)
        if self._awaited is not None:
            self._awaited.discard(seen_path)

    def _write(self, member: ArchiveMember, target: Path) -> ExtractedFile:
        """Write a member to `target`, and hash it on the way."""
        digest = hashlib.sha256()
        size = 0
        with target.open("xb") as file:
            for chunk in member.chunks():
                if self._stop.is_set():
                    break
                digest.update(chunk)
                size += file.write(chunk)
                self._on_write(len(chunk))
        return ExtractedFile(target, size, digest.hexdigest())
