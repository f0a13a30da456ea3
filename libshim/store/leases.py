"""Keeps `prune` away while the store is in use.

Whoever uses the store holds a lease, which is a lock on a file of its own. Leases are handed out
behind a gate, and `prune` works only while it holds the gate and finds no lease held. This is a
readers-writer lock made of exclusive ones, which are all that Python offers on Windows.
"""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from libshim.host.disk import SCRATCH_PREFIX, remove, unique_path
from libshim.host.locks import POLL_INTERVAL, file_lock, is_locked
from libshim.model.errors import LibshimError
from libshim.store import files
from libshim.store.layout import StoreLayout

_GATE_LOCK_NAME = "gate.lock"
_LEASE_PREFIX = "lease-"


@contextmanager
def acquire_lease(layout: StoreLayout) -> Iterator[None]:
    """Hold a lease for the length of the block, after waiting for any running `prune`."""
    path = unique_path(layout.work_folder, _LEASE_PREFIX)
    with ExitStack() as cleanup:
        cleanup.callback(remove, path)
        with file_lock(layout.work_folder / _GATE_LOCK_NAME):
            cleanup.enter_context(file_lock(path))
        yield


@contextmanager
def lock_exclusively(layout: StoreLayout, seconds: float) -> Iterator[None]:
    """Hold the gate while no lease is held. Raise if that takes more than `seconds`."""
    deadline = time.monotonic() + seconds
    while True:
        with file_lock(layout.work_folder / _GATE_LOCK_NAME):
            if not _is_any_lease_held(layout):
                yield
                return
        if time.monotonic() > deadline:
            raise LibshimError(
                "store-busy",
                f"nothing was removed, because a `libshim fix` is using `{layout.root}`",
                hint="run `libshim store prune` again when it has finished.",
            )
        time.sleep(4 * POLL_INTERVAL)


def _is_any_lease_held(layout: StoreLayout) -> bool:
    """Say whether some process is using the store. The caller holds the gate."""
    for path in files.list_folder(layout.work_folder):
        if path.name.startswith(_LEASE_PREFIX) and is_locked(path):
            return True
    return False


def is_work_file(name: str) -> bool:
    """Say whether a name in `work/` is that of a lock, a lease or a partial download.

    The gate does not count, because it is never removed.
    """
    is_named_by_hash = re.search(r"[0-9a-f]{20}\.(lock|\d+\.part)$", name)
    return bool(is_named_by_hash) or name.startswith((_LEASE_PREFIX, SCRATCH_PREFIX))
