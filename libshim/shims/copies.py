"""Cloned and moved environments. Their links lead into the store, which has no claim for them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from libshim.host.folders import matching, real
from libshim.model.errors import InputError
from libshim.shims.placement import INSIDE
from libshim.shims.pointer import generations_in_use
from libshim.shims.receipt import read_receipt
from libshim.store import Store, entries_holding


def entries_used(generation: Path) -> dict[Path, set[Path]]:
    """By store, the entries that its links lead into. Those that it holds copies of need none."""
    receipt = read_receipt(generation)
    links = [link for section in receipt.sections for link in section.links] if receipt else []
    return entries_holding(Path(link.source) for link in links if link.method == "symlink")


def unclaimed(store: Store, prefixes: Iterable[Path]) -> dict[Path, set[Path]]:
    """The generations in use in these environments that `store` serves unawares, and how."""
    claimed, found = store.claimants(), {}
    for root in {real(prefix) / INSIDE for prefix in prefixes}:
        for generation in generations_in_use(root):
            if generation in claimed:
                continue
            with suppress(InputError):  # A newer libshim's.
                found[generation] = entries_used(generation).get(store.directory, set())
    return {generation: used for generation, used in found.items() if used}


def claim(store: Store, generations: dict[Path, set[Path]]) -> None:
    if not store.is_writable:
        return
    for generation, used in generations.items():
        entries = [entry for entry in store.entries() if entry.directory in used]
        store.claim(generation, environment_of(generation), entries)


def environment_of(generation: Path) -> Path:
    return generation.parent.parent


def neighbours(prefixes: Iterable[Path]) -> list[Path]:
    """A copy is most often made beside its original."""
    return [path for folder in {p.parent for p in prefixes} for path in matching(folder, "*")]
