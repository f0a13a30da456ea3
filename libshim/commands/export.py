"""`export`: writes what a fixed target loads into one file, for `fix --from` elsewhere."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from libshim.formats.bundle import is_bundle, make_file_record, write_bundle
from libshim.formats.bundle_manifest import (
    FORMAT,
    BundledConsumer,
    BundledFile,
    BundledLibrary,
    BundledPackage,
    BundleManifest,
    can_be_bundled,
)
from libshim.formats.options import StoredOptions, format_need
from libshim.formats.store_entry import LICENCE_FILENAME
from libshim.host.folders import is_same_file, real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.need import Consumer
from libshim.model.plan import Candidate
from libshim.model.progress import Progress
from libshim.providers.data_files import find_data_files
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state
from libshim.shims.installed import Shim
from libshim.store import entry_containing


@dataclass(frozen=True)
class Export:
    path: Path
    manifest: BundleManifest
    lacking: tuple[str, ...]  # Required names that the target itself does not find.


def export(request: Request, output: str, progress: Progress) -> Export:
    target_state = read_target_state(request)
    path = real_path(request.host.absolute_path(output))
    if os.path.lexists(path) and not is_bundle(path):
        raise InputError(
            "file-in-the-way",
            f"`{path}` exists, and is not a bundle",
            hint="give `--output` the name of a new file, such as `gpu-libraries.zip`.",
        )
    packer = _BundleBuilder(target_state, require_sound_shim(target_state, "export"))
    progress.note("Reading the libraries")
    builds = tuple(build for build in map(packer.build, target_state.scan.consumers) if build.parts)
    if not builds:
        raise LibshimError(
            "no-shim",
            f"the fix of `{target_state.target.path}` has no files to export",
            hint=f"run `{target_state.request.as_fix_command()}` on the other machine instead.",
        )
    saved, platform = target_state.options_in_effect(), target_state.target.platform
    options = StoredOptions(
        features=saved.features,
        needs=tuple(map(format_need, saved.needs)),
        aliases=dict(saved.aliases),
    )
    manifest = BundleManifest(FORMAT, platform.system, platform.machine, options, builds)
    write_bundle(path, manifest, packer.sources, progress)
    return Export(path, manifest, tuple(dict.fromkeys(packer.lacking)))


def require_sound_shim(target_state: TargetState, verb: str) -> Shim:
    target, hint = target_state.target.path, f"run `{target_state.request.as_fix_command()}` first."
    if not target_state.shim:
        raise LibshimError("no-shim", f"`{target}` has no fix to {verb}", hint=hint)
    for problem in target_state.shim.list_problems():
        message = f"the fix of `{target}` is out of date"
        raise LibshimError("stale-shim", message, cause=problem, hint=hint)
    return target_state.shim


@dataclass
class _BundleBuilder:
    target_state: TargetState
    shim: Shim
    sources: dict[str, Path] = field(default_factory=dict)  # By SHA-256.
    lacking: list[str] = field(default_factory=list)

    def build(self, consumer: Consumer) -> BundledConsumer:
        files = {item.name: item for item in (*self._unlinked(consumer), *self._linked(consumer))}
        groups: dict[tuple[str, Path], list[Candidate]] = {}
        for name, found in sorted(files.items()):
            source = self.shim.place.from_recorded_path(str(found.file))
            is_runtime = is_this_machines_runtime(name, source, self.target_state)
            if self._may_be_bundled(name) and not is_runtime:
                groups.setdefault((found.family, found.file.parent), []).append(found)
        site = consumer.location.parent
        evidence = [f for f in consumer.evidence if f.is_relative_to(site) and f.is_file()]
        return BundledConsumer(
            consumer.name,
            consumer.title,
            tuple(make_file_record(file, file.relative_to(site).as_posix()) for file in evidence),
            tuple(self._part(family, members) for (family, _), members in groups.items()),
        )

    def _linked(self, consumer: Consumer) -> Iterator[Candidate]:
        """Its `path` is where the bytes are, and its `file` where they were taken from."""
        for section, link in self.shim.links():
            if section.consumer == consumer.name:
                path = self.shim.section_folder(section) / link.path
                yield Candidate(
                    name=path.name,
                    family=self.target_state.loader.knowledge.family_of(path.name).id,
                    path=path,
                    file=Path(link.source),
                    origin=link.origin,
                    package=link.package,
                    version=link.version,
                    toolkit=link.toolkit,
                )

    def _unlinked(self, consumer: Consumer) -> Iterator[Candidate]:
        """What this system provides of a toolkit by itself. The next may not."""
        target = self.target_state.target
        own = {
            consumer.location,
            *(distribution.site_directory for distribution in target.distributions),
        }
        for name, answer in self.target_state.answers[consumer.name].items():
            found = answer.candidate
            if not found or answer.status != "ok":
                self.lacking += [name] if answer.need.required else []
            elif answer.family.kind != "general" and not any(map(found.file.is_relative_to, own)):
                yield found

    def _may_be_bundled(self, name: str) -> bool:
        return can_be_bundled(name, self.target_state.loader.knowledge.can_provide)

    def _part(self, family: str, members: list[Candidate]) -> BundledPackage:
        libraries = []
        for member in members:
            name = member.file.name if self._may_be_bundled(member.file.name) else member.name
            file = self._file(member.path, name)
            require_unchanged_in_store(member.file, file)
            libraries.append(BundledLibrary(member.name, file, member.version, member.toolkit))
        first, knowledge = members[0], self.target_state.loader.knowledge
        own = (files for m in members for _, files in find_data_files(m.name, m.file, knowledge))
        data = {path: file for files in own for path, file in files.items()}
        entry = entry_containing(first.file)
        licence = (entry.directory if entry else first.file.parent) / LICENCE_FILENAME
        has_licence = entry and licence.is_file()
        return BundledPackage(
            family,
            _without_folders(first.origin),
            tuple(libraries),
            first.package,
            self._file(licence, licence.name) if has_licence else None,
            tuple(self._file(file, path) for path, file in data.items()),
        )

    def _file(self, path: Path, name: str) -> BundledFile:
        file = make_file_record(path, name)
        self.sources[file.sha256] = path
        return file


def is_this_machines_runtime(name: str, source: Path, target_state: TargetState) -> bool:
    """Such as the newer of two C++ runtimes. The next machine has its own two to pick from."""
    if target_state.loader.knowledge.family_of(name).kind != "general":
        return False
    loader = target_state.loader.after_login()
    views = (loader.new_process().find(name), loader.find_system_library(name))
    return any(view and is_same_file(view.binary.path, source) for view in views)


def require_unchanged_in_store(source: Path, file: BundledFile) -> None:
    """A new hash would otherwise vouch for whatever has happened to the file since."""
    entry = entry_containing(source)
    stored = entry.files.get(source.relative_to(entry.directory).as_posix()) if entry else None
    if stored and stored.sha256 not in (None, file.sha256):
        raise LibshimError(
            "broken-file",
            f"`{source}` has changed since it was put in the store",
            hint=f"delete `{source.parent}`, then run `libshim fix` again.",
        )


def _without_folders(origin: str) -> str:
    return re.sub(r"`(?:[A-Za-z]:)?[/\\][^`]*?([^`/\\]*)`", r"`\1`", origin)
