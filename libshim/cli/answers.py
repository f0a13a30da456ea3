"""`why`, `verify`, `explain`, `export` and `store` for people."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from libshim.cli.output import format_table
from libshim.cli.render import finding_lines
from libshim.model.formatting import format_name_list, format_size, join_with_and, quote_for_shell

if TYPE_CHECKING:
    from libshim.commands.export import Export
    from libshim.commands.store import PruneReport, StoreListing
    from libshim.commands.verify import VerifiedConsumer
    from libshim.commands.why import NeedExplanation
    from libshim.diagnosis.logs import Explanation
    from libshim.repair.outcome import Outcome
    from libshim.store import StoreEntry

_MAX_ROWS = 12
_MAX_NAMES = 5  # That a finding lists by itself.


def why_lines(outcome: "Outcome", stories: Sequence["NeedExplanation"]) -> Iterator[str]:
    for story in stories:
        answer, need, provider = story.answer, story.answer.need, story.answer.candidate
        asker = f"`{answer.wanted_by}`, for {story.title}" if answer.wanted_by else story.title
        state = f"is `{provider.file}`" if provider else "is missing"
        if answer.status == "unusable":
            state += ", which is unusable"
        role = "required" if need.required else "optional"
        yield f"`{need.name}` is {role} for {asker}, and {state}."
        if story.tried:
            yield from ("", "Tried, in order:")
            yield from format_table(
                _truncate_rows([(t.path, t.outcome, f"({t.via})") for t in story.tried])
            )
        yield ""
        rows = [
            ("chosen" if c.chosen else "", c.path, f"{c.reason} ({c.origin})")
            for c in story.candidates
        ]
        yield "Candidates:" if rows else "No candidate is on this machine."
        yield from format_table(_truncate_rows(rows))
        yield ""
    yield from (f"note: {gap.text}." for gap in outcome.search_gaps)
    yield from finding_lines(outcome.report.findings)


def verify_lines(outcome: "Outcome", results: Sequence["VerifiedConsumer"]) -> Iterator[str]:
    for item in results:
        statuses = {stage.name: stage.status for stage in item.result.stages}
        if statuses == {"import": "ok"}:
            yield f"{item.consumer.title} was imported."
            continue
        if statuses == {"import": "failed"}:
            continue  # A finding says so.
        if item.result.ok:
            verdict = "computed on the GPU, and the results are right"
        elif statuses.get("devices") == "ok":
            verdict = "lists a GPU, but computing on it failed"
        else:
            verdict = "did not get as far as a GPU"
        yield from (f"{item.consumer.title} {verdict}.", "")
        yield from format_table(
            (stage.status, stage.name, stage.detail) for stage in item.result.stages
        )
        yield ""
    yield from finding_lines(outcome.report.findings)


def explain_lines(explanation: "Explanation") -> Iterator[str]:
    if not explanation.findings:
        yield "Nothing in this log is known to libshim."
        yield "hint: run `libshim check` in the environment that fails, or give it the whole log."
        return
    names = [name for finding in explanation.findings for name in finding.names]
    if len(names) > _MAX_NAMES:
        yield from (
            f"Did not load: {format_name_list(explanation.missing_libraries or names, most=12)}.",
            "",
        )
    for index, finding in enumerate(explanation.findings):
        yield from [""] if index else []
        yield from finding_lines([finding])


def export_lines(export: "Export") -> Iterator[str]:
    manifest = export.manifest
    total = format_size(sum(file.size for file in manifest.files))
    builds = join_with_and([build.title for build in manifest.builds])
    yield from (f"Wrote `{export.path}` ({total}), for {builds}.", "")
    yield from format_table(
        (
            part.family,
            str(part.package or "local files"),
            (part.package and part.package.licence) or "licence not stated",
        )
        for part in manifest.packages
    )
    yield ""
    if export.lacking:
        yield f"warning: it lacks {format_name_list(export.lacking)}, as this environment does."
    yield "note: the files keep their licences, which may limit whom you can give them to."
    yield f"hint: on the other machine, run `libshim fix --from {quote_for_shell(export.path.name)}`."


def store_lines(listing: "StoreListing") -> Iterator[str]:
    if not listing.entries:
        yield f"The store, `{listing.directory}`, is empty."
        return
    total = format_size(sum(entry.size for entry, _ in listing.entries))
    yield from (f"The store, `{listing.directory}`, holds {total}.", "")
    yield from format_table(
        (*_entry_row(entry), f"used by {', '.join(map(str, users))}" if users else "unused")
        for entry, users in listing.entries
    )
    if not all(users for _, users in listing.entries):
        yield from ("", "hint: `libshim store prune` removes what is unused.")


def prune_lines(pruning: "PruneReport", *, done: bool) -> Iterator[str]:
    pruned = pruning.pruned
    if pruning.is_empty:
        yield "There is nothing to remove."
    else:
        rows = [" ".join(_entry_row(entry)) for entry in pruned.entries]
        rows += [f"unfinished: {path}" for path in pruned.leftovers]
        rows += [f"an earlier fix: {path}" for path in pruning.generations]
        yield from ("Removed:" if done else "To remove:", "", *(f"  {row}" for row in rows), "")
        yield f"That {'freed' if done else 'frees'} {format_size(pruned.freed_bytes)} in the store."
    for path in pruning.in_use:
        yield f"note: the earlier fix `{path}` stays, since a job may still be using it."
    if pruned.unremovable:
        yield f"note: {len(pruned.unremovable)} unused entries stay: they are another account's, or open."


def _entry_row(entry: "StoreEntry") -> tuple[str, str, str]:
    return entry.family, str(entry.package or "local files"), format_size(entry.size)


def _truncate_rows(rows: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """The last row stays: it is where a search ended."""
    if len(rows) <= _MAX_ROWS + 2:
        return rows
    gap = ("...", f"{len(rows) - _MAX_ROWS - 1} more, which `--json` lists", "")
    return [*rows[:_MAX_ROWS], gap, rows[-1]]
