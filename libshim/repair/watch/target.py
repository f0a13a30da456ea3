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
from libshim.repair.request import Request
from libshim.shims.registry import list_registrations
from libshim.targets.conda import is_conda_prefix


def infer_target(request: Request, program: str) -> Request:
    """With no target named, a program that is given by its path says which is meant."""
    host = request.host
    found = shutil.which(program, path=host.variables.get("PATH"))
    if request.target or request.conda_name or not found:
        return request
    path = host.absolute_path(found)
    targets, prefix = fixed_targets_containing(path, host), path.parent.parent
    if os.path.dirname(program):
        everyday = [*host.paths_in_variable("PATH"), *map(Path, os.get_exec_path({}))]
        if path.name.startswith(("python", "pypy")) and path.suffix != ".py":
            targets.append(path)
        elif (prefix / "pyvenv.cfg").exists() or is_conda_prefix(prefix):
            targets.append(prefix)
        elif real_path(path.parent) not in map(
            real_path, everyday
        ):  # Not `/bin/sh`, which starts others.
            with suppress(BadBinary):
                targets.append(Inspector().read(path).path)
    return replace(request, target=str(targets[0])) if targets else request


def fixed_targets_containing(program: Path, host: Host) -> list[Path]:
    fixed = {Path(item.target) for item in list_registrations(host) if not item.is_environment}
    file = real_path(program)
    return [path for path in (file, *file.parents) if path in fixed]
