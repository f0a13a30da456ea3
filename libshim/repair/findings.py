"""Gathers the findings about a target: what is needed, where it resolves, and what is wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.diagnosis.absent_data import absent_data_findings, vendor_file_findings
from libshim.diagnosis.activation import describe_activation, explain_withheld_links
from libshim.diagnosis.conflicts import bundled_conflict_findings, toolkit_conflict_findings
from libshim.diagnosis.driver import CUDA
from libshim.diagnosis.hints import HintBuilder
from libshim.diagnosis.installers import wheel_installer
from libshim.diagnosis.libraries import diagnose_unmet_needs, library_findings
from libshim.diagnosis.pollution import pollution_findings
from libshim.diagnosis.python_version import python_version_findings
from libshim.diagnosis.shim_access import shim_access_findings
from libshim.host.package_managers import find_manager_programs
from libshim.loader.linker import is_missing_linker_name, link_time_libraries
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding, sort_findings
from libshim.model.formatting import quote_for_shell
from libshim.model.names import normalize_package_name
from libshim.model.need import Consumer
from libshim.model.plan import Plan
from libshim.model.report import NeedStatus, Report
from libshim.model.target import CONDA_PROGRAMS
from libshim.model.versions import Version
from libshim.repair.cases import has_blocking_fault
from libshim.repair.driver_status import (
    driver_findings,
    find_driver_in_use,
    find_expected_driver,
    unreachable_driver_findings,
)
from libshim.repair.helper_status import locate_helpers, missing_program_findings
from libshim.repair.notebook import notebook_remarks
from libshim.repair.outcome import ConsumerDiagnosis, Outcome
from libshim.repair.state import Setbacks
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim


def diagnose(target_state: TargetState, plan: Plan, setbacks: Setbacks) -> Outcome:
    """Return the report on a target. Its hints say what `plan` would do about each fault."""
    diagnoses = []
    findings: list[Finding] = []
    for consumer in target_state.scan.consumers:
        if not target_state.scan.is_in_focus(consumer.name):
            continue
        diagnosis = _diagnose_consumer(consumer, target_state, plan, setbacks)
        diagnoses.append(diagnosis)
        findings += diagnosis.findings
    findings += _conflict_findings(target_state, plan)
    findings += _target_findings(target_state)
    report = Report(
        str(target_state.target.path),
        _merge_needs(diagnoses),
        sort_findings(findings),
        not_covered=_list_unjudged(target_state, diagnoses),
    )
    return Outcome(
        report,
        target_state.target,
        target_state.loader.knowledge,
        tuple(diagnoses),
        tuple(setbacks.search_gaps),
        remarks=(*_usage_remarks(target_state), *notebook_remarks(target_state)),
        healthy_packages=target_state.scan.healthy_packages,
        is_about_one_package=bool(target_state.request.module),
        import_tested=tuple(target_state.scan.imported),
        target_arguments=target_state.request.format_target_arguments(),
        fix_command=target_state.request.as_fix_command(),
    )


def _list_unjudged(
    target_state: TargetState, diagnoses: Sequence[ConsumerDiagnosis]
) -> tuple[str, ...]:
    """Return the packages, or the program, that only a run can judge, and that none has."""
    names = []
    if not target_state.target.interpreter:
        names.append(target_state.target.path.name)
    for name, imported in target_state.scan.imported.items():
        if not imported.record or imported.main_failure:
            names.append(name)
    broken = {diagnosis.consumer.name for diagnosis in diagnoses if diagnosis.has_error}
    return tuple(name for name in names if name not in broken)


def _diagnose_consumer(
    consumer: Consumer, target_state: TargetState, plan: Plan, setbacks: Setbacks
) -> ConsumerDiagnosis:
    """Return one consumer's needs, the causes of those that are unmet, and its findings."""
    target = target_state.target
    if consumer.cpu_only:
        from libshim.diagnosis.cpu_build import cpu_only_finding

        finding = cpu_only_finding(consumer, target, target_state.request.host)
        return ConsumerDiagnosis(consumer, {}, {}, (finding,), None)

    answers = dict(target_state.answers[consumer.name])
    if consumer.name == CONDA_PROGRAMS and _lacks_only_what_a_run_showed(answers):
        consumer = replace(consumer, called="A program")  # It is not known which.
    for name in list_unobtainable_guesses(consumer.name, target_state, plan):
        answers[name] = replace(answers[name], need=replace(answers[name].need, is_offered=False))
    hints = _make_hint_builder(consumer, target_state, plan, setbacks)
    causes = diagnose_unmet_needs(answers, hints)
    if consumer.name == CONDA_PROGRAMS and target_state.shim:
        causes = explain_withheld_links(causes, target_state.shim)
    findings = list(consumer.notes)
    findings += library_findings(answers, causes, target_state.options.features, hints)
    findings += _linker_name_findings(consumer, target_state)
    shim = target_state.shim
    findings += vendor_file_findings(shim, target_state.loader, hints)
    if shim:
        findings += absent_data_findings(answers, shim.generation, target_state.loader, hints)
    helpers = locate_helpers(consumer, target_state)
    missing = [need for need, program in helpers.items() if not program]
    findings += missing_program_findings(
        consumer, missing, plan, hints.fix_command, setbacks.offline_hint
    )
    cuda_version = consumer.built_with.get(CUDA, ())
    if cuda_version:
        cudnn = _cudnn_version(answers)
        findings += driver_findings(consumer, target_state, plan, cudnn, setbacks.offline_hint)
    if hints.skip_reason:
        findings.append(hints.skip_reason)

    shown = {}
    for name, answer in answers.items():
        if _is_worth_showing(answer, target_state):
            shown[name] = answer
    driver_note = find_driver_in_use(consumer, target_state, plan).describe_cuda_support(
        cuda_version
    )
    return ConsumerDiagnosis(consumer, shown, causes, tuple(findings), driver_note, helpers)


