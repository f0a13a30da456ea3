"""What `check`, `fix` and `undo` answer. Fields may be added, but never changed."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from libshim.model.findings import Finding

SCHEMA = 1
ARCHIVE_ORIGIN = "an archive"  # The origin of a link whose `source` has yet to be unpacked.


@dataclass(frozen=True)
class NeedStatus:
    name: str
    required: bool
    status: Literal["ok", "missing", "unusable"]
    path: str | None  # The file that is loaded, with links resolved.
    wanted_by: tuple[str, ...]


@dataclass(frozen=True)
class PlannedLink:
    name: str
    source: str
    origin: str
    alias_of: str | None
    wanted_by: tuple[str, ...]


@dataclass(frozen=True)
class PlannedDownload:
    package: str
    version: str
    filename: str | None
    sha256: str | None
    size: int | None
    source: str
    licence: str | None


@dataclass(frozen=True)
class Report:
    target: str
    needs: tuple[NeedStatus, ...] = ()
    findings: tuple[Finding, ...] = ()
    changed: bool = False
    downloads: tuple[PlannedDownload, ...] = ()
    links: tuple[PlannedLink, ...] = ()
    not_covered: tuple[str, ...] = ()  # What only a run of the program can show.
    unlinked: tuple[PlannedLink, ...] = ()  # The last fix's links that this one has not.

    @property
    def ok(self) -> bool:
        """Nothing is wrong. There may be warnings."""
        return all(finding.severity != "error" for finding in self.findings)


def report_to_dict(report: Report, *, with_changes: bool = False) -> dict[str, Any]:
    """For `--json`."""
    fields = asdict(report)
    for key in () if with_changes else ("changed", "downloads", "links", "unlinked"):
        del fields[key]
    return {"schema": SCHEMA, "ok": report.ok, **fields}
