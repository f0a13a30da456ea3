"""Finds the lock that a plain `fix` follows."""

import os
from dataclasses import replace
from pathlib import Path

from libshim.formats.lock import LOCKFILE_NAME, read_lock
from libshim.host.trust import find_distrust_reason
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.pins import LockedPackage
from libshim.repair.pins.lock import describe_mismatch
from libshim.repair.request import Request
from libshim.targets.project import containing_project, enclosing_projects, is_in_project


def find_project_lock(request: Request) -> tuple[Path | None, list[Finding]]:
    """Return the lock to follow, if there is one, and a finding for each that is passed over.

    A lock that does not fit is no reason to leave the environment broken, so that is no error.
    """
    if request.no_lock or request.forget:
        return None, []
    findings = _unrelated_lock_findings(request)
    path = _locate_lock(request)
    if not path:
        return None, findings
    if reason := find_distrust_reason(path, request.host.uid):
        message = f"The lock `{path}` was not used: {reason}."
        hint = f"`libshim fix --from {quote_for_shell(str(path))}` uses it anyway."
        return None, [*findings, Finding("untrusted-file", "warning", message, hint)]
    if mismatch := describe_mismatch(read_lock(path), request.locate()):
        message = f"The lock `{path}` was not used: {mismatch}."
        hint = "if this environment is now the project's own, `libshim lock` writes a new one."
        return None, [*findings, Finding("stale-lock", "warning", message, hint)]
    return path, findings


def replaced_package_finding(path: Path, package: LockedPackage) -> Finding:
    """Return the warning for a lock that names a release which the distribution has replaced."""
    message = f"The lock `{path}` was not used: the distribution has replaced `{package.filename}`."
    return Finding("stale-lock", "warning", message, "`libshim lock` writes a new one.")


def _locate_lock(request: Request) -> Path | None:
    """Return the lock of the project that the target belongs to, if there is one.

    The folder that the target lies in comes before the project that this shell is in.
    """
    target = request.locate().path
    for folder in (containing_project(target), *enclosing_projects(request.host)):
        if os.path.exists(folder / LOCKFILE_NAME) and is_in_project(target, folder, request.host):
            return folder / LOCKFILE_NAME
    return None


def _unrelated_lock_findings(request: Request) -> list[Finding]:
    """Return a note if the lock nearest to the current folder is not that of the target's project.

    That lock is not read, so that a damaged one cannot stop the fix.
    """
    locks = (folder / LOCKFILE_NAME for folder in enclosing_projects(request.host))
    nearest = next(filter(os.path.exists, locks), None)
    target = request.locate().path
    if not nearest or is_in_project(target, nearest.parent, request.host):
        return []
    message = f"The lock `{nearest}` was not used: `{target}` does not belong to its project."
    command = replace(request, lock=str(nearest)).as_fix_command()
    return [Finding("stale-lock", "info", message, f"`{command}` applies it.")]
