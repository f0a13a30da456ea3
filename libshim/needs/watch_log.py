"""Reads the log that all the processes of a watched command share.

A record is a series of `key=value` fields. Each ends with a NUL, which no path can hold, and one
more NUL ends the record. Every record has `event`, `pid`, `thread` and `origin`. The origin is the
pid that the program had at exec, so it differs from `pid` in a forked child.

From the loader, through `audit/audit.c`:

    start     A program begins: `program` is its file, `invoked` the path that exec was given, and
              `ancestors` the pids above it, the parent's first.
    search    `requester` (empty for the program) wants `name`, which is "linked" or "opened".
    tried     The search has come to `file`, which exists.
    loaded    The search has ended, and `file` is mapped.
    absent    The program has looked for `file`, which does not exist.

From Python, through `shims/hook/watcher.py`:

    python    The target's Python runs `script`. That is empty in any other Python.
    asking    This thread's next loads by the `route` "cffi" or "python" are for `asker`.
    started   `asker` has started the process `child`.
    starting  `asker` is about to start a process whose pid it will not learn, as `os.system` does.
    importing libshim's own importer goes on to the module `name`.
    unfound   `find_library` has told `asker` that there is no `name`.
    seeking   `asker` looks in the folders of `path` for the programs of the command `line`.
    failed    Windows did not load `name` for `asker`.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

_CHUNK_SIZE = 1 << 16
_RECORD_END = b"\0\0"


@dataclass(frozen=True)
class WatchRecord:
    """One record of the log. The fields that its event does not use are empty."""

    event: str = ""
    pid: str = ""
    thread: str = ""  # Empty from a Python before 3.8, which cannot tell.
    origin: str = ""
    program: str = ""
    invoked: str = ""
    ancestors: str = ""
    name: str = ""
    requester: str = ""
    how: str = ""
    file: str = ""
    script: str = ""
    asker: str = ""
    route: str = ""
    child: str = ""
    line: str = ""
    path: str = ""


_RECORD_KEYS = frozenset(field.name for field in fields(WatchRecord))


def read_records(log: Path) -> Iterator[WatchRecord]:
    """Yield the records that the log holds now. A background job may go on adding to it."""
    try:
        file = log.open("rb")
    except OSError:  # The command has emptied the temporary folder.
        return
    with file:
        size = os.fstat(file.fileno()).st_size
        unfinished = b""
        while file.tell() < size:
            chunk = file.read(_CHUNK_SIZE)
            if not chunk:
                break
            *records, unfinished = (unfinished + chunk).split(_RECORD_END)
            yield from map(_parse_record, records)


def _parse_record(data: bytes) -> WatchRecord:
    """Parse one record. A full disk can cut one short, so no field is required."""
    values = {}
    for field in data.decode(sys.getfilesystemencoding(), "surrogateescape").split("\0"):
        key, _, value = field.partition("=")
        if key in _RECORD_KEYS:
            values[key] = value
    return WatchRecord(**values)
