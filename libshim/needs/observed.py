"""Decides which libraries, programs and files a watched command lacked, and whose each need is."""

import os
import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.loader.graphics import has_own_driver, lacks_nvidia_vendor_file
from libshim.loader.target_loader import Loader
from libshim.model.names import compile_globs, is_dll_of_another_system
from libshim.model.need import Need, helper_program_need, system_file_need
from libshim.model.system_files import SYSTEM_PATH, program_at
from libshim.needs.loads import LoadRequest, LoadTracker
from libshim.needs.package_locations import find_package_locations
from libshim.needs.process_tree import ProcessTree, WatchedProcess
from libshim.needs.program_names import can_provide_program
from libshim.needs.program_searches import ProgramSearches
from libshim.needs.scripts import ANY_COMMAND, ANY_SCRIPT, is_script
from libshim.needs.watch_log import WatchRecord, read_records
from libshim.overlay import overlay_library

_FILE_NAME = {
    "linux": r"\w[\w.+-]{0,150}\.so(\.[\w.]{1,40})?",
    "windows": r"\w[\w.+-]{0,150}\.dll",
}
# A library may look beside its own file, in the store or in a fix.
_COPY_OF_A_TREE = re.compile(r".*/(entries/[^/]+(/root)?|for/[^/]+/data|libraries/data)(?=/)")

_Requests = list[tuple[LoadRequest, WatchedProcess]]  # In the order of asking.


@dataclass(frozen=True)
class MissedLibrary:
    """One library, helper program or file that a watched command asked for and did not get."""

    owner: str  # A package or a script. Empty where the target is a program.
    name: str
    in_child: bool = False  # A program that the owner starts asked for it.
    linked_by: str = field(default="", compare=False)  # The file that links it, if it is linked.
    # What that file would miss next.
    predicted_misses: tuple[str, ...] = field(default=(), compare=False)
    is_fatal: bool = field(default=False, compare=False)  # A program could not start.
    # With `in_child`: the programs from the Python's child down to the one that asked.
    programs: tuple[str, ...] = field(default=(), compare=False)
    by_find_library: bool = field(default=False, compare=False)  # So any version will do.
    step: str = ""  # The module that libshim was importing, if it was libshim's own import.
    is_program: bool = False  # It was looked for on `PATH`.
    is_file: bool = False  # It was looked for at the full path that is its name.
    script: str = field(default="", compare=False)  # With `is_file`: the one that was running.
    is_plugin: bool = field(default=False, compare=False)  # With `is_file`: `dlopen` was given it.
    graphics_api: str = field(default="", compare=False)  # It would give this one a driver.
    is_long_shot: bool = field(default=False, compare=False)  # Unless the output speaks of that.

    @property
    def is_library(self) -> bool:
        return not (self.is_program or self.is_file)

    def as_need(self) -> Need:
        """Return the need that a plan has to meet."""
        if self.is_program:
            return helper_program_need(self.name, self.owner, "observed")
        need = Need(self.name, origin="observed", owner=self.owner)
        if self.is_file:
            need = system_file_need(self.name, self.owner, "observed")
        is_for_all_children = self.in_child and not self.programs
        return replace(need, child_programs=self.programs, is_for_all_children=is_for_all_children)

    def expand_predicted(self) -> list["MissedLibrary"]:
        """Return this miss and each that is predicted to follow it, as misses of their own."""
        names = (self.name, *self.predicted_misses)
        return [replace(self, name=name, predicted_misses=()) for name in names]


def read_misses(log: Path, loader: Loader) -> list[MissedLibrary]:
    """Return the misses that a watched command's log shows: libraries, programs, then files.

    Of each kind, the earliest is first.
    """
    packages = find_package_locations(loader.target, loader.knowledge)
    misses: dict[MissedLibrary, MissedLibrary] = {}
    unmet_requests, searches, absent_files = _replay_log(log, loader)
    for request, process in unmet_requests:
        names = _names_to_provide(request, process, loader)
        if not names:
            continue
        owner, in_child = _find_request_owner(request, process, loader, packages)
        miss = MissedLibrary(
            owner=owner,
            name=names[0],
            in_child=in_child,
            linked_by=request.linked_by,
            predicted_misses=tuple(names[1:]),
            is_fatal=request.is_at_startup,
            by_find_library=request.by_find_library,
            step=request.step,
            graphics_api=request.graphics_api or loader.knowledge.graphics.api_of_driver(names[0]),
            is_long_shot=request.is_long_shot,
        )
        miss = misses.setdefault(miss, miss)
        if in_child:  # Several programs may miss one library.
            programs = dict.fromkeys(miss.programs + process.program_chain())
            misses[miss] = replace(miss, programs=tuple(programs))
    programs_missed = _list_missed_programs(searches, loader, packages)
    failed_opens = [pair for pair in unmet_requests if not pair[0].linked_by]
    plugins = _list_missed_files(failed_opens, loader, packages)
    files = dict.fromkeys([*_list_missed_files(absent_files, loader, packages), *plugins])
    files_missed = [replace(miss, is_plugin=miss in plugins) for miss in files]
    return [*misses.values(), *programs_missed, *files_missed]


