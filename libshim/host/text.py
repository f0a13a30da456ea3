"""Reads small text files that people or other tools wrote."""

import codecs
import errno
import re
from pathlib import Path
from typing import IO, Any

import tomli  # It is compiled, and tomllib is not.

from libshim.model.formatting import format_size

MAX_TEXT_FILE_SIZE = 1 << 20  # Settings, headers and records are a few kilobytes.
_CHUNK_BYTES = 1 << 16


def read_text(path: Path, limit: int = MAX_TEXT_FILE_SIZE) -> str:
    """Return a small file's text, however an editor saved it.

    Raise `OSError` if the file is unreadable, is not a regular one, or has over `limit` bytes.
    """
    if path.exists() and not path.is_file():  # Opening a named pipe would wait for ever.
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    with path.open("rb") as stream:
        data = read_at_most(stream, limit + 1)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"Larger than {format_size(limit)}", str(path))
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    text = data.decode(encoding, "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_at_most(stream: IO[bytes], limit: int) -> bytes:
    """Return a stream's first `limit` bytes. One `read` would reserve memory for all of them."""
    data = bytearray()
    while chunk := stream.read(min(limit - len(data), _CHUNK_BYTES)):
        data += chunk
    return bytes(data)


def read_text_or_empty(path: Path, limit: int = MAX_TEXT_FILE_SIZE) -> str:
    """Return a small file's text, or an empty one if `read_text` refuses the file."""
    try:
        return read_text(path, limit)
    except OSError:
        return ""


def replace_no_break_spaces(text: str) -> str:
    """Replace the no-break spaces of text from a web page with plain ones, except in quotes."""
    return re.sub(r"(\".*?\"|'.*?')|\xa0", lambda match: match[1] or " ", text)


def parse_toml(text: str) -> dict[str, Any]:
    """Return the document in a TOML text. Raise `ValueError` if it is not valid."""
    return tomli.loads(text)


def describe_read_error(error: Exception) -> str | None:
    """Return why a file could not be read, parsed or validated, in words for the user."""
    if isinstance(error, OSError):
        return error.strerror
    return str(error).replace("$.", "")  # msgspec writes the key `name` as `$.name`.
