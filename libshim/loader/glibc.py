"""glibc's search for a library, in the order of ld.so(8) as `LD_DEBUG=libs` shows it.

Left out: preloaded and auditing libraries, subfolders for some processors (`glibc-hwcaps`, and
`tls` or `x86_64` before 2.37), and the stricter search for a set-user-ID or `setcap` program.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.binaries.record import Binary
from libshim.host import Host
from libshim.loader.built_in_paths import (
    BuiltInPaths,
    find_own_loader,
    find_system_paths,
    read_built_in_paths,
)
from libshim.loader.model import (
    VIA_IMPORT_HOOK,
    LoadedFile,
    LoadMethod,
    SearchAction,
    SearchAttempt,
    SearchLocation,
)
from libshim.model.platform import Platform

DYNAMIC_STRING_TOKEN = re.compile(
    r"\$(?:(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_])|\{(ORIGIN|LIB|PLATFORM)\})"
)
_LIBRARY_PATH_VARIABLE = "LD_LIBRARY_PATH"


class _RelativeLocation(SearchLocation):
    """A location from an entry such as `lib` or `.`, which glibc always takes for a real folder."""


@dataclass(frozen=True)
class GlibcSearch:
    """One glibc loader's search rules on one machine, in one shell."""

    platform: Platform
    library_path: tuple[str, ...]
    cwd: Path
    system_paths: BuiltInPaths
    own_loader: Path | None = None  # What the program names, if that is not the machine's loader.
    own_paths: BuiltInPaths | None = None

    @classmethod
    def for_host(cls, host: Host, platform: Platform) -> "GlibcSearch":
        """Return the rules of this host's own loader for `platform`."""
        value = host.variables.get(_LIBRARY_PATH_VARIABLE)
        library_path = re.split("[:;]", value) if value else []
        system_paths = find_system_paths(host, platform.machine)
        return cls(platform, tuple(library_path), host.cwd, system_paths)

    @property
    def paths(self) -> BuiltInPaths:
        """The cache and the default folders of the loader in use."""
        return self.own_paths or self.system_paths

    def for_program(self, program: Binary) -> "GlibcSearch":
        """Return the rules of the loader that a program names. A library names none."""
        loader = find_own_loader(program)
        if not program.interpreter or loader == self.own_loader:
            return self
        paths = read_built_in_paths(loader, self.platform.machine) if loader else None
        return replace(self, own_loader=loader, own_paths=paths)

    def for_system_programs(self) -> "GlibcSearch":
        return replace(self, own_loader=None, own_paths=None)

    def name_key(self, name: str) -> str:
        return name

    def loaded_names(self, loaded: LoadedFile) -> tuple[str, ...]:
        return (loaded.binary.soname,) if loaded.binary.soname else ()

    def is_built_in(self, name: str) -> bool:
        return name.startswith(("ld-linux", "ld64.so", "linux-vdso"))

    def with_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> "GlibcSearch":
        return replace(self, library_path=(str(directory), *self.library_path))

    def with_path(self, directories: tuple[Path, ...]) -> "GlibcSearch":
        return replace(self, library_path=tuple(map(str, directories)))

    def search_locations(
        self,
        name: str,
        requester: LoadedFile | None,
        load_method: LoadMethod,
        program: LoadedFile | None,
    ) -> Iterator[SearchLocation]:
        """Yield the files that glibc tries for a name, in order."""
        if "/" in name:  # uv's Pythons, for one, link `$ORIGIN/../lib/libpython3.so`.
            yield SearchLocation(self.cwd / self._expand_tokens(name, requester), "its path")
            return

        runpath = requester.binary.runpath if requester else None
        if runpath is None:
            owners = list(requester.ancestry()) if requester else []
            if program and program not in owners:
                owners.append(program)
            for owner in owners:
                if owner.binary.runpath is None:
                    via = f"RPATH of {owner.place.path.name}"
                    yield from self._locations_in_path_list(name, owner.binary.rpath, owner, via)
        yield from self._locations_in_path_list(
            name, self.library_path, program, _LIBRARY_PATH_VARIABLE
        )
        if requester and runpath:
            via = f"RUNPATH of {requester.place.path.name}"
            yield from self._locations_in_path_list(name, runpath, requester, via)

        defaults_allowed = not (requester and requester.binary.no_default_paths)
        default_directories = self.paths.default_directories
        if cached_files := self.paths.ld_cache.get(name):
            best = cached_files[0]  # If the best entry is gone, no other is tried.
            if defaults_allowed or not any(map(best.is_relative_to, default_directories)):
                yield SearchLocation(best, "ld.so.cache")
        if defaults_allowed:
            for directory in default_directories:
                yield SearchLocation(directory / name, "the default folders")

    def action_after(self, attempt: SearchAttempt) -> SearchAction:
        """Return what the search does after a file that it cannot use."""
        if attempt.foreign_platform:
            return "skip" if attempt.foreign_platform.system == "linux" else "stop"
        defect = attempt.problem.defect if attempt.problem else None
        if defect not in ("absent", "dangling", "unreadable", "loop"):
            return "stop"
        path = attempt.place.path
        is_relative = isinstance(attempt.place, _RelativeLocation)
        is_in_real_folder = is_relative or (defect != "absent" and os.path.isdir(path.parent))
        if is_in_real_folder and _has_unexpected_stat_error(path):
            return "skip-list"
        return "skip"

    def _locations_in_path_list(
        self, name: str, entries: Iterable[str], owner: LoadedFile | None, via: str
    ) -> Iterator[SearchLocation]:
        """Yield `name` in each folder of a list. `owner` is the file that `$ORIGIN` refers to."""
        from_shell = via == _LIBRARY_PATH_VARIABLE
        for entry in dict.fromkeys(entries):
            folder = self._expand_tokens(entry, owner)
            location_type = SearchLocation if os.path.isabs(folder) else _RelativeLocation
            yield location_type(self.cwd / folder / name, via, from_shell=from_shell)

    def _expand_tokens(self, text: str, owner: LoadedFile | None) -> str:
        """Return `text` with `$ORIGIN`, `$LIB` and `$PLATFORM` filled in.

        `$ORIGIN` is the folder of the link that was opened, not of the file behind it.
        """
        origin = owner.place.path.parent if owner else self.cwd
        values = {
            "ORIGIN": str(origin),
            "LIB": self.paths.lib_token,
            "PLATFORM": self.platform.machine,
        }
        return DYNAMIC_STRING_TOKEN.sub(lambda token: values[token[1] or token[2]], text)


def _has_unexpected_stat_error(path: Path) -> bool:
    """Say whether `stat` fails for another reason than absence or permissions.

    In a real folder, such an error makes the loader give up on the rest of a list.
    """
    try:
        os.stat(path)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.EACCES)
    return False
