"""A conda package with its solved dependencies, and how much of them a library needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

from libshim.loader.copies import find_copies
from libshim.loader.target_loader import Loader
from libshim.net.conda_contents import CondaPackageContents, PackageListing
from libshim.net.distributions.package_names import main_library
from libshim.net.listing import IndexFile

# A library's package may depend on one of these for its tools or bindings.
_IGNORED_DEPENDENCY_PREFIXES = ("_", "python", "pypy", "perl", "r-base", "sysroot")


@dataclass(frozen=True)
class CondaClosure:
    """One package, and the release that was chosen of each that it depends on."""

    name: str
    files: dict[str, IndexFile]  # By package, this one first.
    contents: CondaPackageContents
    loader: Loader

    @property
    def main_file(self) -> IndexFile:
        return self.files[self.name]

    @cached_property
    def lacking_packages(self) -> dict[str, PackageListing]:
        """This package, each dependency whose main library the machine lacks, and so on down."""
        return self._walk(self.name, self._is_lacking)

    def must_be_installed_whole(self) -> bool:
        """Say whether a library among the lacking packages would not work as a single file."""
        # Its own listing is at hand, and may spare the requests for the others.
        if self._is_tied_to_prefix(self.name, self.contents.read_listing(self.main_file)):
            return True
        return any(starmap(self._is_tied_to_prefix, self.lacking_packages.items()))

    @cached_property
    def libraries(self) -> set[str]:
        """The names of the libraries that an installation of all this has."""
        names: set[str] = set()
        for listing in self._walk(self.name, lambda name, listing: True).values():
            names.update(listing.libraries)
        return names

    def _is_tied_to_prefix(self, name: str, listing: PackageListing) -> bool:
        return self._links_to_another_package(name, listing) or self._needs_prefix(name, listing)

    def _links_to_another_package(self, name: str, listing: PackageListing) -> bool:
        """Say whether a name that is needed is only a link, as `libblas.so.3` is to OpenBLAS.

        A dependency's link with no version is only for compilers.
        """
        has_soname = any(".so." in library for library in listing.libraries)
        return listing.has_only_links and (has_soname or name == self.name)

    def _needs_prefix(self, name: str, listing: PackageListing) -> bool:
        """Say whether a package's libraries look for files in the folder that they were built in.

        Those files are its own, or those of a dependency that has no libraries. A DLL looks for
        them from its own folder, so no path in it shows that it does.
        """
        knowledge = self.loader.knowledge
        if name in knowledge.conda.work_alone:
            return False
        if self.loader.target.platform.system == "windows":
            has_files = listing.has_runtime_files and name not in knowledge.conda.dlls_work_alone
            return has_files and bool(listing.libraries)
        if not listing.has_prefix_compiled_in:
            return False
        if knowledge.data.rows_for(*listing.libraries):
            return False  # The manifests know how to show it its files.
        if listing.has_runtime_files:
            return True
        below = self._walk(name, lambda name, listing: True).values()
        return any(each.has_runtime_files and not each.libraries for each in below)

    def _is_lacking(self, name: str, listing: PackageListing) -> bool:
        """Say whether the target lacks a package's main library, without this shell's variables."""
        if not listing.libraries:
            return True  # Its own dependencies will tell.
        return not find_copies(main_library(name, listing.libraries), self.loader)

    def _walk(
        self, start: str, is_wanted: Callable[[str, PackageListing], bool]
    ) -> dict[str, PackageListing]:
        """Return the listings of a package and of the wanted ones below it, nearest first."""
        found = {start: self.contents.read_listing(self.files[start])}
        seen = {start}
        level = [start]
        while level:
            files = {}
            for name in level:
                for dependency in self._list_dependencies(name):
                    if dependency not in seen:
                        files[dependency] = self.files[dependency]
            seen.update(files)
            listings = self.contents.read_listings(files)
            level = [name for name, listing in listings.items() if is_wanted(name, listing)]
            found.update((name, listings[name]) for name in level)
        return found

    def _list_dependencies(self, name: str) -> list[str]:
        """Return the chosen packages that one depends on, but for interpreters and compilers."""
        names = []
        for dependency in self.files[name].depends:
            other = re.split(r"[^\w.-]", dependency)[0]
            if other in self.files and not other.startswith(_IGNORED_DEPENDENCY_PREFIXES):
                names.append(other)
        return names
