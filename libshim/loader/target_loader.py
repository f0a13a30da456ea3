"""The loader that a target runs under, in this shell or after a fresh login."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.host import Host
from libshim.knowledge import Knowledge
from libshim.loader.built_in_paths import BuiltInPaths, find_own_loader
from libshim.loader.glibc import GlibcSearch
from libshim.loader.model import LoadedFile, LoadResult, SearchRules
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.target import Target
from libshim.model.versions import Version, newest_glibc_version
from libshim.targets.conda import is_conda_prefix


@dataclass(frozen=True)
class Loader:
    """A target's search rules and shell variables, with all that is needed to simulate a load."""

    target: Target
    inspector: Inspector
    knowledge: Knowledge
    search: SearchRules
    variables: Mapping[str, str]
    path: tuple[Path, ...]  # The shell's `LD_LIBRARY_PATH` or `PATH`.
    planned_links: Mapping[Path, Path] = field(default_factory=dict)
    login_path: tuple[Path, ...] = ()  # The part of `path` that does not come from the shell.

    @classmethod
    def for_target(
        cls, target: Target, host: Host, inspector: Inspector, knowledge: Knowledge
    ) -> "Loader":
        """Return the loader that a target runs under in the host's shell."""
        search: SearchRules
        if target.platform.system == "linux":
            search = _glibc_search(target, host, inspector)
        else:
            search = _windows_search(target, host, knowledge)
        if host.system != target.platform.system:
            return cls(target, inspector, knowledge, search, variables={}, path=())
        path = tuple(host.paths_in_variable(library_path_variable(target)))
        login_path = tuple(folder for folder in host.login_path if folder in path)
        return cls(
            target, inspector, knowledge, search, host.variables, path, login_path=login_path
        )

    def after_login(self) -> "Loader":
        """Return the loader without this shell's variables, as in a notebook, IDE or batch job."""
        search = self.search.with_path(self.login_path)
        variables = {}
        if isinstance(search, WindowsSearch):
            search = search.without_current_folder()
            variables["PATH"] = os.pathsep.join(map(str, self.login_path))
        return replace(self, search=search, variables=variables, path=self.login_path)

    def for_system_programs(self) -> "Loader":
        """Return the machine's own loader, which is the target's unless that brings one."""
        return replace(self, search=self.search.for_system_programs())

    def for_run_command(self, directory: Path) -> "Loader":
        """Return the loader under which `libshim run` starts a program, whatever the shell."""
        return replace(self.with_folder_first(directory), login_path=(directory, *self.login_path))

    def with_folder_first(
        self, directory: Path, planned: Mapping[str, Path] | None = None
    ) -> "Loader":
        """Return the loader with one more folder at the front of the path.

        `planned` holds the folder's files by name, and they need not exist yet.
        """
        path = (directory, *self.path)
        files = {directory / name: file for name, file in (planned or {}).items()}
        return replace(self, search=self.search.with_path(path), path=path, planned_links=files)

    def without_folders_under(self, root: Path) -> "Loader":
        """Return the loader with nothing under `root` on the path.

        That is how it was before a shim there was activated.
        """
        path = tuple(folder for folder in self.path if not folder.is_relative_to(root))
        if path == self.path:
            return self
        return replace(self, search=self.search.with_path(path), path=path)

    def shell_and_login_views(self) -> list["Loader"]:
        """Return this shell's loader and a fresh login's, to show what only the shell provides."""
        return [self, self.after_login()] if self.path else [self]

    def expand_versioned_names(self, names: Sequence[str]) -> list[str]:
        """Return `names`, and the versions that `find_library` would give for those with none."""
        prefixes = tuple(f"{name}." for name in names if name.endswith(".so"))
        cached_names = chain.from_iterable(paths.ld_cache for paths in self._built_in_paths())
        versioned = [name for name in cached_names if name.startswith(prefixes)]
        return list(dict.fromkeys([*names, *versioned]))

    def new_process(self, *, checks_all_symbols: bool = False) -> SimulatedProcess:
        """Return an empty process, or for an environment one that runs its Python."""
        process = self._empty_process()
        if self.target.interpreter:
            process.start(self.target.interpreter.program)
        process.checks_all_symbols = checks_all_symbols
        return process

    def start_child(self, program: Path, parent: SimulatedProcess | None = None) -> LoadResult:
        """Load a package's program in a process of its own.

        The hook gives such a child the folder of the links that it has loaded into `parent`.
        """
        folder = parent.hook_folder if parent else None
        loader = self
        if folder and folder not in self.path:
            loader = self.with_folder_first(folder)
        return loader._empty_process().start(program)

    def find_system_library(self, name: str) -> LoadedFile | None:
        """Return the file that a program with no search paths of its own would get."""
        return self._empty_process().find(name)

    def find_glibc_version(self) -> Version:
        """Return the newest symbol version of the target's glibc, or () if it has no glibc.

        A program may lead a loader of its own to the matching glibc by its RPATH.
        """
        process = self.after_login()._empty_process()
        if program := _find_program_with_own_loader(self.target, self.inspector):
            process.start(program.path)
        libc = process.find("libc.so.6")
        return newest_glibc_version(libc.binary.defined_versions) if libc else ()

    def has_own_ld_cache(self) -> bool:
        """Say whether the target's loader ignores the machine's `ld.so.cache`."""
        return len(self.ld_cache_files()) > 1

    def ld_cache_files(self) -> list[Path]:
        """Return the `ld.so.cache` of the target's loader, and the machine's if that is another."""
        return list(dict.fromkeys(paths.cache_file for paths in self._built_in_paths()))

    def ld_cache_folders(self) -> list[Path]:
        """Return the folders that those caches lead to."""
        folders: dict[Path, None] = {}
        for paths in self._built_in_paths():
            for file in chain.from_iterable(paths.ld_cache.values()):
                folders[file.parent] = None
        return list(folders)

    def _built_in_paths(self) -> list[BuiltInPaths]:
        """Return the paths of the target's own glibc loader if it has one, then the machine's."""
        if not isinstance(self.search, GlibcSearch):
            return []
        return list(filter(None, [self.search.own_paths, self.search.system_paths]))

    def _may_lack_symbols(self, name: str) -> bool:
        """Say whether a library gains functions under one name, and has no versions to show it."""
        if isinstance(self.search, WindowsSearch) and self.search.dlls.find_redistributable(name):
            return True
        return self.knowledge.is_toolkit_library(name)

    def _empty_process(self) -> SimulatedProcess:
        """Return a process with nothing loaded, which checks only some libraries' symbols."""
        return SimulatedProcess(
            self.search,
            self.inspector,
            checks_symbols=self._may_lack_symbols,
            planned=self.planned_links,
        )


