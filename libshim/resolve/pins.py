"""The rules for a consumer whose files a lock names."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from libshim.model.lock import Pin
from libshim.model.plan import Candidate, Objection, Rank
from libshim.resolve.rules import CandidateRules

NOT_PINNED = Objection("wrong-version", "is not the file that the lock names")


@dataclass(frozen=True)
class PinnedRules(CandidateRules):
    pins: Mapping[str, Pin] = field(default_factory=dict)  # By name.

    def judge(self, candidate: Candidate, *, any_version: bool = False) -> Candidate:
        if objection := self._check_pin(candidate):
            return replace(candidate, objection=objection)
        return super().judge(candidate, any_version=any_version)

    def find_objection(self, candidate: Candidate) -> Objection | None:
        return self._check_pin(candidate) or super().find_objection(candidate)

    def _check_pin(self, candidate: Candidate) -> Objection | None:
        """A package is taken at its word until it is unpacked, and then its files are hashed."""
        if not (pin := self.pins.get(candidate.name)):
            return None
        if not candidate.is_packed:
            return None if _is_pinned_file(candidate.file, pin) else NOT_PINNED
        if candidate.form == "archive" and candidate.rank != Rank.DISCOVERED_ARCHIVE:
            return None
        if not (pin.package and candidate.package and pin.package.is_release_of(candidate.package)):
            return NOT_PINNED
        if len({pin.package.sha256, candidate.package.sha256} - {None}) > 1:
            return Objection("broken-file", "has another SHA-256 than the lock's")
        return None


def _is_pinned_file(file: Path, pin: Pin) -> bool:
    try:
        status = file.stat()
        return status.st_size == pin.size and _cached_sha256(file, status.st_ctime_ns) == pin.sha256
    except OSError:
        return False


@cache
def _cached_sha256(file: Path, changed: int) -> str:
    """`changed` only tells the cache when to read it again."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
