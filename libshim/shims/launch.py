"""Starts a command with a shim in effect, for programs that no import hook reaches."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from libshim.formats.receipt import Receipt, Section
from libshim.host import Host
from libshim.host.folders import list_names
from libshim.host.locale import restore_locale
from libshim.loader.glibc import DYNAMIC_STRING_TOKEN
from libshim.loader.target_loader import library_path_variable
from libshim.model.errors import LibshimError
from libshim.model.formatting import quote_for_shell
from libshim.model.progress import Progress
from libshim.model.target import Target
from libshim.shims import jobs, layout
from libshim.shims.hook.forward_driver import FORWARD_FOLDER, node_needs_forward_driver
from libshim.shims.hook.loading import overlay_to_preload
from libshim.shims.hook.variables import is_for_this_machine
from libshim.shims.installed import Shim


class _CannotStart(LibshimError):
    """The error for a command that could not be started."""

    exit_status = 127  # The same as a shell's.


def command_variables(target: Target | None, host: Host) -> dict[str, str]:
    """Return the shell's variables, with the environment's own programs first on `PATH`."""
    variables = dict(host.variables)
    restore_locale(variables)
    if target and target.interpreter:
        if target.kind == "conda" and host.system == "windows":
            for name in ("Scripts", "Library/bin"):
                prepend_path(variables, "PATH", target.path / name)
        prepend_path(variables, "PATH", target.interpreter.executable.parent)
    elif target and target.kind == "conda":
        prepend_path(variables, "PATH", target.path / "bin")
    return variables


@contextmanager
def resolved_program(name: str, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the program that a shell would start, and explain the block's failure to start it."""
    try:
        yield shutil.which(name, path=variables.get("PATH")) or name
    except (OSError, ValueError) as error:
        hint = _cannot_start_hint(name)
        cause = error.strerror if isinstance(error, OSError) else None
        raise _CannotStart("cannot-start", f"cannot run `{name}`", cause=cause, hint=hint) from None


def _cannot_start_hint(name: str) -> str:
    """Return what to do about a command that did not start."""
    is_in_working_folder = not os.path.dirname(name) and os.path.isfile(name)
    if is_in_working_folder:
        command = quote_for_shell(os.path.join(".", name))
        return f"for the file in this folder, write `{command}`."
    return "check its name and that it is executable."


def apply_shim_variables(shim: Shim, variables: dict[str, str], progress: Progress) -> None:
    """Change `variables` so that a command gets a shim, and mark its generation as in use."""
    target = shim.place.target
    for problem in shim.list_problems():
        progress.note(f"libshim: {problem}; run `libshim fix {quote_for_shell(str(target.path))}`.")
    if not shim.receipt:
        return
    jobs.mark_in_use_until_exit(shim.generation)
    sections = list(filter(shim.is_glibc_compatible, shim.receipt.sections))
    if target.interpreter:
        _apply_to_environment(shim, shim.receipt, sections, variables, progress)
    else:
        _apply_to_binaries(shim, sections, variables, progress)


def _apply_to_environment(
    shim: Shim,
    receipt: Receipt,
    usable: Sequence[Section],
    variables: dict[str, str],
    progress: Progress,
) -> None:
    """Put the shared links on the library path, and start the hook if it is not installed."""
    folder = None if shim.is_stale() else _find_shared_folder(shim, receipt, usable)
    if not shim.place.hook_folder:
        prepend_path(variables, "PYTHONPATH", shim.place.root / layout.RUN_FOLDER)
    if folder:
        _prepend_library_folder(folder, shim.place.target, variables, progress)


def _apply_to_binaries(
    shim: Shim, usable: Sequence[Section], variables: dict[str, str], progress: Progress
) -> None:
    """Put each section's links on the library path, for a target that has no Python."""
    sections = [section for section in usable if not shim.is_provided_by_system(section)]
    for section in sections:  # With no import hook, nothing else sets these variables.
        _set_variables(section, shim.section_folder(section), variables)
    for section in sections:
        folder = shim.section_folder(section)
        _prepend_library_folder(folder, shim.place.target, variables, progress)
        if section.has_overlay and os.pathsep not in str(folder):
            preloaded = variables.get("LD_PRELOAD", "")
            variables["LD_PRELOAD"] = f"{preloaded} {overlay_to_preload(str(folder))}".strip()
    library_path = variables.get("LD_LIBRARY_PATH", "")
    for section in usable:
        forward = msgspec.to_builtins(section.forward_driver)
        if forward and node_needs_forward_driver(forward, library_path):
            folder = shim.section_folder(section) / FORWARD_FOLDER
            _prepend_library_folder(folder, shim.place.target, variables, progress)


def _find_shared_folder(shim: Shim, receipt: Receipt, usable: Sequence[Section]) -> Path | None:
    """Return the fullest folder of links that holds only files of the usable sections."""
    usable_folders = {section.folder for section in usable}
    owners_by_folder = {
        layout.COMPLETE_FOLDER: {*receipt.exported.values(), *receipt.on_request.values()},
        layout.EXPORTED_FOLDER: {*receipt.exported.values()},
    }
    for name, owners in owners_by_folder.items():
        if owners <= usable_folders and (shim.generation / name).is_dir():
            return shim.generation / name
    return None


def _prepend_library_folder(
    folder: Path, target: Target, variables: dict[str, str], progress: Progress
) -> None:
    """Put a folder that has files first on the library path, or say why it cannot go there."""
    if not list_names(folder):
        return
    variable = library_path_variable(target)
    has_separator = os.pathsep in str(folder) or ";" in str(folder)
    if has_separator or DYNAMIC_STRING_TOKEN.search(str(folder)):
        progress.note(f"libshim: `{folder}` has a name that `{variable}` cannot hold.")
    else:
        prepend_path(variables, variable, folder)


def _set_variables(section: Section, folder: Path, variables: dict[str, str]) -> None:
    """Set a section's variables, but never in place of the user's own value."""
    for variable in section.variables:
        if not is_for_this_machine(msgspec.structs.asdict(variable), str(folder)):
            continue
        if variable.append:
            variables[variable.name] += f"{os.pathsep}{folder / variable.value}"
        elif variable.prepend:
            prepend_path(variables, variable.name, folder / variable.value)
        elif variable.links:
            variables.setdefault(variable.name, str(folder / variable.value))
        else:
            variables.setdefault(variable.name, variable.value)


def prepend_path(variables: dict[str, str], name: str, folder: Path) -> None:
    """Put a folder first in the search path that the variable `name` holds."""
    variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
