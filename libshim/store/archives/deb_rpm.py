"""The files that a `.deb` or an `.rpm` would install. Its scripts are never read."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import IO, Any

import arpy  # type: ignore[import-untyped]
import rpmfile  # type: ignore[import-untyped]

from libshim.store.archives import limits
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import (
    ArchiveMember,
    LocalArchive,
    normalize_member_path,
    read_chunks,
    resolve_link_target,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@dataclass(frozen=True)
class DebDataTar(LocalArchive):
    """The tar archive inside a `.deb`."""

    def iter_chunks(self) -> Iterator[bytes]:
        try:
            with arpy.Archive(str(self.path)) as parts:
                for part in parts:
                    if (part.header.name or b"").startswith(b"data.tar"):
                        yield from read_chunks(part)
        except arpy.ArchiveFormatError as error:
            raise BadArchive(f"it is cut short or damaged ({error})") from None


class _StreamingRpmFile(rpmfile.RPMFile):  # type: ignore[misc]
    @cached_property
    def data_file(self) -> Any:
        """For zstd, rpmfile needs a second library, and holds the whole payload in memory."""
        if self.headers.get("archive_compression") != b"zstd":
            return super().data_file
        return zstd.open(rpmfile.io_extra._SubFile(self._fileobj, self.data_offset))


def rpm_members(file: IO[bytes]) -> Iterator[ArchiveMember]:
    try:
        archive = _StreamingRpmFile(fileobj=file)
        infos = archive.getmembers()
    except Exception as error:  # rpmfile raises a bare `Exception`, among others.
        raise BadArchive(f"it is cut short or damaged ({error})") from None
    limits.check_member_count_and_size(len(infos), sum(info.size for info in infos))
    for info in infos:
        path = normalize_member_path(info.name)
        member = ArchiveMember(
            path, info.size, None, partial(read_chunks, archive.extractfile(info))
        )
        if info.issymlink:
            yield ArchiveMember(
                path, 0, resolve_link_target(path, member.read_text()), member.chunks
            )
        elif info.size:  # Of several hard links, only the last has the content.
            yield member
