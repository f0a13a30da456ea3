"""glibc's search for a library, in the order of ld.so(8) as `LD_DEBUG=libs` shows it.

Left out: preloaded and auditing libraries, subfolders for some processors (`glibc-hwcaps`, and
`tls` or `x86_64` before 2.37), and the stricter search for a set-user-ID or `setcap` program.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.loader.ld_cache import read_ld_cache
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
    """From an entry such as `lib` or `.`, which the loader always takes for a real folder."""


@dataclass(frozen=True)
class GlibcSearch:
    platform: Platform
    library_path: tuple[str, ...]
    ld_cache: Mapping[str, list[Path]]
    default_directories: tuple[Path, ...]
    lib_token: str
    cwd: Path

    @classmethod
    def for_host(cls, host: Host, platform: Platform) -> "GlibcSearch":
        # The default folders are fixed when glibc is built, in one of two styles.
        triplet = f"{platform.machine.replace('ppc', 'powerpc')}-linux-gnu"
        if platform.machine == "x86":
            triplet = "i386-linux-gnu"
        if (host.root / "usr/lib" / triplet).is_dir():
            lib, defaults = f"lib/{triplet}", [f"lib/{triplet}", f"usr/lib/{triplet}"]
            defaults += ["lib", "usr/lib"]
        else:
            lib = "lib" if platform.machine == "x86" else "lib64"
            defaults = [lib, f"usr/{lib}"]
        value = host.variables.get(_LIBRARY_PATH_VARIABLE)
        return cls(
            platform=platform,
            library_path=tuple(re.split("[:;]", value)) if value else (),
            ld_cache=read_ld_cache(host.root / "etc/ld.so.cache", platform.machine),
            default_directories=tuple(host.root / directory for directory in defaults),
            lib_token=lib,
            cwd=host.cwd,
        )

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
        manner: LoadMethod,
        program: LoadedFile | None,
    ) -> Iterator[SearchLocation]:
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
        for path in self.ld_cache.get(name, [])[
            :1
        ]:  # If the best entry is gone, no other is tried.
            if defaults_allowed or not any(map(path.is_relative_to, self.default_directories)):
                yield SearchLocation(path, "ld.so.cache")
        if defaults_allowed:
            for directory in self.default_directories:
                yield SearchLocation(directory / name, "the default folders")

    def action_after(self, attempt: SearchAttempt) -> SearchAction:
        if attempt.foreign_platform:
            return "skip" if attempt.foreign_platform.system == "linux" else "stop"
        defect = attempt.problem.defect if attempt.problem else None
        if defect not in ("absent", "dangling", "unreadable", "loop"):
            return "stop"
        path = attempt.place.path
        if isinstance(attempt.place, _RelativeLocation) or (
            defect != "absent" and os.path.isdir(path.parent)
        ):
            return "skip-list" if _has_unexpected_stat_error(path) else "skip"
        return "skip"

    def _locations_in_path_list(
        self, name: str, entries: Iterable[str], owner: LoadedFile | None, via: str
    ) -> Iterator[SearchLocation]:
        for entry in dict.fromkeys(entries):
            folder = self._expand_tokens(entry, owner)
            kind = SearchLocation if os.path.isabs(folder) else _RelativeLocation
            yield kind(self.cwd / folder / name, via, from_shell=via == _LIBRARY_PATH_VARIABLE)

    def _expand_tokens(self, text: str, owner: LoadedFile | None) -> str:
        """`$ORIGIN` is the folder of the link that was opened, not of the file behind it."""
        values = {
            "ORIGIN": str(owner.place.path.parent if owner else self.cwd),
            "LIB": self.lib_token,
            "PLATFORM": self.platform.machine,
        }
        return DYNAMIC_STRING_TOKEN.sub(lambda token: values[token[1] or token[2]], text)


def _has_unexpected_stat_error(path: Path) -> bool:
    """In a real folder, any error but these two makes the loader give up on the rest of a list."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.EACCES)
    return False
