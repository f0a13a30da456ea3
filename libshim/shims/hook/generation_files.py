"""Reads a generation's receipt, and finds its other files."""

import json
import os

MYPY = False
if MYPY:  # Importing `typing` would cost more than all the rest.
    from typing import Any

    Record = dict[str, Any]  # The receipt, or a part of it.
    PreloadFiles = dict[str, list[str]]  # By import: the files to open for it.

ANY_SCRIPT = "__main__"  # The consumer that stands for code with no name.


def read_receipt(generation: str) -> "Record":
    with open(os.path.join(generation, "receipt.json"), encoding="ascii") as file:
        return dict(json.load(file))


def resolve_recorded_path(generation: str, recorded: str) -> str:
    """Return a receipt's path in full.

    Paths inside the environment are recorded from the shim's root, so that it can be moved.
    """
    if os.name != "nt":
        recorded = os.fsdecode(recorded.encode("utf-8", "surrogateescape"))
    return os.path.normpath(os.path.join(os.path.dirname(generation), recorded))


def private_folder(generation: str, section: "Record") -> str:
    return os.path.join(generation, "for", section["folder"])


def load_hook_module(generation: str, name: str) -> "Record":
    """Run one of the generation's other Python files, and return its names."""
    script = os.path.join(generation, name + ".py")
    scope = {"__name__": "_libshim_" + name}  # type: Record
    with open(script, "rb") as file:
        exec(compile(file.read(), script, "exec"), scope)
    return scope


def is_same_file(one: str, other: str) -> bool:
    """Say whether two paths lead to one file."""
    try:  # Before Python 3.8, `realpath` on Windows neither follows links nor restores case.
        return os.path.samefile(one, other)
    except OSError:
        return False
