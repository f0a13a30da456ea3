"""How a case can end."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Verdict(Enum):
    # What plain `fix` did.
    CURED = "cured"
    REFUSED = "refused"
    SILENT = "silent failure"
    # What `--prove` and `--build` found.
    PROVED = "proved"
    NOT_PROVED = "not proved"
    BUILT = "built"
    # These are counted apart.
    ALREADY_PASSES = "already passes"
    NOT_INSTALLABLE = "not installable"
    NOT_IN_CHANNEL = "refused, and not in the channel"


@dataclass
class Outcome:
    verdict: Verdict
    detail: str = ""  # One line of evidence for the verdict.
    cured_by_command: bool = False  # Whether `fix -- JOB` cured what plain `fix` had not.
    seconds: float = 0.0  # Spent in libshim, or in apt.
    megabytes: float = 0.0  # What libshim said that it would download.
    log: str = ""
    entry_script: Path | None = None


def last_line(process):
    """Return the last line that a failed process printed, or else its exit status."""
    lines = (process.stdout + process.stderr).strip().splitlines()
    if lines:
        return lines[-1].strip()
    return f"exit {process.returncode}"
