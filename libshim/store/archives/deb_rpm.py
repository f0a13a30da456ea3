"""Read the files that a `.deb` or an `.rpm` would install. Its scripts are never read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

import arpy  # type: ignore[import-untyped]
import rpmfile  # type: ignore[import-untyped]

from libshim.store.archives import limits
from libshim.store.archives.compression import open_zstd
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import (
    ArchiveMember,
    LocalArchive,
    normalize_member_path,
    read_chunks,
    resolve_link_target,
)


@dataclass(frozen=True)
class DebDataTar(LocalArchive):
    """The tar archive inside a `.deb`."""

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the bytes of the `data.tar` member, still compressed."""
        try:
            with arpy.Archive(str(self.path)) as parts:
                for part in parts:
                    if (part.header.name or b"").startswith(b"data.tar"):
                        yield from read_chunks(part)
        except arpy.ArchiveFormatError as error:
            raise BadArchive(f"it is cut short or damaged ({error})") from None


class _FileTail:
    """A file from `start` onwards, shown as a whole file, since zstd rewinds to position 0."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._file = file
        self._start = start
        file.seek(start)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> int:
        return self._file.seek(self._start + position) - self._start


class _StreamingRpmFile(rpmfile.RPMFile):  # type: ignore[misc]
    """An rpm whose zstd payload is decompressed as it is needed.

    For zstd, rpmfile needs a second library, and holds the whole payload in memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(fileobj=file)
        self._rpm_file = file

    @cached_property
    def data_file(self) -> Any:
        """The decompressed payload."""
        if self.headers.get("archive_compression") != b"zstd":
            return super().data_file
        return open_zstd(_FileTail(self._rpm_file, self.data_offset))


def rpm_members(file: IO[bytes]) -> Iterator[ArchiveMember]:
    """Yield the files and links of an rpm."""
    try:
        archive = _StreamingRpmFile(file)
        infos = archive.getmembers()
    except Exception as error:  # rpmfile raises a bare `Exception`, among others.
        raise BadArchive(f"it is cut short or damaged ({error})") from None
    limits.check_member_count_and_size(len(infos), sum(info.size for info in infos))
    for info in infos:
        path = normalize_member_path(info.name)
        chunks = partial(read_chunks, archive.extractfile(info))
        member = ArchiveMember(path, info.size, None, chunks)
        if info.issymlink:
            yield ArchiveMember.link(path, resolve_link_target(path, member.read_text()))
        elif info.size:  # Of several hard links, only the last has the content.
            yield member
