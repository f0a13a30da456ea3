"""Looking at folders that may be absent, unreadable or a loop of links, without failing."""

import fnmatch
import os
from pathlib import Path


def list_names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def glob_sorted(base: Path, pattern: str) -> list[Path]:
    """Like `Path.glob`, but sorted, and `..` may be a step."""
    paths = [base]
    for step in pattern.split("/"):
        if step == "..":
            paths = [path.parent for path in paths]
        elif any(character in step for character in "*?["):
            paths = [
                path / name for path in paths for name in fnmatch.filter(list_names(path), step)
            ]
        else:
            paths = [path / step for path in paths]
    return [path for path in paths if os.path.exists(path)]


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def is_same_file(one: Path, other: Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
