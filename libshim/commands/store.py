"""`store list` and `store prune`."""

import os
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
    directory: Path
    entries: tuple[tuple[StoreEntry, list[Path]], ...]  # Each with the environments that use it.


@dataclass(frozen=True)
class PruneReport:
    pruned: PrunedFiles
    generations: tuple[Path, ...]  # Earlier fixes.
    in_use: tuple[Path, ...]  # Those that stay, since a job may still need them.

    @property
    def is_empty(self) -> bool:
        return not (self.pruned.entries or self.pruned.leftovers or self.generations)


def list_store(host: Host) -> StoreListing:
    store = _store(host)
    unclaimed = _copies(store, host)

    def users(entry: StoreEntry) -> list[Path]:
        generations = [folder for folder, used in unclaimed.items() if entry.directory in used]
        return sorted(
            {*store.targets_using(entry), *map(cloned_environments.environment_of, generations)}
        )

    return StoreListing(store.directory, tuple((entry, users(entry)) for entry in store.entries()))


def prune(host: Host, progress: Progress, *, dry_run: bool) -> PruneReport:
    store = _store(host)
    unclaimed = _copies(store, host)
    if not dry_run:  # The lapsed claims that led to them are about to go.
        cloned_environments.claim_entries(store, unclaimed)
    old: list[Path] = []
    in_use: list[Path] = []
    for shim in filter(_old_generations, list_registrations(host)):
        lock = lock_target(Path(shim.target), shim.identity, host, progress)
        with nullcontext() if dry_run else lock:
            folders = _old_generations(shim)
            in_use += [folder for folder in folders if may_be_in_use(folder, host)]
            unused = [folder for folder in folders if folder not in in_use]
            old += unused if dry_run else _remove(unused, shim)
    keep = [entry for used in unclaimed.values() for entry in used]
    return PruneReport(store.prune(dry_run, without=old, keep=keep), tuple(old), tuple(in_use))


def _copies(store: Store, host: Host) -> dict[Path, set[Path]]:
    active = host.paths_in_variable("VIRTUAL_ENV") + host.paths_in_variable("CONDA_PREFIX")
    beside = cloned_environments.list_sibling_folders(store.targets_by_generation().values())
    return cloned_environments.find_unclaimed_generations(
        store, [*active, *conda.list_conda_environments(host), *beside]
    )


def _store(host: Host) -> Store:
    return Store(real_path(Settings.read(host).store))


def _old_generations(shim: Registration) -> list[Path]:
    root = Path(shim.root)
    current = generation_in_use(root)  # With a damaged pointer, any may be the one in use.
    if not (current and os.path.isdir(current) and os.access(root, os.W_OK)):
        return []
    in_use = generations_in_use(root)
    return [folder for folder in layout.list_generations(root) if folder not in in_use]


def _remove(folders: list[Path], shim: Registration) -> list[Path]:
    try:
        for trial in layout.list_trial_pointers(Path(shim.root)):  # Its libshim was killed.
            if generation_in_use(trial.parent, trial.name) in folders:
                trial.unlink()
        held = writer.remove_generations(folders)
    except OSError as error:
        raise LibshimError(
            "write-failed",
            f"cannot remove the earlier fixes of `{shim.target}`",
            cause=describe_os_error(error),
            hint="its latest fix is untouched. Put that right, then prune again.",
        ) from None
    return [folder for folder in folders if folder not in held]
