"""What every command does at its start and its end, and how it asks the user."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TextIO

from typer import Context

from libshim.cli.output import show_json, show_lines
from libshim.host.notebook import find_parent_kernel
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.report import Report, report_to_dict

if TYPE_CHECKING:
    from libshim.model.plan import Candidate
    from libshim.repair.outcome import Outcome
    from libshim.repair.request import Request
    from libshim.repair.watch.command import Command


def build_request(context: Context) -> "Request":
    from libshim.formats.options import parse_alias, parse_need
    from libshim.repair.request import Request

    names = {field.name for field in fields(Request)}
    given = {name: value for name, value in context.params.items() if value is not None}
    arguments = {name: given[name] for name in given.keys() & names}
    arguments["needs"] = tuple(map(parse_need, given.get("needs", ())))
    arguments["forget"] = tuple(map(parse_need, given.get("forget", ())))
    arguments["aliases"] = dict(map(parse_alias, given.get("aliases", ())))
    return Request(**arguments)


def parse_watched_command(context: Context, *rivals: str) -> "Command | None":
    """What follows `--`. It cannot go with the parameters named in `rivals`."""
    if context.obj is None:
        return None
    from libshim.repair.watch.command import Command

    if not context.obj or any(context.params[name] for name in rivals):
        hint = f"write `libshim {context.info_name} [TARGET] -- python your_script.py`."
        problem = (
            "`--from` and `--all-targets` take no command"
            if context.obj
            else "no command follows `--`"
        )
        raise InputError("bad-usage", problem, hint=hint)
    output = sys.stderr if context.params["as_json"] else sys.stdout
    return Command(context.obj, output.buffer, sys.stderr.buffer)


def show_report(
    report: Report,
    lines: Iterable[str],
    as_json: bool,
    extra: dict[str, Any] | None = None,
    *,
    with_changes: bool = False,
    stream: TextIO | None = None,
) -> int:
    if as_json:
        show_json({**report_to_dict(report, with_changes=with_changes), **(extra or {})})
    else:
        show_lines(lines, stream)
    return 0 if report.ok else 1


def message_stream(context: Context) -> TextIO:
    """Returns where text for people goes. Standard output may belong to JSON or to a command."""
    if context.params["as_json"] or context.obj:
        return sys.stderr
    return sys.stdout


def show_outcome(
    context: Context, outcome: "Outcome", lines: Iterable[str], *, with_changes: bool = False
) -> int:
    """Shows the result of `check` or `fix`, and returns the exit status."""
    as_json = context.params["as_json"]
    stream = message_stream(context)
    status = show_report(outcome.report, lines, as_json, with_changes=with_changes, stream=stream)
    if outcome.stop_signal:
        return 128 + outcome.stop_signal
    return status


def can_ask() -> bool:
    return has_terminal() and not find_parent_kernel(os.environ)


def has_terminal() -> bool:
    """A notebook's cell has one too, but nobody can type into it."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def confirm(question: str, *, default: bool) -> bool:
    print(f"{question} [{'Y/n' if default else 'y/N'}] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    return answer.strip().lower() in ("y", "yes") or (default and answer in ("\n", "\r\n"))


def ask_to_trust(files: Sequence["Candidate"]) -> bool:
    show_lines(
        (f"`{file.path}` {file.objection.text}." for file in files if file.objection), sys.stderr
    )
    places = format_name_list((str(file.search_location) for file in files), most=len(files))
    return confirm(f"Trust what is in {places} all the same?", default=False)
