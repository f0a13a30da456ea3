"""Hashes files on disk."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from libshim.model.progress import ProgressCallback

_CHUNK_BYTES = 1 << 20


def read_file_chunks(path: Path) -> Iterator[bytes]:
    """Yield a file's contents, a megabyte at a time."""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def sha256_of_file(path: Path, on_progress: ProgressCallback | None = None) -> str:
    """Return a file's SHA-256 in hex. `on_progress` is given the bytes read so far."""
    digest = hashlib.sha256()
    size = 0
    for chunk in read_file_chunks(path):
        digest.update(chunk)
        size += len(chunk)
        if on_progress:
            on_progress(size)
    return digest.hexdigest()
