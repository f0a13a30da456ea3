"""Looks at folders that may be absent, unreadable or a loop of links, without failing."""

import fnmatch
import os
from pathlib import Path


def list_names(folder: Path) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def glob_sorted(base: Path, pattern: str) -> list[Path]:
    """Return the paths that match a pattern, like `Path.glob` but sorted. A step may be `..`."""
    paths = [base]
    for step in pattern.split("/"):
        if step == "..":
            paths = [path.parent for path in paths]
        elif any(character in step for character in "*?["):
            paths = _matching_children(paths, step)
        else:
            paths = [path / step for path in paths]
    return [path for path in paths if os.path.exists(path)]


def _matching_children(folders: list[Path], pattern: str) -> list[Path]:
    """Return the entries of the folders whose names match a glob pattern."""
    children = []
    for folder in folders:
        for name in fnmatch.filter(list_names(folder), pattern):
            children.append(folder / name)
    return children


def real_path(path: Path) -> Path:
    """Return a path with its links resolved."""
    return Path(os.path.realpath(path))


def is_same_file(one: Path, other: Path) -> bool:
    """Say whether two paths lead to one file. A path that cannot be examined leads to none."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
