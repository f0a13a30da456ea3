"""`lock`: writes down the files of a fix, for `fix --from` to get elsewhere."""

import os
from pathlib import Path

from libshim.commands.export import is_this_machines_runtime, require_as_stored, sound_shim
from libshim.commands.request import Request
from libshim.commands.survey import Survey, take_survey
from libshim.host.disk import replacing
from libshim.host.folders import real
from libshim.model.errors import InputError, LibshimError
from libshim.model.lock import Build, Lock, Pin, Source
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.needs.named import split_need
from libshim.shims.bundles.container import describe
from libshim.shims.installed import Shim
from libshim.shims.lockfile import FORMAT, encode, is_lock


def lock(request: Request, output: str) -> tuple[Path, Lock]:
    path = real(request.host.absolute(output))
    if os.path.lexists(path) and not is_lock(path):
        raise InputError(
            "file-in-the-way",
            f"`{path}` exists, and is not a lock of libshim's",
            hint="give `--output` the name of a new file, such as `libshim.lock`.",
        )
    survey = take_survey(request)
    shim, options = sound_shim(survey, "lock"), survey.options_in_effect()
    named = {split_need(text)[0] for text in options.needs}
    builds = {
        consumer.name: _build(consumer, shim, survey)
        for consumer in survey.census.consumers
        if consumer.name in named or shim.section(consumer.name)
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
        with replacing(path) as file:
            file.write(encode(result))
    except OSError as error:
        hint = "give `--output` a place that you can write to."
        message, cause = f"cannot write `{path}`", error.strerror
        raise LibshimError("write-failed", message, cause=cause, hint=hint) from None
    return path, result


def platform_name(platform: Platform) -> str:
    return f"{platform.system}-{platform.machine}"


def _build(consumer: Consumer, shim: Shim, survey: Survey) -> Build:
    pins = {}
    for section, link in shim.links():
        path, source = shim.folder(section) / link.path, shim.place.resolve(link.source)
        is_its_own = section.consumer == consumer.name
        if is_its_own and not is_this_machines_runtime(path.name, source, survey):
            file = describe(path, path.name)
            require_as_stored(source, file)
            package = Source.of(link.package) if link.package else None
            pins[path.name] = Pin(file.sha256, file.size, package)
    files, installed = dict(sorted(pins.items())), consumer.distribution
    return Build(installed.name, installed.version, files) if installed else Build(files=files)
