"""Finds the packages that a link would break, because they bundle a library of the same name.

A process holds one file for each name. Whichever is loaded first serves every package after it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from libshim.binaries.record import BadBinary, Binary
from libshim.host.folders import is_same_file
from libshim.loader.process import absent_versions
from libshim.loader.target_loader import Loader
from libshim.model.need import Consumer
from libshim.model.target import Distribution


@dataclass(frozen=True)
class BundledLibraryClash:
    """A link that cannot stand in for the library of that name which another package bundles."""

    name: str
    distribution: Distribution
    bundled_copy: Path  # That package's own copy.
    # The symbols or versions that the package uses, and that the link lacks.
    missing_symbols: tuple[str, ...]


def find_bundled_clashes(
    links: Mapping[str, Path], consumer: Consumer, loader: Loader
) -> list[BundledLibraryClash]:
    """Return each package that could not be imported after `consumer` has loaded these links."""
    general = {}
    for name, file in links.items():
        if loader.knowledge.family_of(name).kind == "general":
            general[name] = file
    if not general or loader.target.platform.system != "linux":
        return []
    clashes: list[BundledLibraryClash] = []
    for distribution in loader.target.distributions:
        if distribution != consumer.distribution:
            clashes += _iter_distribution_clashes(distribution, general, loader)
    return clashes


def _iter_distribution_clashes(
    distribution: Distribution, links: Mapping[str, Path], loader: Loader
) -> Iterator[BundledLibraryClash]:
    """Yield a clash for each link that lacks something which one package uses of its own copy."""
    bundled = {file.name: file for file in distribution.binaries}
    for name in sorted(links.keys() & bundled.keys()):
        if is_same_file(links[name], bundled[name]):
            continue
        absent: set[str] = set()
        for file in distribution.binaries:
            with suppress(BadBinary):
                user = loader.inspector.read(file)
                if name in user.needed:
                    absent |= _find_missing_symbols(user, name, links[name], bundled[name], loader)
        if absent:
            yield BundledLibraryClash(name, distribution, bundled[name], tuple(sorted(absent)))


def _find_missing_symbols(
    user: Binary, name: str, link: Path, bundled: Path, loader: Loader
) -> set[str]:
    """Return what `user` takes from its bundled library, and would not find in the link."""
    inspector = loader.inspector
    linked_copy = inspector.read(link)
    used = inspector.undefined_symbols(user) & inspector.exports(inspector.read(bundled))
    missing = set(absent_versions(user, name, linked_copy))
    missing |= used - inspector.exports(linked_copy)
    return missing
