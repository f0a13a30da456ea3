"""Any general-purpose library that the machine's own distribution has."""

import re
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
from libshim.providers import Provider
from libshim.store import Store, StoreEntry


@dataclass(eq=False)
class DistroProvider(Provider):
    manager: PackageManager
    loader: Loader
    progress: Progress
    rank = Rank.DOWNLOAD
    _records_by_source: dict[str, DistroPackage] = field(
        default_factory=dict
    )  # By `Candidate.source`.

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        knowledge, name = self.loader.knowledge, need.name
        family = knowledge.family_of(name)
        # If the system's copy will not do, then neither will the same one again.
        if family.kind != "general" or self.loader.after_login().find_system_library(name):
            return
        holders = self._packages_providing(need)
        record = next(
            (r for r in holders if r.source_package not in self._glibc_and_driver_sources), None
        )
        if not record:
            yield from self._explain_not_found(name, holders)
            return
        source = f"{self.manager.title}: {record.filename}"
        self._records_by_source[source] = record
        obstacle = need.required and knowledge.data.relocation_problem(name)
        cure = (
            f"an administrator has to run `{distro_install_command([self._make_package(record)])}`"
        )
        yield Candidate(
            name=name,
            family=family.id,
            form="download",
            path=Path(record.filename),
            file=Path(record.filename),
            rank=self.rank,
            origin="a download",
            source=source,
            package=self._make_package(record),
            needed=tuple(self._predicted_dependencies(record)),
            objection=Objection("missing-library", f"{obstacle}, so {cure}") if obstacle else None,
        )

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        record = self._records_by_source.get(candidate.source)
        libraries = self._with_uninstalled_dependencies(record, "links") if record else []
        return [d for library in libraries for d in self._downloads_with_data_files(library)]

    def has_replacement_for(self, package: Package) -> bool:
        """A pin may name an older version. So may the index, while a source is left out of it."""
        if package.kind != self.manager.kind:
            return False
        record = self._catalogue.packages.get(package.name)
        if not record or record.version == package.version:
            return False
        return not self._catalogue.problems or _version_numbers(record.version) > _version_numbers(
            package.version
        )

    def fetch(self, downloads: Sequence[Download], store: Store) -> list[StoreEntry]:
        """All are verified before any is unpacked."""
        if not (ours := [d for d in downloads if d.package.kind == self.manager.kind]):
            return []
        total = format_size(sum(download.size or 0 for download in ours))
        self.progress.note(f"Downloading {total} from {self.manager.title}")
        records = [self._catalogue.packages[download.package.name] for download in ours]
        try:
            with self.manager.download_temporarily(records) as files:
                return [
                    entry
                    for file, d in zip(files, ours, strict=True)
                    for entry in store.unpack(file, d.package, d.families, "linux", NULL_PROGRESS)
                ]
        except PackageManagerFailed as failure:
            raise LibshimError(
                "download-failed",
                f"could not download from {self.manager.title}",
                cause=str(failure),
                hint="the environment is unchanged. A mirror may be behind its index for a while, "
                "so try again later, or set `LIBSHIM_DISTRIBUTION=off` to use conda-forge.",
            ) from None

    @cached_property
    def _catalogue(self) -> Catalogue:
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
        """The source packages of glibc and of the driver, with whatever else they make."""
        families = self.loader.knowledge.families.values()
        theirs = compile_globs(
            p for f in families if f.kind in ("system", "driver") for p in f.linux
        )
        records = self._catalogue.packages.values()
        return {
            record.source_package for record in records if any(map(theirs.match, record.libraries))
        }

    def _packages_providing(self, need: Need) -> list[DistroPackage]:
        """With no list of files, a package is found by any name in its family, such as GLib's."""
        catalogue, stem = self._catalogue, library_stem(need.name)
        family = self.loader.knowledge.family_of(need.name)
        for other in dict.fromkeys([stem, *(library_stem(p.rstrip("*")) for p in family.linux)]):
            name = need.name.replace(stem, other, 1)
            holders = catalogue.find_packages_containing(
                (need.accepts_any_version and self._default_soname(name)) or name
            )
            if holders := [r for r in holders if other == stem or not r.libraries]:
                return holders
        return []

    def _default_soname(self, name: str) -> str | None:
        """Of the distribution's usual version."""
        return next(iter(self._catalogue.find_sonames(library_stem(name))), None)

    def _explain_not_found(
        self, name: str, holders: Sequence[DistroPackage]
    ) -> Iterator[Objection]:
        title, problems = self.manager.title, self._catalogue.problems
        yield from (Objection("download-failed", f"{title}: {problem}") for problem in problems)
        if holders:
            text = f"`{holders[0].name}` is part of glibc or of the driver, so it is never fetched"
            yield Objection("missing-library", text)
        elif not problems:
            other = self._default_soname(name)
            only = f" (only `{other}`)" if other else ""
            text = f"no package of {title} has it{only}"
            if gap := self._catalogue.file_list_problem:
                text = f"{title} gave no list of files ({gap}), no package is named for it{only}"
            yield Objection("missing-library", text)

    def _predicted_dependencies(self, record: DistroPackage) -> Iterator[str]:
        """A library whose name the index does not give comes along, so what it links counts."""
        never = compile_globs(self.loader.knowledge.data.never_linked).match
        links = (
            name
            for other in self._with_uninstalled_dependencies(record, "links")
            for name in other.links
        )
        yield from dict.fromkeys(name for name in links if ".so" in name and not never(name))

    def _with_uninstalled_dependencies(
        self, record: DistroPackage, relation: Literal["links", "companions"]
    ) -> list[DistroPackage]:
        """It, and the packages that it leads to which are not installed."""
        found, packages = [record], self._catalogue.packages
        for names in (getattr(other, relation) for other in found):
            more = [
                packages[n] for n in names if n in packages and n not in self._installed_packages
            ]
            found += [
                r
                for r in more
                if r not in found and r.source_package not in self._glibc_and_driver_sources
            ]
        return found

    def _downloads_with_data_files(self, record: DistroPackage) -> Iterator[Download]:
        data = self.loader.knowledge.data
        names = (*record.libraries, *record.private_libraries) or self._catalogue.guess_sonames(
            record
        )
        is_split = any(row.in_dependency for row in data.rows_for(*names))
        companions = (
            self._with_uninstalled_dependencies(record, "companions")[1:] if is_split else []
        )
        for part, depends in ((record, companions), *((other, []) for other in companions)):
            patterns = {part.name: data.extract_patterns(*names)}
            yield Download(
                self._make_package(part, depends), patterns, part.size, self.manager.title, ""
            )

    def _make_package(
        self, record: DistroPackage, depends: Iterable[DistroPackage] = ()
    ) -> Package:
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
