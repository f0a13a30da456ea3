"""Narrows and widens the libraries that a command has missed, from one run to the next."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from libshim.model.names import library_stem
from libshim.needs.observed import MissedLibrary
from libshim.needs.scripts import ANY_COMMAND
from libshim.repair.request import Request

_MAX_PROGRAMS = 4  # For one library. A package may give its child a new name each time.


def add_blamed_needs(request: Request, blamed: Iterable[MissedLibrary]) -> Request:
    """Return a request with the needs that one run of a command complains of."""
    needs = [miss.as_need() for miss in choose_one_version_each(blamed)]
    return replace(request, discovered_needs=tuple(needs))


def choose_one_version_each(misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
    """Return one miss for each library, with what its file would miss next.

    Versions of one library are alternatives, and a name that has a version is the best.
    """
    best: dict[tuple[str, str], MissedLibrary] = {}
    for miss in sorted(misses, key=lambda miss: miss.name.endswith(".so")):
        stem = library_stem(miss.name)
        if not (
            miss.linked_by or miss.is_file
        ):  # `libMagickWand-6.Q16` and `-6.Q16HDRI` are versions too.
            stem = re.split(r"-\d", stem)[0]
        best.setdefault((miss.owner, stem), miss)
    return list(dict.fromkeys(add_predicted_misses(best.values())))


def choose_one_helper_each(misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
    """Return the libraries, and each owner's first program or file.

    Those that one error names are mostly alternatives. The next run shows if they are not.
    """
    owners = set()
    chosen = []
    for miss in misses:
        if miss.is_library or miss.owner not in owners:
            chosen.append(miss)
        if not miss.is_library:
            owners.add(miss.owner)
    return chosen


def add_predicted_misses(misses: Iterable[MissedLibrary]) -> list[MissedLibrary]:
    """Return each miss, followed by the others that the same file would have next."""
    expanded = []
    for miss in misses:
        expanded += miss.expand_predicted()
    return expanded


def widen_scope(miss: MissedLibrary, provided: MissedLibrary) -> MissedLibrary:
    """Return the next thing to try for a library that was provided, and is still missed.

    Links go first to the child programs that were seen to lack them, then to every program that
    their owner starts, and last to the whole command, through `libshim run`.
    """
    if not provided.programs:
        predicted = miss.predicted_misses
        return MissedLibrary(
            ANY_COMMAND, miss.name, predicted_misses=predicted, is_file=miss.is_file
        )
    programs = tuple(dict.fromkeys(provided.programs + miss.programs))
    if programs != provided.programs and len(provided.programs) < _MAX_PROGRAMS:
        return replace(miss, programs=programs)
    return replace(miss, programs=())


def merge_misses(
    provided: Sequence[MissedLibrary], new: Sequence[MissedLibrary]
) -> list[MissedLibrary]:
    """Return both lists as one. A new miss replaces the one that it gives a wider scope."""
    kept = []
    for miss in provided:
        if miss not in new and replace(miss, owner=ANY_COMMAND) not in new:
            kept.append(miss)
    return [*kept, *new]
