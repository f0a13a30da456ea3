"""The packages that the manifests name, from the user's Python indexes and conda channels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import msgspec
from packaging.specifiers import SpecifierSet

from libshim.host import Host
from libshim.host.hashing import sha256_of_file
from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.errors import LibshimError, describe_os_error
from libshim.model.manifest_rows import Row
from libshim.model.names import compile_globs
from libshim.model.need import Need
from libshim.model.package import Download, Mirrors, Package
from libshim.model.plan import Candidate, Objection, Rank
from libshim.model.versions import Version, format_version, parse_version
from libshim.net.clients.settings import host_with_target_activated
from libshim.net.conda import conda_channels
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.listing import IndexFile, PackageIndex
from libshim.net.parallel import start_in_threads
from libshim.net.session import Network, file_url_to_path
from libshim.providers import Provider


@dataclass(eq=False)
class IndexProvider(Provider):
    """A provider of known packages, from either Python indexes or conda channels."""

    kind: Literal["wheel", "conda"]
    find_indexes: Callable[[], Sequence[PackageIndex]]  # In order of preference.
    reader: IndexReader
    loader: Loader
    glibc: Version
    rank = Rank.DOWNLOAD
    _listing_futures: dict[tuple[int, str], Future[list[IndexFile]]] = field(default_factory=dict)
    _files_by_source: dict[str, IndexFile] = field(default_factory=dict)  # By `Candidate.source`.

    def prefetch(self, needs: Sequence[Need]) -> None:
        """Start to list the wheels that may meet these needs, on every index."""
        if self.kind != "wheel":  # A channel's index is large, and is read only if it must be.
            return
        rows = []
        for need in needs:
            rows += self._manifest_rows_for(need)
        if rows:
            self._start_listing_requests(rows, self.indexes)

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        """Yield each failure to read an index, then the builds that should hold the file."""
        rows = self._manifest_rows_for(need)
        if not rows:
            return
        candidates: list[Candidate] = []
        for index in self.indexes:
            self._start_listing_requests(rows, [index])
            for row in rows:
                try:
                    files = self._listing_futures[id(index), row.name].result()
                except IndexFailure as failure:
                    yield Objection("download-failed", str(failure))
                    continue
                for file in reversed(files):
                    if candidate := self._make_candidate(need, row, file):
                        candidates.append(candidate)
            # conda takes a package from the first channel that has it, and pip from any index.
            if self.kind == "conda" and any(_may_meet(need, each) for each in candidates):
                break
        yield from candidates
        if not candidates:
            names = " or ".join(dict.fromkeys(f"`{row.name}`" for row in rows))
            text = f"no index or channel in use has a build of {names} for this machine"
            yield Objection("missing-library", text)

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        """Return a candidate's download, with the hash and size that its index may have omitted."""
        file = self._files_by_source.get(candidate.source)
        if not (file and candidate.package):
            return []
        sha256 = file.sha256 or _hash_local_file(file.url)
        package = msgspec.structs.replace(candidate.package, sha256=sha256)
        size = file.size
        if not size or size < 0:
            size = self.reader.fetch_size(file.url)
        return [Download(package, {}, size, file.source, file.url)]

    @cached_property
    def indexes(self) -> Sequence[PackageIndex]:
        """The indexes or channels, in order of preference."""
        return self.find_indexes()

    def _manifest_rows_for(self, need: Need) -> list[Row]:
        """Return the manifests' packages of this provider's kind that have the needed file."""
        platform = self.loader.target.platform
        rows = self.loader.knowledge.rows_providing(need.name, need.toolkit, platform)
        return [row for row in rows if row.kind == self.kind]

    def _start_listing_requests(self, rows: Sequence[Row], indexes: Sequence[PackageIndex]) -> None:
        """Ask each index for each package's files in the background, unless it has been asked."""
        jobs = {}
        for index in indexes:
            for row in rows:
                key = (id(index), row.name)
                if key not in self._listing_futures:
                    jobs[key] = partial(index.list_files, row.name)
        futures = start_in_threads(jobs.values())
        self._listing_futures.update(zip(jobs, futures, strict=True))

    def _make_candidate(self, need: Need, row: Row, file: IndexFile) -> Candidate | None:
        """Return the candidate for one file of an index.

        Return None if the row does not describe the file, or says that it lacks the needed name.
        """
        knowledge = self.loader.knowledge
        platform = self.loader.target.platform
        release = toolkit_release_of(row, file, knowledge)
        if release is None:
            return None
        if not knowledge.release_contains(row, release, need.name, need.toolkit, platform):
            return None

        family = knowledge.family_of(need.name)
        # The number of a whole toolkit says nothing of the libraries in it.
        is_numbered_as_toolkit = row.conda and row.is_toolkit_component
        version = () if is_numbered_as_toolkit else parse_version(file.version)
        origin = "a local index" if file.is_local else "a download"
        source = f"{file.source}: {file.filename}"
        self._files_by_source.setdefault(source, file)
        return Candidate(
            name=need.name,
            family=family.id,
            form="download",
            path=Path(file.filename),
            file=Path(file.filename),
            rank=self.rank,
            origin=origin,
            source=source,
            package=Package(
                kind=row.kind,
                name=row.name,
                version=file.version,
                toolkit=format_version(release) or None,
                filename=file.filename,
                sha256=file.sha256,
                licence=file.licence or row.licence or knowledge.toolkit_of(family).licence,
                depends=file.depends,
            ),
            version=version,
            toolkit=release,
            needed=tuple(self._predicted_dependencies(row, file)),
            objection=self._find_objection(file),
        )

    def _find_objection(self, file: IndexFile) -> Objection | None:
        """Return an objection if a file needs a newer glibc, or has no hash to check it by."""
        if self.glibc and file.glibc > self.glibc:
            required = format_version(file.glibc)
            text = f"needs glibc {required}, and this is {format_version(self.glibc)}"
            return Objection("glibc-too-old", text)
        if not (file.sha256 or file.is_local):
            text = f"has no SHA-256 on {file.source}, so it could not be checked"
            return Objection("untrusted-file", text)
        return None

    def _predicted_dependencies(self, row: Row, file: IndexFile) -> Iterator[str]:
        """Yield what a package opens by name, and the main library of each of its dependencies.

        Names that are for another system are left out.
        """
        names = list(row.opens)
        for dependency in file.depends:
            if dependency_row := self._find_dependency_row(dependency):
                names += dependency_row.names[:1]
        system = self.loader.target.platform.system
        for name in names:
            patterns = self.loader.knowledge.family_of(name).file_patterns(system)
            if compile_globs(patterns).match(name):
                yield name

    def _find_dependency_row(self, dependency: str) -> Row | None:
        """Return the last row that covers the lowest version which a dependency allows.

        A dependency is written as `NAME SPEC`. Rows that are tied to a toolkit do not count.
        """
        name, _, spec = dependency.partition(" ")
        lowest = format_version(parse_version(spec.partition("<")[0]))
        last_match = None
        for row in self.loader.knowledge.rows_for_package(name):
            if not row.is_for_platform(self.loader.target.platform) or row.toolkits:
                continue
            if not lowest or lowest in SpecifierSet(row.versions):
                last_match = row
        return last_match


