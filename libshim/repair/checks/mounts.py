"""Checks that a plan puts no library on a file system that forbids running it."""

from pathlib import Path

from libshim.host.mounts import MountTable
from libshim.model.errors import LibshimError
from libshim.model.plan import Candidate, Plan
from libshim.repair.target_state import TargetState
from libshim.shims.placement import Placement


def require_executable_mounts(plan: Plan, target_state: TargetState, place: Placement) -> None:
    """Raise `LibshimError` if a copy would lie on a `noexec` mount. A link to elsewhere may."""
    mounts = MountTable(target_state.request.host)
    links: list[Candidate] = []
    for consumer_plan in plan.consumer_plans:
        links += consumer_plan.links.values()
    needs_copying = any(not mounts.find_mount(link.file).can_execute for link in links)
    if needs_copying or any(plan.choices_with_form("download")):
        hint = "set `LIBSHIM_STORE` to a folder on another disk."
        _require_executable(target_state.store.directory, mounts, hint)
    if links and target_state.options.link_mode in ("copy", "hardlink"):
        _require_executable(place.root, mounts, "run it again with `--link-mode auto`.")


def _require_executable(folder: Path, mounts: MountTable, hint: str) -> None:
    """Raise `LibshimError` if a folder is on a `noexec` mount."""
    mount = mounts.find_mount(folder)
    if not mount.can_execute:
        message = f"no library can be loaded from `{folder}`"
        cause = f"`{mount.point}` is mounted `noexec`"
        raise LibshimError("unusable-path", message, cause=cause, hint=hint)
