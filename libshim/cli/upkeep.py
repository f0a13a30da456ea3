"""The commands that keep fixes working: `status`, `fix --all-targets`, `lock` and `report`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context

from libshim.cli import parameters as p
from libshim.cli.dialogue import build_request
from libshim.cli.output import format_table, handle_write_errors, show_json, show_lines
from libshim.cli.progress import open_progress
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list, format_size, quote_for_shell
from libshim.model.report import SCHEMA, Report, report_to_dict

if TYPE_CHECKING:
    from libshim.commands.fix_all import TargetRepair
    from libshim.commands.status import TargetStatus
    from libshim.repair.mode import Consent

_ALL_TARGETS_PARAMETERS = {
    "all_targets",
    "dry_run",
    "yes",
    "offline",
    "as_json",
    "search",
    "no_lock",
}
_ALL_TARGETS_PARAMETERS |= {"driver", "capabilities"}


def status(
    context: Context,
    folders: Annotated[p.OptionalTextList, Argument(metavar="[FOLDER...]", hidden=True)] = None,
    as_json: p.JsonOption = False,
) -> int:
    """Say whether each of your fixes still fits.

    Given folders, it checks every environment in them, fixed or not.
    """
    from libshim.commands.status import status

    standings = status(build_request(context), folders or ())
    ok = not any(standing.needs_repair for standing in standings)
    if as_json:
        show_json({"schema": SCHEMA, "ok": ok, "targets": list(map(asdict, standings))})
    else:
        show_lines(_status_lines(standings, in_folders=bool(folders)))
    return 0 if ok else 1


def _status_lines(standings: Sequence["TargetStatus"], *, in_folders: bool) -> Iterator[str]:
    if not standings:
        yield "There is no environment there." if in_folders else "You have fixed nothing yet."
        return
    ailing = [standing for standing in standings if standing.needs_repair]
    is_all_there = all(standing.state != "gone" for standing in standings)
    well = "All is well." if is_all_there else "Nothing needs repair."
    yield f"Stale or broken: {len(ailing)} of {len(standings)}." if ailing else well
    yield ""
    yield from format_table(
        (s.state, s.target, format_size(s.size) if s.size else "", s.reason or "")
        for s in standings
    )
    yield ""
    for gone in [standing for standing in standings if standing.state == "gone"][:1]:
        yield f"hint: `libshim undo {quote_for_shell(gone.target)}` forgets one that is gone for good."
    if ailing and in_folders:
        yield f"hint: repair each by its name: `libshim fix {quote_for_shell(ailing[0].target)}`."
    elif ailing:
        yield "hint: `libshim fix --all-targets` repairs them."


def fix_all_targets(context: Context, consent: "Consent | None") -> int:
    from libshim.commands.fix_all import fix_all
    from libshim.repair.mode import RepairMode

    flags = context.params
    if any(value for name, value in flags.items() if name not in _ALL_TARGETS_PARAMETERS):
        raise InputError(
            "bad-usage",
            "`--all-targets` repairs each fix as it was made, so it takes no target and no needs",
            hint="leave them out, or run `libshim fix TARGET` with them.",
        )
    dry_run = flags["dry_run"]
    with open_progress(sys.stderr) as progress:
        mode = RepairMode(flags["offline"], dry_run, consent, progress=progress)
        repairs = fix_all(build_request(context), mode)
    ok = not any(repair.errors for repair in repairs)
    if flags["as_json"]:
        changed = any(repair.report.changed for repair in repairs)
        targets = list(map(_repair_document, repairs))
        show_json({"schema": SCHEMA, "ok": ok, "changed": changed, "targets": targets})
    else:
        show_lines(_dry_run_lines(repairs) if dry_run and repairs else _repair_lines(repairs))
    return 0 if ok else 1


def _repair_document(repair: "TargetRepair") -> dict[str, Any]:
    document = {**report_to_dict(repair.report, with_changes=True), "ok": not repair.errors}
    del document["schema"]
    if error := repair.failure:
        document["error"] = {"code": error.code, "message": str(error), "hint": error.hint}
    return {**document, "was": repair.before.state}


def _repair_lines(repairs: Sequence["TargetRepair"]) -> Iterator[str]:
    if not repairs:
        yield "None of your fixes is stale or broken."
        return
    failed = [repair for repair in repairs if repair.errors]
    yield from (f"Repaired {len(repairs) - len(failed)} of {len(repairs)}.", "")
    yield from format_table(
        ("failed" if r.errors else "ok", r.before.target, f"was {r.before.state}") for r in repairs
    )
    for repair in failed:
        error = repair.errors[0]
        yield from ("", f"error: `{repair.before.target}`: {repair.failure or error.message}")
        yield f"hint: {error.hint}"


def _dry_run_lines(repairs: Sequence["TargetRepair"]) -> Iterator[str]:
    from libshim.cli.render import plan_lines

    for repair in repairs:
        yield f"`{repair.before.target}` is {repair.before.state}: {repair.before.reason}."
        yield from [f"error: {repair.failure}"] if repair.failure else ()
        yield from plan_lines(Report("", links=repair.report.links))
    downloads = dict.fromkeys(d for repair in repairs for d in repair.report.downloads)
    yield from plan_lines(Report("", downloads=tuple(downloads)))
    yield "This was a dry run, and nothing was changed."


def lock(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    output: Annotated[
        str, p.option("-o", "--output", metavar="FILE", help="The default is libshim.lock.")
    ] = "libshim.lock",
    as_json: p.JsonOption = False,
) -> int:
    """Write a fix as a small text file, for git."""
    from libshim.commands.lock import lock
    from libshim.formats.lock import LOCKFILE_NAME

    path, result = lock(build_request(context), output)
    pins = {name: pin for build in result.consumers.values() for name, pin in build.files.items()}
    local = [name for name, pin in pins.items() if not pin.package]
    if as_json:
        fields = {"lock": str(path), "files": sorted(pins), "local": sorted(local)}
        show_json({"schema": SCHEMA, "ok": True, **fields})
        return 0
    show_lines([f"Wrote `{path}`, which names {format_name_list(pins) or 'no files'}."])
    if local:
        show_lines(
            [
                f"note: no mirror is known to have {format_name_list(local)}, so others will need a copy."
            ]
        )
    command = "libshim fix" + (
        "" if path.name == LOCKFILE_NAME else f" --from {quote_for_shell(path.name)}"
    )
    show_lines(
        [f"hint: commit it. `{command}` then gives the project's environment the same files."]
    )
    return 0


def report(
    context: Context,
    target: p.TargetArgument = None,
    conda_name: p.CondaNameOption = None,
    needs: p.NeedsOption = None,
    driver: p.DriverOption = None,
    capabilities: p.CapabilitiesOption = None,
    as_json: p.JsonOption = False,
) -> int:
    """Write one page for an administrator or a bug tracker."""
    from libshim.commands.report import report

    page, ok = report(build_request(context))
    if as_json:
        show_json({"schema": SCHEMA, "ok": ok, "markdown": page})
    else:
        with handle_write_errors(sys.stdout):  # Not wrapped, since it is to be pasted.
            sys.stdout.write(page)
    return 0
