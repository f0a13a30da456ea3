"""`libshim lock`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context

from libshim.cli.arguments import build_request
from libshim.cli.output import show_json, show_lines
from libshim.cli.parameters import CondaNameOption, JsonOption, TargetArgument, option
from libshim.model.formatting import format_name_list, quote_for_shell
from libshim.model.report import SCHEMA

if TYPE_CHECKING:
    from libshim.model.pins import Pin

_OutputOption = Annotated[
    str, option("-o", "--output", metavar="FILE", help="The default is libshim.lock.")
]


def main(
    context: Context,
    target: TargetArgument = None,
    conda_name: CondaNameOption = None,
    output: _OutputOption = "libshim.lock",
    as_json: JsonOption = False,
) -> int:
    """Write a fix as a small text file, for git."""
    from libshim.commands.lock import lock

    path, written = lock(build_request(context), output)
    pins: dict[str, Pin] = {}
    whole: list[str] = []  # The packages that are installed whole.
    for consumer in written.consumers.values():
        pins.update(consumer.files)
        whole += [prefix.packages[0].name for prefix in consumer.prefixes]
    local_names = [name for name, pin in pins.items() if not pin.package]
    if as_json:
        fields = {"lock": str(path), "files": sorted(pins), "local": sorted(local_names)}
        show_json({"schema": SCHEMA, "ok": True, **fields})
    else:
        show_lines(_lock_lines(path, dict.fromkeys([*whole, *pins]), local_names))
    return 0


def _lock_lines(path: Path, names: Iterable[str], local_names: Sequence[str]) -> Iterator[str]:
    """Yield which files a lock names, which of them are in no package, and how to use it."""
    from libshim.formats.lock import LOCKFILE_NAME

    yield f"Wrote `{path}`, which names {format_name_list(names) or 'no files'}."
    if local_names:
        listed = format_name_list(local_names)
        yield f"note: no mirror is known to have {listed}, so others will need a copy."
    command = "libshim fix"
    if path.name != LOCKFILE_NAME:
        command += f" --from {quote_for_shell(path.name)}"
    yield f"hint: commit it. `{command}` then gives the project's environment the same files."
