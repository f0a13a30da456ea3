"""`check`: what is needed, where each name resolves, and what is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.commands.notebook import notebook_remarks
from libshim.commands.planning import (
    QUICK_WALK,
    RepairState,
    build_cases,
    is_hopeless,
    local_providers,
    with_expected,
)
from libshim.commands.request import Request
from libshim.commands.survey import TargetState, read_target_state
from libshim.diagnosis.conflicts import bundled_conflict_findings, toolkit_conflict_findings
from libshim.diagnosis.driver import CUDA, hardware_findings
from libshim.diagnosis.hints import HintBuilder
from libshim.diagnosis.libraries import UnmetNeedCause, diagnose_unmet_needs, library_findings
from libshim.diagnosis.pollution import pollution_findings
from libshim.diagnosis.python_version import python_version_findings
from libshim.diagnosis.shim_access import shim_access_findings
from libshim.knowledge import Knowledge
from libshim.loader.linker import is_missing_linker_name, link_time_libraries
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding, sort_findings
from libshim.model.formatting import quote_for_shell
from libshim.model.need import Consumer
from libshim.model.plan import Plan
from libshim.model.report import NeedStatus, Report
from libshim.model.target import Target
from libshim.model.versions import Version
from libshim.needs.named import split_need
from libshim.needs.packages import PythonPackage
from libshim.providers.walk import SearchGap
from libshim.shims.installed import Shim

_NOT_COVERED = ("library names that are put together at run time", "child programs")


@dataclass(frozen=True)
class ConsumerDiagnosis:
    consumer: Consumer
    answers: Mapping[str, NeedResult]  # Those worth showing.
    causes: Mapping[str, UnmetNeedCause]
    findings: tuple[Finding, ...]
    good_news: str | None  # About the driver.


@dataclass(frozen=True)
class Outcome:
    """A report, with the detail that the command line shows and the JSON does not."""

    report: Report
    target: Target
    knowledge: Knowledge
    diagnoses: tuple[ConsumerDiagnosis, ...] = ()
    cut_short: tuple[SearchGap, ...] = ()
    remarks: tuple[str, ...] = ()  # How to use the fix, where that is not automatic.
    sound: Sequence[PythonPackage] = ()  # Those that lack nothing.
    was_watched: bool = False  # A command was given after `--`.
    stop_signal: int | None = None  # Somebody stopped that command with it.
    are_linked: bool = False  # The links that a dry run plans are those of the last fix.

    def with_findings(self, findings: Sequence[Finding]) -> "Outcome":
        every = sort_findings([*findings, *self.report.findings])
        return replace(self, report=replace(self.report, findings=every))


def check(request: Request) -> Outcome:
    return check_state(read_target_state(request))


def check_state(survey: TargetState) -> Outcome:
    """A plan is made only if something is lacking, to say what could be done."""
    lacking = [a for group in survey.answers.values() for a in group.values() if a.status != "ok"]
    is_urgent = any(a.need.required or a.family.id in survey.options.features for a in lacking)
    if not is_urgent and all(answer.family.is_library for answer in lacking):
        return diagnose(survey, Plan(()), RepairState((), ()))
    supply = with_expected(survey, local_providers(survey, QUICK_WALK if is_urgent else 0))
    plan = supply.plan(build_cases(survey, is_thorough=False))
    return diagnose(survey, plan, supply if is_urgent else replace(supply, cut_short=()))


def diagnose(survey: TargetState, plan: Plan, supply: RepairState) -> Outcome:
    consumers, knowledge = survey.census.consumers, survey.loader.knowledge
    diagnoses = [_diagnose(consumer, survey, plan, supply) for consumer in consumers]
    findings = [finding for diagnosis in diagnoses for finding in diagnosis.findings]
    findings += toolkit_conflict_findings(consumers, survey.answers, survey.shim, knowledge)
    if survey.shim:
        command = None if plan.consumer_plans else survey.request.as_fix_command()
        findings += bundled_conflict_findings(consumers, survey.shim, survey.loader, command)
    findings += _about_the_target(survey)
    report = Report(
        str(survey.target.path),
        _needs(diagnoses),
        sort_findings(findings),
        not_covered=_NOT_COVERED,
    )
    return Outcome(
        report,
        survey.target,
        knowledge,
        tuple(diagnoses),
        tuple(supply.cut_short),
        remarks=(*_how_to_use(survey), *notebook_remarks(survey)),
        sound=survey.census.healthy_packages,
    )


def _diagnose(
    consumer: Consumer, survey: TargetState, plan: Plan, supply: RepairState
) -> ConsumerDiagnosis:
    target, answers = survey.target, survey.answers[consumer.name]
    if consumer.cpu_only:
        from libshim.diagnosis.cpu_build import cpu_only_finding

        finding = cpu_only_finding(consumer, target, survey.request.host)
        return ConsumerDiagnosis(consumer, {}, {}, (finding,), None)
    cures = HintBuilder(
        consumer,
        plan.find_consumer_plan(consumer.name),
        survey.loader.knowledge,
        target.platform,
        fix_command=survey.request.as_fix_command(),
        search_timed_out=any(gap.hit_limit for gap in supply.cut_short),
        skipped_download_hint=supply.forgone,
        has_blocking_fault=is_hopeless(survey, consumer),
        skip_reason=supply.held.get(consumer.name),
    )
    found, cuda = diagnose_unmet_needs(answers, cures), consumer.built_with.get(CUDA, ())
    findings = [*consumer.notes, *library_findings(answers, found, survey.options.features, cures)]
    findings += _unlinkable(consumer, survey)
    if cuda:
        findings += hardware_findings(survey.driver, consumer, target.platform, _cudnn(answers))
    findings += filter(None, [cures.skip_reason])
    shown = {name: answer for name, answer in answers.items() if _is_worth_showing(answer, survey)}
    return ConsumerDiagnosis(
        consumer, shown, found, tuple(findings), survey.driver.describe_cuda_support(cuda)
    )


def _unlinkable(consumer: Consumer, survey: TargetState) -> Iterator[Finding]:
    section = survey.shim.find_section(consumer.name) if survey.shim else None
    for path, name in link_time_libraries(consumer, survey.loader).items():
        if is_missing_linker_name(name, survey.loader) and not (section and path in section.texts):
            message = (
                f"{consumer.title} cannot build its launcher: the linker asks for "
                f"`{Path(path).name}`, and this machine has only `{name}`."
            )
            hint = f"`{survey.request.as_fix_command()}` repairs this without root."
            yield Finding("name-mismatch", "error", message, hint, (Path(path).name,))


def _cudnn(answers: Mapping[str, NeedResult]) -> Version:
    files = (a.candidate for a in answers.values() if a.candidate and a.status == "ok")
    return next((file.version for file in files if file.family == "cudnn"), ())


def _is_worth_showing(answer: NeedResult, survey: TargetState) -> bool:
    """Not the C library, nor a package's own parts, unless something is wrong with them."""
    family, shim = answer.family, survey.shim
    if family.kind not in ("general", "system") or answer.objection or not answer.candidate:
        return True
    if not survey.target.interpreter:
        return family.kind == "general"
    is_linked = bool(shim and answer.place and answer.place.path.is_relative_to(shim.generation))
    is_named = any(answer.need.name == split_need(text)[1] for text in survey.census.needs)
    return answer.depends_on_shell or is_named or (is_linked and not family.is_runtime)


