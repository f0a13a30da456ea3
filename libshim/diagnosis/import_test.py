"""Imports a package in a child process of the target's own Python."""

import json
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from libshim.host.child import ChildResult, run_child
from libshim.model.errors import describe_os_error
from libshim.model.names import is_within
from libshim.model.need import Consumer
from libshim.model.target import Interpreter
from libshim.targets.interpreter import cannot_run_error

_IMPORTER_SCRIPT = Path(__file__).parent / "verify" / "scripts" / "importer.py"
_MAX_LAST_LINE_LENGTH = 200
_MAX_PROCESSES = 4  # After a module has ended its process, another takes up the remaining steps.


class ImportStep(NamedTuple):
    """A module to import and a file to load, either of which may be empty."""

    name: str
    module: str = ""
    file: str = ""
    is_preloaded: bool = False  # The file is loaded for others' sake, and may fail.


@dataclass(frozen=True)
class StepFailure:
    """One step that did not work."""

    step: str
    error: str
    output: str  # What was printed during the step.
    lacks_python_module: bool = False
    timed_out: bool = False


@dataclass
class ImportResult:
    """How the steps of an import went, and what they printed."""

    failures: list[StepFailure] = field(default_factory=list)
    loaded_files: list[str] = field(default_factory=list)
    python_paths: list[str] = field(default_factory=list)
    output: bytes = b""


def try_import(
    steps: Sequence[ImportStep],
    python: Interpreter,
    variables: Mapping[str, str],
    timeout: float,
    hook: Sequence[str] = (),
    stop: threading.Event | None = None,
) -> ImportResult:
    """Run the steps in a child process, and return how that went."""
    result = ImportResult()
    for _ in range(_MAX_PROCESSES):
        child = _run_importer(steps, python, variables, timeout, hook, stop)
        fatal_step = _add_reports(child, steps[0].name, result)
        if not fatal_step or child.status is None:
            break
        names = [step.name for step in steps]
        later_steps = steps[names.index(fatal_step) + 1 :]
        steps = [step for step in later_steps if not is_within(step.name, fatal_step)]
        if not steps:
            break
    return result


def list_module_steps(modules: Iterable[str]) -> list[ImportStep]:
    return [ImportStep(module, module) for module in modules]


def list_required_steps(consumer: Consumer, top_modules: Sequence[str] = ()) -> list[ImportStep]:
    """Return the modules and binaries that have to load for a consumer to be of use, in order."""
    steps = list_module_steps([*(top_modules or consumer.main_modules), *consumer.opened_by])
    if consumer.stack:  # A framework's binaries count on being loaded by its own code.
        return steps
    for entry in consumer.entries:
        if entry.preloaded:
            steps.append(ImportStep(entry.path.name, "", str(entry.path), is_preloaded=True))
        elif entry.required and not (entry.is_program or entry.is_plugin):
            steps.append(ImportStep(entry.module or entry.path.name, entry.module, str(entry.path)))
    return steps


def _run_importer(
    steps: Sequence[ImportStep],
    python: Interpreter,
    variables: Mapping[str, str],
    timeout: float,
    hook: Sequence[str],
    stop: threading.Event | None,
) -> ChildResult:
    """Run the importer script once, in an empty folder."""
    with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
        job_file = Path(scratch, "job.json")
        job_file.write_text(json.dumps({"hook": hook, "steps": steps}), "ascii")
        command = (python.executable, "-B", "-u", _IMPORTER_SCRIPT, job_file)
        try:
            return run_child(command, variables, Path(scratch), timeout, stop=stop)
        except OSError as error:
            raise cannot_run_error(python.executable, describe_os_error(error)) from None


def _add_reports(child: ChildResult, first_step: str, result: ImportResult) -> str | None:
    """Add what one process has reported. Return the step at which it died, if it did."""
    result.output += child.output
    output = child.output.decode(errors="replace").replace("\r\n", "\n")
    current_step = first_step
    for step, status, detail in (report for report in child.reports if len(report) == 3):
        if status == "done":
            return None
        if status == "started":
            current_step = step
        elif status == "loaded":
            result.loaded_files.append(json.loads(detail))
        elif status == "python":
            result.python_paths.append(json.loads(detail))
        elif status != "ok":
            printed = _extract_output_of(step, output)
            lacks_module = status == "lacks-module"
            result.failures.append(StepFailure(step, detail.rstrip("."), printed, lacks_module))

    printed = _extract_output_of(current_step, output)
    error = _describe_early_exit(child, printed)
    timed_out = child.status is None
    result.failures.append(StepFailure(current_step, error, printed, timed_out=timed_out))
    return current_step


def _extract_output_of(step: str, output: str) -> str:
    """Return what was printed between a step's heading and the next one."""
    after_heading = output.rpartition(f"\n>>> {step}\n")[2]
    return after_heading.partition("\n>>> ")[0]


def _describe_early_exit(child: ChildResult, printed: str) -> str:
    """Return how a process ended that reported no result, with the last line that it printed."""
    description = f"the process {child.exit_description}"
    if last_line := printed.strip("-\n ").rpartition("\n")[2]:
        description += f", after `{last_line[-_MAX_LAST_LINE_LENGTH:]}`"
    return description
