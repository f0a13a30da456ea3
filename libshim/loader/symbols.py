"""Binds the symbols of the ELF files that one load brings in.

Any file in the process may supply a symbol, so which one should have supplied a missing symbol is
a matter of judgement.
"""

import bisect
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.loader.model import LoadedFile, LoadResult, Lookup

_MIN_SHARED_PREFIX = 4  # Letters in common, as between `gsl_sf_new` and `gsl_sf_old`.
_PYTHON_API_PREFIXES = ("Py", "_Py")


def bind_symbols(
    load: LoadResult,
    files: Sequence[Binary],
    already_bound: Collection[Path],
    inspector: Inspector,
    *,
    is_whole_program: bool,
) -> None:
    """Record each symbol that none of `files` defines on the lookup that is at fault.

    `already_bound` are the files that were loaded before. A process is not a whole program if its
    root is a library, since the program that loads that library may supply more.
    """
    for loaded, own_lookup in _newly_loaded_files(load, already_bound).items():
        user = loaded.binary
        links = [lookup for lookup in load.lookups[1:] if lookup.requester is loaded]
        with suppress(BadBinary):  # A symbol table that cannot be read refutes nothing.
            for symbol in _unresolved_symbols(user, links, files, inspector):
                exporter = _expected_exporter(
                    symbol, user, links, inspector, is_whole_program=is_whole_program
                )
                if exporter:
                    exporter.absent_symbols += (symbol,)
                elif is_whole_program:
                    own_lookup.undefined_symbols += (symbol,)


def _newly_loaded_files(
    load: LoadResult, already_bound: Collection[Path]
) -> dict[LoadedFile, Lookup]:
    """Return the files that a load brings in, last first, each with the first lookup of it."""
    first_lookups = {}
    for lookup in reversed(load.lookups):
        if lookup.found and lookup.found.binary.path not in already_bound:
            first_lookups[lookup.found] = lookup
    return first_lookups


def _unresolved_symbols(
    user: Binary, links: Sequence[Lookup], files: Sequence[Binary], inspector: Inspector
) -> list[str]:
    """Return the symbols that `user` needs, and neither its libraries nor `files` define."""
    unresolved = inspector.undefined_symbols(user)
    linked_files = [lookup.found.binary for lookup in links if lookup.found]
    for file in (*linked_files, *files):
        if not unresolved:
            break
        unresolved -= inspector.exports(file)
    return sorted(unresolved)


def _expected_exporter(
    symbol: str,
    user: Binary,
    links: Sequence[Lookup],
    inspector: Inspector,
    *,
    is_whole_program: bool,
) -> Lookup | None:
    """Return the lookup of the library that should have defined a missing symbol.

    That is the library that the symbol's version names, else the one whose own symbols are most
    like it, else one that supplies nothing at all to `user`.
    """
    if symbol.startswith(_PYTHON_API_PREFIXES):
        return None
    for lookup in links:
        if symbol in inspector.imports(user).get(lookup.name, ()):
            return lookup
    exports = _exports_of_unversioned_links(user, links, inspector)
    likeness = {lookup: _longest_shared_prefix(symbol, names) for lookup, names in exports.items()}
    most_alike = max(likeness, key=likeness.__getitem__, default=None)
    if most_alike and likeness[most_alike] >= _MIN_SHARED_PREFIX:
        return most_alike
    for lookup, names in exports.items():
        if not names & inspector.undefined_symbols(user):
            return lookup
    return most_alike if is_whole_program else None


def _exports_of_unversioned_links(
    user: Binary, links: Sequence[Lookup], inspector: Inspector
) -> dict[Lookup, frozenset[str]]:
    """Return the exports of each linked library from which `user` may want a plain symbol.

    A symbol that is expected of a versioned library has a version, so those are left out.
    """
    exports = {}
    for lookup in links:
        if not lookup.found or lookup.name in user.wanted_versions:
            continue
        library = lookup.found.binary
        is_glibc = any(version.startswith("GLIBC_") for version in library.defined_versions)
        if not is_glibc:
            exports[lookup] = inspector.exports(library)
    return exports


def _longest_shared_prefix(symbol: str, others: frozenset[str]) -> int:
    """Return the length of the longest proper prefix of `symbol` that begins one of `others`."""
    names = _sorted_names(others)

    def is_shared(length: int) -> bool:
        prefix = symbol[:length]
        index = bisect.bisect_left(names, prefix)
        return index < len(names) and names[index].startswith(prefix)

    return max(filter(is_shared, range(len(symbol))), default=0)


@lru_cache(32)
def _sorted_names(names: frozenset[str]) -> list[str]:
    return sorted(names)
