"""Limit what an archive may hold.

Each limit is several times what the largest real package needs.
"""

import os
import sys

from libshim.model.formatting import format_size

MAX_ARCHIVE_BYTES = 16 * 10**9
MAX_UNPACKED_BYTES = 40 * 10**9
MAX_MEMBERS = 100_000
MAX_HEADER_BYTES = 8 * 10**6  # A zip's table of contents, a tar header, or a package's metadata.

CHUNK_BYTES = 1 << 19  # Small enough to stay in the processor's cache from inflating to writing.


class BadArchive(Exception):
    """An archive that cannot be used. The text completes "cannot unpack X: ..."."""


def worker_count() -> int:
    """Return how many threads to decompress with. A login node's other users get the rest."""
    usable = os.cpu_count()
    if sys.platform == "linux":
        usable = len(os.sched_getaffinity(0))
    return min(usable or 1, 8)


def check_archive_size(size: int) -> None:
    """Raise `BadArchive` if the archive itself is too large."""
    if size > MAX_ARCHIVE_BYTES:
        limit = format_size(MAX_ARCHIVE_BYTES)
        raise BadArchive(f"it is {format_size(size)}, and the limit is {limit}")


def check_member_count_and_size(members: int, size: int) -> None:
    """Raise `BadArchive` if there are too many members, or they unpack to too much."""
    if members > MAX_MEMBERS:
        raise BadArchive(f"it has more than the limit of {MAX_MEMBERS:,} members")
    if size > MAX_UNPACKED_BYTES:
        raise BadArchive(f"it unpacks to more than the limit of {format_size(MAX_UNPACKED_BYTES)}")


def check_header_size(size: int) -> None:
    """Raise `BadArchive` if something that is read into memory whole is too large."""
    if size > MAX_HEADER_BYTES:
        raise BadArchive(
            f"its metadata is larger than the limit of {format_size(MAX_HEADER_BYTES)}"
        )
