"""The first step of a plain fix: import each package that only a run can judge."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from libshim.model.findings import Finding, Severity
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.plan import Plan
from libshim.model.progress import Progress
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.import_evidence import ImportedPackage
from libshim.needs.import_record import FailedImport, FixInEffect, ImportCache, ImportRecord
from libshim.repair.findings import list_unobtainable_guesses
from libshim.repair.importer import (
    LONG_TIMEOUT_SECONDS,
    TIMEOUT_SECONDS,
    Importer,
    ImportJob,
    index_consumers,
)
from libshim.repair.outcome import Outcome
from libshim.repair.target_state import TargetState
from libshim.repair.watch.findings import has_error_about
from libshim.shims.installed import Shim, describe_fix_in_effect
from libshim.shims.placement import find_active_placement

_NO_DISPLAY = re.compile(r"\bdisplay\b|X (server|connection)", re.IGNORECASE)
_ABOUT_GPU = re.compile(r"cuda|cuinit|gpu|driver|device|nvidia|nvml", re.IGNORECASE)


def ask_packages(target_state: TargetState, progress: Progress) -> TargetState:
    """Import the packages that have no record yet, and return the state with what they show."""
    python = target_state.target.interpreter
    jobs = _list_jobs(target_state)
    if not (jobs and python and python.runs_here):
        return target_state

    packages = target_state.scan.imported
    records = import_and_remember(jobs, packages, target_state.shim, target_state, progress)
    return target_state.with_import_records(records)


def import_and_remember(
    jobs: Sequence[ImportJob],
    packages: Mapping[str, ImportedPackage],
    shim: Shim | None,
    target_state: TargetState,
    progress: Progress,
) -> dict[str, ImportRecord]:
    """Run imports with an installed fix in effect, and save and return their records."""
    with progress.task(f"Importing {format_name_list(job.name for job in jobs)}"):
        records = Importer.with_shim(target_state, shim).import_all(jobs)
    save_records(records, packages, describe_fix_in_effect(shim), target_state)
    return records


def save_records(
    records: Mapping[str, ImportRecord],
    packages: Mapping[str, ImportedPackage],
    fix: FixInEffect,
    target_state: TargetState,
) -> None:
    """Remember how these packages' imports went with a fix in effect.

    A package that failed for no library's sake is left out, since any change may cure that.
    """
    cache = ImportCache(target_state.loader, target_state.request.host)
    for name, record in records.items():
        if name not in packages:
            continue
        imported = replace(packages[name], record=record)
        failure = imported.main_failure
        if not failure or failure.blamed:
            cache.put(imported.package, record, fix)
    cache.save()


def remember_unobtainable_guesses(plan: Plan, target_state: TargetState) -> None:
    """Note in each package's record what no index had for it, so that no later fix asks again."""
    host = target_state.request.host
    cache = ImportCache(target_state.loader, host)
    fix = describe_fix_in_effect(Shim.load(find_active_placement(target_state.target, host)))
    for name in target_state.scan.imported.keys() & target_state.answers.keys():
        package = target_state.scan.imported[name].package
        earlier = target_state.scan.imported[name].record
        names = list_unobtainable_guesses(name, target_state, plan)
        names += earlier.unobtainable if earlier else ()
        record = cache.get(package, fix) if names else None
        if record and set(names) != set(record.unobtainable):
            cache.put(package, replace(record, unobtainable=tuple(dict.fromkeys(names))), fix)
            cache.save()


def import_failure_findings(
    records: Mapping[str, ImportRecord], outcome: Outcome, target_state: TargetState
) -> Iterator[Finding]:
    """Yield a finding for each package whose import failed, unless the report has said why."""
    explained = {each.consumer.name for each in outcome.diagnoses if each.has_error}
    for name, record in records.items():
        if name not in target_state.scan.imported or name in explained:
            continue
        imported = replace(target_state.scan.imported[name], record=record)
        failure = imported.main_failure
        if not failure:
            yield from _submodule_failure_findings(name, record, target_state)
        elif not has_error_about(outcome.report, failure.misses):
            may_stop_work = _may_stop_work(failure, imported, target_state)
            severity: Severity = "error" if may_stop_work else "warning"
            yield import_failure_finding(name, failure, severity, target_state)


def unnamed_library_remarks(target_state: TargetState) -> Iterator[str]:
    """Yield one remark that names the wrappers whose source and import show no library.

    Such a package works out a name when it is used, or takes one from its caller.
    """
    names = []
    for name, imported in target_state.scan.imported.items():
        has_shown_nothing = not (name in target_state.answers or imported.main_failure)
        if imported.plan.is_wrapper_of_unnamed_libraries and has_shown_nothing:
            names.append(name)
    if names:
        yield (
            f"Only real work shows which libraries {format_name_list(names)} will open. "
            "If that fails, run it with `libshim fix -- COMMAND`."
        )


