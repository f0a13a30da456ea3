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
    entries: tuple[StoreEntry, ...] = ()
    leftovers: tuple[Path, ...] = ()  # Partial downloads, and half-made or damaged entries.
    freed_bytes: int = 0  # In bytes.
    unremovable: tuple[
        StoreEntry, ...
    ] = ()  # Unused, but another account's, or open in a Windows program.


def prune(
    layout: StoreLayout, dry_run: bool, wait: float, without: Sequence[Path], keep: Sequence[Path]
) -> PrunedFiles:
    if not layout.work_folder.is_dir():  # Never written to, or not a store at all.
        return PrunedFiles()
    with nullcontext() if dry_run else leases.lock_exclusively(layout, wait):
        every = claims.read_claims(layout, strict=True)
        lapsed = {
            path
            for path, claim in every.items()
            if claim.generation_path in without or claims.is_stale(claim)
        }
        used = {name for path in every.keys() - lapsed for name in every[path].entries}
        used |= {path.name for path in keep}
        work = [
            path for path in files.list_folder(layout.work_folder) if leases.is_work_file(path.name)
        ]
        unused = [
            path
            for path in files.list_folder(layout.entries_folder)
            if entries.is_libshim_name(path.name)
            and path.name not in used
            and not has_newer_format(path)
        ]
        pruned = _remove_paths(unused + [path for path in work if path.suffix == ".part"], dry_run)
        if not dry_run:
            drafts = layout.claims_folder.glob(f"{SCRATCH_PREFIX}*")
            for path in (*lapsed, *drafts, *(path for path in work if path.suffix != ".part")):
                remove(path)
    return pruned


def _remove_paths(paths: list[Path], dry_run: bool) -> PrunedFiles:
    removed: list[StoreEntry] = []
    kept: list[StoreEntry] = []
    leftovers, freed = [], 0
    for path in paths:
        entry = None if path.name.startswith(SCRATCH_PREFIX) else entries.read_entry(path)
        size = _try_remove(path, dry_run)
        freed += size or 0
        if entry and entry.files:
            (kept if size is None else removed).append(entry)
        elif size is not None:
            leftovers.append(path)
    return PrunedFiles(tuple(removed), tuple(leftovers), freed, tuple(kept))


def _try_remove(path: Path, dry_run: bool) -> int | None:
    """The bytes freed, or None if this account cannot remove it."""
    try:
        if files.current_uid() not in (0, path.lstat().st_uid):
            return None
        size = files.bytes_freed_by(path)
        return size if dry_run else size - entries.remove_entry(path)
    except (PermissionError, FileNotFoundError):
        return None
