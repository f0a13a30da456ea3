"""The installs that `MODULEPATH` describes. Module files are scanned for paths, and never run."""

import heapq
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from libshim.host import Host
from libshim.host.folders import list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.model.versions import Version, parse_version

MAX_SECONDS = 3
MAX_PATHS = 20_000
LIMIT_REACHED_MESSAGE = (
    f"the reading of `MODULEPATH` stopped after {MAX_SECONDS} s or {MAX_PATHS:,} names"
)
_MAX_DEPTH = 4  # `libraries/vendor/toolkit/10.1`
_MAX_FILE_BYTES = 64 << 10
_MAX_LINE_LENGTH = 4096

# In a hierarchy, these add the folders that hold the other modules.
_COMPILER_MODULE = re.compile(r"(^|/)gcc(core)?/", re.IGNORECASE)
_COMMENT_OR_HELP_TEXT = re.compile(
    r"\[(=*)\[.*?(?:\]\1\]|\Z)|(?:#|-- |^\s*--)[^\n]*", re.DOTALL | re.MULTILINE
)
_MODULE_PATH_LINE = re.compile(r"MODULEPATH|module\s+use")
_SCRATCH_FOLDER_LINE = re.compile(r"[^/]*(cache|te?mp_?dir|scratch)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""\s*set\s+(\w+)\s+["{]?([^\s"};\[]+)""")
_VARIABLE = re.compile(r"""(?:\$(?:::)?env|os\.getenv)\(["']?(\w+)["']?\)|\$(\w+|\{\w+\})""")
_PATH_JOIN_SEPARATOR = re.compile(r'"\s*,\s*"(?=\w)')  # Of `pathJoin("/apps", "toolkit")`.
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./)}\]])/[^\s"'(){}\[\]:;,]+""")


@dataclass(frozen=True)
class ModuleScan:
    """The folders that a site's module files mention."""

    folders: dict[str, list[Path]]  # By module, the newest first.
    hit_limit: bool  # Of time or names, so that some modules were not read.


def scan_modules(wanted: re.Pattern[str], host: Host) -> ModuleScan:
    """Return the folders that are mentioned by the modules whose names match `wanted`."""
    walker = _ModuleTreeWalker(wanted)
    for root in host.paths_in_variable("MODULEPATH"):
        walker.add_root(root)

    mentioned: dict[str, list[Path]] = {}
    for module, file in walker.iterate_module_files():
        for line in _read_expanded_lines(file, module, host):
            for folder in _install_folders_in_line(line, module):
                if _MODULE_PATH_LINE.search(line):
                    walker.add_root(folder)
                elif wanted.search(module):
                    mentioned.setdefault(module, []).append(folder)

    folders = {}
    for module in sorted(mentioned, key=_module_version, reverse=True):
        folders[module] = list(dict.fromkeys(mentioned[module]))
    return ModuleScan(folders, walker.is_unfinished)


def _module_version(module: str) -> Version:
    return parse_version(Path(module).name)


def _read_expanded_lines(file: Path, module: str, host: Host) -> Iterator[str]:
    """Yield a module file's lines with variables filled in, but no comments or scratch folders."""
    text = read_text_or_empty(file, _MAX_FILE_BYTES)
    if file.suffix != ".lua" and not text.startswith("#%Module"):
        return
    assigned_values: dict[str, str] = {}

    def value_of(variable: re.Match[str]) -> str:
        """Return a variable's value. One that is computed is nearly always the module's version."""
        environment_name, local_name = variable.groups()
        if environment_name:
            return host.variables.get(environment_name, "unset")
        return assigned_values.get(local_name.strip("{}"), Path(module).name)

    for raw_line in _COMMENT_OR_HELP_TEXT.sub("", text).splitlines():
        joined_line = _PATH_JOIN_SEPARATOR.sub("/", raw_line[:_MAX_LINE_LENGTH])
        line = _VARIABLE.sub(value_of, joined_line)[:_MAX_LINE_LENGTH]
        if assignment := _ASSIGNMENT.match(line):
            assigned_values[assignment[1]] = assignment[2]
        if not _SCRATCH_FOLDER_LINE.match(line):
            yield line


def _install_folders_in_line(line: str, module: str) -> Iterator[Path]:
    """Yield the install folder that each absolute path in a line stands for, if there is one.

    A file often names only the base, and appends the module's name or version to it.
    """
    for base in map(Path, _ABSOLUTE_PATH.findall(line)):
        for folder in (base / module, base / Path(module).name, base):
            if _is_plausible_install_folder(folder):
                yield folder
                break


def _is_plausible_install_folder(folder: Path) -> bool:
    """Say whether a path is a folder that a site may have installed software in.

    The folder will be trusted, so a sticky one like `/var/tmp` is refused. So is one like
    `/lib64`, which is the tail of a longer path.
    """
    is_folder = len(folder.parts) > 2 and os.path.isdir(folder)
    return is_folder and not folder.stat().st_mode & stat.S_ISVTX


class _QueuedPath(NamedTuple):
    """A path that is still to be opened. The order of the fields is the order of the walk."""

    is_unpromising: bool
    depth: int
    root: Path
    path: Path


class _ModuleTreeWalker:
    """A walk of the folders that hold module files, bounded in time and in names.

    A site has thousands of modules on a slow disk, so promising names are opened first.
    """

    def __init__(self, wanted: re.Pattern[str]) -> None:
        self._wanted_names = wanted
        self._deadline = time.monotonic() + MAX_SECONDS
        self._queue: list[_QueuedPath] = []
        self._roots: set[Path] = set()

    @property
    def is_unfinished(self) -> bool:
        return bool(self._queue)

    def add_root(self, root: Path) -> None:
        """Add a folder of module files to the walk, unless it has been added."""
        real_root = real_path(root)
        if real_root not in self._roots:
            self._roots.add(real_root)
            heapq.heappush(self._queue, _QueuedPath(False, 0, root, root))

    def iterate_module_files(self) -> Iterator[tuple[str, Path]]:
        """Yield each promising module's name and file."""
        for _ in range(MAX_PATHS):
            if not self._queue or time.monotonic() > self._deadline:
                return
            is_unpromising, depth, root, path = heapq.heappop(self._queue)
            if depth and not is_unpromising and os.path.isfile(path):
                yield path.relative_to(root).as_posix().removesuffix(".lua"), path
            if depth < _MAX_DEPTH:
                self._queue_children(root, path, depth + 1)

    def _queue_children(self, root: Path, folder: Path, depth: int) -> None:
        """Queue what a folder holds, except hidden names and versions of unpromising modules."""
        for name in list_names(folder):
            if name.startswith("."):
                continue
            path = folder / name
            module = f"{path.relative_to(root).as_posix()}/"
            is_promising = self._wanted_names.search(module) or _COMPILER_MODULE.search(module)
            is_version = name[0].isdigit() or name.endswith(".lua")
            if is_promising or not is_version:
                heapq.heappush(self._queue, _QueuedPath(not is_promising, depth, root, path))
