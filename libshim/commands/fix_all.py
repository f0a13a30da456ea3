"""`fix --all-targets`: repairs each target that `status` finds stale or broken."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.commands.fix import fix
from libshim.commands.status import TargetStatus, status
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.findings import Finding
from libshim.model.report import Report
from libshim.repair.mode import Consent, RepairMode
from libshim.repair.request import Request


@dataclass(frozen=True)
class TargetRepair:
    before: TargetStatus
    report: Report
    failure: LibshimError | None = None

    @property
    def errors(self) -> list[Finding] | list[LibshimError]:
        errors = [finding for finding in self.report.findings if finding.severity == "error"]
        errors.sort(key=lambda finding: finding.code != "consent-needed")
        return [self.failure] if self.failure else errors


def fix_all(request: Request, mode: RepairMode) -> list[TargetRepair]:
    """`consent` is asked once, with the downloads of all the targets."""
    ailing = [standing for standing in status(request) if standing.needs_repair]

    def attempts(consent: Consent | None, *, dry_run: bool) -> Iterator[TargetRepair]:
        def repair(request: Request) -> Report:
            mode.progress.note(f"{'Planning for' if dry_run else 'Repairing'} {request.target}")
            return fix(request, replace(mode, dry_run=dry_run, consent=consent)).report

        return (_repair_target(request, standing, repair) for standing in ailing)

    consent = mode.consent
    if mode.dry_run or mode.offline or not consent:
        return list(attempts(None, dry_run=mode.dry_run))
    wishes = {d: None for plan in attempts(None, dry_run=True) for d in plan.report.downloads}
    if wishes and not consent(Report("", downloads=tuple(wishes))):
        return list(attempts(None, dry_run=False))

    def is_agreed(plan: Report) -> bool:
        """A package's files can show a need that its index did not."""
        more = tuple(download for download in plan.downloads if download not in wishes)
        return not more or consent(Report("", downloads=more))

    return list(attempts(is_agreed, dry_run=False))


def _request_for_target(request: Request, target: str) -> Request:
    """The project that this shell happens to be in is not every target's."""
    host, search = replace(request.host, cwd=Path(target)), request.options().search
    return replace(request, target=target, search=search, host=host)


def _repair_target(
    request: Request, standing: TargetStatus, repair: Callable[[Request], Report]
) -> TargetRepair:
    hint = "put that right, then run the command again."
    failure = LibshimError("system-error", "cannot go on", cause=standing.reason, hint=hint)
    if standing.answered:
        try:
            return TargetRepair(standing, repair(_request_for_target(request, standing.target)))
        except LibshimError as error:
            failure = error
        except OSError as error:
            failure = LibshimError(
                "system-error", "cannot go on", cause=describe_os_error(error), hint=hint
            )
    return TargetRepair(standing, Report(standing.target), failure)
