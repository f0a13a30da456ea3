"""Chooses where a shim goes: in its environment, or on the user's side if that is read-only."""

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
    """A place where a target's shim is, or could be."""

    target: Target
    root: Path
    hook_folder: Path | None  # None where no import hook can be installed.
    is_in_environment: bool
    # The name of the pointer of the trial that this process follows, if any. See `trial.Trial`.
    trial_pointer_name: str | None = None

    @property
    def pointer_name(self) -> str:
        """The name of the pointer to read: the trial's once that exists, or else `current`."""
        if self.trial_pointer_name and os.path.exists(self.root / self.trial_pointer_name):
            return self.trial_pointer_name
        return layout.POINTER_FILE

    @property
    def hook_name(self) -> str:
        """The name of the import hook's module.

        One process may import both a user's hook and an administrator's, so their names differ.
        """
        target_id = compute_target_id(self.target)
        digits = target_id[:8] if self.is_in_environment else target_id[-8:]
        return f"_libshim_{digits}"

    def current_generation(self) -> Path | None:
        """Return the generation that the pointer names for this machine."""
        return generation_in_use(self.root, self.pointer_name)

    def to_recorded_path(self, path: Path) -> str:
        """Return a path as it is stored: relative to the root if both move with the environment."""
        can_move = self.is_in_environment and self.target.kind != "system"
        if can_move and path.is_relative_to(self.target.path):
            return Path(os.path.relpath(path, self.root)).as_posix()
        return str(path)

    def from_recorded_path(self, recorded: str) -> Path:
        """Return the absolute path that a stored one stands for."""
        return Path(os.path.normpath(self.root / recorded))


def compute_target_id(target: Target) -> str:
    """Return a digest, in hexadecimal, of the path that identifies a target."""
    path = target.path
    if target.interpreter and target.kind == "system":
        # Two system Pythons can share a prefix, but not their site-packages.
        path = target.interpreter.site
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()


def list_placements(target: Target, host: Host) -> list[Placement]:
    """Return every place where a target may have a shim. The user's own comes first."""
    places = [_placement_for_user(target, host)]
    if in_environment := _placement_in_environment(target):
        places.append(in_environment)
    trial_id = host.variables.get(TRIAL_VARIABLE)
    if not trial_id:
        return places
    pointer_name = f"{layout.TRIAL_POINTER_PREFIX}-{trial_id}"
    return [replace(place, trial_pointer_name=pointer_name) for place in places]


def _placement_for_user(target: Target, host: Host) -> Placement:
    """Return the place for a target's shim in the user's own data folder."""
    label = re.sub(r"[^\w.-]+", "_", target.path.name, flags=re.ASCII)[:30]
    root = real_path(host.data_directory) / "shims" / f"{label}-{compute_target_id(target)[:12]}"
    hook_folder = target.interpreter.user_site if target.interpreter else None
    return Placement(target, root, hook_folder, is_in_environment=False)


def _placement_in_environment(target: Target) -> Placement | None:
    """Return the place for a shim inside a target, or None if that is no environment."""
    python = target.interpreter
    if not python:
        inside = Placement(target, target.path / SHIM_FOLDER_NAME, None, is_in_environment=True)
        return inside if target.kind == "conda" else None
    parent = python.site if target.kind == "system" else target.path
    return Placement(target, parent / SHIM_FOLDER_NAME, python.site, is_in_environment=True)


def find_active_placement(target: Target, host: Host) -> Placement | None:
    """Return the place of the shim in effect, or of one that would be but for a damaged pointer."""
    places = list_placements(target, host)
    places.sort(key=lambda place: place.pointer_name == layout.POINTER_FILE)  # A trial's first.
    for place in places:
        if place.current_generation():
            return place
    for place in places:
        if find_current_or_newest_generation(place.root):
            return place
    return None


def choose_writable_placement(target: Target, host: Host) -> Placement:
    """Return where to write a fix: in the environment if possible, or else on the user's side.

    A shim that is already on the user's side stays there, unless moving gains it an import hook.
    """
    for_user, *others = list_placements(target, host)
    if for_user.current_generation() and not can_move_into_environment(for_user):
        return for_user
    return next(filter(is_writable, others), for_user)


def can_move_into_environment(place: Placement) -> bool:
    """Say whether a shim lacks an import hook, and its environment has since become writable."""
    if place.hook_folder or place.is_in_environment:
        return False
    in_environment = _placement_in_environment(place.target)
    return in_environment is not None and is_writable(in_environment)


def is_writable(place: Placement) -> bool:
    """Say whether a working shim, with its import hook, can be written at a place."""
    if place.target.platform.system == "linux" and DYNAMIC_STRING_TOKEN.search(str(place.root)):
        return False  # glibc would expand `$ORIGIN` in the path of a loader library.
    if not _can_create_in(place.root):
        return False
    return not place.hook_folder or _can_create_in(place.hook_folder)


def _can_create_in(folder: Path) -> bool:
    """Say whether we may write in a folder or, if it is absent, in its nearest existing parent."""
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.name != "nt":
        return os.access(existing, os.W_OK | os.X_OK)
    # `os.access` does not read Windows' access lists. This opens the folder and changes nothing.
    try:
        os.utime(existing, ns=(existing.stat().st_atime_ns, existing.stat().st_mtime_ns))
    except OSError:
        return False
    return True
