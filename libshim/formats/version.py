"""The one check that a stored file is not from a newer libshim."""

from pathlib import Path
from typing import TypeVar

import msgspec

from libshim.model.errors import InputError

_Record = TypeVar("_Record")


class NewerFormatError(InputError):
    """A file has a format that this libshim does not know yet."""


def require_known_format(
    document: object, newest: int, path: Path, hint: str = "upgrade libshim."
) -> None:
    """Raise `NewerFormatError` if a parsed file's `format` is above `newest`.

    Call it before any other validation, since a newer format may have any shape.
    """
    if not isinstance(document, dict):
        return
    number = document.get("format")
    if isinstance(number, int) and number > newest:
        raise NewerFormatError(
            "newer-format",
            f"`{path}` was written by a newer libshim",
            cause=f"its format is {number}, and this libshim reads up to {newest}",
            hint=hint,
        )


def read_if_known(path: Path, record_type: type[_Record], newest: int) -> _Record | None:
    """Return the record in a JSON file, or None if it is unreadable, damaged or too new."""
    try:
        document = msgspec.json.decode(path.read_bytes())
        require_known_format(document, newest, path)
        return msgspec.convert(document, record_type)
    except (NewerFormatError, OSError, ValueError, RecursionError):
        return None
