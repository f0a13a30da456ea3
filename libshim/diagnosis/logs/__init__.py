"""Reads an error log, from any machine, and names the causes that it shows."""

from dataclasses import dataclass
from typing import BinaryIO

from libshim.diagnosis.logs.advice import finding_from_advice, is_applicable
from libshim.diagnosis.logs.causes import diagnose_failed_loads, old_driver_findings
from libshim.diagnosis.logs.loads import find_failed_loads
from libshim.diagnosis.logs.log_knowledge import LogKnowledge
from libshim.diagnosis.logs.requester import identify_requester
from libshim.diagnosis.logs.scan import MAX_MATCHES_PER_PHRASE, LogScan, PhraseMatch, scan_log
from libshim.knowledge import Knowledge
from libshim.knowledge.logs import MessageRule
from libshim.model.findings import Finding, sort_findings

__all__ = ["Explanation", "explain_log"]


@dataclass(frozen=True)
class Explanation:
    missing_libraries: tuple[str, ...]  # Base names that the log says did not load.
    findings: tuple[Finding, ...]  # The most likely cause first.
    unrecognised_failure: Finding | None = (
        None  # The one that says so, if a failure has no known cause.
    )
    has_crashed: bool = False  # The log shows an exception or a crash.

    @property
    def ok(self) -> bool:
        return not self.has_crashed and all(each.severity != "error" for each in self.findings)

    @property
    def causes(self) -> list[Finding]:
        """For a caller that knows by itself whether the program failed."""
        return [
            x for x in self.findings if x.code != "harmless" and x is not self.unrecognised_failure
        ]


def explain_log(stream: BinaryIO, knowledge: Knowledge) -> Explanation:
    """Reads `stream` once, to its end, in constant memory."""
    page = scan_log(stream, LogKnowledge(knowledge))
    loads, rules = find_failed_loads(page), page.knowledge.logs.rule
    findings, echoes = diagnose_failed_loads(loads, page)
    findings += old_driver_findings(loads, page)
    # A cause silences an echo, an echo a symptom, and a symptom the failure that has no cause.
    findings += _apply_rules([r for r in rules if "error" not in r.unless], page, findings)
    if all(each.severity != "error" for each in findings):
        findings += echoes[:1]
    symptoms = [rule for rule in rules if "error" in rule.unless and not rule.unrecognised]
    findings += _apply_rules(symptoms, page, findings)
    unrecognised = _apply_rules([rule for rule in rules if rule.unrecognised], page, findings)
    return Explanation(
        missing_libraries=tuple(load.name for load in loads if load.has_failed and load.name),
        findings=sort_findings(findings + unrecognised + _too_many_matches_findings(page)),
        unrecognised_failure=next(iter(unrecognised), None),
        has_crashed=bool(page.matches_for("traceback", "crash")),
    )


def _apply_rules(rules: list[MessageRule], page: LogScan, earlier: list[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for rule in rules:
        established = page.sign_ids.union(*((each.code, each.severity) for each in earlier + found))
        for sighting in page.matches_for(rule.id):
            slots = {**sighting.slots, **identify_requester(sighting)}
            if is_applicable(rule, slots, established) and _has_expected_major_versions(
                rule, sighting
            ):
                found.append(finding_from_advice(rule, sighting.line, (), slots))
                break
    return found


def _has_expected_major_versions(rule: MessageRule, sighting: PhraseMatch) -> bool:
    if rule.same_major is None:
        return True
    # Old messages write 7.1.2 as `7102`.
    versions = sighting.slots["have"], sighting.slots["want"]
    have, want = (each.partition(".")[0] if "." in each else each[0] for each in versions)
    return rule.same_major == (have == want)


def _too_many_matches_findings(page: LogScan) -> list[Finding]:
    logs = page.knowledge.logs
    flooded = page.matches_for(
        *({each.id for each in (*logs.attempt, *logs.reason)} & page.overflowed_sign_ids)
    )
    slots = {"limit": str(MAX_MATCHES_PER_PHRASE)}
    return [
        finding_from_advice(logs.remark["too-many"], last.line, (), slots) for last in flooded[-1:]
    ]
