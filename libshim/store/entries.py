"""An entry and its record: reading them, and putting a new one in place."""

import hashlib
import itertools
import os
import posixpath
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.formats.prefix import PREFIX_RECORD_FILENAME, read_prefix_record
from libshim.formats.store_entry import (
    FORMAT,
    LICENCE_FILENAME,
    RECORD_FILENAME,
    EntryRecord,
    StoredFile,
    encode_entry_record,
    has_newer_format,
    is_safe_entry_path,
    read_entry_record,
)
from libshim.host.disk import SCRATCH_PREFIX, remove, retry_while_in_use, set_mode, unique_path
from libshim.model.package import Package
from libshim.store import files
from libshim.store.layout import ENTRIES_FOLDER, StoreLayout

_EXECUTABLE_MAGIC = (b"\x7fELF", b"MZ", b"#!")


@dataclass(frozen=True)
class StoreEntry:
    """The files of one family of one package, in a folder of the store."""

    directory: Path
    family: str
    package: Package | None
    size: int
    files: Mapping[str, StoredFile] = field(hash=False)  # By path inside it, links included.
    loose_links: Mapping[str, str] | None = field(default=None, hash=False)  # As in its record.

    @property
    def has_all_data(self) -> bool:
        """Whether it was unpacked with all of its package's data, and not only chosen files."""
        return self.loose_links is not None

    @property
    def was_stored_without_data(self) -> bool:
        """Whether it is a distribution's package, of which an earlier libshim kept chosen files."""
        return bool(self.package and self.package.is_distro_package and not self.has_all_data)

    @cached_property
    def paths_by_name(self) -> dict[str, Path]:
        """Each file's path by its bare name. Of two files with one name, the shallower wins."""
        paths = {}
        for path in reversed(sort_shallowest_first(self.files)):
            paths[posixpath.basename(path)] = self.directory / path
        return paths

    @property
    def folders(self) -> list[Path]:
        """The folders that hold the entry's files."""
        return sorted({(self.directory / path).parent for path in self.files})


def sort_shallowest_first(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (path.count("/"), path))


def entry_folder_containing(file: Path) -> Path | None:
    """Return the folder of the entry that a file is in, at any depth."""
    if ENTRIES_FOLDER not in file.parts:  # Asked of every file that a search finds.
        return None
    for folder in file.parents:
        if folder.parent.name == ENTRIES_FOLDER and os.path.isfile(folder / RECORD_FILENAME):
            return folder
    return None


def make_entry_name(family: str, identity: object) -> str:
    """Return the folder name for an entry.

    The name is the same on every machine, and short enough for Windows' limit on paths.
    """
    digest = hashlib.sha256(repr((family, identity)).encode()).hexdigest()
    return _entry_name_prefix(family) + digest[:20]


def _entry_name_prefix(family: str) -> str:
    return re.sub(r"[^A-Za-z0-9_+]", "_", family)[:30] + "-"


def is_libshim_name(name: str) -> bool:
    """Say whether libshim made a thing of this name. libshim deletes nothing else."""
    return name.startswith(SCRATCH_PREFIX) or bool(re.fullmatch(r".+-[0-9a-f]{20}(\.\d+)?", name))


def read_entry(directory: Path) -> StoreEntry | None:
    """Return the entry in a folder, or None if it is damaged, incomplete or of a newer format."""
    record = read_entry_record(directory)
    if not record:
        return None
    try:
        for path, file in record.files.items():
            status = os.stat(f"{directory}/{path}")
            if not stat.S_ISREG(status.st_mode):
                return None
            if status.st_size != file.size or file.modified not in (None, int(status.st_mtime)):
                return None
    except (OSError, ValueError, RecursionError):
        return None
    size = sum(file.size for file in record.files.values() if not file.link)
    if PREFIX_RECORD_FILENAME in record.files and (prefix := read_prefix_record(directory)):
        size = prefix.size  # It lists only some of its files.
    return StoreEntry(
        directory, record.family, record.package, size, record.files, record.loose_links
    )


def read_entries(layout: StoreLayout) -> Iterator[StoreEntry]:
    """Yield the store's sound entries, and pass over half-made ones."""
    paths = files.list_folder(layout.entries_folder)
    published = [path for path in paths if not path.name.startswith(SCRATCH_PREFIX)]
    return filter(None, map(read_entry, published))


def read_family_entries(layout: StoreLayout, family: str) -> Iterator[StoreEntry]:
    """Yield one family's sound entries, without reading the others."""
    prefix = _entry_name_prefix(family)
    for path in files.list_folder(layout.entries_folder):
        entry = read_entry(path) if path.name.startswith(prefix) else None
        if entry and entry.family == family:
            yield entry


