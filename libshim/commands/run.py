"""`run` and `activate`: a shim for programs that no import hook reaches."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.commands.request import Request
from libshim.host import Host
from libshim.host.folders import list_names, real_path
from libshim.host.locale import restore_locale
from libshim.loader.glibc import DYNAMIC_STRING_TOKEN
from libshim.loader.target_loader import library_path_variable
from libshim.model.errors import InputError, LibshimError
from libshim.model.formatting import quote_for_shell
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.shims import jobs, layout, shells
from libshim.shims.generation import build_activation
from libshim.shims.installed import Shim
from libshim.shims.placement import find_active_placement
from libshim.shims.receipt import Receipt, Section
from libshim.shims.registry import list_registrations
from libshim.targets.conda import is_conda_prefix


class _CannotStart(LibshimError):
    exit_status = 127  # As a shell's.


def activation_script(request: Request, shell: str, *, deactivate: bool) -> str:
    target = request.locate()
    shim = Shim.load(find_active_placement(target, request.host))
    if not (shim and shim.receipt):
        state = "a damaged fix" if shim else "no fix to activate"
        hint = f"run `libshim fix {quote_for_shell(str(target.path))}` first."
        raise LibshimError("no-shim", f"`{target.path}` has {state}", hint=hint)
    activation = build_activation(shim.place, shim.receipt)
    return shells.render_script(
        shell, activation, generation=shim.generation.name, deactivate=deactivate
    )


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


def command_variables(target: Target | None, host: Host) -> dict[str, str]:
    """The shell's, with the environment's own programs first."""
    variables = dict(host.variables)
    restore_locale(variables)
    if target and target.interpreter:
        if target.kind == "conda" and host.system == "windows":
            for name in ("Scripts", "Library/bin"):
                prepend_path(variables, "PATH", target.path / name)
        prepend_path(variables, "PATH", target.interpreter.executable.parent)
    return variables


@contextmanager
def resolved_program(name: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Gives the program that a shell would start, and explains a failure to start it."""
    try:
        yield shutil.which(name, path=variables.get("PATH")) or name
    except (OSError, ValueError) as error:
        hint = "check its name and that it is executable."
        if not os.path.dirname(name) and os.path.isfile(name):
            hint = (
                f"for the file in this folder, write `{quote_for_shell(os.path.join('.', name))}`."
            )
        cause = error.strerror if isinstance(error, OSError) else None
        raise _CannotStart("cannot-start", f"cannot run `{name}`", cause=cause, hint=hint) from None


def infer_target(request: Request, program: str) -> Request:
    """With no target named, a program that is given by its path says which is meant."""
    host = request.host
    found = shutil.which(program, path=host.variables.get("PATH"))
    if request.target or request.conda_name or not found:
        return request
    path = host.absolute_path(found)
    targets, prefix = _fixed_targets_containing(path, host), path.parent.parent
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


def _target_of(request: Request, program: str) -> Target | None:
    """With no target named: the program itself or a folder above it, if that was fixed."""
    host = request.host
    if request.target or request.conda_name:
        return request.locate()
    if found := shutil.which(program, path=host.variables.get("PATH")):
        for path in _fixed_targets_containing(Path(found), host):
            return replace(request, target=str(path)).locate()
    try:
        return request.locate()
    except InputError:
        return None


def _fixed_targets_containing(program: Path, host: Host) -> list[Path]:
    fixed = {Path(item.target) for item in list_registrations(host) if not item.is_environment}
    file = real_path(program)
    return [path for path in (file, *file.parents) if path in fixed]


def apply_shim_variables(shim: Shim, variables: dict[str, str], progress: Progress) -> None:
    target = shim.place.target
    for problem in shim.list_problems():
        progress.note(f"libshim: {problem}; run `libshim fix {quote_for_shell(str(target.path))}`.")
    if not shim.receipt:
        return
    jobs.mark_in_use_until_exit(shim.generation)
    sections = list(filter(shim.is_glibc_compatible, shim.receipt.sections))
    if not target.interpreter:
        sections = [section for section in sections if not shim.is_provided_by_system(section)]
    folders = [shim.section_folder(section) for section in sections]
    if target.interpreter:
        folders = [] if shim.is_stale() else _shared_folder(shim, shim.receipt, sections)
        if not shim.place.hook_folder:
            prepend_path(variables, "PYTHONPATH", shim.place.root / layout.RUN_FOLDER)
    else:  # With no import hook, nothing else sets them.
        for section in sections:
            _set_variables(section, shim.section_folder(section), variables)
    for folder in filter(list_names, folders):
        if any(mark in str(folder) for mark in (os.pathsep, ";")) or DYNAMIC_STRING_TOKEN.search(
            str(folder)
        ):
            progress.note(
                f"libshim: `{folder}` has a name that `{library_path_variable(target)}` cannot hold."
            )
        else:
            prepend_path(variables, library_path_variable(target), folder)


def _shared_folder(shim: Shim, receipt: Receipt, usable: Sequence[Section]) -> list[Path]:
    """Returns the fullest folder of links that holds only files of the usable sections."""
    owners = {
        layout.COMPLETE_FOLDER: {*receipt.exported.values(), *receipt.on_request.values()},
        layout.EXPORTED_FOLDER: {*receipt.exported.values()},
    }
    for name, folders in owners.items():
        if folders <= {section.folder for section in usable} and (shim.generation / name).is_dir():
            return [shim.generation / name]
    return []


def _set_variables(section: Section, folder: Path, variables: dict[str, str]) -> None:
    for item in section.variables:
        if item.prepend:
            prepend_path(variables, item.name, folder / item.value)
        else:
            variables.setdefault(item.name, str(folder / item.value) if item.links else item.value)


def prepend_path(variables: dict[str, str], name: str, folder: Path) -> None:
    variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
