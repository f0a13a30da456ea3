"""The places that can offer a file, on this machine or elsewhere, behind one protocol."""

from collections.abc import Iterable, Sequence

from libshim.model.findings import Finding
from libshim.model.need import Need
from libshim.model.package import Download, Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.store import Store, StoreEntry


class Provider:
    """A place that can offer files. A subclass needs only `rank` and `offer`."""

    rank: Rank
    is_distribution = False  # Whether it offers the packages of the machine's own Linux.

    def offer(self, need: Need) -> Iterable[Candidate | Objection]:
        """Return whatever this provider has for a need, best first, or why it has nothing.

        The resolver judges each candidate. So include other versions and damaged files, which
        explain a refusal.
        """
        raise NotImplementedError

    def prefetch(self, needs: Sequence[Need]) -> None:
        """Start to look up needs that will soon be asked for, if this provider is slow."""

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        """Return a candidate's package and any that come with it, if this provider offered it."""
        return []

    def will_install(self, candidate: Candidate, need: Need) -> bool:
        """Say whether a package that this provider offered whole brings a need's library too."""
        return False

    def fetch(self, downloads: Sequence[Download], store: Store) -> list[StoreEntry]:
        """Store the downloads that have no address, because only this provider can fetch them."""
        return []

    def has_replacement_for(self, package: Package) -> bool:
        """Say whether this provider has another version, which should replace `package`."""
        return False

    def forget_index(self) -> None:
        """Read the index again when it is next needed, since a source has been left out of it."""

    def list_warnings(self) -> list[Finding]:
        """Return a warning for each source that this provider has had to do without so far."""
        return []
