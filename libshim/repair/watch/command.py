"""Runs the user's command once, shows its output, and sees what it fails to load."""

import io
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from libshim.binaries.inspector import Inspector
from libshim.diagnosis.logs import explain_log
from libshim.host import Host
from libshim.host.child import describe_exit_status
from libshim.host.foreground import ForegroundResult, ForegroundRunner
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import quote_for_shell
from libshim.model.progress import NULL_PROGRESS
from libshim.model.target import Target
from libshim.needs.blame import split_misses_by_blame
from libshim.needs.observed import MissedLibrary, can_be_provided, read_misses
from libshim.needs.scripts import ANY_SCRIPT
from libshim.repair.request import Request
from libshim.repair.watch.setup import set_up_watch
from libshim.shims.installed import Shim
from libshim.shims.launch import apply_shim_variables, command_variables, resolved_program
from libshim.shims.placement import find_active_placement

_ABSENT = ("missing-library", "missing-dependency")


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    output: BinaryIO  # Where its own output is shown.
    errors: BinaryIO

    def __str__(self) -> str:
        return " ".join(map(quote_for_shell, self.words))

    def foreground(self, host: Host) -> ForegroundRunner:
        """Returns the context in which all runs of this command share its input and output."""
        return ForegroundRunner(self.output, self.errors, input_is_idle=bool(host.kernel))


@dataclass(frozen=True)
class CommandRun:
    status: int
    blamed: Sequence[MissedLibrary]
    unblamed: Sequence[MissedLibrary]  # They may be only probes. The likeliest to matter is first.
    causes: Sequence[Finding]  # What else its output shows.
    was_under_run: bool  # It was started as `libshim run` would.
    sees_all_loads: bool  # False where loads from C and in child programs go unseen.
    stop_signal: int | None  # Somebody asked it to stop.

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def ending(self) -> str:
        return describe_exit_status(self.status)

    @property
    def misses(self) -> list[MissedLibrary]:
        return [*self.blamed, *self.unblamed]


def watch_command(
    command: Command,
    foreground: ForegroundRunner,
    request: Request,
    target: Target,
    *,
    under_run: bool = False,
) -> CommandRun:
    """Runs the command once, as the user will start it: plainly, wherever the fix is automatic."""
    variables = command_variables(target, request.host)
    shim = Shim.load(find_active_placement(target, request.host))
    is_helped = bool(shim and (under_run or not shim.place.hook_folder))
    if shim and is_helped:
        apply_shim_variables(shim, variables, NULL_PROGRESS)
    host = replace(request.host, variables=dict(variables))
    loader = Loader.for_target(target, host, Inspector(), request.knowledge)
    with tempfile.TemporaryDirectory(prefix="libshim-", ignore_cleanup_errors=True) as scratch:
        setup = set_up_watch(Path(scratch), variables, target, request.host)
        with resolved_program(command.words[0], setup.variables) as program:
            ending = foreground.run(command.words, program, setup.variables)
        misses = read_misses(setup.log, loader)
    run = CommandRun(
        ending.status, (), misses, (), is_helped, setup.sees_all_loads, ending.stop_signal
    )
    if run.ok:
        return run
    return _with_blame(run, ending, loader)


def _with_blame(run: CommandRun, ending: ForegroundResult, loader: Loader) -> CommandRun:
    """Adds what a failed command's output says: which misses stopped it, and any other causes."""
    explanation = explain_log(io.BytesIO(ending.output + ending.errors), loader.knowledge)
    misses = run.misses
    seen = {name for miss in misses for name in (miss.name, Path(miss.linked_by).name)}
    named: list[str] = []
    for cause in explanation.causes:
        if cause.code in _ABSENT:
            named += [name for name in cause.names if can_be_provided(name, loader)]
    # A process that drops our variables keeps no log, but may say what it lacked.
    if seen.isdisjoint(named):
        owner = ANY_SCRIPT if loader.target.interpreter else ""
        for name in named:
            is_fatal = f"error while loading shared libraries: {name}".encode() in ending.errors
            misses.append(MissedLibrary(owner, name, is_fatal=is_fatal))
    causes = [cause for cause in explanation.causes if {*seen, *named}.isdisjoint(cause.names)]
    output = ending.output.decode(errors="replace")
    errors = ending.errors.decode(errors="replace")
    blamed, doubtful = split_misses_by_blame(misses, output, errors)
    return replace(run, blamed=blamed, unblamed=doubtful, causes=causes)
