"""The `store` commands."""

import sys
from typing import TYPE_CHECKING, Any

import typer

from libshim.cli import parameters as p
from libshim.cli.dialogue import can_ask, confirm
from libshim.cli.output import show_json, show_lines
from libshim.cli.progress import open_progress
from libshim.model.report import SCHEMA

if TYPE_CHECKING:
    from libshim.commands.store import PruneReport
    from libshim.store import StoreEntry

store = typer.Typer(help="Show or free the files that libshim keeps.", no_args_is_help=True)


@store.command("list")
def list_store(as_json: p.JsonOption = False) -> int:
    """Show each entry's size, and the environments that use it."""
    from libshim.cli.answers import store_lines
    from libshim.commands.store import list_store
    from libshim.host import Host

    listing = list_store(Host.current())
    if not as_json:
        show_lines(store_lines(listing))
        return 0
    entries = [
        {**_entry_document(entry), "used_by": list(map(str, users))}
        for entry, users in listing.entries
    ]
    show_json({"schema": SCHEMA, "ok": True, "store": str(listing.directory), "entries": entries})
    return 0


@store.command()
def prune(
    dry_run: p.DryRunOption = False, yes: p.YesOption = False, as_json: p.JsonOption = False
) -> int:
    """Remove what no environment uses, and earlier fixes."""
    from libshim.cli.answers import prune_lines
    from libshim.commands.store import prune
    from libshim.host import Host

    host, for_people = Host.current(), sys.stderr if as_json else sys.stdout
    done = yes and not dry_run
    with open_progress(sys.stderr) as progress:
        pruning = prune(host, progress, dry_run=not done)
        show_lines(prune_lines(pruning, done=done), for_people)
        ok = done or dry_run or pruning.is_empty
        if not ok and can_ask() and confirm("Remove these?", default=False):
            pruning, done, ok = prune(host, progress, dry_run=False), True, True
            show_lines(prune_lines(pruning, done=True), for_people)
    if not ok:
        show_lines(["hint: nothing was removed. `libshim store prune --yes` does it."], for_people)
    if as_json:
        changed = done and not pruning.is_empty
        show_json({"schema": SCHEMA, "ok": ok, "changed": changed, **_pruning_document(pruning)})
    return 0 if ok else 1


def _entry_document(entry: "StoreEntry") -> dict[str, Any]:
    return {
        "path": str(entry.directory),
        "family": entry.family,
        "package": entry.package and entry.package.name,
        "version": entry.package and entry.package.version,
        "size": entry.size,
        "files": sorted(entry.paths_by_name),
    }


def _pruning_document(pruning: "PruneReport") -> dict[str, Any]:
    return {
        "entries": list(map(_entry_document, pruning.pruned.entries)),
        "leftovers": list(map(str, pruning.pruned.leftovers)),
        "generations": list(map(str, pruning.generations)),
        "in_use": list(map(str, pruning.in_use)),
        "freed": pruning.pruned.freed_bytes,
    }
