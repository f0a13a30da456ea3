"""Holds a candidate to the file that a lock or a bundle names."""

from functools import cache
from pathlib import Path

from libshim.host.hashing import sha256_of_file
from libshim.model.pins import Pin
from libshim.model.plan import Candidate, Objection, Rank

NOT_PINNED = Objection("wrong-version", "is not the file that the lock or bundle names")


def check_pin(candidate: Candidate, pin: Pin | None) -> Objection | None:
    """Return why a candidate is not the pinned file, if it is not.

    A package is taken at its word until it is unpacked, and then its files are hashed.
    """
    if not pin:
        return None
    if not candidate.is_packed:
        if _is_pinned_file(candidate.file, pin):
            return None
        return NOT_PINNED
    if candidate.form == "archive" and candidate.rank != Rank.DISCOVERED_ARCHIVE:
        return None
    if not (pin.package and candidate.package and pin.package.is_release_of(candidate.package)):
        return NOT_PINNED
    known_hashes = {pin.package.sha256, candidate.package.sha256} - {None}
    if len(known_hashes) > 1:
        return Objection("broken-file", "has another SHA-256 than the lock's")
    return None


def _is_pinned_file(file: Path, pin: Pin) -> bool:
    """Say whether a file has the pinned size and SHA-256. One that cannot be read has not."""
    try:
        status = file.stat()
        return status.st_size == pin.size and _cached_sha256(file, status.st_ctime_ns) == pin.sha256
    except OSError:
        return False


@cache
def _cached_sha256(file: Path, change_time: int) -> str:
    """Return a file's SHA-256. `change_time` only tells the cache when to read it again."""
    return sha256_of_file(file)
