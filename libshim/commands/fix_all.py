"""`fix --all-targets`: repairs each target that `status` finds stale or broken."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from libshim.commands.fix import fix
from libshim.commands.status import status
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.findings import Finding
from libshim.model.report import PlannedDownload, Report
from libshim.repair.mode import Consent, RepairMode
from libshim.repair.request import Request
from libshim.repair.target_status import TargetStatus


@dataclass(frozen=True)
class TargetRepair:
    """The attempt to repair one target."""

    before: TargetStatus
    report: Report
    failure: LibshimError | None = None  # What kept `fix` from giving a report.

    @property
    def errors(self) -> list[Finding] | list[LibshimError]:
        """The failure, or else the report's errors, with a lack of consent first."""
        if self.failure:
            return [self.failure]
        errors = [finding for finding in self.report.findings if finding.severity == "error"]
        errors.sort(key=lambda finding: finding.code != "consent-needed")
        return errors


def fix_all(request: Request, mode: RepairMode) -> list[TargetRepair]:
    """Repair each stale or broken target, and ask once for the downloads of them all."""
    targets = [target for target in status(request) if target.needs_repair]
    consent = mode.consent
    without_consent = replace(mode, consent=None)
    if mode.dry_run or mode.offline or not consent:
        return _repair_each(targets, request, without_consent)

    plans = _repair_each(targets, request, replace(without_consent, dry_run=True))
    downloads = _list_downloads(plans)
    if downloads and not consent(Report("", downloads=downloads)):
        return _repair_each(targets, request, without_consent)
    ask_for_more = partial(_ask_for_more_downloads, consent, downloads)
    return _repair_each(targets, request, replace(mode, consent=ask_for_more))


def _list_downloads(plans: Sequence[TargetRepair]) -> tuple[PlannedDownload, ...]:
    """Return the downloads of all the plans, each once."""
    downloads: list[PlannedDownload] = []
    for plan in plans:
        downloads += plan.report.downloads
    return tuple(dict.fromkeys(downloads))


def _ask_for_more_downloads(
    consent: Consent, agreed: Collection[PlannedDownload], plan: Report
) -> bool:
    """Say whether a plan may go ahead, and ask only about downloads that are not yet agreed.

    There may be some, since a package's files can show a need that its index did not.
    """
    more = tuple(download for download in plan.downloads if download not in agreed)
    return not more or consent(Report("", downloads=more))


def _repair_each(
    targets: Sequence[TargetStatus], request: Request, mode: RepairMode
) -> list[TargetRepair]:
    return [_repair_target(target, request, mode) for target in targets]


def _repair_target(before: TargetStatus, request: Request, mode: RepairMode) -> TargetRepair:
    """Run `fix` on one target. An error is returned, so that the others still get their turn."""
    if not before.answered:
        return TargetRepair(before, Report(before.target), _system_error(before.reason))
    try:
        request = _request_for_target(request, before.target)
        verb = "Planning for" if mode.dry_run else "Repairing"
        mode.progress.note(f"{verb} {before.target}")
        return TargetRepair(before, fix(request, mode).report)
    except LibshimError as error:
        failure = error
    except OSError as error:
        failure = _system_error(describe_os_error(error))
    return TargetRepair(before, Report(before.target), failure)


def _request_for_target(request: Request, target: str) -> Request:
    """Return the request for one target, as if it were made in that target's folder.

    The project that this shell happens to be in is not every target's.
    """
    host = replace(request.host, cwd=Path(target))
    absolute_search_paths = request.options().search
    return replace(request, target=target, search=absolute_search_paths, host=host)


def _system_error(cause: str | None) -> LibshimError:
    hint = "put that right, then run the command again."
    return LibshimError("system-error", "cannot go on", cause=cause, hint=hint)
