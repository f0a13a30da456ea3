"""Chooses the files that go into a bundle, and describes them for its manifest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path

from libshim.formats.bundle import make_file_record
from libshim.formats.bundle_manifest import (
    BundledConsumer,
    BundledFile,
    BundledLibrary,
    BundledPackage,
    BundledPrefix,
    can_be_bundled,
)
from libshim.formats.store_entry import LICENCE_FILENAME
from libshim.model.need import Consumer
from libshim.model.plan import Candidate
from libshim.providers.included_files import find_included_files
from libshim.repair.exporting import (
    is_this_machines_runtime,
    list_used_prefixes,
    require_unchanged_in_store,
)
from libshim.repair.target_state import TargetState
from libshim.shims.installed import Shim
from libshim.store import Prefix, entry_containing, prefix_containing


@dataclass
class BundleBuilder:
    """The contents of a bundle, gathered one consumer at a time."""

    target_state: TargetState
    shim: Shim
    sources: dict[str, Path] = field(default_factory=dict)  # Each file to pack, by its SHA-256.
    lacking: list[str] = field(default_factory=list)  # Required names that the target lacks.

    def add_consumer(self, consumer: Consumer) -> BundledConsumer:
        """Add the files that a consumer loads, and return its entry for the manifest."""
        groups = _group_by_package(self._list_libraries(consumer))
        evidence = _record_evidence(consumer)
        packages = tuple(map(self._add_package, groups))
        used = list_used_prefixes(self.shim, consumer.name)
        if prefix := self._find_driver_prefix(consumer):
            used.append((prefix, {}))
        prefixes = tuple(starmap(self._add_prefix, used))
        return BundledConsumer(consumer.name, consumer.title, evidence, packages, prefixes)

    def _find_driver_prefix(self, consumer: Consumer) -> Prefix | None:
        """Return a consumer's forward-compatibility package, if that was downloaded."""
        section = self.shim.find_section(consumer.name)
        if not (section and section.forward_driver):
            return None
        source = section.forward_driver.links[0].source
        return prefix_containing(self.shim.place.from_recorded_path(source))

    def _add_prefix(self, prefix: Prefix, libraries: dict[str, str]) -> BundledPrefix:
        """Add the archives of a prefix's packages, and return its entry."""
        archives = []
        for package in prefix.packages:
            path = prefix.archive_of(package)
            archives.append(self._add_file(path, path.name))
            require_unchanged_in_store(path, archives[-1], entry_containing(path))
        return BundledPrefix(prefix.packages, tuple(archives), libraries)

    def _list_libraries(self, consumer: Consumer) -> list[Candidate]:
        """Return the libraries to bundle for a consumer, sorted by name."""
        by_name = {library.name: library for library in self._system_libraries(consumer)}
        by_name |= {library.name: library for library in self._linked_libraries(consumer)}
        libraries = []
        for name, library in sorted(by_name.items()):
            source = self.shim.place.from_recorded_path(str(library.file))
            is_runtime = is_this_machines_runtime(name, source, self.target_state)
            if self._may_be_bundled(name) and not (is_runtime or prefix_containing(source)):
                libraries.append(library)
        return libraries

    def _system_libraries(self, consumer: Consumer) -> Iterator[Candidate]:
        """Yield what this system provides of a toolkit by itself, since the next one may not.

        A required name that it does not provide is added to `lacking`.
        """
        distributions = self.target_state.target.distributions
        own_folders = {distribution.site_directory for distribution in distributions}
        own_folders.add(consumer.location)
        for name, answer in self.target_state.answers[consumer.name].items():
            library = answer.candidate
            if not library or answer.status != "ok":
                if answer.need.required:
                    self.lacking.append(name)
                continue
            if answer.family.kind == "general":
                continue
            if not any(map(library.file.is_relative_to, own_folders)):
                yield library

    def _linked_libraries(self, consumer: Consumer) -> Iterator[Candidate]:
        """Yield a consumer's links in the shim.

        Each one's `path` is where the bytes are, and its `file` is where they were taken from.
        """
        knowledge = self.target_state.loader.knowledge
        for section, link in self.shim.links():
            if section.consumer != consumer.name:
                continue
            path = self.shim.section_folder(section) / link.path
            yield Candidate(
                name=path.name,
                family=knowledge.family_of(path.name).id,
                path=path,
                file=Path(link.source),
                origin=link.origin,
                package=link.package,
                version=link.version,
                toolkit=link.toolkit,
            )

    def _may_be_bundled(self, name: str) -> bool:
        return can_be_bundled(name, self.target_state.loader.knowledge.can_provide)

    def _add_package(self, libraries: Sequence[Candidate]) -> BundledPackage:
        """Add one package's libraries, its licence and its data files, and return its entry."""
        first = libraries[0]
        bundled_libraries = tuple(map(self._add_library, libraries))
        data_files = self._find_data_files(libraries)
        licence = self._add_licence(first)
        data = tuple(self._add_file(path, name) for name, path in data_files.items())
        origin = _without_folders(first.origin)
        return BundledPackage(first.family, origin, bundled_libraries, first.package, licence, data)

    def _add_library(self, library: Candidate) -> BundledLibrary:
        """Add a library under its file's own name, if a bundle may hold that name."""
        filename = library.file.name if self._may_be_bundled(library.file.name) else library.name
        file = self._add_file(library.path, filename)
        require_unchanged_in_store(library.file, file, entry_containing(library.file))
        return BundledLibrary(library.name, file, library.version, library.toolkit)

    def _find_data_files(self, libraries: Sequence[Candidate]) -> dict[str, Path]:
        """Return the data files that go with some libraries, by their names in the bundle."""
        data_files: dict[str, Path] = {}
        for library in libraries:
            data_files.update(self.target_state.provenance.read_data(library).files)
            family = self.target_state.loader.knowledge.family_of(library.name)
            for name, file in find_included_files(library.file, family).items():
                data_files[f"{family.folder}/{name}"] = file
        return data_files

    def _add_licence(self, library: Candidate) -> BundledFile | None:
        """Add the licence that the store keeps with a library, if there is one."""
        entry = entry_containing(library.file)
        if not entry:
            return None
        licence = entry.directory / LICENCE_FILENAME
        if not licence.is_file():
            return None
        return self._add_file(licence, licence.name)

    def _add_file(self, path: Path, name: str) -> BundledFile:
        file = make_file_record(path, name)
        self.sources[file.sha256] = path
        return file


def _group_by_package(libraries: Sequence[Candidate]) -> list[list[Candidate]]:
    """Group the libraries that are of one family and come from one folder."""
    groups: dict[tuple[str, Path], list[Candidate]] = {}
    for library in libraries:
        groups.setdefault((library.family, library.file.parent), []).append(library)
    return list(groups.values())


def _record_evidence(consumer: Consumer) -> tuple[BundledFile, ...]:
    """Return records of the files that tell this build of a consumer from another."""
    site = consumer.location.parent
    records = []
    for file in consumer.evidence:
        if file.is_relative_to(site) and file.is_file():
            records.append(make_file_record(file, file.relative_to(site).as_posix()))
    return tuple(records)


def _without_folders(origin: str) -> str:
    """Return a text with each absolute path in backticks cut down to its last part."""
    return re.sub(r"`(?:[A-Za-z]:)?[/\\][^`]*?([^`/\\]*)`", r"`\1`", origin)
