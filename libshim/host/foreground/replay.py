"""Feeds a piped standard input to the command, and keeps what it read for the next run.

Input is only peeked at until the command has read it. What the command leaves is still there for
the next reader, such as the `while read` loop that started libshim.
"""

import fcntl
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO

from libshim.host.foreground import linux
from libshim.host.foreground.threads import run_in_thread

assert sys.platform != "win32"

SPOOL_LIMIT = 10**9
_CHUNK_SIZE = 64 << 10


class StdinReplay:
    """A piped standard input that every run of the command can read from its start."""

    def __init__(self) -> None:
        """Raise `OSError` if standard input cannot be peeked at."""
        linux.peek(0)
        self.obstacle: str | None = None
        self._spool: IO[bytes] | None = None
        self._size = 0

    @contextmanager
    def connect(self) -> Iterator[int]:
        """Yield a pipe that gives what earlier runs read, and then the rest of the input."""
        reader, writer = os.pipe()
        try:
            with run_in_thread(partial(self._feed, writer)):
                yield reader
        finally:
            os.close(reader)

    def close(self) -> None:
        """Discard the spool, which is the copy of what the command has read."""
        if self._spool:
            self._spool.close()
            self._spool = None

    def _feed(self, pipe: int, stop: int) -> None:
        """Write the spool and then new input to the command's pipe, and close the pipe."""
        try:
            with suppress(OSError):  # A connection that is reset has ended.
                self._feed_spool(pipe, stop)
                self._feed_new_input(pipe, stop)
        finally:
            os.close(pipe)

    def _feed_spool(self, pipe: int, stop: int) -> None:
        """Write what earlier runs have read to the command's pipe."""
        offset = 0
        while self._spool and offset < self._size and not linux.wait([stop], timeout=0):
            piece = os.pread(self._spool.fileno(), _CHUNK_SIZE, offset)
            offset += _write_and_wait_for_read(piece, pipe, stop)

    def _feed_new_input(self, pipe: int, stop: int) -> None:
        """Offer standard input to the command, and consume and spool only what it reads."""
        while not linux.wait([stop], timeout=0):
            piece = linux.peek(0)
            if piece is None:
                linux.wait([0, stop])
                continue
            if not piece:
                return
            size = _write_and_wait_for_read(piece, pipe, stop)
            if size and linux.wait([0], timeout=0):  # Another reader may have emptied it.
                os.read(0, size)
            self._append_to_spool(piece[:size])

    def _append_to_spool(self, piece: bytes) -> None:
        """Add to the spool, or give the spool up if there is no room."""
        if self.obstacle or not piece:
            return
        self._size += len(piece)
        if self._size > SPOOL_LIMIT:
            self.obstacle = "it read more than 1 GB from a pipe"
            self.close()
            return
        try:
            if not self._spool:
                self._spool = tempfile.TemporaryFile(prefix="libshim-", buffering=0)  # noqa: SIM115
            while piece:
                written = self._spool.write(piece)
                piece = piece[written:]
        except OSError:
            self.obstacle = "there was no room for a copy of what it read from a pipe"
            self.close()


def _write_and_wait_for_read(piece: bytes, pipe: int, stop: int) -> int:
    """Write to the command's pipe, and return how many bytes it read before `stop`."""
    for start in range(0, len(piece), mmap.PAGESIZE):
        end = start + os.write(pipe, piece[start : start + mmap.PAGESIZE])
        while linux.count_unread(pipe):
            # A pipe of one page is writable only when it is empty. The command may enlarge it.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, mmap.PAGESIZE)
            if stop in linux.wait([stop], writable=[pipe]):
                return end - linux.count_unread(pipe)
    return len(piece)
