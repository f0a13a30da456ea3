"""The places that can offer a file, on this machine or elsewhere, behind one protocol."""

from collections.abc import Iterable, Sequence

from libshim.model.need import Need
from libshim.model.package import Download, Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.store import Store, StoreEntry


class Provider:
    rank: Rank

    def offer(self, need: Need) -> Iterable[Candidate | Objection]:
        """Whatever it has of that library, best first, or why it has nothing. The resolver judges
        each, so it includes other versions and damaged files, which explain a refusal."""
        raise NotImplementedError

    def prefetch(self, needs: Sequence[Need]) -> None:
        """It will soon be asked for these. A slow one can begin to look them all up."""

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        """Its package and any that come with it, if this is the provider that offered it."""
        return []

    def fetch(self, downloads: Sequence[Download], store: Store) -> list[StoreEntry]:
        """Those of them that have no address, because only this provider can fetch them."""
        return []

    def has_replacement_for(self, package: Package) -> bool:
        """Whether it has another version, which should replace this one."""
        return False
