"""Tells which target a command is about."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.host import Host
from libshim.host.folders import real_path
from libshim.model.errors import InputError
from libshim.repair.request import Request
from libshim.shims.registry import list_registrations
from libshim.targets.conda import is_conda_prefix

# Besides those that the manifests know as the machine's own tools.
_LAUNCHERS = ("dash", "tcsh", "csh", "time", "timeout", "nice", "nohup", "stdbuf", "xargs")


def infer_target(request: Request, program: str) -> Request:
    """Return the request with the target that a program belongs to, if the user named none.

    A fixed target that holds the program comes first. Failing that, a program that is given by its
    path says which target is meant. So does any other, if no environment is active.
    """
    host = request.host
    found = shutil.which(program, path=host.variables.get("PATH"))
    if request.target or request.conda_name or request.module or not found:
        return request
    path = host.absolute_path(found)
    if fixed_targets := fixed_targets_containing(path, host):
        return replace(request, target=str(fixed_targets[0]))
    is_given_by_path = bool(os.path.dirname(program))
    target = _target_of_program(path, host) if is_given_by_path else None
    target = target or _target_outside_environments(path, request)
    if not target:
        return request
    return replace(request, target=str(target))


def fixed_targets_containing(program: Path, host: Host) -> list[Path]:
    """Return the program and the folders above it that have a fix, the nearest first.

    Environments are left out.
    """
    fixed = set()
    for registration in list_registrations(host):
        if not registration.is_environment:
            fixed.add(Path(registration.target))
    file = real_path(program)
    return [path for path in (file, *file.parents) if path in fixed]


def _target_of_program(program: Path, host: Host) -> Path | None:
    """Return the program if it is a Python, else its environment, else itself if it is a binary."""
    if program.name.startswith(("python", "pypy")) and program.suffix != ".py":
        return program
    prefix = program.parent.parent
    if (prefix / "pyvenv.cfg").exists() or is_conda_prefix(prefix):
        return prefix
    if _is_in_path_folder(program, host):  # Such as `/bin/sh`, which only starts other programs.
        return None
    try:
        return Inspector().read(program).path
    except BadBinary:
        return None


def _target_outside_environments(program: Path, request: Request) -> Path | None:
    """Return the target of a program such as `node`, if the default is only the system's Python.

    A shell, or the like, may well start that Python.
    """
    rules = request.knowledge.programs
    starts_others = program.name in (*rules.never_inferred, *_LAUNCHERS)
    if starts_others or not rules.can_provide(program.name):
        return None
    with suppress(InputError):
        if request.locate().kind != "system":
            return None
    if is_conda_prefix(program.parent.parent):
        return program.parent.parent
    try:
        return Inspector().read(program).path
    except BadBinary:
        return None


def _is_in_path_folder(program: Path, host: Host) -> bool:
    """Say whether a program's folder is on this shell's `PATH`, or on the system's default one."""
    folders = [*host.paths_in_variable("PATH"), *map(Path, os.get_exec_path({}))]
    return real_path(program.parent) in map(real_path, folders)
