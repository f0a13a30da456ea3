"""Which members of an archive make up a family's entry, and where in it they go."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePosixPath
from posixpath import basename

from libshim.formats.store_entry import is_safe_entry_path
from libshim.model.names import compile_globs
from libshim.model.platform import System
from libshim.store.archives.names import architecture_from_name
from libshim.store.entries import sort_shallowest_first

_LIBRARY_NAME = re.compile(r"\w[\w.+-]*(?<!\.py)(?<!\.debug)", re.ASCII)
_MAX_LINK_HOPS = 40


class MemberSelector:
    """One family's file patterns, applied to the members of an archive.

    A pattern with a `/` matches a data file's whole path. Any other matches a library's name.
    A `!` before a path's pattern leaves those files out. A family with such patterns takes all of
    a package's data, with the links that lead out of it.
    """

    def __init__(self, patterns: Sequence[str], system: System) -> None:
        self._name_pattern = compile_globs(pattern for pattern in patterns if "/" not in pattern)
        self._path_pattern = compile_globs(pattern for pattern in patterns if "/" in pattern)
        left_out = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
        self._left_out_pattern = compile_globs(left_out)
        self._takes_all_data = bool(left_out)
        self._fold_case = str.lower if system == "windows" else str

    def matches(self, path: str) -> bool:
        """Say whether a member belongs to the family. Nothing in a `stubs` folder does."""
        *folders, name = path.split("/")
        if not (self._is_library(name) or self._is_data_file(path)):
            return False
        return "stubs" not in map(str.lower, folders)

    def choose_members(
        self, files: Collection[str], links: Mapping[str, str], machine: str | None
    ) -> dict[str, str]:
        """Return the members to keep, each with the file that it is or leads to.

        The files come before the links.
        """
        paths = []
        loose_links = self.find_loose_links(files, links) or {}
        for path in sort_shallowest_first({*files, *links}):
            if not self.matches(path) or path in loose_links:
                continue
            if self._is_data_file(path) or not _is_for_other_architecture(path, machine):
                paths.append(path)

        # The shallowest copy of a name is in `lib/` rather than in a compiler's sysroot.
        shallowest_by_name: dict[str, str] = {}
        kept = {}
        for path, file in _resolve_links(paths, files, links).items():
            shallowest = shallowest_by_name.setdefault(self._fold_case(basename(path)), file)
            if self._is_data_file(path) or file == shallowest:
                kept[path] = file
        kept_files = {file: file for file in kept.values()}
        return kept_files | kept

    def find_loose_links(
        self, files: Collection[str], links: Mapping[str, str]
    ) -> dict[str, str] | None:
        """Return the links among all of a package's data that lead to a folder or out of it."""
        if not self._takes_all_data:
            return None
        loose_links = {}
        for path, target in links.items():
            is_data = self._is_data_file(path) and not self._is_library(basename(path))
            if is_data and target not in files and is_safe_entry_path(target):
                loose_links[path] = target
        return loose_links

    def assign_entry_paths(self, paths: Collection[str], max_length: int) -> dict[str, str]:
        """Return where in the entry each member goes.

        A member keeps its own path, but a library goes under its bare name if its path is unsafe
        or any path is too long. A member whose place is taken is left out.
        """
        is_any_too_long = any(len(path) > max_length for path in paths)
        entry_paths = {}
        files: set[PurePosixPath] = set()
        folders: set[PurePosixPath] = set()
        for path in paths:
            path_fits = is_safe_entry_path(path) and not is_any_too_long
            keeps_path = path_fits or self._is_data_file(path)
            entry_path = path if keeps_path else basename(path)
            key = PurePosixPath(self._fold_case(entry_path))
            is_free = key not in files and key not in folders and files.isdisjoint(key.parents)
            if is_free:
                entry_paths[path] = entry_path
                files.add(key)
                folders.update(key.parents)
        return entry_paths

    def _is_library(self, name: str) -> bool:
        """Say whether a bare name matches a pattern, and is fit to be a library's."""
        if not self._name_pattern.match(name):
            return False
        return bool(_LIBRARY_NAME.fullmatch(name)) and is_safe_entry_path(name)

    def _is_data_file(self, path: str) -> bool:
        if self._left_out_pattern.match(path):
            return False
        return bool(self._path_pattern.match(path)) and is_safe_entry_path(path)


def _is_for_other_architecture(path: str, machine: str | None) -> bool:
    """Say whether a folder in a path names another architecture than `machine`.

    If `machine` is unknown, only 32-bit x86 counts as another.
    """
    folders = path.split("/")[:-1]
    named_machines = set(filter(None, map(architecture_from_name, folders)))
    if not machine:
        return "x86" in named_machines
    return bool(named_machines - {machine})


def _resolve_links(
    paths: list[str], files: Collection[str], links: Mapping[str, str]
) -> dict[str, str]:
    """Return the file behind each path.

    A link that dangles, loops or leaves the archive has none, and is left out.
    """
    known_paths = set(paths)
    # A link may go through a linked folder, as `lib64/` often is. Then its target's name decides.
    # Of several paths with one name, a file beats a link, and then the first wins.
    paths_by_name: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: path not in files):
        paths_by_name.setdefault(basename(path), path)

    resolved = {}
    for path in paths:
        current = path
        for _ in range(_MAX_LINK_HOPS):
            if current in files:
                resolved[path] = current
                break
            current = links.get(current, "")
            if current not in known_paths:
                current = paths_by_name.get(basename(current), "")
    return resolved
