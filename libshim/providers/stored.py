"""What the store holds."""

import posixpath
import re
from collections.abc import Callable, Iterable

from libshim.host.folders import real_path
from libshim.model.plan import Rank
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.providers.provenance import ProvenanceReader
from libshim.store import StoreEntry
from libshim.store.entries import sort_shallowest_first

STORE_ORIGIN = "libshim's store"  # Of a file that was there before this fix.
_LIBRARY_OR_FONT = re.compile(r"\.so|\.(ttf|ttc|otf)$")  # Among a package's thousands of files.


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
    directory = real_path(entry.directory)
    for path in reversed(sort_shallowest_first(entry.files)):  # The shallower of two wins.
        if not entry.has_all_data or _LIBRARY_OR_FONT.search(path):
            files[posixpath.basename(path)] = directory / path
    return SearchFolder(directory, origin, explicit_files=files)
