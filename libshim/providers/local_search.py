"""Where to look on this machine, best first. Each place is listed only if the search gets there."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import glob_sorted, list_names, real_path
from libshim.model.errors import InputError
from libshim.model.plan import Rank
from libshim.providers import Provider
from libshim.providers.archive_names import (
    PackageArchive,
    identify_archive,
    identify_archive_by_name,
)
from libshim.providers.archives import ArchiveProvider
from libshim.providers.folder import FolderProvider, SearchFolder
from libshim.providers.provenance import ProvenanceReader
from libshim.providers.runtime import RuntimeLibraryProvider
from libshim.providers.stored import create_store_provider
from libshim.providers.walk import (
    SearchGap,
    environment_library_folders,
    glob_real_paths,
    walk_for_libraries,
)
from libshim.store import Store
from libshim.store.archives import is_archive_name
from libshim.targets import conda

_SEARCH_PATH_WALK_SECONDS = 30
_NONBLOCKING_READ_FLAGS = os.O_RDONLY | getattr(
    os, "O_NONBLOCK", 0
)  # Opening a named pipe would wait for ever.


@dataclass
class _SearchPathResult:
    folders: list[SearchFolder] = field(default_factory=list)
    archives: list[PackageArchive] = field(default_factory=list)


class LocalSearch:
    def __init__(self, provenance: ProvenanceReader, host: Host, store: Store) -> None:
        self._provenance, self._loader, self._host = provenance, provenance.loader, host
        self._store, self._knowledge = store, self._loader.knowledge
        self._system = self._loader.target.platform.system
        self._places = self._knowledge.places[self._system]
        self._seen_folders: set[Path] = set()
        self.search_gaps: list[SearchGap] = []

    def create_providers(
        self,
        named: Sequence[Path],
        remembered: Sequence[Path],
        configured: Sequence[Path],
        home_seconds: float,
    ) -> list[Provider]:
        """The paths are those of `--search` now, of an earlier one, and of the settings."""
        for path in named:
            _require_readable(path)
        provenance, loader, uid = self._provenance, self._loader, self._host.uid
        files = frozenset(real_path(path) for path in (*named, *remembered, *configured))
        folders = partial(FolderProvider, provenance=provenance, uid=uid, named_files=files)
        now = self._search_paths(named, "`--search`")  # At once, since a bad archive is an error.
        earlier = cache(lambda: self._search_paths(remembered, "`--search`"))
        site = cache(lambda: self._search_paths(configured, "the configured search path"))
        return [
            RuntimeLibraryProvider(loader),
            folders(Rank.SEARCH_OPTION, find_folders=lambda: now.folders),
            ArchiveProvider(Rank.SEARCH_OPTION, loader, lambda: now.archives),
            folders(Rank.SAVED_SEARCH_OPTION, find_folders=lambda: earlier().folders),
            ArchiveProvider(Rank.SAVED_SEARCH_OPTION, loader, lambda: earlier().archives),
            folders(
                Rank.TARGET,
                find_folders=lambda: self._take_unseen_folders(
                    self._target_folders(), "this environment"
                ),
            ),
            folders(Rank.DISK, find_folders=lambda: [*site().folders, *self._system_folders()]),
            create_store_provider(Rank.DISK, provenance, self._store.entries, "libshim's store"),
            folders(Rank.DISK, find_folders=self._conda_folders),
            folders(Rank.HOME, find_folders=lambda: self._home_folders(home_seconds)),
            ArchiveProvider(Rank.DISCOVERED_ARCHIVE, loader, lambda: site().archives),
            ArchiveProvider(Rank.DISCOVERED_ARCHIVE, loader, self._home_archives, uid),
        ]

    def _take_unseen_folders(
        self, paths: Iterable[Path], origin: str, *, chosen: bool = True
    ) -> list[SearchFolder]:
        fresh = [path for path in dict.fromkeys(paths) if path not in self._seen_folders]
        self._seen_folders.update(fresh)
        return [SearchFolder(path, origin, chosen) for path in fresh]

    def _toolkit_folders(
        self, roots: Iterable[Path], origin: str, *, chosen: bool = True
    ) -> list[SearchFolder]:
        return self._take_unseen_folders(
            glob_real_paths(roots, self._places.in_toolkit), origin, chosen=chosen
        )

    def _search_paths(self, paths: Sequence[Path], origin: str) -> _SearchPathResult:
        found = _SearchPathResult()
        for path in filter(os.path.exists, paths):
            if path.is_dir():
                tree = walk_for_libraries(
                    real_path(path), self._loader, _SEARCH_PATH_WALK_SECONDS, follows_links=True
                )
                self.search_gaps += tree.search_gaps
                found.folders += self._toolkit_folders([path], origin) + self._take_unseen_folders(
                    tree.folders, origin
                )
                found.archives += self._identify_archives(tree.archives)
            elif is_archive_name(path.name) or not self._knowledge.is_library_name(path.name):
                found.archives.append(identify_archive(path, self._knowledge))
            else:
                found.folders += self._take_unseen_folders(
                    [real_path(path.parent)], origin, chosen=False
                )
        return found

    def _target_folders(self) -> Iterator[Path]:
        target = self._loader.target
        if not target.interpreter:
            yield from (binary.parent for binary in target.binaries)
            return
        yield from glob_real_paths(target.interpreter.import_path, self._places.in_site_packages)
        if target.kind != "system":  # A system Python's prefix is /usr, which comes later.
            yield from glob_real_paths([target.path], self._places.in_toolkit)

    def _system_folders(self) -> Iterator[SearchFolder]:
        host, loader = self._host, self._loader
        yield from self._take_unseen_folders(
            map(real_path, loader.path), "this shell's search path"
        )
        for pattern in self._places.variables:
            for name in sorted(fnmatch.filter(loader.variables, pattern)):
                yield from self._toolkit_folders(host.paths_in_variable(name), f"`{name}`")
        on_path = self._toolkit_roots_above([*loader.path, *host.paths_in_variable("PATH")])
        yield from self._toolkit_folders(on_path, "a toolkit on this shell's path")
        yield from self._take_unseen_folders(
            map(real_path, loader.ld_cache_folders()), "the system's folders"
        )
        yield from self._module_folders()
        parents = [host.root] if self._system == "linux" else host.paths_in_variable("PROGRAMFILES")
        roots = [r for p in parents for name in self._places.toolkits for r in glob_sorted(p, name)]
        yield from self._toolkit_folders(roots, "the system's folders", chosen=False)

    def _module_folders(self) -> Iterator[SearchFolder]:
        if not (self._places.modules and self._host.variables.get("MODULEPATH")):
            return
        from libshim.providers.modulefiles import LIMIT_REACHED_MESSAGE, scan_modules

        modules = scan_modules(re.compile(self._places.modules, re.IGNORECASE), self._host)
        self.search_gaps += (
            [SearchGap(LIMIT_REACHED_MESSAGE, hit_limit=True)] if modules.hit_limit else []
        )
        for name, folders in modules.folders.items():
            yield from self._toolkit_folders(
                [*folders, *self._toolkit_roots_above(folders)], f"the module `{name}`"
            )

    def _conda_folders(self) -> Iterator[SearchFolder]:
        for prefix in conda.list_conda_environments(self._host):
            paths = environment_library_folders(prefix, self._loader)
            yield from self._take_unseen_folders(
                paths, f"conda environment `{prefix.name}`", chosen=False
            )
        cached = conda.cached_packages(self._host)
        known = [
            path for path in cached if self._knowledge.rows_for_package(path.name.rsplit("-", 2)[0])
        ]
        yield from self._toolkit_folders(known, "conda's package cache", chosen=False)

    def _home_folders(self, seconds: float) -> list[SearchFolder]:
        home = real_path(self._host.home)
        if home == home.parent:  # An account with no home of its own.
            return []
        ours = frozenset(map(real_path, [self._host.data_directory, self._store.directory]))
        tree = walk_for_libraries(home, self._loader, seconds, ours)
        self.search_gaps += tree.search_gaps
        return self._take_unseen_folders(tree.folders, "your home folder", chosen=False)

    def _home_archives(self) -> list[PackageArchive]:
        home = real_path(self._host.home)
        return self._identify_archives(
            f / name for f in (home, home / "Downloads") for name in list_names(f)
        )

    def _identify_archives(self, paths: Iterable[Path]) -> list[PackageArchive]:
        return list(
            filter(None, (identify_archive_by_name(path, self._knowledge) for path in paths))
        )

    def _toolkit_roots_above(self, folders: Iterable[Path]) -> list[Path]:
        """A module puts a toolkit's `bin` and `lib64` on the path, but not its other folders."""
        return [f.parent for f in folders if os.path.isdir(f.parent / self._places.toolkit_mark)]


def _require_readable(path: Path) -> None:
    try:
        if path.is_dir():
            os.scandir(path).close()
        else:
            os.close(os.open(path, _NONBLOCKING_READ_FLAGS))
    except OSError as error:
        raise InputError(
            "bad-input",
            f"cannot search `{path}`",
            cause=error.strerror,
            hint="give `--search` a folder or an archive that you can read.",
        ) from None
