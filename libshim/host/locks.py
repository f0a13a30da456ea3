"""Locks that the system releases when their holder dies.

filelock does not serve a group: it refuses another account's lock file in a sticky folder.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from libshim.host.disk import set_mode, unique_path

POLL_INTERVAL = 0.05  # Seconds between tries.


@contextmanager
def file_lock(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold an exclusive lock on a file during the block, and create the file if it is absent.

    `waiting` is called again and again while another holds the lock, and may raise.
    """
    _create_lock_file(path)
    with path.open("r+b") as file:
        while not _try_lock(file.fileno()):
            waiting()
            time.sleep(POLL_INTERVAL)
        try:
            yield
        finally:
            _unlock(file.fileno())


def call_once(action: Callable[[], None]) -> Callable[[], None]:
    """Return a function that calls `action` the first time, and does nothing after that."""
    was_called = threading.Event()

    def call_if_first() -> None:
        if not was_called.is_set():
            was_called.set()
            action()

    return call_if_first


def is_locked(path: Path) -> bool:
    """Say whether anyone holds a lock. A file that this account cannot open counts as locked."""
    try:
        with path.open("r+b") as file:
            if not _try_lock(file.fileno()):
                return True
            _unlock(file.fileno())
            return False
    except FileNotFoundError:
        return False
    except PermissionError:
        return True


def _create_lock_file(path: Path) -> None:
    """Create a lock file, if it is absent, that all who may write to its folder may write to.

    NFS locks a file only for those who may write to it.
    """
    if path.exists():
        return
    if sys.platform == "win32":
        path.touch()
        return
    scratch = unique_path(path.parent)
    scratch.touch()
    mode = path.parent.stat().st_mode & 0o666
    try:
        set_mode(scratch, mode)
        os.link(scratch, path)
    except FileExistsError:
        pass
    except OSError:  # No hard links here.
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            set_mode(path, mode)
    finally:
        scratch.unlink(missing_ok=True)


if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int) -> bool:
        """Take the lock without waiting, and say whether that worked."""
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            if error.errno and not isinstance(error, PermissionError):  # Wine sets no number.
                raise
            return False
        return True

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(descriptor: int) -> bool:
        """Take the lock without waiting, and say whether that worked."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:  # Lustre mounted with `noflock`, or NFS with no lock daemon.
            raise OSError(f"its file system cannot lock files ({error.strerror})") from None
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
