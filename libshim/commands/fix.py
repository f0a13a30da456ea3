"""`fix`: target -> needs -> loader model -> providers -> resolve -> plan -> apply -> prove."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from libshim.commands import acquire
from libshim.commands.apply import apply
from libshim.commands.changes import consent_needed_finding, describe_proposal, describe_result
from libshim.commands.check import Outcome, check_state
from libshim.commands.planning import (
    RepairState,
    build_cases,
    local_providers,
    with_expected,
    with_indexes,
)
from libshim.commands.proof import Disproved, Retrial, confirm_optional_needs
from libshim.commands.request import Request
from libshim.commands.survey import TargetState, held_survey, read_target_state
from libshim.commands.trusting import Trust, passed_over, trusting
from libshim.diagnosis.python_version import is_empty_after_python_change, python_version_findings
from libshim.model.plan import Objection, Plan
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.model.report import Report
from libshim.resolve import ConsumerCase
from libshim.shims.placement import choose_writable_placement
from libshim.shims.writer import LoadTestError

Consent = Callable[[Report], bool]  # Sees the downloads and links that are planned.


def fix(
    request: Request,
    *,
    offline: bool = False,
    dry_run: bool = False,
    consent: Consent | None,
    trust: Trust | None = None,
    progress: Progress = NULL_PROGRESS,
) -> Outcome:
    """`consent` and `trust` are None where there is nobody to ask."""
    with (
        nullcontext(read_target_state(request))
        if dry_run
        else held_survey(request, progress) as survey
    ):
        survey = confirm_optional_needs(survey)
        cases, supply = build_cases(survey), local_providers(survey)
        if trust and (files := passed_over(supply.plan(cases))) and trust(files):
            survey = trusting(survey, files)
            cases, supply = build_cases(survey), local_providers(survey)
        is_eager = dry_run or bool(consent)
        supply = add_remote_providers(
            supply, survey, cases, progress, offline=offline, is_eager=is_eager
        )
        return repair(survey, cases, supply, progress, dry_run=dry_run, consent=consent)


def add_remote_providers(
    supply: RepairState,
    survey: TargetState,
    cases: Sequence[ConsumerCase],
    progress: Progress,
    *,
    offline: bool,
    is_eager: bool,
) -> RepairState:
    """Unless it `is_eager`, the indexes are asked only if the machine cannot do without them."""
    if offline:
        return supply.offline(_without_offline(survey.request))
    if is_eager or _may_download(with_expected(survey, supply).plan(cases), survey):
        return with_indexes(survey, supply, progress)
    return supply.offline(_with_yes(survey.request))


def repair(
    survey: TargetState,
    cases: Sequence[ConsumerCase],
    supply: RepairState,
    progress: Progress,
    *,
    dry_run: bool = False,
    consent: Consent | None = None,
    review: Callable[[Plan], Plan] = lambda plan: plan,
) -> Outcome:
    """Only real files are applied, so a plan is made again once its packages are unpacked. Each
    turn that does not end takes something out of the supply for good."""
    if is_empty_after_python_change(survey.target) and any(
        python_version_findings(survey.target, survey.shim)
    ):
        return check_state(
            survey
        )  # Another machine may still run the earlier Python, with its fix.
    place, retrial = (
        choose_writable_placement(survey.target, survey.request.host),
        Retrial(cases, survey),
    )
    while True:
        plan = review(supply.plan(cases))
        if not dry_run and any(plan.choices_with_form("archive")):
            supply = acquire.unpack(plan, survey, supply, progress)
            continue

        if updated := acquire.with_updates(plan, supply) or acquire.after_lookups(plan, supply):
            supply = updated
            continue

        downloads = acquire.downloads_of(plan, survey, supply)
        acquire.require_runnable(plan, survey, place)
        if dry_run:
            return describe_proposal(plan, downloads, survey, supply)
        if downloads:
            proposal = describe_proposal(plan, downloads, survey, supply)
            if consent and consent(proposal.report):
                supply = acquire.download(downloads, plan, survey, supply, progress)
            elif _must_download(plan, survey):
                needy = [part for part in plan.consumer_plans if part.needs_a_download]
                if consent or not (needy and acquire.others_can_be_cured(plan, needy, supply)):
                    return proposal.with_findings(
                        [consent_needed_finding(proposal, survey.request)]
                    )
                why = consent_needed_finding(
                    proposal, survey.request, [part.title for part in needy]
                )
                supply = supply.holding([part.consumer for part in needy], why)
            else:
                supply = supply.offline(_with_yes(survey.request))
            continue

        try:
            receipt, changed = apply(plan, survey, place, progress)
        except LoadTestError as failure:
            progress.note(f"A library failed the load test: {failure.loader_error}")
            links = [plan.links_of(failure.consumer)[name] for name in failure.names]
            objection = Objection("broken-file", f"did not load: {failure.loader_error}")
            supply = supply.without(links, objection)
        except Disproved as failure:
            progress.note(
                f"`{failure.attempt.last_step}` did not load: {failure.attempt.error_message}."
            )
            supply = retrial.after(failure, plan, supply)
        else:
            return describe_result(plan, receipt, place, survey, supply, changed=changed)


def _must_download(plan: Plan, survey: TargetState) -> bool:
    """As opposed to extras that nobody asked for, which never hold a fix up."""
    is_asked_for = any(
        c.family in survey.options.features for c in plan.choices_with_form("download")
    )
    return is_asked_for or any(part.needs_a_download for part in plan.consumer_plans)


def _may_download(plan: Plan, survey: TargetState) -> bool:
    """Only an index can tell whether it has a general-purpose library."""
    lacking = (
        name
        for part in plan.consumer_plans
        for name, required in part.unmet_needs.items()
        if required
    )
    kinds = {survey.loader.knowledge.family_of(name).kind for name in lacking}
    return "general" in kinds or _must_download(plan, survey)


def _with_yes(request: Request) -> str:
    return f"`{request.as_fix_command()} --yes` downloads it."


def _without_offline(request: Request) -> str:
    command = request.as_fix_command()
    return f"run `{command}` without `--offline`, or copy it here and add `--search PATH`."
