"""One writer at a time for each target, with no lock file left inside it."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from libshim.host import Host
from libshim.host.locks import POLL_INTERVAL, call_once, file_lock
from libshim.model.progress import Progress


@contextmanager
def lock_target(target: Path, identity: str, host: Host, progress: Progress) -> Iterator[None]:
    """A file in the user's home holds across nodes. The target itself holds across accounts."""
    waiting = call_once(
        lambda: progress.note(f"Waiting for another libshim to finish with {target}")
    )
    with ExitStack() as held:
        with suppress(OSError):  # A container's home may be read-only.
            folder = host.data_directory / "locks"
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(file_lock(folder / f"{identity[:16]}.lock", waiting))
        if sys.platform != "win32" and os.access(target, os.W_OK):
            import fcntl

            descriptor = os.open(target, os.O_RDONLY)
            held.callback(os.close, descriptor)
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    waiting()
                    time.sleep(POLL_INTERVAL)
                    continue
                except OSError:  # Some network file systems cannot lock a folder.
                    pass
                break
        yield
