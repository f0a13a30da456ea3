"""Finds the generations that a shim's pointer names."""

import os
from pathlib import Path

from libshim.formats.pointer import Pointer
from libshim.host.folders import glob_sorted
from libshim.shims import layout
from libshim.shims.hook.startup import machine_kind


def generation_in_use(root: Path, pointer: str = layout.POINTER_FILE) -> Path | None:
    """Return the generation that this machine uses."""
    name = Pointer.read(root / pointer).generation_for(machine_kind())
    return root / name if layout.is_generation_name(name) else None


def generations_in_use(root: Path, pointer: str = layout.POINTER_FILE) -> list[Path]:
    """Return the generations that any kind of machine uses."""
    contents = Pointer.read(root / pointer)
    names = dict.fromkeys([contents.default, *contents.by_machine_kind.values()])
    return [root / name for name in names if layout.is_generation_name(name)]


def find_current_or_newest_generation(
    root: Path, pointer: str = layout.POINTER_FILE
) -> Path | None:
    """Return the generation in use or, if the pointer is damaged, the newest with a receipt."""
    named = generation_in_use(root, pointer)
    if named and os.path.isdir(named):
        return named
    receipts = []
    for generation in layout.list_generations(root):
        receipts += glob_sorted(generation, "*.json")
    if not receipts:
        return named
    return max(receipts, key=os.path.getmtime).parent