def find_entry(layout: StoreLayout, name: str) -> StoreEntry | None:
    """Return the first sound entry in a folder called `name` or `name.NUMBER`."""
    for path in files.list_folder(layout.entries_folder):
        if path.name.split(".")[0] != name:
            continue
        if entry := read_entry(path):
            return entry
    return None


class DraftEntry:
    """An entry in the making. Nobody else can enter its folder."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.files: dict[str, StoredFile] = {}
        self.loose_links: dict[str, str] | None = None

    def prepare_path(self, path: str) -> Path:
        """Make the folders above a file, and return where to write it.

        Links are only ever made to files, so no link lies on the way.
        """
        if not is_safe_entry_path(path):
            raise OSError(f"{path!r} cannot be the name of a file in the store")
        folder = self.directory
        for name in path.split("/")[:-1]:
            folder = folder / name
            folder.mkdir(exist_ok=True)
            set_mode(folder, 0o755 | (folder.stat().st_mode & stat.S_ISGID))
        return self.directory / path

    def add_file(self, path: str, size: int, sha256: str) -> None:
        """Record a file that libshim wrote into the draft, and make it read-only.

        The content decides whether it is executable, because wheels do not say so reliably.
        """
        with (self.directory / path).open("rb") as file:
            is_code = file.read(4).startswith(_EXECUTABLE_MAGIC)
        # On Windows, hard links to a read-only file would stop an environment's deletion.
        if sys.platform != "win32":
            mode = 0o555 if is_code else 0o444
            set_mode(self.directory / path, mode)
        self.files[path] = StoredFile(size, sha256)

    def add_link(self, path: str, target: str) -> None:
        """Add a link at `path` to `target`, which is a file that has been added."""
        stored = self.files[target]
        link = self.prepare_path(path)
        original = self.directory / target
        try:
            if sys.platform == "win32":
                os.link(original, link)
            else:
                link.symlink_to(os.path.relpath(original, link.parent))
        except OSError:  # A file system with no links.
            shutil.copy2(original, link)
        self.files[path] = msgspec.structs.replace(stored, link=target)

    def publish(
        self, name: str, family: str, package: Package | None, licence: bytes
    ) -> StoreEntry:
        """Write the record, rename the draft into place, and return the finished entry.

        The caller holds the lock for `name`, and has found no sound entry under that name.
        """
        stored_files = dict(sorted(self.files.items()))
        record = EntryRecord(FORMAT, family, package, stored_files, self.loose_links)
        texts = {
            LICENCE_FILENAME: licence,
            RECORD_FILENAME: encode_entry_record(record),
        }
        for filename, text in texts.items():
            if text:
                (self.directory / filename).write_bytes(text)
                set_mode(self.directory / filename, 0o444)
        # Its owner may write: `rm -rf` needs that, and so does a rename on some file servers.
        set_mode(self.directory, 0o755)
        place = free_entry_path(self.directory.parent, name)
        retry_while_in_use(lambda: self.directory.rename(place))
        if entry := read_entry(place):
            return entry
        raise OSError(f"`{place}` was changed while it was being written")


@contextmanager
def open_draft(layout: StoreLayout, lock_name: str) -> Iterator[DraftEntry]:
    """Give an empty draft, and remove it afterwards unless it was published.

    A draft is named after the lock that guards it, so that the lock's next holder can clear it.
    """
    directory = unique_path(layout.entries_folder, f"{SCRATCH_PREFIX}{lock_name[-12:]}-")
    # On Windows 0o700 would give it an access list that outlives the rename.
    mode = 0o777 if sys.platform == "win32" else 0o700
    directory.mkdir(mode)
    try:
        yield DraftEntry(directory)
    finally:
        remove(directory)


def clear_drafts(layout: StoreLayout, lock_name: str) -> None:
    """Remove the drafts that killed holders of a lock left behind."""
    for path in layout.entries_folder.glob(f"{SCRATCH_PREFIX}{lock_name[-12:]}-*"):
        remove(path)


def remove_entry(directory: Path) -> int:
    """Remove an entry, and return how many of its bytes remain on disk.

    A rename comes first, so that an entry is whole or gone. Windows and NFS do not let go of a
    file that is open, so a later `prune` removes such a file.
    """
    aside = unique_path(directory.parent)
    directory.rename(aside)
    if remove(aside):
        return 0
    return files.bytes_freed_by(aside)


def free_entry_path(folder: Path, name: str) -> Path:
    """Return a free path for a new entry, removing a damaged entry that is in the way.

    The damaged entry's own path is best, since taking it mends the links that lead there.
    """
    for number in itertools.count():
        numbered_name = f"{name}.{number}" if number else name
        place = folder / numbered_name
        if os.path.lexists(place) and not has_newer_format(place):
            with suppress(PermissionError):  # It is another account's, or open on Windows.
                remove_entry(place)
        if not os.path.lexists(place):
            break
    return place