def _lacks_only_what_a_run_showed(answers: Mapping[str, NeedResult]) -> bool:
    """Say whether some required need is unmet, and no binary links any that is."""
    unmet = [each.need for each in answers.values() if each.status != "ok" and each.need.required]
    return bool(unmet) and all(need.origin in ("observed", "named") for need in unmet)


def list_unobtainable_guesses(consumer: str, target_state: TargetState, plan: Plan) -> list[str]:
    """Return the libraries that a consumer's code names, and that no index has.

    Such a name is most likely another system's, or an alternative's, so it counts as an extra.
    """
    consumer_plan = plan.find_consumer_plan(consumer)
    names = []
    for name, answer in target_state.answers[consumer].items():
        if consumer_plan and answer.need.is_guess and consumer_plan.is_in_no_index(name):
            names.append(name)
    return names


def _make_hint_builder(
    consumer: Consumer, target_state: TargetState, plan: Plan, setbacks: Setbacks
) -> HintBuilder:
    """Return what words a consumer's hints, from its plan and from what has gone wrong so far."""
    driver = find_expected_driver(consumer, target_state, plan)
    return HintBuilder(
        consumer,
        plan.find_consumer_plan(consumer.name),
        target_state.loader.knowledge,
        target_state.target.platform,
        fix_command=target_state.request.as_fix_command(),
        has_distribution=_may_use_distribution(target_state),
        search_timed_out=any(gap.hit_limit for gap in setbacks.search_gaps),
        skipped_download_hint=setbacks.offline_hint,
        has_blocking_fault=has_blocking_fault(target_state, consumer, driver),
        skip_reason=setbacks.skipped.get(consumer.name),
        makers_wheel_command=_format_makers_wheel_command(consumer, target_state),
    )


def _may_use_distribution(target_state: TargetState) -> bool:
    """Say whether a fix may download with a package manager, as far as shows without running it."""
    if not (target_state.settings.distribution and target_state.target.platform.system == "linux"):
        return False
    return bool(find_manager_programs())


