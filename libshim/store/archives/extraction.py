"""Takes the wanted members out of an archive.

Members are written under numbers, and links are only noted. So no path or link in an archive
reaches the file system here, and which copy of a name wins does not depend on their order.
"""

import hashlib
import itertools
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from libshim.store.archives.contents import ArchiveMetadata
from libshim.store.archives.formats import open_archive
from libshim.store.archives.limits import worker_count
from libshim.store.archives.members import ArchiveMember, ArchiveSource

_LICENCE_PATH = re.compile(r"(^|/)licenses/|(licen[cs]e|eula|copying|_sla_)[^/]*$", re.IGNORECASE)
_MAX_LICENCE_BYTES = 2 * 10**6

_WORKERS = ThreadPoolExecutor(worker_count(), "unzip")  # Shared by all archives, to bound memory.


@dataclass(frozen=True)
class ExtractedFile:
    path: Path
    size: int
    sha256: str


@dataclass(frozen=True)
class ExtractionResult:
    files: dict[str, ExtractedFile]  # By path in the archive.
    links: dict[str, str]
    licence: bytes


def extract_members(
    source: ArchiveSource,
    folder: Path,
    is_wanted: Callable[[str], bool],
    metadata: ArchiveMetadata,
    *,
    wrote: Callable[[int], None],
    stop_early: bool,
) -> ExtractionResult:
    """`wrote` hears of each chunk's size, and may raise to stop the work.

    `stop_early` skips the archive's own checksums, so it is for one whose hash is checked.
    """
    stop = threading.Event()
    files: dict[str, ExtractedFile] = {}
    started: dict[Future[ExtractedFile], str] = {}
    links: dict[str, str] = {}
    licences: dict[str, bytes] = {}
    awaited: set[str] | None = None
    targets = (folder / str(number) for number in itertools.count())

    def write(member: ArchiveMember, target: Path) -> ExtractedFile:
        digest, size = hashlib.sha256(), 0
        with target.open("xb") as file:
            for chunk in member.chunks():
                if stop.is_set():
                    break
                digest.update(chunk)
                size += file.write(chunk)
                wrote(len(chunk))
        return ExtractedFile(target, size, digest.hexdigest())

    def stop_workers() -> None:
        stop.set()
        wait([future for future in started if not future.cancel()])

    with open_archive(source) as members, ExitStack() as at_the_end:
        at_the_end.callback(stop_workers)
        for member in members:
            wrote(0)  # A chance to stop, even among members that are skipped.
            if not is_wanted(member.path):
                room = _MAX_LICENCE_BYTES - sum(map(len, licences.values()))
                is_licence = _LICENCE_PATH.search(member.path) and 0 < member.size <= room
                if not metadata.try_read_member(member) and is_licence:
                    licences[member.path] = member.read()
            elif member.link_target is not None:
                links[member.path] = member.link_target
            elif member.is_random_access:
                started[_WORKERS.submit(write, member, next(targets))] = member.path
            else:
                files[member.path] = write(member, next(targets))
            if awaited is None and metadata.listed_paths is not None:
                awaited = set(filter(is_wanted, metadata.listed_paths)).difference(files, links)
            if awaited is not None:
                awaited.discard(member.path)
                if stop_early and licences and metadata.package and not awaited:
                    break
        files |= {path: future.result() for future, path in started.items()}
    licence = b"\n\n".join(dict.fromkeys(licences[path] for path in sorted(licences)))
    return ExtractionResult(files, links, licence)