def create_index_providers(
    loader: Loader, host: Host, mirrors: Mirrors, glibc: Version
) -> list[IndexProvider]:
    """Return the provider of wheels, then that of conda packages.

    Wheels come first, because a project's page is far smaller than a channel's index.
    """
    host = host_with_target_activated(loader.target, host)
    reader = IndexReader(Network(host))
    settings = (loader.target.platform, host, mirrors, reader)

    def find_wheel_indexes() -> Sequence[PackageIndex]:
        from libshim.net.wheels import wheel_indexes  # It takes a quarter of a second.

        return wheel_indexes(*settings)

    return [
        IndexProvider("wheel", find_wheel_indexes, reader, loader, glibc),
        IndexProvider("conda", partial(conda_channels, *settings), reader, loader, glibc),
    ]


def toolkit_release_of(row: Row, file: IndexFile, knowledge: Knowledge) -> Version | None:
    """Return the release of its toolkit that a file is for, or `()` if it is tied to none.

    Return None if the row does not describe the file.
    """
    version = parse_version(file.version)
    if not version or format_version(version) not in SpecifierSet(row.versions):
        return None
    if not row.toolkits:
        return ()
    release = _infer_toolkit_release(row, file, version, knowledge)
    if any(release[: len(known)] == known for known in row.toolkit_releases):
        return release
    return None


def _infer_toolkit_release(
    row: Row, file: IndexFile, version: Version, knowledge: Knowledge
) -> Version:
    """Return the toolkit release that a file's version or its dependencies point to."""
    if row.first_versions:
        newest: Version = ()
        for release, first_version in zip(row.toolkit_releases, row.first_versions, strict=True):
            if parse_version(first_version) <= version:
                newest = max(newest, release)
        return newest
    if row.is_toolkit_component:
        return version[:2]
    if row.conda:  # Builds of one version differ only in the toolkit that they depend on.
        toolkit = knowledge.toolkit_of(knowledge.families[row.families[0]])
        package = Package("conda", row.name, file.version, depends=file.depends)
        return toolkit.version_from_package(package)
    return row.toolkit_releases[0]


def _may_meet(need: Need, candidate: Candidate) -> bool:
    """Say whether a candidate has no objection, and is not known to be too old."""
    if candidate.objection:
        return False
    return not candidate.version or candidate.version >= need.minimum


def _hash_local_file(url: str) -> str:
    """Return the SHA-256 of the file at a `file:` address, or raise if it cannot be read."""
    path = file_url_to_path(url)
    try:
        return sha256_of_file(path)
    except OSError as error:
        raise LibshimError(
            "download-failed",
            f"cannot read `{path.name}`",
            cause=describe_os_error(error),
            hint=f"make it readable, or take it out of `{path.parent}`.",
        ) from None
