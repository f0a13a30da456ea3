"""What the loader does with one need."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from libshim.host.folders import real_path
from libshim.loader.model import Lookup, SearchAttempt, SearchLocation
from libshim.model.family import Family
from libshim.model.need import Need
from libshim.model.plan import Candidate, Objection


@dataclass(frozen=True)
class NeedResult:
    """One need, where the loader looked for it, and whether what it found will do."""

    need: Need
    family: Family
    place: SearchLocation | None  # Where it was found.
    attempts: tuple[SearchAttempt, ...]
    lookup: Lookup | None = None  # The one that failed, if any did. Tools have none.
    wanted_by: str | None = None  # The toolkit library that asks. None for the consumer's own code.
    can_load: bool = True  # It and all that it links are there.

    # What the rules make of it, once it has been assessed.
    candidate: Candidate | None = None  # The file that the loader takes, or stops at.
    objection: Objection | None = None
    depends_on_shell: bool = False  # Met only through this shell's variables.

    @property
    def file(self) -> Path | None:
        """The file that was found, with every link resolved."""
        if self.lookup:
            return self.lookup.found.binary.path if self.lookup.found else None
        return real_path(self.place.path) if self.place else None

    @property
    def status(self) -> Literal["ok", "missing", "unusable"]:
        """Whether the need is met, has no file, or has one that cannot be used."""
        if not self.candidate:
            return "missing"
        if self.objection or not self.can_load:
            return "unusable"
        return "ok"

    @property
    def is_satisfied(self) -> bool:
        """Whether the need is met, even without this shell's variables."""
        return self.status == "ok" and not self.depends_on_shell
