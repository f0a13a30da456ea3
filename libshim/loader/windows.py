"""Windows' search for a DLL, as Microsoft's "Dynamic-link library search order" gives it.

Left out: side-by-side manifests, `.local` redirection, what a packaged program's manifest adds,
`SafeDllSearchMode` turned off, conda's `CONDA_DLL_SEARCH_MODIFICATION_ENABLE`, and what a
program's code does to the search.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.loader.model import (
    VIA_IMPORT_HOOK,
    VIA_SYSTEM_FOLDER,
    LoadedFile,
    LoadMethod,
    SearchAction,
    SearchAttempt,
    SearchLocation,
)
from libshim.model.machine_facts import WindowsDlls
from libshim.model.names import compile_globs
from libshim.model.platform import Platform
from libshim.model.versions import Version

# From this release Python imports modules without PATH, and has `os.add_dll_directory`.
_FIRST_PYTHON_IGNORING_PATH = (3, 8)
# Conda's builds kept the earlier way for a while. Each range ends with the first that did not.
_CONDA_PYTHONS_USING_PATH = (((3, 8, 0), (3, 8, 13)), ((3, 9, 0), (3, 9, 9)))
# Conda's builds add these as `os.add_dll_directory` would, activated or not.
_CONDA_FOLDERS = ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")


@dataclass(frozen=True)
class WindowsSearch:
    """Its places are folders: `places` adds the name."""

    platform: Platform
    dlls: WindowsDlls
    imports_ignore_path: bool
    system_folders: tuple[SearchLocation, ...] = ()  # System32.
    legacy_folders: tuple[
        SearchLocation, ...
    ] = ()  # What the standard search tries between System32 and PATH.
    path_folders: tuple[SearchLocation, ...] = ()
    added_folders: tuple[SearchLocation, ...] = ()  # Both at the front of PATH and added.
    conda_folders: tuple[SearchLocation, ...] = ()
    # As Microsoft Store Python is. CPython and NumPy developers report that it searches no PATH.
    is_packaged: bool = False
    can_see_python: bool = True  # False for a venv whose base interpreter is on another machine.

    @classmethod
    def for_host(
        cls,
        host: Host,
        platform: Platform,
        dlls: WindowsDlls,
        *,
        python: Version = (),
        conda_prefix: Path | None = None,
        program: Path | None = None,
    ) -> "WindowsSearch":
        """A venv's `python.exe` only starts the base interpreter: that one is the program, and
        `conda_prefix` is its prefix."""
        search = cls(
            platform, dlls, imports_ignore_path=not python or python >= _FIRST_PYTHON_IGNORING_PATH
        )
        if program and "windowsapps" in map(str.lower, program.parts):
            search = replace(search, is_packaged=True)
        if conda_prefix and any(first <= python < end for first, end in _CONDA_PYTHONS_USING_PATH):
            search = replace(search, imports_ignore_path=False)
        if conda_prefix:
            folders = (
                SearchLocation(conda_prefix / name, "conda's DLL folders")
                for name in _CONDA_FOLDERS
            )
            search = replace(search, conda_folders=tuple(folders))
        if host.system != "windows":
            return search
        windows = Path(host.variables.get("SYSTEMROOT") or "C:/Windows")
        emulated = platform.machine == "x86" and _match_case_on_disk(windows / "SysWOW64").is_dir()
        search = replace(
            search,
            system_folders=(
                SearchLocation(
                    windows / ("SysWOW64" if emulated else "System32"), VIA_SYSTEM_FOLDER
                ),
            ),
            legacy_folders=(
                SearchLocation(windows / "System", "the 16-bit system folder"),
                SearchLocation(windows, "the Windows folder"),
                SearchLocation(host.cwd, "the current folder", from_shell=True),
            ),
        )
        # Not `host.paths_in`: cmd takes the quotes off an entry, but the loader does not.
        entries = host.variables.get("PATH", "").split(os.pathsep)
        return search.with_path(tuple(host.cwd / entry for entry in entries if entry))

    @property
    def can_see_system(self) -> bool:
        """False from another system, where System32 and PATH may hold what seems to be missing."""
        return bool(self.system_folders)

    def name_key(self, name: str) -> str:
        return _dll_file_name(name).lower()

    def loaded_names(self, loaded: LoadedFile) -> tuple[str, ...]:
        return (loaded.place.path.name,)  # The name in its export table plays no part.

    def is_built_in(self, name: str) -> bool:
        key, dlls = self.name_key(name), self.dlls
        if key.startswith(dlls.api_sets) or key in dlls.known:
            return True
        if not self.can_see_python and compile_globs(dlls.with_python).match(key):
            return True
        return not self.can_see_system and key in dlls.system

    def without_base_python(self) -> "WindowsSearch":
        return replace(self, can_see_python=False)

    def without_current_folder(self) -> "WindowsSearch":
        """Without the current folder."""
        return replace(
            self,
            legacy_folders=tuple(place for place in self.legacy_folders if not place.from_shell),
        )

    def with_path(self, directories: tuple[Path, ...]) -> "WindowsSearch":
        folders = (
            SearchLocation(folder, "PATH", from_shell=True) for folder in dict.fromkeys(directories)
        )
        return replace(self, path_folders=tuple(folders))

    def with_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> "WindowsSearch":
        """With `directory` first on PATH and in `os.add_dll_directory`."""
        return replace(self, added_folders=(SearchLocation(directory, via), *self.added_folders))

    def search_locations(
        self,
        name: str,
        requester: LoadedFile | None,
        manner: LoadMethod,
        program: LoadedFile | None,
    ) -> Iterator[SearchLocation]:
        known = self.name_key(name) in self.dlls.known
        for folder in (
            self.system_folders if known else self._search_order(requester, manner, program)
        ):
            yield replace(folder, path=_match_case_on_disk(folder.path / _dll_file_name(name)))

    def action_after(self, attempt: SearchAttempt) -> SearchAction:
        if attempt.foreign_platform:  # So one PATH can serve 32-bit and 64-bit programs.
            return "skip" if attempt.foreign_platform.system == "windows" else "stop"
        defect = attempt.problem.defect if attempt.problem else None
        return "skip" if defect in ("absent", "dangling", "loop", "unreadable") else "stop"

    def _search_order(
        self, requester: LoadedFile | None, manner: LoadMethod, program: LoadedFile | None
    ) -> tuple[SearchLocation, ...]:
        # One order serves the whole tree of a load, and the file at its root decides which.
        root = list(requester.ancestry())[-1] if requester and manner == "link" else None
        application = _containing_folder(program)
        standard = (
            *self.system_folders,
            *self.legacy_folders,
            *self.added_folders,
            *self.path_folders,
        )
        if self.is_packaged:
            standard = (*self.added_folders, *self.system_folders)
        if root is None or root.load_method != "import":
            return (*application, *standard)
        if self.imports_ignore_path:
            # Added folders have no documented order. Wine tries the latest first.
            return (
                *_containing_folder(root),
                *application,
                *self.added_folders,
                *self.conda_folders,
                *self.system_folders,
            )
        return (*_containing_folder(root), *standard)  # LOAD_WITH_ALTERED_SEARCH_PATH


def _containing_folder(loaded: LoadedFile | None) -> tuple[SearchLocation, ...]:
    if not loaded:
        return ()
    return (SearchLocation(loaded.place.path.parent, f"the folder of {loaded.place.path.name}"),)


def _dll_file_name(name: str) -> str:
    """A name with no extension means a DLL, unless it ends with a dot."""
    return name.rstrip(".") if "." in name else f"{name}.dll"


def _match_case_on_disk(path: Path) -> Path:
    """`path` as a disk that tells upper case from lower spells it."""
    if sys.platform == "win32" or path == path.parent or os.path.lexists(path):
        return path
    folder = _match_case_on_disk(path.parent)
    try:
        names = [name for name in os.listdir(folder) if name.lower() == path.name.lower()]
    except (OSError, ValueError):
        names = []
    return folder / min(names, default=path.name)
