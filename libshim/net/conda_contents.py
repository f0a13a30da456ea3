"""Which conda package holds a library. A channel's index lists no files, so a few likely packages
are looked into, each with a ranged read of some tens of kilobytes."""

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

MAX_RELEASES_INSPECTED = 8  # That are looked into, of one package.
_BLOCK_BYTES = 1 << 16
_MAX_READ_BYTES = 4 << 20  # A package that has not listed its files by then is given up on.
_LIBRARY_PATH = re.compile(r"lib/(lib[\w.+-]*\.so[\w.]*)|(?:Library/bin/)?([\w.+-]+\.dll)", re.I)


def guess_package_names(name: str) -> list[str]:
    """conda-forge's habits: `libpq`, `libgfortran4`, `zbar`, `xorg-libxext`, `xcb-util-cursor`."""
    stem = library_stem(name).lower().removeprefix("lib")
    bare = re.sub(r"[-_]?[\d.]+(_.*)?$", "", stem) or stem  # `pango-1.0`, `zlib1`.
    major = "".join(map(str, library_major_version(name)))
    names = [f"lib{stem}{major}", f"lib{stem}", stem, f"lib{bare}", bare, bare.replace("_", "-")]
    if stem.startswith("x"):
        names += [f"xorg-lib{stem}", stem.replace("xcb-", "xcb-util-")]
    project = re.split(r"[-_]", bare)[0]  # `libxcb-shm`, `libboost_regex`.
    return list(dict.fromkeys([*names, f"lib{project}", project]))


class CondaPackageContents:
    """What is learnt of a file is kept for good, since its hash names it."""

    def __init__(self, reader: IndexReader, cache: Path) -> None:
        self._reader, self._cache = reader, cache

    def list_libraries(self, file: IndexFile) -> list[str]:
        """Raises `IndexFailure`."""
        kept = self._cache / f"{file.sha256}.json"
        with suppress(OSError, ValueError):
            return list(json.loads(kept.read_bytes()))
        found = filter(None, map(_LIBRARY_PATH.fullmatch, self._fetch_paths(file)))
        names = sorted(match[1] or match[2] for match in found)
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self._cache.mkdir(parents=True, exist_ok=True, mode=0o700)
            kept.write_text(json.dumps(names))
        return names

    def find_newest_containing(
        self, name: str, files: Sequence[IndexFile], any_version: bool
    ) -> IndexFile | None:
        """The newest of one package's files, which are given oldest first, that has the library.

        A soname's version rises with its package's, so the releases are bisected.
        """
        releases = list({parse_version(file.version)[:3]: file for file in files}.values())
        low, high, best = 0, len(releases) - 1, None
        middle, stem = high, library_stem(name)
        for _ in range(MAX_RELEASES_INSPECTED if releases else 0):
            names = self.list_libraries(releases[middle])
            kin = [_soname_version(other) for other in names if library_stem(other) == stem]
            if name.lower() in map(str.lower, names) or (any_version and kin):
                best, low = releases[middle], middle + 1
            elif not kin and middle == len(releases) - 1:
                break
            elif kin and max(kin) > _soname_version(name):
                high = middle - 1
            else:
                low = middle + 1
            if low > high:
                break
            middle = (low + high + 1) // 2
        return best

    def _fetch_paths(self, file: IndexFile) -> list[str]:
        try:
            with io.BufferedReader(_HttpRangeFile(file, self._reader), _BLOCK_BYTES) as stream:
                return _read_package_paths(file.filename, stream)
        except IndexFailure:
            raise
        except Exception as error:  # Each of zip, zstd, bzip2, tar and JSON has its own.
            problem = f"has a `{file.filename}` that is not a sound conda package ({error})"
            raise IndexFailure(file.url, problem) from None


def _soname_version(name: str) -> tuple[int, ...]:
    return parse_version(name[len(library_stem(name)) :])


def _read_package_paths(filename: str, stream: IO[bytes]) -> list[str]:
    """Nothing, if its libraries are all links, which lead into another package."""
    paths = []
    for tar, member in stream_conda_info(filename, stream):
        if member.name == "info/paths.json":
            listed = json.load(tar.extractfile(member))["paths"]
            files = (path["_path"] for path in listed if path.get("path_type") != "softlink")
            return (
                [path["_path"] for path in listed]
                if any(map(_LIBRARY_PATH.fullmatch, files))
                else []
            )
        if member.name == "info/files":  # All that an older package has.
            paths = tar.extractfile(member).read().decode().replace("\\", "/").splitlines()
        elif paths and not member.name.startswith("info/"):
            break
    return paths


class _HttpRangeFile(io.RawIOBase):
    """A file on a server. It ends early, once too much of it has been read."""

    def __init__(self, file: IndexFile, reader: IndexReader) -> None:
        self._url, self._size, self._reader = file.url, file.size or 0, reader
        self._filename = file.filename
        self._position = self._bytes_read = 0
        self._full_body = b""  # From a server that knows no ranges.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end or self._bytes_read > _MAX_READ_BYTES:
            return 0

        def parse(response: requests.Response) -> bytes:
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
