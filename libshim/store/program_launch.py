"""What it takes to start a program that lies in a prefix."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from libshim import overlay
from libshim.loader.windows import CONDA_FOLDERS
from libshim.store.prefixes import LIBRARIES_FOLDER, ROOT_FOLDER, Prefix

_DEBIAN_PYTHON_MODULES = "usr/lib/python3/dist-packages"


@dataclass(frozen=True)
class ProgramLaunch:
    """A command, and the variables for it alone."""

    command: tuple[str, ...]
    defaults: dict[str, str] = field(default_factory=dict)  # Never in place of the user's value.
    prepended: dict[str, str] = field(default_factory=dict)  # To search paths.
    appended: dict[str, str] = field(default_factory=dict)

    def apply_to(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the variables with which the program is started."""
        variables = {**self.defaults, **inherited}
        for name, value in self.prepended.items():
            variables[name] = os.pathsep.join(filter(None, [value, variables.get(name)]))
        for name, value in self.appended.items():
            variables[name] = os.pathsep.join(filter(None, [variables.get(name), value]))
        return variables


def describe_launch(program: Path, prefix: Prefix) -> ProgramLaunch:
    """Return how to start one of a prefix's programs."""
    if prefix.is_from_distribution:
        return describe_distro_launch(program, prefix.entry.directory)
    if program.suffix == ".exe":
        return describe_windows_launch(program, prefix.root, prefix.variables)
    appended = {"PATH": str(prefix.root / "bin")}
    return ProgramLaunch((str(program),), defaults=prefix.variables, appended=appended)


def describe_windows_launch(program: Path, root: Path, variables: dict[str, str]) -> ProgramLaunch:
    """Return how to start a program of an environment or a prefix on Windows.

    The folders go first on its `PATH`, since it finds its DLLs there too.
    """
    path = os.pathsep.join(map(str, list_windows_program_folders(root)))
    return ProgramLaunch((str(program),), defaults=variables, prepended={"PATH": path})


def list_windows_program_folders(root: Path) -> list[Path]:
    """Return the folders that the activation of an environment puts on `PATH`."""
    return [root, *(root / name for name in CONDA_FOLDERS if (root / name).is_dir())]


def describe_distro_launch(program: Path, entry: Path) -> ProgramLaunch:
    """Return how to start a distribution's program that is installed in an entry's folder.

    The program's own children inherit the variables, which add only what the machine lacks.
    """
    root = entry / ROOT_FOLDER
    libraries = entry / LIBRARIES_FOLDER
    prepended = {"LD_LIBRARY_PATH": str(libraries)}
    if (libraries / overlay.LIBRARY_NAME).exists():
        prepended["LD_PRELOAD"] = overlay.LIBRARY_NAME  # No path, which may hold a space.
    appended = {"PATH": str(root / "usr/bin")}

    interpreter = _read_interpreter(program)
    if interpreter and "python" in " ".join(interpreter):
        # Python lists this folder, and the overlay does not merge listings.
        appended["PYTHONPATH"] = str(root / _DEBIAN_PYTHON_MODULES)
    if not interpreter or os.path.exists(interpreter[0]):
        return ProgramLaunch((str(program),), prepended=prepended, appended=appended)
    # The kernel looks for a script's interpreter, and knows nothing of the overlay.
    command = (f"{root}{interpreter[0]}", *interpreter[1:], str(program))
    return ProgramLaunch(command, prepended=prepended, appended=appended)


def _read_interpreter(program: Path) -> list[str]:
    """Return the interpreter on a script's first line, with its argument. A binary has none."""
    with program.open("rb") as file:
        line = file.readline(256)
    if not line.startswith(b"#!"):
        return []
    return os.fsdecode(line[2:]).strip().split(maxsplit=1)
