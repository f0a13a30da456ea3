"""Notices a library that loads, and will then look for files that this machine lacks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from libshim.diagnosis.hints import HintBuilder
from libshim.loader.graphics import lacks_nvidia_vendor_file
from libshim.loader.need_result import NeedResult
from libshim.loader.target_loader import Loader
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.needs.drawing import list_graphics_apis_in_use
from libshim.providers.data_files import list_absent_folders
from libshim.shims.installed import Shim
from libshim.store import entry_containing


def printed_data_findings(printed_paths: Sequence[str]) -> list[Finding]:
    """Return an error if a failed command's output complains of a system's file that is absent."""
    paths = [path for path in printed_paths if not re.search(r"\.so(\.|$)", path)]
    if not paths:
        return []
    message = f"The command looked for {format_name_list(paths, most=3)} in vain."
    hint = "tell it where a copy is, or ask an administrator for the package that has it."
    return [Finding("missing-data", "error", message, hint, tuple(paths))]


def absent_data_findings(
    answers: Mapping[str, NeedResult], generation: Path, loader: Loader, hints: HintBuilder
) -> Iterator[Finding]:
    """Yield a warning for each library that a fix gives a consumer to open, without its data.

    Many libraries name a folder that they can do without, so it is no error.
    """
    consumer = hints.consumer
    for need in consumer.needs:
        answer = answers.get(need.name)
        if not (answer and answer.place and answer.file and answer.status == "ok"):
            continue
        if need.kind != "library" or not answer.place.path.is_relative_to(generation):
            continue
        folders = list_absent_folders(need.name, answer.file, loader)
        if not folders:
            continue
        message = (
            f"{consumer.title} loads `{need.name}`, but may fail when it uses it: that looks for "
            f"its files in {format_name_list(folders, most=3)}, which this machine lacks."
        )
        hint = "ask an administrator to install its package, or tell it where those files are."
        entry = entry_containing(answer.file)
        if entry and entry.was_stored_without_data:
            hint = f"`{hints.fix_command}` fetches its package again, with those files."
        yield Finding("missing-data", "warning", message, hint, (need.name,))


def vendor_file_findings(
    shim: Shim | None, loader: Loader, hints: HintBuilder
) -> Iterator[Finding]:
    """Yield a warning for each way to draw that would not find NVIDIA's driver, which is here."""
    consumer = hints.consumer
    section = shim.find_section(consumer.name) if shim else None
    provided = {(each.name, each.system_library) for each in section.variables} if section else ()
    for api in list_graphics_apis_in_use(consumer, loader):
        is_provided = (api.variable, api.nvidia_driver) in provided
        if not is_provided and lacks_nvidia_vendor_file(api, loader):
            message = (
                f"{consumer.title} cannot draw on the GPU with {api.name}: no vendor file names "
                f"`{api.nvidia_driver}`."
            )
            hint = f"`{hints.fix_command}` repairs this without root."
            yield Finding("missing-data", "warning", message, hint, (api.nvidia_driver,))
