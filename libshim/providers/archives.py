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
    """A provider of the files in archives that are on disk and still packed."""

    rank: Rank
    loader: Loader
    find_archives: Callable[[], Iterable[PackageArchive]]
    uid: int | None = None  # Who must be the only one that can replace them, if nobody chose them.

    def offer(self, need: Need) -> Iterator[Candidate]:
        """Yield a candidate for each archive that is expected to hold the file, newest first."""
        knowledge = self.loader.knowledge
        family = knowledge.family_of(need.name)
        for archive in self._archives:
            if family.id not in archive.families:
                continue
            # Only a family that is released by itself is sure to be numbered as its package is.
            version = parse_version(archive.package.version) if family.required_parts else ()
            if version and version[:1] != library_major_version(need.name):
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
                toolkit=knowledge.toolkit_of(family).version_from_package(archive.package),
                objection=objection_if_untrusted(archive.path, self.uid),
            )

    @cached_property
    def _archives(self) -> list[PackageArchive]:
        """The archives that may be for the target's platform, newest first."""
        archives = []
        for archive in self.find_archives():
            if archive.platform in (None, self.loader.target.platform):
                archives.append(archive)
        archives.sort(key=lambda archive: parse_version(archive.package.version), reverse=True)
        return archives
