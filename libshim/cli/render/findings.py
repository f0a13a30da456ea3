"""Findings as text: a labelled line for each, and their hints."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from libshim.model.findings import Finding

if TYPE_CHECKING:
    from libshim.repair.outcome import Outcome

_SEVERITY_LABELS = {"error": "error", "warning": "warning", "info": "note"}


def finding_lines(
    findings: Sequence[Finding], already_shown: Collection[Finding] = ()
) -> Iterator[str]:
    """Yield the warnings and notes with their hints, then the errors, and then the errors' hints.

    The root cause's hint thus comes last, where the eye rests. No hint is given twice, and a
    finding in `already_shown` gives only its hint.
    """
    errors: list[Finding] = []
    others: list[Finding] = []
    for finding in findings:
        if finding.severity == "error":
            errors.append(finding)
        else:
            others.append(finding)
    error_hints = list(dict.fromkeys(error.hint for error in errors))
    seen_hints = set(error_hints)
    for finding in others + errors:
        if finding not in already_shown:
            yield f"{_SEVERITY_LABELS[finding.severity]}: {finding.message}"
            if finding.evidence:
                yield f"  seen: {finding.evidence}"
        if finding.hint not in seen_hints:
            seen_hints.add(finding.hint)
            yield f"hint: {finding.hint}"
    for hint in error_hints:
        yield f"hint: {hint}"


def target_wide_findings(outcome: "Outcome") -> set[Finding]:
    """Return the findings that belong to no one consumer."""
    findings = set(outcome.report.findings)
    for diagnosis in outcome.diagnoses:
        findings.difference_update(diagnosis.findings)
    return findings


def is_cured_by_fix(finding: Finding) -> bool:
    """Say whether a finding's hint is to run `libshim fix`."""
    return finding.hint.startswith("`libshim fix")
