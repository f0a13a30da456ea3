"""`undo`: removes what `fix` made."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.findings import Finding
from libshim.model.platform import Platform, System
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.model.report import Report
from libshim.model.target import Target
from libshim.repair.request import Request
from libshim.shims import cloned_environments, ledger, registry, writer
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
    host = request.host
    named = request.target and str(real_path(host.absolute_path(request.target)))
    for item in registry.list_registrations(host):
        if (
            item.target == named
            and registry.is_target_deleted(item)
            and not os.path.isdir(item.root)
        ):
            registry.delete_registration(item, host)
            return Report(item.target, changed=True)
    target, every = _locate_shims(request)
    with lock_target(target.path, compute_target_id(target), host, progress):
        present = list(filter(_is_present, every))
        # An administrator's shim is not ours to remove.
        places = list(filter(is_writable, present))
        if present and not places:
            raise LibshimError(
                "write-failed",
                f"cannot remove the fix from `{target.path}`",
                cause="it is read-only to this account",
                hint=_HOW_TO_REMOVE,
            )
        for place in places:
            Shim.load(place)  # Refuses a newer one before anything is removed.
        for place in places:
            _hand_over_claims(place)
        held = [folder for place in places for folder in writer.uninstall_shim(place)]
        for place in places:
            registry.unregister(place, host)
    findings = [
        Finding(
            "stale-shim",
            "warning",
            f"The fix is off, but a running program still holds files in `{folder}`.",
            "run `libshim undo` again once it has ended, to free the space.",
        )
        for folder in held
    ]
    if places != present:
        message = "It still has a fix inside it, which is read-only to this account."
        findings.append(Finding("stale-shim", "warning", message, _HOW_TO_REMOVE))
    return Report(str(target.path), findings=tuple(findings), changed=bool(places))


def _locate_shims(request: Request) -> tuple[Target, list[Placement]]:
    """A fix can be removed after its Python has broken, or its whole target has gone."""
    remains = list(_leftover_placements(request))
    try:
        target = request.locate()
    except InputError as error:
        if not remains or error.code != "bad-target":
            raise
    else:
        is_another = remains and target.path != remains[0].target.path
        if not remains or (target.interpreter and (request.target or not is_another)):
            return target, list_placements(target, request.host)
    return remains[0].target, remains


def _leftover_placements(request: Request) -> Iterator[Placement]:
    """The shims of the path that is meant, found without looking at what is there."""
    host = request.host
    if request.conda_name:
        paths = conda.find_environments_named(request.conda_name, host)
    elif request.target:
        paths = [host.absolute_path(request.target)]
    else:
        paths = host.paths_in_variable("VIRTUAL_ENV") + host.paths_in_variable("CONDA_PREFIX")
    for path in paths[:1]:
        is_python = path.parent.name in ("bin", "Scripts") and path.name.startswith("python")
        path = real_path(path.parent.parent if is_python else path)
        target = Target(path, "binary", Platform(cast(System, host.system), host.machine))
        inside = Placement(target, path / SHIM_FOLDER_NAME, None, is_in_environment=True)
        yield from filter(_is_present, [*list_placements(target, host), inside])


def _is_present(place: Placement) -> bool:
    return os.path.isdir(place.root) or ledger.is_installed(place)


def _hand_over_claims(place: Placement) -> None:
    """Copies of this environment have relied on its claims, which are about to be released."""
    generations = generations_in_use(place.root)
    stores = {
        store
        for generation in generations
        for store in cloned_environments.find_linked_entries(generation)
    }
    for store in map(Store, stores):
        with suppress(LibshimError):  # A full or closed store must not prevent an `undo`.
            cloned_environments.claim_entries(
                store,
                cloned_environments.find_unclaimed_generations(
                    store, cloned_environments.list_sibling_folders([place.target.path])
                ),
            )
