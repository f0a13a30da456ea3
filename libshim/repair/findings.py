"""Gathers the findings about a target: what is needed, where it resolves, and what is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.diagnosis.conflicts import bundled_conflict_findings, toolkit_conflict_findings
from libshim.diagnosis.driver import CUDA, hardware_findings
from libshim.diagnosis.hints import HintBuilder
from libshim.diagnosis.libraries import diagnose_unmet_needs, library_findings
from libshim.diagnosis.pollution import pollution_findings
from libshim.diagnosis.python_version import python_version_findings
from libshim.diagnosis.shim_access import shim_access_findings
from libshim.loader.linker import is_missing_linker_name, link_time_libraries
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding, sort_findings
from libshim.model.formatting import quote_for_shell
from libshim.model.need import Consumer
from libshim.model.plan import Plan
from libshim.model.report import NeedStatus, Report
from libshim.model.versions import Version
from libshim.repair.cases import has_blocking_fault
from libshim.repair.notebook import notebook_remarks
from libshim.repair.outcome import ConsumerDiagnosis, Outcome
from libshim.repair.state import Setbacks
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim

_NOT_COVERED = ("library names that are put together at run time", "child programs")


def diagnose(target_state: TargetState, plan: Plan, setbacks: Setbacks) -> Outcome:
    consumers, knowledge = target_state.scan.consumers, target_state.loader.knowledge
    diagnoses = [_diagnose(consumer, target_state, plan, setbacks) for consumer in consumers]
    findings = [finding for diagnosis in diagnoses for finding in diagnosis.findings]
    findings += toolkit_conflict_findings(
        consumers, target_state.answers, target_state.shim, knowledge
    )
    if target_state.shim:
        command = None if plan.consumer_plans else target_state.request.as_fix_command()
        findings += bundled_conflict_findings(
            consumers, target_state.shim, target_state.loader, command
        )
    findings += _about_the_target(target_state)
    report = Report(
        str(target_state.target.path),
        _needs(diagnoses),
        sort_findings(findings),
        not_covered=_NOT_COVERED,
    )
    return Outcome(
        report,
        target_state.target,
        knowledge,
        tuple(diagnoses),
        tuple(setbacks.search_gaps),
        remarks=(*_how_to_use(target_state), *notebook_remarks(target_state)),
        healthy_packages=target_state.scan.healthy_packages,
    )


def _diagnose(
    consumer: Consumer, target_state: TargetState, plan: Plan, setbacks: Setbacks
) -> ConsumerDiagnosis:
    target, answers = target_state.target, target_state.answers[consumer.name]
    if consumer.cpu_only:
        from libshim.diagnosis.cpu_build import cpu_only_finding

        finding = cpu_only_finding(consumer, target, target_state.request.host)
        return ConsumerDiagnosis(consumer, {}, {}, (finding,), None)
    cures = HintBuilder(
        consumer,
        plan.find_consumer_plan(consumer.name),
        target_state.loader.knowledge,
        target.platform,
        fix_command=target_state.request.as_fix_command(),
        search_timed_out=any(gap.hit_limit for gap in setbacks.search_gaps),
        skipped_download_hint=setbacks.offline_hint,
        has_blocking_fault=has_blocking_fault(target_state, consumer),
        skip_reason=setbacks.skipped.get(consumer.name),
    )
    found, cuda = diagnose_unmet_needs(answers, cures), consumer.built_with.get(CUDA, ())
    findings = [
        *consumer.notes,
        *library_findings(answers, found, target_state.options.features, cures),
    ]
    findings += _unlinkable(consumer, target_state)
    if cuda:
        findings += hardware_findings(
            target_state.driver, consumer, target.platform, _cudnn(answers)
        )
    findings += filter(None, [cures.skip_reason])
    shown = {
        name: answer for name, answer in answers.items() if _is_worth_showing(answer, target_state)
    }
    return ConsumerDiagnosis(
        consumer, shown, found, tuple(findings), target_state.driver.describe_cuda_support(cuda)
    )


def _unlinkable(consumer: Consumer, target_state: TargetState) -> Iterator[Finding]:
    section = target_state.shim.find_section(consumer.name) if target_state.shim else None
    for path, name in link_time_libraries(consumer, target_state.loader).items():
        if is_missing_linker_name(name, target_state.loader) and not (
            section and path in section.texts
        ):
            message = (
                f"{consumer.title} cannot build its launcher: the linker asks for "
                f"`{Path(path).name}`, and this machine has only `{name}`."
            )
            hint = f"`{target_state.request.as_fix_command()}` repairs this without root."
            yield Finding("name-mismatch", "error", message, hint, (Path(path).name,))


def _cudnn(answers: Mapping[str, NeedResult]) -> Version:
    files = (a.candidate for a in answers.values() if a.candidate and a.status == "ok")
    return next((file.version for file in files if file.family == "cudnn"), ())


def _is_worth_showing(answer: NeedResult, target_state: TargetState) -> bool:
    """Not the C library, nor a package's own parts, unless something is wrong with them."""
    family, shim = answer.family, target_state.shim
    if family.kind not in ("general", "system") or answer.objection or not answer.candidate:
        return True
    if not target_state.target.interpreter:
        return family.kind == "general"
    is_linked = bool(shim and answer.place and answer.place.path.is_relative_to(shim.generation))
    is_named = any(answer.need.name == need.name for need in target_state.scan.needs)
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


