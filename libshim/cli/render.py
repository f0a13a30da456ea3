"""`check` and `fix` for people: the verdict first, one screen, and the next thing to type last."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from libshim.cli.output import format_table
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding
from libshim.model.formatting import format_size, join_with_and
from libshim.model.names import library_major_version
from libshim.model.report import ARCHIVE_ORIGIN, PlannedDownload, PlannedLink, Report
from libshim.model.versions import format_version
from libshim.providers.folder import collection_root
from libshim.repair.outcome import ConsumerDiagnosis, Outcome

_SEVERITY_LABELS = {"error": "error", "warning": "warning", "info": "note"}
_MAX_OPTIONAL_SHOWN, _MAX_TABLES = 5, 2


def check_lines(outcome: Outcome) -> Iterator[str]:
    told: set[Finding] = set()
    minor = [diagnosis for diagnosis in outcome.diagnoses if _is_missing_only_optional(diagnosis)]
    served = [d for d in outcome.diagnoses if d not in minor and _is_satisfied_package(d)]
    served = served if len(served) > _MAX_TABLES else []
    for diagnosis in (d for d in outcome.diagnoses if d not in minor and d not in served):
        yield _verdict_line(diagnosis, outcome)
        if rows := list(_library_rows(diagnosis)):
            yield from ("", *_abbreviate_target_path(outcome, format_table(rows)))
        yield ""
        told |= {finding for finding in diagnosis.findings if _is_in_table(finding, diagnosis)}
    if served:
        titles = join_with_and([diagnosis.consumer.title for diagnosis in served])
        yield f"These find all the libraries that they need: {titles}."
    yield from _coverage_lines(outcome, len(minor))
    if minor := minor + [diagnosis for diagnosis in served if diagnosis.causes]:
        told |= {finding for diagnosis in minor for finding in diagnosis.findings}
        extras = [
            f"{d.consumer.name} ({_summarize_names([Path(name).name for name in d.causes])})"
            for d in minor
        ]
        more = (
            f" and {len(extras) - _MAX_OPTIONAL_SHOWN} more"
            if len(extras) > _MAX_OPTIONAL_SHOWN
            else ""
        )
        some = ", ".join(extras[:_MAX_OPTIONAL_SHOWN])
        yield f"warning: optional libraries are missing for {some}{more}."
    news = (
        (max(d.consumer.built_with.values()), d.driver_note)
        for d in outcome.diagnoses
        if d.driver_note
    )
    yield from (line for _, line in sorted(news)[-1:])
    if any(
        finding.code in ("missing-library", "missing-dependency")
        for finding in outcome.report.findings
    ):
        yield from (f"note: {gap.text}." for gap in outcome.search_gaps if gap.hit_limit)
    yield from finding_lines(outcome.report.findings, told)
    yield from outcome.remarks


def _is_missing_only_optional(diagnosis: ConsumerDiagnosis) -> bool:
    consumer, answers = diagnosis.consumer, diagnosis.answers.values()
    is_plain = bool(consumer.modules and diagnosis.causes) and not consumer.stack
    return is_plain and len(diagnosis.findings) == 1 and not any(a.need.required for a in answers)


def _is_satisfied_package(diagnosis: ConsumerDiagnosis) -> bool:
    """It is an ordinary package, and has nothing to report but its optional libraries."""
    is_plain = bool(diagnosis.consumer.modules) and not diagnosis.consumer.stack
    kinds = {(finding.code, finding.severity) for finding in diagnosis.findings}
    return is_plain and kinds <= {("missing-library", "warning")}


def _coverage_lines(outcome: Outcome, with_extras: int) -> Iterator[str]:
    count = len(outcome.healthy_packages) + with_extras
    if outcome.target.interpreter and (count or not outcome.diagnoses):
        modules = sum(len(package.modules) for package in outcome.healthy_packages)
        other = "other " if len(outcome.diagnoses) > with_extras else ""
        packages = f"{count:,} {other}package{'' if count == 1 else 's'}"
        compiled = f", with {modules:,} modules compiled" if modules else ""
        where = f"{packages} in {outcome.target.path}{compiled}"
        yield f"Nothing that is required is missing from {where}."
    gaps = join_with_and(outcome.report.not_covered)
    more = "" if outcome.was_watched else " `libshim check -- COMMAND` watches a real run."
    yield f"Not covered: {gaps}.{more}"


def fix_lines(outcome: Outcome, *, dry_run: bool, plan_shown: bool) -> Iterator[str]:
    report = outcome.report
    if any(finding.code == "consent-needed" for finding in _target_wide_findings(outcome)):
        yield from () if plan_shown else plan_lines(report)
        yield from outcome.remarks
        yield from finding_lines([f for f in report.findings if f.code == "consent-needed"])
        return
    if dry_run:
        yield from plan_lines(report, are_linked=outcome.is_already_linked)
        yield from _unlinked_lines(report, "To unlink:")
        yield from _manual_download_lines(outcome)
        yield "This was a dry run, and nothing was changed."
        if report.links or report.downloads:  # Only what the plan would leave.
            yield from outcome.remarks
            yield from finding_lines(
                [f for f in report.findings if not f.hint.startswith("`libshim fix")]
            )
            return
    elif report.changed and report.links:
        links = _abbreviate_target_path(outcome, _link_table(report.links))
        yield from ("Linked:", "", *links, "")
    elif report.changed:
        yield "The fix was updated, and links no library."
    else:
        yield "Nothing was changed."
    if not dry_run:
        yield from _unlinked_lines(report, "No longer linked:")
    yield from check_lines(outcome)


def _unlinked_lines(report: Report, heading: str) -> Iterator[str]:
    """Names every link that goes, by the package that it was for."""
    names: dict[str, list[str]] = {}
    for link in report.unlinked:
        names.setdefault(", ".join(link.wanted_by), []).append(link.name)
    if names:
        yield from (heading, "")
        yield from (f"  for {owner}: {', '.join(sorted(lost))}" for owner, lost in names.items())
        yield ""


def plan_lines(report: Report, *, are_linked: bool = False) -> Iterator[str]:
    if report.links:
        heading = "Already linked:" if are_linked else "To link:"
        yield from (heading, "", *_link_table(report.links), "")
    if report.downloads:
        total = format_size(sum(download.size or 0 for download in report.downloads))
        yield from (
            f"To download, {total} in all:",
            "",
            *format_table(map(_download_row, report.downloads)),
            "",
        )


def _manual_download_lines(outcome: Outcome) -> Iterator[str]:
    """In a folder, `--search` knows an archive only by its name. A distribution's files travel in
    a bundle."""
    downloads = outcome.report.downloads
    if downloads and not any(str(d.filename).endswith((".deb", ".rpm")) for d in downloads):
        are_known = all(outcome.knowledge.families_in_package(d.package) for d in downloads)
        what = "their folder" if are_known else "each file"
        yield f"To carry them in by hand, copy these here and give {what} to `--search`:"
        yield from ("", *format_table((d.sha256 or "", d.filename or "") for d in downloads), "")


def finding_lines(
    findings: Sequence[Finding], already_told: Iterable[Finding] = ()
) -> Iterator[str]:
    """The root cause's hint comes last, where the eye rests."""
    told, errors = set(already_told), [f for f in findings if f.severity == "error"]
    last = list(dict.fromkeys(finding.hint for finding in errors))
    hinted = set(last)
    for finding in [f for f in findings if f.severity != "error"] + errors:
        if finding not in told:
            yield f"{_SEVERITY_LABELS[finding.severity]}: {finding.message}"
            if finding.evidence:
                yield f"  seen: {finding.evidence}"
        if finding.hint not in hinted:
            hinted.add(finding.hint)
            yield f"hint: {finding.hint}"
    yield from (f"hint: {hint}" for hint in last)


