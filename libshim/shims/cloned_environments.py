"""Finds cloned and moved environments, and claims the store's entries for them.

The links of such an environment lead into the store, which has no claim for them.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from libshim.formats.receipt import read_receipt
from libshim.host.folders import glob_sorted, real_path
from libshim.model.errors import InputError
from libshim.shims.placement import SHIM_FOLDER_NAME
from libshim.shims.pointer import generations_in_use
from libshim.store import Store, entry_folders_by_store


def find_linked_entries(generation: Path) -> dict[Path, set[Path]]:
    """Return, by store, the entries that a generation's symlinks lead into.

    A generation needs no entry whose files it holds as copies or hard links.
    """
    receipt = read_receipt(generation)
    if not receipt:
        return {}
    sources = []
    for section in receipt.sections:
        for link in (*section.links, *section.data):
            if link.method == "symlink":
                sources.append(Path(link.source))
    return entry_folders_by_store(sources)


def find_unclaimed_generations(store: Store, prefixes: Iterable[Path]) -> dict[Path, set[Path]]:
    """Return the generations in use in these environments that link into `store` with no claim.

    Each comes with the folders of the entries that it uses.
    """
    claimed = store.targets_by_generation()
    unclaimed = {}
    for root in {real_path(prefix) / SHIM_FOLDER_NAME for prefix in prefixes}:
        for generation in generations_in_use(root):
            if generation in claimed:
                continue
            with suppress(InputError):  # A newer libshim wrote the receipt.
                if used := find_linked_entries(generation).get(store.directory):
                    unclaimed[generation] = used
    return unclaimed


def claim_entries(store: Store, generations: dict[Path, set[Path]]) -> None:
    """Claim for each generation the entries in the given folders, if the store is writable."""
    if not store.is_writable:
        return
    for generation, used in generations.items():
        entries = [entry for entry in store.entries() if entry.directory in used]
        store.claim(generation, environment_of(generation), entries)


def environment_of(generation: Path) -> Path:
    """Return the environment of a generation whose shim lies in that environment."""
    return generation.parent.parent


def list_sibling_folders(prefixes: Iterable[Path]) -> list[Path]:
    """Return these environments and all beside them, which is where a copy is most often made."""
    siblings = []
    for parent in {prefix.parent for prefix in prefixes}:
        siblings += glob_sorted(parent, "*")
    return siblings
