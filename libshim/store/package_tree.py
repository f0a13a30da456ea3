"""The files that some packages in the store would have installed, as one tree."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path

from libshim.store.entries import StoreEntry

_MAX_LINK_HOPS = 8
_SHARED_DATA = "usr/share/"


def merge_entries(entries: Iterable[StoreEntry]) -> dict[str, Path]:
    """Return the entries' files by path in a package. Of two with one path, the first wins.

    A link into another package stands for the file that it leads to, and a link to a folder for
    each file in that folder.
    """
    files: dict[str, Path] = {}
    links: dict[str, str] = {}
    for entry in entries:
        for path in sorted(entry.files):
            files.setdefault(path, entry.directory / path)
        links = {**(entry.loose_links or {}), **links}
    for _ in range(_MAX_LINK_HOPS):  # What one link brings, another may lead to.
        count = len(files)
        for path, target in links.items():
            if path not in files:
                files.update(_follow_link(path, target, files))
        if len(files) == count:
            break
    return _without_clashes(files)


def _follow_link(path: str, target: str, files: Mapping[str, Path]) -> dict[str, Path]:
    """Return the files that a link stands for. Its target may be one that the machine has."""
    if target in files:
        return {path: files[target]}
    folder = f"{target}/"
    if path.startswith(folder):  # It would lie inside itself, without end.
        return {}
    found = {}
    for other, file in files.items():
        if other.startswith(folder):
            found[f"{path}/{other.removeprefix(folder)}"] = file
    if not found and target.startswith(_SHARED_DATA) and os.path.isfile(f"/{target}"):
        return {path: Path("/", target)}
    return found


def _without_clashes(files: Mapping[str, Path]) -> dict[str, Path]:
    """Return the files, less any whose path goes through another."""
    return {path: file for path, file in files.items() if not _is_inside_file(path, files)}


def _is_inside_file(path: str, files: Mapping[str, Path]) -> bool:
    """Say whether a file has the path of a folder above this one."""
    while path := posixpath.dirname(path):
        if path in files:
            return True
    return False
