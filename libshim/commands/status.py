"""`status`: whether each fix still fits, or each environment in some folders works."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from libshim.commands.check import check
from libshim.commands.request import Request
from libshim.host import Host
from libshim.host.folders import names_in, real
from libshim.host.stalls import each
from libshim.model.errors import InputError, LibshimError, reason
from libshim.shims import copies, registry
from libshim.shims.checked import is_as_recorded
from libshim.shims.installed import Shim
from libshim.shims.placement import INSIDE
from libshim.shims.registry import Registration
from libshim.store import entries
from libshim.targets.interpreter import python_in

State = Literal["ok", "stale", "broken", "gone"]

GLANCE, CHECK = 5, 120  # Seconds without an answer, from a folder and from a whole `check`.
DEPTH = 4  # Reaches `FOLDER/PROJECT/.pixi/envs/default`.
_NOT_ENTERED = (".git", ".cache", "node_modules", "site-packages", "pkgs")
_OUR_OWN = ("bad-configuration", "bad-manifest")  # No fault of any one target.


@dataclass(frozen=True)
class Standing:
    target: str
    state: State
    reason: str | None = None
    fixed: bool = False  # It has a fix.
    size: int = 0  # Of its generations, and of the store's entries that it uses.
    answered: bool = True

    @property
    def needs_repair(self) -> bool:
        return self.state in ("stale", "broken")


def status(request: Request, folders: Sequence[str] = ()) -> list[Standing]:
    """Judges each target from its receipt, or by a `check` if anything around it has changed."""
    host = request.host
    shims, silent = list(registry.registrations(host)), list[Path]()
    if folders:
        registered = {item.target: item for item in shims}
        prefixes, silent = _environments_in([host.absolute(folder) for folder in folders])
        shims = [registered.get(str(prefix)) or _unregistered(prefix) for prefix in prefixes]
    glanced = each(partial(_glance, host), shims, GLANCE)
    unsure = [s for s, is_sure in glanced.values() if s.state == "ok" and (folders or not is_sure)]
    checked = each(partial(_checked, request), unsure, CHECK)
    standings = [checked.get(s) or _silent(s.target, CHECK) for s in unsure]
    standings += [standing for standing, _ in glanced.values() if standing not in unsure]
    standings += [_silent(shim.target, GLANCE) for shim in shims if shim not in glanced]
    standings += [_silent(str(folder), GLANCE) for folder in silent]
    return sorted(standings, key=lambda standing: standing.target)


def _silent(target: str, seconds: int) -> Standing:
    return Standing(target, "broken", f"its disk did not answer in {seconds} s", answered=False)


def _unregistered(prefix: Path) -> Registration:
    """Any fix that it has is another account's, or came with a copy."""
    return Registration(registry.FORMAT, "", str(prefix), str(prefix / INSIDE), True)


def _glance(host: Host, item: Registration) -> tuple[Standing, bool]:
    """Returns a target's standing by its shim's records, and whether an `ok` needs no `check`."""
    name = item.target
    try:
        name = registry.name_of(item)
        size = _size(Path(item.root))
        if registry.is_gone(item):
            return Standing(name, "gone", "it no longer exists", size=size), True
        os.stat(item.target)
        if not (shim := Shim.at(registry.placement_of(item, host))):
            return Standing(name, "ok", "it has no fix, and needs none"), False
        state, why = _judged(shim, item)
        standing = Standing(name, state, why, True, size + _size_in_store(shim))
        return standing, is_as_recorded(shim)
    except OSError as error:
        return Standing(name, "broken", reason(error)), True
    except LibshimError as error:
        return Standing(name, "broken", str(error)), True


def _judged(shim: Shim, item: Registration) -> tuple[State, str | None]:
    python = python_in(Path(item.target)) if item.is_environment else None
    if python and not python.exists():
        return "broken", f"its Python, `{real(python)}`, is gone"
    if problems := shim.problems():
        return "stale" if shim.is_stale() else "broken", "; ".join(problems)
    if altered := _altered(shim):
        return "broken", f"the file behind `{altered[0]}` has changed"
    return "ok", None


def _altered(shim: Shim) -> list[str]:
    """The hook lets an upgrade in place pass, but the new file has had no load test."""
    sizes = ((shim.folder(section) / link.path, link.size) for section, link in shim.links())
    return [path.name for path, size in sizes if not path.exists() or path.stat().st_size != size]


def _checked(request: Request, standing: Standing) -> Standing:
    try:
        findings = check(replace(request, target=standing.target)).report.findings
    except (OSError, LibshimError) as error:
        if isinstance(error, InputError) and error.code in _OUR_OWN:
            raise
        return replace(standing, state="broken", reason=str(error))
    for finding in (finding for finding in findings if finding.severity == "error"):
        lead = "" if standing.fixed else "it has no fix: "
        return replace(standing, state="broken", reason=lead + finding.message.rstrip("."))
    return standing


def _size(root: Path) -> int:
    """A file with several names counts once."""
    paths = (Path(parent, name) for parent, _, names in os.walk(root) for name in names)
    return sum({(s := path.lstat()).st_ino: s.st_size for path in paths}.values())


def _size_in_store(shim: Shim) -> int:
    folders = (folder for used in copies.entries_used(shim.generation).values() for folder in used)
    return sum(entry.size for entry in map(entries.read, folders) if entry)


def _environments_in(folders: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Their prefixes, and the folders that did not answer."""
    each(_require_folder, folders, GLANCE)
    prefixes, silent, level = dict[Path, None](), list[Path](), list(folders)
    for _ in range(DEPTH + 1):
        seen = each(_look_into, level, GLANCE)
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


def _look_into(folder: Path) -> tuple[Path | None, list[Path]]:
    """The environment that it is, if any, and where in it there may be more."""
    names = names_in(folder)
    if {"pyvenv.cfg", "conda-meta"}.intersection(names):
        return real(folder) if python_in(folder) else None, [folder / "envs"]
    return None, [folder / name for name in names if name not in _NOT_ENTERED]
