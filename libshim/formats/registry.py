"""The registry: one file for each shim that an account has made."""

import json
from pathlib import Path

import msgspec

from libshim.formats.version import NewerFormatError, require_known_format
from libshim.host.text import read_text_or_empty

FORMAT = 1


class Registration(msgspec.Struct, frozen=True):
    """Where a fixed target and its shim are."""

    format: int
    identity: str
    target: str
    root: str
    is_environment: bool


def read_registration(path: Path) -> Registration | None:
    """Return the registration in a file, or None if it is damaged or from a newer libshim."""
    try:
        document = json.loads(read_text_or_empty(path))
        require_known_format(document, FORMAT, path)
        return msgspec.convert(document, Registration)
    except (NewerFormatError, ValueError, RecursionError):
        return None
