"""Find which conda package holds a library.

A channel's index lists no files, so a few likely packages are looked into, each with a ranged read
of some tens of kilobytes. From a server that knows no ranges, a package has to be read through.
"""

import io
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import msgspec
import requests
from conda_package_streaming.package_streaming import (  # type: ignore[import-untyped]
    stream_conda_info,
)

from libshim.model.errors import describe_os_error
from libshim.model.formatting import format_size
from libshim.model.names import library_stem
from libshim.model.progress import Progress
from libshim.model.versions import parse_version
from libshim.net.index_reader import IndexFailure, IndexReader, InvalidIndexResponse
from libshim.net.listing import IndexFile
from libshim.net.parallel import start_in_threads
from libshim.net.session import file_url_to_path

MAX_RELEASES_INSPECTED = 8  # For each package.
_BLOCK_BYTES = 1 << 16
_MAX_READ_BYTES = 4 << 20  # A package that has not listed its files by then is given up on.
_MAX_UNRANGED_BYTES = 500_000_000  # It is read before the user has agreed to any download.
_LIBRARY_PATH = re.compile(r"lib/(\w[\w.+-]*\.so[\w.]*)|(?:Library/bin/)?([\w.+-]+\.dll)", re.I)
_RUNTIME_PATH = re.compile(r"(Library/)?(share|etc|libexec|ssl|lib/[^/]+)/")
# What is there for people, shells and compilers, and translations.
_UNUSED_PATH = re.compile(
    r"share/(man|doc|info|gtk-doc|licenses|locale|gettext|bash-completion|zsh|fish)/"
    r"|share/(aclocal|cmake|pkgconfig|gir-1.0|vala|gdb)/|lib/(cmake|pkgconfig)/|etc/conda/"
)


class PackageListing(msgspec.Struct, frozen=True):
    """What a package's metadata says of its files."""

    libraries: tuple[str, ...] = ()  # Their names, with those of the links to them.
    has_only_links: bool = False  # Its libraries lead into another package.
    has_prefix_compiled_in: bool = False  # A library names the folder that it was built in.
    has_runtime_files: bool = False  # Data, configuration or plugins.


class _PathRecord(msgspec.Struct):
    """The fields that we use of an item in `info/paths.json`."""

    path: str = msgspec.field(name="_path")
    path_type: str | None = None
    prefix_placeholder: str | None = None


class _PathsFile(msgspec.Struct):
    paths: list[_PathRecord]


class CondaPackageContents:
    """List what a channel's packages hold.

    What is learnt of a file is kept for good, since its hash names it.
    """

    def __init__(self, reader: IndexReader, cache: Path, progress: Progress) -> None:
        self._reader = reader
        self._cache = cache
        self._progress = progress

    def read_listing(self, file: IndexFile) -> PackageListing:
        """Return what a package holds. Raises `IndexFailure`."""
        cache_file = self._cache / f"{file.sha256}.files.json"
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(cache_file.read_bytes(), type=PackageListing)
        listing = _summarize(self._fetch_paths(file))
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._cache.mkdir(parents=True, exist_ok=True, mode=0o700)
            cache_file.write_bytes(msgspec.json.encode(listing))
        return listing

    def read_listings(self, files: Mapping[str, IndexFile]) -> dict[str, PackageListing]:
        """Return the listings of several packages by name, read side by side."""
        futures = start_in_threads(partial(self.read_listing, file) for file in files.values())
        return {name: future.result() for name, future in zip(files, futures, strict=True)}

    def find_newest_containing(
        self, name: str, files: Sequence[IndexFile], any_version: bool
    ) -> IndexFile | None:
        """Return the newest of one package's files that has the library.

        `files` are given oldest first. A soname's version rises with its package's, so the
        releases are bisected.
        """
        file_by_release = {parse_version(file.version)[:3]: file for file in files}
        releases = list(file_by_release.values())
        if not releases:
            return None
        stem = library_stem(name)
        best = None
        low = 0
        high = len(releases) - 1
        middle = high
        for _ in range(MAX_RELEASES_INSPECTED):
            names = self.read_listing(releases[middle]).libraries
            versions = [_soname_version(other) for other in names if library_stem(other) == stem]
            has_dropped_version = versions == [()] and middle == len(releases) - 1
            if name.lower() in map(str.lower, names) or (any_version and versions):
                best = releases[middle]
                low = middle + 1
            elif not versions and middle == len(releases) - 1:
                break
            elif has_dropped_version or (versions and max(versions) > _soname_version(name)):
                high = middle - 1
            else:
                low = middle + 1
            if low > high:
                break
            middle = (low + high + 1) // 2
        return best

    def _fetch_paths(self, file: IndexFile) -> list[_PathRecord]:
        """Return the paths that a package on a server lists."""
        try:
            with self._open(file) as stream:
                return _read_package_paths(file.filename, stream)
        except IndexFailure:
            raise
        except Exception as error:  # Each of zip, zstd, bzip2, tar and JSON has its own.
            problem = f"has a `{file.filename}` that is not a sound conda package ({error})"
            raise IndexFailure(file.url, problem) from None

    def _open(self, file: IndexFile) -> IO[bytes]:
        """Open a package where it lies, on this machine or on a server."""
        if not file.is_local:
            remote_file = _HttpRangeFile(file, self._reader, self._progress)
            return io.BufferedReader(remote_file, _BLOCK_BYTES)
        try:
            return file_url_to_path(file.url).open("rb")
        except OSError as error:
            raise IndexFailure(file.url, f"cannot be read ({describe_os_error(error)})") from None


