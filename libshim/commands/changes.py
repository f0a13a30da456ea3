"""What a fix would change, or has changed, as its report gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.commands.acquire import lookup_failure
from libshim.commands.check import Outcome, diagnose
from libshim.commands.planning import Supply
from libshim.commands.request import Request
from libshim.commands.survey import Survey, after_fix
from libshim.model.findings import Finding
from libshim.model.package import Download, install_line
from libshim.model.plan import Plan
from libshim.model.report import IN_ARCHIVE, PlannedDownload, PlannedLink
from libshim.model.words import joined, listed, size_text
from libshim.shims.carrying import unseen_sections
from libshim.shims.checked import record_state
from libshim.shims.hook.startup import machine_kind
from libshim.shims.installed import Shim
from libshim.shims.placement import Placement
from libshim.shims.receipt import Receipt


def proposed(plan: Plan, downloads: Sequence[Download], survey: Survey, supply: Supply) -> Outcome:
    links, shim = _planned_links(plan), survey.shim
    outcome = _outcome(plan, downloads, links, survey, supply)
    if not (shim and shim.receipt):
        return outcome
    staying = {section.consumer for section in unseen_sections(plan, shim)}
    staying |= {part.consumer for part in plan.parts if part.has_failed}
    if not any(plan.choices("download")):  # Else its files have yet to say what they link.
        unlinked = [k for k in _unlinked(shim, links) if staying.isdisjoint(k.wanted_by)]
        outcome = replace(outcome, report=replace(outcome.report, unlinked=_merged(unlinked)))
    if shim.problems():
        return outcome
    made = installed_links(shim.place, shim.receipt)
    old, new = ({(k.name, k.source, k.wanted_by) for k in each} for each in (made, links))
    return replace(outcome, are_linked=old == new)


def applied(
    plan: Plan, receipt: Receipt, place: Placement, survey: Survey, supply: Supply, *, changed: bool
) -> Outcome:
    links = installed_links(place, receipt)
    unlinked = _merged(_unlinked(survey.shim, links)) if changed else ()
    survey = after_fix(survey) if changed else survey
    outcome = _outcome(plan, supply.fetched, links, survey, supply)
    report = replace(outcome.report, changed=changed, unlinked=unlinked)
    remarks = [*outcome.remarks, *_about_other_machines(survey.shim if changed else None)]
    if report.ok and survey.shim and survey.shim.place == place and not place.trial:
        record_state(survey.shim, survey.loader, survey.answers)
    return replace(outcome, report=report, remarks=tuple(remarks))


def _unlinked(shim: Shim | None, links: Sequence[PlannedLink]) -> list[PlannedLink]:
    """Returns the last fix's links that have no successor among `links`."""
    if not (shim and shim.receipt) or shim.is_borrowed:
        return []
    now = {(link.name, link.wanted_by) for link in links}
    before = installed_links(shim.place, shim.receipt)
    return [link for link in before if (link.name, link.wanted_by) not in now]


def _about_other_machines(shim: Shim | None) -> Iterator[str]:
    others = sorted(shim.pointer.by_kind.keys() - {machine_kind()}) if shim else []
    if others:
        yield (
            f"This fix is for `{machine_kind()}` machines. The one for {listed(others)} is "
            "unchanged: run `libshim fix` there to update it."
        )


def consent_needed(proposal: Outcome, request: Request, titles: Sequence[str] = ()) -> Finding:
    total = sum(download.size or 0 for download in proposal.report.downloads)
    command, whose = request.as_fix_command(), f" for {joined(titles)}" if titles else ""
    because = f"because downloading {size_text(total)} needs your consent"
    hint = f"run `{command} --yes` to download, or with `--offline` instead to do without."
    return Finding("consent-needed", "error", f"Nothing was changed{whose}, {because}.", hint)


def _outcome(
    plan: Plan,
    downloads: Sequence[Download],
    links: Sequence[PlannedLink],
    survey: Survey,
    supply: Supply,
) -> Outcome:
    outcome = diagnose(survey, plan, supply)
    report = replace(
        outcome.report, downloads=tuple(map(_described, downloads)), links=_merged(links)
    )
    parts = (part for part in plan.parts if part.consumer not in supply.held)
    lookups = (lookup_failure(n, p.misses.get(n, ())) for p in parts for n in p.unmet)
    failure = supply.setback or next(filter(None, lookups), None)
    message = f"An optional download failed: {failure}."
    findings = [Finding("download-failed", "warning", message, failure.hint)] if failure else []
    remarks = (*outcome.remarks, *_with_root(plan)) if downloads else outcome.remarks
    return replace(outcome, report=report, remarks=remarks).with_findings(findings)


def _with_root(plan: Plan) -> Iterator[str]:
    """It names only the packages that no other one brings."""
    theirs = [c for c in (*plan.choices("download"), *plan.choices("file")) if c.is_distributions]
    brought = {name for choice in theirs for name in choice.needed}
    if line := install_line(c.package for c in theirs if c.package and c.name not in brought):
        yield f"With root, `{line}` does the same, and keeps it up to date."


def _described(download: Download) -> PlannedDownload:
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
            name, str(c.file), IN_ARCHIVE if c.is_packed else c.origin, c.alias_of, (part.consumer,)
        )
        for part in plan.parts
        for name, c in (part.choices | part.links).items()
        if name in part.links or (c.form == "archive" and not part.is_held)
    ]


def installed_links(place: Placement, receipt: Receipt) -> list[PlannedLink]:
    return [
        PlannedLink(
            Path(link.path).name,
            str(place.resolve(link.source)),
            link.origin,
            link.alias_of,
            (section.consumer,),
        )
        for section in receipt.sections
        for link in section.links
    ]


def _merged(links: Sequence[PlannedLink]) -> tuple[PlannedLink, ...]:
    by_file: dict[tuple[str, str], PlannedLink] = {}
    for link in links:
        if first := by_file.get((link.name, link.source)):
            link = replace(first, wanted_by=first.wanted_by + link.wanted_by)
        by_file[link.name, link.source] = link
    return tuple(by_file.values())
