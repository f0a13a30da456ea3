"""The processes of a watched command, and who started each."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from libshim.needs.loads import LoadTracker
from libshim.needs.scripts import ANY_COMMAND
from libshim.needs.watch_log import WatchRecord

_SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"})
_LAUNCHERS = _SHELLS | {
    "busybox",
    "chrt",
    "env",
    "flock",
    "ionice",
    "nice",
    "nohup",
    "numactl",
    "setsid",
    "stdbuf",
    "taskset",
    "time",
    "timeout",
    "xargs",
}


@dataclass(eq=False)
class WatchedProcess:
    """One run of one program. An exec begins a new one, whose parent is the one that it ends."""

    exec_pid: str = ""  # Its pid at exec.
    parent: "WatchedProcess | None" = None
    branch_pid: str = ""  # The pid of the parent's direct child that it is, or descends from.
    program: str = ""  # Its file. Empty if the loader is not audited.
    name: str = ""  # As it was invoked, so a script has its own and not its interpreter's.
    script: str | None = None  # Empty in a Python that is not the target's. None if unknown.
    child_starters: dict[str, str] = field(default_factory=dict)  # Who started each child, by pid.
    next_starter: str = ""  # Who was last about to start a child whose pid it would not learn.
    starter: str = ""  # That of its parent, when it began.
    loads: LoadTracker = field(default_factory=LoadTracker)

    def find_starter(self) -> str:
        """Return the package or script that started this process, directly or through others."""
        for process in self._iter_lineage():
            python = process.parent
            if python and python.script:
                return python.child_starters.get(
                    process.branch_pid, process.starter or python.script
                )
        return ANY_COMMAND

    def program_chain(self) -> tuple[str, ...]:
        """Return the names from the Python's child down to this one, without launchers above it."""
        names = []
        for process in self._iter_lineage():
            if process is self or process.name not in _LAUNCHERS:
                names.append(process.name)
        return tuple(dict.fromkeys(filter(None, reversed(names))))

    def _iter_lineage(self) -> Iterator["WatchedProcess"]:
        """Yield this process and its ancestors, stopping below one that is the target's Python."""
        process = self
        yield process
        while process.parent and not process.parent.script:
            process = process.parent
            yield process


class ProcessTree:
    """The processes that a log has shown so far, built up one record at a time."""

    def __init__(self) -> None:
        self._by_pid: dict[str, WatchedProcess] = {}
        self._latest_forker: WatchedProcess | None = None  # The shell or Python that started last.

    def add(self, record: WatchRecord) -> WatchedProcess:
        """Take in what a record says of the tree, and return the process that wrote it."""
        if record.event == "start":
            return self._add_process(record)
        process = self._find_writer(record)
        if record.event == "python":
            process.script = record.script
            self._latest_forker = process
        elif record.event == "started":
            process.child_starters[record.child] = record.asker
        elif record.event == "starting":
            process.next_starter = record.asker
        return process

    def _add_process(self, record: WatchRecord) -> WatchedProcess:
        """Add the process that a `start` record announces, and return it."""
        parent, branch_pid = self._find_parent(record)
        process = WatchedProcess(
            exec_pid=record.pid,
            parent=parent,
            branch_pid=branch_pid,
            program=record.program or record.invoked,
            name=os.path.basename(record.invoked),
        )
        if parent:
            process.starter = parent.next_starter
            parent.next_starter = ""
        self._by_pid[record.pid] = process
        if process.name in _SHELLS:
            self._latest_forker = process
        return process

    def _find_parent(self, start: WatchRecord) -> tuple[WatchedProcess | None, str]:
        """Return the nearest known ancestor, and the pid of its child on the way down."""
        ancestor = None
        branch_pid = start.pid
        for pid in start.ancestors.split():
            ancestor = self._by_pid.get(pid)
            if ancestor:
                break
            branch_pid = pid

        earlier = self._by_pid.get(start.pid)
        if earlier and not _is_pid_reused(earlier, ancestor):
            return earlier, start.pid
        if ancestor:
            return ancestor, branch_pid
        # Its parent has already ended, as with `app &` in a shell's last line.
        return self._latest_forker, start.pid

    def _find_writer(self, record: WatchRecord) -> WatchedProcess:
        """Return the process that wrote a record. A fork, or one with no `start`, is added."""
        process = self._by_pid.get(record.pid)
        if process and process.exec_pid == record.origin:
            return process
        original = self._by_pid.get(record.origin)
        if original:
            # A fork. It shares `child_starters`, since its children may be traced to either.
            loads = original.loads.copy_for_fork()
            process = replace(original, exec_pid=record.origin, loads=loads)
        else:
            process = WatchedProcess(exec_pid=record.origin)
        self._by_pid[record.pid] = process
        return process


def _is_pid_reused(earlier: WatchedProcess, ancestor: WatchedProcess | None) -> bool:
    """Say whether a start under an earlier process's pid is a new process, and not an exec.

    After an exec, a process has no ancestor that it lacked before.
    """
    if ancestor is None:
        return False
    process: WatchedProcess | None = earlier
    while process:
        if process.exec_pid == ancestor.exec_pid:
            return False
        process = process.parent
    return True
