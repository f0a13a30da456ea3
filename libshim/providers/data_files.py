"""The files of its own that a library in the store looks for."""

from collections.abc import Iterator
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs
from libshim.model.runtime_data import RuntimeDataRow
from libshim.store import Store, entry_containing


def find_data_files(
    name: str, file: Path, knowledge: Knowledge
) -> Iterator[tuple[RuntimeDataRow, dict[str, Path]]]:
    """Each row whose files came with it, and those files by their paths in a package."""
    rows, store = knowledge.data.rows_for(name), Store.root_containing(file)
    if not (rows and store and (own := entry_containing(file)) and own.package):
        return
    depends = own.package.depends
    entries = [own, *(e for e in Store(store).entries() if str(e.package) in depends)]
    stored = {path: entry.directory / path for entry in entries for path in sorted(entry.files)}
    for row in rows:
        matchers = [compile_globs([pattern]).match for pattern in row.files]
        if files := {path: stored[path] for match in matchers for path in filter(match, stored)}:
            yield row, files


def is_missing_data_files(name: str, file: Path, knowledge: Knowledge) -> bool:
    """Whether its entry is damaged, or the entry that came with it for those files."""
    if not (knowledge.data.rows_for(name) and Store.root_containing(file)):
        return False
    if not (own := entry_containing(file)):
        return True
    is_split = bool(own.package and own.package.is_distro_package and own.package.depends)
    return is_split and not any(find_data_files(name, file, knowledge))
