"""What one watched process has asked its loader for, on whose behalf, and what it got."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from libshim.host.folders import real
from libshim.model.names import stem_of
from libshim.needs.watch_log import Record

# The files that call `dlopen` for whatever Python code uses ctypes.
_CTYPES_FILES = ("_ctypes.", "libffi")
_CFFI_FILE = "_cffi_backend."


@dataclass(eq=False)
class LoadRequest:
    name: str
    asker: str  # Empty if no Python code is known to be behind it.
    position: int  # In the log.
    opening: str = ""  # The file that links it, if it is linked.
    at_start: bool = False  # The program links it, directly or not.
    file: str = ""  # The last that was tried and exists.


@dataclass
class Loads:
    unmet: list[LoadRequest] = field(default_factory=list)
    files: dict[str, LoadRequest] = field(default_factory=dict)  # All that it has loaded.
    _askers: dict[tuple[str, str], str] = field(default_factory=dict)  # By route and thread.
    _searching: LoadRequest | None = None
    _opened: LoadRequest | None = None  # The latest `dlopen`.

    def forked(self) -> "Loads":
        """Return the state that a forked child begins with. The misses stay the parent's."""
        return Loads(files=dict(self.files), _askers=dict(self._askers))

    def add(self, record: Record, position: int, program: str) -> None:
        """Take in a record from the loader, or one that says who is about to call it."""
        if record.event == "asking":
            self._askers[record.route, record.thread] = record.asker
            self._askers[record.route, ""] = record.asker
        elif record.event == "search":
            self._search(record, position, program)
        elif record.event == "tried" and self._searching:
            self._searching.file = record.file
        elif record.event == "loaded" and self._searching:
            self._load(self._searching, record.file)

    def has_loaded_under_another_name(self, request: LoadRequest) -> bool:
        """Say whether the search came to a file that was loaded already. The loader is silent."""
        if not request.file:
            return False
        return real(Path(request.file)) in {real(Path(file)) for file in self.files}

    def _search(self, record: Record, position: int, program: str) -> None:
        request = LoadRequest(record.name, "", position)
        if record.how == "opened":
            request.asker = self._asker_of_dlopen(record)
            self._opened = request
        elif self._opened:
            request.asker = self._opened.asker or self._owner_of(record.requester)
            request.opening = self._opened.file or self._opened.name
        else:
            request.asker = self._owner_of(record.requester)
            request.opening = program
            request.at_start = True
        self._searching = request
        self.unmet.append(request)

    def _load(self, request: LoadRequest, file: str) -> None:
        request.file = file
        self.files[file] = request
        self._searching = None
        self.unmet.remove(request)
        self.unmet = [earlier for earlier in self.unmet if not _stands_in_for(request, earlier)]

    def _asker_of_dlopen(self, record: Record) -> str:
        """Return who is behind a `dlopen`: Python's code, or the owner of the library that calls.

        A note is never withdrawn, so it counts only for the files through which Python loads.
        """
        caller = os.path.basename(record.requester)
        caller_load = self.files.get(record.requester)
        is_interpreter = caller_load is None or caller_load.at_start
        if caller.startswith(_CFFI_FILE):
            return self._noted_asker("cffi", record.thread)
        if is_interpreter or caller.startswith(_CTYPES_FILES):
            return self._noted_asker("python", record.thread)
        return self._owner_of(record.requester)

    def _noted_asker(self, route: str, thread: str) -> str:
        return self._askers.get((route, thread)) or self._askers.get((route, ""), "")

    def _owner_of(self, file: str) -> str:
        """Return whom a file was loaded for. Under `python -I`, only its path can tell."""
        request = self.files.get(file)
        if request and request.asker:
            return request.asker
        match = re.search(r"-packages/(?!_cffi_backend)(\w+)", file)
        if match:
            return match[1]
        return ""


def _stands_in_for(loaded: LoadRequest, unmet: LoadRequest) -> bool:
    """Say whether a load makes up for an earlier miss. Code may try one version after another."""
    name = os.path.basename(loaded.name)
    if unmet.opening:
        return name == unmet.name
    return stem_of(name) == stem_of(unmet.name)
