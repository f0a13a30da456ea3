"""A lock: the files of a fix, by hash, with no folder, account or address of any machine."""

import re
from pathlib import Path

import msgspec

from libshim.formats.version import require_known_format
from libshim.host.text import describe_read_error, parse_toml, read_text, read_text_or_empty
from libshim.model.errors import InputError
from libshim.model.pins import LockedPrefix, LockTable, Pin
from libshim.model.platform import Platform

FORMAT = 2  # Format 1 had no `prefixes`. A lock with none is still written in that format.
LOCKFILE_NAME = "libshim.lock"
_HEADING = "# Written by `libshim lock`. `libshim fix --from FILE` provides exactly these files.\n"
_SIGNS_OF_A_LOCK = r"^# Written by `libshim lock`|^\[consumers\b"


class LockedConsumer(LockTable, frozen=True):
    """A package or program, and the file behind each name that it asks for."""

    distribution: str | None = None  # None for a program or a script.
    version: str | None = None
    files: dict[str, Pin] = msgspec.field(default_factory=dict)
    prefixes: tuple[LockedPrefix, ...] = ()


class Lock(LockTable, frozen=True):
    """The contents of `libshim.lock`."""

    format: int
    platform: str
    consumers: dict[str, LockedConsumer]
    features: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    aliases: dict[str, str] = msgspec.field(default_factory=dict)


def platform_name(platform: Platform) -> str:
    """Return a platform as a lock names it, such as `linux-x86_64`."""
    return f"{platform.system}-{platform.machine}"


def encode_lock(lock: Lock) -> bytes:
    """Return the contents of a lock's file."""
    import tomli_w

    body = tomli_w.dumps(msgspec.to_builtins(lock))
    return f"{_HEADING}\n{body}".encode()


def is_lockfile(path: Path) -> bool:
    """Say whether a file is a libshim lock, whole or not. Other tools' files end in `.lock` too."""
    if path.name == LOCKFILE_NAME:
        return True
    return bool(re.search(_SIGNS_OF_A_LOCK, read_text_or_empty(path), re.MULTILINE))


def read_lock(path: Path) -> Lock:
    """Return the lock in a file. Raise `InputError` if it is unreadable, damaged or too new."""
    try:
        text = read_text(path)
        if re.search(r"^<{7} ", text, re.MULTILINE):
            raise ValueError("it holds a merge conflict")
        document = parse_toml(text)
        require_known_format(document, FORMAT, path)
        return msgspec.convert(document, Lock)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            "bad-input",
            f"cannot read the lock `{path}`",
            cause=describe_read_error(error),
            hint="restore that file, or run `libshim fix --no-lock` and then `libshim lock`.",
        ) from None
