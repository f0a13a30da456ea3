"""What to tell someone who runs libshim from a notebook's cell."""

import os
from collections.abc import Iterator

from libshim.host.folders import is_same_file, real_path
from libshim.repair.target_state import TargetState


def notebook_remarks(target_state: TargetState) -> Iterator[str]:
    kernel, target, shim = target_state.request.host.kernel, target_state.target, target_state.shim
    if not (kernel and target.interpreter):
        return
    python = target.interpreter.executable
    if not kernel.python:
        yield (
            f"note: this is about `{target.path}`, and libshim cannot tell if the kernel runs "
            'there. To be sure, `import sys`, then run `!libshim fix "{sys.executable}"`.'
        )
    elif real_path(kernel.python.parent) != real_path(python.parent) or not is_same_file(
        kernel.python, python
    ):
        yield f"note: this notebook's kernel is another Python, `{kernel.python}`."
        return
    if not (shim and shim.receipt and shim.receipt.sections):
        return
    if kernel.start_time is None:
        yield "Restart the kernel if it has been running since before the fix."
    elif os.path.getmtime(shim.place.root / shim.place.pointer_name) > kernel.start_time:
        yield "Restart the kernel now: it has been running since before the fix."
    else:
        yield "The kernel already has this fix, and needs no restart."
