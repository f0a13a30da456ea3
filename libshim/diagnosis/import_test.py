"""Imports a package in a child process of the target's own Python."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host.child import ChildReport, ChildResult, run_child
from libshim.model.errors import describe_os_error
from libshim.model.need import Consumer, ConsumerBinary
from libshim.model.target import Interpreter
from libshim.needs.imports import dotted_name
from libshim.targets.interpreter import cannot_run_error

_IMPORTER_SCRIPT = Path(__file__).parent / "verify" / "scripts" / "importer.py"
_MAX_LAST_LINE_LENGTH = 200

# A module to import, a file to load, and whether it is required. Either name may be empty.
_ImportStep = tuple[str, str, bool]


@dataclass(frozen=True)
class ImportResult:
    """How far an import got, and what it printed."""

    last_step: str  # The last module or file that it tried.
    error_message: str | None  # None if all of them loaded.
    # Python's words, if an import got no further than a missing module.
    missing_module_message: str | None
    output: bytes
    timed_out: bool


def try_import(
    consumer: Consumer,
    python: Interpreter,
    variables: Mapping[str, str],
    timeout: float,
    hook: Sequence[str] = (),
) -> ImportResult:
    """Import a consumer and load its binaries in a child process, and return how that went."""
    job = {"hook": hook, "steps": _list_import_steps(consumer)}
    with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
        job_file = Path(scratch, "job.json")
        job_file.write_text(json.dumps(job), "ascii")
        command = (python.executable, "-B", "-u", _IMPORTER_SCRIPT, job_file)
        try:
            outcome = run_child(command, variables, Path(scratch), timeout)
        except OSError as error:
            raise cannot_run_error(python.executable, describe_os_error(error)) from None
    return _parse_import_result(outcome, consumer.modules[0])


def _list_import_steps(consumer: Consumer) -> list[_ImportStep]:
    """Return the modules to import and the binaries to load, in order."""
    steps = [(module, "", True) for module in (consumer.modules[0], *consumer.opened_by)]
    if consumer.stack:  # A framework's binaries count on being loaded by its own code.
        return steps
    for entry in consumer.entries:
        if not (entry.required or entry.preloaded) or _is_plugin(entry):
            continue
        module = ""
        if entry.required and entry.is_module:
            module = ".".join(dotted_name(entry.path, consumer.location))
        steps.append((module.removesuffix(".__init__"), str(entry.path), entry.required))
    return steps


def _is_plugin(entry: ConsumerBinary) -> bool:
    """Say whether a binary is named like a Python module, but has no module's entry point.

    Loaded out of turn, TensorFlow's plugins abort the process.
    """
    inspector = Inspector()
    try:
        entry_points = inspector.find_symbols(inspector.read(entry.path), "PyInit|PyModExport")
    except BadBinary:
        return False
    return entry.is_module and not entry_points


def _parse_import_result(outcome: ChildResult, first_step: str) -> ImportResult:
    """Return what the importer script's reports say."""
    reports = [report for report in outcome.reports if len(report) == 3]
    step, status, detail = reports[-1] if reports else (first_step, "", "")
    if status == "ok":
        error_message = None
    elif status == "failed":
        error_message = detail.rstrip(".")
    else:
        error_message = _describe_early_exit(outcome)
    return ImportResult(
        last_step=step,
        error_message=error_message,
        missing_module_message=_find_missing_module_message(reports),
        output=outcome.output,
        timed_out=outcome.status is None,
    )


def _find_missing_module_message(reports: Sequence[ChildReport]) -> str | None:
    """Return Python's words for the first import that stopped at a missing module."""
    for _, status, detail in reports:
        if status == "lacks-module":
            return detail
    return None


def _describe_early_exit(outcome: ChildResult) -> str:
    """Return how a process ended that reported no result, with the last line that it printed."""
    description = f"the process {outcome.exit_description}"
    output = outcome.output.decode(errors="replace").strip("-\n\r ")
    if last_line := output.rpartition("\n")[2]:
        description += f", after `{last_line[-_MAX_LAST_LINE_LENGTH:]}`"
    return description
