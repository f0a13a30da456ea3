"""Starts a command with a shim in effect, for programs that no import hook reaches."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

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
from libshim.shims.installed import Shim


class _CannotStart(LibshimError):
    exit_status = 127  # As a shell's.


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
