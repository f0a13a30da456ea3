"""Where a target's shim goes: inside the environment, or on the user's side if it is read-only."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import real
from libshim.loader.glibc import TOKEN
from libshim.model.target import Target
from libshim.shims import layout
from libshim.shims.pointer import generation_in_use, last_generation

INSIDE = ".libshim"  # The root of a shim that lies in its environment.
TRIAL_VARIABLE = "LIBSHIM_TRIAL"  # Holds the ID of the trial that a process follows.


@dataclass(frozen=True)
class Placement:
    target: Target
    root: Path
    hook_folder: Path | None  # None where no import hook can be installed.
    is_inside: bool
    trial: str | None = None  # The name of the pointer of a fix on trial. See `trying`.

    @property
    def pointer(self) -> str:
        """The one that is read."""
        if self.trial and os.path.exists(self.root / self.trial):
            return self.trial
        return layout.POINTER

    @property
    def hook_name(self) -> str:
        """A user's and an administrator's are imported by one process, so their names differ."""
        digits = identity(self.target)
        return f"_libshim_{digits[:8] if self.is_inside else digits[-8:]}"

    def generation(self) -> Path | None:
        """The one in use."""
        return generation_in_use(self.root, self.pointer)

    def record(self, path: Path) -> str:
        """Relative where both ends move with the environment."""
        if (
            self.is_inside
            and path.is_relative_to(self.target.path)
            and self.target.kind != "system"
        ):
            return Path(os.path.relpath(path, self.root)).as_posix()
        return str(path)

    def resolve(self, recorded: str) -> Path:
        return Path(os.path.normpath(self.root / recorded))


def identity(target: Target) -> str:
    """Two system Pythons can share a prefix, but not their site-packages."""
    path = (
        target.interpreter.site if target.interpreter and target.kind == "system" else target.path
    )
    return hashlib.sha256(os.fsencode(os.path.normcase(path))).hexdigest()


def placements(target: Target, host: Host) -> list[Placement]:
    """Everywhere that the target may have a shim. The user's own comes first."""
    python = target.interpreter
    label = re.sub(r"[^\w.-]+", "_", target.path.name, flags=re.ASCII)[:30]
    users_root = real(host.data_directory) / "shims" / f"{label}-{identity(target)[:12]}"
    users = Placement(target, users_root, python.user_site if python else None, is_inside=False)
    trial_id = host.variables.get(TRIAL_VARIABLE)
    trial = f"{layout.TRIAL}-{trial_id}" if trial_id else None
    return [replace(place, trial=trial) for place in (users, _inside(target)) if place]


def _inside(target: Target) -> Placement | None:
    if not (python := target.interpreter):
        return None
    home = python.site if target.kind == "system" else target.path
    return Placement(target, home / INSIDE, python.site, is_inside=True)


def in_effect(target: Target, host: Host) -> Placement | None:
    """Or else one that would be, but for a damaged pointer."""
    places = sorted(placements(target, host), key=lambda place: place.pointer == layout.POINTER)
    whole = (place for place in places if place.generation())
    damaged = (place for place in places if last_generation(place.root))
    return next(whole, None) or next(damaged, None)


def for_writing(target: Target, host: Host) -> Placement:
    users, *others = placements(target, host)
    if users.generation() and not is_outgrown(users):
        return users
    return next(filter(is_writable, others), users)


def is_outgrown(place: Placement) -> bool:
    """It has no import hook because its environment was read-only, and that is so no longer."""
    inside = None if place.hook_folder else _inside(place.target)
    return bool(inside and is_writable(inside))


def is_writable(place: Placement) -> bool:
    if place.target.platform.system == "linux" and TOKEN.search(str(place.root)):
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
