"""`lock`: writes down the files of a fix, for `fix --from` to get elsewhere."""

import os
from pathlib import Path

from libshim.commands.export import (
    is_this_machines_runtime,
    require_sound_shim,
    require_unchanged_in_store,
)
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
from libshim.model.pins import LockedPackage, Pin
from libshim.repair.request import Request
from libshim.repair.target_state import TargetState, read_target_state
from libshim.shims.installed import Shim
from libshim.store import entry_containing


def lock(request: Request, output: str) -> tuple[Path, Lock]:
    path = real_path(request.host.absolute_path(output))
    if os.path.lexists(path) and not is_lockfile(path):
        raise InputError(
            "file-in-the-way",
            f"`{path}` exists, and is not a lock of libshim's",
            hint="give `--output` the name of a new file, such as `libshim.lock`.",
        )
    target_state = read_target_state(request)
    shim, options = require_sound_shim(target_state, "lock"), target_state.options_in_effect()
    named = {need.owner for need in options.needs}
    builds = {
        consumer.name: _build(consumer, shim, target_state)
        for consumer in target_state.scan.consumers
        if consumer.name in named or shim.find_section(consumer.name)
    }
    result = Lock(
        FORMAT,
        platform_name(target_state.target.platform),
        dict(sorted(builds.items())),
        features=tuple(sorted(options.features)),
        needs=tuple(sorted(map(format_need, options.needs))),
        aliases=dict(sorted(options.aliases.items())),
    )
    try:
        with atomic_write(path) as file:
            file.write(encode_lock(result))
    except OSError as error:
        hint = "give `--output` a place that you can write to."
        message, cause = f"cannot write `{path}`", error.strerror
        raise LibshimError("write-failed", message, cause=cause, hint=hint) from None
    return path, result


def _build(consumer: Consumer, shim: Shim, target_state: TargetState) -> LockedConsumer:
    """Return a consumer's entry in the lock: a pin for each of its links and data files."""
    pins = {}
    if section := shim.find_section(consumer.name):
        folder = shim.section_folder(section)
        for link in section.links:
            name = Path(link.path).name
            source = shim.place.from_recorded_path(link.source)
            if not is_this_machines_runtime(name, source, target_state):
                pins[name] = _make_pin(folder / link.path, source, link.package)
        for link in section.data:
            source = shim.place.from_recorded_path(link.source)
            entry = entry_containing(source)
            pins[link.path] = _make_pin(
                folder / link.path, source, entry.package if entry else None
            )
    files = dict(sorted(pins.items()))
    if not consumer.distribution:
        return LockedConsumer(files=files)
    return LockedConsumer(consumer.distribution.name, consumer.distribution.version, files)


def _make_pin(path: Path, source: Path, package: Package | None) -> Pin:
    """Return the pin for the file at `path` in a shim, which was taken from `source`."""
    file = make_file_record(path, path.name)
    require_unchanged_in_store(source, file)
    return Pin(file.sha256, file.size, LockedPackage.from_package(package) if package else None)
