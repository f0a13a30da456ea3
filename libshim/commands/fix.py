"""`fix`, in each of its forms. All of them end in `repair/engine.py`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from libshim.commands.check import check
from libshim.formats.lock import is_lockfile, read_lock
from libshim.host.foreground import ForegroundRunner
from libshim.model.errors import InputError
from libshim.repair.engine import check_target, repair
from libshim.repair.mode import RepairMode
from libshim.repair.opening import lock_target_and_store, open_target, without_trial
from libshim.repair.outcome import Outcome
from libshim.repair.pins.lock import (
    add_lock_options,
    pins_from_lock,
    require_lock_fits,
    unpinned_link_findings,
)
from libshim.repair.pins.project import find_project_lock
from libshim.repair.request import Request
from libshim.repair.target_state import read_target_state
from libshim.repair.watch.command import Command, CommandRun, watch_command
from libshim.repair.watch.findings import add_command_findings
from libshim.repair.watch.misses import add_blamed_needs
from libshim.repair.watch.rounds import CommandCheck
from libshim.repair.watch.target import infer_target
from libshim.shims.trial import Trial


def fix(request: Request, mode: RepairMode) -> Outcome:
    """Fix a target, with the files of its project's lock if it has one."""
    request = request.with_located_target()
    lock_path, findings = find_project_lock(request)
    if lock_path:
        outcome = fix_from_lock(request, lock_path, mode)
    else:
        with open_target(request, mode) as target_state:
            outcome = repair(target_state, mode)
    return outcome.with_findings(findings)


def fix_from_file(request: Request, file: str, mode: RepairMode) -> Outcome:
    """Fix a target with the lock or the bundle that `--from` names."""
    path = request.host.absolute_path(file)
    if is_lockfile(path):
        return fix_from_lock(request, path, mode)
    return fix_from_bundle(request, path, mode)


def fix_from_lock(request: Request, path: Path, mode: RepairMode) -> Outcome:
    """Fix a target with exactly the files that a lock names."""
    lock = read_lock(path)
    request = request.with_located_target()
    require_lock_fits(lock, path, request)
    pins = pins_from_lock(lock, path, request, offline=mode.offline)
    with open_target(add_lock_options(request, lock, path), mode) as target_state:
        outcome = repair(target_state, mode, pins=pins)
    outcome = replace(outcome, remarks=(f"It follows the lock `{path}`.", *outcome.remarks))
    return outcome.with_findings(unpinned_link_findings(outcome.report, pins, path))


def fix_from_bundle(request: Request, path: Path, mode: RepairMode) -> Outcome:
    """Fix a target with the files in a bundle, and with no network."""
    from libshim.formats.bundle import open_bundle
    from libshim.repair.pins.bundle import (
        add_bundle_options,
        list_bundled_links,
        pins_from_bundle,
        require_bundle_fits,
    )

    if request.search or request.aliases:
        raise InputError(
            "bad-usage",
            "`--from` takes every file from the bundle, so `--search` and `--alias` do not apply",
            hint="run `libshim fix --from FILE` first, then `libshim fix` with those flags.",
        )
    with (
        open_bundle(path, request.knowledge.can_provide) as bundle,
        open_target(add_bundle_options(request, bundle), mode) as target_state,
    ):
        require_bundle_fits(bundle, target_state)
        bundle.verify(mode.progress)
        if mode.dry_run:
            outcome = check_target(target_state)
            report = replace(outcome.report, links=list_bundled_links(bundle))
            return replace(outcome, report=report)
        pins = pins_from_bundle(bundle, target_state, mode.progress)
        return repair(target_state, replace(mode, offline=True), pins=pins)


def fix_by_running(request: Request, command: Command, mode: RepairMode) -> Outcome:
    """Run a command, provide what it lacked, and run it again until it succeeds."""
    request = without_trial(infer_target(request, command.words[0]))
    mode = replace(mode, trust=None)  # The terminal is the command's.
    target = request.locate()
    warning = "" if mode.dry_run else " It may run several times."
    mode.progress.note(f"Running `{command}`.{warning}")
    with command.foreground(request.host) as foreground:
        run = watch_command(command, foreground, request, target)
        if run.stop_signal:
            outcome = check(add_blamed_needs(request, run.blamed))
        elif run.ok or mode.dry_run:
            outcome = fix(add_blamed_needs(request, run.blamed), mode)
        else:
            return _fix_failing_command(request, command, foreground, run, mode)
        return add_command_findings(outcome, run, command, request)


def _fix_failing_command(
    request: Request,
    command: Command,
    foreground: ForegroundRunner,
    first_run: CommandRun,
    mode: RepairMode,
) -> Outcome:
    """Repair a target with a command as the check. The fix is kept only if that succeeds."""
    target = request.locate()  # Anew, since the command may have installed packages.
    lock = partial(lock_target_and_store, request, target, mode.progress)
    with Trial(target, request.host, lock) as trial:
        before = read_target_state(replace(request, host=trial.host), target)
        command_check = CommandCheck(command, foreground, first_run, before, trial, mode.progress)
        outcome = repair(before, mode, command=command_check)
    return add_command_findings(
        outcome.with_findings(command_check.findings),
        command_check.last_run,
        command,
        request,
        rerun_obstacle=command_check.rerun_obstacle,
        has_stale_output=foreground.has_stale_output(),
    )
