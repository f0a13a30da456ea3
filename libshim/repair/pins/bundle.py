"""Turns a bundle into pins, and offers its files from the store."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from libshim.formats.bundle import Bundle, make_file_record
from libshim.formats.bundle_manifest import BundledPackage, BundledPrefix
from libshim.formats.options import decode_options
from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.package import Package
from libshim.model.pins import LockedPackage, LockedPrefix, Pin
from libshim.model.plan import ConsumerPlan, Rank
from libshim.model.progress import Progress
from libshim.model.report import ARCHIVE_ORIGIN, PlannedLink
from libshim.providers.data_files import data_need_name
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.repair.pins import PinSet
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState
from libshim.resolve.pins import NOT_PINNED
from libshim.store import StreamedFile


def add_bundle_options(request: Request, bundle: Bundle) -> Request:
    """Return a request with the flags that the bundled fix was given."""
    options = decode_options(bundle.manifest.options)
    needs = [replace(need, is_evident=False) for need in options.needs]  # They are given anew.
    return replace(
        request,
        features=(*options.features, *request.features),
        needs=(*needs, *request.needs),
        aliases=options.aliases,
    )


def require_bundle_fits(bundle: Bundle, target_state: TargetState) -> None:
    """Raise `InputError` if a bundle was made for other packages or another platform."""
    if mismatch := _describe_mismatch(bundle, target_state):
        raise InputError(
            "wrong-bundle",
            f"the bundle `{bundle.path}` does not fit `{target_state.target.path}`",
            cause=mismatch,
            hint="export one from an environment with the same packages, or run "
            f"`{target_state.request.as_fix_command()}` without `--from`.",
        )


def list_bundled_links(bundle: Bundle) -> tuple[PlannedLink, ...]:
    """Return the links that a bundle would bring, for a dry run."""
    links = []
    for build in bundle.manifest.builds:
        for package in build.parts:
            for library in package.libraries:
                wanted_by = (build.consumer,)
                links.append(
                    PlannedLink(library.name, str(bundle.path), ARCHIVE_ORIGIN, None, wanted_by)
                )
    return tuple(links)


def pins_from_bundle(bundle: Bundle, target_state: TargetState, progress: Progress) -> PinSet:
    """Put a bundle's files in the store, and return the pins that make a fix use them."""
    origin = f"the bundle `{bundle.path.name}`"
    pins: dict[str, dict[str, Pin]] = {}
    folders = []
    prefixes: dict[str, list[LockedPrefix]] = {}
    for build in bundle.manifest.builds:
        for prefix in build.prefixes:
            locked = _install_prefix(prefix, bundle, target_state, progress)
            prefixes.setdefault(build.consumer, []).append(locked)
        own_pins = pins.setdefault(build.consumer, {})
        libraries: dict[str, Path] = {}
        for package in build.parts:
            libraries |= _store_package(package, bundle, target_state, progress)
            for library in package.libraries:
                own_pins[library.name] = Pin(library.file.sha256, library.file.size)
            for file in package.data:
                own_pins[data_need_name(file.name)] = Pin(file.sha256, file.size)
        folders.append(SearchFolder(Path(), origin, explicit_files=libraries))
    return PinSet(
        files=pins,
        explain_unmet=partial(_bundle_unusable_error, bundle.path),
        offline_hint=f"`{target_state.request.as_fix_command()}` downloads it.",
        providers=[FolderProvider(Rank.BUNDLE, target_state.provenance, lambda: folders)],
        prefixes=prefixes,
    )


def _describe_mismatch(bundle: Bundle, target_state: TargetState) -> str | None:
    """Return how a target differs from the one that a bundle was made for, if it does."""
    manifest = bundle.manifest
    platform = target_state.target.platform
    if (manifest.system, manifest.machine) != (platform.system, platform.machine):
        theirs = f"{manifest.system.title()} on {manifest.machine}"
        ours = f"{platform.system.title()} on {platform.machine}"
        return f"it is for {theirs}, and this is {ours}"
    consumers = {consumer.name: consumer for consumer in target_state.scan.consumers}
    for build in manifest.builds:
        consumer = consumers.get(build.consumer)
        if not consumer or consumer.title != build.title:
            here = consumer.title if consumer else f"no `{build.consumer}`"
            return f"it is for {build.title}, and here is {here}"
        for file in build.evidence:
            path = consumer.location.parent / file.name
            if not os.path.isfile(path) or make_file_record(path, file.name) != file:
                return f"it is for another build of {build.title}"
    return None


def _store_package(
    package: BundledPackage, bundle: Bundle, target_state: TargetState, progress: Progress
) -> dict[str, Path]:
    """Copy one package into the store, and return each library's file by the name asked for."""
    files = [library.file for library in package.libraries]
    streams = []
    for file in dict.fromkeys([*files, *package.data]):
        streams.append(StreamedFile(file.name, file.size, file.sha256, bundle.read_chunks(file)))
    licence = b"".join(bundle.read_chunks(package.licence)) if package.licence else b""
    entry = target_state.store.add_streamed_files(
        package.family, streams, package.package, licence, progress
    )
    paths = {}
    for library in package.libraries:
        path = real_path(entry.paths_by_name[library.file.name])
        target_state.provenance.register_release(
            path, package.package, library.version, library.toolkit
        )
        paths[library.name] = path
    return paths


def _install_prefix(
    prefix: BundledPrefix, bundle: Bundle, target_state: TargetState, progress: Progress
) -> LockedPrefix:
    """Install a prefix from the bundle's archives, and return its pin."""
    archives = dict(zip(prefix.packages, prefix.archives, strict=True))

    def write_archives(paths: Mapping[Package, Path]) -> None:
        for package, path in paths.items():
            with path.open("wb") as file:
                file.writelines(bundle.read_chunks(archives[package]))

    setup_commands = target_state.loader.knowledge.list_setup_commands()
    target_state.store.install_prefix(prefix.packages, write_archives, progress, setup_commands)
    return LockedPrefix(tuple(map(LockedPackage.from_package, prefix.packages)), prefix.libraries)


def _bundle_unusable_error(
    path: Path, consumer_plan: ConsumerPlan, lacking: Sequence[str]
) -> LibshimError:
    """Return the error that says why one of a bundle's own files was refused."""
    causes = []
    for name in lacking:
        for candidate in consumer_plan.considered_candidates[name]:
            if candidate.objection and candidate.objection != NOT_PINNED:
                causes.append(f"`{name}` {candidate.objection.text}")
    return LibshimError(
        "wrong-bundle",
        f"the bundle `{path}` cannot be used here",
        cause=causes[0] if causes else f"`{lacking[0]}` cannot be used",
        hint="the environment is as it was. Export a bundle on a machine like this one, "
        "or run `libshim fix` without `--from`.",
    )
