"""What each package lacked at the last look, and the files that this rested on.

Reading every binary and source file of an environment takes seconds, and looking at their dates
does not. A result holds only while none of those files has changed, appeared or gone.
"""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from libshim.host import Host
from libshim.host.disk import atomic_write
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer
from libshim.needs.inspection import PackageInspection
from libshim.needs.packages import PythonPackage, file_fingerprint


class _ScanCacheEntry(msgspec.Struct):
    """The result of one package's inspection."""

    state: str  # The fingerprint of all that it rests on.
    files: list[str]  # All that the loader tried, whether they were there or not.
    consumer: Consumer | None


class ScanCache:
    """The saved inspections of one target's packages, under one library path."""

    def __init__(self, loader: Loader, host: Host) -> None:
        target = loader.target
        self._path = host.cache_directory / "packages" / f"{_digest(target.path, loader.path)}.json"
        self._file_fingerprint = cache(file_fingerprint)
        # What every result depends on, down to the code that reached it.
        self._environment_fingerprint = _digest(
            [file_fingerprint(__file__), file_fingerprint(host.root / "etc/ld.so.cache")],
            [distribution.metadata for distribution in target.distributions],
            target.interpreter,
        )
        self._saved_entries = _read_entries(self._path)
        self._current_entries: dict[str, _ScanCacheEntry] = {}

    def get_or_inspect(self, inspection: PackageInspection) -> Consumer | None:
        """Return a package as a consumer, or None if it lacks nothing.

        The package is inspected only if its saved result no longer holds.
        """
        package = inspection.package
        entry = self._saved_entries.get(package.name)
        if not entry or entry.state != self._compute_fingerprint(package, entry.files):
            entry = self._inspect(inspection)
        self._current_entries[package.name] = entry
        return entry.consumer

    def save(self) -> None:
        """Write the cache if it has changed. A failure is ignored, since it only costs time."""
        if self._current_entries == self._saved_entries:
            return
        document = msgspec.to_builtins(self._current_entries, enc_hook=str)
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with atomic_write(self._path) as file:
                file.write(json.dumps(document).encode())

    def _inspect(self, inspection: PackageInspection) -> _ScanCacheEntry:
        """Inspect a package, and note each file that the loader tries meanwhile."""
        with inspection.loader.inspector.record_reads() as tried:
            consumer = inspection.build_consumer()
        files = sorted(map(str, tried))
        fingerprint = self._compute_fingerprint(inspection.package, files)
        return _ScanCacheEntry(fingerprint, files, consumer)

    def _compute_fingerprint(self, package: PythonPackage, files: list[str]) -> str:
        file_fingerprints = list(map(self._file_fingerprint, files))
        return _digest(self._environment_fingerprint, package.fingerprint, file_fingerprints)


def _read_entries(path: Path) -> dict[str, _ScanCacheEntry]:
    """Return the entries of a cache file by package, or none if it is absent or damaged."""
    try:
        document = json.loads(path.read_bytes())
        return msgspec.convert(
            document, dict[str, _ScanCacheEntry], dec_hook=lambda _, text: Path(text)
        )
    except (OSError, ValueError, TypeError, RecursionError):
        return {}


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
