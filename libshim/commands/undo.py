"""`undo`: removes what `fix` made."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from libshim.host import Host
from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.findings import Finding
from libshim.model.platform import Platform, System
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.model.report import Report
from libshim.model.target import Target
from libshim.repair.request import Request
from libshim.shims import cloned_environments, ledger, registry, wiring, writer
from libshim.shims.installed import Shim
from libshim.shims.locking import lock_target
from libshim.shims.placement import (
    SHIM_FOLDER_NAME,
    Placement,
    compute_target_id,
    is_writable,
    list_placements,
)
from libshim.shims.pointer import generations_in_use
from libshim.store import Store
from libshim.targets import conda

_HOW_TO_REMOVE = "make it writable, or run `libshim undo` as the account that ran `libshim fix`."


def undo(request: Request, progress: Progress = NULL_PROGRESS) -> Report:
    """Remove each shim of a target that this account can write to."""
    if forgotten := _forget_deleted_target(request):
        return Report(forgotten, changed=True)

    target, placements = _locate_shims(request)
    with lock_target(target.path, compute_target_id(target), request.host, progress):
        present = list(filter(_is_present, placements))
        # An administrator's shim is not ours to remove.
        writable = list(filter(is_writable, present))
        if present and not writable:
            raise LibshimError(
                "write-failed",
                f"cannot remove the fix from `{target.path}`",
                cause="it is read-only to this account",
                hint=_HOW_TO_REMOVE,
            )
        folders_in_use = _remove_shims(writable, request.host)
        activated = [each for each in writable if wiring.is_activated_in_shell(each, request.host)]
        for place in activated:
            wiring.leave_deactivation_scripts(place)

    findings = list(map(_folder_in_use_finding, folders_in_use))
    if activated:
        message = "The fix is off, but this shell still has its folder on `LD_LIBRARY_PATH`."
        hint = "deactivate the environment. That clears it, and removes libshim's last script."
        findings.append(Finding("stale-shim", "info", message, hint))
    if writable != present:
        message = "It still has a fix inside it, which is read-only to this account."
        findings.append(Finding("stale-shim", "warning", message, _HOW_TO_REMOVE))
    return Report(str(target.path), findings=tuple(findings), changed=bool(writable))


def _forget_deleted_target(request: Request) -> str | None:
    """Unregister the named target and return its path, if both it and its shim are gone."""
    host = request.host
    named = request.target and str(real_path(host.absolute_path(request.target)))
    for registration in registry.list_registrations(host):
        if registration.target != named:
            continue
        if registry.is_target_deleted(registration) and not os.path.isdir(registration.root):
            registry.delete_registration(registration, host)
            return registration.target
    return None


def _locate_shims(request: Request) -> tuple[Target, list[Placement]]:
    """Return the target, and the places where it may have a shim.

    A fix can be removed even after its Python has broken, or its whole target has gone.
    """
    leftovers = _find_shims_by_path(request)
    try:
        target = request.locate()
    except InputError as error:
        if leftovers and error.code == "bad-target":
            return leftovers[0].target, leftovers
        raise
    if not leftovers:
        return target, list_placements(target, request.host)
    is_the_one_meant = bool(request.target) or target.path == leftovers[0].target.path
    if target.kind != "binary" and is_the_one_meant:
        return target, list_placements(target, request.host)
    return leftovers[0].target, leftovers


def _find_shims_by_path(request: Request) -> list[Placement]:
    """Return the shims of the path that is meant, found without looking at what is there."""
    host = request.host
    paths = _list_paths_meant(request)
    if not paths:
        return []
    path = paths[0]
    is_python = path.parent.name in ("bin", "Scripts") and path.name.startswith("python")
    if is_python:
        path = path.parent.parent
    path = real_path(path)
    target = Target(path, "binary", Platform(cast(System, host.system), host.machine))
    inside = Placement(target, path / SHIM_FOLDER_NAME, None, is_in_environment=True)
    return list(filter(_is_present, [*list_placements(target, host), inside]))


def _list_paths_meant(request: Request) -> Sequence[Path]:
    """Return the paths that a request names, or else those of the active environments."""
    host = request.host
    if request.conda_name:
        return conda.find_environments_named(request.conda_name, host)
    if request.target:
        return [host.absolute_path(request.target)]
    return host.paths_in_variable("VIRTUAL_ENV") + host.paths_in_variable("CONDA_PREFIX")


def _is_present(place: Placement) -> bool:
    return os.path.isdir(place.root) or ledger.is_installed(place)


def _remove_shims(places: Sequence[Placement], host: Host) -> list[Path]:
    """Remove and unregister shims. Return the folders that a running program keeps in place."""
    for place in places:
        Shim.load(place)  # Refuses a newer libshim's shim before anything is removed.
    for place in places:
        _hand_over_claims(place)
    folders_in_use: list[Path] = []
    for place in places:
        folders_in_use += writer.uninstall_shim(place)
    for place in places:
        registry.unregister(place, host)
    return folders_in_use


def _hand_over_claims(place: Placement) -> None:
    """Give the copies of an environment claims of their own in each store that it uses.

    They have relied on the environment's claims, which are about to be released.
    """
    store_folders: set[Path] = set()
    for generation in generations_in_use(place.root):
        store_folders.update(cloned_environments.find_linked_entries(generation))
    for store in map(Store, store_folders):
        with suppress(LibshimError):  # A full or closed store must not prevent an `undo`.
            siblings = cloned_environments.list_sibling_folders([place.target.path])
            unclaimed = cloned_environments.find_unclaimed_generations(store, siblings)
            cloned_environments.claim_entries(store, unclaimed)


def _folder_in_use_finding(folder: Path) -> Finding:
    """Return the warning for a folder that could not be removed while a program uses it."""
    message = f"The fix is off, but a running program still holds files in `{folder}`."
    hint = "run `libshim undo` again once it has ended, to free the space."
    return Finding("stale-shim", "warning", message, hint)
