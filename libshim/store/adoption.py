"""Keeps files that may vanish from where they were found."""

import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from libshim.formats.store_entry import StoredFile, is_safe_entry_path
from libshim.host import locks
from libshim.host.hashing import read_file_chunks
from libshim.host.trust import find_unreadable_component, is_safe_to_share
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.package import Package
from libshim.model.progress import Progress
from libshim.store import entries, files
from libshim.store.entries import DraftEntry, StoreEntry
from libshim.store.layout import StoreLayout


def adopt_files(
    layout: StoreLayout,
    family: str,
    originals: Mapping[str, Path],
    package: Package | None,
    progress: Progress,
) -> StoreEntry:
    """Return an entry that holds the originals under the given names, and make it if need be."""
    statuses = {}
    identity = []
    for name, path in sorted(originals.items()):
        status = _stat_readable_file(name, path)
        statuses[name] = status
        # Not by path: conda's cache and its environments are hard links to the same files.
        identity.append((name, status.st_ino, status.st_size, status.st_mtime_ns))
    entry_name = entries.make_entry_name(family, identity)
    with locks.file_lock(layout.work_folder / f"{entry_name}.lock"):
        if entry := entries.find_entry(layout, entry_name):
            return entry
        entries.clear_drafts(layout, entry_name)
        with entries.open_draft(layout, entry_name) as draft:
            _fill_draft(layout, draft, originals, statuses, progress)
            return draft.publish(entry_name, family, package, licence=b"")


def _fill_draft(
    layout: StoreLayout,
    draft: DraftEntry,
    originals: Mapping[str, Path],
    statuses: Mapping[str, os.stat_result],
    progress: Progress,
) -> None:
    """Hard-link or copy each original into a draft once, and add links for its other names.

    The longest name, which has the full version, becomes the file.
    """
    first_names: dict[Path, str] = {}
    for name in sorted(statuses, key=len, reverse=True):
        original = originals[name].resolve()
        if original in first_names:
            draft.add_link(name, first_names[original])
            continue
        first_names[original] = name

        status = statuses[name]
        may_hard_link = _is_safe_to_hard_link(layout, original)
        if may_hard_link and _try_hard_link(original, draft.prepare_path(name)):
            draft.files[name] = StoredFile(status.st_size, modified=int(status.st_mtime))
        else:
            files.require_space(layout.root, status.st_size)
            _copy_into_draft(original, status, draft, name, progress)


def _stat_readable_file(name: str, path: Path) -> os.stat_result:
    """Return a file's status, or raise if it cannot be read or cannot be kept under `name`."""
    if not is_safe_entry_path(name):
        raise _cannot_adopt_error(path, f"`{name}` cannot be the name of a library")
    try:
        status = path.stat()
        if stat.S_ISREG(status.st_mode):
            path.open("rb").close()
            return status
    except OSError as error:
        raise _cannot_adopt_error(path, describe_os_error(error)) from None
    raise _cannot_adopt_error(path, "it is not a file")


def _cannot_adopt_error(path: Path, cause: str) -> LibshimError:
    """Return the error that tells the user why a file cannot be kept."""
    return LibshimError(
        "broken-file",
        f"cannot keep `{path}` in the store",
        cause=cause,
        hint="run `libshim fix` again, to look for another copy.",
    )


def _is_safe_to_hard_link(layout: StoreLayout, original: Path) -> bool:
    """Say whether a file's mode suits the store.

    A hard link has the original's mode, which is not ours to change.
    """
    status = original.stat()
    if sys.platform == "win32":  # There a read-only file cannot be deleted without changing it.
        return bool(status.st_mode & stat.S_IWRITE)
    is_group_store = layout.root.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if is_safe_to_share(status):
        return True
    if is_group_store:
        return False
    # A private folder may be all that keeps other accounts from altering the file.
    return not find_unreadable_component(original.parent, layout.root)


def _try_hard_link(original: Path, path: Path) -> bool:
    """Make `path` a hard link to `original`, and say whether that worked."""
    try:
        os.link(original, path)
    except OSError:  # Another disk, or another account's file.
        return False
    return True


def _copy_into_draft(
    original: Path, status: os.stat_result, draft: DraftEntry, name: str, progress: Progress
) -> None:
    """Copy a file into a draft, and hash it on the way. Raise if its size has changed."""
    digest = hashlib.sha256()
    size = 0
    with (
        draft.prepare_path(name).open("xb") as copy,
        progress.task(f"Copying {name}", status.st_size) as meter,
    ):
        for chunk in read_file_chunks(original):
            digest.update(chunk)
            size += copy.write(chunk)
            meter(size)
    if size != status.st_size:
        raise _cannot_adopt_error(original, "it changed while it was being copied")
    draft.add_file(name, size, digest.hexdigest())
