"""Where a target's shim goes: inside the environment, or on the user's side if it is read-only."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import real_path
from libshim.loader.glibc import DYNAMIC_STRING_TOKEN
from libshim.model.target import Target
from libshim.shims import layout
from libshim.shims.pointer import find_current_or_newest_generation, generation_in_use

SHIM_FOLDER_NAME = ".libshim"  # The root of a shim that lies in its environment.
TRIAL_VARIABLE = "LIBSHIM_TRIAL"  # Holds the ID of the trial that a process follows.


@dataclass(frozen=True)
class Placement:
    target: Target
    root: Path
    hook_folder: Path | None  # None where no import hook can be installed.
    is_in_environment: bool
    trial_pointer_name: str | None = (
        None  # The name of the pointer of a fix on trial. See `staging`.
    )

    @property
    def pointer_name(self) -> str:
        """The one that is read."""
        if self.trial_pointer_name and os.path.exists(self.root / self.trial_pointer_name):
            return self.trial_pointer_name
        return layout.POINTER_FILE

    @property
    def hook_name(self) -> str:
        """A user's and an administrator's are imported by one process, so their names differ."""
        digits = compute_target_id(self.target)
        return f"_libshim_{digits[:8] if self.is_in_environment else digits[-8:]}"

    def current_generation(self) -> Path | None:
        """The one in use."""
        return generation_in_use(self.root, self.pointer_name)

    def to_recorded_path(self, path: Path) -> str:
        """Relative where both ends move with the environment."""
        if (
            self.is_in_environment
            and path.is_relative_to(self.target.path)
            and self.target.kind != "system"
        ):
            return Path(os.path.relpath(path, self.root)).as_posix()
        return str(path)

    def from_recorded_path(self, recorded: str) -> Path:
        return Path(os.path.normpath(self.root / recorded))


def compute_target_id(target: Target) -> str:
    """Two system Pythons can share a prefix, but not their site-packages."""
    path = (
        target.interpreter.site if target.interpreter and target.kind == "system" else target.path
    )
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()


def list_placements(target: Target, host: Host) -> list[Placement]:
    """Everywhere that the target may have a shim. The user's own comes first."""
    python = target.interpreter
    label = re.sub(r"[^\w.-]+", "_", target.path.name, flags=re.ASCII)[:30]
    users_root = (
        real_path(host.data_directory) / "shims" / f"{label}-{compute_target_id(target)[:12]}"
    )
    users = Placement(
        target, users_root, python.user_site if python else None, is_in_environment=False
    )
    trial_id = host.variables.get(TRIAL_VARIABLE)
    trial = f"{layout.TRIAL_POINTER_PREFIX}-{trial_id}" if trial_id else None
    return [
        replace(place, trial_pointer_name=trial)
        for place in (users, _placement_in_environment(target))
        if place
    ]


def _placement_in_environment(target: Target) -> Placement | None:
    if not (python := target.interpreter):
        return None
    home = python.site if target.kind == "system" else target.path
    return Placement(target, home / SHIM_FOLDER_NAME, python.site, is_in_environment=True)


def find_active_placement(target: Target, host: Host) -> Placement | None:
    """Or else one that would be, but for a damaged pointer."""
    places = sorted(
        list_placements(target, host), key=lambda place: place.pointer_name == layout.POINTER_FILE
    )
    whole = (place for place in places if place.current_generation())
    damaged = (place for place in places if find_current_or_newest_generation(place.root))
    return next(whole, None) or next(damaged, None)


def choose_writable_placement(target: Target, host: Host) -> Placement:
    users, *others = list_placements(target, host)
    if users.current_generation() and not can_move_into_environment(users):
        return users
    return next(filter(is_writable, others), users)


def can_move_into_environment(place: Placement) -> bool:
    """It has no import hook because its environment was read-only, and that is so no longer."""
    inside = None if place.hook_folder else _placement_in_environment(place.target)
    return bool(inside and is_writable(inside))


def is_writable(place: Placement) -> bool:
    if place.target.platform.system == "linux" and DYNAMIC_STRING_TOKEN.search(str(place.root)):
        return False  # glibc would expand `$ORIGIN` in the path of a loader library.
    folders = [place.root, *([place.hook_folder] if place.hook_folder else [])]
    return all(_can_create_in(folder) for folder in folders)


def _can_create_in(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.name != "nt":
        return os.access(existing, os.W_OK | os.X_OK)
    try:  # `os.access` does not read access lists. This opens the folder and changes nothing.
        os.utime(existing, ns=(existing.stat().st_atime_ns, existing.stat().st_mtime_ns))
    except OSError:
        return False
    return True