def _about_the_target(target_state: TargetState) -> Iterator[Finding]:
    host, command = target_state.request.host, target_state.request.as_fix_command()
    if any(CUDA in c.built_with and not c.cpu_only for c in target_state.scan.consumers):
        yield from target_state.driver.problems
    named = host.absolute_path(target_state.request.target or target_state.target.path)
    is_a_part = {"site-packages", "dist-packages"} & {folder.name for folder in named.parents}
    if is_a_part and target_state.target.interpreter:
        message = (
            f"`{named}` is part of `{target_state.target.path}`, so all of that is the target."
        )
        yield Finding("not-checked", "warning", message, "for one program in it, name its file.")
    yield from pollution_findings(host, target_state.loader)
    yield from python_version_findings(target_state.target, target_state.shim)
    if target_state.shim and target_state.shim.is_unloadable_legacy_fix:
        message = "An earlier libshim made the fix on a newer system, and it does not load here."
        hint = f"`{command}` makes a fix for this kind of machine, and keeps the other."
        yield Finding("stale-shim", "error", message, hint)
    for problem in target_state.shim.list_problems() if target_state.shim else ():
        message = f"The last fix is out of date: {problem}."
        yield Finding("stale-shim", "warning", message, f"`{command}` brings it up to date.")
    if target_state.shim:
        yield from shim_access_findings(target_state.shim, command)
        yield from _not_automatic(target_state, target_state.shim)
    if target_state.target.interpreter and target_state.target.platform.machine == "x86":
        yield Finding(
            "wrong-bitness",
            "error",
            "This Python is 32-bit, and CUDA and the packages that use it are 64-bit only.",
            "install a 64-bit Python, and make the environment again with it.",
        )
    if host.system != target_state.target.platform.system:
        yield Finding(
            "not-checked",
            "info",
            f"This is a {target_state.target.platform.system.title()} target, so its system folders and "
            "search path cannot be seen from here. A library shown as missing may be in them.",
            "run `libshim check` on that system to be sure.",
        )


def _not_automatic(target_state: TargetState, shim: Shim) -> Iterator[Finding]:
    target = quote_for_shell(str(target_state.target.path))
    if target_state.target.interpreter and target_state.request.host.is_hook_disabled:
        message = "`LIBSHIM_DISABLE` is set, so the fix is off in this shell."
        yield Finding("stale-shim", "warning", message, "unset that variable.")
    elif target_state.target.interpreter and not shim.place.hook_folder and shim.is_hook_working():
        yield Finding(
            "env-not-inherited",
            "warning",
            "This environment is read-only and ignores your own site-packages, so the fix cannot "
            "start by itself.",
            f"use `libshim run --target {target} -- python ...`, or "
            f'`eval "$(libshim activate --shell bash {target})"`.',
        )


def _how_to_use(target_state: TargetState) -> Iterator[str]:
    shim, target = target_state.shim, quote_for_shell(str(target_state.target.path))
    if not (shim and shim.receipt and shim.receipt.sections):
        return
    if not target_state.target.interpreter:
        program = target if target_state.target.path.is_file() else "PROGRAM"
        yield f"Start it with `libshim run -- {program}`."
    for package, name in (need.key for need in target_state.scan.needs):
        if package and target_state.loader.knowledge.family_of(name).id == "libstdcxx":
            yield f"Import `{package}` before other compiled packages, which load the old `{name}`."