def _abbreviate_target_path(outcome: Outcome, lines: list[str]) -> list[str]:
    """The verdict has just named the environment."""
    if outcome.target.kind not in ("venv", "conda"):
        return lines
    return [line.replace(f"{outcome.target.path}{os.sep}", f"<env>{os.sep}") for line in lines]


def _is_in_table(finding: Finding, diagnosis: ConsumerDiagnosis) -> bool:
    causes = [diagnosis.causes.get(name) for name in finding.names]
    is_extra = finding.severity == "warning" and finding.code == "missing-library"
    return bool(causes) and all(
        cause and (is_extra or cause.code == finding.code) for cause in causes
    )


def _verdict_line(diagnosis: ConsumerDiagnosis, outcome: Outcome) -> str:
    consumer = diagnosis.consumer
    toolkits = outcome.knowledge.toolkits
    built_for = [
        f"{toolkits[name].title} {format_version(v)}" for name, v in consumer.built_with.items()
    ]
    cudnn = [name for name, item in diagnosis.answers.items() if item.family.id == "cudnn"]
    built_for += [
        f"cuDNN {format_version(library_major_version(name))}" for name in cudnn[:1] if built_for
    ]
    subject = consumer.title + (f" ({', '.join(built_for)})" if built_for else "")
    if outcome.target.interpreter:
        subject += f" in {outcome.target.path}"
    if not consumer.wants_gpu:
        return f"{subject} is a build for the CPU."
    required = [item for item in diagnosis.answers.values() if item.need.required]
    failing = [item for item in required if item.status != "ok"]
    cannot = "cannot use the GPU" if consumer.stack and consumer.stack.uses else "cannot load"
    if failing:
        state = (
            "missing"
            if all(item.status == "missing" for item in failing)
            else "missing or unusable"
        )
        count = f"{len(failing)} of {len(required)}" if failing != required else len(failing)
        noun = "library" if len(required) == 1 else "libraries"
        verb = "is" if len(failing) == 1 else "are"
        return f"{subject} {cannot}: {count} {noun} {verb} {state}."
    if errors := [
        f for f in (*diagnosis.findings, *_target_wide_findings(outcome)) if f.severity == "error"
    ]:
        is_curable = all(error.hint.startswith("`libshim fix") for error in errors)
        return f"{subject} {cannot}{'' if is_curable else ', and no library can help'}."
    return f"{subject} finds all the libraries that it needs."