def _needs(diagnoses: Sequence[ConsumerDiagnosis]) -> tuple[NeedStatus, ...]:
    merged: dict[tuple[str, str, str | None], NeedStatus] = {}
    for diagnosis in diagnoses:
        for name, answer in diagnosis.answers.items():
            path = str(answer.candidate.file) if answer.candidate else None
            blank = NeedStatus(Path(name).name, False, answer.status, path, ())
            known = merged.get((name, answer.status, path), blank)
            merged[name, answer.status, path] = replace(
                known,
                required=known.required or answer.need.required,
                wanted_by=(*known.wanted_by, diagnosis.consumer.name),
            )
    return tuple(merged.values())


def _about_the_target(survey: TargetState) -> Iterator[Finding]:
    host, command = survey.request.host, survey.request.as_fix_command()
    if any(CUDA in c.built_with and not c.cpu_only for c in survey.census.consumers):
        yield from survey.driver.problems
    named = host.absolute_path(survey.request.target or survey.target.path)
    is_a_part = {"site-packages", "dist-packages"} & {folder.name for folder in named.parents}
    if is_a_part and survey.target.interpreter:
        message = f"`{named}` is part of `{survey.target.path}`, so all of that is the target."
        yield Finding("not-checked", "warning", message, "for one program in it, name its file.")
    yield from pollution_findings(host, survey.loader)
    yield from python_version_findings(survey.target, survey.shim)
    if survey.shim and survey.shim.is_unloadable_legacy_fix:
        message = "An earlier libshim made the fix on a newer system, and it does not load here."
        hint = f"`{command}` makes a fix for this kind of machine, and keeps the other."
        yield Finding("stale-shim", "error", message, hint)
    for problem in survey.shim.list_problems() if survey.shim else ():
        message = f"The last fix is out of date: {problem}."
        yield Finding("stale-shim", "warning", message, f"`{command}` brings it up to date.")
    if survey.shim:
        yield from shim_access_findings(survey.shim, command)
        yield from _not_automatic(survey, survey.shim)
    if survey.target.interpreter and survey.target.platform.machine == "x86":
        yield Finding(
            "wrong-bitness",
            "error",
            "This Python is 32-bit, and CUDA and the packages that use it are 64-bit only.",
            "install a 64-bit Python, and make the environment again with it.",
        )
    if host.system != survey.target.platform.system:
        yield Finding(
            "not-checked",
            "info",
            f"This is a {survey.target.platform.system.title()} target, so its system folders and "
            "search path cannot be seen from here. A library shown as missing may be in them.",
            "run `libshim check` on that system to be sure.",
        )


def _not_automatic(survey: TargetState, shim: Shim) -> Iterator[Finding]:
    target = quote_for_shell(str(survey.target.path))
    if survey.target.interpreter and survey.request.host.is_hook_disabled:
        message = "`LIBSHIM_DISABLE` is set, so the fix is off in this shell."
        yield Finding("stale-shim", "warning", message, "unset that variable.")
    elif survey.target.interpreter and not shim.place.hook_folder and shim.is_hook_working():
        yield Finding(
            "env-not-inherited",
            "warning",
            "This environment is read-only and ignores your own site-packages, so the fix cannot "
            "start by itself.",
            f"use `libshim run --target {target} -- python ...`, or "
            f'`eval "$(libshim activate --shell bash {target})"`.',
        )


def _how_to_use(survey: TargetState) -> Iterator[str]:
    shim, target = survey.shim, quote_for_shell(str(survey.target.path))
    if not (shim and shim.receipt and shim.receipt.sections):
        return
    if not survey.target.interpreter:
        program = target if survey.target.path.is_file() else "PROGRAM"
        yield f"Start it with `libshim run -- {program}`."
    for package, name in map(split_need, survey.census.needs):
        if package and survey.loader.knowledge.family_of(name).id == "libstdcxx":
            yield f"Import `{package}` before other compiled packages, which load the old `{name}`."
