"""Unpack a conda package that is on disk, with conda-package-handling.

That library trusts its input: it has no limits, and makes hard links to any file, devices, and
folders that cannot be emptied. So the headers are read first, and it is given only a package of
ordinary files. Links are taken from those headers, so none that it makes on disk is followed.

What it cannot unpack safely, or at all, is streamed like a download.
"""

import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from libshim.formats.store_entry import is_safe_entry_path
from libshim.host.disk import remove
from libshim.store.archives import conda_format, zip_format
from libshim.store.archives.compression import open_decompressed, read_start, translate_errors
from libshim.store.archives.formats import open_archive
from libshim.store.archives.limits import BadArchive
from libshim.store.archives.members import ArchiveMember, LocalArchive
from libshim.store.archives.tar_format import member_from_header, tar_headers


@contextmanager
def open_local_conda_package(
    source: LocalArchive, scratch: Path, on_progress: Callable[[], None]
) -> Iterator[Iterator[ArchiveMember]]:
    """Give the package's files and links, as `open_archive` does.

    The whole package lies in a folder under `scratch` meanwhile.
    """
    headers = []
    with translate_errors():
        for header in _read_headers(source):
            on_progress()
            headers.append(header)
    folder = scratch.resolve() / "package"
    can_extract = bool(headers) and _are_ordinary(headers) and _has_room(scratch, headers)
    try:
        if can_extract and _try_extract(source.complete_file(), folder):
            yield _extracted_members(headers, folder)
        else:
            with open_archive(source) as members:
                yield members
    finally:
        remove(folder)


def _read_headers(source: LocalArchive) -> Iterator[tarfile.TarInfo]:
    """Yield every header, or none if the file was renamed: the library goes by the name."""
    start = read_start(source)
    if start.startswith(b"BZh") and source.path.name.endswith(".tar.bz2"):
        yield from tar_headers(open_decompressed(source))
    elif start.startswith(zip_format.MAGIC):
        with zip_format.open_zip(source.path) as archive:
            if conda_format.original_filename(archive) == source.path.name:
                for part in conda_format.open_parts(archive):
                    yield from tar_headers(part)


def _are_ordinary(headers: list[tarfile.TarInfo]) -> bool:
    """Say whether each member can be written at its own path, through no link and over nothing."""
    files: set[str] = set()
    # These two ignore case, as some file systems do.
    folders: set[str] = set()
    non_folders: set[str] = set()
    for header in headers:
        if not _is_ordinary(header, files):
            return False
        path = header.name.casefold()
        if path in non_folders:
            return False
        folders.update(map(str, PurePosixPath(path).parents))
        if header.isdir():
            folders.add(path)
        else:
            non_folders.add(path)
        if header.isreg():
            files.add(header.name)
    return folders.isdisjoint(non_folders)


def _is_ordinary(header: tarfile.TarInfo, earlier_files: set[str]) -> bool:
    """Say whether a member is a file, folder or link that can be written, read and removed."""
    if not is_safe_entry_path(f"package/{header.name}"):
        return False
    if header.issym():
        return True
    if header.isdir():
        return header.mode & stat.S_IRWXU == stat.S_IRWXU
    if not header.mode & stat.S_IRUSR:
        return False
    if header.islnk():
        return header.linkname in earlier_files
    return header.isreg() and not header.issparse()


def _has_room(scratch: Path, headers: list[tarfile.TarInfo]) -> bool:
    """Say whether the whole package fits, along with a copy of the files that are kept."""
    size = sum(header.size for header in headers)
    return shutil.disk_usage(scratch).free > 2 * size


def _try_extract(path: Path, folder: Path) -> bool:
    """Unpack the whole package into `folder`, and say whether that worked.

    The package is known to be sound, so a failure is the file system's: it has no links, or a
    quota, or short paths. Taking only the wanted files may still work there.
    """
    from conda_package_handling import api  # type: ignore[import-untyped]

    try:
        api.extract(str(path.absolute()), str(folder))
    except (api.InvalidArchiveError, OSError, ValueError, OverflowError):
        remove(folder)
        return False
    return True


def _extracted_members(headers: list[tarfile.TarInfo], folder: Path) -> Iterator[ArchiveMember]:
    """Yield the files and links, with each file's content read from `folder`."""
    for header in headers:
        member = member_from_header(header, partial(_read_extracted_file, folder / header.name))
        if member:
            yield member


def _read_extracted_file(path: Path) -> Iterator[bytes]:
    """Yield a file's content, unless a link lies on the way to it."""
    if path.resolve() != path:
        raise BadArchive("it changed while it was being read")
    return LocalArchive(path).iter_chunks()
