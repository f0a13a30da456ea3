"""Registers the commands, in the order that `--help` lists them.

Each command has a module of its own, whose `main` gives `--help` its docstring. All of those
modules are loaded at every start, so `main` imports the code that does the work only when it runs.
"""

import typer

from libshim.cli import (
    activate,
    check,
    explain,
    export,
    fix,
    lock,
    report,
    root,
    run,
    status,
    store,
    undo,
    verify,
    why,
)

app = typer.Typer(
    add_completion=False,  # It would add `--install-completion`, which edits the shell's profile.
    rich_markup_mode=None,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.callback()(root.main)
app.command("check")(check.main)
app.command("fix")(fix.main)
app.command("undo")(undo.main)
app.command("why")(why.main)
app.command("verify")(verify.main)
app.command("explain")(explain.main)
app.command("run", context_settings={"allow_interspersed_args": False})(run.main)
app.command("activate")(activate.main)
app.command("export")(export.main)
app.command("status")(status.main)
app.command("lock")(lock.main)
app.command("report")(report.main)
app.add_typer(store.app, name="store")
