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
    loader: Loader
    rank = Rank.DOWNLOAD

    def offer(self, need: Need) -> Iterator[Candidate]:
        knowledge = self.loader.knowledge
        rows = knowledge.rows_providing(need.name, need.toolkit, self.loader.target.platform)
        for row in (row for row in rows if not row.elsewhere):
            yield Candidate(
                name=need.name,
                family=knowledge.family_of(need.name).id,
                form="download",
                path=Path(row.name),
                file=Path(row.name),
                rank=self.rank,
                source=row.name,
            )
