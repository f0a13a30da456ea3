"""Finds the notebook kernel that libshim was started from.

A cell's `!libshim` has the variables of the server, so only the process tree shows which Python
the kernel is.
"""

import os
import re
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# A Python that is given a connection file, as Jupyter, VS Code and Colab start one.
_KERNEL_COMMAND_LINE = re.compile(
    r"((?:[^\0]*/)?(?:python|pypy)[\d.t]*)\0.*kernel.*\0--?f[\0=][^\0]*\.json\0"
)
_TICKS_PER_SECOND = 100  # The same wherever Linux shows a time to a process.
# Positions in `/proc/PID/stat`, counted from the field after the command's name.
_PARENT_PID_FIELD = 1
_START_TICKS_FIELD = 19


@dataclass(frozen=True)
class NotebookKernel:
    """The process that runs a notebook's cells."""

    python: Path | None = None  # None where the process cannot be seen, as on Windows.
    start_time: float | None = None


def find_parent_kernel(variables: Mapping[str, str]) -> NotebookKernel | None:
    """Return the kernel that this process descends from, or None outside a notebook."""
    if sys.platform == "linux":
        with suppress(OSError):
            return _find_kernel_in_process_tree()
    if "JPY_PARENT_PID" in variables:
        return NotebookKernel()
    return None


def _find_kernel_in_process_tree() -> NotebookKernel:
    """Return the first kernel on the way up from this process.

    Raise `OSError` at the top of the tree, or of the part that this account may see.
    """
    process = Path(f"/proc/{os.getpid()}")
    while True:
        fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
        command_line = os.fsdecode((process / "cmdline").read_bytes())
        if match := _KERNEL_COMMAND_LINE.match(command_line):
            uptime = float(Path("/proc/uptime").read_text().split()[0])
            age = uptime - int(fields[_START_TICKS_FIELD]) / _TICKS_PER_SECOND
            return NotebookKernel(_resolve_executable(match[1], process), time.time() - age)
        process = process.with_name(fields[_PARENT_PID_FIELD].decode())


def _resolve_executable(name: str, process: Path) -> Path | None:
    """Return the file that the first word of a process's command line names, or None.

    `/proc/PID/exe` will not do, since for a venv that is the base Python.
    """
    if os.path.isabs(name):
        return Path(name)
    import shutil

    search_path = _read_process_variables(process).get("PATH")
    if "/" in name:
        name = os.path.join(process / "cwd", name)
    executable = shutil.which(name, path=search_path)
    if not executable:
        return None
    folder = os.path.realpath(os.path.dirname(executable))
    return Path(folder, Path(executable).name)


def _read_process_variables(process: Path) -> dict[str, str]:
    """Return the variables that a process was started with."""
    variables = {}
    for entry in os.fsdecode((process / "environ").read_bytes()).split("\0"):
        name, _, value = entry.partition("=")
        variables[name] = value
    return variables
