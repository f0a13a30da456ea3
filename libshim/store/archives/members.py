"""Describe an archive, and a member of one, whatever the format."""

import io
import posixpath
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from libshim.store.archives import limits


class Readable(Protocol):
    """Anything that gives bytes in order, as a binary file does."""

    def read(self, size: int, /) -> bytes:
        """Return the next `size` bytes, or fewer at the end."""


class ArchiveSource(Protocol):
    """The bytes of an archive, which may still be arriving."""

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield its bytes from the start, waiting for those that have not come yet."""

    def complete_file(self) -> Path:
        """Return the file, once all of it is there."""


@dataclass(frozen=True)
class LocalArchive:
    """An archive that is on disk."""

    path: Path

    def iter_chunks(self) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            yield from read_chunks(file)

    def complete_file(self) -> Path:
        return self.path


@dataclass(frozen=True)
class ArchiveMember:
    """A file or a link in an archive."""

    path: str  # With forward slashes, and otherwise as the archive has it: it may lead anywhere.
    size: int
    link_target: str | None  # The path, from the archive's top, that a symbolic or hard link names.
    chunks: Callable[[], Iterator[bytes]]
    # It can be read from any thread while the archive is open. Otherwise it is now or never.
    is_random_access: bool = False

    @classmethod
    def link(cls, path: str, target: str) -> "ArchiveMember":
        """Return a member that is a link, and has no content."""
        return cls(path, 0, target, lambda: iter(()))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    def read(self) -> bytes:
        """Return the whole content, which must be small."""
        limits.check_header_size(self.size)
        return b"".join(self.chunks())

    def read_text(self) -> str:
        return self.read().decode(errors="replace")


def normalize_member_path(path: str) -> str:
    """Return the path with forward slashes and no leading `./`."""
    return path.replace("\\", "/").removeprefix("./")


def resolve_link_target(path: str, target: str) -> str:
    """Return the path, from the archive's top, that the symbolic link at `path` names.

    An absolute target counts from the archive's top.
    """
    joined = posixpath.join(posixpath.dirname(path), normalize_member_path(target))
    return posixpath.normpath(joined).lstrip("/")


def read_chunks(file: Any) -> Iterator[bytes]:
    """Yield the rest of a file, a chunk at a time."""
    return iter(partial(file.read, limits.CHUNK_BYTES), b"")


def open_chunks(chunks: Iterable[bytes]) -> io.BufferedReader:
    """Return a file that reads from `chunks`."""
    return io.BufferedReader(_ChunkReader(chunks))


class _ChunkReader(io.RawIOBase):
    """A raw file that reads from chunks of bytes."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the current chunk, and return how many bytes it was given."""
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size
