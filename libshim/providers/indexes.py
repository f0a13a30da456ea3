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
from libshim.net.wheels import wheel_indexes
from libshim.providers import Provider


@dataclass(eq=False)
class IndexProvider(Provider):
    kind: Literal["wheel", "conda"]
    find_indexes: Callable[[], Sequence[PackageIndex]]  # In order of preference.
    reader: IndexReader
    loader: Loader
    glibc: Version
    rank = Rank.DOWNLOAD
    _listing_futures: dict[tuple[int, str], Future[list[IndexFile]]] = field(default_factory=dict)
    _files_by_source: dict[str, IndexFile] = field(default_factory=dict)  # By `Candidate.source`.

    def prefetch(self, needs: Sequence[Need]) -> None:
        if self.kind == "wheel":  # A channel's index is large, and is read only if it must be.
            self._start_listing_requests(
                [row for need in needs for row in self._manifest_rows_for(need)], self.indexes
            )

    def offer(self, need: Need) -> Iterator[Candidate | Objection]:
        if not (rows := self._manifest_rows_for(need)):
            return
        found: list[Candidate] = []
        for index in self.indexes:
            self._start_listing_requests(rows, [index])
            for row in rows:
                try:
                    files = self._listing_futures[id(index), row.name].result()
                except IndexFailure as failure:
                    yield Objection("download-failed", str(failure))
                else:
                    found += filter(
                        None, (self._make_candidate(need, row, f) for f in reversed(files))
                    )
            # conda takes a package from the first channel that has it, and pip from any index.
            fits = (
                c for c in found if not c.objection and (c.version or need.minimum) >= need.minimum
            )
            if self.kind == "conda" and any(fits):
                break
        yield from found
        if not found:
            names = " or ".join(dict.fromkeys(f"`{row.name}`" for row in rows))
            text = f"no index or channel in use has a build of {names} for this machine"
            yield Objection("missing-library", text)

    def downloads_for(self, candidate: Candidate) -> list[Download]:
        file, package = self._files_by_source.get(candidate.source), candidate.package
        if not (file and package):
            return []
        package = msgspec.structs.replace(package, sha256=file.sha256 or _hash_local_file(file.url))
        size = file.size if file.size and file.size > 0 else self.reader.fetch_size(file.url)
        return [Download(package, {}, size, file.source, file.url)]

    @cached_property
    def indexes(self) -> Sequence[PackageIndex]:
        return self.find_indexes()

    def _manifest_rows_for(self, need: Need) -> list[Row]:
        rows = self.loader.knowledge.rows_providing(
            need.name, need.toolkit, self.loader.target.platform
        )
        return [row for row in rows if row.kind == self.kind]

    def _start_listing_requests(self, rows: Sequence[Row], indexes: Sequence[PackageIndex]) -> None:
        jobs = {(id(i), row.name): partial(i.list_files, row.name) for i in indexes for row in rows}
        new = {key: job for key, job in jobs.items() if key not in self._listing_futures}
        self._listing_futures.update(zip(new, start_in_threads(new.values()), strict=True))

    def _make_candidate(self, need: Need, row: Row, file: IndexFile) -> Candidate | None:
        """None if the row does not describe the file, or says that it lacks the name."""
        knowledge, platform = self.loader.knowledge, self.loader.target.platform
        family, version = knowledge.family_of(need.name), parse_version(file.version)
        release = toolkit_release_of(row, file, knowledge)
        if release is None or not knowledge.release_contains(
            row, release, need.name, need.toolkit, platform
        ):
            return None
        source = f"{file.source}: {file.filename}"
        self._files_by_source.setdefault(source, file)
        return Candidate(
            name=need.name,
            family=family.id,
            form="download",
            path=Path(file.filename),
            file=Path(file.filename),
            rank=self.rank,
            origin="a local index" if file.is_local else "a download",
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
            # The number of a whole toolkit says nothing of the libraries in it.
            version=() if row.conda and row.is_toolkit_component else version,
            toolkit=release,
            needed=tuple(self._predicted_dependencies(row, file)),
            objection=self._find_objection(file),
        )

    def _find_objection(self, file: IndexFile) -> Objection | None:
        if self.glibc and file.glibc > self.glibc:
            text = f"needs glibc {format_version(file.glibc)}, and this is {format_version(self.glibc)}"
            return Objection("glibc-too-old", text)
        if not (file.sha256 or file.is_local):
            text = f"has no SHA-256 on {file.source}, so it could not be checked"
            return Objection("untrusted-file", text)
        return None

    def _predicted_dependencies(self, row: Row, file: IndexFile) -> Iterator[str]:
        """What it opens by name, and the main library of each package that it depends on."""
        knowledge, platform = self.loader.knowledge, self.loader.target.platform
        names = list(row.opens)
        for name, _, spec in (dependency.partition(" ") for dependency in file.depends):
            least = format_version(parse_version(spec.partition("<")[0]))
            rows = [
                r
                for r in knowledge.rows_for_package(name)
                if r.is_for_platform(platform) and not r.toolkits
            ]
            rows = [r for r in rows if not least or least in SpecifierSet(r.versions)]
            names += rows[-1].names[:1] if rows else ()
        for name in names:
            if compile_globs(knowledge.family_of(name).file_patterns(platform.system)).match(name):
                yield name


def create_index_providers(
    loader: Loader, host: Host, mirrors: Mirrors, glibc: Version
) -> list[IndexProvider]:
    """Wheels come first, because a project's page is far smaller than a channel's index."""
    host = host_with_target_activated(loader.target, host)
    reader = IndexReader(Network(host))
    settings = (loader.target.platform, host, mirrors, reader)
    return [
        IndexProvider("wheel", partial(wheel_indexes, *settings), reader, loader, glibc),
        IndexProvider("conda", partial(conda_channels, *settings), reader, loader, glibc),
    ]


def toolkit_release_of(row: Row, file: IndexFile, knowledge: Knowledge) -> Version | None:
    """The release of its toolkit that a file is for. None if the row does not describe it."""
    version = parse_version(file.version)
    if not version or format_version(version) not in SpecifierSet(row.versions):
        return None
    if not row.toolkits:
        return ()
    if row.first_versions:
        firsts = zip(row.toolkit_releases, map(parse_version, row.first_versions), strict=True)
        release = max((release for release, first in firsts if first <= version), default=())
    elif row.is_toolkit_component:
        release = version[:2]
    elif row.conda:  # Builds of one version differ only in the toolkit that they depend on.
        toolkit = knowledge.toolkit_of(knowledge.families[row.families[0]])
        release = toolkit.version_from_package(
            Package("conda", row.name, file.version, depends=file.depends)
        )
    else:
        release = row.toolkit_releases[0]
    return (
        release if any(release[: len(known)] == known for known in row.toolkit_releases) else None
    )


def _hash_local_file(url: str) -> str:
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
