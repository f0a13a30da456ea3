"""What to tell someone who runs libshim from a notebook's cell."""

import os
from collections.abc import Iterator
from pathlib import Path

from libshim.host.folders import is_same_file, real_path
from libshim.host.notebook import NotebookKernel
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim


def notebook_remarks(target_state: TargetState) -> Iterator[str]:
    """Yield whether the notebook's kernel runs in the target, and whether it needs a restart."""
    kernel = target_state.request.host.kernel
    target = target_state.target
    if not (kernel and target.interpreter):
        return
    if not kernel.python:
        yield (
            f"note: this is about `{target.path}`, and libshim cannot tell if the kernel runs "
            'there. To be sure, `import sys`, then run `!libshim fix "{sys.executable}"`.'
        )
    elif not _is_same_python(kernel.python, target.interpreter.executable):
        yield f"note: this notebook's kernel is another Python, `{kernel.python}`."
        return
    shim = target_state.shim
    if shim and shim.receipt and shim.receipt.sections:
        yield _restart_advice(kernel, shim)


def _is_same_python(first: Path, second: Path) -> bool:
    """Say whether two interpreters are one file in one folder. Environments may share the file."""
    return real_path(first.parent) == real_path(second.parent) and is_same_file(first, second)


def _restart_advice(kernel: NotebookKernel, shim: Shim) -> str:
    """Return a sentence that says whether a kernel must be restarted to have the fix."""
    if kernel.start_time is None:
        return "Restart the kernel if it has been running since before the fix."
    fix_time = os.path.getmtime(shim.place.root / shim.place.pointer_name)
    if fix_time > kernel.start_time:
        return "Restart the kernel now: it has been running since before the fix."
    return "The kernel already has this fix, and needs no restart."
