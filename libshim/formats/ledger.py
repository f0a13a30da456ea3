"""The ledger: the files and folders that a shim has created outside its root."""

import json
from pathlib import Path

import msgspec

from libshim.formats.receipt import UPGRADE_HINT
from libshim.formats.version import require_known_format
from libshim.host.text import read_text_or_empty

FORMAT = 1


class Ledger(msgspec.Struct, frozen=True):
    """The paths that `undo` removes, in the form that a receipt gives them."""

    format: int = FORMAT
    files: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()


def read_ledger_file(path: Path) -> Ledger:
    """Return the ledger in a file, or an empty one if the file is absent or damaged."""
    try:
        document = json.loads(read_text_or_empty(path))
        require_known_format(document, FORMAT, path, UPGRADE_HINT)
        return msgspec.convert(document, Ledger)
    except (ValueError, RecursionError):
        return Ledger()
