"""The indexes from which a package can be installed whole: the distribution, and conda's."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from libshim.model.errors import LibshimError
from libshim.model.formatting import format_name_list
from libshim.model.names import compile_globs
from libshim.model.package import Download, Package
from libshim.model.pins import LockedPackage
from libshim.model.plan import Objection
from libshim.model.progress import Progress
from libshim.model.system_files import program_at
from libshim.model.versions import format_version
from libshim.net.distributions.catalogue import DistroPackage
from libshim.net.distributions.file_owners import guess_file_owners, rank_file_owner
from libshim.net.distributions.manager import PackageManagerFailed
from libshim.net.distributions.whole_packages import DependencyGraph
from libshim.net.index_reader import IndexFailure
from libshim.net.listing import IndexFile
from libshim.net.session import Network
from libshim.providers.distribution import DistroProvider
from libshim.providers.indexes import IndexProvider
from libshim.store import Prefix, Store

_MAX_FILE_OWNERS = 3  # That are downloaded in turn, until one has the file.


class PrefixSource(ABC):
    """An index whose packages can be installed in a prefix."""

    @abstractmethod
    def find_program(self, name: str) -> list[Download] | Objection:
        """Return a program's package and then all that it needs, or why there is none."""

    def find_files(self, paths: Sequence[str]) -> dict[str, list[list[Download]] | Objection]:
        """Return, for each full path, the sets of packages that may hold it, or why there is none.

        Only a distribution has files at such paths.
        """
        return {}

    def list_releases(self, name: str) -> list[Download] | Objection:
        """Return each release of a conda package that suits this machine, without what it needs."""
        return []

    @abstractmethod
    def find_release(self, locked: LockedPackage) -> Download | None:
        """Return the download of a locked release, if this index has it."""

    @abstractmethod
    def install(self, downloads: Sequence[Download], store: Store) -> Prefix:
        """Download packages that this source has offered, and install them as one prefix."""

    def try_install(self, downloads: Sequence[Download], store: Store) -> Prefix | Objection:
        """Install packages, or return why they failed. A fault of the store is still raised."""
        try:
            return self.install(downloads, store)
        except LibshimError as error:
            if error.code in ("disk-full", "store-unusable"):
                raise
            return Objection("download-failed", str(error))


@dataclass(eq=False)
class DistroPrefixSource(PrefixSource):
    """The machine's own distribution. A prefix holds only the packages that the machine lacks."""

    provider: DistroProvider

    def find_program(self, name: str) -> list[Download] | Objection:
        title = self.provider.manager.title
        try:
            records = self._find_program_packages(name)
        except PackageManagerFailed as failure:
            return Objection("download-failed", f"{title}: {failure}")
        if not records and self.provider.catalogue.problems:
            return Objection("download-failed", f"{title}: {self.provider.catalogue.problems[0]}")
        if not records or self.provider.is_glibc_or_driver(records[0]):
            return Objection("missing-program", f"no package of {title} is known to have it")
        downloads = []
        for record in self._graph.with_dependencies(records):
            if record.name in self.provider.loader.knowledge.programs.needs_install_scripts:
                problem = f"{title}'s `{record.name}` works only once root has installed it"
                return Objection("missing-program", problem)
            if not self.provider.is_glibc_or_driver(record):
                downloads.append(self._make_download(record))
        return downloads

    def find_files(self, paths: Sequence[str]) -> dict[str, list[list[Download]] | Objection]:
        title = self.provider.manager.title
        try:
            owners = self._find_file_packages([path for path in paths if not program_at(path)])
        except PackageManagerFailed as failure:
            return dict.fromkeys(paths, Objection("download-failed", f"{title}: {failure}"))
        miss = Objection("missing-data", f"no package of {title} is known to have it")
        if problems := self.provider.catalogue.problems:
            miss = Objection("download-failed", f"{title}: {problems[0]}")
        offers: dict[str, list[list[Download]] | Objection] = {}
        for path in paths:
            if program := program_at(path):
                offer = self.find_program(program)
                offers[path] = offer if isinstance(offer, Objection) else [offer]
        for path, records in owners.items():
            usable = [record for record in records if not self.provider.is_glibc_or_driver(record)]
            choices = [self._list_data_downloads(path, each) for each in usable[:_MAX_FILE_OWNERS]]
            offers[path] = choices or miss
        return offers

    def find_release(self, locked: LockedPackage) -> Download | None:
        if locked.kind != self.provider.manager.kind:
            return None
        try:
            record = self._graph.find_package(locked.name)
        except PackageManagerFailed:
            return None
        download = self._make_download(record) if record else None
        return download if download and locked.is_release_of(download.package) else None

    def install(self, downloads: Sequence[Download], store: Store) -> Prefix:
        packages = [download.package for download in downloads]
        setup_commands = self.provider.loader.knowledge.list_setup_commands()
        return store.install_prefix(
            packages, self._write_archives, self.provider.progress, setup_commands
        )

    @cached_property
    def _graph(self) -> DependencyGraph:
        self.provider.catalogue  # noqa: B018 (to read it brings the index up to date)
        return self.provider.manager.load_dependency_graph()

    def _find_program_packages(self, name: str) -> list[DistroPackage]:
        """Return the package that has a program, and any that the manifests add to it."""
        graph = self._graph
        manager = self.provider.manager
        row = self.provider.loader.knowledge.programs.find_row(name)
        listed = getattr(row, manager.kind) if row else ()
        if listed and graph.find_package(listed[0]):
            return list(filter(None, map(graph.find_package, listed)))
        owners = list(filter(None, map(graph.find_package, manager.list_program_owners(name))))
        owners.sort(key=lambda record: (record.name != name, record.size))
        namesake = graph.find_package(name.lower())
        return owners[:1] or ([namesake] if namesake else [])

    def _find_file_packages(self, paths: Sequence[str]) -> dict[str, list[DistroPackage]]:
        """Return the packages that may hold each file, the likeliest first.

        The manifests are asked first, then the index's lists of files, and failing those its names.
        """
        available = self._graph.uninstalled
        rules = self.provider.loader.knowledge.data.system_files
        found = {}
        for path in paths:
            if row := rules.find_row(path):
                found[path] = list(filter(None, map(available.get, row.packages)))
        others = [path for path in paths if path not in found]
        if not others:
            return found
        owners = self.provider.manager.find_file_owners(others)
        for path in others:
            if owners is None:
                found[path] = guess_file_owners(path, available.values())
            else:
                records = filter(None, map(available.get, owners[path]))
                found[path] = sorted(records, key=partial(rank_file_owner, path))
        return found

    def _list_data_downloads(self, path: str, record: DistroPackage) -> list[Download]:
        """Return a package, and those with more of its data. The resolver finds its libraries."""
        rules = self.provider.loader.knowledge.data
        is_not_data = compile_globs(rules.not_data).match
        row = rules.system_files.find_row(path)

        def has_data(other: DistroPackage) -> bool:
            is_usable = not (is_not_data(other.name) or self.provider.is_glibc_or_driver(other))
            return is_usable and (other.is_for_any_machine or bool(row and row.is_built))

        along = filter(None, map(self._graph.uninstalled.get, row.along if row else ()))
        records = self._graph.with_dependencies([record, *along], has_data)
        return list(map(self._make_download, records))

    def _make_download(self, record: DistroPackage) -> Download:
        manager = self.provider.manager
        package = Package(
            manager.kind, record.name, record.version, None, record.filename, record.sha256
        )
        return Download(package, {}, record.size, manager.title, url="")

    def _write_archives(self, paths: Mapping[Package, Path]) -> None:
        """Have the manager download and verify packages, and move each to its path."""
        manager = self.provider.manager
        records = list(filter(None, (self._graph.find_package(each.name) for each in paths)))
        try:
            with manager.download_temporarily(records) as files:
                for file, path in zip(files, paths.values(), strict=True):
                    shutil.copyfile(file, path)
        except PackageManagerFailed as failure:
            raise LibshimError(
                "download-failed",
                f"could not download from {manager.title}",
                cause=str(failure),
                hint="a mirror may be behind its index for a while, so try again later.",
            ) from None


