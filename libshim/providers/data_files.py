"""The files of its own that a library in the store looks for: its data, settings and plugins."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.binaries.inspector import find_strings
from libshim.binaries.record import BadBinary
from libshim.loader.target_loader import Loader
from libshim.model.names import compile_globs
from libshim.model.package import Package
from libshim.model.runtime_data import RuntimeDataRow
from libshim.overlay import ROOT_FOLDER, overlay_library
from libshim.store import Store, StoreEntry, entry_containing, is_in_prefix
from libshim.store.package_tree import merge_entries

DATA_FOLDER = ROOT_FOLDER  # Begins the name of each such need. A shim links the file under that.

_SYSTEM_PATH = r"/(?:usr|etc|lib|lib64|var/lib)/[\w./+-]{1,200}"
_LOADER_FOLDER = r"(usr/)?lib(64)?(/\w+-linux-gnu\w*)?"
# What every package has, or none does, says nothing of this library.
_COMMON_FOLDER = re.compile(rf"{_LOADER_FOLDER}|usr/(share|libexec|local.*|s?bin.*|share/locale)")
_SHARED_FOLDER = r"(debug|lib|locale|zoneinfo|GL|[\w-]+-linux-gnu\w*)\b"
_OWN_FOLDER = re.compile(
    rf"(usr/share|usr/libexec|{_LOADER_FOLDER})/(?!{_SHARED_FOLDER})[\w+-]+(?=/|$)"
)
_PUBLIC_LIBRARY = re.compile(rf"({_LOADER_FOLDER}/)?[^/]+")


@dataclass(frozen=True)
class LibraryData:
    """The files that go with one library, and how it is led to them."""

    files: Mapping[str, Path] = field(default_factory=dict)  # By path in a package.
    # The rows that tell the library where they are, each with its own files.
    rows: Sequence[tuple[RuntimeDataRow, Mapping[str, Path]]] = ()
    packages: Sequence[Package] = ()  # Those that the files may be from.
    is_lost: bool = False  # Its entry is damaged, or one that came with it is.

    @property
    def needs_overlay(self) -> bool:
        """Whether the library has to be shown the files where its package would have put them."""
        return bool(self.files) and not self.rows

    def list_plugins(self) -> list[Path]:
        """Return the files that are named like libraries."""
        plugins = [file for path, file in self.files.items() if re.search(r"\.so[\d.]*$", path)]
        return list(dict.fromkeys(plugins))


def data_need_name(path: str) -> str:
    """Return the name of the need for a data file with this path in its package."""
    return f"{DATA_FOLDER}/{path}"


def find_library_data(name: str, file: Path, loader: Loader) -> LibraryData:
    """Return the files that came into the store with a library, and that it looks for."""
    store = Store.root_containing(file)
    if not store or loader.knowledge.family_of(name).kind != "general":
        return LibraryData()
    rows = loader.knowledge.data.rows_for(name)
    own = entry_containing(file)
    if not own:
        return LibraryData(is_lost=bool(rows) or "usr" in file.relative_to(store).parts)
    if not own.package:
        return LibraryData()
    is_from_distro = own.package.is_distro_package
    if is_from_distro and overlay_library(loader.target.platform.machine):
        rows = [row for row in rows if row.for_distribution]
    if not (rows or is_from_distro):
        return LibraryData()

    companions = Store(store).find_dependencies(own.package)
    entries = [own, *filter(None, companions.values())]
    files = merge_entries(entries)
    for path, target in loader.knowledge.data.links.items():
        if target in files:
            files.setdefault(path, files[target])
    data = _select_by_rows(rows, files) if rows else _select_for_overlay(file, own, files)
    data = replace(data, packages=[entry.package for entry in entries if entry.package])
    lacks_a_companion = not all(companions.values())
    # Only an entry that was unpacked with all its data is sure to have had all of its companions.
    is_lost = lacks_a_companion and (not data.files or (own.has_all_data and data.needs_overlay))
    return LibraryData(is_lost=True) if is_from_distro and is_lost else data


def list_absent_folders(name: str, file: Path, loader: Loader) -> list[str]:
    """Return the folders of data or plugins that a library names, and that nothing provides.

    Its package would have installed them. An entry with all of its package's data has lost none.
    """
    if loader.knowledge.family_of(name).kind != "general" or is_in_prefix(file):
        return []
    has_overlay = overlay_library(loader.target.platform.machine)
    if entry := entry_containing(file):
        # What a conda package or a bundle needs was settled when it was chosen or made.
        is_as_unpacked = file.parent != entry.directory
        is_from_distro = bool(entry.package and entry.package.is_distro_package)
        if entry.package and not (is_from_distro and is_as_unpacked):
            return []
        if entry.has_all_data and has_overlay:
            return []
    data = find_library_data(name, file, loader)
    if data.rows or (data.files and has_overlay):
        return []
    folders = set()
    for path in _list_compiled_paths(file):
        if match := _OWN_FOLDER.match(path):
            folders.add(f"/{match[0]}")
    return sorted(folder for folder in folders if not os.path.exists(folder))


def _list_compiled_paths(library: Path) -> list[str]:
    """Return the system's paths that a library names, as a package would spell them."""
    paths = []
    with suppress(BadBinary):
        for text in find_strings(library, _SYSTEM_PATH):
            path = re.sub("/+", "/", text).strip("/")
            if "/" in path and not _COMMON_FOLDER.fullmatch(path):
                paths.append(path)
    return sorted(paths)


def _select_by_rows(rows: Iterable[RuntimeDataRow], stored: Mapping[str, Path]) -> LibraryData:
    """Return the files that some rows ask for. A row with none is left out."""
    all_files: dict[str, Path] = {}
    rows_with_files = []
    for row in rows:
        files = {}
        for pattern in row.files:
            for path in filter(compile_globs([pattern]).match, stored):
                files[path] = stored[path]
        if files:
            rows_with_files.append((row, files))
            all_files.update(files)
    return LibraryData(all_files, rows_with_files)


def _select_for_overlay(library: Path, own: StoreEntry, stored: Mapping[str, Path]) -> LibraryData:
    """Return all the data of a library's packages, if it shows any sign of using them.

    A path that is compiled in is such a sign, and so is a dependency on a package of data. All are
    taken, because one file often names another.
    """
    files = {}
    for path, file in stored.items():
        if not (path in own.files and _PUBLIC_LIBRARY.fullmatch(path)):
            files[path] = file
    if not files or (own.package and own.package.depends):
        return LibraryData(files)
    starts = tuple(_list_compiled_paths(library))
    is_named = any(path.startswith(starts) for path in files)
    return LibraryData(files if is_named else {})