def _format_makers_wheel_command(consumer: Consumer, target_state: TargetState) -> str:
    """Return the command that installs its makers' wheel of a consumer's libraries, if any."""
    distribution = consumer.distribution
    if not distribution:
        return ""
    wheels = target_state.loader.knowledge.parts.makers_wheels
    wheel = wheels.get(normalize_package_name(distribution.name))
    if not wheel:
        return ""
    spec = wheel.format(version=distribution.version)
    return wheel_installer(target_state.target, distribution).install_command([spec])


def _linker_name_findings(consumer: Consumer, target_state: TargetState) -> Iterator[Finding]:
    """Yield an error for each library that a consumer's linker would not find by its name."""
    shim = target_state.shim
    section = shim.find_section(consumer.name) if shim else None
    for path, name in link_time_libraries(consumer, target_state.loader).items():
        if not is_missing_linker_name(name, target_state.loader):
            continue
        if section and path in section.texts:  # The fix provides it.
            continue
        linker_name = Path(path).name
        message = (
            f"{consumer.title} cannot build its launcher: the linker asks for "
            f"`{linker_name}`, and this machine has only `{name}`."
        )
        hint = f"`{target_state.request.as_fix_command()}` repairs this without root."
        yield Finding("name-mismatch", "error", message, hint, (linker_name,))


def _cudnn_version(answers: Mapping[str, NeedResult]) -> Version:
    """Return the version of the cuDNN that loads, or () if none does."""
    for answer in answers.values():
        if answer.status == "ok" and answer.candidate and answer.candidate.family == "cudnn":
            return answer.candidate.version
    return ()


def _is_worth_showing(answer: NeedResult, target_state: TargetState) -> bool:
    """Say whether a need belongs in the report.

    The C library and a package's own parts do not, unless something is wrong with them.
    """
    family = answer.family
    if family.kind not in ("general", "system") or answer.objection or not answer.candidate:
        return True
    if not target_state.target.interpreter:
        return family.kind == "general"
    shim = target_state.shim
    is_linked = bool(shim and answer.place and answer.place.path.is_relative_to(shim.generation))
    is_named = any(answer.need.name == need.name for need in target_state.scan.needs)
    return answer.depends_on_shell or is_named or (is_linked and not family.is_runtime)


def _merge_needs(diagnoses: Sequence[ConsumerDiagnosis]) -> tuple[NeedStatus, ...]:
    """Return the report's needs. Consumers that get the same answer for a name share an entry."""
    merged: dict[tuple[str, str, str | None], NeedStatus] = {}
    for diagnosis in diagnoses:
        for name, status in _iter_need_statuses(diagnosis):
            key = (name, status.status, status.path)
            if earlier := merged.get(key):
                required = earlier.required or status.required
                wanted_by = earlier.wanted_by + status.wanted_by
                status = replace(status, required=required, wanted_by=wanted_by)
            merged[key] = status
    return tuple(merged.values())


def _iter_need_statuses(diagnosis: ConsumerDiagnosis) -> Iterator[tuple[str, NeedStatus]]:
    """Yield the whole name and the status of each of one consumer's libraries and programs."""
    wanted_by = (diagnosis.consumer.name,)
    for name, answer in diagnosis.answers.items():
        path = str(answer.candidate.file) if answer.candidate else None
        required = answer.need.required
        yield name, NeedStatus(Path(name).name, required, answer.status, path, wanted_by)
    for need, program in diagnosis.helpers.items():
        if program:
            yield need.name, NeedStatus(need.name, need.required, "ok", str(program), wanted_by)
        else:
            yield need.name, NeedStatus(need.name, need.required, "missing", None, wanted_by)


def _conflict_findings(target_state: TargetState, plan: Plan) -> Iterator[Finding]:
    """Yield the findings about consumers whose libraries get in each other's way."""
    consumers = target_state.scan.consumers
    loader = target_state.loader
    shim = target_state.shim
    yield from toolkit_conflict_findings(consumers, target_state.answers, shim, loader.knowledge)
    if shim:
        fix_command = None if plan.consumer_plans else target_state.request.as_fix_command()
        yield from bundled_conflict_findings(consumers, shim, loader, fix_command)


