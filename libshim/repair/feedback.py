"""What a step of the repair loop says when a plan cannot go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from libshim.model.errors import LibshimError
from libshim.model.findings import Finding
from libshim.model.need import Need
from libshim.model.plan import Candidate, Objection
from libshim.repair.outcome import Outcome


@dataclass(frozen=True)
class RejectedFiles:
    """These files or packages are of no use to any consumer."""

    candidates: Sequence[Candidate]
    objection: Objection


@dataclass(frozen=True)
class MismatchedFiles:
    """These files do not fit the others that one consumer has. They may once more are fetched."""

    consumer: str
    objections: Mapping[Candidate, Objection]


@dataclass(frozen=True)
class SuspectedFiles:
    """One consumer is to do without these files. They take the place of its earlier suspects."""

    consumer: str
    objections: Mapping[Candidate, Objection]


@dataclass(frozen=True)
class RejectedConsumer:
    """This consumer cannot be cured. It is left as it is, and the others are still fixed."""

    consumer: str
    finding: Finding


@dataclass(frozen=True)
class RejectedDownloads:
    """Nothing more is to be downloaded."""

    hint: str  # What to tell the user about a library that a download would bring.
    error: LibshimError | None = None  # The failure behind it, which cost only an extra.


@dataclass(frozen=True)
class RejectedOffers:
    """Only what is required is to be downloaded, since a download has failed."""

    error: LibshimError


Rejection = (
    RejectedFiles
    | MismatchedFiles
    | SuspectedFiles
    | RejectedConsumer
    | RejectedDownloads
    | RejectedOffers
)


@dataclass(frozen=True)
class Feedback:
    """What the next plan has to take into account.

    It is empty if a step has only given the resolver more places to look in.
    """

    rejections: Sequence[Rejection] = ()
    # All the needs that checks have revealed, if they are no longer those that were planned for.
    needs: tuple[Need, ...] | None = None


class StopRepair(Exception):
    """Ends the loop with nothing changed. With no outcome, the target is reported as it stands."""

    def __init__(self, outcome: Outcome | None = None) -> None:
        self.outcome = outcome
