"""Finds the input that the command inherits on other descriptors, as with `3<file` or `<(...)`."""

import fcntl
import os
import re
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress

from libshim.host.foreground import linux

assert sys.platform != "win32"


def readable_descriptors() -> list[int]:
    """Return the inherited descriptors above standard error that can be read."""
    readable = []
    for descriptor, mode in _access_modes().items():
        if descriptor > 2 and mode != os.O_WRONLY:
            readable.append(descriptor)
    return readable


def _access_modes() -> dict[int, int]:
    """Return the access mode of each descriptor that a child inherits."""
    modes = {}
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # The listing's own descriptor is closed by now.
                if os.get_inheritable(descriptor):
                    modes[descriptor] = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return modes


class InheritedPipes:
    """The read-only pipes, with what each held before the first run."""

    def __init__(self) -> None:
        self._first_bytes: dict[int, bytes | None] = {}
        for descriptor in readable_descriptors():
            is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
            if is_pipe and not _has_writing_end(descriptor):
                self._first_bytes[descriptor] = _try_peek(descriptor)

    def rerun_obstacle(self, words: Sequence[str]) -> str | None:
        """Return a clause that names a pipe which the command has used up, or None."""
        for descriptor in self._first_bytes:
            is_named = re.search(rf"/(dev|proc/self)/fd/{descriptor}\b", " ".join(words))
            if is_named or self._was_read(descriptor):
                return f"it read from the pipe `/dev/fd/{descriptor}`"
        return None

    def _was_read(self, descriptor: int) -> bool:
        """Say whether a pipe has lost its first bytes, or was idle and is now at its end."""
        before = self._first_bytes[descriptor]
        now = _try_peek(descriptor)
        if before is None:
            return now == b""
        return now is None or not now.startswith(before)


def _has_writing_end(pipe: int) -> bool:
    """Say whether both ends of a pipe are inherited, as those of make's jobserver are."""
    for descriptor, mode in _access_modes().items():
        if mode != os.O_RDONLY and os.path.sameopenfile(descriptor, pipe):
            return True
    return False


def _try_peek(descriptor: int) -> bytes | None:
    """Return the next bytes of a pipe, or None if it is idle or cannot be peeked at."""
    try:
        return linux.peek(descriptor)
    except OSError:
        return None
