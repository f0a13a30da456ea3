"""The record of a prefix: packages that are installed whole, in one entry of the store."""

from pathlib import Path

import msgspec

from libshim.formats.version import read_if_known
from libshim.model.package import Package

FORMAT = 1
PREFIX_RECORD_FILENAME = "prefix.json"


class PrefixRecord(msgspec.Struct, frozen=True):
    """What `prefix.json` holds."""

    format: int
    packages: tuple[Package, ...]  # The one that was asked for comes first.
    programs: dict[str, str]  # Each program's path below the root, and its package's name.
    variables: dict[str, str]  # What conda's activation would set, with paths in the prefix.
    location: str  # The entry's folder, which conda's packages now have compiled in.
    size: int


def read_prefix_record(directory: Path) -> PrefixRecord | None:
    """Return an entry's prefix record, or None if it is absent, damaged or from a newer libshim."""
    return read_if_known(directory / PREFIX_RECORD_FILENAME, PrefixRecord, FORMAT)
