"""Installs the prefixes that a lock or a bundle names, before anything is planned."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.host.folders import real_path
from libshim.host.hashing import sha256_of_file
from libshim.model.errors import LibshimError, SourceRefused
from libshim.model.package import Download
from libshim.model.pins import LockedPackage, LockedPrefix, Pin
from libshim.model.plan import Rank
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.repair.consent import require_consent
from libshim.repair.pins import PinnedPackageReplaced
from libshim.repair.state import RepairState, SearchStage
from libshim.store import Prefix

if TYPE_CHECKING:
    from libshim.providers.prefix_sources import PrefixSource


def install_pinned_prefixes(state: RepairState) -> None:
    """Put each pinned prefix in the store, and hold the plans to its programs and libraries."""
    pins = state.pins
    if not (pins and pins.prefixes):
        return
    _download_lacking(pins.all_prefixes, state)

    files = {consumer: dict(own) for consumer, own in pins.files.items()}
    folders = []
    installed = []
    for consumer, locked_prefixes in pins.prefixes.items():
        for locked in locked_prefixes:
            prefix = _find_stored(locked, state)
            assert prefix
            installed.append(prefix)
            libraries = _find_libraries(locked, prefix)
            folders.append(SearchFolder(Path(), "libshim's store", explicit_files=libraries))
            # The files name their own folder, so only now are their hashes known.
            for name, file in libraries.items():
                pin = Pin(sha256_of_file(file), file.stat().st_size)
                files.setdefault(consumer, {})[name] = pin
    provider = FolderProvider(Rank.BUNDLE, state.target_state.provenance, lambda: folders)
    state.replace_pins(replace(pins, files=files, providers=(*pins.providers, provider)), installed)


def _download_lacking(locked_prefixes: Sequence[LockedPrefix], state: RepairState) -> None:
    """Install the prefixes that the store lacks, after one consent for them all."""
    lacking = [locked for locked in locked_prefixes if not _find_stored(locked, state)]
    offers = [_find_downloads(locked, state) for locked in lacking]
    if not offers:
        return
    store = state.target_state.store
    downloads: list[Download] = []
    for _, own_downloads in offers:
        downloads += store.without_stored_archives(own_downloads)
    require_consent(downloads, state)
    for source, own_downloads in offers:
        try:
            source.install(own_downloads, store)
        except SourceRefused:
            package = LockedPackage.from_package(own_downloads[0].package)
            raise _unmet_error(package, "a source of it refuses downloads", state) from None
    state.fetched += downloads


def _find_stored(locked: LockedPrefix, state: RepairState) -> Prefix | None:
    prefixes = state.target_state.store.prefixes()
    return next((prefix for prefix in prefixes if prefix.consists_of(locked.packages)), None)


def _find_downloads(
    locked: LockedPrefix, state: RepairState
) -> tuple["PrefixSource", list[Download]]:
    """Return the source that has all of a prefix's packages, with their downloads."""
    if state.search_stage is SearchStage.OFFLINE:
        raise _unmet_error(locked.packages[0], "`--offline` rules out its download", state)
    lacking = locked.packages[0]
    for source in state.prefix_sources:
        if not source.find_release(locked.packages[0]):
            continue
        downloads = {package: source.find_release(package) for package in locked.packages}
        if all(downloads.values()):
            return source, list(filter(None, downloads.values()))
        lacking = next(package for package, download in downloads.items() if not download)
    error = _unmet_error(lacking, "none of your mirrors offers that release", state)
    has_read_all_sources = not state.list_index_warnings()
    if lacking.kind in ("deb", "rpm") and has_read_all_sources:
        raise PinnedPackageReplaced(error, lacking)
    raise error


def _find_libraries(locked: LockedPrefix, prefix: Prefix) -> dict[str, Path]:
    """Return the file behind each library that a consumer takes from a prefix."""
    libraries = {}
    for name, filename in locked.libraries.items():
        if path := prefix.entry.paths_by_name.get(filename):
            libraries[name] = real_path(path)
    return libraries


def _unmet_error(package: LockedPackage, cause: str, state: RepairState) -> LibshimError:
    request = replace(state.target_state.request, lock=None, needs=(), no_lock=True)
    return LibshimError(
        "lock-unmet",
        f"cannot get `{package.filename}`, which the lock names",
        cause=cause,
        hint=f"nothing was changed. Run `{request.as_fix_command()}` to take another.",
    )
