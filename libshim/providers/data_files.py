"""The files of its own that a library in the store looks for."""

from collections.abc import Iterator
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.model.names import compile_globs
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.model.runtime_data import RuntimeDataRow
from libshim.providers import Provider
from libshim.store import Store, entry_containing

DATA_FOLDER = "data"  # Begins the name of each such need. A shim links the file under that path.


class LibraryDataProvider(Provider):
    """A provider of the data files that came into the store with a library."""

    rank = Rank.DISK

    def __init__(self) -> None:
        self._files: dict[Path | None, dict[str, Path]] = {}  # By library, then by need.

    def list_needs(self, library: Candidate, knowledge: Knowledge) -> list[Need]:
        """Return a need for each data file that a library looks for."""
        if library.file not in self._files:
            self._files[library.file] = {}
            for _, files in find_data_files(library.name, library.file, knowledge):
                for path, file in files.items():
                    self._files[library.file][data_need_name(path)] = file
        return [Need(name, kind="data", opener=library.file) for name in self._files[library.file]]

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield the file behind one of the needs that `list_needs` has returned."""
        file = self._files[need.opener][need.name]
        yield Candidate(
            name=need.name, family=DATA_FOLDER, kind="data", path=file, file=file, rank=self.rank
        )


def data_need_name(path: str) -> str:
    """Return the name of the need for a data file with this path in its package."""
    return f"{DATA_FOLDER}/{path}"


def find_data_files(
    name: str, file: Path, knowledge: Knowledge
) -> Iterator[tuple[RuntimeDataRow, dict[str, Path]]]:
    """Yield each row whose files came with a library, and those files by path in a package."""
    rows = knowledge.data.rows_for(name)
    if not rows:
        return
    stored = _files_stored_with(file)
    for row in rows:
        files = {}
        for pattern in row.files:
            for path in filter(compile_globs([pattern]).match, stored):
                files[path] = stored[path]
        if files:
            yield row, files


def _files_stored_with(library: Path) -> dict[str, Path]:
    """Return the files of a library's store entry and of the entries that came with it."""
    store = Store.root_containing(library)
    own = entry_containing(library)
    if not (store and own and own.package):
        return {}
    entries = [own]
    for entry in Store(store).entries():
        if str(entry.package) in own.package.depends:
            entries.append(entry)
    files = {}
    for entry in entries:
        for path in sorted(entry.files):
            files[path] = entry.directory / path
    return files


def is_missing_data_files(name: str, file: Path, knowledge: Knowledge) -> bool:
    """Say whether a library in the store has lost the data files that it looks for.

    Either its own entry is damaged, or the entry that came with it to hold those files is.
    """
    if not (knowledge.data.rows_for(name) and Store.root_containing(file)):
        return False
    entry = entry_containing(file)
    if not entry:
        return True
    package = entry.package
    is_split = bool(package and package.is_distro_package and package.depends)
    return is_split and not any(find_data_files(name, file, knowledge))
