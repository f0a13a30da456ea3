"""Where to look on this machine, best first. Each place is listed only if the search gets there."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from libshim.providers.stored import STORE_ORIGIN, create_store_provider
from libshim.providers.walk import (
    SearchGap,
    environment_library_folders,
    glob_real_paths,
    walk_for_libraries,
)
from libshim.store import Store, StoreEntry
from libshim.store.archives import is_archive_name
from libshim.store.prefixes import ROOT_FOLDER, is_in_prefix, read_prefix
from libshim.targets import conda

_SEARCH_PATH_WALK_SECONDS = 30
# A blocking open of a named pipe would wait for ever.
_NONBLOCKING_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)


@dataclass
class _SearchPathResult:
    """The folders and archives that were found under the paths that somebody named."""

    folders: list[SearchFolder] = field(default_factory=list)
    archives: list[PackageArchive] = field(default_factory=list)


class LocalSearch:
    """One search of this machine. A folder belongs to the first provider that lists it."""

    def __init__(self, provenance: ProvenanceReader, host: Host, store: Store) -> None:
        self._provenance = provenance
        self._host = host
        self._store = store
        self._loader = provenance.loader
        self._knowledge = self._loader.knowledge
        self._system = self._loader.target.platform.system
        self._places = self._knowledge.places[self._system]
        self._seen_folders: set[Path] = set()
        self._trusted_folders: set[Path] = set()
        self.search_gaps: list[SearchGap] = []

    def create_providers(
        self,
        named: Sequence[Path],
        remembered: Sequence[Path],
        configured: Sequence[Path],
        home_seconds: float,
        uses_distribution: bool,
    ) -> list[Provider]:
        """Return the providers for this machine, best first.

        `named` are this command's `--search` paths, `remembered` are an earlier command's, and
        `configured` are those in the settings. `uses_distribution` lets the store offer what it
        has from apt or dnf.
        """
        for path in named:
            _require_readable(path)
        loader = self._loader
        uid = self._host.uid
        named_files = frozenset(map(real_path, (*named, *remembered, *configured)))

        def folder_provider(rank: Rank, find: Callable[[], Iterable[SearchFolder]]) -> Provider:
            return FolderProvider(rank, self._provenance, find, uid, named_files)

        # The named paths are searched at once, since a bad archive among them is an error.
        in_named = self._search_paths(named, "`--search`")
        in_remembered = cache(lambda: self._search_paths(remembered, "`--search`"))
        in_configured = cache(lambda: self._search_paths(configured, "the configured search path"))
        in_store = partial(self._store_entries, uses_distribution)
        return [
            RuntimeLibraryProvider(loader),
            folder_provider(Rank.SEARCH_OPTION, lambda: in_named.folders),
            ArchiveProvider(Rank.SEARCH_OPTION, loader, lambda: in_named.archives),
            folder_provider(Rank.SAVED_SEARCH_OPTION, lambda: in_remembered().folders),
            ArchiveProvider(Rank.SAVED_SEARCH_OPTION, loader, lambda: in_remembered().archives),
            folder_provider(Rank.TARGET, self._target_folders),
            folder_provider(Rank.DISK, lambda: [*in_configured().folders, *self._system_folders()]),
            create_store_provider(Rank.DISK, self._provenance, in_store, STORE_ORIGIN),
            folder_provider(Rank.DISK, self._conda_folders),
            folder_provider(Rank.HOME, lambda: self._home_folders(home_seconds)),
            ArchiveProvider(Rank.DISCOVERED_ARCHIVE, loader, lambda: in_configured().archives),
            ArchiveProvider(Rank.DISCOVERED_ARCHIVE, loader, self._home_archives, uid),
        ]

    def _take_unseen_folders(
        self, paths: Iterable[Path], origin: str, *, is_trusted: bool = True
    ) -> list[SearchFolder]:
        """Return the folders among `paths` that no provider has yet, and mark them as seen.

        A folder that was listed as untrusted is listed again when there is a reason to trust it.
        """
        seen = self._trusted_folders if is_trusted else self._seen_folders
        unseen = [path for path in dict.fromkeys(paths) if path not in seen]
        self._seen_folders.update(unseen)
        if is_trusted:
            self._trusted_folders.update(unseen)
        return [SearchFolder(path, origin, is_trusted) for path in unseen]

    def _toolkit_folders(
        self, roots: Iterable[Path], origin: str, *, is_trusted: bool = True
    ) -> list[SearchFolder]:
        """Return the unseen folders in which toolkits installed at `roots` would keep files."""
        paths = glob_real_paths(roots, self._places.in_toolkit)
        return self._take_unseen_folders(paths, origin, is_trusted=is_trusted)

    def _search_paths(self, paths: Sequence[Path], origin: str) -> _SearchPathResult:
        """Return what lies at some named paths, each a folder, an archive or a library."""
        found = _SearchPathResult()
        for path in filter(os.path.exists, paths):
            if path.is_dir():
                walk = walk_for_libraries(
                    real_path(path), self._loader, _SEARCH_PATH_WALK_SECONDS, follows_links=True
                )
                self.search_gaps += walk.search_gaps
                found.folders += self._toolkit_folders([path], origin)
                found.folders += self._take_unseen_folders(walk.folders, origin)
                found.archives += self._identify_archives(walk.archives)
            elif is_archive_name(path.name) or not self._knowledge.is_library_name(path.name):
                found.archives.append(identify_archive(path, self._knowledge))
            else:
                folder = real_path(path.parent)
                found.folders += self._take_unseen_folders([folder], origin, is_trusted=False)
        return found

    def _target_folders(self) -> list[SearchFolder]:
        """Return the target's own folders that may hold libraries."""
        target = self._loader.target
        if target.interpreter:
            import_path = target.interpreter.import_path
            paths = list(glob_real_paths(import_path, self._places.in_site_packages))
        else:
            paths = [binary.parent for binary in target.binaries]
        if target.kind in ("venv", "conda"):  # A system Python's prefix is /usr, which comes later.
            paths += glob_real_paths([target.path], self._places.in_toolkit)
        return self._take_unseen_folders(paths, "this environment")

    def _system_folders(self) -> Iterator[SearchFolder]:
        """Yield the folders that this shell, the loader's cache, modules and installers lead to."""
        yield from self._shell_folders()
        ld_cache_folders = map(real_path, self._loader.ld_cache_folders())
        yield from self._take_unseen_folders(ld_cache_folders, "the system's folders")
        yield from self._module_folders()
        roots = self._usual_toolkit_roots()
        yield from self._toolkit_folders(roots, "the system's folders", is_trusted=False)

    def _shell_folders(self) -> Iterator[SearchFolder]:
        """Yield the folders on this shell's search path, and those of the toolkits it names."""
        host = self._host
        loader = self._loader
        search_path = map(real_path, loader.path)
        yield from self._take_unseen_folders(search_path, "this shell's search path")
        for pattern in self._places.variables:
            for name in sorted(fnmatch.filter(loader.variables, pattern)):
                yield from self._toolkit_folders(host.paths_in_variable(name), f"`{name}`")
        roots = self._toolkit_roots_above([*loader.path, *host.paths_in_variable("PATH")])
        yield from self._toolkit_folders(roots, "a toolkit on this shell's path")

    def _usual_toolkit_roots(self) -> list[Path]:
        """Return the toolkits that are installed where their installers put them."""
        if self._system == "linux":
            parents = [self._host.root]
        else:
            parents = self._host.paths_in_variable("PROGRAMFILES")
        roots = []
        for parent in parents:
            for pattern in self._places.toolkits:
                roots += glob_sorted(parent, pattern)
        return roots

    def _module_folders(self) -> Iterator[SearchFolder]:
        """Yield the folders of the toolkits that `module load` could give."""
        if not (self._places.modules and self._host.variables.get("MODULEPATH")):
            return
        from libshim.providers.modulefiles import LIMIT_REACHED_MESSAGE, scan_modules

        modules = scan_modules(re.compile(self._places.modules, re.IGNORECASE), self._host)
        if modules.hit_limit:
            self.search_gaps.append(SearchGap(LIMIT_REACHED_MESSAGE, hit_limit=True))
        for name, folders in modules.folders.items():
            roots = [*folders, *self._toolkit_roots_above(folders)]
            yield from self._toolkit_folders(roots, f"the module `{name}`")

    def _store_entries(self, uses_distribution: bool) -> Iterator[StoreEntry]:
        """Yield the store's entries, without a distribution's packages if those are not used.

        A prefix that has moved is left out, since its libraries name its old folder.
        """
        for entry in self._store.entries():
            if is_in_prefix(entry.directory / ROOT_FOLDER) and not read_prefix(entry):
                continue
            if uses_distribution or not (entry.package and entry.package.is_distro_package):
                yield entry

    def _conda_folders(self) -> Iterator[SearchFolder]:
        """Yield the folders of conda's environments, then of the known packages in its cache."""
        for prefix in conda.list_conda_environments(self._host):
            paths = environment_library_folders(prefix, self._loader)
            origin = f"conda environment `{prefix.name}`"
            yield from self._take_unseen_folders(paths, origin, is_trusted=False)

        origin = "conda's package cache"
        for folder in conda.list_package_caches(self._host):
            known_packages = []
            for path in conda.cached_packages(folder):
                package_name = path.name.rsplit("-", 2)[0]  # Of `NAME-VERSION-BUILD`.
                if self._knowledge.rows_for_package(package_name):
                    known_packages.append(path)
            is_own = conda.is_own_package_cache(folder, self._loader.target, self._host)
            yield from self._toolkit_folders(known_packages, origin, is_trusted=is_own)

    def _home_folders(self, seconds: float) -> list[SearchFolder]:
        """Return the folders with libraries that a walk of the home folder finds in `seconds`."""
        home = real_path(self._host.home)
        if home == home.parent:  # An account with no home of its own.
            return []
        own_folders = frozenset(map(real_path, [self._host.data_directory, self._store.directory]))
        walk = walk_for_libraries(home, self._loader, seconds, skip=own_folders)
        self.search_gaps += walk.search_gaps
        return self._take_unseen_folders(walk.folders, "your home folder", is_trusted=False)

    def _home_archives(self) -> list[PackageArchive]:
        """Return the archives that lie directly in the home folder or in its `Downloads`."""
        home = real_path(self._host.home)
        archives = []
        for folder in (home, home / "Downloads"):
            archives += self._identify_archives(folder / name for name in list_names(folder))
        return archives

    def _identify_archives(self, paths: Iterable[Path]) -> list[PackageArchive]:
        """Return the archives among `paths` whose names follow a known scheme."""
        archives = []
        for path in paths:
            if archive := identify_archive_by_name(path, self._knowledge):
                archives.append(archive)
        return archives

    def _toolkit_roots_above(self, folders: Iterable[Path]) -> list[Path]:
        """Return the parents of `folders` that are the top of a toolkit.

        A module puts a toolkit's `bin` and `lib64` on the path, but not its other folders.
        """
        roots = []
        for folder in folders:
            if os.path.isdir(folder.parent / self._places.toolkit_mark):
                roots.append(folder.parent)
        return roots


def _require_readable(path: Path) -> None:
    """Raise `InputError` if a path that was given to `--search` cannot be opened."""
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