def can_be_provided(name: str, loader: Loader) -> bool:
    """Say whether libshim may supply a library under this name.

    It may not if the name is a path, another system's spelling, or the driver's or glibc's.
    """
    is_name = re.fullmatch(_FILE_NAME[loader.target.platform.system], name, re.ASCII | re.I)
    if not is_name or is_dll_of_another_system(name):
        return False
    return loader.knowledge.can_provide(name)


def find_absent_system_path(seen: str, loader: Loader) -> str | None:
    """Return the system path that a command sought, if it is absent and libshim may supply it.

    A path inside the store, or inside a fix, counts as the same path under `/`.
    """
    platform = loader.target.platform
    if platform.system != "linux" or not overlay_library(platform.machine):
        return None
    path = posixpath.normpath(_COPY_OF_A_TREE.sub("", seen, count=1))
    is_ruled_out = compile_globs(loader.knowledge.data.system_files.never_provided).match(path)
    if is_ruled_out or not SYSTEM_PATH.fullmatch(path) or os.path.lexists(path):
        return None
    program = program_at(path)
    return None if program and not can_provide_program(program, loader.knowledge) else path


def _list_missed_programs(
    searches: ProgramSearches, loader: Loader, packages: Mapping[str, Sequence[Path]]
) -> list[MissedLibrary]:
    """Return a miss for each absent program that libshim may supply."""
    misses = []
    for program in searches.iter_absent():
        if not can_provide_program(program.name, loader.knowledge):
            continue
        owner = program.asker if program.asker in packages else program.script
        misses.append(MissedLibrary(owner, program.name, step=program.step, is_program=True))
    return list(dict.fromkeys(misses))


def _list_missed_files(
    absent: _Requests, loader: Loader, packages: Mapping[str, Sequence[Path]]
) -> list[MissedLibrary]:
    """Return a miss for each absent file that libshim may supply."""
    misses = []
    for request, process in absent:
        path = find_absent_system_path(request.name, loader)
        program = program_at(path) if path else None
        if not path or (program and shutil.which(program, path=loader.variables.get("PATH"))):
            continue
        owner, in_child = _find_request_owner(request, process, loader, packages)
        miss = MissedLibrary(
            owner=owner,
            name=path,
            in_child=in_child,
            programs=process.program_chain() if in_child else (),
            step=request.step,
            is_file=True,
            script=_find_running_script(process, request),
        )
        misses.append(miss)
    return list(dict.fromkeys(misses))


def _replay_log(log: Path, loader: Loader) -> tuple[_Requests, ProgramSearches, _Requests]:
    """Return the loads that were never met, the searches of `PATH`, and the absent files."""
    absent_files = []
    tree = ProcessTree()
    searches = ProgramSearches()
    lacking: set[WatchedProcess] = set()
    processes: dict[WatchedProcess, None] = {}
    step = ""
    for position, record in enumerate(read_records(log)):
        process = tree.add(record)
        if record.event == "loaded":
            processes[process] = None
        searches.add(record, process.script or ANY_SCRIPT, step)
        if record.event == "importing":
            step = record.name
        elif record.event == "absent":
            absent_files.append((LoadRequest(record.file, "", position, step=step), process))
        elif record.event in ("unfound", "failed"):
            process.loads.unmet.append(_request_from_python(record, position, loader))
        else:
            process.loads.add(record, position, process.program)
        for request in process.loads.unmet[-1:]:
            if request.log_position == position:
                request.step = step
        if process.loads.unmet:
            lacking.add(process)
        else:
            lacking.discard(process)

    unmet = []
    for process in lacking:
        for request in process.loads.unmet:
            if not process.loads.has_loaded_under_another_name(request):
                unmet.append((request, process))
    for process in processes:
        unmet += [(request, process) for request in _list_absent_drivers(process.loads, loader)]
    return sorted(unmet, key=lambda pair: pair[0].log_position), searches, absent_files


