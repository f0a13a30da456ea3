"""Imports a framework in a child process of the target's own Python, and computes on the GPU."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from libshim.diagnosis.import_test import ImportResult, try_import
from libshim.diagnosis.logs import explain_log
from libshim.host import Host
from libshim.host.child import ChildReport, ChildResult, run_child
from libshim.knowledge import Knowledge
from libshim.model.errors import describe_os_error
from libshim.model.findings import Finding, Severity, sort_findings
from libshim.model.formatting import quote_for_shell
from libshim.model.need import Consumer
from libshim.model.target import Target
from libshim.targets.interpreter import cannot_run_error

__all__ = ["StageResult", "Verification", "verify_consumer"]

_SCRIPTS_FOLDER = Path(__file__).with_name("scripts")
_MAX_EVIDENCE_LENGTH = 400
_NO_TEST_REASON = "libshim has no test computation for it"
_RUN_MANUALLY_HINT = "run it yourself, and give any error to `libshim explain`."
# Each stage, and what the package could not do if it fails.
_STAGE_FAILURE_MESSAGES = {
    "import": "could not be imported",
    "devices": "could not find a {device}",
    "matmul": "lists the {device}, but could not compute a matrix product on it",
    "convolution": "lists the {device}, but could not compute a convolution on it",
    "xla": "lists the {device}, but could not run an XLA-compiled function on it",
}


@dataclass(frozen=True)
class StageResult:
    name: str
    status: Literal["ok", "failed", "not-run"]
    detail: str = ""


@dataclass(frozen=True)
class Verification:
    stages: tuple[StageResult, ...]
    findings: tuple[Finding, ...]
    output: str = ""  # The start and the end of what the child printed.

    @property
    def ok(self) -> bool:
        return all(stage.status == "ok" for stage in self.stages)


def verify_consumer(
    consumer: Consumer,
    target: Target,
    host: Host,
    knowledge: Knowledge,
    *,
    timeout: float,
    device: Literal["GPU", "CPU"] = "GPU",
    on_start: Callable[[str], None] = lambda stage: None,
) -> Verification:
    """`on_start` hears each stage's name as it begins, on another thread. Aimed at the CPU, the
    stages prove their own code on a machine with no GPU."""
    framework, interpreter = consumer.stack, target.interpreter
    has_script = bool(framework and framework.verify_script)
    if interpreter and interpreter.runs_here and consumer.modules and not has_script:
        on_start("import")
        return _verification_from_import(
            consumer, try_import(consumer, interpreter, host.variables, timeout), knowledge
        )
    if not (framework and framework.verify_script and interpreter):
        return _skipped_verification(consumer, _NO_TEST_REASON, _RUN_MANUALLY_HINT)
    names = [name for name in _STAGE_FAILURE_MESSAGES if name != "xla" or "xla" in framework.uses]
    if not interpreter.runs_here:
        why = "its Python is for Windows"
        return _skipped_verification(
            consumer, why, "run `libshim verify` on the Windows machine.", names
        )

    def hear(report: ChildReport) -> None:
        if report[1:] == ("started", ""):
            on_start(report[0])

    scripts = (_SCRIPTS_FOLDER / "runner.py", _SCRIPTS_FOLDER / framework.verify_script)
    command = (interpreter.executable, "-u", *scripts, device, *names)
    try:
        outcome = run_child(command, host.variables, host.cwd, timeout, hear)
    except OSError as error:
        raise cannot_run_error(interpreter.executable, describe_os_error(error)) from None
    stages = tuple(_parse_stage_results(names, outcome))
    findings = sort_findings(_verification_findings(consumer, device, stages, outcome, knowledge))
    return Verification(stages, findings, outcome.output.decode("utf-8", "replace"))


def _verification_from_import(
    consumer: Consumer, attempt: ImportResult, knowledge: Knowledge
) -> Verification:
    """For a package that libshim has no test computation for."""
    output = attempt.output.decode("utf-8", "replace")
    if not (complaint := attempt.error_message or attempt.missing_module_message):
        untested = (
            _skipped_verification(consumer, _NO_TEST_REASON, _RUN_MANUALLY_HINT).findings
            if consumer.stack
            else ()
        )
        return Verification((StageResult("import", "ok"),), untested, output)
    message = f"{consumer.title} {_STAGE_FAILURE_MESSAGES['import']}: {complaint}."
    hint = f"run `libshim check -- python -c {quote_for_shell(f'import {consumer.modules[0]}')}`."
    causes = explain_log(io.BytesIO(attempt.output), knowledge).causes
    findings = sort_findings([*causes, Finding("verify-failed", "error", message, hint)])
    return Verification((StageResult("import", "failed", complaint),), findings, output)


def _skipped_verification(
    consumer: Consumer, why: str, hint: str, names: Sequence[str] = ("import",)
) -> Verification:
    finding = Finding("not-checked", "warning", f"{consumer.title} was not run: {why}.", hint)
    return Verification(tuple(StageResult(name, "not-run", why) for name in names), (finding,))


def _parse_stage_results(names: list[str], outcome: ChildResult) -> Iterator[StageResult]:
    latest = {report[0]: report[1:] for report in outcome.reports if len(report) == 3}
    has_failed = False
    for name in names:
        status, detail = latest.get(name, ("", ""))
        if status == "ok":
            yield StageResult(name, "ok", detail)
        elif status or not has_failed:  # With no verdict, this is where the process ended.
            has_failed = True
            yield StageResult(name, "failed", detail or f"the process {outcome.exit_description}")
        else:
            yield StageResult(name, "not-run", "an earlier stage failed")


def _verification_findings(
    consumer: Consumer,
    device: str,
    stages: tuple[StageResult, ...],
    outcome: ChildResult,
    knowledge: Knowledge,
) -> list[Finding]:
    failed = next((stage for stage in stages if stage.status == "failed"), None)
    # Ordinary work needs no XLA, and what has computed is not ruled out, whatever its log says.
    severity: Severity = "error" if failed and failed.name != "xla" else "warning"
    causes = [
        replace(cause, severity=severity) if cause.severity == "error" else cause
        for cause in explain_log(io.BytesIO(outcome.output), knowledge).causes
    ]
    if not failed:
        return causes
    hint = "run `libshim check`, which looks at the libraries, the driver and the GPU."
    if outcome.status is None:
        hint = (
            "allow more time with `--timeout`: a first start can spend many minutes compiling for "
            "the GPU, and `libshim check` says whether this one does."
        )
    problem = _STAGE_FAILURE_MESSAGES[failed.name].format(device=device)
    message = f"{consumer.title} {problem}: {failed.detail.rstrip('.')}."
    last_line = outcome.output.strip().rpartition(b"\n")[2].decode("utf-8", "replace")
    # What a process that crashed or hung said last is often the only clue.
    evidence = last_line[-_MAX_EVIDENCE_LENGTH:] if outcome.status != 0 else ""
    return [*causes, Finding("verify-failed", severity, message, hint, evidence=evidence or None)]