def is_fault_of_machine(package: str, failure: FailedImport, target_state: TargetState) -> bool:
    """Say whether an import may have lacked only the driver or a display, as on a login node."""
    consumer = index_consumers(target_state).get(package)
    may_be_about_gpu = failure.points_to_native_code or _ABOUT_GPU.search(failure.error)
    if consumer and consumer.built_with and target_state.driver.problems and may_be_about_gpu:
        return True
    knowledge = target_state.loader.knowledge
    words = re.findall(r"[\w.+-]+", failure.error)
    lacks_driver = any(knowledge.family_of(word).kind == "driver" for word in words)
    return lacks_driver or bool(_NO_DISPLAY.search(failure.error))


def _list_jobs(target_state: TargetState) -> list[ImportJob]:
    """Return the imports to run: all that are not known to work, and the one that is named."""
    consumers = index_consumers(target_state)
    named = target_state.scan.named_package
    jobs = []
    for name, imported in target_state.scan.imported.items():
        if name == named:
            jobs.append(ImportJob(name, imported.plan, consumers.get(name), LONG_TIMEOUT_SECONDS))
        elif not imported.is_known_to_import:
            jobs.append(ImportJob(name, imported.plan, consumers.get(name), TIMEOUT_SECONDS))
    return jobs


def _submodule_failure_findings(
    package: str, record: ImportRecord, target_state: TargetState
) -> Iterator[Finding]:
    """Yield a warning if a submodule finds the library that it wanted, and fails on that file."""
    answers = target_state.answers.get(package, {}).values()
    failure = record.find_failure(each.need.module for each in answers if each.need.is_wanted)
    if failure and failure.points_to_native_code and not failure.blamed:
        message = f"`import {failure.step}` still fails: {failure.error}."
        hint = "name another copy of that library with `--search PATH`."
        yield Finding("verify-failed", "warning", message, hint, (package,))


def import_failure_finding(
    name: str, failure: FailedImport, severity: Severity, target_state: TargetState
) -> Finding:
    """Return the finding for an import that failed, and that no library of ours would cure.

    It is only a warning, whatever `severity` is, if the import may work on another machine.
    """
    code = quote_for_shell(f"import {failure.step}")
    hint = f"run `{_format_python(target_state)} -c {code}` to see all of its error."
    if failure.timed_out and name != target_state.scan.named_package:
        hint = (
            f"with this environment active, `libshim fix {name}` gives it {LONG_TIMEOUT_SECONDS} s."
        )
    elif failure.blamed and target_state.request.lock:
        hint = "the lock lacks a library. Run `libshim fix --no-lock`, and then `libshim lock`."
    elif failure.lacks_python_module:
        hint = _advise_on_absent_module(failure, target_state)
    elif is_fault_of_machine(name, failure, target_state):
        severity = "warning"
        hint = "run it where there is a display, or the GPU's driver, as it asks."
    message = f"`import {failure.step}` still fails: {failure.error}."
    return Finding("verify-failed", severity, message, hint, (name,))


def _advise_on_absent_module(failure: FailedImport, target_state: TargetState) -> str:
    """Return the hint for an absent module, which pip cannot install if it is Python's own."""
    from libshim.diagnosis.logs import explain_log  # A fix that works needs none of that code.

    log = io.BytesIO(failure.error.encode(errors="replace"))
    for finding in explain_log(log, target_state.loader.knowledge).findings:
        if finding.code == "incomplete-python":
            return finding.hint
    return "install the Python package that has that module."


def _format_python(target_state: TargetState) -> str:
    """Return the word that starts the target's Python in the user's shell."""
    interpreter = target_state.target.interpreter
    if interpreter and target_state.request.format_target_arguments():
        return quote_for_shell(str(interpreter.executable))
    return "python"


def _may_stop_work(
    failure: FailedImport, imported: ImportedPackage, target_state: TargetState
) -> bool:
    """Say whether a package's failed import is likely to stop the user's work with native code.

    It is not if the package hardly uses any. Nor is it if only another package is meant to import
    this one, perhaps after some preparation, and no library was missed.
    """
    package = imported.package
    if package.name == target_state.scan.named_package or failure.misses:
        return True
    if InstalledDistributions(target_state.target).is_required_by_another(package.location):
        return failure.points_to_native_code
    is_native = bool(imported.plan.profile.wrappers or package.libraries)
    return is_native or package.name in target_state.answers
