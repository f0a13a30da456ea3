"""The shims that this account has made, for `status` and `store prune`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from libshim.formats.receipt import read_receipt
from libshim.formats.registry import FORMAT, Registration, read_registration
from libshim.host import Host
from libshim.host.disk import encode_json
from libshim.host.folders import glob_sorted, is_same_file
from libshim.model.platform import Platform
from libshim.model.target import Target
from libshim.shims import files, ledger
from libshim.shims.placement import SHIM_FOLDER_NAME, Placement, compute_target_id
from libshim.shims.pointer import generation_in_use
from libshim.targets.interpreter import find_python


def register(place: Placement, host: Host) -> None:
    target = place.target
    record = Registration(
        FORMAT,
        compute_target_id(target),
        str(target.path),
        str(place.root),
        bool(target.interpreter),
    )
    with suppress(OSError):  # A fix does not depend on it.
        files.write_atomically(_registration_path(record.identity, host), encode_json(record))


def unregister(place: Placement, host: Host) -> None:
    with suppress(OSError):
        _registration_path(compute_target_id(place.target), host).unlink()


def delete_registration(item: Registration, host: Host) -> None:
    _registration_path(item.identity, host).unlink(missing_ok=True)


def list_registrations(host: Host) -> Iterator[Registration]:
    for path in glob_sorted(host.data_directory, "targets/*.json"):
        if registration := read_registration(path):
            yield registration


def is_target_deleted(item: Registration) -> bool:
    """Or all that is left of the environment is a folder. Not one that is merely closed to us."""
    target = Path(item.target)
    try:
        target.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    is_open = item.is_environment and os.access(target, os.R_OK | os.X_OK)
    return is_open and not (find_python(target) or glob_sorted(target, "bin/python*"))


def target_argument_for(item: Registration) -> str:
    """What to give `fix`. Several system Pythons can share a prefix, and its site tells which."""
    target = Path(item.target)
    if not item.is_environment or Path(item.root) == target / SHIM_FOLDER_NAME:
        return item.target
    generation = generation_in_use(Path(item.root))
    receipt = read_receipt(generation) if generation else None
    names = re.findall(r"python3\.\d+t?", receipt.sites[0] if receipt and receipt.sites else "")
    python, usual = target / "bin" / "".join(names[-1:]), find_python(target)
    is_another = python.is_file() and not (usual and is_same_file(python, usual))
    return str(python) if is_another else item.target


def placement_from_registration(item: Registration, host: Host) -> Placement:
    """From the shim's own records, without starting the target's Python."""
    kind: Literal["venv", "binary"] = "venv" if item.is_environment else "binary"
    platform = Platform("windows" if host.system == "windows" else "linux", host.machine)
    root = Path(item.root)
    place = Placement(
        Target(Path(item.target), kind, platform), root, None, root.name == SHIM_FOLDER_NAME
    )
    hooks = [
        place.from_recorded_path(file)
        for file in ledger.read_ledger(place).files
        if file.endswith(".pth")
    ]
    return replace(place, hook_folder=hooks[-1].parent) if hooks else place


def _registration_path(digits: str, host: Host) -> Path:
    return host.data_directory / "targets" / f"{digits[:16]}.json"
