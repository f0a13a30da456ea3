"""Allows one writer at a time for each target, with no lock file left inside it."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from libshim.host import Host
from libshim.host.locks import POLL_INTERVAL, call_once, file_lock
from libshim.model.progress import Progress


@contextmanager
def lock_target(target: Path, identity: str, host: Host, progress: Progress) -> Iterator[None]:
    """Keep other libshims from changing a target during a block, and wait for any that is.

    There are two locks. A file in the user's home holds across nodes, and the target itself holds
    across accounts.
    """
    note_waiting = call_once(
        lambda: progress.note(f"Waiting for another libshim to finish with {target}")
    )
    with ExitStack() as locks:
        with suppress(OSError):  # A container's home may be read-only.
            folder = host.data_directory / "locks"
            folder.mkdir(parents=True, exist_ok=True)
            locks.enter_context(file_lock(folder / f"{identity[:16]}.lock", note_waiting))
        if sys.platform != "win32" and os.access(target, os.W_OK):
            descriptor = os.open(target, os.O_RDONLY)
            locks.callback(os.close, descriptor)
            _wait_for_lock(descriptor, note_waiting)
        yield


if sys.platform != "win32":

    def _wait_for_lock(descriptor: int, note_waiting: Callable[[], None]) -> None:
        """Lock an open file or folder once nobody else has it locked."""
        import fcntl

        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                note_waiting()
                time.sleep(POLL_INTERVAL)
            except OSError:  # Some network file systems cannot lock a folder.
                return