def _summarize(records: Sequence[_PathRecord]) -> PackageListing:
    """Return the listing of a package with these files."""
    libraries = {}
    for record in records:
        if match := _LIBRARY_PATH.fullmatch(record.path):
            libraries[match[1] or match[2]] = record
    files = [record for record in libraries.values() if record.path_type != "softlink"]
    return PackageListing(
        libraries=tuple(sorted(libraries)),
        has_only_links=bool(libraries) and not files,
        has_prefix_compiled_in=any(record.prefix_placeholder for record in files),
        has_runtime_files=any(_is_runtime_file(record.path) for record in records),
    )


def _is_runtime_file(path: str) -> bool:
    is_unused = _UNUSED_PATH.match(path.removeprefix("Library/"))
    return bool(_RUNTIME_PATH.match(path)) and not is_unused


def _soname_version(name: str) -> tuple[int, ...]:
    return parse_version(name[len(library_stem(name)) :])


def _read_package_paths(filename: str, stream: IO[bytes]) -> list[_PathRecord]:
    """Return the paths that a package's metadata lists."""
    records = []
    for tar, member in stream_conda_info(filename, stream):
        if member.name == "info/paths.json":
            return msgspec.json.decode(tar.extractfile(member).read(), type=_PathsFile).paths
        if member.name == "info/files":  # All that an older package has.
            text = tar.extractfile(member).read().decode()
            records = [_PathRecord(path) for path in text.replace("\\", "/").splitlines()]
        elif records and not member.name.startswith("info/"):
            break
    return records


class _HttpRangeFile(io.RawIOBase):
    """Read a file on a server by ranges. It ends early, once too much of it has been read."""

    def __init__(self, file: IndexFile, reader: IndexReader, progress: Progress) -> None:
        self._url = file.url
        self._size = file.size or 0
        self._reader = reader
        self._progress = progress
        self._filename = file.filename
        self._position = 0
        self._bytes_read = 0
        # What a server that knows no ranges has sent.
        self._copy = SpooledTemporaryFile(_MAX_READ_BYTES)  # noqa: SIM115 (`close` closes it)
        self._has_copy = False

    def close(self) -> None:
        self._copy.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` with one request, and return how many bytes came."""
        start = self._position
        end = min(start + len(buffer), self._size)
        if start >= end or self._bytes_read > _MAX_READ_BYTES:
            return 0
        data = b"" if self._has_copy else self._request_range(start, end)
        if self._has_copy:
            self._copy.seek(start)
            data = self._copy.read(end - start)
        buffer[: len(data)] = data
        self._position += len(data)
        self._bytes_read += len(data)
        return len(data)

    def _request_range(self, start: int, end: int) -> bytes:
        """Return a range of the file. If the server sends it all, copy that and return nothing."""

        def parse(response: requests.Response) -> bytes:
            if response.status_code == 206:
                return response.content
            self._copy_body(response)
            return b""

        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        data = self._reader.read(self._url, parse, headers=headers)
        if data is None:
            raise IndexFailure(self._url, f"answered 404 Not Found for `{self._filename}`")
        return data

    def _copy_body(self, response: requests.Response) -> None:
        """Keep as much of a package as it takes to list its files.

        A `.tar.bz2` begins with its list. A `.conda` is a zip file, which is read from its end.
        """
        size = self._size
        if not self._filename.endswith(".conda"):
            size = min(size, _MAX_READ_BYTES)
        if size > _MAX_UNRANGED_BYTES:
            raise InvalidIndexResponse(
                f"sends no parts of files, and `{self._filename}` ({format_size(size)}) "
                "is too large to read through for its list of files"
            )
        if size > _MAX_READ_BYTES:
            self._progress.note(
                f"Reading through `{self._filename}` ({format_size(size)}), "
                "since the mirror sends no parts of files"
            )
        self._copy.seek(0)  # An earlier try may have broken off.
        for chunk in response.iter_content(_BLOCK_BYTES):
            try:
                self._copy.write(chunk)
            except OSError as error:
                problem = f"sent a `{self._filename}` that cannot be kept"
                raise InvalidIndexResponse(f"{problem} ({describe_os_error(error)})") from None
            if self._copy.tell() >= size:
                break
        self._has_copy = True
