"""Find which conda package holds a library.

A channel's index lists no files, so a few likely packages are looked into, each with a ranged read
of some tens of kilobytes.
"""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import requests
from conda_package_streaming.package_streaming import (  # type: ignore[import-untyped]
    stream_conda_info,
)

from libshim.model.names import library_major_version, library_stem
from libshim.model.versions import parse_version
from libshim.net.index_reader import IndexFailure, IndexReader, InvalidIndexResponse
from libshim.net.listing import IndexFile

MAX_RELEASES_INSPECTED = 8  # For each package.
_BLOCK_BYTES = 1 << 16
_MAX_READ_BYTES = 4 << 20  # A package that has not listed its files by then is given up on.
_LIBRARY_PATH = re.compile(r"lib/(\w[\w.+-]*\.so[\w.]*)|(?:Library/bin/)?([\w.+-]+\.dll)", re.I)


def guess_package_names(name: str) -> list[str]:
    """Return the names that a library's package may have, likeliest first.

    They follow conda-forge's habits: `libpq`, `libgfortran4`, `zbar`, `xorg-libxext` and
    `xcb-util-cursor`.
    """
    stem = library_stem(name).lower().removeprefix("lib")
    bare = re.sub(r"[-_]?[\d.]+(_.*)?$", "", stem) or stem  # `pango-1.0`, `zlib1`.
    major = "".join(map(str, library_major_version(name)))
    names = [f"lib{stem}{major}", f"lib{stem}", stem, f"lib{bare}", bare, bare.replace("_", "-")]
    if stem.startswith("x"):
        names += [f"xorg-lib{stem}", stem.replace("xcb-", "xcb-util-")]
    project = re.split(r"[-_]", bare)[0]  # `libxcb-shm`, `libboost_regex`.
    if not name.lower().startswith("lib") and "_" in bare and name.endswith(".so"):
        project = bare.rpartition("_")[2]  # Another program's module: `mod_spatialite`.
    return list(dict.fromkeys([*names, f"lib{project}", project]))


class CondaPackageContents:
    """List the libraries in a channel's packages.

    What is learnt of a file is kept for good, since its hash names it.
    """

    def __init__(self, reader: IndexReader, cache: Path) -> None:
        self._reader = reader
        self._cache = cache

    def list_libraries(self, file: IndexFile) -> list[str]:
        """Return the names of the libraries in a package. Raises `IndexFailure`."""
        cache_file = self._cache / f"{file.sha256}.json"
        with suppress(OSError, ValueError):
            return list(json.loads(cache_file.read_bytes()))
        names = _library_names(self._fetch_paths(file))
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._cache.mkdir(parents=True, exist_ok=True, mode=0o700)
            cache_file.write_text(json.dumps(names))
        return names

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
            names = self.list_libraries(releases[middle])
            versions = [_soname_version(other) for other in names if library_stem(other) == stem]
            if name.lower() in map(str.lower, names) or (any_version and versions):
                best = releases[middle]
                low = middle + 1
            elif not versions and middle == len(releases) - 1:
                break
            elif versions and max(versions) > _soname_version(name):
                high = middle - 1
            else:
                low = middle + 1
            if low > high:
                break
            middle = (low + high + 1) // 2
        return best

    def _fetch_paths(self, file: IndexFile) -> list[str]:
        """Return the paths that a package on a server lists."""
        try:
            with io.BufferedReader(_HttpRangeFile(file, self._reader), _BLOCK_BYTES) as stream:
                return _read_package_paths(file.filename, stream)
        except IndexFailure:
            raise
        except Exception as error:  # Each of zip, zstd, bzip2, tar and JSON has its own.
            problem = f"has a `{file.filename}` that is not a sound conda package ({error})"
            raise IndexFailure(file.url, problem) from None


def _library_names(paths: list[str]) -> list[str]:
    """Return the sorted file names of the paths that are libraries."""
    names = []
    for path in paths:
        match = _LIBRARY_PATH.fullmatch(path)
        if match:
            names.append(match[1] or match[2])
    return sorted(names)


def _soname_version(name: str) -> tuple[int, ...]:
    return parse_version(name[len(library_stem(name)) :])


def _read_package_paths(filename: str, stream: IO[bytes]) -> list[str]:
    """Return the paths that a package's metadata lists.

    Return none if its libraries are all links, which lead into another package.
    """
    paths = []
    for tar, member in stream_conda_info(filename, stream):
        if member.name == "info/paths.json":
            listed = json.load(tar.extractfile(member))["paths"]
            files = [item["_path"] for item in listed if item.get("path_type") != "softlink"]
            if not _library_names(files):
                return []
            return [item["_path"] for item in listed]
        if member.name == "info/files":  # All that an older package has.
            text = tar.extractfile(member).read().decode()
            paths = text.replace("\\", "/").splitlines()
        elif paths and not member.name.startswith("info/"):
            break
    return paths


class _HttpRangeFile(io.RawIOBase):
    """Read a file on a server by ranges. It ends early, once too much of it has been read."""

    def __init__(self, file: IndexFile, reader: IndexReader) -> None:
        self._url = file.url
        self._size = file.size or 0
        self._reader = reader
        self._filename = file.filename
        self._position = 0
        self._bytes_read = 0
        self._full_body = b""  # From a server that knows no ranges.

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

        def parse(response: requests.Response) -> bytes:
            """Return the range that was asked for, even from a server that sends everything."""
            if response.status_code == 206:
                return response.content
            if self._size > _MAX_READ_BYTES and not self._url.startswith("file:"):
                raise InvalidIndexResponse(
                    f"sends no parts of files, so `{self._filename}` cannot be looked into"
                )
            self._full_body = response.content
            return self._full_body[start:end]

        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        data = self._full_body[start:end] or self._reader.read(self._url, parse, headers=headers)
        if data is None:
            raise IndexFailure(self._url, f"answered 404 Not Found for `{self._filename}`")
        buffer[: len(data)] = data
        self._position += len(data)
        self._bytes_read += len(data)
        return len(data)