@dataclass(eq=False)
class CondaPrefixSource(PrefixSource):
    """The user's conda channels."""

    provider: IndexProvider
    network: Network
    progress: Progress

    def find_program(self, name: str) -> list[Download] | Objection:
        from libshim.net.conda_solve import NoCondaSolution, solve_conda_packages

        provider = self.provider
        row = provider.loader.knowledge.programs.find_row(name)
        specs = row.conda if row and row.conda is not None else (name.lower(),)
        if not specs:
            return Objection("missing-program", "no conda package is known to work")
        platform = provider.loader.target.platform
        try:
            downloads = solve_conda_packages(provider.indexes, specs, provider.glibc, platform)
        except IndexFailure as failure:
            return Objection("download-failed", str(failure))
        except NoCondaSolution as failure:
            return Objection(
                "missing-program", f"conda cannot give {format_name_list(specs)}: {failure}"
            )
        return sorted(downloads, key=lambda download: download.package.name != specs[0])

    def list_releases(self, name: str) -> list[Download] | Objection:
        from libshim.net.conda_solve import conda_download

        glibc = self.provider.glibc
        files: list[IndexFile] = []
        failures = []
        for channel in self.provider.indexes:
            try:
                files += [file for file in reversed(channel.list_files(name)) if file.sha256]
            except IndexFailure as failure:
                failures.append(Objection("download-failed", str(failure)))
        usable = [file for file in files if not glibc or file.glibc <= glibc]
        if files and not usable:
            required = format_version(min(file.glibc for file in files))
            text = f"`{name}` needs glibc {required}, and this is {format_version(glibc)}"
            return Objection("glibc-too-old", text)
        if failures and not usable:
            return failures[0]
        return [conda_download(name, file) for file in usable]

    def find_release(self, locked: LockedPackage) -> Download | None:
        from libshim.net.conda_solve import conda_download

        if locked.kind != "conda":
            return None
        for channel in self.provider.indexes:
            try:
                files = channel.list_files(locked.name)
            except IndexFailure:
                continue
            for file in files:
                if (file.filename, file.sha256) == (locked.filename, locked.sha256):
                    return conda_download(locked.name, file)
        return None

    def install(self, downloads: Sequence[Download], store: Store) -> Prefix:
        return store.fetch_prefix(downloads, self.network, self.progress)
