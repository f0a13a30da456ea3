"""`lock`: writes down the files of a fix, for `fix --from` to get elsewhere."""

import os
from pathlib import Path

from libshim.commands.export import (
    is_this_machines_runtime,
    require_sound_shim,
    require_unchanged_in_store,
)
from libshim.commands.request import Request
from libshim.commands.survey import TargetState, read_target_state
from libshim.host.disk import atomic_write
from libshim.host.folders import real_path
from libshim.model.errors import InputError, LibshimError
from libshim.model.lock import Lock, LockedConsumer, LockedPackage, Pin
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.needs.named import split_need
from libshim.shims.bundles.container import make_file_record
from libshim.shims.installed import Shim
from libshim.shims.lockfile import FORMAT, encode_lock, is_lockfile


def lock(request: Request, output: str) -> tuple[Path, Lock]:
    path = real_path(request.host.absolute_path(output))
    if os.path.lexists(path) and not is_lockfile(path):
        raise InputError(
            "file-in-the-way",
            f"`{path}` exists, and is not a lock of libshim's",
            hint="give `--output` the name of a new file, such as `libshim.lock`.",
        )
    survey = read_target_state(request)
    shim, options = require_sound_shim(survey, "lock"), survey.options_in_effect()
    named = {split_need(text)[0] for text in options.needs}
    builds = {
        consumer.name: _build(consumer, shim, survey)
        for consumer in survey.census.consumers
        if consumer.name in named or shim.find_section(consumer.name)
    }
    result = Lock(
        FORMAT,
        platform_name(survey.target.platform),
        dict(sorted(builds.items())),
        features=tuple(sorted(options.features)),
        needs=tuple(sorted(options.needs)),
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


def platform_name(platform: Platform) -> str:
    return f"{platform.system}-{platform.machine}"


def _build(consumer: Consumer, shim: Shim, survey: TargetState) -> LockedConsumer:
    pins = {}
    for section, link in shim.links():
        path, source = (
            shim.section_folder(section) / link.path,
            shim.place.from_recorded_path(link.source),
        )
        is_its_own = section.consumer == consumer.name
        if is_its_own and not is_this_machines_runtime(path.name, source, survey):
            file = make_file_record(path, path.name)
            require_unchanged_in_store(source, file)
            package = LockedPackage.from_package(link.package) if link.package else None
            pins[path.name] = Pin(file.sha256, file.size, package)
    files, installed = dict(sorted(pins.items())), consumer.distribution
    return (
        LockedConsumer(installed.name, installed.version, files)
        if installed
        else LockedConsumer(files=files)
    )
