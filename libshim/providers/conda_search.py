"""Any general-purpose library that a conda channel has, with no row in the manifests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from libshim.model.need import Need
from libshim.model.package import Download, Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.net.conda import dependency_specs, matches_version_spec
from libshim.net.conda_contents import CondaPackageContents, guess_package_names
from libshim.net.distributions.catalogue import main_library
from libshim.net.index_reader import IndexFailure
from libshim.net.listing import IndexFile, PackageIndex
from libshim.providers import Provider
from libshim.providers.indexes import IndexProvider

# A library's package may depend on one of these for its tools or bindings.
_IGNORED_DEPENDENCY_PREFIXES = ("_", "python", "pypy", "perl", "r-base", "sysroot")


@dataclass(eq=False)
class CondaSearchProvider(Provider):
    index_provider: (
        IndexProvider  # The same channels, asked about the packages that the manifests name.
    )
    contents: CondaPackageContents
    rank = Rank.DOWNLOAD
    _downloads_by_source: dict[str, list[Download]] = field(
        default_factory=dict
    )  # By `Candidate.source`.

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        loader, name = self.index_provider.loader, need.name
        family = loader.knowledge.family_of(name)
        if family.kind != "general" or loader.knowledge.rows_providing(
            name, (), loader.target.platform
        ):
            return
        for channel in self.index_provider.indexes:
            try:
                downloads = self._find_downloads(need, channel)
            except IndexFailure as failure:
                yield Objection("download-failed", str(failure))
                continue
            if downloads:
                package = downloads[0].package
                obstacle = need.required and loader.knowledge.data.relocation_problem(name)
                source = f"{downloads[0].source}: {package.filename}"
                self._downloads_by_source[source] = downloads
                yield Candidate(
                    name=name,
                    family=family.id,
                    form="download",
                    path=Path(str(package.filename)),
                    file=Path(str(package.filename)),
                    rank=self.rank,
                    origin="a download",
                    source=source,
                    package=package,
                    objection=Objection("missing-library", obstacle) if obstacle else None,
                )
                return
        tried = ", ".join(f"`{package}`" for package in guess_package_names(name))
        yield Objection("missing-library", f"no conda package of a likely name has it ({tried})")

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        return self._downloads_by_source.get(candidate.source, [])

    def _find_downloads(self, need: Need, channel: PackageIndex) -> list[Download]:
        for package in guess_package_names(need.name):
            releases = self._usable_releases(channel, package)
            if file := self.contents.find_newest_containing(
                need.name, releases, need.accepts_any_version
            ):
                files = {package: file}
                self._add_dependencies(file, channel, files)
                return [
                    self._make_download(*item)
                    for item in files.items()
                    if self.contents.list_libraries(item[1])
                ]
        return []

    def _add_dependencies(
        self, file: IndexFile, channel: PackageIndex, files: dict[str, IndexFile]
    ) -> None:
        """Those whose main library this machine lacks, and what they depend on in turn."""
        for package in dict.fromkeys(dependency.split()[0] for dependency in file.depends):
            if package in files or package.startswith(_IGNORED_DEPENDENCY_PREFIXES):
                continue
            specs = dependency_specs(file.depends, package)
            fits = [
                f
                for f in self._usable_releases(channel, package)
                if all(matches_version_spec(f.version, s) for s in specs)
            ]
            if fits and not self._is_main_library_installed(
                package, self.contents.list_libraries(fits[-1])
            ):
                files[package] = fits[-1]
                self._add_dependencies(fits[-1], channel, files)

    def _is_main_library_installed(self, package: str, libraries: Sequence[str]) -> bool:
        loader = self.index_provider.loader.after_login()
        return bool(libraries and loader.new_process().find(main_library(package, libraries)))

    def _usable_releases(self, channel: PackageIndex, package: str) -> list[IndexFile]:
        glibc = self.index_provider.glibc
        return [
            f for f in channel.list_files(package) if f.sha256 and (not glibc or f.glibc <= glibc)
        ]

    def _make_download(self, name: str, file: IndexFile) -> Download:
        loader = self.index_provider.loader
        package = Package(
            "conda", name, file.version, None, file.filename, file.sha256, file.licence
        )
        is_linux = loader.target.platform.system == "linux"
        patterns = (
            loader.knowledge.data.extract_patterns(*self.contents.list_libraries(file))
            if is_linux
            else ("*.dll",)
        )
        return Download(package, {name: patterns}, file.size, file.source, file.url)
