"""The commands. Each imports what it needs when it runs, so that the others start fast.

A parameter that is named for a field of `Request` gets there through `build_request`.
"""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Context

from libshim.cli import parameters as p
from libshim.cli import upkeep
from libshim.cli.dialogue import (
    ask_to_trust,
    build_request,
    can_ask,
    confirm,
    has_terminal,
    message_stream,
    parse_watched_command,
    show_outcome,
    show_report,
)
from libshim.cli.output import handle_write_errors, show_json, show_lines
from libshim.cli.parameters import option
from libshim.cli.progress import open_progress
from libshim.cli.root import app, dispatch
from libshim.cli.store import store
from libshim.model.errors import InputError
from libshim.model.report import SCHEMA, Report, report_to_dict

__all__ = ["dispatch"]


@app.command()
def check(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    search: p.SearchOption = None,
    features: p.FeaturesOption = None,
    needs: p.NeedsOption = None,
    driver: p.DriverOption = None,
    capabilities: p.CapabilitiesOption = None,
    as_json: p.JsonOption = False,
) -> int:
    """Say what is needed, where it is found, and what is wrong.

    With `-- CMD...` at the end, it also runs that command and reports what it failed to load.
    """
    from libshim.cli.render import check_lines
    from libshim.commands.check import check

    if command := parse_watched_command(context):
        from libshim.commands.check import check_command

        outcome = check_command(build_request(context), command)
    else:
        outcome = check(build_request(context))
    return show_outcome(context, outcome, check_lines(outcome))


@app.command()
def fix(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    dry_run: p.DryRunOption = False,
    yes: p.YesOption = False,
    offline: Annotated[bool, option("--offline", help="Download nothing.")] = False,
    search: p.SearchOption = None,
    features: p.FeaturesOption = None,
    needs: p.NeedsOption = None,
    forget: Annotated[
        list[str] | None, option("--forget", metavar="NAME", help="Drop an earlier `--need`.")
    ] = None,
    aliases: p.AliasesOption = None,
    link_mode: p.LinkModeOption = None,
    bundle: Annotated[
        p.OptionalText, option("--from", metavar="FILE", help="Reproduce a lock or a bundle.")
    ] = None,
    no_lock: Annotated[bool, option("--no-lock", help="Ignore the project's lock.")] = False,
    all_targets: Annotated[
        bool, option("--all-targets", help="Repair every stale or broken fix of yours.")
    ] = False,
    driver: p.DriverOption = None,
    capabilities: p.CapabilitiesOption = None,
    as_json: p.JsonOption = False,
) -> int:
    """Find or download what is missing, and wire it in.

    With `-- CMD...` at the end, it runs that command, provides what it failed to load, and runs
    it again until it succeeds.
    """
    from libshim.cli.render import fix_lines, plan_lines
    from libshim.commands.fix import fix, fix_command, fix_from_file
    from libshim.repair.mode import RepairMode

    request, shown = build_request(context), []
    command = parse_watched_command(context, "bundle", "all_targets")

    def consent(plan: Report) -> bool:
        shown.append(plan)
        show_lines(plan_lines(plan), message_stream(context))
        return yes or confirm("Download, and accept these licences?", default=True)

    ask = consent if yes or can_ask() else None
    if all_targets:
        return upkeep.fix_all_targets(context, ask)
    trust = ask_to_trust if can_ask() and not (yes or dry_run) else None
    with open_progress(sys.stderr) as progress:
        mode = RepairMode(offline, dry_run, ask, trust, progress)
        if bundle is not None:
            outcome = fix_from_file(request, bundle, mode)
        elif command:
            outcome = fix_command(request, command, mode)
        else:
            outcome = fix(request, mode)
    lines = fix_lines(outcome, dry_run=dry_run, plan_shown=bool(shown))
    return show_outcome(context, outcome, lines, with_changes=True)


@app.command()
def undo(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    as_json: p.JsonOption = False,
) -> int:
    """Remove what `fix` made."""
    from libshim.cli.render import finding_lines
    from libshim.commands.undo import undo

    with open_progress(sys.stderr) as progress:
        report = undo(build_request(context), progress)
    verdict = "is as it was before `libshim fix`" if report.changed else "has no fix to remove"
    if report.findings:
        verdict = "is not yet as it was before `libshim fix`"
    lines = [f"`{report.target}` {verdict}.", *finding_lines(report.findings)]
    return show_report(report, lines, as_json, with_changes=True)


