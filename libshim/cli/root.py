"""`libshim` itself: the flags that come before any command, and shell completion."""

from typing import Annotated, Any, Literal

import typer

import libshim
from libshim.cli.output import show_lines
from libshim.cli.parameters import option

COMPLETION_VARIABLE = "_LIBSHIM_COMPLETE"


def run_shell_completion(command: Any, instruction: str) -> int:
    """Print a completion script or a word's completions, and return the exit status.

    `command` is the root command, whose class typer does not export.
    """
    from typer.completion import get_completion_inspect_parameters, shell_complete

    get_completion_inspect_parameters()  # This is what tells typer of its shells.
    return shell_complete(command, {}, "libshim", COMPLETION_VARIABLE, instruction)


def _show_version(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        show_lines([f"libshim {libshim.__version__}"])
        raise typer.Exit


def _show_completion(context: typer.Context, shell: str | None) -> None:
    if shell and not context.resilient_parsing:
        raise typer.Exit(run_shell_completion(context.command, f"source_{shell}"))


def main(
    version: Annotated[
        bool,
        option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    shell: Annotated[
        Literal["bash", "zsh", "fish"] | None,
        option(
            "--show-completion",
            callback=_show_completion,
            help="Print a script that completes libshim's commands.",
        ),
    ] = None,
) -> None:
    """Make a program find its shared libraries, without root. Start with `libshim fix`.

    TARGET is an environment, its Python, a program or a folder. The default is the active
    environment.
    """
