"""Written by libshim. Decides what a child program inherits from one package's fix.

A variable such as `MAGIC` is meant for the library that the fix loads, and would break a child that
has its own copy. A folder on `LD_LIBRARY_PATH` is meant for one program. The loader and `getenv`
know no such scope, so each of Python's ways to start a program is wrapped.
"""

import _posixsubprocess
import ctypes
import os
import re
import sys

MYPY = False
if MYPY:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    Environment = dict[str, str]

SEARCH_PATH_VARIABLE = "LD_LIBRARY_PATH"
_FOLDER_FOR_ALL_CODE = "/for/__main__/"  # What is set for that goes before a package's own.


class ChildPolicy:
    """The variables that one package's fix has set, and the children that may have them."""

    def __init__(
        self,
        root: str,
        folder: str,
        programs: "list[str]",
        is_started_by_consumer: "Callable[[], bool]",
    ) -> None:
        self.root = root
        self.folder = folder
        self.programs = programs
        self.is_started_by_consumer = is_started_by_consumer
        self.overlay = ""  # What leads a child's libraries to their data.
        self.original_values = {}  # type: dict[str, str | None]
        self.assigned_values = {}  # type: dict[str, str]

    def set_variable(self, name: str, value: str, prepend: bool) -> None:
        """Set a variable for this process, and never in place of the user's own value."""
        current = os.environ.get(name)
        if current and not prepend and self._is_another_packages_file(current):
            current = None  # A parent's, which came through C code.
        if current is not None and not prepend:
            return
        self._assign(name, value + os.pathsep + current if current else value, current)

    def append_to_variable(self, name: str, folder: str) -> None:
        """Put a folder last in a search path, for this process."""
        current = os.environ.get(name)
        self._assign(name, current + os.pathsep + folder if current else folder, current)

    def _is_another_packages_file(self, value: str) -> bool:
        """Say whether a value is one path, and was set for some package by a fix."""
        is_shared = os.pathsep in value or _FOLDER_FOR_ALL_CODE in value
        return value.startswith(self.root + os.sep) and not is_shared

    def _assign(self, name: str, value: str, original: "str | None") -> None:
        self.original_values.setdefault(name, original)
        os.environ[name] = value
        self.assigned_values[name] = value

    def environment_for(self, words: "Iterable[Any]", inherited: "Environment") -> "Environment":
        """Return the variables of a child that is started with this command line."""
        environment = dict(inherited)
        if self._should_get_libraries(words):
            folders = environment.get(SEARCH_PATH_VARIABLE, "").split(os.pathsep)
            if self.folder not in folders:
                folders = [self.folder, *folders]
                environment[SEARCH_PATH_VARIABLE] = os.pathsep.join(filter(None, folders))
            preloaded = environment.get("LD_PRELOAD", "")
            if self.overlay not in preloaded:
                environment["LD_PRELOAD"] = f"{preloaded} {self.overlay}".strip()
            return environment
        for name in self.assigned_values.keys() & environment.keys():
            value = self._strip_shim_value(name, environment.pop(name))
            if value is not None:
                environment[name] = value
        return environment

    def _strip_shim_value(self, name: str, value: str) -> "str | None":
        """Return a variable's value without what the fix has added, or None to leave it unset."""
        if value == self.assigned_values[name]:
            return self.original_values[name]
        entries = []  # The program has changed it since, and may have kept our part.
        for entry in value.split(os.pathsep):
            if not (entry + os.sep).startswith(self.folder + os.sep):
                entries.append(entry)
        return os.pathsep.join(entries)

    def _should_get_libraries(self, words: "Iterable[Any]") -> bool:
        """Say whether a command line names a program that needs the links, or is the consumer's."""
        line = " ".join(map(os.fsdecode, words))
        for program in self.programs:
            if re.search(r"(?<![\w.+-])" + re.escape(program) + r"(?![\w.+/-])", line):
                return True
        return self.is_started_by_consumer()

    def install(self) -> None:
        """Apply this policy to the programs that Python starts from now on."""
        _wrap_fork_exec(self)
        _wrap_system(self)
        _wrap_exec(self)


def read_process_environment() -> "Environment":
    """Return the variables that a child inherits. `os.environ` misses those that C code set."""
    entries = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    found = []  # type: list[bytes]
    while entries and entries[len(found)]:
        found.append(entries[len(found)])
    return _parse_environment(found)


def _parse_environment(entries: "Iterable[bytes]") -> "Environment":
    """Return the variables in `NAME=VALUE` entries. As for `getenv`, the first of a name counts."""
    environment = {}  # type: Environment
    for entry in entries:
        name, _, value = os.fsdecode(entry).partition("=")
        environment.setdefault(name, value)
    return environment


def _decode_environment(variables: "Mapping[Any, Any] | None") -> "Environment":
    if variables is None:
        return read_process_environment()
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}


def _wrap_fork_exec(policy: ChildPolicy) -> None:
    """Apply a policy to the children of `subprocess`, `asyncio` and `multiprocessing`."""
    original = vars(_posixsubprocess)["fork_exec"]

    def fork_exec(*arguments: "Any") -> "Any":
        """Start a child with the variables that the policy gives it."""
        words = arguments[0]
        entries = arguments[5]
        inherited = read_process_environment() if entries is None else _parse_environment(entries)
        environment = policy.environment_for(words, inherited)
        if environment != inherited:
            entries = [os.fsencode(name + "=" + value) for name, value in environment.items()]
        return original(*arguments[:5], entries, *arguments[6:])

    vars(_posixsubprocess)["fork_exec"] = fork_exec
    subprocess = sys.modules.get("subprocess")
    if getattr(subprocess, "_fork_exec", None) is original:  # From 3.11 it keeps its own reference.
        vars(subprocess)["_fork_exec"] = fork_exec


def _wrap_system(policy: ChildPolicy) -> None:
    """Apply a policy to `os.system`.

    The shell is told to change the variables, since another thread may be reading ours.
    """
    original = os.system

    def system(command: "Any") -> int:
        """Run a command in a shell, with the variables that the policy gives it."""
        import shlex

        inherited = read_process_environment()
        environment = policy.environment_for([command], inherited)
        steps = []
        for name in inherited:
            if name not in environment:
                steps.append("unset " + name)
        for name, value in environment.items():
            if inherited.get(name) != value:
                steps.append("export " + name + "=" + shlex.quote(value))
        return original("; ".join([*steps, os.fsdecode(command)]))

    _replace_in_os("system", system)


def _wrap_exec(policy: ChildPolicy) -> None:
    """Apply a policy to `os.exec*`, `os.spawn*` and `os.posix_spawn*`."""

    def wrap(original: "Any") -> "Any":
        """Return a wrapper for a function that takes a path, a command line and variables."""

        def start(path: "Any", argv: "Any", env: "Any", **keywords: "Any") -> "Any":
            environment = policy.environment_for(argv, _decode_environment(env))
            return original(path, argv, environment, **keywords)

        return start

    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            _replace_in_os(name, wrap(getattr(os, name)))

    def execv(path: "Any", argv: "Any") -> None:
        os.execve(path, argv, read_process_environment())

    _replace_in_os("execv", execv)


def _replace_in_os(name: str, function: "Any") -> None:
    """Install a wrapper under the original's name, which `pool.map(os.system, ...)` pickles."""
    function.__module__ = "os"
    function.__name__ = name
    function.__qualname__ = name
    setattr(os, name, function)
