"""What the store holds."""

from collections.abc import Callable, Iterable

from libshim.host.folders import real_path
from libshim.model.plan import Rank
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.providers.provenance import ProvenanceReader
from libshim.store import StoreEntry


def create_store_provider(
    rank: Rank,
    provenance: ProvenanceReader,
    entries: Callable[[], Iterable[StoreEntry]],
    origin: str,
) -> FolderProvider:
    """Return a provider of the files in store entries. `entries` is called when first needed."""

    def find_folders() -> list[SearchFolder]:
        return [_entry_as_folder(entry, origin) for entry in entries()]

    return FolderProvider(rank, provenance, find_folders)


def _entry_as_folder(entry: StoreEntry, origin: str) -> SearchFolder:
    """Return an entry's files as one flat folder, however deep they lie."""
    files = {}
    for name, path in entry.paths_by_name.items():
        files[name] = real_path(path.parent) / path.name
    return SearchFolder(real_path(entry.directory), origin, explicit_files=files)
