"""`libshim` itself: its own flags, and the way from arguments to a command."""

import os
import sys
from typing import Annotated, Literal

import typer

import libshim
from libshim.cli.output import show_lines
from libshim.cli.parameters import option
from libshim.model.errors import InputError

_COMPLETION_VARIABLE = "_LIBSHIM_COMPLETE"

app = typer.Typer(
    add_completion=False,  # It would add `--install-completion`, which edits the shell's profile.
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def dispatch(arguments: list[str]) -> int:
    """Not `app()`, which would deal with an interrupt or a closed pipe in its own way."""
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        return _run_shell_completion(instruction)
    command = typer.main.get_command(app)
    after = None
    if arguments[:1] in (["check"], ["fix"]) and "--" in arguments:  # typer would drop the `--`.
        at = arguments.index("--")
        arguments, after = arguments[:at], arguments[at + 1 :]
    try:
        with command.make_context("libshim", list(arguments), obj=after) as context:
            return int(command.invoke(context))
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        if type(error).__name__ == "NoArgsIsHelpError":  # typer does not export the class.
            show_lines(error.message.splitlines(), sys.stderr)
            return InputError.exit_status
        message = error.format_message().rstrip(".")
        where = getattr(error, "ctx", None)
        hint = f"see `{where.command_path if where else 'libshim'} --help`."
        raise InputError("bad-usage", message[:1].lower() + message[1:], hint=hint) from None


def _run_shell_completion(instruction: str) -> int:
    from typer.completion import get_completion_inspect_parameters, shell_complete

    get_completion_inspect_parameters()  # This is what tells typer of its shells.
    command = typer.main.get_command(app)
    return shell_complete(command, {}, "libshim", _COMPLETION_VARIABLE, instruction)


def _show_version(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        show_lines([f"libshim {libshim.__version__}"])
        raise typer.Exit


def _show_completion(context: typer.Context, shell: str | None) -> None:
    if shell and not context.resilient_parsing:
        raise typer.Exit(_run_shell_completion(f"source_{shell}"))


@app.callback()
def root(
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