def _target_wide_findings(outcome: Outcome) -> set[Finding]:
    return set(outcome.report.findings) - {f for d in outcome.diagnoses for f in d.findings}


def _library_rows(diagnosis: ConsumerDiagnosis) -> Iterator[tuple[str, str, str]]:
    groups: dict[tuple[str, str], list[str]] = {}
    findings = diagnosis.findings if diagnosis.consumer.stack else ()  # As `--with` asked.
    unused, reported = [], {name for finding in findings for name in finding.names}
    for name, item in diagnosis.answers.items():
        if item.status == "ok":
            groups.setdefault(("ok", _library_location(item)), []).append(name)
        elif not item.need.required and not (item.need.kind == "library" and name in reported):
            unused += [Path(name).name] if item.need.kind == "library" else []
        else:
            cause = diagnosis.causes.get(name)
            note = cause.note if cause else "a library that it links does not load"
            groups.setdefault((item.status, note), []).append(Path(name).name)
    for (status, note), names in sorted(groups.items(), key=lambda group: group[0][0] != "ok"):
        if status == "ok":
            yield status, _summarize_names(names), note
        else:  # People search for these names, so each is spelt out.
            yield from (
                (status, name, note if not index else "the same")
                for index, name in enumerate(names)
            )
    if unused:
        yield "optional", _summarize_names(unused), "not found, and not needed for ordinary work"


def _library_location(item: NeedResult) -> str:
    assert item.candidate
    return str(collection_root(item.candidate.file))


def _summarize_names(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _link_table(links: Sequence[PlannedLink]) -> list[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for link in links:
        name = f"{link.name} (alias of {link.alias_of})" if link.alias_of else link.name
        place = link.source if link.origin == ARCHIVE_ORIGIN else collection_root(Path(link.source))
        groups.setdefault((f"{place} (from {link.origin})", link.alias_of or ""), []).append(name)
    return format_table(
        (_summarize_names(sorted(names)), origin) for (origin, _), names in groups.items()
    )


def _download_row(download: PlannedDownload) -> tuple[str, ...]:
    size = format_size(download.size) if download.size else "size unknown"
    licence = download.licence or ""
    return f"{download.package} {download.version}", size, f"from {download.source}", licence
