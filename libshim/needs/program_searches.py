"""The programs that a watched command's Python code looked for on `PATH`, and did not find."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

from libshim.needs.command_lines import list_sought_programs
from libshim.needs.program_names import without_exe_suffix
from libshim.needs.watch_log import WatchRecord


@dataclass(frozen=True)
class _Search:
    """One `seeking` record, and where in the command it was written."""

    line: str
    path: str
    asker: str
    script: str
    step: str


@dataclass(frozen=True)
class AbsentProgram:
    """A program that was not found."""

    name: str
    asker: str
    script: str  # What the Python that asked was running.
    step: str  # The module that libshim's importer was at.


@dataclass
class ProgramSearches:
    """The searches of all of a command's processes, built up one record at a time."""

    _searches: dict[_Search, None] = field(default_factory=dict)
    _started: set[str] = field(default_factory=set)

    def add(self, record: WatchRecord, script: str, step: str) -> None:
        """Take in a record that shows a program being looked for, or starting."""
        if record.event == "seeking":
            self._searches[_Search(record.line, record.path, record.asker, script, step)] = None
        elif record.event == "start":
            self._started.add(os.path.basename(record.invoked))

    def iter_absent(self) -> Iterator[AbsentProgram]:
        """Yield the programs that are not where they were looked for, the earliest first.

        One that has run was there, though perhaps in a folder that is gone by now.
        """
        for search in self._searches:
            for name in map(without_exe_suffix, list_sought_programs(search.line)):
                if name not in self._started and not shutil.which(name, path=search.path):
                    yield AbsentProgram(name, search.asker, search.script, search.step)
