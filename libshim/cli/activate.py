"""`libshim activate`."""

import sys
from typing import Annotated

from typer import Context

from libshim.cli.arguments import build_request
from libshim.cli.output import handle_write_errors, show_lines
from libshim.cli.parameters import CondaNameOption, TargetArgument, option

_ShellOption = Annotated[
    str,
    option(
        "--shell",
        metavar="NAME",
        help="sh, bash, zsh, fish, csh, tcsh, cmd, powershell, modulefile or lua.",
    ),
]
_DeactivateOption = Annotated[bool, option("--deactivate", help="Print the reverse.")]


def main(
    context: Context,
    target: TargetArgument = None,
    conda_name: CondaNameOption = None,
    *,
    shell: _ShellOption,
    deactivate: _DeactivateOption = False,
) -> int:
    """Print a script that puts the fix in effect in a shell."""
    from libshim.commands.activate import activation_script

    script = activation_script(build_request(context), shell.lower(), deactivate=deactivate)
    with handle_write_errors(sys.stdout):
        sys.stdout.buffer.write(script.encode("utf-8", "surrogateescape"))
    if sys.stdout.isatty():
        example = 'eval "$(libshim activate --shell bash)"'
        hint = f"hint: this only printed the script. Have the shell read it: `{example}`."
        show_lines([hint], sys.stderr)
    return 0
