"""Removes what no environment uses."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from libshim.formats.store_entry import has_newer_format
from libshim.host.disk import SCRATCH_PREFIX, remove
from libshim.store import claims, entries, files, leases
from libshim.store.entries import StoreEntry
from libshim.store.layout import StoreLayout


@dataclass(frozen=True)
class PrunedFiles:
    """What `prune` removed or, in a dry run, would remove."""

    entries: tuple[StoreEntry, ...] = ()
    leftovers: tuple[Path, ...] = ()  # Partial downloads, and half-made or damaged entries.
    freed_bytes: int = 0
    # Unused, but another account's, or open in a Windows program.
    unremovable: tuple[StoreEntry, ...] = ()


def prune(
    layout: StoreLayout, dry_run: bool, wait: float, without: Sequence[Path], keep: Sequence[Path]
) -> PrunedFiles:
    """Remove unused entries, stale claims and work files. `Store.prune` explains the options."""
    if not layout.work_folder.is_dir():  # Never written to, or not a store at all.
        return PrunedFiles()
    lock = nullcontext() if dry_run else leases.lock_exclusively(layout, wait)
    with lock:
        stale_claims, used_names = _review_claims(layout, without)
        used_names.update(path.name for path in keep)
        partial_downloads, other_work_files = _list_work_files(layout)
        unused_entries = _list_unused_entries(layout, used_names)

        pruned = _remove_paths(unused_entries + partial_downloads, dry_run)
        if not dry_run:
            half_written_claims = layout.claims_folder.glob(f"{SCRATCH_PREFIX}*")
            for path in (*stale_claims, *half_written_claims, *other_work_files):
                remove(path)
    return pruned


def _review_claims(layout: StoreLayout, without: Sequence[Path]) -> tuple[set[Path], set[str]]:
    """Return the files of the claims that no longer count, and the entries that the rest name."""
    stale_claims: set[Path] = set()
    used_names: set[str] = set()
    for path, claim in claims.read_claims(layout, strict=True).items():
        if claim.generation_path in without or claims.is_stale(claim):
            stale_claims.add(path)
        else:
            used_names.update(claim.entries)
    return stale_claims, used_names


def _list_work_files(layout: StoreLayout) -> tuple[list[Path], list[Path]]:
    """Return the partial downloads, and the other files of ours in `work/`."""
    partial_downloads = []
    others = []
    for path in files.list_folder(layout.work_folder):
        if not leases.is_work_file(path.name):
            continue
        if path.suffix == ".part":
            partial_downloads.append(path)
        else:
            others.append(path)
    return partial_downloads, others


def _list_unused_entries(layout: StoreLayout, used_names: set[str]) -> list[Path]:
    """Return the unused entries and drafts, except for those that a newer libshim made."""
    unused = []
    for path in files.list_folder(layout.entries_folder):
        is_unused = entries.is_libshim_name(path.name) and path.name not in used_names
        if is_unused and not has_newer_format(path):
            unused.append(path)
    return unused


def _remove_paths(paths: list[Path], dry_run: bool) -> PrunedFiles:
    """Remove entries and leftovers, and return what became of each."""
    removed: list[StoreEntry] = []
    unremovable: list[StoreEntry] = []
    leftovers = []
    freed_bytes = 0
    for path in paths:
        is_draft = path.name.startswith(SCRATCH_PREFIX)
        entry = None if is_draft else entries.read_entry(path)
        size = _try_remove(path, dry_run)
        if size is None:
            if entry and entry.files:
                unremovable.append(entry)
            continue
        freed_bytes += size
        if entry and entry.files:
            removed.append(entry)
        else:
            leftovers.append(path)
    return PrunedFiles(tuple(removed), tuple(leftovers), freed_bytes, tuple(unremovable))


def _try_remove(path: Path, dry_run: bool) -> int | None:
    """Remove a path, and return the bytes freed, or None if this account cannot remove it."""
    try:
        if files.current_uid() not in (0, path.lstat().st_uid):
            return None
        size = files.bytes_freed_by(path)
        if dry_run:
            return size
        return size - entries.remove_entry(path)
    except (PermissionError, FileNotFoundError):
        return None
