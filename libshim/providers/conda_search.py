"""Any general-purpose library that a conda channel has, with no row in the manifests."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import msgspec

from libshim.knowledge import Knowledge
from libshim.model.names import library_stem
from libshim.model.need import Need
from libshim.model.package import Download
from libshim.model.pins import LockedPackage
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.progress import Progress
from libshim.net.conda import CondaChannel
from libshim.net.conda_contents import CondaPackageContents
from libshim.net.conda_names import find_similar_names, guess_package_names, list_split_parts
from libshim.net.conda_solve import NoCondaSolution, conda_download, solve_conda_files
from libshim.net.index_reader import IndexFailure
from libshim.net.listing import IndexFile
from libshim.providers import Provider
from libshim.providers.conda_closure import CondaClosure
from libshim.providers.indexes import IndexProvider
from libshim.store import Store, StoreEntry


@dataclass(eq=False)
class CondaSearchProvider(Provider):
    """A provider that guesses a library's conda package from its name, and looks inside.

    It offers single files where they work, and else the package whole, with its dependencies.
    Where a lock names the package, nothing is guessed, and the locked release's files are offered.
    """

    # The same channels, asked about the packages that the manifests name.
    index_provider: IndexProvider
    contents: CondaPackageContents
    locked: Mapping[str, Sequence[LockedPackage]]  # By the name of a library that they hold.
    progress: Progress
    rank = Rank.DOWNLOAD
    # These three are by `Candidate.source`.
    _downloads_by_source: dict[str, list[Download]] = field(default_factory=dict)
    _whole_offers: dict[str, CondaClosure] = field(default_factory=dict)
    _single_libraries: dict[str, Collection[str]] = field(default_factory=dict)  # Its package's.

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        """Yield the package from the first channel that has the library, or why none does."""
        knowledge = self._knowledge
        if knowledge.family_of(need.name).kind != "general":
            return
        rows = knowledge.rows_providing(need.name, (), self.index_provider.loader.target.platform)
        known_packages = {row.name for row in rows}  # `index_provider` offers all their releases.
        locked = [
            each for each in self.locked.get(need.name, ()) if each.name not in known_packages
        ]
        if known_packages and not locked:
            return
        is_explained = False
        for channel in self._channels:
            try:
                if locked:
                    candidates = self._offer_locked_packages(need, locked, channel)
                else:
                    candidates = self._offer_likely_package(need, channel)
            except IndexFailure as failure:
                yield Objection("download-failed", str(failure))
                continue
            except NoCondaSolution as failure:
                yield Objection("missing-library", str(failure))
                is_explained = True
                continue
            if candidates:
                yield from candidates
                return
            if file := self._find_unhashed_file(need.name, channel):
                text = f"`{file.filename}` may have it, but has no SHA-256 on {file.source}"
                yield Objection("missing-library", text)
                is_explained = True
        if not is_explained:
            tried = ", ".join(f"`{package}`" for package in guess_package_names(need.name))
            text = f"no conda package of a likely name has it ({tried})"
            yield Objection("missing-library", text)

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        return self._downloads_by_source.get(candidate.source, [])

    def will_install(self, candidate: Candidate, need: Need) -> bool:
        closure = self._whole_offers.get(candidate.source)
        if not closure:  # No name leads from `libexslt` to the package that `libxslt` is in.
            return need.name in self._single_libraries.get(candidate.source, ())
        if need.accepts_any_version:
            return library_stem(need.name) in map(library_stem, closure.libraries)
        return need.name in closure.libraries

    def fetch(self, downloads: Sequence[Download], store: Store) -> list[StoreEntry]:
        """Install the packages that were offered whole: in one prefix, if they can share one."""
        filenames = {download.package.filename for download in downloads if not download.url}
        closures = []
        for closure in self._whole_offers.values():
            if all(file.filename in filenames for file in closure.files.values()):
                closures.append(closure)
        closures.sort(key=lambda closure: len(closure.files), reverse=True)

        entries = []
        network = self.index_provider.reader.network
        for files in self._solve_together(closures):
            own_downloads = [conda_download(name, file) for name, file in files.items()]
            entries.append(store.fetch_prefix(own_downloads, network, self.progress).entry)
        return entries

    @property
    def _knowledge(self) -> Knowledge:
        return self.index_provider.loader.knowledge

    @property
    def _channels(self) -> list[CondaChannel]:
        return [each for each in self.index_provider.indexes if isinstance(each, CondaChannel)]

    @cached_property
    def _readable_channels(self) -> list[CondaChannel]:
        """The channels that answer. One that does not is no reason to do without the others."""
        return [channel for channel in self._channels if channel.is_readable()]

    # Finding the package.

    def _offer_locked_packages(
        self, need: Need, locked: Sequence[LockedPackage], channel: CondaChannel
    ) -> list[Candidate]:
        """Return a candidate for each locked package that a channel still has.

        Its dependencies are those of the lock, since the channel may no longer solve for them.
        """
        available = {}
        for packages in self.locked.values():
            for package in packages:
                for file in self._find_locked_files(package, channel):
                    available[package.name] = file
        candidates = []
        for package in locked:
            for file in self._find_locked_files(package, channel):
                closure = self._make_closure(package.name, {**available, package.name: file})
                candidates.append(self._offer_files(need, closure, channel))
        return candidates

    def _find_locked_files(self, package: LockedPackage, channel: CondaChannel) -> list[IndexFile]:
        """Return the files of a channel that a lock's record of a package allows."""
        files = []
        glibc = self.index_provider.glibc
        for file in _list_releases(channel, package.name):
            if glibc and file.glibc > glibc:
                continue
            if file.version == package.version and package.filename in (None, file.filename):
                files.append(file)
        return files

    def _offer_likely_package(self, need: Need, channel: CondaChannel) -> list[Candidate]:
        """Return the candidate of the first likely package that has the library, if any does.

        Raise `NoCondaSolution` if some have it, and none of those can be installed.
        """
        failures = []
        for package, releases in self._iter_likely_releases(need, channel):
            newest = self._find_newest_containing(need, releases)
            if not newest:
                continue
            try:
                closure = self._solve_for_library(need, package, newest, channel)
            except NoCondaSolution as failure:
                failures.append(failure)
                continue
            if closure.must_be_installed_whole():
                return [self._offer_whole(need, closure)]
            return [self._offer_files(need, closure, channel)]
        if failures:
            raise failures[0]
        return []

    def _iter_likely_releases(
        self, need: Need, channel: CondaChannel
    ) -> Iterator[tuple[str, list[IndexFile]]]:
        """Yield each package that may have a library, with the releases to look into.

        A package that has given its libraries to parts of itself comes after those parts.
        """
        for package in self._iter_likely_names(need.name, channel):
            releases = _list_releases(channel, package)
            parts = list_split_parts(package, releases[-1].depends) if releases else []
            if parts and not self._has_own_libraries(releases[-1]):
                for part in parts:
                    yield part, _list_releases(channel, part)
                releases = [
                    each
                    for each in releases
                    if set(parts).isdisjoint(list_split_parts(package, each.depends))
                ]
            yield package, releases

    def _iter_likely_names(self, library: str, channel: CondaChannel) -> Iterator[str]:
        """Yield the names in the manifests, then the usual spellings, then any that are alike."""
        likeliest = [
            *self._knowledge.conda.packages_holding(library),
            *guess_package_names(library),
        ]
        yield from likeliest
        yield from find_similar_names(library, channel.package_names, likeliest)

    def _find_unhashed_file(self, library: str, channel: CondaChannel) -> IndexFile | None:
        """Return the newest file of the likeliest package of which no file has a hash, if any."""
        for package in self._iter_likely_names(library, channel):
            files = channel.list_files(package)
            if files and not any(file.sha256 for file in files):
                return files[-1]
        return None

    def _has_own_libraries(self, file: IndexFile) -> bool:
        listing = self.contents.read_listing(file)
        return bool(listing.libraries) and not listing.has_only_links

    def _find_newest_containing(
        self, need: Need, releases: Sequence[IndexFile]
    ) -> IndexFile | None:
        return self.contents.find_newest_containing(need.name, releases, need.accepts_any_version)

    # Solving for its dependencies.

    def _solve_for_library(
        self, need: Need, package: str, newest: IndexFile, channel: CondaChannel
    ) -> CondaClosure:
        """Return the newest solution whose package has a library, or raise `NoCondaSolution`."""
        channels = list(dict.fromkeys([channel, *self._readable_channels]))
        files = self._solve(channels, [f"{package} <={newest.version}"])
        if not self._find_newest_containing(need, [files[package]]):
            files = self._solve(channels, [_exact_spec(package, newest)])
        return self._make_closure(package, files)

    def _solve_together(self, closures: Sequence[CondaClosure]) -> list[dict[str, IndexFile]]:
        """Return the packages of each prefix to install, the main one first.

        One process has one file for each name, so libraries are safest in one prefix.
        """
        if len(closures) > 1:
            specs = [f"{each.name} =={each.main_file.version}" for each in closures]
            with suppress(IndexFailure, NoCondaSolution):
                files = self._solve(self._readable_channels, specs)
                return [self._make_closure(closures[0].name, files).files]
        return [closure.files for closure in closures]

    def _solve(
        self, channels: Sequence[CondaChannel], specs: Sequence[str]
    ) -> dict[str, IndexFile]:
        platform = self.index_provider.loader.target.platform
        return solve_conda_files(channels, specs, self.index_provider.glibc, platform)

    def _make_closure(self, name: str, files: Mapping[str, IndexFile]) -> CondaClosure:
        main_first = {name: files[name], **files}
        return CondaClosure(name, main_first, self.contents, self.index_provider.loader)

    # Making the offer.

    def _offer_whole(self, need: Need, closure: CondaClosure) -> Candidate:
        """Return the candidate for a prefix. Its downloads have no address, and `fetch` has."""
        downloads = []
        for name, file in closure.files.items():
            downloads.append(replace(conda_download(name, file), url=""))
        candidate = self._record_offer(need, downloads)
        self._whole_offers[candidate.source] = closure
        return msgspec.structs.replace(candidate, is_whole=True)

    def _offer_files(self, need: Need, closure: CondaClosure, channel: CondaChannel) -> Candidate:
        """Return the candidate for single files."""
        downloads = []
        for name, listing in closure.lacking_packages.items():
            if name == closure.name or (listing.libraries and not listing.has_only_links):
                downloads += self._downloads_with_data(name, closure.files[name], channel)
        candidate = self._record_offer(need, downloads)
        self._single_libraries[candidate.source] = closure.lacking_packages[closure.name].libraries
        return candidate

    def _record_offer(self, need: Need, downloads: list[Download]) -> Candidate:
        """Return the candidate for the first of some downloads, and remember them all."""
        package = downloads[0].package
        source = f"{downloads[0].source}: {package.filename}"
        self._downloads_by_source[source] = downloads
        return Candidate(
            name=need.name,
            family=self._knowledge.family_of(need.name).id,
            form="download",
            path=Path(str(package.filename)),
            file=Path(str(package.filename)),
            rank=self.rank,
            origin="a download",
            source=source,
            package=package,
        )

    def _downloads_with_data(
        self, name: str, file: IndexFile, channel: CondaChannel
    ) -> list[Download]:
        """Return the download of a package's libraries, then those that hold their data."""
        rules = self._knowledge.data
        libraries = self.contents.read_listing(file).libraries
        companions = []
        for row in rules.rows_for(*libraries):
            if row.conda_package and (release := self._choose_release(channel, row.conda_package)):
                companion = conda_download(row.conda_package, release)
                companions.append(replace(companion, families={row.conda_package: row.files}))

        patterns: tuple[str, ...] = ("*.dll",)
        if self.index_provider.loader.target.platform.system == "linux":
            patterns = rules.extract_patterns(*libraries)
        download = conda_download(name, file)
        depends = tuple(str(companion.package) for companion in companions)
        package = msgspec.structs.replace(download.package, depends=depends)
        return [replace(download, package=package, families={name: patterns}), *companions]

    def _choose_release(self, channel: CondaChannel, name: str) -> IndexFile | None:
        """Return a package's locked file, or else its newest."""
        releases = _list_releases(channel, name)
        for packages in self.locked.values():
            filenames = [package.filename for package in packages]
            for release in releases:
                if release.filename in filenames:
                    return release
        return releases[-1] if releases else None


def _list_releases(channel: CondaChannel, package: str) -> list[IndexFile]:
    """Return a package's files that have a hash, oldest first."""
    return [file for file in channel.list_files(package) if file.sha256]


def _exact_spec(name: str, file: IndexFile) -> str:
    """Return the spec that only one build meets. Its file is named `NAME-VERSION-BUILD`."""
    build = file.filename.removesuffix(".conda").removesuffix(".tar.bz2").rpartition("-")[2]
    return f"{name} =={file.version} {build}"
