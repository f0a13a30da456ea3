"""`libshim fix`: its flags, its questions, and what it says of the changes."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TextIO

from typer import Context

from libshim.cli.arguments import build_request, parse_watched_command
from libshim.cli.fix_all import fix_all_targets
from libshim.cli.output import format_table, show_lines
from libshim.cli.parameters import (
    AliasesOption,
    CapabilitiesOption,
    CondaNameOption,
    DriverOption,
    DryRunOption,
    FeaturesOption,
    JsonOption,
    LinkModeOption,
    NeedsOption,
    OptionalText,
    OptionalTextList,
    SearchOption,
    TargetArgument,
    YesOption,
    option,
)
from libshim.cli.progress import open_progress
from libshim.cli.prompts import can_ask, confirm
from libshim.cli.render.findings import finding_lines, is_cured_by_fix, target_wide_findings
from libshim.cli.render.plans import link_table, plan_lines
from libshim.cli.results import message_stream, show_outcome
from libshim.model.formatting import format_name_list
from libshim.model.report import Report

if TYPE_CHECKING:
    from libshim.model.plan import Candidate
    from libshim.repair.outcome import Outcome

_OfflineOption = Annotated[bool, option("--offline", help="Download nothing.")]
_ForgetOption = Annotated[
    OptionalTextList,
    option("--forget", metavar="NAME", help="Drop a link, or a saved `--need`."),
]
_FromOption = Annotated[
    OptionalText, option("--from", metavar="FILE", help="Reproduce a lock or a bundle.")
]
_NoLockOption = Annotated[bool, option("--no-lock", help="Ignore the project's lock.")]
_AllTargetsOption = Annotated[
    bool, option("--all-targets", help="Repair every stale or broken fix of yours.")
]


def main(
    context: Context,
    target: TargetArgument = None,
    conda_name: CondaNameOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    offline: _OfflineOption = False,
    search: SearchOption = None,
    features: FeaturesOption = None,
    needs: NeedsOption = None,
    forget: _ForgetOption = None,
    aliases: AliasesOption = None,
    link_mode: LinkModeOption = None,
    from_file: _FromOption = None,
    no_lock: _NoLockOption = False,
    all_targets: _AllTargetsOption = False,
    driver: DriverOption = None,
    capabilities: CapabilitiesOption = None,
    as_json: JsonOption = False,
) -> int:
    """Find or download what is missing, and wire it in.

    TARGET may also be one package or module, such as `cv2`: all of it is then made to load.

    With `-- CMD...` at the end, it runs that command, provides what it failed to load, and runs
    it again until it succeeds.
    """
    from libshim.commands.fix import fix, fix_from_file
    from libshim.repair.mode import RepairMode
    from libshim.repair.named_package import resolve_package_argument

    request = build_request(context)
    command = parse_watched_command(context, "from_file", "all_targets")
    prompt = _ConsentPrompt(message_stream(context), assume_yes=yes)
    consent = prompt.ask if yes or can_ask() else None
    if all_targets:
        return fix_all_targets(context, consent)

    request = resolve_package_argument(request)
    may_ask_to_trust = can_ask() and not (yes or dry_run)
    trust = _ask_to_trust if may_ask_to_trust else None
    with open_progress(sys.stderr) as progress:
        mode = RepairMode(offline, dry_run, consent, trust, progress)
        if from_file is not None:
            outcome = fix_from_file(request, from_file, mode)
        elif command:
            from libshim.commands.fix_by_running import fix_by_running

            outcome = fix_by_running(request, command, mode)
        else:
            outcome = fix(request, mode)
    lines = _fix_lines(outcome, dry_run=dry_run, was_plan_shown=prompt.has_shown_a_plan)
    return show_outcome(context, outcome, lines, with_changes=True)


@dataclass
class _ConsentPrompt:
    """The question whether a plan may download, which remembers that it has shown the plan."""

    stream: TextIO
    assume_yes: bool
    has_shown_a_plan: bool = False

    def ask(self, plan: Report) -> bool:
        """Show a plan, and say whether the user agrees to it."""
        self.has_shown_a_plan = True
        show_lines(plan_lines(plan), self.stream)
        return self.assume_yes or confirm("Download, and accept these licences?", default=True)


def _ask_to_trust(files: Sequence["Candidate"]) -> bool:
    """Show why some files are not trusted, and ask whether to use them all the same."""
    for file in files:
        if file.objection:
            show_lines([f"`{file.path}` {file.objection.text}."], sys.stderr)
    places = format_name_list((str(file.search_location) for file in files), most=len(files))
    return confirm(f"Trust what is in {places} all the same?", default=False)


def _fix_lines(outcome: "Outcome", *, dry_run: bool, was_plan_shown: bool) -> Iterator[str]:
    """Yield all that `fix` says at its end."""
    if any(finding.code == "consent-needed" for finding in target_wide_findings(outcome)):
        yield from _consent_needed_lines(outcome, was_plan_shown=was_plan_shown)
    elif dry_run:
        yield from _dry_run_lines(outcome)
    else:
        yield from _result_lines(outcome)


def _consent_needed_lines(outcome: "Outcome", *, was_plan_shown: bool) -> Iterator[str]:
    """Yield the plan that nobody has agreed to, and how to agree to it."""
    report = outcome.report
    if not was_plan_shown:
        yield from plan_lines(report)
    yield from outcome.remarks
    findings = [finding for finding in report.findings if finding.code == "consent-needed"]
    yield from finding_lines(findings)


def _dry_run_lines(outcome: "Outcome") -> Iterator[str]:
    """Yield what a fix would change, and what would still be wrong afterwards."""
    from libshim.cli.render.diagnoses import diagnosis_lines

    report = outcome.report
    yield from plan_lines(report, is_already_linked=outcome.is_already_linked)
    yield from _unlinked_lines(report, "To unlink:")
    yield from _manual_download_lines(outcome)
    yield "This was a dry run, and nothing was changed."
    if report.links or report.downloads:
        yield from outcome.remarks
        remaining = [finding for finding in report.findings if not is_cured_by_fix(finding)]
        yield from finding_lines(remaining)
    else:
        yield from diagnosis_lines(outcome)


def _result_lines(outcome: "Outcome") -> Iterator[str]:
    """Yield what a fix has changed, and how the target stands after it."""
    from libshim.cli.render.diagnoses import abbreviate_target_path, diagnosis_lines

    report = outcome.report
    if report.changed and report.links:
        yield "Linked:"
        yield ""
        yield from abbreviate_target_path(link_table(report.links), outcome.target)
        yield ""
    elif report.changed:
        yield "The fix was updated, and links no library."
    else:
        yield "Nothing was changed."
    yield from _unlinked_lines(report, "No longer linked:")
    yield from diagnosis_lines(outcome)


def _unlinked_lines(report: Report, heading: str) -> Iterator[str]:
    """Yield the name of every link that goes, by the package that it was for."""
    if not report.unlinked:
        return
    names_by_consumer: dict[str, list[str]] = {}
    for link in report.unlinked:
        names_by_consumer.setdefault(", ".join(link.wanted_by), []).append(link.name)
    yield heading
    yield ""
    for consumer, names in names_by_consumer.items():
        yield f"  for {consumer}: {', '.join(sorted(names))}"
    yield ""


def _manual_download_lines(outcome: "Outcome") -> Iterator[str]:
    """Yield how to bring a plan's downloads to this machine by hand."""
    downloads = outcome.report.downloads
    if not downloads or outcome.installs_a_prefix:  # `--search` takes only single files.
        return
    if any(str(download.filename).endswith((".deb", ".rpm")) for download in downloads):
        return  # A distribution's files travel in a bundle.

    # In a folder, `--search` knows an archive only by its name.
    knowledge = outcome.knowledge
    are_known = all(knowledge.families_in_package(download.package) for download in downloads)
    what = "their folder" if are_known else "each file"
    yield f"To carry them in by hand, copy these here and give {what} to `--search`:"
    yield ""
    rows = [(download.sha256 or "", download.filename or "") for download in downloads]
    yield from format_table(rows)
    yield ""
