"""The loader that a target runs under, in this shell or after a fresh login."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.host import Host
from libshim.knowledge import Knowledge
from libshim.loader.glibc import GlibcSearch
from libshim.loader.model import LoadedFile, SearchRules
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.target import Target
from libshim.targets.conda import is_conda_prefix


@dataclass(frozen=True)
class Loader:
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
        search: SearchRules
        if target.platform.system == "linux":
            search = GlibcSearch.for_host(host, target.platform)
        else:
            python = target.interpreter
            base = python.program.parent if python else None
            search = WindowsSearch.for_host(
                host,
                target.platform,
                knowledge.windows_dlls,
                python=python.version if python else (),
                conda_prefix=base if base and is_conda_prefix(base) else None,
                program=python.program if python else None,
            )
            if python and not python.runs_here and target.kind == "venv":
                search = search.without_base_python()
        if host.system != target.platform.system:
            return cls(target, inspector, knowledge, search, {}, ())
        path = tuple(host.paths_in_variable(library_path_variable(target)))
        lasting = tuple(folder for folder in host.login_path if folder in path)
        return cls(target, inspector, knowledge, search, host.variables, path, login_path=lasting)

    def after_login(self) -> "Loader":
        """As a notebook, an IDE or a batch job sees it: with none of this shell's variables."""
        search, variables = self.search.with_path(self.login_path), {}
        if isinstance(search, WindowsSearch):
            search = search.without_current_folder()
            variables["PATH"] = os.pathsep.join(map(str, self.login_path))
        return replace(self, search=search, variables=variables, path=self.login_path)

    def for_run_command(self, directory: Path) -> "Loader":
        """As `libshim run` starts a program, whatever the shell."""
        return replace(self.with_folder_first(directory), login_path=(directory, *self.login_path))

    def with_folder_first(
        self, directory: Path, planned: Mapping[str, Path] | None = None
    ) -> "Loader":
        """With one more folder at the front of the path. Its files need not exist yet."""
        path = (directory, *self.path)
        files = {directory / name: file for name, file in (planned or {}).items()}
        return replace(self, search=self.search.with_path(path), path=path, planned_links=files)

    def without_folders_under(self, root: Path) -> "Loader":
        """With nothing under `root` on the path, as before a shim there was activated."""
        path = tuple(folder for folder in self.path if not folder.is_relative_to(root))
        if path == self.path:
            return self
        return replace(self, search=self.search.with_path(path), path=path)

    def shell_and_login_views(self) -> list["Loader"]:
        """This shell's and a fresh login's, so that what only the shell provides shows too."""
        return [self, self.after_login()] if self.path else [self]

    def expand_versioned_names(self, names: Sequence[str]) -> list[str]:
        """With the versions that `find_library` would answer for a name that has none."""
        cache = self.search.ld_cache if isinstance(self.search, GlibcSearch) else {}
        starts = tuple(f"{name}." for name in names if name.endswith(".so"))
        return list(dict.fromkeys([*names, *(name for name in cache if name.startswith(starts))]))

    def new_process(self, *, counts_symbols: bool = False) -> SimulatedProcess:
        """An empty process, or for an environment one that runs its Python."""
        process = self._empty_process()
        if self.target.interpreter:
            process.start(self.target.interpreter.program)
        process.checks_all_symbols = counts_symbols
        return process

    def find_system_library(self, name: str) -> LoadedFile | None:
        """What a program with no search paths of its own would get."""
        return self._empty_process().find(name)

    def ld_cache_folders(self) -> list[Path]:
        """Those that `ld.so.cache` leads to."""
        cache = self.search.ld_cache if isinstance(self.search, GlibcSearch) else {}
        return list(dict.fromkeys(file.parent for files in cache.values() for file in files))

    def _empty_process(self) -> SimulatedProcess:
        return SimulatedProcess(
            self.search,
            self.inspector,
            checks_symbols=self.knowledge.is_toolkit_library,
            planned=self.planned_links,
        )


def library_path_variable(target: Target) -> str:
    return "LD_LIBRARY_PATH" if target.platform.system == "linux" else "PATH"
