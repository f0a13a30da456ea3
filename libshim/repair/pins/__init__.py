"""Locks and bundles. Each becomes a `PinSet`, which the resolver holds its choices to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from libshim.model.errors import LibshimError
from libshim.model.pins import LockedPackage, LockedPrefix, Pin
from libshim.model.plan import ConsumerPlan
from libshim.providers import Provider


class PinnedPackageReplaced(LibshimError):
    """The distribution no longer offers the release that a lock names."""

    def __init__(self, error: LibshimError, package: LockedPackage) -> None:
        super().__init__(error.code, error.message, hint=error.hint, cause=error.cause)
        self.package = package


@dataclass(frozen=True)
class PinSet:
    """The only files that will do for some names. A pinned fix is all or nothing."""

    files: Mapping[str, Mapping[str, Pin]]  # By consumer, then by name.
    # Returns the error for a consumer whose plan lacks these pinned names.
    explain_unmet: Callable[[ConsumerPlan, Sequence[str]], LibshimError]
    offline_hint: str  # How to get a library that is not pinned, if nothing may be downloaded.
    providers: Sequence[Provider] = ()  # Those that come with the pins.
    prefixes: Mapping[str, Sequence[LockedPrefix]] = field(default_factory=dict)  # By consumer.

    @property
    def all_prefixes(self) -> list[LockedPrefix]:
        return list(chain.from_iterable(self.prefixes.values()))

    def for_consumer(self, consumer: str) -> Mapping[str, Pin]:
        """Return one consumer's pins, by name."""
        return self.files.get(consumer, {})

    def conda_packages(self) -> dict[str, list[LockedPackage]]:
        """Return, for each pinned name, the conda packages that the consumers take it from."""
        packages: dict[str, list[LockedPackage]] = {}
        for pins in self.files.values():
            for name, pin in pins.items():
                if pin.package and pin.package.kind == "conda":
                    packages.setdefault(name, []).append(pin.package)
        return packages
