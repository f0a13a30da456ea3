"""Asks packages what they lack, by importing them in watched child processes."""

import os
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.diagnosis.import_test import (
    ImportStep,
    StepFailure,
    list_module_steps,
    list_required_steps,
    try_import,
)
from libshim.formats.receipt import Receipt
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.formatting import format_name_list
from libshim.model.need import Consumer
from libshim.needs.absent_files import drop_searches_of_path
from libshim.needs.blame import split_misses_by_blame
from libshim.needs.import_plan import ImportPlan
from libshim.needs.import_record import FailedImport, ImportRecord
from libshim.needs.observed import MissedLibrary, read_misses
from libshim.needs.scripts import ANY_EXTENSION, is_script
from libshim.repair.target_state import TargetState
from libshim.repair.watch.setup import set_up_watch
from libshim.shims.hook import startup
from libshim.shims.installed import Shim
from libshim.targets.interpreter import child_variables

# For one package with its submodules, and for one that the user has named or that has new links.
TIMEOUT_SECONDS = 60
LONG_TIMEOUT_SECONDS = 300
_MAX_WORKERS = 4  # Each child may take a gigabyte, and a login node is shared.


@dataclass(frozen=True)
class ImportJob:
    """One package to import."""

    name: str
    plan: ImportPlan
    consumer: Consumer | None  # None if it is not seen to lack anything.
    timeout: float = LONG_TIMEOUT_SECONDS

    def list_required_steps(self) -> list[ImportStep]:
        """Return the steps without which the package is of no use."""
        if self.consumer:
            return list_required_steps(self.consumer, self.plan.top_modules)
        return list_module_steps(self.plan.top_modules)

    def list_steps(self) -> list[ImportStep]:
        """Return the top modules, then the other submodules, and then the other required steps.

        Those come last because they preload libraries, which would hide what a submodule lacks.
        """
        top = list_module_steps(self.plan.top_modules)
        required = [step for step in self.list_required_steps() if step not in top]
        covered = {step.module for step in required}
        others = [module for module in self.plan.submodules if module not in covered]
        return [*top, *list_module_steps(others), *required]


@dataclass(frozen=True)
class Importer:
    """Imports a target's packages, with one generation of its fix in effect, or with none."""

    target_state: TargetState
    generation: Path | None = None
    receipt: Receipt | None = None

    @classmethod
    def with_shim(cls, target_state: TargetState, shim: Shim | None) -> "Importer":
        """Return an importer that has an installed fix in effect, if there is one."""
        if not shim:
            return cls(target_state)
        return cls(target_state, shim.generation, shim.receipt)

    def import_all(self, jobs: Sequence[ImportJob]) -> dict[str, ImportRecord]:
        """Import each package in a process of its own, a few at a time, and return the records."""
        stop = threading.Event()
        executor = ThreadPoolExecutor(min(_MAX_WORKERS, os.cpu_count() or 1))
        try:
            records = executor.map(partial(self._import, stop=stop), jobs)
            return {job.name: record for job, record in zip(jobs, records, strict=True)}
        except OSError as error:
            raise LibshimError(
                "system-error",
                f"cannot set up a test import of {format_name_list(job.name for job in jobs)}",
                cause=describe_os_error(error),
                hint="free some space, or set `TMPDIR` to another folder, and run this again.",
            ) from None
        finally:  # After Ctrl-C, the children would run on in sessions of their own.
            stop.set()
            executor.shutdown(cancel_futures=True)

    def _import(self, job: ImportJob, stop: threading.Event) -> ImportRecord:
        """Import one package, and return how that went."""
        target = self.target_state.target
        host = self.target_state.request.host
        assert target.interpreter
        # An inspector keeps state, so each thread has its own.
        loader = replace(self.target_state.loader, inspector=Inspector())
        with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
            watch = set_up_watch(Path(scratch), child_variables(host), loader, host)
            steps = job.list_steps()
            result = try_import(
                steps, target.interpreter, watch.variables, job.timeout, self._hook, stop
            )
            misses = [_with_owner(miss, job.name) for miss in read_misses(watch.log, loader)]

        failures = [_blame_failure(failure, misses) for failure in result.failures]
        failed_steps = {failure.step for failure in failures}
        libraries = [miss for miss in misses if miss.is_library and not miss.graphics_api]
        return ImportRecord(
            failures=tuple(failures),
            loaded_files=tuple(dict.fromkeys(result.loaded_files)),
            python_paths=tuple(dict.fromkeys(result.python_paths)),
            tolerated=tuple(miss for miss in libraries if miss.step not in failed_steps),
        )

    @property
    def _hook(self) -> list[str]:
        """What the importer script needs to start the hook, or nothing if there is no fix."""
        if not (self.generation and self.receipt):
            return []
        arguments = [startup.__file__, str(self.generation)]
        for section in self.receipt.sections:
            for module in section.modules:
                if module == ANY_EXTENSION or not is_script(module):
                    arguments.append(module)
        return arguments


def index_consumers(target_state: TargetState) -> Mapping[str, Consumer]:
    return {consumer.name: consumer for consumer in target_state.scan.consumers}


def _with_owner(miss: MissedLibrary, package: str) -> MissedLibrary:
    """Return a miss as the package's own, if the watcher has put it down to the importer script."""
    return replace(miss, owner=package) if is_script(miss.owner) else miss


def _blame_failure(failure: StepFailure, misses: Sequence[MissedLibrary]) -> FailedImport:
    """Return a failure with the libraries that its step missed, and the programs that it blames."""
    own_misses = [miss for miss in misses if miss.step == failure.step]
    blamed, unblamed = split_misses_by_blame(drop_searches_of_path(own_misses), failure.output, "")
    return FailedImport(
        step=failure.step,
        error=failure.error,
        blamed=tuple(blamed),
        unblamed=tuple(miss for miss in reversed(unblamed) if miss.is_library),
        lacks_python_module=failure.lacks_python_module,
        timed_out=failure.timed_out,
    )
