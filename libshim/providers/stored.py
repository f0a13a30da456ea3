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
    def as_folder(entry: StoreEntry) -> SearchFolder:
        files = {
            name: real_path(path.parent) / path.name for name, path in entry.paths_by_name.items()
        }
        return SearchFolder(real_path(entry.directory), origin, explicit_files=files)

    return FolderProvider(rank, provenance, lambda: map(as_folder, entries()))