@app.command()
def why(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME", hidden=True)],
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    search: p.SearchOption = None,
    as_json: p.JsonOption = False,
) -> int:
    """Show who wants a library, and where it was looked for.

    NAME is a file name such as libcudnn.so.8, or just cudnn.
    """
    from libshim.cli.answers import why_lines
    from libshim.commands.why import why

    outcome, answers = why(name, build_request(context))
    extra = {
        "tried": [asdict(item) for found in answers for item in found.tried],
        "candidates": [asdict(item) for found in answers for item in found.candidates],
        "cut_short": [gap.text for gap in outcome.search_gaps],
    }
    return show_report(outcome.report, why_lines(outcome, answers), as_json, extra)


@app.command()
def verify(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    timeout: Annotated[
        int,
        option(
            "--timeout", metavar="SECONDS", min=1, max=86400, help="How long each package may take."
        ),
    ] = 600,
    packages: Annotated[
        list[str] | None,
        option("--package", metavar="NAME", help="Only this one, by the name that is imported."),
    ] = None,
    as_json: p.JsonOption = False,
) -> int:
    """Import each package, and have frameworks compute on the GPU."""
    from libshim.cli.answers import verify_lines
    from libshim.commands.verify import verify

    with open_progress(sys.stderr) as progress:
        outcome, results = verify(
            build_request(context), progress, timeout=timeout, packages=packages or ()
        )
    stages = [
        {"package": item.consumer.name, **asdict(stage)}
        for item in results
        for stage in item.result.stages
    ]
    return show_report(outcome.report, verify_lines(outcome, results), as_json, {"stages": stages})


@app.command()
def explain(
    file: Annotated[str, Argument(metavar="[FILE]", hidden=True)] = "-",
    as_json: p.JsonOption = False,
) -> int:
    """Name the cause and the cure in an error log.

    The log may be from any machine. With no FILE, it is read from standard input.
    """
    from libshim.cli.answers import explain_lines
    from libshim.diagnosis.logs import explain_log
    from libshim.knowledge import Knowledge

    if file == "-" and can_ask():
        end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        show_lines([f"Paste the log, then press {end}."], sys.stderr)
    elif file == "-" and has_terminal():
        hint = "save the log, and name that file: `libshim explain FILE`."
        raise InputError("bad-usage", "nothing can be pasted into a notebook's output", hint=hint)
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
            explanation = explain_log(stream, Knowledge())
    except OSError as error:
        message, hint = f"cannot read `{file}`", "name a file that holds the log, or pipe it in."
        raise InputError("bad-input", message, cause=error.strerror, hint=hint) from None
    if as_json:
        document = report_to_dict(Report("", findings=explanation.findings))
        del document["needs"]
        show_json(
            {
                **document,
                "ok": explanation.ok,
                "target": None,
                "missing": explanation.missing_libraries,
            }
        )
    else:
        show_lines(explain_lines(explanation))
    return 0


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- CMD...", hidden=True)],
    target: Annotated[
        p.OptionalText, option("--target", metavar="TARGET", help="Whose fix to apply.")
    ] = None,
    conda_name: p.CondaNameOption = None,
) -> int:
    """Run a command with the fix in effect."""
    from libshim.commands.run import run

    with open_progress(sys.stderr) as progress:
        return run(build_request(context), tuple(command), progress)


@app.command()
def activate(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    *,
    shell: Annotated[
        str,
        option(
            "--shell",
            metavar="NAME",
            help="sh, bash, zsh, fish, csh, tcsh, cmd, powershell, modulefile or lua.",
        ),
    ],
    deactivate: Annotated[bool, option("--deactivate", help="Print the reverse.")] = False,
) -> int:
    """Print a script that puts the fix in effect in a shell."""
    from libshim.commands.activate import activation_script

    script = activation_script(build_request(context), shell.lower(), deactivate=deactivate)
    with handle_write_errors(sys.stdout):
        sys.stdout.buffer.write(script.encode("utf-8", "surrogateescape"))
    if sys.stdout.isatty():
        example = 'eval "$(libshim activate --shell bash)"'
        show_lines(
            [f"hint: this only printed the script. Have the shell read it: `{example}`."],
            sys.stderr,
        )
    return 0


@app.command()
def export(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    *,
    output: Annotated[str, option("-o", "--output", metavar="FILE", help="The bundle.")],
    as_json: p.JsonOption = False,
) -> int:
    """Bundle a fix, for `fix --from` on another machine."""
    from libshim.cli.answers import export_lines
    from libshim.commands.export import export

    with open_progress(sys.stderr) as progress:
        result = export(build_request(context), output, progress)
    if as_json:
        bundle = {"bundle": str(result.path), "size": result.path.stat().st_size}
        show_json({"schema": SCHEMA, "ok": True, **bundle, "lacking": result.lacking})
    else:
        show_lines(export_lines(result))
    return 0


app.command()(upkeep.status)
app.command()(upkeep.lock)
app.command()(upkeep.report)
app.add_typer(store, name="store")
