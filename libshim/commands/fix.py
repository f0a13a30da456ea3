"""`fix`: target -> needs -> loader model -> providers -> resolve -> plan -> apply -> prove."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from libshim.commands import acquire
from libshim.commands.apply import apply
from libshim.commands.changes import applied, consent_needed, proposed
from libshim.commands.check import Outcome, examine
from libshim.commands.planning import Supply, cases_of, on_this_machine, with_expected, with_indexes
from libshim.commands.proof import Disproved, Retrial, with_doubts_settled
from libshim.commands.request import Request
from libshim.commands.survey import Survey, held_survey, take_survey
from libshim.commands.trusting import Trust, passed_over, trusting
from libshim.diagnosis.python_version import is_emptied, python_version_findings
from libshim.model.plan import Objection, Plan
from libshim.model.progress import SILENT, Progress
from libshim.model.report import Report
from libshim.resolve import Case
from libshim.shims.placement import for_writing
from libshim.shims.writer import LoadFailure

Consent = Callable[[Report], bool]  # Sees the downloads and links that are planned.


def fix(
    request: Request,
    *,
    offline: bool = False,
    dry_run: bool = False,
    consent: Consent | None,
    trust: Trust | None = None,
    progress: Progress = SILENT,
) -> Outcome:
    """`consent` and `trust` are None where there is nobody to ask."""
    with nullcontext(take_survey(request)) if dry_run else held_survey(request, progress) as survey:
        survey = with_doubts_settled(survey)
        cases, supply = cases_of(survey), on_this_machine(survey)
        if trust and (files := passed_over(supply.plan(cases))) and trust(files):
            survey = trusting(survey, files)
            cases, supply = cases_of(survey), on_this_machine(survey)
        is_eager = dry_run or bool(consent)
        supply = widened(supply, survey, cases, progress, offline=offline, is_eager=is_eager)
        return repair(survey, cases, supply, progress, dry_run=dry_run, consent=consent)


def widened(
    supply: Supply,
    survey: Survey,
    cases: Sequence[Case],
    progress: Progress,
    *,
    offline: bool,
    is_eager: bool,
) -> Supply:
    """Unless it `is_eager`, the indexes are asked only if the machine cannot do without them."""
    if offline:
        return supply.offline(_without_offline(survey.request))
    if is_eager or _may_download(with_expected(survey, supply).plan(cases), survey):
        return with_indexes(survey, supply, progress)
    return supply.offline(_with_yes(survey.request))


def repair(
    survey: Survey,
    cases: Sequence[Case],
    supply: Supply,
    progress: Progress,
    *,
    dry_run: bool = False,
    consent: Consent | None = None,
    review: Callable[[Plan], Plan] = lambda plan: plan,
) -> Outcome:
    """Only real files are applied, so a plan is made again once its packages are unpacked. Each
    turn that does not end takes something out of the supply for good."""
    if is_emptied(survey.target) and any(python_version_findings(survey.target, survey.shim)):
        return examine(survey)  # Another machine may still run the earlier Python, with its fix.
    place, retrial = for_writing(survey.target, survey.request.host), Retrial(cases, survey)
    while True:
        plan = review(supply.plan(cases))
        if not dry_run and any(plan.choices("archive")):
            supply = acquire.unpack(plan, survey, supply, progress)
            continue

        if updated := acquire.with_updates(plan, supply) or acquire.after_lookups(plan, supply):
            supply = updated
            continue

        downloads = acquire.downloads_of(plan, survey, supply)
        acquire.require_runnable(plan, survey, place)
        if dry_run:
            return proposed(plan, downloads, survey, supply)
        if downloads:
            proposal = proposed(plan, downloads, survey, supply)
            if consent and consent(proposal.report):
                supply = acquire.download(downloads, plan, survey, supply, progress)
            elif _must_download(plan, survey):
                needy = [part for part in plan.parts if part.needs_a_download]
                if consent or not (needy and acquire.others_can_be_cured(plan, needy, supply)):
                    return proposal.with_findings([consent_needed(proposal, survey.request)])
                why = consent_needed(proposal, survey.request, [part.title for part in needy])
                supply = supply.holding([part.consumer for part in needy], why)
            else:
                supply = supply.offline(_with_yes(survey.request))
            continue

        try:
            receipt, changed = apply(plan, survey, place, progress)
        except LoadFailure as failure:
            progress.note(f"A library failed the load test: {failure.complaint}")
            links = [plan.links_of(failure.consumer)[name] for name in failure.names]
            objection = Objection("broken-file", f"did not load: {failure.complaint}")
            supply = supply.without(links, objection)
        except Disproved as failure:
            progress.note(f"`{failure.attempt.step}` did not load: {failure.attempt.complaint}.")
            supply = retrial.after(failure, plan, supply)
        else:
            return applied(plan, receipt, place, survey, supply, changed=changed)


def _must_download(plan: Plan, survey: Survey) -> bool:
    """As opposed to extras that nobody asked for, which never hold a fix up."""
    is_asked_for = any(c.family in survey.options.features for c in plan.choices("download"))
    return is_asked_for or any(part.needs_a_download for part in plan.parts)


def _may_download(plan: Plan, survey: Survey) -> bool:
    """Only an index can tell whether it has a general-purpose library."""
    lacking = (name for part in plan.parts for name, required in part.unmet.items() if required)
    kinds = {survey.loader.knowledge.family_of(name).kind for name in lacking}
    return "general" in kinds or _must_download(plan, survey)


def _with_yes(request: Request) -> str:
    return f"`{request.as_fix_command()} --yes` downloads it."


def _without_offline(request: Request) -> str:
    command = request.as_fix_command()
    return f"run `{command}` without `--offline`, or copy it here and add `--search PATH`."
