"""A prefix is an entry in which packages are installed whole, with what they depend on.

    root/         the packages' files
    packages/     their archives, for `export`, and for other prefixes with the same package
    libraries/    for a distribution's packages: links to their libraries, and the overlay
    prefix.json   the record

The entry lists only its archives, programs and libraries. To list all would slow each look at
the store.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename

from libshim.formats.prefix import PREFIX_RECORD_FILENAME, PrefixRecord, read_prefix_record
from libshim.host.folders import real_path
from libshim.model.package import Package
from libshim.model.pins import LockedPackage
from libshim.store.entries import StoreEntry, entry_folder_containing, read_entry
from libshim.targets.conda import conda_packages, list_package_files

ROOT_FOLDER = "root"
ARCHIVES_FOLDER = "packages"
LIBRARIES_FOLDER = "libraries"
_VARIANT_SUFFIX = r"[-.](im)?\d.*|-(free|nonfree|nox|real|bin)|\.[\w-]+"


@dataclass(frozen=True)
class Prefix:
    """One prefix in a store."""

    entry: StoreEntry
    record: PrefixRecord

    @property
    def root(self) -> Path:
        return self.entry.directory / ROOT_FOLDER

    @property
    def packages(self) -> tuple[Package, ...]:
        return self.record.packages

    @property
    def variables(self) -> dict[str, str]:
        return self.record.variables

    @property
    def is_from_distribution(self) -> bool:
        return self.packages[0].is_distro_package

    def archive_of(self, package: Package) -> Path:
        """Return the archive that one of the packages was installed from."""
        return self.entry.directory / ARCHIVES_FOLDER / archive_filename(package)

    def consists_of(self, packages: Iterable[Package | LockedPackage]) -> bool:
        """Say whether the prefix has these releases and no others."""
        hashes = {package.filename: package.sha256 for package in self.packages}
        wanted = {package.filename: package.sha256 for package in packages}
        if wanted.keys() != hashes.keys():
            return False
        return all(sha256 in (None, hashes[filename]) for filename, sha256 in wanted.items())

    def find_program(self, name: str) -> Path | None:
        """Return the program that an installation of these packages would offer under a name."""
        path = find_program_path(name, self.record.programs)
        return self.root / path if path else None

    def package_of(self, program: Path) -> Package:
        """Return the package that holds one of the programs."""
        name = self.record.programs[program.relative_to(self.root).as_posix()]
        return next(package for package in self.packages if package.name == name)

    def list_programs_of(self, package: Package) -> list[str]:
        """Return the names of one package's programs."""
        names = []
        for path, owner in self.record.programs.items():
            if owner == package.name:
                names.append(basename(path).removesuffix(".exe"))
        return names


def find_program_path(name: str, paths: Iterable[str]) -> str | None:
    """Return the path of the program with a name, or else of the one that stands for it.

    A distribution's install script would link `convert` to `convert-im6.q16`, and `java` to the
    one in the JVM's own folder.
    """
    variant = re.compile(rf"{re.escape(name)}({_VARIANT_SUFFIX})?")
    matches = [path for path in paths if variant.fullmatch(basename(path))]
    matches.sort(key=lambda path: (basename(path) != name, path.count("/"), path))
    return matches[0] if matches else None


def plain_program_name(path: str) -> str:
    """Return the name that a program stands for: `convert` for `convert-im6.q16`."""
    return re.sub(rf"(?<=.)({_VARIANT_SUFFIX})$", "", basename(path))


def archive_filename(package: Package) -> str:
    """Return the name under which a prefix keeps a package's archive."""
    return re.sub(r"[^\w.+~-]", "_", str(package.filename), flags=re.ASCII).lstrip(".")


def find_stored_archive(package: Package, prefixes: Iterable[Prefix]) -> Path | None:
    """Return the archive with a package's hash, if one of these prefixes has it."""
    for prefix in prefixes:
        for stored in prefix.packages:
            if stored.sha256 == package.sha256:
                return prefix.archive_of(stored)
    return None


def read_prefix(entry: StoreEntry) -> Prefix | None:
    """Return the prefix in an entry, or None if it has none that works from where it now is."""
    if PREFIX_RECORD_FILENAME not in entry.files:
        return None
    record = read_prefix_record(entry.directory)
    if not (record and record.packages):
        return None
    prefix = Prefix(entry, record)
    has_moved = real_path(Path(record.location)) != real_path(entry.directory)
    if has_moved and not prefix.is_from_distribution:
        return None
    return prefix


def is_in_prefix(file: Path) -> bool:
    """Say whether a file is in a prefix, sound or not."""
    folder = entry_folder_containing(file)
    return bool(folder and os.path.isfile(folder / PREFIX_RECORD_FILENAME))


def list_main_package_filenames(entry_folder: Path) -> set[str]:
    """Return the names of the main package's files, in the conda prefix of a store entry."""
    record = read_prefix_record(entry_folder)
    if not record:
        return set()
    root = entry_folder / ROOT_FOLDER
    main = [package for package in conda_packages(root) if package.name == record.packages[0].name]
    return {file.name for file in list_package_files(main, root)}


def prefix_containing(file: Path) -> Prefix | None:
    """Return the sound prefix that a file is in, if there is one."""
    folder = entry_folder_containing(file)
    entry = read_entry(folder) if folder and is_in_prefix(file) else None
    return read_prefix(entry) if entry else None