def _target_findings(target_state: TargetState) -> Iterator[Finding]:
    """Yield the findings about the driver, this shell, the last fix and the target as a whole."""
    scan = target_state.scan
    consumers = [consumer for consumer in scan.consumers if scan.is_in_focus(consumer.name)]
    if any(CUDA in consumer.built_with and not consumer.cpu_only for consumer in consumers):
        yield from target_state.driver.problems
        yield from unreachable_driver_findings(target_state.loader)
    yield from _widened_target_findings(target_state)
    yield from pollution_findings(target_state.request.host, target_state.loader)
    yield from python_version_findings(target_state.target, target_state.shim)
    if target_state.shim:
        yield from _shim_findings(target_state.shim, target_state)
    yield from _platform_findings(target_state)


def _widened_target_findings(target_state: TargetState) -> Iterator[Finding]:
    """Yield a warning if the user named a part of an environment, and gets all of it."""
    request = target_state.request
    target = target_state.target
    named = request.host.absolute_path(request.target or target.path)
    is_in_site = any(folder.name in ("site-packages", "dist-packages") for folder in named.parents)
    if is_in_site and target.interpreter:
        message = f"`{named}` is part of `{target.path}`, so all of that is the target."
        yield Finding("not-checked", "warning", message, "for one program in it, name its file.")


def _shim_findings(shim: Shim, target_state: TargetState) -> Iterator[Finding]:
    """Yield what is wrong with the last fix."""
    fix_command = target_state.request.as_fix_command()
    if shim.is_unloadable_legacy_fix:
        message = "An earlier libshim made the fix on a newer system, and it does not load here."
        hint = f"`{fix_command}` makes a fix for this kind of machine, and keeps the other."
        yield Finding("stale-shim", "error", message, hint)
    for problem in shim.list_problems():
        message = f"The last fix is out of date: {problem}."
        yield Finding("stale-shim", "warning", message, f"`{fix_command}` brings it up to date.")
    yield from shim_access_findings(shim, fix_command)
    if target_state.target.interpreter:
        yield from _inactive_hook_findings(shim, target_state)


def _inactive_hook_findings(shim: Shim, target_state: TargetState) -> Iterator[Finding]:
    """Yield a warning if an environment's fix does not start by itself."""
    if target_state.request.host.is_hook_disabled:
        message = "`LIBSHIM_DISABLE` is set, so the fix is off in this shell."
        yield Finding("stale-shim", "warning", message, "unset that variable.")
    elif not shim.place.hook_folder and shim.is_hook_working():
        target = quote_for_shell(str(target_state.target.path))
        yield Finding(
            "env-not-inherited",
            "warning",
            "This environment is read-only and ignores your own site-packages, so the fix cannot "
            "start by itself.",
            f"use `libshim run --target {target} -- python ...`, or "
            f'`eval "$(libshim activate --shell bash {target})"`.',
        )


def _platform_findings(target_state: TargetState) -> Iterator[Finding]:
    """Yield the findings about a 32-bit Python, and about a target for another system."""
    target = target_state.target
    if target.interpreter and target.platform.machine == "x86":
        yield Finding(
            "wrong-bitness",
            "error",
            "This Python is 32-bit, and CUDA and the packages that use it are 64-bit only.",
            "install a 64-bit Python, and make the environment again with it.",
        )
    if target_state.request.host.system != target.platform.system:
        yield Finding(
            "not-checked",
            "info",
            f"This is a {target.platform.system.title()} target, so its system folders and "
            "search path cannot be seen from here. A library shown as missing may be in them.",
            "run `libshim check` on that system to be sure.",
        )


def _usage_remarks(target_state: TargetState) -> Iterator[str]:
    """Yield how to use a fix, where that is not automatic."""
    shim = target_state.shim
    if not (shim and shim.receipt and shim.receipt.sections):
        return
    target = target_state.target
    if target.kind == "binary":
        program = quote_for_shell(str(target.path)) if target.path.is_file() else "PROGRAM"
        yield f"Start it with `libshim run -- {program}`."
    elif remark := describe_activation(shim):
        yield remark