def library_path_variable(target: Target) -> str:
    return "LD_LIBRARY_PATH" if target.platform.system == "linux" else "PATH"


def _glibc_search(target: Target, host: Host, inspector: Inspector) -> GlibcSearch:
    """Return the search rules of the loader that a target's Python or programs name."""
    search = GlibcSearch.for_host(host, target.platform)
    program = _find_program_with_own_loader(target, inspector)
    return search.for_program(program) if program else search


def _find_program_with_own_loader(target: Target, inspector: Inspector) -> Binary | None:
    """Return the target's Python, or the first of its programs, if it brings a loader."""
    paths = [target.interpreter.program] if target.interpreter else target.binaries
    for path in paths:
        with suppress(BadBinary):
            program = inspector.read(path)
            if find_own_loader(program):
                return program
    return None


def _windows_search(target: Target, host: Host, knowledge: Knowledge) -> WindowsSearch:
    """Return Windows' search rules for a target, which depend on its Python if it has one."""
    python = target.interpreter
    if not python:
        return WindowsSearch.for_host(host, target.platform, knowledge.windows_dlls)
    base_prefix = python.program.parent
    conda_prefix = base_prefix if is_conda_prefix(base_prefix) else None
    search = WindowsSearch.for_host(
        host,
        target.platform,
        knowledge.windows_dlls,
        python=python.version,
        conda_prefix=conda_prefix,
        program=python.program,
    )
    if target.kind == "venv" and not python.runs_here:
        return search.without_base_python()
    return search
