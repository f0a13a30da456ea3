"""Any general-purpose library that the machine's own distribution has."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from libshim.loader.target_loader import Loader
from libshim.model.errors import LibshimError
from libshim.model.formatting import format_size
from libshim.model.names import compile_globs, library_stem
from libshim.model.need import Need
from libshim.model.package import Download, Package, distro_install_command
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.net.distributions.catalogue import Catalogue, DistroPackage
from libshim.net.distributions.manager import PackageManager, PackageManagerFailed
from libshim.net.distributions.package_names import guess_soname
from libshim.providers import Provider
from libshim.store import Store, StoreEntry


@dataclass(eq=False)
class DistroProvider(Provider):
    """A provider of the packages that one of the machine's package managers can download."""

    manager: PackageManager
    loader: Loader
    progress: Progress
    rank = Rank.DOWNLOAD
    is_distribution = True
    # By `Candidate.source`.
    _records_by_source: dict[str, DistroPackage] = field(default_factory=dict)

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        """Yield the best package that has the library, or why none can be used."""
        if self.loader.knowledge.family_of(need.name).kind != "general":
            return
        # If the system's copy will not do, then neither will the same one again.
        if self.loader.after_login().find_system_library(need.name):
            return
        records = self._packages_providing(need)
        for record in records:
            if not self.is_glibc_or_driver(record):
                candidate = self._make_candidate(need, record)
                self._records_by_source[candidate.source] = record
                yield candidate
                return
        yield from self._explain_not_found(need.name, records)

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        """Return a candidate's package, the packages that come along, and those with their data."""
        record = self._records_by_source.get(candidate.source)
        if not record:
            return []
        downloads = []
        for library_package in self._with_uninstalled_dependencies(record, "links"):
            downloads += self._downloads_with_data_files(library_package)
        return downloads

    def has_replacement_for(self, package: Package) -> bool:
        """Say whether the index has another version of a package, which a pin may name.

        While a source is left out of the index, the index may be the one that is behind. Then
        only a higher version counts.
        """
        if package.kind != self.manager.kind:
            return False
        record = self.catalogue.packages.get(package.name)
        if not record or record.version == package.version:
            return False
        if not self.catalogue.problems:
            return True
        return _version_numbers(record.version) > _version_numbers(package.version)

    def fetch(self, downloads: Sequence[Download], store: Store) -> list[StoreEntry]:
        """Download this manager's packages into the store.

        All are verified before any is unpacked.
        """
        own_downloads = []
        for download in downloads:
            if download.package.kind == self.manager.kind:
                own_downloads.append(download)
        if not own_downloads:
            return []
        total = format_size(sum(download.size or 0 for download in own_downloads))
        self.progress.note(f"Downloading {total} from {self.manager.title}")
        records = [self.catalogue.packages[download.package.name] for download in own_downloads]
        entries = []
        try:
            with self.manager.download_temporarily(records) as files:
                for file, download in zip(files, own_downloads, strict=True):
                    entries += store.unpack(
                        file, download.package, download.families, "linux", NULL_PROGRESS
                    )
        except PackageManagerFailed as failure:
            raise LibshimError(
                "download-failed",
                f"could not download from {self.manager.title}",
                cause=str(failure),
                hint="the environment is unchanged. A mirror may be behind its index for a while, "
                "so try again later, or set `LIBSHIM_DISTRIBUTION=off` to use conda-forge.",
            ) from None
        return entries

    @cached_property
    def catalogue(self) -> Catalogue:
        """The distribution's index. If it cannot be read, it is empty and says why."""
        self.progress.note(f"Reading the index of {self.manager.title}")
        try:
            catalogue = self.manager.load_catalogue()
        except PackageManagerFailed as failure:
            catalogue = Catalogue((), [str(failure)])
        for problem in catalogue.problems:
            self.progress.note(f"Passing over a source: {problem}")
        return catalogue

    @cached_property
    def _installed_packages(self) -> set[str]:
        return self.manager.list_installed_packages()

    @cached_property
    def _glibc_and_driver_sources(self) -> set[str]:
        """The names of the source packages that glibc and the driver are built from."""
        patterns: list[str] = []
        for family in self.loader.knowledge.families.values():
            if family.kind in ("system", "driver"):
                patterns += family.linux
        is_their_library = compile_globs(patterns).match
        sources = set()
        for record in self.catalogue.packages.values():
            if any(map(is_their_library, record.libraries)):
                sources.add(record.source_package)
        return sources

    def is_glibc_or_driver(self, record: DistroPackage) -> bool:
        """Say whether a package is built from the same source as glibc or the driver."""
        return record.source_package in self._glibc_and_driver_sources

    def _packages_providing(self, need: Need) -> list[DistroPackage]:
        """Return the packages that have a library, best first.

        A package with no list of files is found by any name in the library's family, as GLib's is.
        Failing that, one with a similar name is tried, unless the need itself is in doubt.
        """
        catalogue = self.catalogue
        own_stem = library_stem(need.name)
        family = self.loader.knowledge.family_of(need.name)
        family_stems = [library_stem(pattern.rstrip("*")) for pattern in family.linux]
        for stem in dict.fromkeys([own_stem, *family_stems]):
            name = need.name.replace(own_stem, stem, 1)
            if need.accepts_any_version:
                name = self._default_soname(name) or name
            records = catalogue.find_packages_containing(name)
            if stem != own_stem:
                records = [record for record in records if not record.libraries]
            if records:
                return records
        # A plan requires what is offered, for as long as it can, so `is_guess` does not tell here.
        if need.is_offered_by_name or not need.is_wanted:
            return []
        return catalogue.guess_packages_containing(need.name)

    def _default_soname(self, name: str) -> str | None:
        """Return the soname of the distribution's usual version of a library."""
        return next(iter(self.catalogue.find_sonames(library_stem(name))), None)

    def _make_candidate(self, need: Need, record: DistroPackage) -> Candidate:
        """Return a package's candidate, with an objection if it cannot work from the store."""
        knowledge = self.loader.knowledge
        package = self._make_package(record)
        objection = None
        if need.required:
            problem = knowledge.data.relocation_problem(need.name)
            if problem:
                command = distro_install_command([package])
                text = f"{problem}, so an administrator has to run `{command}`"
                objection = Objection("missing-library", text)
        return Candidate(
            name=need.name,
            family=knowledge.family_of(need.name).id,
            form="download",
            path=Path(record.filename),
            file=Path(record.filename),
            rank=self.rank,
            origin="a download",
            source=f"{self.manager.title}: {record.filename}",
            package=package,
            needed=self._predicted_dependencies(record),
            objection=objection,
        )

    def _explain_not_found(
        self, name: str, refused: Sequence[DistroPackage]
    ) -> Iterator[Objection]:
        """Yield why no package is offered. `refused` are glibc's or the driver's that have it."""
        title = self.manager.title
        problems = self.catalogue.problems
        for problem in problems:
            yield Objection("download-failed", f"{title}: {problem}")
        if refused:
            text = f"`{refused[0].name}` is part of glibc or of the driver, so it is never fetched"
            yield Objection("missing-library", text)
        elif not problems:
            other_soname = self._default_soname(name)
            only = f" (only `{other_soname}`)" if other_soname else ""
            if cause := self.catalogue.file_list_problem:
                text = f"{title} gave no list of files ({cause}), no package is named for it{only}"
            else:
                text = f"no package of {title} has it{only}"
            yield Objection("missing-library", text)

    def _predicted_dependencies(self, record: DistroPackage) -> tuple[str, ...]:
        """Return the sonames that a package's libraries are expected to link.

        A library whose name the index does not give comes along, so what it links counts too.
        """
        is_never_linked = compile_globs(self.loader.knowledge.data.never_linked).match
        sonames = []
        for library_package in self._with_uninstalled_dependencies(record, "links"):
            for name in library_package.links:
                if ".so" in name and not is_never_linked(name):
                    sonames.append(name)
        return tuple(dict.fromkeys(sonames))

    def _with_uninstalled_dependencies(
        self, record: DistroPackage, relation: Literal["links", "companions"]
    ) -> list[DistroPackage]:
        """Return a package, then the uninstalled ones that `relation` leads to, nearest first."""
        found = [record]
        queue = deque([record])
        while queue:
            names = getattr(queue.popleft(), relation)
            new_records = []
            for dependency in self._fetchable_packages(names):
                if dependency not in found:
                    new_records.append(dependency)
            found += new_records
            queue += new_records
        return found

    def _fetchable_packages(self, names: Iterable[str]) -> Iterator[DistroPackage]:
        """Yield the named packages that are not installed, and not glibc's or the driver's."""
        for name in names:
            record = self.catalogue.packages.get(name)
            if not record or name in self._installed_packages:
                continue
            if not self.is_glibc_or_driver(record):
                yield record

    def _downloads_with_data_files(self, record: DistroPackage) -> list[Download]:
        """Return a package's download, then those of the packages that may hold its data files."""
        data = self.loader.knowledge.data
        libraries = (*record.libraries, *record.private_libraries)
        if not libraries:
            libraries = (guess_soname(record.name),)
        companions = []
        if any(row.in_dependency for row in data.rows_for(*libraries)):
            companions = self._with_uninstalled_dependencies(record, "companions")[1:]

        patterns = data.extract_patterns(*libraries)
        downloads = [self._make_download(record, patterns, companions)]
        for companion in companions:
            downloads.append(self._make_download(companion, patterns))
        return downloads

    def _make_download(
        self,
        record: DistroPackage,
        patterns: tuple[str, ...],
        depends: Iterable[DistroPackage] = (),
    ) -> Download:
        """Return a package's download. It has no address, because the manager fetches it."""
        package = self._make_package(record, depends)
        return Download(package, {record.name: patterns}, record.size, self.manager.title, url="")

    def _make_package(
        self, record: DistroPackage, depends: Iterable[DistroPackage] = ()
    ) -> Package:
        """Return the `Package` that the store and receipts keep for a record of the index."""
        return Package(
            kind=self.manager.kind,
            name=record.name,
            version=record.version,
            filename=record.filename,
            sha256=record.sha256,
            depends=tuple(f"{other.name} {other.version}" for other in depends),
        )


def _version_numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
