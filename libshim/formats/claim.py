"""A claim: the store entries that one generation uses, and where that generation is."""

import os
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import msgspec

from libshim.formats.version import read_if_known

FORMAT = 1


class FolderIdentity(msgspec.Struct, frozen=True):
    """A folder's path, with the numbers that tell it from another folder of that path."""

    path: str
    inode: int
    volume: int


class Claim(msgspec.Struct, frozen=True):
    """The contents of a claim's file."""

    format: int
    user: str  # Paths are percent-encoded, since they need not be UTF-8.
    target: str
    entries: tuple[str, ...]
    account: int
    machine: str | None  # None if it is on the store's file system, which every machine here sees.
    landmarks: tuple[FolderIdentity, ...]

    @property
    def target_path(self) -> Path:
        """The target that the generation belongs to."""
        return _decode_path(self.target)

    @property
    def generation_path(self) -> Path:
        """The folder of the generation that uses the entries."""
        return _decode_path(self.user)


def encode_claim(claim: Claim) -> bytes:
    """Return the contents of a claim's file."""
    return msgspec.json.format(msgspec.json.encode(claim))


def read_claim(path: Path) -> Claim | None:
    """Return the claim in a file, or None if it is unreadable, damaged or from a newer libshim."""
    return read_if_known(path, Claim, FORMAT)


def encode_path(path: Path) -> str:
    """Return a path percent-encoded, as a claim holds it."""
    return quote(os.fsencode(path), safe="/\\: ")


def _decode_path(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))
