"""The members of a tar, zip, conda, deb or rpm file. The format is told by content, not by name.

A new format is one more branch of `_iterate_members`.
"""

import copy
import errno
import itertools
import stat
import struct
import sys
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from io import FileIO
from typing import Any

from conda_package_streaming import package_streaming  # type: ignore[import-untyped]

from libshim.store.archives import limits
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import (
    ArchiveMember,
    ArchiveSource,
    normalize_member_path,
    open_chunks,
    read_chunks,
    resolve_link_target,
)

gzip: Any
try:  # Faster, on the platforms that it has wheels for.
    gzip, InflateError = import_module("isal.igzip"), import_module("isal.isal_zlib").error
except ImportError:
    gzip, InflateError = import_module("gzip"), zlib.error
if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)
_TAR_BUFFER = 1 << 18  # In place of tarfile's 10 kB.
_CORRUPTION_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, InflateError, zstd.ZstdError),
    *(struct.error, ValueError, OverflowError, RuntimeError),
)

# conda's highest level needs a window of 128 MB, so two at once would take too much memory.
_ONE_ZSTD_AT_A_TIME = threading.Lock()


@contextmanager
def open_archive(source: ArchiveSource) -> Iterator[Iterator[ArchiveMember]]:
    """Its files and links. Going through them raises `BadArchive`, as does reading one."""
    with ExitStack() as held, closing(_iterate_members(source, held)) as members:
        yield members


def _iterate_members(
    source: ArchiveSource, held: ExitStack
) -> Generator[ArchiveMember, None, None]:
    with _translate_archive_errors():
        start = open_chunks(source.iter_chunks()).read(512)
        if start.startswith(b"PK"):
            file = held.enter_context(_ReadLimitedFile(source.complete_file()))
            yield from _zip_members(_BufferedZipFile(file))
        elif start.startswith(b"!<arch>\ndebian-binary"):
            from libshim.store.archives.deb_rpm import DebDataTar

            yield from _read_tar_source(DebDataTar(source.complete_file()))
        elif start.startswith(b"\xed\xab\xee\xdb"):
            from libshim.store.archives.deb_rpm import rpm_members

            yield from rpm_members(held.enter_context(source.complete_file().open("rb")))
        else:
            yield from _read_tar_source(source)


def _read_tar_source(source: ArchiveSource) -> Iterator[ArchiveMember]:
    return _tar_members(package_streaming.tar_generator(_open_decompressed(source)))


def _open_decompressed(source: ArchiveSource) -> Any:
    start = open_chunks(source.iter_chunks()).read(512)
    if start[257:262] == b"ustar":
        return open_chunks(source.iter_chunks())
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(open_chunks(source.iter_chunks()))
    if start.startswith(b"\xfd7zXZ"):
        import lzma

        return lzma.open(open_chunks(source.iter_chunks()))
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return zstd.open(open_chunks(source.iter_chunks()))
    if start.startswith(b"BZh"):
        from libshim.store.archives.bzip2 import parallel_bunzip2

        return open_chunks(parallel_bunzip2(source.iter_chunks))
    if b"<html" in start.lower() or b"<!doctype" in start.lower():
        raise BadArchive("it is a web page, probably a login form, and not an archive")
    raise BadArchive("it is not a tar or zip archive" if start else "it is empty")


@contextmanager
def _translate_archive_errors() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise BadArchive("it is cut short") from None
    except ImportError as error:
        raise BadArchive(f"this Python was built without the `{error.name}` module") from None
    except Exception as error:
        # gzip and bz2 complain with an OSError. Some Pythons have no lzma to import.
        is_data = isinstance(error, OSError) and error.errno in (None, errno.EINVAL)
        if is_data or isinstance(error, _CORRUPTION_ERRORS) or type(error).__name__ == "LZMAError":
            raise BadArchive(f"it is cut short or damaged ({error})") from None
        raise


