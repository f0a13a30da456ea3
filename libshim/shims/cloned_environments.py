"""Cloned and moved environments. Their links lead into the store, which has no claim for them."""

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
    """By store, the entries that its links lead into. Those that it holds copies of need none."""
    receipt = read_receipt(generation)
    links = [link for section in receipt.sections for link in section.links] if receipt else []
    return entry_folders_by_store(Path(link.source) for link in links if link.method == "symlink")


def find_unclaimed_generations(store: Store, prefixes: Iterable[Path]) -> dict[Path, set[Path]]:
    """The generations in use in these environments that `store` serves unawares, and how."""
    claimed, found = store.targets_by_generation(), {}
    for root in {real_path(prefix) / SHIM_FOLDER_NAME for prefix in prefixes}:
        for generation in generations_in_use(root):
            if generation in claimed:
                continue
            with suppress(InputError):  # A newer libshim's.
                found[generation] = find_linked_entries(generation).get(store.directory, set())
    return {generation: used for generation, used in found.items() if used}


def claim_entries(store: Store, generations: dict[Path, set[Path]]) -> None:
    if not store.is_writable:
        return
    for generation, used in generations.items():
        entries = [entry for entry in store.entries() if entry.directory in used]
        store.claim(generation, environment_of(generation), entries)


def environment_of(generation: Path) -> Path:
    return generation.parent.parent


def list_sibling_folders(prefixes: Iterable[Path]) -> list[Path]:
    """A copy is most often made beside its original."""
    return [path for folder in {p.parent for p in prefixes} for path in glob_sorted(folder, "*")]
