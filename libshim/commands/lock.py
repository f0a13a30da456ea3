"""`lock`: writes down the files of a fix, for `fix --from` to get elsewhere."""

import hashlib
import os
from functools import cache
from itertools import filterfalse
from pathlib import Path

from libshim.formats.bundle import make_file_record
from libshim.formats.lock import (
    FORMAT,
    Lock,
    LockedConsumer,
    encode_lock,
    is_lockfile,
    platform_name,
)
from libshim.formats.options import format_need
from libshim.host.disk import atomic_write
from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.need import Consumer
from libshim.model.package import Package
from libshim.model.pins import LockedPackage, LockedPrefix, Pin
from libshim.providers.data_files import data_need_name
from libshim.repair.exporting import (
    is_this_machines_runtime,
    list_used_prefixes,
    require_sound_shim,
    require_unchanged_in_store,
)
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state
from libshim.shims.installed import Shim
from libshim.store import StoreEntry, entry_containing, prefix_containing
from libshim.store.entries import entry_folder_containing, read_entry


def lock(request: Request, output: str) -> tuple[Path, Lock]:
    """Write a target's fix as a lock, and return its path and its contents.

    Only another lock may be overwritten.
    """
    path = real_path(request.host.absolute_path(output))
    if os.path.lexists(path) and not is_lockfile(path):
        raise InputError(
            "file-in-the-way",
            f"`{path}` exists, and is not a lock of libshim's",
            hint="give `--output` the name of a new file, such as `libshim.lock`.",
        )
    contents = _make_lock(read_target_state(request))
    _write_lock(path, contents)
    return path, contents


def _make_lock(target_state: TargetState) -> Lock:
    """Return a lock of the consumers that were fixed, or that `--need` names."""
    shim = require_sound_shim(target_state, "lock")
    options = target_state.options_in_effect()
    need_owners = {need.owner for need in options.needs}
    consumers = {}
    for consumer in target_state.scan.consumers:
        if consumer.name in need_owners or shim.find_section(consumer.name):
            consumers[consumer.name] = _lock_consumer(consumer, shim, target_state)
    has_prefixes = any(locked.prefixes for locked in consumers.values())
    return Lock(
        FORMAT if has_prefixes else 1,
        platform_name(target_state.target.platform),
        dict(sorted(consumers.items())),
        features=tuple(sorted(options.features)),
        needs=tuple(sorted(map(format_need, options.needs))),
        aliases=dict(sorted(options.aliases.items())),
    )


def _write_lock(path: Path, contents: Lock) -> None:
    """Write a lock whole or not at all, and raise `LibshimError` if that fails."""
    try:
        with atomic_write(path) as file:
            file.write(encode_lock(contents))
    except OSError as error:
        raise LibshimError(
            "write-failed",
            f"cannot write `{path}`",
            cause=error.strerror,
            hint="give `--output` a place that you can write to.",
        ) from None


def _lock_consumer(consumer: Consumer, shim: Shim, target_state: TargetState) -> LockedConsumer:
    """Return a consumer's entry in the lock."""
    files = dict(sorted(_make_pins(consumer, shim, target_state).items()))
    prefixes = []
    for prefix, libraries in list_used_prefixes(shim, consumer.name):
        packages = tuple(map(LockedPackage.from_package, prefix.packages))
        prefixes.append(LockedPrefix(packages, libraries))
    distribution = consumer.distribution
    if not distribution:
        return LockedConsumer(files=files, prefixes=tuple(prefixes))
    return LockedConsumer(distribution.name, distribution.version, files, tuple(prefixes))


def _make_pins(consumer: Consumer, shim: Shim, target_state: TargetState) -> dict[str, Pin]:
    """Return a pin for each of a consumer's links and data files, by name."""
    section = shim.find_section(consumer.name)
    if not section:
        return {}
    folder = shim.section_folder(section)
    pins = {}
    for link in section.links:
        name = Path(link.path).name
        source = shim.place.from_recorded_path(link.source)
        if not (is_this_machines_runtime(name, source, target_state) or prefix_containing(source)):
            pins[name] = _make_pin(
                folder / link.path, source, link.package, entry_containing(source)
            )
    read_entry_once = cache(read_entry)
    for link in section.data:
        source = shim.place.from_recorded_path(link.source)
        entry_folder = entry_folder_containing(source)
        if not entry_folder:  # A link in a package may lead to a file of the machine's own.
            continue
        entry = read_entry_once(entry_folder)
        package = entry.package if entry else None
        if entry and package and package.is_distro_package:
            pins[data_need_name(package.name)] = _make_package_pin(package, entry)
            continue
        files = sorted(source.rglob("*")) if source.is_dir() else [source]
        for file in filterfalse(Path.is_dir, files):
            path = Path(link.path, file.relative_to(source))
            pins[path.as_posix()] = _make_pin(folder / path, file, package, entry)
    return pins


def _make_package_pin(package: Package, entry: StoreEntry) -> Pin:
    """Return one pin for the data of a distribution's package, which may be thousands of files.

    Its release is what counts. dnf does not tell an archive's hash, so the name's stands in.
    """
    sha256 = package.sha256 or hashlib.sha256(str(package).encode()).hexdigest()
    return Pin(sha256, entry.size, LockedPackage.from_package(package))


def _make_pin(path: Path, source: Path, package: Package | None, entry: StoreEntry | None) -> Pin:
    """Return the pin for the file at `path` in a shim, which was taken from `source`."""
    file = make_file_record(path, path.name)
    require_unchanged_in_store(source, file, entry)
    locked_package = LockedPackage.from_package(package) if package else None
    return Pin(file.sha256, file.size, locked_package)
