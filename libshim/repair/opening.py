"""Opens a target for a fix: takes its lock, and then reads its state."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from libshim.formats.configuration import Settings
from libshim.host.folders import real_path
from libshim.model.errors import InputError
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.repair.mode import RepairMode
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state
from libshim.shims.locking import lock_target
from libshim.shims.placement import TRIAL_VARIABLE, compute_target_id
from libshim.store import Store


@contextmanager
def open_target(request: Request, mode: RepairMode) -> Iterator[TargetState]:
    """Read a target's state for a fix. Unless it is a dry run, hold its lock during the block."""
    if mode.dry_run:
        yield read_target_state(request)
        return
    request = without_trial(request)
    target = request.locate()
    with lock_target_and_store(request, target, mode.progress):
        yield read_target_state(request, target)


def without_trial(request: Request) -> Request:
    """Return the request for a fix that is meant to last, even if a watched command makes it."""
    variables = dict(request.host.variables)
    variables.pop(TRIAL_VARIABLE, None)
    return replace(request, host=replace(request.host, variables=variables))


@contextmanager
def lock_target_and_store(request: Request, target: Target, progress: Progress) -> Iterator[None]:
    """Keep any other libshim from changing the target, or pruning the store, during a block."""
    if request.host.system != target.platform.system:
        raise InputError(
            "unsupported-platform",
            f"`{target.path}` is for {target.platform.system.title()}, and can be fixed only there",
            hint="run `libshim fix` on that system. `libshim check` works from here.",
        )
    store = Store(real_path(Settings.read(request.host).store))
    with (
        lock_target(target.path, compute_target_id(target), request.host, progress),
        store.in_use(),
    ):
        yield
