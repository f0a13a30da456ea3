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

from libshim.binaries.record import Binary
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
CONDA_FOLDERS = ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")


@dataclass(frozen=True)
class WindowsSearch:
    """Windows' search rules for one program.

    The locations in its fields are folders: `search_locations` adds the name.
    """

    platform: Platform
    dlls: WindowsDlls
    imports_ignore_path: bool
    system_folders: tuple[SearchLocation, ...] = ()  # System32.
    # What the standard search tries between System32 and PATH.
    legacy_folders: tuple[SearchLocation, ...] = ()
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
        """Return the rules for a program, with the system's folders if the host is Windows.

        A venv's `python.exe` only starts the base interpreter. So that one is the `program`, and
        `conda_prefix` is its prefix.
        """
        imports_ignore_path = not python or python >= _FIRST_PYTHON_IGNORING_PATH
        search = cls(platform, dlls, imports_ignore_path)
        if program and "windowsapps" in map(str.lower, program.parts):
            search = replace(search, is_packaged=True)
        if conda_prefix:
            if any(first <= python < end for first, end in _CONDA_PYTHONS_USING_PATH):
                search = replace(search, imports_ignore_path=False)
            via = "conda's DLL folders"
            conda_folders = [SearchLocation(conda_prefix / name, via) for name in CONDA_FOLDERS]
            search = replace(search, conda_folders=tuple(conda_folders))
        if host.system != "windows":
            return search

        windows = Path(host.variables.get("SYSTEMROOT") or "C:/Windows")
        is_wow64 = platform.machine == "x86" and _match_case_on_disk(windows / "SysWOW64").is_dir()
        system_folder = "SysWOW64" if is_wow64 else "System32"
        search = replace(
            search,
            system_folders=(SearchLocation(windows / system_folder, VIA_SYSTEM_FOLDER),),
            legacy_folders=(
                SearchLocation(windows / "System", "the 16-bit system folder"),
                SearchLocation(windows, "the Windows folder"),
                SearchLocation(host.cwd, "the current folder", from_shell=True),
            ),
        )
        # Not `host.paths_in_variable`: cmd takes the quotes off an entry, but the loader does not.
        entries = host.variables.get("PATH", "").split(os.pathsep)
        return search.with_path(tuple(host.cwd / entry for entry in entries if entry))

    @property
    def can_see_system(self) -> bool:
        """Whether the system's folders can be searched.

        From another system they cannot, and System32 and PATH may hold what seems to be missing.
        """
        return bool(self.system_folders)

    @property
    def own_loader(self) -> None:
        """Nothing, since every Windows program has the system's loader."""

    def for_program(self, program: Binary) -> "WindowsSearch":
        return self

    def for_system_programs(self) -> "WindowsSearch":
        return self

    def name_key(self, name: str) -> str:
        """Return a name in lower case, with `.dll` added where Windows would add it."""
        return _dll_file_name(name).lower()

    def loaded_names(self, loaded: LoadedFile) -> tuple[str, ...]:
        return (loaded.place.path.name,)  # The name in its export table plays no part.

    def is_built_in(self, name: str) -> bool:
        """Say whether Windows supplies a DLL, or a Python or a system that is out of sight does."""
        key = self.name_key(name)
        if key.startswith(self.dlls.api_sets) or key in self.dlls.known:
            return True
        if not self.can_see_python and compile_globs(self.dlls.with_python).match(key):
            return True
        return not self.can_see_system and key in self.dlls.system

    def without_base_python(self) -> "WindowsSearch":
        return replace(self, can_see_python=False)

    def without_current_folder(self) -> "WindowsSearch":
        folders = tuple(folder for folder in self.legacy_folders if not folder.from_shell)
        return replace(self, legacy_folders=folders)

    def with_path(self, directories: tuple[Path, ...]) -> "WindowsSearch":
        """Return the same rules in a shell whose `PATH` is `directories`."""
        unique = dict.fromkeys(directories)
        folders = tuple(SearchLocation(folder, "PATH", from_shell=True) for folder in unique)
        return replace(self, path_folders=folders)

    def with_directory(self, directory: Path, via: str = VIA_IMPORT_HOOK) -> "WindowsSearch":
        """Return the same rules with `directory` first on PATH and in `os.add_dll_directory`."""
        return replace(self, added_folders=(SearchLocation(directory, via), *self.added_folders))

    def search_locations(
        self,
        name: str,
        requester: LoadedFile | None,
        load_method: LoadMethod,
        program: LoadedFile | None,
    ) -> Iterator[SearchLocation]:
        """Yield the files that Windows tries for a name, in order."""
        if self.name_key(name) in self.dlls.known:
            folders = self.system_folders
        else:
            folders = self._search_order(requester, load_method, program)
        for folder in folders:
            yield replace(folder, path=_match_case_on_disk(folder.path / _dll_file_name(name)))

    def action_after(self, attempt: SearchAttempt) -> SearchAction:
        """Return what the search does after a file that it cannot use."""
        if attempt.foreign_platform:  # So one PATH can serve 32-bit and 64-bit programs.
            return "skip" if attempt.foreign_platform.system == "windows" else "stop"
        defect = attempt.problem.defect if attempt.problem else None
        if defect in ("absent", "dangling", "loop", "unreadable"):
            return "skip"
        return "stop"

    def _search_order(
        self, requester: LoadedFile | None, load_method: LoadMethod, program: LoadedFile | None
    ) -> tuple[SearchLocation, ...]:
        """Return the folders that are searched for a request, in order.

        One order serves the whole tree of a load, and the file at its root decides which.
        """
        root = None
        if requester and load_method == "link":
            root = list(requester.ancestry())[-1]
        application_folder = _containing_folder(program)
        if self.is_packaged:
            standard_folders = (*self.added_folders, *self.system_folders)
        else:
            standard_folders = (
                *self.system_folders,
                *self.legacy_folders,
                *self.added_folders,
                *self.path_folders,
            )
        if root is None or root.load_method != "import":
            return (*application_folder, *standard_folders)
        if self.imports_ignore_path:
            # Added folders have no documented order. Wine tries the latest first.
            return (
                *_containing_folder(root),
                *application_folder,
                *self.added_folders,
                *self.conda_folders,
                *self.system_folders,
            )
        return (*_containing_folder(root), *standard_folders)  # LOAD_WITH_ALTERED_SEARCH_PATH


def _containing_folder(loaded: LoadedFile | None) -> tuple[SearchLocation, ...]:
    """Return the folder of a loaded file as the only location, or none if there is no file."""
    if not loaded:
        return ()
    return (SearchLocation(loaded.place.path.parent, f"the folder of {loaded.place.path.name}"),)


def _dll_file_name(name: str) -> str:
    """Return the file that a name means: a DLL if it has no extension and no dot at its end."""
    return name.rstrip(".") if "." in name else f"{name}.dll"


def _match_case_on_disk(path: Path) -> Path:
    """Return `path` as it is spelt on a disk that tells upper case from lower."""
    if sys.platform == "win32" or path == path.parent or os.path.lexists(path):
        return path
    folder = _match_case_on_disk(path.parent)
    try:
        names = [name for name in os.listdir(folder) if name.lower() == path.name.lower()]
    except (OSError, ValueError):
        names = []
    return folder / min(names, default=path.name)
