"""Imports a package in a child process of the target's own Python."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host.child import run_child
from libshim.model.errors import reason
from libshim.model.need import Consumer, Entry
from libshim.model.target import Interpreter
from libshim.needs.imports import dotted_name
from libshim.targets.interpreter import does_not_run

_SCRIPT = Path(__file__).parent / "verify" / "scripts" / "importer.py"


@dataclass(frozen=True)
class Attempt:
    step: str  # The last module or file that it tried.
    complaint: str | None  # None if all of them loaded.
    lacks_module: str | None  # Python's words, if an import got no further than a missing module.
    output: bytes
    timed_out: bool


def try_import(
    consumer: Consumer,
    python: Interpreter,
    variables: Mapping[str, str],
    timeout: float,
    hook: Sequence[str] = (),
) -> Attempt:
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
        command = (python.executable, "-B", "-u", _SCRIPT, path)
        try:
            outcome = run_child(command, variables, Path(scratch), timeout)
        except OSError as error:
            raise does_not_run(python.executable, reason(error)) from None
    reports = [report for report in outcome.reports if len(report) == 3]
    step, status, detail = reports[-1] if reports else (consumer.modules[0], "", "")
    complaints = {"ok": None, "failed": detail.rstrip(".")}
    last_words = outcome.output.decode(errors="replace").strip("-\n\r ").rpartition("\n")[2][-200:]
    ending = f"the process {outcome.ending}" + (f", after `{last_words}`" if last_words else "")
    return Attempt(
        step=step,
        complaint=complaints.get(status, ending),
        lacks_module=next((text for _, kind, text in reports if kind == "lacks-module"), None),
        output=outcome.output,
        timed_out=outcome.status is None,
    )


def _is_plugin(entry: Entry) -> bool:
    """It is only named like a module. Loaded out of turn, TensorFlow's abort the process."""
    inspector = Inspector()
    try:
        starts = inspector.symbols_matching(inspector.read(entry.path), "PyInit|PyModExport")
    except BadBinary:
        return False
    return entry.is_module and not starts
