"""What one watched process has asked its loader for, on whose behalf, and what it got."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import real_path
from libshim.model.names import library_stem
from libshim.needs.watch_log import WatchRecord

# The files that call `dlopen` for whatever Python code uses ctypes.
_CTYPES_FILES = ("_ctypes.", "libffi")
_CFFI_FILE = "_cffi_backend."


@dataclass(eq=False)
class LoadRequest:
    """One search of the loader for one name."""

    name: str
    asker: str  # Empty if no Python code is known to be behind it.
    log_position: int
    linked_by: str = ""  # The file that links it, if it is linked.
    is_at_startup: bool = False  # The program links it, directly or not.
    by_find_library: bool = False  # It never reached the loader.
    step: str = ""  # The module that libshim's importer was at.
    graphics_api: str = ""  # It is no real search, but what this API would need to find a driver.
    is_long_shot: bool = False  # That API's dispatcher was only linked, and may never be called.
    file: str = ""  # The last that was tried and exists.


@dataclass
class LoadTracker:
    """The requests of one process, built up one record at a time."""

    unmet: list[LoadRequest] = field(default_factory=list)
    loaded_files: dict[str, LoadRequest] = field(default_factory=dict)  # All that it has loaded.
    _askers: dict[tuple[str, str], str] = field(default_factory=dict)  # By route and thread.
    _current_search: LoadRequest | None = None
    _last_dlopen: LoadRequest | None = None

    def copy_for_fork(self) -> "LoadTracker":
        """Return the state that a forked child begins with. The misses stay the parent's."""
        return LoadTracker(loaded_files=dict(self.loaded_files), _askers=dict(self._askers))

    def add(self, record: WatchRecord, position: int, program: str) -> None:
        """Take in a record from the loader, or one that says who is about to call it."""
        if record.event == "asking":
            self._askers[record.route, record.thread] = record.asker
            self._askers[record.route, ""] = record.asker
        elif record.event == "search":
            self._record_search(record, position, program)
        elif record.event == "tried" and self._current_search:
            self._current_search.file = record.file
        elif record.event == "loaded" and self._current_search:
            self._record_load(self._current_search, record.file)

    def has_loaded_under_another_name(self, request: LoadRequest) -> bool:
        """Say whether a search came to a file that was loaded already.

        The loader reports no load in that case.
        """
        if not request.file:
            return False
        loaded = {real_path(Path(file)) for file in self.loaded_files}
        return real_path(Path(request.file)) in loaded

    def _record_search(self, record: WatchRecord, position: int, program: str) -> None:
        """Begin a request, which counts as unmet until its file is loaded."""
        request = LoadRequest(record.name, "", position)
        if record.how == "opened":
            request.asker = self._find_dlopen_asker(record)
            self._last_dlopen = request
        elif self._last_dlopen:
            request.asker = self._last_dlopen.asker or self._find_file_owner(record.requester)
            request.linked_by = self._last_dlopen.file or self._last_dlopen.name
        else:
            request.asker = self._find_file_owner(record.requester)
            request.linked_by = program
            request.is_at_startup = True
        self._current_search = request
        self.unmet.append(request)

    def _record_load(self, request: LoadRequest, file: str) -> None:
        """Mark a request as met, and with it the earlier misses that it makes up for."""
        request.file = file
        self.loaded_files[file] = request
        self._current_search = None
        self.unmet.remove(request)
        self.unmet = [earlier for earlier in self.unmet if not _is_substitute_for(request, earlier)]

    def _find_dlopen_asker(self, record: WatchRecord) -> str:
        """Return who is behind a `dlopen`: Python's code, or the owner of the library that calls.

        An `asking` record is never withdrawn, so it counts only for the files through which Python
        loads.
        """
        caller = os.path.basename(record.requester)
        caller_load = self.loaded_files.get(record.requester)
        is_interpreter = caller_load is None or caller_load.is_at_startup
        if caller.startswith(_CFFI_FILE):
            return self._get_recorded_asker("cffi", record.thread)
        if is_interpreter or caller.startswith(_CTYPES_FILES):
            return self._get_recorded_asker("python", record.thread)
        return self._find_file_owner(record.requester)

    def _get_recorded_asker(self, route: str, thread: str) -> str:
        return self._askers.get((route, thread)) or self._askers.get((route, ""), "")

    def _find_file_owner(self, file: str) -> str:
        """Return whom a file was loaded for. Under `python -I`, only its path can tell."""
        request = self.loaded_files.get(file)
        if request and request.asker:
            return request.asker
        match = re.search(r"-packages/(?!_cffi_backend)(\w+)", file)
        if match:
            return match[1]
        return ""


def _is_substitute_for(loaded: LoadRequest, unmet: LoadRequest) -> bool:
    """Say whether a load makes up for an earlier miss. Code may try one version after another."""
    name = os.path.basename(loaded.name)
    if unmet.linked_by:
        return name == unmet.name
    return library_stem(name) == library_stem(unmet.name)
