"""`run`: starts a program that no import hook reaches, with a fix in effect."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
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
    """On Linux the command takes this process's place, and so has its signals and exit status."""
    host = request.host
    target = _target_of(request, command[0])
    variables = command_variables(target, host)
    shim = Shim.load(find_active_placement(target, host)) if target else None
    if shim:
        apply_shim_variables(shim, variables, progress)
    else:
        progress.note("libshim: there is no fix to apply, so the command runs as it is.")
    with resolved_program(command[0], variables) as program:
        if sys.platform == "win32":
            signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the child too.
            status = subprocess.call([program, *command[1:]], env=variables)
            return status - (1 << 32) if status >> 31 else status  # `sys.exit` wants it signed.
        # Python ignores these, and exec would keep that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        return os.execvpe(program, list(command), variables)


def _target_of(request: Request, program: str) -> Target | None:
    """With no target named: the program itself or a folder above it, if that was fixed."""
    host = request.host
    if request.target or request.conda_name:
        return request.locate()
    if found := shutil.which(program, path=host.variables.get("PATH")):
        for path in fixed_targets_containing(Path(found), host):
            return replace(request, target=str(path)).locate()
    try:
        return request.locate()
    except InputError:
        return None
