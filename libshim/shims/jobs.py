"""Tells whether a job that started before the latest fix may still need an earlier generation."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import glob_sorted, real_path
from libshim.host.locks import is_locked
from libshim.host.mounts import MountTable
from libshim.shims import layout

# A job on another node that `libshim run` did not start leaves no sign, so one is assumed to last
# this long.
MAX_JOB_DAYS = 14
_SECONDS_PER_DAY = 86400


def mark_in_use_until_exit(generation: Path) -> None:
    """Mark a generation as in use for as long as this process lasts.

    The mark passes to the processes that take this one's place or descend from it. Nothing is
    written, so any account and any number of ranks can do this.
    """
    with suppress(OSError):
        descriptor = os.open(generation / layout.HOOK_SCRIPT, os.O_RDONLY)
        if sys.platform != "win32":
            import fcntl

            os.set_inheritable(descriptor, True)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


@contextmanager
def mark_in_use(generation: Path) -> Iterator[None]:
    """Mark a generation as in use during a block. No child inherits the descriptor."""
    with ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context((generation / layout.HOOK_SCRIPT).open("rb"))
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH)
        yield


def may_be_in_use(generation: Path, host: Host) -> bool:
    """Say whether a job, on this machine or another, may still need a generation."""
    return (
        _is_locked(generation)
        or _is_recent_on_shared_disk(generation, host)
        or _is_referenced_by_process(generation, host)
    )


def _is_locked(generation: Path) -> bool:
    """Say whether a process has marked a generation as in use."""
    path = generation / layout.HOOK_SCRIPT
    try:
        if sys.platform != "win32":
            return is_locked(path)
        path.rename(path)  # Windows refuses this while the file is open.
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _is_recent_on_shared_disk(generation: Path, host: Host) -> bool:
    """Say whether the latest fix is recent, and lies on a disk that other nodes see."""
    with suppress(OSError):
        age = time.time() - (generation.parent / layout.POINTER_FILE).stat().st_mtime
        is_recent = age < MAX_JOB_DAYS * _SECONDS_PER_DAY
        return is_recent and MountTable(host).find_mount(generation).is_shared
    return False


def _is_referenced_by_process(generation: Path, host: Host) -> bool:
    """Say whether a process on this machine has a generation among its variables or libraries."""
    name = os.fsencode(f"{real_path(generation)}/")
    for process in glob_sorted(host.root, "proc/[0-9]*"):
        with suppress(OSError):
            if any(name in (process / file).read_bytes() for file in ("environ", "maps")):
                return True
    return False
