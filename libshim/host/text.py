"""Small text files that people or other tools wrote."""

import codecs
import errno
import re
from pathlib import Path
from typing import Any

import tomli  # It is compiled, and tomllib is not.

from libshim.model.formatting import format_size

MAX_TEXT_FILE_SIZE = 1 << 20  # Settings, headers and records are a few kilobytes.


def read_text(path: Path, limit: int = MAX_TEXT_FILE_SIZE) -> str:
    """A small file, however an editor saved it. Raises `OSError`."""
    if path.exists() and not path.is_file():  # Opening a named pipe would wait for ever.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    with path.open("rb") as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"Larger than {format_size(limit)}", str(path))
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text_or_empty(path: Path, limit: int = MAX_TEXT_FILE_SIZE) -> str:
    try:
        return read_text(path, limit)
    except OSError:
        return ""


def replace_no_break_spaces(text: str) -> str:
    """A web page's no-break spaces, outside the quotes."""
    return re.sub(r"(\".*?\"|'.*?')|\xa0", lambda found: found[1] or " ", text)


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError`."""
    return tomli.loads(text)
