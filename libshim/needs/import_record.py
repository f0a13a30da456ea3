"""What importing each package has shown, remembered until its files or the machine change."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.model.names import is_within, library_base_name
from libshim.needs.cache_file import CacheFile, digest_of, machine_fingerprint
from libshim.needs.observed import MissedLibrary
from libshim.needs.packages import PythonPackage, file_fingerprint


@dataclass(frozen=True)
class FailedImport:
    """One module or binary that did not load, and the libraries that it looked for in vain."""

    step: str  # The module's name, or the binary's file name.
    error: str
    blamed: tuple[MissedLibrary, ...] = ()  # Those that its error names.
    unblamed: tuple[MissedLibrary, ...] = ()
    lacks_python_module: bool = False
    timed_out: bool = False

    @property
    def misses(self) -> tuple[MissedLibrary, ...]:
        return *self.blamed, *self.unblamed

    @property
    def points_to_native_code(self) -> bool:
        """Whether its error names some library, or is a crash."""
        return bool(re.search(r"\.so\b|\.dll\b|\bDLL\b|was killed", self.error))


@dataclass(frozen=True)
class ImportRecord:
    """How the import of one package and its submodules went."""

    failures: tuple[FailedImport, ...] = ()
    loaded_files: tuple[str, ...] = ()  # All the binaries that the process had in the end.
    python_paths: tuple[str, ...] = ()  # The source that it ran, and where it sought any in vain.
    tolerated: tuple[MissedLibrary, ...] = ()  # What the modules that imported did without.
    unobtainable: tuple[str, ...] = ()  # What its code names, and a fix has sought in vain.

    def list_loaded_libraries(self) -> set[str]:
        """Return the base names of the binaries that the process had."""
        return {library_base_name(os.path.basename(file)) for file in self.loaded_files}

    def find_failure(self, steps: Iterable[str]) -> FailedImport | None:
        """Return the first failure of one of these steps, or of a package above one."""
        steps = list(steps)
        for failure in self.failures:
            if any(is_within(step, failure.step) for step in steps):
                return failure
        return None


@dataclass(frozen=True)
class FixInEffect:
    """As much of a target's fix as an import depends on."""

    root: Path | None = None  # The folder that holds its generations.
    generation: str = ""
    link_names: frozenset[str] = frozenset()
    consumers: frozenset[str] = frozenset()  # Those that it has a section for.


class _CacheEntry(msgspec.Struct):
    """One package's record, and what it rests on."""

    state: str  # The fingerprint of the package, the machine and the files that were loaded.
    generation: str | None  # None if the fix had no part in it.
    record: ImportRecord


class ImportCache:
    """The records of one target's packages, under one library path."""

    def __init__(self, loader: Loader, host: Host) -> None:
        self._file = CacheFile("imports", loader, host, _CacheEntry)
        self._entries = self._file.read()
        self._machine = machine_fingerprint(loader)
        self._file_fingerprint = cache(file_fingerprint)

    def get(self, package: PythonPackage, fix: FixInEffect) -> ImportRecord | None:
        """Return a package's record, unless there is none that still holds."""
        entry = self._entries.get(package.name)
        if not entry or entry.state != self._compute_state(package, entry.record):
            return None
        is_unaffected = entry.generation is None and package.name not in fix.consumers
        return entry.record if is_unaffected or entry.generation == fix.generation else None

    def put(self, package: PythonPackage, record: ImportRecord, fix: FixInEffect) -> None:
        """Keep the record of an import that ran with this fix in effect."""
        depends_on_fix = package.name in fix.consumers
        depends_on_fix |= any(failure.misses for failure in record.failures)
        depends_on_fix |= any(fix.root in Path(file).parents for file in record.loaded_files)
        generation = fix.generation if depends_on_fix else None
        state = self._compute_state(package, record)
        self._entries[package.name] = _CacheEntry(state, generation, record)

    def save(self) -> None:
        self._file.write(self._entries)

    def _compute_state(self, package: PythonPackage, record: ImportRecord) -> str:
        files = list(map(self._file_fingerprint, record.loaded_files + record.python_paths))
        return digest_of(self._machine, package.fingerprint, files)
