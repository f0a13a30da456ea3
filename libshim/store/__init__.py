"""Downloaded, unpacked and rescued files, shared by all of a user's or a group's environments."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from libshim.model.errors import LibshimError
from libshim.model.package import Download, Package, PatternsByFamily
from libshim.model.platform import System
from libshim.model.progress import Progress
from libshim.store import claims, pruning, streamed_files
from libshim.store.entries import (
    StoreEntry,
    entry_folder_containing,
    read_entries,
    read_entry,
    read_family_entries,
)
from libshim.store.files import translate_os_errors
from libshim.store.layout import StoreLayout
from libshim.store.leases import acquire_lease
from libshim.store.prefixes import (
    Prefix,
    find_stored_archive,
    is_in_prefix,
    prefix_containing,
    read_prefix,
)
from libshim.store.pruning import PrunedFiles
from libshim.store.streamed_files import StreamedFile

if TYPE_CHECKING:  # `check` only reads the store, and should not wait for these.
    from libshim.net.retry import RetryPolicy
    from libshim.net.session import Network
    from libshim.store.prefix_install import ArchiveWriter

__all__ = [
    "Prefix",
    "PrunedFiles",
    "Store",
    "StoreEntry",
    "StreamedFile",
    "entry_containing",
    "entry_folders_by_store",
    "is_in_prefix",
    "prefix_containing",
]


class Store:
    """One store on disk.

    Nothing is created until something is written. Each thread needs its own instance.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._layout = StoreLayout(directory)
        self._session: ExitStack | None = None
        self._has_lease = False

    @staticmethod
    def root_containing(file: Path) -> Path | None:
        """Return the folder of the store that a file is in, if it is in one."""
        folder = entry_folder_containing(file)
        return folder.parent.parent if folder else None

    @property
    def is_writable(self) -> bool:
        return os.access(self._layout.claims_folder, os.W_OK)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `prune` from removing any entry that is listed or made inside this block.

        Hold it from the first look at the entries until the generation that claims them exists.
        """
        if self._session:
            yield
            return
        try:
            with ExitStack() as self._session:
                yield
        finally:
            self._session = None
            self._has_lease = False

    def entries(self) -> list[StoreEntry]:
        """Return the sound entries that hold files.

        A damaged entry is replaced when it is next fetched.
        """
        try:
            if self._session and self._layout.work_folder.is_dir():
                with suppress(OSError):  # A store that is read-only or full can still be read.
                    self._acquire_lease()
            return [entry for entry in read_entries(self._layout) if entry.files]
        except OSError:
            return []

    def find_dependencies(self, package: Package) -> dict[str, StoreEntry | None]:
        """Return, by name, the entry of each package that came along with one, or None.

        Another version will do if that one is gone, since data is updated apart from its library.
        """
        found = {}
        for dependency in package.depends:
            name = dependency.partition(" ")[0]
            entries = [entry for entry in read_family_entries(self._layout, name) if entry.files]
            exact = [entry for entry in entries if str(entry.package) == dependency]
            if package.is_distro_package or exact:
                found[name] = max(exact or entries, key=lambda each: each.size, default=None)
        return found

    def fetch(
        self,
        downloads: Sequence[Download],
        system: System,
        network: "Network",
        progress: Progress,
        *,
        retry_policy: "RetryPolicy | None" = None,
    ) -> list[StoreEntry]:
        """Download packages, and return an entry for each family asked for that they hold."""
        if not downloads:
            return []
        from libshim.store.fetching import PackageFetcher

        with self._open_for_writing():
            fetcher = PackageFetcher(self._layout, system, network, progress, retry_policy)
            return fetcher.run(downloads)

    def unpack(
        self,
        path: Path,
        package: Package,
        families: PatternsByFamily,
        system: System,
        progress: Progress,
    ) -> list[StoreEntry]:
        """Unpack an archive, and return an entry for each of `families` that it holds, if any."""
        from libshim.store.unpacking import unpack_local_archive

        with self._open_for_writing():
            return unpack_local_archive(self._layout, path, package, families, system, progress)

    def prefixes(self) -> list[Prefix]:
        """Return the sound prefixes."""
        return list(filter(None, map(read_prefix, self.entries())))

    def without_stored_archives(self, downloads: Iterable[Download]) -> list[Download]:
        """Return the downloads whose archive no prefix has."""
        pending = list(downloads)
        prefixes = self.prefixes() if pending else []
        return [each for each in pending if not find_stored_archive(each.package, prefixes)]

    def install_prefix(
        self,
        packages: Sequence[Package],
        write_archives: "ArchiveWriter",
        progress: Progress,
        setup_commands: Sequence[Sequence[str]] = (),
    ) -> Prefix:
        """Return the prefix with these packages, the main one first, and make it if need be.

        `write_archives` is asked only for the archives that no other prefix has.
        """
        from libshim.store.prefix_install import PrefixInstaller

        installer = PrefixInstaller(
            self._layout, packages, write_archives, setup_commands, progress
        )
        with self._open_for_writing():
            return installer.install()

    def fetch_prefix(
        self, downloads: Sequence[Download], network: "Network", progress: Progress
    ) -> Prefix:
        """Download conda packages, the main one first, and install them as one prefix."""
        from libshim.store.fetching import PackageFetcher

        by_package = {download.package: download for download in downloads}

        def write_archives(paths: Mapping[Package, Path]) -> None:
            fetcher = PackageFetcher(self._layout, "linux", network, progress, None)
            fetcher.save_archives({by_package[package]: path for package, path in paths.items()})

        return self.install_prefix(list(by_package), write_archives, progress)

    def adopt_files(
        self, family: str, files: Mapping[str, Path], package: Package | None, progress: Progress
    ) -> StoreEntry:
        """Keep files that may vanish, under the given names: by hard link, or else by copy."""
        from libshim.store.adoption import adopt_files

        with self._open_for_writing():
            return adopt_files(self._layout, family, files, package, progress)

    def add_streamed_files(
        self,
        family: str,
        files: Sequence[StreamedFile],
        package: Package | None,
        licence: bytes,
        progress: Progress,
    ) -> StoreEntry:
        """Keep files whose hashes are known beforehand, as a bundle's are."""
        with self._open_for_writing():
            return streamed_files.store_streamed_files(
                self._layout, family, files, package, licence, progress
            )

    def claim(self, user: Path, target: Path, entries: Sequence[StoreEntry]) -> None:
        """Record that the generation `user`, of the environment `target`, needs just `entries`."""
        if not entries:
            self.release_claim(user)
            return
        with self._open_for_writing():
            for entry in entries:
                if not entry.directory.is_dir():
                    raise LibshimError(
                        "store-unusable",
                        f"`{entry.directory}` was removed from the store a moment ago",
                        hint="run `libshim fix` again.",
                    )
            entry_names = [entry.directory.name for entry in entries]
            claims.write_claim(self._layout, user, target, entry_names)

    def release_claim(self, user: Path) -> None:
        """Record that the generation `user` needs no entries."""
        claims.remove_claim(self._layout, user)

    def targets_using(self, entry: StoreEntry) -> list[Path]:
        """Return the environments whose claims keep an entry in the store."""
        with translate_os_errors(self.directory):
            all_claims = claims.read_claims(self._layout, strict=False).values()
        targets = set()
        for claim in all_claims:
            if entry.directory.name in claim.entries and not claims.is_stale(claim):
                targets.add(claim.target_path)
        return sorted(targets)

    def targets_by_generation(self) -> dict[Path, Path]:
        """Return the environment of each generation that has a claim, stale or not."""
        with translate_os_errors(self.directory):
            all_claims = claims.read_claims(self._layout, strict=False).values()
        return {claim.generation_path: claim.target_path for claim in all_claims}

    def prune(
        self,
        dry_run: bool,
        *,
        wait: float = 10,
        without: Sequence[Path] = (),
        keep: Sequence[Path] = (),
    ) -> PrunedFiles:
        """Remove the entries that no generation claims, and any leftovers.

        Give up if the store is still in use after `wait` seconds. A dry run writes nothing. The
        claims of the generations in `without` do not count. The entries in `keep` stay.
        """
        with translate_os_errors(self.directory):
            return pruning.prune(self._layout, dry_run, wait, without, keep)

    @contextmanager
    def _open_for_writing(self) -> Iterator[None]:
        """Create the store's folders, hold a lease, and turn an `OSError` into our own error."""
        with translate_os_errors(self.directory), self.in_use():
            self._layout.create_folders()
            self._acquire_lease()
            yield

    def _acquire_lease(self) -> None:
        """Take a lease that lasts until the `in_use` block ends, unless one is held already."""
        if self._session and not self._has_lease:
            self._session.enter_context(acquire_lease(self._layout))
            self._has_lease = True


def entry_containing(file: Path) -> StoreEntry | None:
    """Return the entry that a file is in, or None if it is in none or the entry is damaged."""
    folder = entry_folder_containing(file)
    return read_entry(folder) if folder else None


def entry_folders_by_store(files: Iterable[Path]) -> dict[Path, set[Path]]:
    """Return the folders of the entries that the files are in, grouped by store.

    A kept file may lie in another store than today's.
    """
    found: dict[Path, set[Path]] = {}
    for folder in filter(None, map(entry_folder_containing, files)):
        found.setdefault(folder.parent.parent, set()).add(folder)
    return found
