"""Imports a package in a child process of the target's own Python."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host.child import run_child
from libshim.model.errors import describe_os_error
from libshim.model.need import Consumer, ConsumerBinary
from libshim.model.target import Interpreter
from libshim.needs.imports import dotted_name
from libshim.targets.interpreter import cannot_run_error

_IMPORTER_SCRIPT = Path(__file__).parent / "verify" / "scripts" / "importer.py"


@dataclass(frozen=True)
class ImportResult:
    last_step: str  # The last module or file that it tried.
    error_message: str | None  # None if all of them loaded.
    missing_module_message: (
        str | None
    )  # Python's words, if an import got no further than a missing module.
    output: bytes
    timed_out: bool


def try_import(
    consumer: Consumer,
    python: Interpreter,
    variables: Mapping[str, str],
    timeout: float,
    hook: Sequence[str] = (),
) -> ImportResult:
    """A framework's binaries are loaded only by its own code, since they count on it."""
    entries = [] if consumer.stack else [e for e in consumer.entries if e.required or e.preloaded]
    steps = [(module, "", True) for module in (consumer.modules[0], *consumer.opened_by)]
    for entry in (entry for entry in entries if not _is_plugin(entry)):
        is_imported = entry.required and entry.is_module
        module = ".".join(dotted_name(entry.path, consumer.location)) if is_imported else ""
        steps.append((module.removesuffix(".__init__"), str(entry.path), entry.required))
    job = {"hook": hook, "steps": steps}
    with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
        (path := Path(scratch, "job.json")).write_text(json.dumps(job), "ascii")
        command = (python.executable, "-B", "-u", _IMPORTER_SCRIPT, path)
        try:
            outcome = run_child(command, variables, Path(scratch), timeout)
        except OSError as error:
            raise cannot_run_error(python.executable, describe_os_error(error)) from None
    reports = [report for report in outcome.reports if len(report) == 3]
    step, status, detail = reports[-1] if reports else (consumer.modules[0], "", "")
    complaints = {"ok": None, "failed": detail.rstrip(".")}
    last_words = outcome.output.decode(errors="replace").strip("-\n\r ").rpartition("\n")[2][-200:]
    ending = f"the process {outcome.exit_description}" + (
        f", after `{last_words}`" if last_words else ""
    )
    return ImportResult(
        last_step=step,
        error_message=complaints.get(status, ending),
        missing_module_message=next(
            (text for _, kind, text in reports if kind == "lacks-module"), None
        ),
        output=outcome.output,
        timed_out=outcome.status is None,
    )


def _is_plugin(entry: ConsumerBinary) -> bool:
    """It is only named like a module. Loaded out of turn, TensorFlow's abort the process."""
    inspector = Inspector()
    try:
        starts = inspector.find_symbols(inspector.read(entry.path), "PyInit|PyModExport")
    except BadBinary:
        return False
    return entry.is_module and not starts
