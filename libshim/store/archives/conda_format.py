"""Stream a `.conda` file: a zip that holds two tar archives, `info-*` and `pkg-*`."""

import threading
import zipfile
from collections.abc import Iterator

from libshim.store.archives.compression import open_zstd
from libshim.store.archives.members import ArchiveMember, Readable, open_chunks, read_chunks
from libshim.store.archives.tar_format import tar_members

# conda's highest level needs a window of 128 MB, so two at once would take too much memory.
_ONE_ZSTD_AT_A_TIME = threading.Lock()


def original_filename(archive: zipfile.ZipFile) -> str | None:
    """Return the name that a `.conda` file was made with, or None for any other zip."""
    parts = _part_names(archive)
    if len(parts) != 2:
        return None
    info, pkg = parts
    ending = pkg.removeprefix("pkg-")
    if info != f"info-{ending}" or not ending.endswith(".tar.zst") or "/" in ending:
        return None
    return ending.removesuffix(".tar.zst") + ".conda"


def conda_members(archive: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    """Yield the files and links, metadata first."""
    with _ONE_ZSTD_AT_A_TIME:
        for part in open_parts(archive):
            yield from tar_members(part)


def open_parts(archive: zipfile.ZipFile) -> Iterator[Readable]:
    """Yield the tar stream of the metadata, then that of the package's files."""
    for name in _part_names(archive):
        # Buffered, since zstd asks for 8 kB at a time, and each of zipfile's reads is slow.
        with archive.open(name) as part, open_zstd(open_chunks(read_chunks(part))) as stream:
            yield stream


def _part_names(archive: zipfile.ZipFile) -> list[str]:
    return sorted(name for name in archive.namelist() if name.startswith(("info-", "pkg-")))
