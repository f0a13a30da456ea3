"""`libshim run`."""

import sys
from typing import Annotated

from typer import Argument, Context

from libshim.cli.arguments import build_request
from libshim.cli.parameters import CondaNameOption, OptionalText, option
from libshim.cli.progress import open_progress

_TargetOption = Annotated[
    OptionalText, option("--target", metavar="TARGET", help="Whose fix to apply.")
]


def main(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- CMD...", hidden=True)],
    target: _TargetOption = None,
    conda_name: CondaNameOption = None,
) -> int:
    """Run a command with the fix in effect."""
    from libshim.commands.run import run

    with open_progress(sys.stderr) as progress:
        return run(build_request(context), tuple(command), progress)
