"""A lock as a text file."""

import re
from pathlib import Path

import msgspec

from libshim.host.text import parse_toml, read_text, read_text_or_empty
from libshim.model.errors import InputError
from libshim.model.lock import Lock

FORMAT = 1
LOCKFILE_NAME = "libshim.lock"
_HEADING = "# Written by `libshim lock`. `libshim fix --from FILE` provides exactly these files.\n"


def encode_lock(lock: Lock) -> bytes:
    import tomli_w

    return f"{_HEADING}\n{tomli_w.dumps(msgspec.to_builtins(lock))}".encode()


def is_lockfile(path: Path) -> bool:
    """Whole or not. Other tools' files end in `.lock` too."""
    signs = r"^# Written by `libshim lock`|^\[consumers\b"
    return path.name == LOCKFILE_NAME or bool(
        re.search(signs, read_text_or_empty(path), re.MULTILINE)
    )


def read_lock(path: Path) -> Lock:
    try:
        text = read_text(path)
        if re.search(r"^<{7} ", text, re.MULTILINE):
            raise ValueError("it holds a merge conflict")
        document = parse_toml(text)
        if isinstance(number := document.get("format"), int) and number > FORMAT:
            raise InputError(
                "newer-format",
                f"`{path}` was written by a newer libshim",
                cause=f"its format is {number}, and this libshim reads up to {FORMAT}",
                hint="upgrade libshim.",
            )
        return msgspec.convert(document, Lock)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            "bad-input",
            f"cannot read the lock `{path}`",
            cause=error.strerror if isinstance(error, OSError) else str(error).replace("$.", ""),
            hint="restore that file, or run `libshim fix --no-lock` and then `libshim lock`.",
        ) from None
