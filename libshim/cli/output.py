"""Writes lines and JSON. Literals are in backticks, so colour is only ever an extra."""

import io
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.report import SCHEMA

_COLOURS = {
    "ok": 32, "chosen": 32, "hint:": 36, "note:": 36, "warning:": 33, "optional": 2, "not-run": 2,
    "error:": 31, "missing": 31, "unusable": 31, "failed": 31,
    "broken": 31, "stale": 33, "gone": 2,
}  # fmt: skip
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_NO_BREAK = "\x1f"


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # `libshim check >&-` wants only the exit status.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            # A name that the console's code page lacks must not be the end of the report.
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def handle_write_errors(stream: TextIO) -> Iterator[None]:
    """Losing the result is a failure. A log that is full is no reason to give up the work."""
    try:
        yield
        stream.flush()
    except OSError as error:
        with open(os.devnull, "w") as nowhere:  # Or Python tries again at exit, and says so.
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is not sys.stdout:
            return
        if isinstance(error, BrokenPipeError):  # `libshim check | head`
            raise SystemExit(1) from None
        raise LibshimError(
            "write-failed",
            "cannot write to standard output",
            cause=describe_os_error(error),
            hint="send the output somewhere else, and run the command again.",
        ) from None


def show_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    home = os.path.expanduser("~")
    is_terminal = stream.isatty()
    has_colour = is_terminal and os.name != "nt" and not os.environ.get("NO_COLOR")
    for line in lines:
        line = _CONTROL_CHARACTERS.sub("?", line)
        if os.name != "nt" and len(home) > 1:  # Not inside quotes, where no shell expands it.
            line = re.sub(rf"(?<=[ `]){re.escape(home)}(?=/)", "~", line)
        if is_terminal:
            line = _wrap_line(line, min(shutil.get_terminal_size().columns, 120))
        with handle_write_errors(stream):
            print(_colour_line(line) if has_colour else line, file=stream)


def show_json(document: dict[str, Any]) -> None:
    with handle_write_errors(sys.stdout):
        print(json.dumps(document, indent=2))


def show_error(error: LibshimError, *, as_json: bool) -> None:
    if as_json:
        fields = {"code": error.code, "message": str(error), "hint": error.hint}
        finding = {**fields, "severity": "error", "names": []}
        blank: dict[str, Any] = {"target": None, "needs": [], "findings": [finding]}
        with suppress(LibshimError):  # The first error is the one to tell.
            show_json({"schema": SCHEMA, "ok": False, **blank, "error": fields})
    cause = [f"  cause: {error.cause}"] if error.cause else []
    show_lines([f"error: {error.message}", *cause, f"hint: {error.hint}"], sys.stderr)


def format_table(rows: Iterable[tuple[str, ...]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows]


def _wrap_line(line: str, width: int) -> str:
    """Never inside backticks: what is there gets pasted."""
    if len(line) <= width:
        return line
    if line.startswith("  "):  # A table's last cell moves to a line of its own.
        cells, _, last = line.rpartition("  ")
        return f"{cells.rstrip()}\n      {last}" if cells.strip() else line
    label = re.match(r"[a-z]+: ", line)
    glued = re.sub(r"`[^`]*`", lambda literal: literal[0].replace(" ", _NO_BREAK), line)
    indent = " " * len(label[0]) if label else ""
    pieces = textwrap.wrap(
        glued, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(pieces).replace(_NO_BREAK, " ")


def _colour_line(line: str) -> str:
    match = re.match(r"( *)(\S+)", line)
    if not match or match[2] not in _COLOURS:
        return line
    return f"{match[1]}\x1b[{_COLOURS[match[2]]}m{match[2]}\x1b[0m{line[match.end() :]}"
