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
    """A pattern with a `/` matches a member's path, and any other its name."""

    def __init__(self, patterns: Sequence[str], system: System) -> None:
        self._name_pattern = compile_globs(pattern for pattern in patterns if "/" not in pattern)
        self._path_pattern = compile_globs(pattern for pattern in patterns if "/" in pattern)
        self._fold_case = str.lower if system == "windows" else str

    def matches(self, path: str) -> bool:
        *folders, name = path.split("/")
        is_named = (
            self._name_pattern.match(name)
            and _LIBRARY_NAME.fullmatch(name)
            and is_safe_entry_path(name)
        )
        return bool(is_named or self._is_data_file(path)) and "stubs" not in map(str.lower, folders)

    def choose_members(
        self, files: Collection[str], links: Mapping[str, str], machine: str | None
    ) -> dict[str, str]:
        """The members to keep, each with the file that it is or leads to."""
        paths = [
            path
            for path in sort_shallowest_first({*files, *links})
            if self.matches(path)
            and (self._is_data_file(path) or not _is_for_other_architecture(path, machine))
        ]
        ends = _resolve_links(paths, files, links)
        # The shallowest copy of a name is in `lib/` rather than in a compiler's sysroot.
        best = {self._fold_case(basename(path)): end for path, end in reversed(ends.items())}
        kept = {
            path: end
            for path, end in ends.items()
            if self._is_data_file(path) or best[self._fold_case(basename(path))] == end
        }
        return {end: end for end in kept.values()} | kept

    def assign_entry_paths(self, paths: Collection[str], longest: int) -> dict[str, str]:
        """Where in the entry each goes: at its own path, or under its bare name if that path is
        odd or too long. One whose place is taken is left out."""
        is_cramped = any(len(path) > longest for path in paths)
        places = {}
        files: set[PurePosixPath] = set()
        folders: set[PurePosixPath] = set()
        for path in paths:
            keeps_path = self._is_data_file(path) or (is_safe_entry_path(path) and not is_cramped)
            place = path if keeps_path else basename(path)
            key = PurePosixPath(self._fold_case(place))
            if key not in files and key not in folders and files.isdisjoint(key.parents):
                places[path] = place
                files.add(key)
                folders.update(key.parents)
        return places

    def _is_data_file(self, path: str) -> bool:
        return bool(self._path_pattern.match(path)) and is_safe_entry_path(path)


def _is_for_other_architecture(path: str, machine: str | None) -> bool:
    machines = set(filter(None, map(architecture_from_name, path.split("/")[:-1])))
    return bool(machines - {machine} if machine else machines & {"x86"})


def _resolve_links(
    paths: list[str], files: Collection[str], links: Mapping[str, str]
) -> dict[str, str]:
    """The file behind each path. A link that dangles, loops or leaves the archive has none."""
    known, ends = set(paths), {}
    # A link may go through a linked folder, as `lib64/` often is. Then its target's name decides.
    by_name = {basename(path): path for path in reversed(paths)}
    by_name |= {basename(path): path for path in reversed(paths) if path in files}
    for path in paths:
        end = path
        for _ in range(_MAX_LINK_HOPS):
            if end in files:
                ends[path] = end
                break
            target = links.get(end, "")
            end = target if target in known else by_name.get(basename(target), "")
    return ends
