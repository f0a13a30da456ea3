"""`store list` and `store prune`: what libshim keeps, and the removal of what nothing uses."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from libshim.formats.configuration import Settings
from libshim.formats.registry import Registration
from libshim.host import Host
from libshim.host.folders import real_path
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.progress import Progress
from libshim.shims import cloned_environments, layout, writer
from libshim.shims.jobs import may_be_in_use
from libshim.shims.locking import lock_target
from libshim.shims.pointer import generation_in_use, generations_in_use
from libshim.shims.registry import list_registrations
from libshim.store import PrunedFiles, Store, StoreEntry
from libshim.targets import conda


@dataclass(frozen=True)
class StoreListing:
    """The contents of the store."""

    directory: Path
    entries: tuple[tuple[StoreEntry, list[Path]], ...]  # Each with the environments that use it.


@dataclass(frozen=True)
class PruneReport:
    """What a prune has removed, or would remove."""

    pruned: PrunedFiles
    generations: tuple[Path, ...]  # Earlier fixes.
    in_use: tuple[Path, ...]  # Earlier fixes that stay, since a job may still need them.

    @property
    def is_empty(self) -> bool:
        return not (self.pruned.entries or self.pruned.leftovers or self.generations)


def list_store(host: Host) -> StoreListing:
    """Return each entry of the store, with the environments that use it."""
    store = _open_store(host)
    unclaimed = _find_unclaimed_generations(store, host)
    entries = [(entry, _list_users(entry, store, unclaimed)) for entry in store.entries()]
    return StoreListing(store.directory, tuple(entries))


def prune(host: Host, progress: Progress, *, dry_run: bool) -> PruneReport:
    """Remove the earlier fixes that no job needs, and then the entries that nothing uses."""
    store = _open_store(host)
    unclaimed = _find_unclaimed_generations(store, host)
    if not dry_run:  # The lapsed claims that led to these generations are about to go.
        cloned_environments.claim_entries(store, unclaimed)
    removed, in_use = _prune_generations(host, progress, dry_run=dry_run)
    entries_to_keep: list[Path] = []
    for entries in unclaimed.values():
        entries_to_keep += entries
    pruned = store.prune(dry_run, without=removed, keep=entries_to_keep)
    return PruneReport(pruned, tuple(removed), tuple(in_use))


def _open_store(host: Host) -> Store:
    return Store(real_path(Settings.read(host).store))


def _find_unclaimed_generations(store: Store, host: Host) -> dict[Path, set[Path]]:
    """Return the generations that use the store without a claim, each with its entries.

    A copied environment has one. Copies are sought among the active environments, conda's, and
    the folders beside the targets that the store knows.
    """
    active = host.paths_in_variable("VIRTUAL_ENV") + host.paths_in_variable("CONDA_PREFIX")
    siblings = cloned_environments.list_sibling_folders(store.targets_by_generation().values())
    environments = [*active, *conda.list_conda_environments(host), *siblings]
    return cloned_environments.find_unclaimed_generations(store, environments)


def _list_users(entry: StoreEntry, store: Store, unclaimed: Mapping[Path, set[Path]]) -> list[Path]:
    """Return the environments that use an entry, whether or not they have claimed it."""
    users = set(store.targets_using(entry))
    for generation, entries in unclaimed.items():
        if entry.directory in entries:
            users.add(cloned_environments.environment_of(generation))
    return sorted(users)


def _prune_generations(
    host: Host, progress: Progress, *, dry_run: bool
) -> tuple[list[Path], list[Path]]:
    """Remove every target's earlier fixes. Return those that go, and those that a job may need."""
    removed: list[Path] = []
    in_use: list[Path] = []
    for registration in list_registrations(host):
        if not _list_old_generations(registration):
            continue
        lock = lock_target(Path(registration.target), registration.identity, host, progress)
        with nullcontext() if dry_run else lock:
            unused = []
            for generation in _list_old_generations(registration):  # Again, under the lock.
                if may_be_in_use(generation, host):
                    in_use.append(generation)
                elif generation not in in_use:
                    unused.append(generation)
            if dry_run:
                removed += unused
            else:
                removed += _remove_generations(unused, registration)
    return removed, in_use


def _list_old_generations(registration: Registration) -> list[Path]:
    """Return a shim's generations that no pointer names, if this account can remove them."""
    root = Path(registration.root)
    current = generation_in_use(root)
    if not (current and os.path.isdir(current)):
        return []  # With a damaged pointer, any may be the one in use.
    if not os.access(root, os.W_OK):
        return []
    in_use = generations_in_use(root)
    return [folder for folder in layout.list_generations(root) if folder not in in_use]


def _remove_generations(folders: list[Path], registration: Registration) -> list[Path]:
    """Remove generations and the trial pointers to them, and return those that are gone."""
    try:
        # A trial's pointer is left behind when its libshim is killed.
        for pointer in layout.list_trial_pointers(Path(registration.root)):
            if generation_in_use(pointer.parent, pointer.name) in folders:
                pointer.unlink()
        remaining = writer.remove_generations(folders)
    except OSError as error:
        raise LibshimError(
            "write-failed",
            f"cannot remove the earlier fixes of `{registration.target}`",
            cause=describe_os_error(error),
            hint="its latest fix is untouched. Put that right, then prune again.",
        ) from None
    return [folder for folder in folders if folder not in remaining]