def _list_absent_drivers(loads: LoadTracker, loader: Loader) -> list[LoadRequest]:
    """Return a request for each dispatcher that a process has asked for, and that found no driver.

    With no vendor file, a dispatcher asks the loader for nothing. Where NVIDIA's driver is here,
    the request is for the dispatcher, since a fix for that brings the vendor file.
    """
    loaded = {os.path.basename(file) for file in loads.loaded_files}
    requests = []
    for api in loader.knowledge.graphics.api:
        if not api.variable or loaded & {api.software_driver, api.nvidia_driver}:
            continue
        for file, request in loads.loaded_files.items():
            if not api.is_dispatcher(os.path.basename(file)):
                continue
            if lacks_nvidia_vendor_file(api, loader):
                name = api.dispatcher
            elif has_own_driver(api, loader) or loader.find_system_library(api.software_driver):
                continue
            else:
                name = api.software_driver
            absent = LoadRequest(name, request.asker, request.log_position, step=request.step)
            absent.graphics_api = api.name
            absent.is_long_shot = bool(request.linked_by)
            requests.append(absent)
    return requests


def _request_from_python(record: WatchRecord, position: int, loader: Loader) -> LoadRequest:
    """Return the request behind a failure that only Python has seen."""
    if loader.target.platform.system != "windows":
        word = record.name.removesuffix(".so")  # `find_library` takes `z.so` for `z`.
        return LoadRequest(f"lib{word}.so", record.asker, position, by_find_library=True)
    if os.path.isfile(record.name):  # Windows does not say which of its needs it missed.
        return LoadRequest("", record.asker, position, linked_by=record.name)
    stem = re.sub(r"(?i)\.dll$", "", record.name)
    return LoadRequest(f"{stem}.dll", record.asker, position)


def _names_to_provide(request: LoadRequest, process: WatchedProcess, loader: Loader) -> list[str]:
    """Return a request's name and the misses that would follow it, if libshim may supply them."""
    system = loader.target.platform.system
    if not request.linked_by and loader.knowledge.is_other_systems_library(request.name, system):
        return []
    names = dict.fromkeys([request.name, *_predict_misses(request, process, loader)])
    return [name for name in names if can_be_provided(name, loader)]


def _predict_misses(request: LoadRequest, process: WatchedProcess, loader: Loader) -> list[str]:
    """Return all that the file being opened lacks. The real loader stops at the first."""
    if not request.linked_by:
        return []
    path = Path(os.path.abspath(request.linked_by))
    if request.is_at_startup:
        load = loader.start_child(path)
    else:
        load = loader.new_process().import_module(path)
    loaded = set(map(os.path.basename, process.loads.loaded_files))
    names = []
    for lookup in load.lookups[1:]:
        if not lookup.found and lookup.name not in loaded:
            names.append(lookup.name)
    return names


def _find_request_owner(
    request: LoadRequest,
    process: WatchedProcess,
    loader: Loader,
    packages: Mapping[str, Sequence[Path]],
) -> tuple[str, bool]:
    """Return whose need a request is, and whether a program that the owner starts has made it."""
    if not loader.target.interpreter:
        return "", False
    script = _find_running_script(process, request)
    if script:
        if is_script(request.asker) or request.asker in packages:
            return request.asker, False
        return script, False
    starter = process.find_starter()
    if is_script(starter) and starter != ANY_COMMAND:  # C code may have started it.
        starter = _find_package_holding(process.program, packages) or starter
    if is_script(starter) or starter in packages:
        return starter, starter != ANY_COMMAND
    return ANY_SCRIPT, True


def _find_package_holding(program: str, packages: Mapping[str, Sequence[Path]]) -> str:
    """Return the package in whose folder a program lies, or nothing."""
    parents = set(Path(program).parents)
    for name, locations in packages.items():
        if parents.intersection(locations):
            return name
    return ""


def _find_running_script(process: WatchedProcess, request: LoadRequest) -> str:
    """Return the script that the target's Python was running, or nothing in any other program."""
    if process.script is not None:
        return process.script
    # `python -I` does not start the watcher.
    if os.path.basename(process.program).startswith("python") and not request.is_at_startup:
        return ANY_SCRIPT
    return ""
