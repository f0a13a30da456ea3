"""Keeps files that may vanish from where they were found."""

import hashlib
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from libshim.formats.store_entry import StoredFile, is_safe_entry_path
from libshim.host import locks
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
    statuses = {name: _stat_readable_file(name, path) for name, path in sorted(originals.items())}
    # Not by path: conda's cache and its environments are hard links to the same files.
    identity = [(name, s.st_ino, s.st_size, s.st_mtime_ns) for name, s in statuses.items()]
    entry_name = entries.make_entry_name(family, identity)
    with locks.file_lock(layout.work_folder / f"{entry_name}.lock"):
        if entry := entries.find_entry(layout, entry_name):
            return entry
        entries.clear_drafts(layout, entry_name)
        with entries.open_draft(layout, entry_name) as draft:
            first_names: dict[Path, str] = {}
            for name in sorted(statuses, key=len, reverse=True):  # The full version is the file.
                original, status = originals[name].resolve(), statuses[name]
                if (first := first_names.setdefault(original, name)) != name:
                    draft.add_link(name, first)
                elif _is_safe_to_hard_link(layout, original) and _try_hard_link(
                    original, draft.prepare_path(name)
                ):
                    draft.files[name] = StoredFile(status.st_size, modified=int(status.st_mtime))
                else:
                    files.require_space(layout.root, status.st_size)
                    _copy_into_draft(original, status, draft, name, progress)
            return draft.publish(entry_name, family, package, licence=b"")


def _stat_readable_file(name: str, path: Path) -> os.stat_result:
    if not is_safe_entry_path(name):
        raise _cannot_adopt_error(path, f"`{name}` cannot be the name of a library")
    try:
        if stat.S_ISREG((status := path.stat()).st_mode):
            path.open("rb").close()
            return status
    except OSError as error:
        raise _cannot_adopt_error(path, describe_os_error(error)) from None
    raise _cannot_adopt_error(path, "it is not a file")


def _cannot_adopt_error(path: Path, cause: str) -> LibshimError:
    return LibshimError(
        "broken-file",
        f"cannot keep `{path}` in the store",
        cause=cause,
        hint="run `libshim fix` again, to look for another copy.",
    )


def _is_safe_to_hard_link(layout: StoreLayout, original: Path) -> bool:
    """A hard link has the original's mode, which is not ours to change."""
    status = original.stat()
    if sys.platform == "win32":  # There a read-only file cannot be deleted without changing it.
        return bool(status.st_mode & stat.S_IWRITE)
    is_for_a_group = layout.root.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    # A private folder may be all that keeps other accounts from altering it.
    return is_safe_to_share(status) or not (
        is_for_a_group or find_unreadable_component(original.parent, layout.root)
    )


def _try_hard_link(original: Path, path: Path) -> bool:
    try:
        os.link(original, path)
    except OSError:  # Another disk, or another account's file.
        return False
    return True


def _copy_into_draft(
    original: Path, status: os.stat_result, draft: DraftEntry, name: str, progress: Progress
) -> None:
    digest, size = hashlib.sha256(), 0
    with (
        original.open("rb") as source,
        draft.prepare_path(name).open("xb") as copy,
        progress.task(f"Copying {name}", status.st_size) as meter,
    ):
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            size += copy.write(chunk)
            meter(size)
    if size != status.st_size:
        raise _cannot_adopt_error(original, "it changed while it was being copied")
    draft.add_file(name, size, digest.hexdigest())