class _StrictTarInfo(tarfile.TarInfo):
    """tarfile takes a damaged header for the end, and reads a long one whatever its size."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            for _ in read_chunks(tar.fileobj):  # The checksum comes last.
                limits.check_member_count_and_size(0, tar.fileobj.tell())
            raise
        except tarfile.HeaderError as error:
            raise BadArchive(f"it is damaged, or holds no tar archive ({error})") from None

    def _proc_member(self, tar: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses.
        if not self.isreg():
            limits.check_header_size(self.size)
        return super()._proc_member(tar)  # type: ignore[misc]


package_streaming.TarfileNoSameOwner.tarinfo = (
    _StrictTarInfo  # Its functions have no such argument.
)


def _tar_members(headers: Iterable[tuple[Any, tarfile.TarInfo]]) -> Iterator[ArchiveMember]:
    for count, (tar, info) in enumerate(headers, 1):
        limits.check_member_count_and_size(count, info.offset_data + info.size)
        tar.fileobj.bufsize = _TAR_BUFFER
        path = normalize_member_path(info.name)
        if info.issym():
            yield ArchiveMember(
                path, 0, resolve_link_target(path, info.linkname), partial(iter, ())
            )
        elif info.islnk():
            yield ArchiveMember(path, 0, normalize_member_path(info.linkname), partial(iter, ()))
        elif info.isreg() and not info.issparse():
            yield ArchiveMember(path, info.size, None, partial(_read_tar_member, tar, info))


def _read_tar_member(tar: Any, info: tarfile.TarInfo) -> Iterator[bytes]:
    """Straight from the stream, since `extractfile` copies every byte twice more."""
    left = info.size
    with _translate_archive_errors():
        while left > 0:
            # What is buffered comes first. From then on, each read is one whole buffer.
            if not (chunk := tar.fileobj.read(min(left, len(tar.fileobj.buf) or _TAR_BUFFER))):
                raise EOFError
            left -= len(chunk)
            yield chunk


class _ReadLimitedFile(FileIO):
    """zipfile reads the table of contents in one piece, however large it claims to be."""

    def read(self, size: int | None = -1, /) -> bytes:
        limits.check_header_size(size or 0)
        return super().read(size)


class _BufferedZipFile(zipfile.ZipFile):
    def open(self, *arguments: Any, **options: Any) -> Any:
        """Buffered, since zstd asks for 8 kB at a time, and each of zipfile's reads is slow."""
        return open_chunks(read_chunks(super().open(*arguments, **options)))


def _zip_members(archive: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    infos = [info for info in archive.infolist() if not info.filename.endswith("/")]
    limits.check_member_count_and_size(len(infos), sum(info.file_size for info in infos))
    if any(i.flag_bits & 1 or i.compress_type > zipfile.ZIP_DEFLATED for i in infos):
        raise BadArchive("it is encrypted, or compressed by an unusual method")
    if name := _original_conda_filename(archive):
        with _ONE_ZSTD_AT_A_TIME:
            for part in ("info", "pkg"):
                yield from _tar_members(
                    package_streaming.stream_conda_component(name, component=part, zf=archive)
                )
        return
    for info in sorted(infos, key=lambda info: -info.file_size):  # The longest job starts first.
        path, content = (
            normalize_member_path(info.filename),
            partial(_read_zip_member, archive, info),
        )
        member = ArchiveMember(path, info.file_size, None, content, is_random_access=True)
        is_link = stat.S_ISLNK(info.external_attr >> 16)
        yield (
            ArchiveMember(path, 0, resolve_link_target(path, member.read_text()), content)
            if is_link
            else member
        )


def _original_conda_filename(archive: zipfile.ZipFile) -> str | None:
    """The name that a `.conda` file was made with, which its parts are found by."""
    match sorted(name for name in archive.namelist() if name.startswith(("info-", "pkg-"))):
        case [info, pkg] if info[5:] == pkg[4:] and pkg.endswith(".tar.zst") and "/" not in pkg:
            return pkg.removeprefix("pkg-").removesuffix(".tar.zst") + ".conda"
    return None


def _read_zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    size = 0
    is_deflated = info.compress_type == zipfile.ZIP_DEFLATED
    with (
        _translate_archive_errors(),
        _open_deflated_member(archive, info) if is_deflated else archive.open(info) as file,
    ):
        for chunk in read_chunks(file):
            if (size := size + len(chunk)) > info.file_size:
                raise ValueError(f"{info.filename!r} is longer than it should be")
            yield chunk


def _open_deflated_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    """zipfile cannot use isal. So the member is read raw, and framed as a gzip file."""
    raw: Any = copy.copy(info)
    raw.compress_type, raw.file_size, raw.CRC = zipfile.ZIP_STORED, info.compress_size, None
    trailer = struct.pack("<LL", info.CRC, info.file_size % 2**32)
    framed = itertools.chain([_GZIP_HEADER], read_chunks(archive.open(raw)), [trailer])
    return gzip.open(open_chunks(framed))
