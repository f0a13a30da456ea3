"""`status`: whether each fix still fits, or each environment in some folders works."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from libshim.commands.check import check
from libshim.formats.registry import FORMAT as REGISTRY_FORMAT
from libshim.formats.registry import Registration
from libshim.host.stalls import map_with_timeout
from libshim.model.errors import InputError, LibshimError
from libshim.repair.request import Request
from libshim.repair.target_status import TargetStatus, read_recorded_status
from libshim.shims.placement import SHIM_FOLDER_NAME
from libshim.shims.registry import list_registrations
from libshim.targets.environment_search import find_environments_under

FOLDER_TIMEOUT = 5  # Seconds without an answer from a folder.
CHECK_TIMEOUT = 120  # Seconds without an answer from a whole `check`.
_GLOBAL_ERROR_CODES = ("bad-configuration", "bad-manifest")  # No fault of any one target.


def status(request: Request, folders: Sequence[str] = ()) -> list[TargetStatus]:
    """Return the status of each fixed target or, given folders, of each environment in them."""
    registrations = list(list_registrations(request.host))
    if folders:
        statuses = _statuses_in_folders(request, folders, registrations)
    else:
        statuses = _statuses_of(request, registrations, always_check=False)
    return sorted(statuses, key=lambda target_status: target_status.target)


def _statuses_in_folders(
    request: Request, folders: Sequence[str], registrations: Sequence[Registration]
) -> list[TargetStatus]:
    """Return a status for each environment in some folders, and for each folder that hangs."""
    paths = [request.host.absolute_path(folder) for folder in folders]
    prefixes, unresponsive = find_environments_under(paths, FOLDER_TIMEOUT)
    by_target = {registration.target: registration for registration in registrations}
    found = [by_target.get(str(prefix)) or _assumed_registration(prefix) for prefix in prefixes]
    statuses = _statuses_of(request, found, always_check=True)
    for folder in unresponsive:
        statuses.append(_timed_out_status(str(folder), FOLDER_TIMEOUT))
    return statuses


def _statuses_of(
    request: Request, registrations: Sequence[Registration], *, always_check: bool
) -> list[TargetStatus]:
    """Judge each target from its receipt, or by a `check` if anything around it has changed."""
    read_records = partial(read_recorded_status, request.host)
    recorded = map_with_timeout(read_records, registrations, FOLDER_TIMEOUT)
    to_check = []
    for target_status, is_certain in recorded.values():
        if target_status.state == "ok" and (always_check or not is_certain):
            to_check.append(target_status)

    statuses = _check_each(request, to_check)
    for target_status, _ in recorded.values():
        if target_status not in to_check:
            statuses.append(target_status)
    for registration in registrations:
        if registration not in recorded:
            statuses.append(_timed_out_status(registration.target, FOLDER_TIMEOUT))
    return statuses


def _check_each(request: Request, unconfirmed: Sequence[TargetStatus]) -> list[TargetStatus]:
    """Return each status as a `check` confirms or corrects it."""
    checked = map_with_timeout(partial(_status_from_check, request), unconfirmed, CHECK_TIMEOUT)
    statuses = []
    for before in unconfirmed:
        statuses.append(checked.get(before) or _timed_out_status(before.target, CHECK_TIMEOUT))
    return statuses


def _status_from_check(request: Request, before: TargetStatus) -> TargetStatus:
    """Return a status as it is if the target passes a `check`, and otherwise as broken."""
    try:
        findings = check(replace(request, target=before.target)).report.findings
    except (OSError, LibshimError) as error:
        if isinstance(error, InputError) and error.code in _GLOBAL_ERROR_CODES:
            raise
        return replace(before, state="broken", reason=str(error))
    for finding in findings:
        if finding.severity == "error":
            lead = "" if before.fixed else "it has no fix: "
            return replace(before, state="broken", reason=lead + finding.message.rstrip("."))
    return before


def _timed_out_status(target: str, seconds: int) -> TargetStatus:
    return TargetStatus(target, "broken", f"its disk did not answer in {seconds} s", answered=False)


def _assumed_registration(prefix: Path) -> Registration:
    """Return a registration for an environment that this account has not fixed.

    Any fix that it has is another account's, or came with a copy.
    """
    root = prefix / SHIM_FOLDER_NAME
    return Registration(REGISTRY_FORMAT, "", str(prefix), str(root), is_environment=True)
