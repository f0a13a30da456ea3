"""Read a zip file or a wheel, several members at once."""

import io
import stat
import struct
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from libshim.store.archives import limits
from libshim.store.archives.compression import open_gzip, translate_errors
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import (
    ArchiveMember,
    normalize_member_path,
    read_chunks,
    resolve_link_target,
)

MAGIC = b"PK"

_ENCRYPTED_FLAG = 1
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and extra field.
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip file, and refuse it if it is over a limit or cannot be decompressed."""
    with _ReadLimitedFile(path) as file, zipfile.ZipFile(file) as archive:
        infos = _list_files(archive)
        limits.check_member_count_and_size(len(infos), sum(info.file_size for info in infos))
        for info in infos:
            if info.flag_bits & _ENCRYPTED_FLAG or info.compress_type > zipfile.ZIP_DEFLATED:
                raise BadArchive("it is encrypted, or compressed by an unusual method")
        yield archive


def zip_members(archive: zipfile.ZipFile, archive_path: Path) -> Iterator[ArchiveMember]:
    """Yield the files and links, largest first, so that the longest job starts first."""
    for info in sorted(_list_files(archive), key=lambda info: -info.file_size):
        path = normalize_member_path(info.filename)
        chunks = partial(_read_member, archive, archive_path, info)
        member = ArchiveMember(path, info.file_size, None, chunks, is_random_access=True)
        if stat.S_ISLNK(info.external_attr >> 16):
            yield ArchiveMember.link(path, resolve_link_target(path, member.read_text()))
        else:
            yield member


class _ReadLimitedFile(io.FileIO):
    """A file that refuses a very large read.

    zipfile reads the table of contents in one piece, however large it claims to be.
    """

    def read(self, size: int | None = -1, /) -> bytes:
        limits.check_header_size(size or 0)
        return super().read(size)


def _list_files(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Return the members that are not folders."""
    return [info for info in archive.infolist() if not info.filename.endswith("/")]


def _read_member(archive: zipfile.ZipFile, path: Path, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's content, and no more of it than its header promised."""
    size = 0
    with (
        translate_errors(),
        archive.open(info) as file,  # This also checks the member's own header.
        closing(_frame_as_gzip(path, info)) as framed,
    ):
        is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
        content = open_gzip(framed) if is_deflated else file
        for chunk in read_chunks(content):
            size += len(chunk)
            if size > info.file_size:
                raise ValueError(f"{info.filename!r} is longer than it should be")
            yield chunk


def _frame_as_gzip(path: Path, info: zipfile.ZipInfo) -> Generator[bytes, None, None]:
    """Yield a deflated member's raw bytes as a gzip file, because zipfile cannot use isal."""
    yield _GZIP_HEADER
    with path.open("rb") as file:
        file.seek(info.header_offset)
        name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        file.seek(name_length + extra_length, io.SEEK_CUR)
        remaining = info.compress_size
        while remaining > 0:
            chunk = file.read(min(remaining, limits.CHUNK_BYTES))
            if not chunk:
                raise EOFError
            remaining -= len(chunk)
            yield chunk
    yield struct.pack("<LL", info.CRC, info.file_size % 2**32)
