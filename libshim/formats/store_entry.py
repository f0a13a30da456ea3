"""The record of a store entry: its package, and each file with its size and hash."""

import re
from functools import lru_cache
from pathlib import Path

import msgspec

from libshim.formats.version import NewerFormatError, require_known_format
from libshim.host.text import read_at_most
from libshim.model.package import Package

FORMAT = 2  # In format 1 every file lay at the entry's top, so those read as they are.
RECORD_FILENAME = "entry.json"
LICENCE_FILENAME = "LICENSE.txt"
_MAX_RECORD_BYTES = 30 * 10**6
# A name that means the same to Linux, to Windows and in a search path.
_PORTABLE_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[^\x00-\x1f\ud800-\udfff\\:;$*?\"<>|]{1,150}(?<![. ])",
    re.IGNORECASE,
)


class StoredFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """What shows that one file of an entry is unchanged."""

    size: int
    sha256: str | None = None  # Absent for a hard link to a file from outside.
    link: str | None = None  # The path in the entry that this is another name for.
    modified: int | None = None  # In seconds. Stands in for an absent hash.


class EntryRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `entry.json` holds."""

    format: int
    family: str
    package: Package | None
    files: dict[str, StoredFile]
    # By path, the targets of the links among its data that lead to no file of its own. It is absent
    # unless the entry was unpacked with all of a package's data.
    loose_links: dict[str, str] | None = None


def is_safe_entry_path(path: str) -> bool:
    """Say whether a file may have this path in an entry. No other path reaches the disk."""
    names = path.split("/")
    is_reserved = names[0].lower() in (RECORD_FILENAME, LICENCE_FILENAME.lower())
    is_short = len(path.encode(errors="replace")) <= 255
    return is_short and not is_reserved and all(map(_is_portable_name, names))


@lru_cache(maxsize=4096)  # Thousands of files lie in the same few folders.
def _is_portable_name(name: str) -> bool:
    return bool(_PORTABLE_NAME.fullmatch(name))


def encode_entry_record(record: EntryRecord) -> bytes:
    """Return the contents of `entry.json`."""
    return msgspec.json.format(msgspec.json.encode(record))


def read_entry_record(directory: Path) -> EntryRecord | None:
    """Return an entry's record, or None if it is absent, damaged or from a newer libshim."""
    try:
        record = msgspec.convert(_read_document(directory), EntryRecord)
    except (NewerFormatError, OSError, ValueError, RecursionError):
        return None
    paths = [*record.files, *(record.loose_links or {}), *(record.loose_links or {}).values()]
    if record.format < 1 or not all(map(is_safe_entry_path, paths)):
        return None
    return record


def has_newer_format(directory: Path) -> bool:
    """Say whether a newer libshim wrote an entry. Such an entry is never replaced or pruned."""
    try:
        _read_document(directory)
    except NewerFormatError:
        return True
    except (OSError, ValueError, RecursionError):
        return False
    return False


def _read_document(directory: Path) -> object:
    """Return an entry's parsed `entry.json`, of which only the format has been checked."""
    path = directory / RECORD_FILENAME
    with path.open("rb") as file:
        document = msgspec.json.decode(read_at_most(file, _MAX_RECORD_BYTES))
    require_known_format(document, FORMAT, path)
    return document
