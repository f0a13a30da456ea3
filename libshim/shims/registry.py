"""Keeps a list of the shims that this account has made, for `status` and `store prune`."""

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
from libshim.model.platform import Platform, System
from libshim.model.target import Target
from libshim.shims import files, ledger
from libshim.shims.placement import SHIM_FOLDER_NAME, Placement, compute_target_id
from libshim.shims.pointer import generation_in_use
from libshim.targets.conda import conda_packages
from libshim.targets.interpreter import find_python


def register(place: Placement, host: Host) -> None:
    """Add a shim to the list. A failure is ignored, since a fix does not depend on the list."""
    target = place.target
    registration = Registration(
        format=FORMAT,
        identity=compute_target_id(target),
        target=str(target.path),
        root=str(place.root),
        is_environment=target.kind != "binary",
    )
    with suppress(OSError):
        path = _registration_path(registration.identity, host)
        files.write_atomically(path, encode_json(registration))


def unregister(place: Placement, host: Host) -> None:
    """Take a shim off the list, and ignore a failure."""
    with suppress(OSError):
        _registration_path(compute_target_id(place.target), host).unlink()


def delete_registration(item: Registration, host: Host) -> None:
    """Take an entry off the list, and raise `OSError` if it is there and cannot be removed."""
    _registration_path(item.identity, host).unlink(missing_ok=True)


def list_registrations(host: Host) -> Iterator[Registration]:
    """Yield each entry of the list that can be read."""
    for path in glob_sorted(host.data_directory, "targets/*.json"):
        if registration := read_registration(path):
            yield registration


def is_target_deleted(item: Registration) -> bool:
    """Say whether a target is gone, or all that is left of its environment is a folder.

    A target that is merely closed to us does not count as deleted.
    """
    target = Path(item.target)
    try:
        target.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    if not (item.is_environment and os.access(target, os.R_OK | os.X_OK)):
        return False
    has_python = find_python(target) or glob_sorted(target, "bin/python*")
    return not (has_python or conda_packages(target))


def target_argument_for(item: Registration) -> str:
    """Return the argument that makes `fix` choose a registered target.

    Several system Pythons can share a prefix. For any but the usual one, this is its executable.
    """
    target = Path(item.target)
    root = Path(item.root)
    if not item.is_environment or root == target / SHIM_FOLDER_NAME:
        return item.target
    python = target / "bin" / _fixed_python_name(root)
    usual_python = find_python(target)
    if not python.is_file():
        return item.target
    if usual_python and is_same_file(python, usual_python):
        return item.target
    return str(python)


def _fixed_python_name(root: Path) -> str:
    """Return a name such as `python3.11` from the path of a shim's site, or an empty string."""
    generation = generation_in_use(root)
    if not generation:
        return ""
    receipt = read_receipt(generation)
    if not (receipt and receipt.sites):
        return ""
    names: list[str] = re.findall(r"python3\.\d+t?", receipt.sites[0])
    return names[-1] if names else ""


def placement_from_registration(item: Registration, host: Host) -> Placement:
    """Return a shim's place from its own records, without starting the target's Python."""
    kind: Literal["venv", "binary"] = "venv" if item.is_environment else "binary"
    system: System = "windows" if host.system == "windows" else "linux"
    target = Target(Path(item.target), kind, Platform(system, host.machine))
    root = Path(item.root)
    is_in_environment = root.name == SHIM_FOLDER_NAME
    place = Placement(target, root, hook_folder=None, is_in_environment=is_in_environment)
    pth_files = [file for file in ledger.read_ledger(place).files if file.endswith(".pth")]
    if not pth_files:
        return place
    return replace(place, hook_folder=place.from_recorded_path(pth_files[-1]).parent)


def _registration_path(target_id: str, host: Host) -> Path:
    return host.data_directory / "targets" / f"{target_id[:16]}.json"
