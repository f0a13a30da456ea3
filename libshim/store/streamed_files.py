"""Keeps files that arrive as streams, with their sizes and hashes known beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from libshim.host import locks
from libshim.model.package import Package
from libshim.model.progress import Progress, ProgressCallback
from libshim.store import entries, files
from libshim.store.entries import DraftEntry, StoreEntry
from libshim.store.layout import StoreLayout


@dataclass(frozen=True)
class StreamedFile:
    """A file whose size and hash are known before its content is read."""

    name: str
    size: int
    sha256: str
    chunks: Iterable[bytes]  # Read only if needed. Reading raises if the hash is wrong.


def store_streamed_files(
    layout: StoreLayout,
    family: str,
    streamed_files: Sequence[StreamedFile],
    package: Package | None,
    licence: bytes,
    progress: Progress,
) -> StoreEntry:
    """Return an entry that holds the files, and write one if the store has none."""
    names_and_hashes = sorted((file.name, file.sha256) for file in streamed_files)
    name = entries.make_entry_name(family, names_and_hashes)
    with locks.file_lock(layout.work_folder / f"{name}.lock"):
        if entry := _find_entry_with_files(layout, set(names_and_hashes)):
            return entry
        entries.clear_drafts(layout, name)
        total_bytes = sum(file.size for file in streamed_files)
        files.require_space(layout.root, total_bytes)
        with (
            entries.open_draft(layout, name) as draft,
            progress.task(f"Unpacking {family}", total_bytes) as meter,
        ):
            _write_into_draft(streamed_files, draft, meter)
            return draft.publish(name, family, package, licence)


def _write_into_draft(
    streamed_files: Sequence[StreamedFile], draft: DraftEntry, meter: ProgressCallback
) -> None:
    """Write each file into a draft, and tell `meter` how many bytes are written in all."""
    written_bytes = 0
    for file in streamed_files:
        with draft.prepare_path(file.name).open("xb") as output:
            for chunk in file.chunks:
                written_bytes += output.write(chunk)
                meter(written_bytes)
        draft.add_file(file.name, file.size, file.sha256)


def _find_entry_with_files(
    layout: StoreLayout, names_and_hashes: set[tuple[str, str]]
) -> StoreEntry | None:
    """Return any entry that holds files of these names and hashes.

    A download may have brought the very same files.
    """
    for entry in entries.read_entries(layout):
        hashes = {entry.directory / path: file.sha256 for path, file in entry.files.items()}
        stored = {(name, hashes[path]) for name, path in entry.paths_by_name.items()}
        if names_and_hashes <= stored:
            return entry
    return None
