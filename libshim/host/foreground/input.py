"""Gives every run of the command the same input, or says why it cannot."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

if sys.platform != "win32":
    from libshim.host.foreground.inherited import InheritedPipes, readable_descriptors
    from libshim.host.foreground.replay import StdinReplay


class CommandInput:
    """Standard input, and the other readable descriptors that the command inherits."""

    def __init__(self, *, is_idle: bool) -> None:
        self._offsets: dict[int, int] = {}
        is_stream = False
        if _has_standard_input():
            self._save_offset(0)
            is_stream = _is_stream(0)
        self._is_repeatable = is_idle or not is_stream
        if sys.platform != "win32":
            for descriptor in readable_descriptors():
                self._save_offset(descriptor)
            self._pipes = InheritedPipes()
            self._replay: StdinReplay | None = None
            if is_stream:
                with suppress(OSError):
                    self._replay = StdinReplay()
                    self._is_repeatable = True

    def _save_offset(self, descriptor: int) -> None:
        """Remember a descriptor's position, if it is a file that can be rewound."""
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode) or stat.S_ISBLK(mode):
                self._offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)

    def rewind(self) -> None:
        """Put each file back to where the first run found it."""
        for descriptor, offset in self._offsets.items():
            os.lseek(descriptor, offset, os.SEEK_SET)

    def connect(self) -> AbstractContextManager[int | None]:
        """Return a context that yields the standard input of one run, as `Popen` takes it."""
        if sys.platform != "win32" and self._replay:
            return self._replay.connect()
        return nullcontext()

    def rerun_obstacle(self, words: Sequence[str]) -> str | None:
        """Return a clause that says why another run could not get the same input, or None."""
        if not self._is_repeatable:
            return "its input is a pipe, which cannot be read twice"
        obstacle = None
        if sys.platform != "win32":
            obstacle = self._pipes.rerun_obstacle(words)
            if self._replay and self._replay.obstacle:
                obstacle = self._replay.obstacle
        return obstacle

    def close(self) -> None:
        """Discard the copy of what the command read from a pipe."""
        if sys.platform != "win32" and self._replay:
            self._replay.close()


def _has_standard_input() -> bool:
    """Say whether descriptor 0 is inherited. After `<&-`, it may be a file of libshim's own."""
    try:
        os.fstat(0)
    except OSError:
        return False
    return sys.platform == "win32" or os.get_inheritable(0)


def _is_stream(descriptor: int) -> bool:
    """Say whether a descriptor is a pipe or a socket."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
