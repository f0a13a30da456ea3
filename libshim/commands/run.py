"""`run`: starts a program that no import hook reaches, with a fix in effect."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.model.errors import InputError
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.repair.request import Request
from libshim.repair.watch.target import fixed_targets_containing
from libshim.shims.installed import Shim
from libshim.shims.launch import apply_shim_variables, command_variables, resolved_program
from libshim.shims.placement import find_active_placement


def run(request: Request, command: Sequence[str], progress: Progress) -> int:
    """Run a command with the fix of its target in effect, or as it is if there is no fix."""
    target = _find_target(request, command[0])
    variables = command_variables(target, request.host)
    shim = Shim.load(find_active_placement(target, request.host)) if target else None
    if shim:
        apply_shim_variables(shim, variables, progress)
    else:
        progress.note("libshim: there is no fix to apply, so the command runs as it is.")
    with resolved_program(command[0], variables) as program:
        return _execute(program, command, variables)


def _find_target(request: Request, program: str) -> Target | None:
    """Return the target whose fix to apply, if there is one.

    With no target named, that is the program itself or a folder above it, if that was fixed, and
    otherwise the active environment.
    """
    if request.target or request.conda_name:
        return request.locate()
    if found := shutil.which(program, path=request.host.variables.get("PATH")):
        fixed_targets = fixed_targets_containing(Path(found), request.host)
        if fixed_targets:
            return replace(request, target=str(fixed_targets[0])).locate()
    try:
        return request.locate()
    except InputError:
        return None


def _execute(program: str, command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Start a command and, on Windows, return its exit status.

    On Linux the command takes this process's place, and so has its signals and exit status.
    """
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the child too.
        status = subprocess.call([program, *command[1:]], env=variables)
        if status >> 31:  # `sys.exit` wants it signed.
            status -= 1 << 32
        return status
    # Python ignores these signals, and exec would keep that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    return os.execvpe(program, list(command), variables)
