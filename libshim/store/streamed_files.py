"""Keeps files that arrive as streams, with their sizes and hashes known beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from libshim.host import locks
from libshim.model.package import Package
from libshim.model.progress import Progress
from libshim.store import entries, files
from libshim.store.entries import StoreEntry
from libshim.store.layout import StoreLayout


@dataclass(frozen=True)
class StreamedFile:
    name: str
    size: int
    sha256: str
    chunks: Iterable[bytes]  # Read only if needed. It raises if they do not have that hash.


def store_streamed_files(
    layout: StoreLayout,
    family: str,
    arrivals: Sequence[StreamedFile],
    package: Package | None,
    licence: bytes,
    progress: Progress,
) -> StoreEntry:
    name = entries.make_entry_name(family, sorted((item.name, item.sha256) for item in arrivals))
    with locks.file_lock(layout.work_folder / f"{name}.lock"):
        if entry := _find_entry_with_files(layout, arrivals):
            return entry
        entries.clear_drafts(layout, name)
        total, done = sum(item.size for item in arrivals), 0
        files.require_space(layout.root, total)
        with (
            entries.open_draft(layout, name) as draft,
            progress.task(f"Unpacking {family}", total) as meter,
        ):
            for item in arrivals:
                with draft.prepare_path(item.name).open("xb") as file:
                    for chunk in item.chunks:
                        meter(done := done + file.write(chunk))
                draft.add_file(item.name, item.size, item.sha256)
            return draft.publish(name, family, package, licence)


def _find_entry_with_files(
    layout: StoreLayout, arrivals: Sequence[StreamedFile]
) -> StoreEntry | None:
    """A download may have brought the very same files."""
    wanted = {(item.name, item.sha256) for item in arrivals}
    for entry in entries.read_entries(layout):
        by_place = {entry.directory / path: file.sha256 for path, file in entry.files.items()}
        if wanted <= {(name, by_place[path]) for name, path in entry.paths_by_name.items()}:
            return entry
    return None
