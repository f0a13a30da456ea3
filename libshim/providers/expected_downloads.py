"""The downloads that the manifests promise, for a command that must not ask any index."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libshim.loader.target_loader import Loader
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.providers import Provider


@dataclass(eq=False)
class ExpectedDownloadProvider(Provider):
    """A stand-in for the indexes, which answers from the manifests alone."""

    loader: Loader
    rank = Rank.DOWNLOAD

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield a candidate for each package that the manifests say an index has the file in."""
        knowledge = self.loader.knowledge
        rows = knowledge.rows_providing(need.name, need.toolkit, self.loader.target.platform)
        for row in rows:
            if row.elsewhere:
                continue
            yield Candidate(
                name=need.name,
                family=knowledge.family_of(need.name).id,
                form="download",
                path=Path(row.name),
                file=Path(row.name),
                rank=self.rank,
                source=row.name,
            )
