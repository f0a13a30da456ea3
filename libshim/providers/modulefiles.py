"""The installs that `MODULEPATH` describes. Module files are scanned for paths, and never run."""

import heapq
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.model.versions import parse_version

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
_SCRATCH_FOLDER_LINE = re.compile(r"[^/]*(cache|te?mp_?dir|scratch)", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""\s*set\s+(\w+)\s+["{]?([^\s"};\[]+)""")
_VARIABLE = re.compile(r"""(?:\$(?:::)?env|os\.getenv)\(["']?(\w+)["']?\)|\$(\w+|\{\w+\})""")
_PATH_JOIN_SEPARATOR = re.compile(r'"\s*,\s*"(?=\w)')  # Of `pathJoin("/apps", "toolkit")`.
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./)}\]])/[^\s"'(){}\[\]:;,]+""")


@dataclass(frozen=True)
class ModuleScan:
    folders: dict[str, list[Path]]  # By module, the newest first.
    hit_limit: bool  # Of time or names, so that some modules were not read.


def scan_modules(wanted: re.Pattern[str], host: Host) -> ModuleScan:
    """The folders that the modules with matching names mention."""
    found: dict[str, dict[Path, None]] = {}
    tree = _ModuleTreeWalker(wanted)
    for root in host.paths_in_variable("MODULEPATH"):
        tree.add_root(root)
    for name, file in tree.iterate_module_files():
        for line in _read_expanded_lines(file, name, host):
            for folder in _install_folders_in_line(line, name):
                if re.search(r"MODULEPATH|module\s+use", line):
                    tree.add_root(folder)
                elif wanted.search(name):
                    found.setdefault(name, {})[folder] = None
    newest_first = sorted(found, key=lambda name: parse_version(Path(name).name), reverse=True)
    return ModuleScan({name: list(found[name]) for name in newest_first}, tree.is_unfinished)


def _read_expanded_lines(file: Path, module: str, host: Host) -> Iterator[str]:
    """With variables filled in. One that is computed is nearly always the module's version."""
    text, values = read_text_or_empty(file, _MAX_FILE_BYTES), dict[str, str]()

    def value(variable: re.Match[str]) -> str:
        if variable[1]:
            return host.variables.get(variable[1], "unset")
        return values.get(variable[2].strip("{}"), Path(module).name)

    if file.suffix == ".lua" or text.startswith("#%Module"):
        for line in _COMMENT_OR_HELP_TEXT.sub("", text).splitlines():
            line = _VARIABLE.sub(value, _PATH_JOIN_SEPARATOR.sub("/", line[:_MAX_LINE_LENGTH]))[
                :_MAX_LINE_LENGTH
            ]
            if assigned := _ASSIGNMENT.match(line):
                values[assigned[1]] = assigned[2]
            if not _SCRATCH_FOLDER_LINE.match(line):
                yield line


def _install_folders_in_line(line: str, module: str) -> Iterator[Path]:
    """A file often names only the base, and appends the module's name or version to it."""
    for base in map(Path, _ABSOLUTE_PATH.findall(line)):
        choices = (base / module, base / Path(module).name, base)
        yield from list(filter(_is_plausible_install_folder, choices))[:1]


def _is_plausible_install_folder(folder: Path) -> bool:
    """It will be trusted, so not one like `/var/tmp`. `/lib64` is the tail of a longer path."""
    is_folder = len(folder.parts) > 2 and os.path.isdir(folder)
    return is_folder and not folder.stat().st_mode & stat.S_ISVTX


class _ModuleTreeWalker:
    """A site has thousands of modules on a slow disk, so promising names are opened first."""

    def __init__(self, wanted: re.Pattern[str]) -> None:
        self._wanted_names, self._deadline = wanted, time.monotonic() + MAX_SECONDS
        self._queue: list[tuple[bool, int, Path, Path]] = []
        self._roots: set[Path] = set()

    @property
    def is_unfinished(self) -> bool:
        return bool(self._queue)

    def add_root(self, root: Path) -> None:
        if real_path(root) not in self._roots:
            self._roots.add(real_path(root))
            heapq.heappush(self._queue, (False, 0, root, root))

    def iterate_module_files(self) -> Iterator[tuple[str, Path]]:
        """Each promising module's name and file."""
        for _ in range(MAX_PATHS):
            if not self._queue or time.monotonic() > self._deadline:
                return
            is_dull, depth, root, path = heapq.heappop(self._queue)
            if depth and not is_dull and os.path.isfile(path):
                yield path.relative_to(root).as_posix().removesuffix(".lua"), path
            for name in list_names(path) if depth < _MAX_DEPTH else ():
                module = f"{(path / name).relative_to(root).as_posix()}/"
                is_promising = self._wanted_names.search(module) or _COMPILER_MODULE.search(module)
                is_version = name[0].isdigit() or name.endswith(".lua")
                if not name.startswith(".") and (is_promising or not is_version):
                    heapq.heappush(self._queue, (not is_promising, depth + 1, root, path / name))
