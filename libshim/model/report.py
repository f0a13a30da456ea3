"""What `check`, `fix` and `undo` answer. Fields may be added, but never changed."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from libshim.model.findings import Finding

SCHEMA = 1
ARCHIVE_ORIGIN = "an archive"  # The origin of a link whose `source` has yet to be unpacked.
_CHANGE_FIELDS = ("changed", "downloads", "links", "unlinked")


@dataclass(frozen=True)
class NeedStatus:
    """Whether one need is met, and by which file."""

    name: str
    required: bool
    status: Literal["ok", "missing", "unusable"]
    path: str | None  # The file that is loaded, with links resolved.
    wanted_by: tuple[str, ...]


@dataclass(frozen=True)
class PlannedLink:
    """A file that a fix provides under a name."""

    name: str
    source: str
    origin: str
    alias_of: str | None
    wanted_by: tuple[str, ...]


@dataclass(frozen=True)
class PlannedDownload:
    """A package that a fix downloads."""

    package: str
    version: str
    filename: str | None
    sha256: str | None
    size: int | None
    source: str
    licence: str | None


@dataclass(frozen=True)
class Report:
    """A target's needs and findings, and what a command changes there."""

    target: str
    needs: tuple[NeedStatus, ...] = ()
    findings: tuple[Finding, ...] = ()
    changed: bool = False
    downloads: tuple[PlannedDownload, ...] = ()
    links: tuple[PlannedLink, ...] = ()
    not_covered: tuple[str, ...] = ()  # The packages, or the program, that only a run can judge.
    unlinked: tuple[PlannedLink, ...] = ()  # The last fix's links that this one has not.

    @property
    def ok(self) -> bool:
        """Whether no finding is an error. There may be warnings."""
        return all(finding.severity != "error" for finding in self.findings)


def report_to_dict(report: Report, *, with_changes: bool = False) -> dict[str, Any]:
    """Return a report as `--json` prints it."""
    fields = asdict(report)
    if not with_changes:
        for key in _CHANGE_FIELDS:
            del fields[key]
    return {"schema": SCHEMA, "ok": report.ok, **fields}
