"""How a fix may go about its work, and whom it can ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from libshim.model.plan import Candidate
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.model.report import Report

Consent = Callable[[Report], bool]  # Sees the downloads and links that are planned.
# Sees a file from each place that other accounts can write to, and says whether to use them.
Trust = Callable[[Sequence[Candidate]], bool]


@dataclass(frozen=True)
class RepairMode:
    """The flags of a fix that no receipt keeps. With nobody to ask, a question is None."""

    offline: bool = False
    dry_run: bool = False
    consent: Consent | None = None
    trust: Trust | None = None
    progress: Progress = NULL_PROGRESS
    takes_offers: bool = True  # False where a command shows what is needed.
