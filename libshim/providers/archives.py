"""Archives on this machine. Each is judged by what it says of itself until it is unpacked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from libshim.loader.target_loader import Loader
from libshim.model.names import library_major_version
from libshim.model.need import Need
from libshim.model.plan import Candidate, Rank
from libshim.model.versions import parse_version
from libshim.providers import Provider
from libshim.providers.archive_names import PackageArchive
from libshim.providers.folder import objection_if_untrusted


@dataclass(eq=False)
class ArchiveProvider(Provider):
    rank: Rank
    loader: Loader
    find_archives: Callable[[], Iterable[PackageArchive]]
    uid: int | None = None  # Who must be the only one that can replace them, if nobody chose them.

    @cached_property
    def _archives(self) -> list[PackageArchive]:
        ours = [
            a for a in self.find_archives() if a.platform in (None, self.loader.target.platform)
        ]
        return sorted(ours, key=lambda a: parse_version(a.package.version), reverse=True)

    def offer(self, need: Need) -> Iterator[Candidate]:
        family = self.loader.knowledge.family_of(need.name)
        for archive in self._archives:
            # Only a family that is released by itself is sure to be numbered as its package is.
            version = parse_version(archive.package.version) if family.required_parts else ()
            is_other_major = version and version[:1] != library_major_version(need.name)
            if family.id not in archive.families or is_other_major:
                continue
            yield Candidate(
                name=need.name,
                family=family.id,
                form="archive",
                path=archive.path,
                file=archive.path,
                rank=self.rank,
                origin=f"the archive `{archive.path.name}`",
                source=str(archive.path),
                package=archive.package,
                version=version,
                toolkit=self.loader.knowledge.toolkit_of(family).version_from_package(
                    archive.package
                ),
                objection=objection_if_untrusted(archive.path, self.uid),
            )
