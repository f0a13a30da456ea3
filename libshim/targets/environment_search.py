"""Finds the environments under some folders, of which any may be on a disk that does not answer."""

import os
from collections.abc import Sequence
from pathlib import Path

from libshim.host.folders import list_names, real_path
from libshim.host.stalls import map_with_timeout
from libshim.model.errors import InputError
from libshim.targets.interpreter import find_python

_MAX_DEPTH = 4  # Reaches `FOLDER/PROJECT/.pixi/envs/default`.
_SKIPPED_FOLDERS = (".git", ".cache", "node_modules", "site-packages", "pkgs")


def find_environments_under(
    folders: Sequence[Path], timeout: float
) -> tuple[list[Path], list[Path]]:
    """Return the environments' prefixes, and the folders that gave no answer in `timeout` seconds.

    Raise `InputError` if one of `folders` itself cannot be read.
    """
    map_with_timeout(_require_folder, folders, timeout)
    prefixes: list[Path] = []
    unresponsive: list[Path] = []
    level = list(folders)
    for _ in range(_MAX_DEPTH + 1):
        scans = map_with_timeout(_scan_folder, level, timeout)
        for folder in level:
            if folder not in scans:
                unresponsive.append(folder)
        level = []
        for prefix, subfolders in scans.values():
            if prefix:
                prefixes.append(prefix)
            level += subfolders
    return list(dict.fromkeys(prefixes)), unresponsive


def _require_folder(folder: Path) -> None:
    """Raise `InputError` if a folder cannot be listed."""
    try:
        os.scandir(folder).close()
    except OSError as error:
        hint = "name an environment, or a folder that holds some."
        message = f"cannot read `{folder}`"
        raise InputError("bad-input", message, cause=error.strerror, hint=hint) from None


def _scan_folder(folder: Path) -> tuple[Path | None, list[Path]]:
    """Return a folder's real path if it is an environment, and where in it there may be more."""
    names = list_names(folder)
    if "pyvenv.cfg" in names or "conda-meta" in names:
        prefix = real_path(folder) if find_python(folder) else None
        return prefix, [folder / "envs"]
    return None, [folder / name for name in names if name not in _SKIPPED_FOLDERS]
