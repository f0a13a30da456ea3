"""The notebook kernel that libshim was started from. A cell's `!libshim` has the variables of the
server, so only the process tree shows which Python the kernel is."""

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
_TICKS_PER_SECOND = 100  # In a second, wherever Linux shows a process a time.


@dataclass(frozen=True)
class NotebookKernel:
    python: Path | None = None  # None where the process cannot be seen, as on Windows.
    start_time: float | None = None


def find_parent_kernel(variables: Mapping[str, str]) -> NotebookKernel | None:
    process = Path(f"/proc/{os.getpid()}")
    with suppress(OSError):  # At the top of the tree, or of the part that this account may see.
        while sys.platform == "linux":
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            if found := _KERNEL_COMMAND_LINE.match(os.fsdecode((process / "cmdline").read_bytes())):
                age = (
                    float(Path("/proc/uptime").read_text().split()[0])
                    - int(fields[19]) / _TICKS_PER_SECOND
                )
                return NotebookKernel(_resolve_executable(found[1], process), time.time() - age)
            process = process.with_name(fields[1].decode())
    return NotebookKernel() if "JPY_PARENT_PID" in variables else None


def _resolve_executable(name: str, process: Path) -> Path | None:
    """Not `/proc/PID/exe`, which is a venv's base."""
    if os.path.isabs(name):
        return Path(name)
    import shutil

    given = os.fsdecode((process / "environ").read_bytes()).split("\0")
    variables = dict(entry.partition("=")[::2] for entry in given)
    if "/" in name:
        name = os.path.join(process / "cwd", name)
    found = shutil.which(name, path=variables.get("PATH"))
    return Path(os.path.realpath(os.path.dirname(found)), Path(found).name) if found else None
