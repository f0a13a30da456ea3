"""`store list` and `store prune`."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import real
from libshim.host.settings import Settings
from libshim.model.errors import LibshimError, reason
from libshim.model.progress import Progress
from libshim.shims import copies, layout, writer
from libshim.shims.jobs import may_be_in_use
from libshim.shims.locking import exclusive
from libshim.shims.pointer import generation_in_use, generations_in_use
from libshim.shims.registry import Registration, registrations
from libshim.store import Entry, Pruned, Store
from libshim.targets import conda


@dataclass(frozen=True)
class Listing:
    directory: Path
    entries: tuple[tuple[Entry, list[Path]], ...]  # Each with the environments that use it.


@dataclass(frozen=True)
class Pruning:
    pruned: Pruned
    generations: tuple[Path, ...]  # Earlier fixes.
    in_use: tuple[Path, ...]  # Those that stay, since a job may still need them.

    @property
    def is_empty(self) -> bool:
        return not (self.pruned.entries or self.pruned.leftovers or self.generations)


def list_store(host: Host) -> Listing:
    store = _store(host)
    unclaimed = _copies(store, host)

    def users(entry: Entry) -> list[Path]:
        generations = [folder for folder, used in unclaimed.items() if entry.directory in used]
        return sorted({*store.users(entry), *map(copies.environment_of, generations)})

    return Listing(store.directory, tuple((entry, users(entry)) for entry in store.entries()))


def prune(host: Host, progress: Progress, *, dry_run: bool) -> Pruning:
    store = _store(host)
    unclaimed = _copies(store, host)
    if not dry_run:  # The lapsed claims that led to them are about to go.
        copies.claim(store, unclaimed)
    old: list[Path] = []
    in_use: list[Path] = []
    for shim in filter(_old_generations, registrations(host)):
        lock = exclusive(Path(shim.target), shim.identity, host, progress)
        with nullcontext() if dry_run else lock:
            folders = _old_generations(shim)
            in_use += [folder for folder in folders if may_be_in_use(folder, host)]
            unused = [folder for folder in folders if folder not in in_use]
            old += unused if dry_run else _remove(unused, shim)
    keep = [entry for used in unclaimed.values() for entry in used]
    return Pruning(store.prune(dry_run, without=old, keep=keep), tuple(old), tuple(in_use))


def _copies(store: Store, host: Host) -> dict[Path, set[Path]]:
    active = host.paths_in("VIRTUAL_ENV") + host.paths_in("CONDA_PREFIX")
    beside = copies.neighbours(store.claimants().values())
    return copies.unclaimed(store, [*active, *conda.environments(host), *beside])


def _store(host: Host) -> Store:
    return Store(real(Settings.read(host).store))


def _old_generations(shim: Registration) -> list[Path]:
    root = Path(shim.root)
    current = generation_in_use(root)  # With a damaged pointer, any may be the one in use.
    if not (current and os.path.isdir(current) and os.access(root, os.W_OK)):
        return []
    in_use = generations_in_use(root)
    return [folder for folder in layout.generations(root) if folder not in in_use]


def _remove(folders: list[Path], shim: Registration) -> list[Path]:
    try:
        for trial in layout.trials(Path(shim.root)):  # Its libshim was killed.
            if generation_in_use(trial.parent, trial.name) in folders:
                trial.unlink()
        held = writer.remove_generations(folders)
    except OSError as error:
        raise LibshimError(
            "write-failed",
            f"cannot remove the earlier fixes of `{shim.target}`",
            cause=reason(error),
            hint="its latest fix is untouched. Put that right, then prune again.",
        ) from None
    return [folder for folder in folders if folder not in held]
