"""The result of `check` or `fix`, with all that the command line shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from libshim.diagnosis.libraries import UnmetNeedCause
from libshim.knowledge import Knowledge
from libshim.loader.need_result import NeedResult
from libshim.model.findings import Finding, sort_findings
from libshim.model.need import Consumer
from libshim.model.report import Report
from libshim.model.target import Target
from libshim.needs.packages import PythonPackage
from libshim.providers.walk import SearchGap


@dataclass(frozen=True)
class ConsumerDiagnosis:
    consumer: Consumer
    answers: Mapping[str, NeedResult]  # Those worth showing.
    causes: Mapping[str, UnmetNeedCause]
    findings: tuple[Finding, ...]
    driver_note: str | None  # About the driver.


@dataclass(frozen=True)
class Outcome:
    """A report, with the detail that the command line shows and the JSON does not."""

    report: Report
    target: Target
    knowledge: Knowledge
    diagnoses: tuple[ConsumerDiagnosis, ...] = ()
    search_gaps: tuple[SearchGap, ...] = ()
    remarks: tuple[str, ...] = ()  # How to use the fix, where that is not automatic.
    healthy_packages: Sequence[PythonPackage] = ()  # Those that lack nothing.
    was_watched: bool = False  # A command was given after `--`.
    stop_signal: int | None = None  # Somebody stopped that command with it.
    is_already_linked: bool = False  # The links that a dry run plans are those of the last fix.

    def with_findings(self, findings: Sequence[Finding]) -> "Outcome":
        every = sort_findings([*findings, *self.report.findings])
        return replace(self, report=replace(self.report, findings=every))
