"""The limits on memory and on processes that a login node sets, and how to work within them."""

import os
import re
import sys
import threading
from typing import NamedTuple

from libshim.model.errors import LibshimError

_M_ARENA_MAX = -8  # For glibc's `mallopt`.
_THREAD_STACK_BYTES = 1 << 20  # The default is 8 MB.
_MOST_PROCESSES_WHEN_LIMITED = 4096  # Linux itself sets a higher limit for every account.
_RATTLER_THREAD_VARIABLES = ("TOKIO_WORKER_THREADS", "RAYON_NUM_THREADS")
_RATTLER_THREADS = 2  # It would start two for each core, and a login node has a hundred cores.
_RATTLER_MOST_THREADS = 12  # With those that it starts on demand, and ours that answer it.
_RATTLER_SPARE_BYTES = 24 << 20

# How Python, the loader, a shell, C++, Rust, apt and OpenBLAS say that they were refused.
_NO_THREAD = re.compile(
    r"can't start new thread|Resource temporarily unavailable|pthread_create failed|Cannot fork"
)
_NO_MEMORY = re.compile(
    r"MemoryError|[Cc]annot allocate memory|Unable to allocate|[Oo]ut of memory|bad_alloc"
    r"|failed to map segment|cannot map zero-fill pages|[Mm]emory allocation .{0,40}failed"
)


class _Limit(NamedTuple):
    """One limit that is set, as `ulimit` shows it."""

    flag: str
    value: int


def shrink_threads_if_limited() -> None:
    """Make this process's threads few and small, if its memory or its processes are limited.

    glibc reserves 64 MB for each thread's heap, which counts against `ulimit -v` though it is never
    used. The variables are not put in `os.environ`, so a user's command does not get them.
    """
    if not (_list_memory_limits() or _list_process_limits()):
        return
    for name in _RATTLER_THREAD_VARIABLES:
        os.putenv(name, os.environ.get(name, str(_RATTLER_THREADS)))
    if not _list_memory_limits():
        return
    import ctypes

    threading.stack_size(_THREAD_STACK_BYTES)
    os.putenv("RUST_MIN_STACK", str(_THREAD_STACK_BYTES))
    os.putenv("MALLOC_ARENA_MAX", "1")  # For the child that installs conda packages.
    if set_malloc_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_malloc_option(_M_ARENA_MAX, 1)


def require_room_for_rattler() -> None:
    """Raise `MemoryError` or `RuntimeError` unless py-rattler's threads are likely to have room.

    Where it cannot start one it waits for ever, and where it cannot allocate it aborts.
    """
    if not (_list_memory_limits() or _list_process_limits()):
        return
    release = threading.Event()
    threads = []
    try:
        for _ in range(_RATTLER_MOST_THREADS):
            thread = threading.Thread(target=release.wait, daemon=True)
            thread.start()
            threads.append(thread)
        bytes(_RATTLER_SPARE_BYTES)
    finally:
        release.set()
        for thread in threads:
            thread.join()


def explain_exhaustion(failure: BaseException | str) -> LibshimError | None:
    """Return the error for an exception, or a child's output, that shows a limit was reached."""
    text = failure if isinstance(failure, str) else f"{type(failure).__name__}: {failure}"
    if _NO_THREAD.search(text):  # A thread counts as a process, and its stack as memory.
        limits = [*_list_memory_limits(), *_list_process_limits()]
        message = "there is no room for another process or thread"
    elif _NO_MEMORY.search(text):
        limits = _list_memory_limits()
        message = "there is not enough memory for this"
    else:
        return None
    # With no `ulimit`, a container or the machine itself may have refused.
    if not limits and not isinstance(failure, MemoryError | RuntimeError):
        return None
    settings = [f"`ulimit {limit.flag}` is {limit.value}" for limit in limits]
    return LibshimError(
        "system-error",
        message,
        cause=", and ".join(settings) or None,
        hint="nothing is left half done. Run the command where the limits are higher, such as in "
        "an interactive job on a cluster. A fix that is made there also works here.",
    )


def raise_if_exhausted(failure: BaseException | str) -> None:
    """Raise the error for a limit that was reached, so that no file or server gets the blame."""
    if error := explain_exhaustion(failure):
        raise error from None


def _list_memory_limits() -> list[_Limit]:
    """Return the limits on this process's address space and on its data, in kilobytes."""
    limits = [*_read_limit("-v", "RLIMIT_AS"), *_read_limit("-d", "RLIMIT_DATA")]
    return [_Limit(limit.flag, limit.value >> 10) for limit in limits]


def _list_process_limits() -> list[_Limit]:
    limits = _read_limit("-u", "RLIMIT_NPROC")
    return [limit for limit in limits if limit.value <= _MOST_PROCESSES_WHEN_LIMITED]


def _read_limit(flag: str, name: str) -> list[_Limit]:
    """Return one limit, or none if it is not set."""
    if sys.platform != "linux":
        return []
    import resource

    value, _ = resource.getrlimit(getattr(resource, name))
    return [] if value == resource.RLIM_INFINITY else [_Limit(flag, value)]
