"""What a fix would change, or has changed, as its report gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.formats.receipt import Receipt
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.package import Download, distro_install_command
from libshim.model.plan import Plan
from libshim.model.report import ARCHIVE_ORIGIN, PlannedDownload, PlannedLink
from libshim.repair.checks.lookups import find_lookup_error
from libshim.repair.findings import diagnose
from libshim.repair.outcome import Outcome
from libshim.repair.state import RepairState, Setbacks
from libshim.repair.target_state import TargetState, reassess_after_fix
from libshim.shims.carry_over import find_unplanned_sections
from libshim.shims.hook.startup import machine_kind
from libshim.shims.installed import Shim
from libshim.shims.placement import Placement
from libshim.shims.snapshot import save_snapshot


def describe_proposal(plan: Plan, downloads: Sequence[Download], state: RepairState) -> Outcome:
    """Return the report on a plan that has not been carried out."""
    target_state = state.target_state
    links, shim = _planned_links(plan), target_state.shim
    outcome = _outcome(plan, downloads, links, target_state, state.setbacks)
    if not (shim and shim.receipt):
        return outcome
    staying = {section.consumer for section in find_unplanned_sections(plan, shim)}
    staying |= {part.consumer for part in plan.consumer_plans if part.has_failed}
    if not any(
        plan.choices_with_form("download")
    ):  # Else its files have yet to say what they link.
        unlinked = [k for k in _removed_links(shim, links) if staying.isdisjoint(k.wanted_by)]
        outcome = replace(outcome, report=replace(outcome.report, unlinked=_merge_links(unlinked)))
    if shim.list_problems():
        return outcome
    made = installed_links(shim.place, shim.receipt)
    old, new = ({(k.name, k.source, k.wanted_by) for k in each} for each in (made, links))
    return replace(outcome, is_already_linked=old == new)


def describe_result(
    plan: Plan,
    receipt: Receipt,
    place: Placement,
    state: RepairState,
    *,
    changed: bool,
) -> Outcome:
    """Return the report on a committed fix. If the target is now sound, note that for `status`."""
    target_state = state.target_state
    links = installed_links(place, receipt)
    unlinked = _merge_links(_removed_links(target_state.shim, links)) if changed else ()
    target_state = reassess_after_fix(target_state) if changed else target_state
    outcome = _outcome(plan, state.fetched, links, target_state, state.setbacks)
    report = replace(outcome.report, changed=changed, unlinked=unlinked)
    remarks = [*outcome.remarks, *_other_machine_remarks(target_state.shim if changed else None)]
    if (
        report.ok
        and target_state.shim
        and target_state.shim.place == place
        and not place.trial_pointer_name
    ):
        save_snapshot(target_state.shim, target_state.loader, target_state.answers)
    return replace(outcome, report=report, remarks=tuple(remarks))


def _removed_links(shim: Shim | None, links: Sequence[PlannedLink]) -> list[PlannedLink]:
    """Returns the last fix's links that have no successor among `links`."""
    if not (shim and shim.receipt) or shim.is_from_other_machine:
        return []
    now = {(link.name, link.wanted_by) for link in links}
    before = installed_links(shim.place, shim.receipt)
    return [link for link in before if (link.name, link.wanted_by) not in now]


def _other_machine_remarks(shim: Shim | None) -> Iterator[str]:
    others = sorted(shim.pointer.by_machine_kind.keys() - {machine_kind()}) if shim else []
    if others:
        yield (
            f"This fix is for `{machine_kind()}` machines. The one for {format_name_list(others)} is "
            "unchanged: run `libshim fix` there to update it."
        )


def _outcome(
    plan: Plan,
    downloads: Sequence[Download],
    links: Sequence[PlannedLink],
    target_state: TargetState,
    setbacks: Setbacks,
) -> Outcome:
    outcome = diagnose(target_state, plan, setbacks)
    report = replace(
        outcome.report,
        downloads=tuple(dict.fromkeys(map(_planned_download, downloads))),
        links=_merge_links(links),
    )
    parts = (part for part in plan.consumer_plans if part.consumer not in setbacks.skipped)
    lookups = (find_lookup_error(p, n) for p in parts for n in p.unmet_needs)
    failure = setbacks.download_error or next(filter(None, lookups), None)
    message = f"An optional download failed: {failure}."
    findings = [Finding("download-failed", "warning", message, failure.hint)] if failure else []
    remarks = (*outcome.remarks, *_root_install_remarks(plan)) if downloads else outcome.remarks
    return replace(outcome, report=report, remarks=remarks).with_findings(findings)


def _root_install_remarks(plan: Plan) -> Iterator[str]:
    """It names only the packages that no other one brings."""
    theirs = [
        c
        for c in (*plan.choices_with_form("download"), *plan.choices_with_form("file"))
        if c.is_distro_package
    ]
    brought = {name for choice in theirs for name in choice.needed}
    if line := distro_install_command(
        c.package for c in theirs if c.package and c.name not in brought
    ):
        yield f"With root, `{line}` does the same, and keeps it up to date."


def _planned_download(download: Download) -> PlannedDownload:
    package = download.package
    return PlannedDownload(
        package=package.name,
        version=package.version,
        filename=package.filename,
        sha256=package.sha256,
        size=download.size,
        source=download.source,
        licence=package.licence,
    )


def _planned_links(plan: Plan) -> list[PlannedLink]:
    return [
        PlannedLink(
            name,
            str(c.file),
            ARCHIVE_ORIGIN if c.is_packed else c.origin,
            c.alias_of,
            (part.consumer,),
        )
        for part in plan.consumer_plans
        for name, c in (part.choices | part.links).items()
        if name in part.links or (c.form == "archive" and not part.is_skipped)
    ]


def installed_links(place: Placement, receipt: Receipt) -> list[PlannedLink]:
    return [
        PlannedLink(
            Path(link.path).name,
            str(place.from_recorded_path(link.source)),
            link.origin,
            link.alias_of,
            (section.consumer,),
        )
        for section in receipt.sections
        for link in section.links
    ]


def _merge_links(links: Sequence[PlannedLink]) -> tuple[PlannedLink, ...]:
    by_file: dict[tuple[str, str], PlannedLink] = {}
    for link in links:
        if first := by_file.get((link.name, link.source)):
            link = replace(first, wanted_by=first.wanted_by + link.wanted_by)
        by_file[link.name, link.source] = link
    return tuple(by_file.values())
