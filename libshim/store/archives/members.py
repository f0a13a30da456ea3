"""An archive, and a member of one, whatever the format."""

import io
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from libshim.store.archives import limits


class ArchiveSource(Protocol):
    """An archive, which may still be arriving."""

    def iter_chunks(self) -> Iterator[bytes]:
        """Its bytes from the start, waiting for those that have not come yet."""

    def complete_file(self) -> Path:
        """The file, once all of it is there."""


@dataclass(frozen=True)
class LocalArchive:
    path: Path

    def iter_chunks(self) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            yield from read_chunks(file)

    def complete_file(self) -> Path:
        return self.path


@dataclass(frozen=True)
class ArchiveMember:
    path: str  # With forward slashes, and otherwise as the archive has it: it may lead anywhere.
    size: int
    link_target: str | None  # The path, from the archive's top, that a symbolic or hard link names.
    chunks: Callable[[], Iterator[bytes]]
    # It can be read from any thread while the archive is open. Otherwise it is now or never.
    is_random_access: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def read(self) -> bytes:
        limits.check_header_size(self.size)
        return b"".join(self.chunks())

    def read_text(self) -> str:
        return self.read().decode(errors="replace")


def normalize_member_path(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")


def resolve_link_target(path: str, target: str) -> str:
    """An absolute target counts from the archive's top."""
    return posixpath.normpath(
        posixpath.join(posixpath.dirname(path), normalize_member_path(target))
    ).lstrip("/")


def read_chunks(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, limits.CHUNK_BYTES), b"")


def open_chunks(chunks: Iterable[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkReader(chunks))


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
