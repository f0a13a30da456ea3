"""Binds the symbols of the ELF files that one load brings in. Any file in the process may supply
a symbol, so which one should have is a matter of judgement."""

import bisect
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary, Binary
from libshim.loader.model import LoadResult, Lookup

_MIN_SHARED_PREFIX = 4  # Letters in common, as between `gsl_sf_new` and `gsl_sf_old`.
_PYTHON_API_PREFIXES = ("Py", "_Py")


def bind_symbols(
    load: LoadResult,
    files: Sequence[Binary],
    bound: Collection[Path],
    inspector: Inspector,
    *,
    is_whole: bool,
) -> None:
    """Marks the lookups at fault. `bound` are the files that were loaded before. A process is not
    whole if its root is a library, whose host may supply more."""
    fresh = {
        x.found: x for x in reversed(load.lookups) if x.found and x.found.binary.path not in bound
    }
    for loaded, own in fresh.items():
        links = [lookup for lookup in load.lookups[1:] if lookup.requester is loaded]
        with suppress(BadBinary):  # A symbol table that cannot be read refutes nothing.
            absent = inspector.undefined_symbols(loaded.binary)
            for file in (*(x.found.binary for x in links if x.found), *files):
                absent = absent and absent - inspector.exports(file)
            for symbol in sorted(absent):
                if debtor := _expected_exporter(
                    symbol, loaded.binary, links, inspector, is_whole=is_whole
                ):
                    debtor.absent_symbols += (symbol,)
                elif is_whole:
                    own.undefined_symbols += (symbol,)


def _expected_exporter(
    symbol: str, user: Binary, links: Sequence[Lookup], inspector: Inspector, *, is_whole: bool
) -> Lookup | None:
    """The library that its version names, else the one whose own symbols are most like it, else
    one that supplies nothing at all."""
    if symbol.startswith(_PYTHON_API_PREFIXES):
        return None
    for lookup in links:
        if symbol in inspector.imports(user).get(lookup.name, ()):
            return lookup
    # What a versioned library owes has a version, so it is none of those.
    exports = {
        lookup: inspector.exports(lookup.found.binary)
        for lookup in links
        if lookup.found and lookup.name not in user.wanted_versions
        if not any(version.startswith("GLIBC_") for version in lookup.found.binary.defined_versions)
    }
    likeness = {lookup: _longest_shared_prefix(symbol, names) for lookup, names in exports.items()}
    best = max(likeness, key=likeness.__getitem__, default=None)
    if best and likeness[best] >= _MIN_SHARED_PREFIX:
        return best
    idle = (
        lookup for lookup, names in exports.items() if not names & inspector.undefined_symbols(user)
    )
    return next(idle, best if is_whole else None)


def _longest_shared_prefix(symbol: str, others: frozenset[str]) -> int:
    names = _sorted_names(others)

    def begins_one(length: int) -> bool:
        at = bisect.bisect_left(names, symbol[:length])
        return at < len(names) and names[at].startswith(symbol[:length])

    return max(filter(begins_one, range(len(symbol))), default=0)


@lru_cache(32)
def _sorted_names(names: frozenset[str]) -> list[str]:
    return sorted(names)
