"""What a report says of the command after `--`."""

import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace

from libshim.formats.options import format_need
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.names import library_stem
from libshim.model.report import NeedStatus, Report
from libshim.needs.observed import MissedLibrary
from libshim.repair.outcome import Outcome
from libshim.repair.request import Request
from libshim.repair.watch.command import Command, CommandRun

_UNSEEN = Finding(
    "not-checked",
    "info",
    "This system does not show what a child program lacks, or what is opened from C code.",
    "name such a library with `--need PACKAGE:NAME`, or give that program as the target.",
)
_STALE_OUTPUT = Finding(
    "repeated-output",
    "warning",
    "Standard output begins with what a failed run wrote, which could not be taken back.",
    "if that output is data, run the command again without libshim.",
)


def add_command_findings(
    outcome: Outcome,
    run: CommandRun,
    command: Command,
    request: Request,
    *,
    rerun_obstacle: str | None = None,
    has_stale_output: bool = False,
) -> Outcome:
    """Adds what only the command's last run has shown, and names the command in the hints."""
    fix = request.as_fix_command()
    known = {library_stem(need.name) for need in outcome.report.needs}
    probes = [miss for miss in run.unblamed if library_stem(miss.name) not in known]
    outcome = _add_probes(outcome, probes)
    if run.ok or run.blamed:  # Else a fix with this command would be taken back.
        outcome = _name_in_hints(outcome, command, fix)
    if not run.sees_all_loads:
        outcome = outcome.with_findings([_UNSEEN])
    if has_stale_output:
        outcome = outcome.with_findings([_STALE_OUTPUT])

    if rerun_obstacle:
        message = f"`{command}` {run.ending}, and was not run again: {rerun_obstacle}."
        hint = "the fix is in place, so run the command again."
        return outcome.with_findings([Finding("command-failed", "error", message, hint)])
    if run.ok:
        outcome = replace(outcome, remarks=tuple(_success(outcome, run, command)))
        return outcome.with_findings(list(_harmless_probe_findings(probes, fix)))
    if run.stop_signal:
        return _add_interruption(outcome, run, command)
    return outcome.with_findings(list(_failure(outcome.report, run, probes, command, fix)))


def _add_interruption(outcome: Outcome, run: CommandRun, command: Command) -> Outcome:
    """Says that somebody has stopped the command, and whether it keeps a fix."""
    assert run.stop_signal
    message = f"`{command}` was stopped by {signal.Signals(run.stop_signal).name}."
    if outcome.report.changed:
        message += " The fix that it was running with is kept."
        hint = "start it as usual. `libshim undo` removes the fix."
        finding = Finding("interrupted", "warning", message, hint)
        outcome = replace(outcome, remarks=tuple(_how_to_start(outcome, run, command)))
    else:
        hint = "if it was working, it needs no fix. If not, let it run until it fails."
        finding = Finding("interrupted", "error", message, hint)
    return replace(outcome, stop_signal=run.stop_signal).with_findings([finding])


def _add_probes(outcome: Outcome, probes: Sequence[MissedLibrary]) -> Outcome:
    """Adds the probes as optional needs, and marks the outcome as that of a watched run."""
    needs = [NeedStatus(miss.name, False, "missing", None, (miss.owner,)) for miss in probes]
    report = replace(
        outcome.report,
        needs=(*outcome.report.needs, *needs),
        not_covered=("code that this command did not reach",),
    )
    return replace(outcome, report=report, was_watched=True)


def _name_in_hints(outcome: Outcome, command: Command, fix: str) -> Outcome:
    """Adds the command to each hint that says to run `fix`."""
    hint = re.compile(rf"(`{re.escape(fix)}(?![^`]*--need)[^`]*)`")
    findings = [
        replace(finding, hint=hint.sub(lambda match: f"{match[1]} -- {command}`", finding.hint))
        for finding in outcome.report.findings
    ]
    return replace(outcome, report=replace(outcome.report, findings=tuple(findings)))


def _harmless_probe_findings(probes: Sequence[MissedLibrary], fix: str) -> Iterator[Finding]:
    """Yields a note that names the libraries which a successful run did without."""
    if names := tuple(dict.fromkeys(miss.name for miss in probes)):
        advice = f"if you miss a feature, run `{fix} --need {format_need(probes[0].as_need())}` or its like."
        message = f"It looked for {format_name_list(names)}, and did without."
        yield Finding("harmless", "info", message, advice, names)


def lacks_consent(report: Report) -> bool:
    return any(finding.code == "consent-needed" for finding in report.findings)


def has_error_about(report: Report, misses: Sequence[MissedLibrary]) -> bool:
    names = {name for f in report.findings if f.severity == "error" for name in f.names}
    return any(miss.name in names for miss in misses)


def _success(outcome: Outcome, run: CommandRun, command: Command) -> Iterator[str]:
    yield f"`{command}` succeeded."
    yield from _how_to_start(outcome, run, command)


def _how_to_start(outcome: Outcome, run: CommandRun, command: Command) -> Iterator[str]:
    if run.was_under_run:
        target = f"--target {quote_for_shell(str(outcome.target.path))}"
        yield f"No import hook reaches it, so start it with `libshim run {target} -- {command}`."
    else:
        yield from outcome.remarks


def _failure(
    report: Report, run: CommandRun, probes: Sequence[MissedLibrary], command: Command, fix: str
) -> Iterator[Finding]:
    if has_error_about(report, run.blamed):
        return
    if run.blamed:
        names = format_name_list(miss.name for miss in run.blamed)
        message = f"`{command}` {run.ending}, and no fix reaches where it looks for {names}."
        hint = "see whether it clears its variables, or opens that library by a full path."
    else:
        message = f"`{command}` {run.ending}, and it blames no library that libshim can provide."
        hint = "put right what its output says, then run this again."
    yield Finding("command-failed", "error", message, hint)
    yield from run.causes
    if sought := tuple(dict.fromkeys(miss.name for miss in probes)):
        message = (
            f"It also looked for {format_name_list(sought)} in vain, which may be only a probe."
        )
        hint = f"if that matters, `{fix} --search PATH -- {command}` tries a copy that you have."
        yield Finding("missing-library", "warning", message, hint, sought)


def taken_back_finding(provided: Sequence[MissedLibrary], request: Request) -> Finding:
    """Return the note for libraries that took a command further, though it still failed."""
    names = format_name_list(miss.name for miss in provided)
    needs = tuple(miss.as_need() for miss in provided)
    command = replace(request, needs=needs).as_fix_command()
    message = f"It got further with {names}, but that was taken back."
    return Finding("missing-library", "warning", message, f"to keep that much, run `{command}`.")
