"""`status`: whether each fix still fits, or each environment in some folders works."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from libshim.commands.check import check
from libshim.formats.registry import FORMAT as REGISTRY_FORMAT
from libshim.formats.registry import Registration
from libshim.host import Host
from libshim.host.folders import list_names, real_path
from libshim.host.stalls import map_with_timeout
from libshim.model.errors import InputError, LibshimError, describe_os_error
from libshim.repair.request import Request
from libshim.shims import cloned_environments, registry
from libshim.shims.installed import Shim
from libshim.shims.placement import SHIM_FOLDER_NAME
from libshim.shims.snapshot import is_snapshot_current
from libshim.store import entries
from libshim.targets.interpreter import find_python

State = Literal["ok", "stale", "broken", "gone"]

FOLDER_TIMEOUT, CHECK_TIMEOUT = (
    5,
    120,
)  # Seconds without an answer, from a folder and from a whole `check`.
DEPTH = 4  # Reaches `FOLDER/PROJECT/.pixi/envs/default`.
_SKIPPED_FOLDERS = (".git", ".cache", "node_modules", "site-packages", "pkgs")
_GLOBAL_ERROR_CODES = ("bad-configuration", "bad-manifest")  # No fault of any one target.


@dataclass(frozen=True)
class TargetStatus:
    target: str
    state: State
    reason: str | None = None
    fixed: bool = False  # It has a fix.
    size: int = 0  # Of its generations, and of the store's entries that it uses.
    answered: bool = True

    @property
    def needs_repair(self) -> bool:
        return self.state in ("stale", "broken")


def status(request: Request, folders: Sequence[str] = ()) -> list[TargetStatus]:
    """Judges each target from its receipt, or by a `check` if anything around it has changed."""
    host = request.host
    shims, silent = list(registry.list_registrations(host)), list[Path]()
    if folders:
        registered = {item.target: item for item in shims}
        prefixes, silent = _environments_in([host.absolute_path(folder) for folder in folders])
        shims = [
            registered.get(str(prefix)) or _assumed_registration(prefix) for prefix in prefixes
        ]
    glanced = map_with_timeout(partial(_status_from_records, host), shims, FOLDER_TIMEOUT)
    unsure = [s for s, is_sure in glanced.values() if s.state == "ok" and (folders or not is_sure)]
    checked = map_with_timeout(partial(_status_from_check, request), unsure, CHECK_TIMEOUT)
    standings = [checked.get(s) or _timed_out_status(s.target, CHECK_TIMEOUT) for s in unsure]
    standings += [standing for standing, _ in glanced.values() if standing not in unsure]
    standings += [
        _timed_out_status(shim.target, FOLDER_TIMEOUT) for shim in shims if shim not in glanced
    ]
    standings += [_timed_out_status(str(folder), FOLDER_TIMEOUT) for folder in silent]
    return sorted(standings, key=lambda standing: standing.target)


def _timed_out_status(target: str, seconds: int) -> TargetStatus:
    return TargetStatus(target, "broken", f"its disk did not answer in {seconds} s", answered=False)


def _assumed_registration(prefix: Path) -> Registration:
    """Any fix that it has is another account's, or came with a copy."""
    return Registration(REGISTRY_FORMAT, "", str(prefix), str(prefix / SHIM_FOLDER_NAME), True)


def _status_from_records(host: Host, item: Registration) -> tuple[TargetStatus, bool]:
    """Returns a target's standing by its shim's records, and whether an `ok` needs no `check`."""
    name = item.target
    try:
        name = registry.target_argument_for(item)
        size = _tree_size(Path(item.root))
        if registry.is_target_deleted(item):
            return TargetStatus(name, "gone", "it no longer exists", size=size), True
        os.stat(item.target)
        if not (shim := Shim.load(registry.placement_from_registration(item, host))):
            return TargetStatus(name, "ok", "it has no fix, and needs none"), False
        state, why = _shim_state(shim, item)
        standing = TargetStatus(name, state, why, True, size + _size_in_store(shim))
        return standing, is_snapshot_current(shim)
    except OSError as error:
        return TargetStatus(name, "broken", describe_os_error(error)), True
    except LibshimError as error:
        return TargetStatus(name, "broken", str(error)), True


def _shim_state(shim: Shim, item: Registration) -> tuple[State, str | None]:
    python = find_python(Path(item.target)) if item.is_environment else None
    if python and not python.exists():
        return "broken", f"its Python, `{real_path(python)}`, is gone"
    if problems := shim.list_problems():
        return "stale" if shim.is_stale() else "broken", "; ".join(problems)
    if altered := _altered_links(shim):
        return "broken", f"the file behind `{altered[0]}` has changed"
    return "ok", None


def _altered_links(shim: Shim) -> list[str]:
    """The hook lets an upgrade in place pass, but the new file has had no load test."""
    sizes = (
        (shim.section_folder(section) / link.path, link.size) for section, link in shim.links()
    )
    return [path.name for path, size in sizes if not path.exists() or path.stat().st_size != size]


def _status_from_check(request: Request, standing: TargetStatus) -> TargetStatus:
    try:
        findings = check(replace(request, target=standing.target)).report.findings
    except (OSError, LibshimError) as error:
        if isinstance(error, InputError) and error.code in _GLOBAL_ERROR_CODES:
            raise
        return replace(standing, state="broken", reason=str(error))
    for finding in (finding for finding in findings if finding.severity == "error"):
        lead = "" if standing.fixed else "it has no fix: "
        return replace(standing, state="broken", reason=lead + finding.message.rstrip("."))
    return standing


def _tree_size(root: Path) -> int:
    """A file with several names counts once."""
    paths = (Path(parent, name) for parent, _, names in os.walk(root) for name in names)
    return sum({(s := path.lstat()).st_ino: s.st_size for path in paths}.values())


def _size_in_store(shim: Shim) -> int:
    folders = (
        folder
        for used in cloned_environments.find_linked_entries(shim.generation).values()
        for folder in used
    )
    return sum(entry.size for entry in map(entries.read_entry, folders) if entry)


def _environments_in(folders: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Their prefixes, and the folders that did not answer."""
    map_with_timeout(_require_folder, folders, FOLDER_TIMEOUT)
    prefixes, silent, level = dict[Path, None](), list[Path](), list(folders)
    for _ in range(DEPTH + 1):
        seen = map_with_timeout(_scan_folder, level, FOLDER_TIMEOUT)
        silent += [folder for folder in level if folder not in seen]
        prefixes |= {prefix: None for prefix, _ in seen.values() if prefix}
        level = [child for _, children in seen.values() for child in children]
    return list(prefixes), silent


def _require_folder(folder: Path) -> None:
    try:
        os.scandir(folder).close()
    except OSError as error:
        hint = "name an environment, or a folder that holds some."
        message = f"cannot read `{folder}`"
        raise InputError("bad-input", message, cause=error.strerror, hint=hint) from None


def _scan_folder(folder: Path) -> tuple[Path | None, list[Path]]:
    """The environment that it is, if any, and where in it there may be more."""
    names = list_names(folder)
    if {"pyvenv.cfg", "conda-meta"}.intersection(names):
        return real_path(folder) if find_python(folder) else None, [folder / "envs"]
    return None, [folder / name for name in names if name not in _SKIPPED_FOLDERS]
