"""What each package lacked at the last look, and the files that this rested on.

Reading every binary and source file of an environment takes seconds, and looking at their dates
does not. A verdict holds only while none of those files has changed, appeared or gone.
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
from libshim.needs.packages import file_fingerprint


class _ScanCacheEntry(msgspec.Struct):
    state: str
    files: list[str]  # All that the loader tried, whether they were there or not.
    consumer: Consumer | None


class ScanCache:
    def __init__(self, loader: Loader, host: Host) -> None:
        target, self._file_fingerprint = loader.target, cache(file_fingerprint)
        self._path = host.cache_directory / "packages" / f"{_digest(target.path, loader.path)}.json"
        # What every verdict depends on, down to the code that reached it.
        self._environment_fingerprint = _digest(
            [file_fingerprint(file) for file in (__file__, host.root / "etc/ld.so.cache")],
            [distribution.metadata for distribution in target.distributions],
            target.interpreter,
        )
        self._saved_entries: dict[str, _ScanCacheEntry] = {}
        self._current_entries: dict[str, _ScanCacheEntry] = {}
        with suppress(OSError, ValueError, TypeError, RecursionError):
            document, shape = json.loads(self._path.read_bytes()), dict[str, _ScanCacheEntry]
            self._saved_entries = msgspec.convert(
                document, shape, dec_hook=lambda _, text: Path(text)
            )

    def get_or_inspect(self, inspection: PackageInspection) -> Consumer | None:
        """None if it lacks nothing."""
        package = inspection.package
        verdict = self._saved_entries.get(package.name)
        if not verdict or verdict.state != self._compute_fingerprint(
            package.fingerprint, verdict.files
        ):
            with inspection.loader.inspector.record_reads() as tried:
                consumer = inspection.build_consumer()
            files = sorted(map(str, tried))
            verdict = _ScanCacheEntry(
                self._compute_fingerprint(package.fingerprint, files), files, consumer
            )
        self._current_entries[package.name] = verdict
        return verdict.consumer

    def save(self) -> None:
        """A cache that cannot be written only costs time."""
        if self._current_entries != self._saved_entries:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                with atomic_write(self._path) as file:
                    file.write(
                        json.dumps(
                            msgspec.to_builtins(self._current_entries, enc_hook=str)
                        ).encode()
                    )

    def _compute_fingerprint(self, own: str, files: list[str]) -> str:
        return _digest(self._environment_fingerprint, own, list(map(self._file_fingerprint, files)))


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
