"""Any general-purpose library that a conda channel has, with no row in the manifests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.model.need import Need
from libshim.model.package import Download, Package
from libshim.model.pins import LockedPackage
from libshim.model.plan import Candidate, Objection, Rank
from libshim.net.conda import dependency_specs, matches_version_spec
from libshim.net.conda_contents import CondaPackageContents, guess_package_names
from libshim.net.distributions.package_names import main_library
from libshim.net.index_reader import IndexFailure
from libshim.net.listing import IndexFile, PackageIndex
from libshim.providers import Provider
from libshim.providers.indexes import IndexProvider

# A library's package may depend on one of these for its tools or bindings.
_IGNORED_DEPENDENCY_PREFIXES = ("_", "python", "pypy", "perl", "r-base", "sysroot")


@dataclass(eq=False)
class CondaSearchProvider(Provider):
    """A provider that guesses a library's conda package from its name, and looks inside.

    Where a lock names the package, nothing is guessed, and the locked release is offered.
    """

    # The same channels, asked about the packages that the manifests name.
    index_provider: IndexProvider
    contents: CondaPackageContents
    locked: Mapping[str, Sequence[LockedPackage]]  # By the name of a library that they hold.
    rank = Rank.DOWNLOAD
    # By `Candidate.source`.
    _downloads_by_source: dict[str, list[Download]] = field(default_factory=dict)

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        """Yield the package from the first channel that has the library, or why none does."""
        loader = self.index_provider.loader
        if loader.knowledge.family_of(need.name).kind != "general":
            return
        rows = loader.knowledge.rows_providing(need.name, (), loader.target.platform)
        known_packages = {row.name for row in rows}  # `index_provider` offers all their releases.
        locked = [
            each for each in self.locked.get(need.name, ()) if each.name not in known_packages
        ]
        if known_packages and not locked:
            return
        for channel in self.index_provider.indexes:
            try:
                if locked:
                    found = self._find_locked_packages(locked, channel)
                else:
                    found = self._find_likely_package(need, channel)
                candidates = [
                    self._offer_package(need, name, file, channel) for name, file in found
                ]
            except IndexFailure as failure:
                yield Objection("download-failed", str(failure))
                continue
            if candidates:
                yield from candidates
                return
        tried = ", ".join(f"`{package}`" for package in guess_package_names(need.name))
        yield Objection("missing-library", f"no conda package of a likely name has it ({tried})")

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        return self._downloads_by_source.get(candidate.source, [])

    @cached_property
    def _locked_filenames(self) -> set[str | None]:
        """The file names of all the locked packages."""
        return {package.filename for packages in self.locked.values() for package in packages}

    def _make_candidate(self, need: Need, download: Download) -> Candidate:
        """Return a download's candidate, with an objection if it cannot work from the store."""
        knowledge = self.index_provider.loader.knowledge
        objection = None
        if need.required:
            problem = knowledge.data.relocation_problem(need.name)
            if problem:
                objection = Objection("missing-library", problem)
        package = download.package
        return Candidate(
            name=need.name,
            family=knowledge.family_of(need.name).id,
            form="download",
            path=Path(str(package.filename)),
            file=Path(str(package.filename)),
            rank=self.rank,
            origin="a download",
            source=f"{download.source}: {package.filename}",
            package=package,
            objection=objection,
        )

    def _find_locked_packages(
        self, locked: Sequence[LockedPackage], channel: PackageIndex
    ) -> list[tuple[str, IndexFile]]:
        """Return the name and the file of each locked package that a channel still has."""
        found = []
        for package in locked:
            for file in self._usable_releases(channel, package.name):
                if file.version == package.version and package.filename in (None, file.filename):
                    found.append((package.name, file))
        return found

    def _find_likely_package(
        self, need: Need, channel: PackageIndex
    ) -> list[tuple[str, IndexFile]]:
        """Return the first likely package that has the library, if any, with its newest file."""
        for package in guess_package_names(need.name):
            releases = self._usable_releases(channel, package)
            newest = self.contents.find_newest_containing(
                need.name, releases, need.accepts_any_version
            )
            if newest:
                return [(package, newest)]
        return []

    def _offer_package(
        self, need: Need, package: str, file: IndexFile, channel: PackageIndex
    ) -> Candidate:
        """Return a package's candidate, and record its download with those of its dependencies."""
        files = {package: file}
        self._add_dependencies(file, channel, files)
        downloads = []
        for name, each in files.items():
            if each is file or self.contents.list_libraries(each):
                downloads += self._with_data_packages(
                    self._make_download(name, each), each, channel
                )
        candidate = self._make_candidate(need, downloads[0])
        self._downloads_by_source[candidate.source] = downloads
        return candidate

    def _with_data_packages(
        self, download: Download, file: IndexFile, channel: PackageIndex
    ) -> list[Download]:
        """Return a download, and then those of the packages that hold its libraries' data."""
        rules = self.index_provider.loader.knowledge.data
        companions = []
        for row in rules.rows_for(*self.contents.list_libraries(file)):
            name = row.conda_package
            release = self._choose_release(channel, name, ()) if name else None
            if release:
                companion = self._make_download(name, release)
                companions.append(replace(companion, families={name: row.files}))
        depends = tuple(str(companion.package) for companion in companions)
        package = msgspec.structs.replace(download.package, depends=depends)
        return [replace(download, package=package), *companions]

    def _add_dependencies(
        self, file: IndexFile, channel: PackageIndex, files: dict[str, IndexFile]
    ) -> None:
        """Add to `files` each dependency whose main library this machine lacks, and so on down."""
        for package in dict.fromkeys(dependency.split()[0] for dependency in file.depends):
            if package in files or package.startswith(_IGNORED_DEPENDENCY_PREFIXES):
                continue
            specs = dependency_specs(file.depends, package)
            release = self._choose_release(channel, package, specs)
            if release and not self._is_main_library_installed(package, release):
                files[package] = release
                self._add_dependencies(release, channel, files)

    def _choose_release(
        self, channel: PackageIndex, package: str, specs: Sequence[str]
    ) -> IndexFile | None:
        """Return a package's locked file, or else the newest whose version meets all `specs`."""
        newest = None
        for release in self._usable_releases(channel, package):
            if release.filename in self._locked_filenames:
                return release
            if all(matches_version_spec(release.version, spec) for spec in specs):
                newest = release
        return newest

    def _is_main_library_installed(self, package: str, file: IndexFile) -> bool:
        """Say whether the target finds a package's main library without this shell's variables."""
        libraries = self.contents.list_libraries(file)
        loader = self.index_provider.loader.after_login()
        return bool(libraries and loader.new_process().find(main_library(package, libraries)))

    def _usable_releases(self, channel: PackageIndex, package: str) -> list[IndexFile]:
        """Return a package's files that have a hash and suit this glibc, oldest first."""
        glibc = self.index_provider.glibc
        releases = []
        for file in channel.list_files(package):
            suits_glibc = not glibc or file.glibc <= glibc
            if file.sha256 and suits_glibc:
                releases.append(file)
        return releases

    def _make_download(self, name: str, file: IndexFile) -> Download:
        """Return the download that takes a package's libraries, and the data that they need."""
        loader = self.index_provider.loader
        package = Package(
            kind="conda",
            name=name,
            version=file.version,
            filename=file.filename,
            sha256=file.sha256,
            licence=file.licence,
        )
        if loader.target.platform.system == "linux":
            patterns = loader.knowledge.data.extract_patterns(*self.contents.list_libraries(file))
        else:
            patterns = ("*.dll",)
        return Download(package, {name: patterns}, file.size, file.source, file.url)
