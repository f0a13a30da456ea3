"""A lock: the files of a fix, by hash, with no folder, account or address of any machine."""

from typing import Annotated

import msgspec

from libshim.model.package import Package, PackageKind

Sha256Hex = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class _LockTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class LockedPackage(_LockTable, frozen=True):
    kind: PackageKind
    name: str
    version: str
    filename: str | None = None
    sha256: Sha256Hex | None = None

    @classmethod
    def from_package(cls, package: Package) -> "LockedPackage":
        return cls(package.kind, package.name, package.version, package.filename, package.sha256)

    def is_release_of(self, package: Package | None) -> bool:
        if not package or (self.kind, self.name) != (package.kind, package.name):
            return False
        return self.version == package.version and self.filename in (None, package.filename)


class Pin(_LockTable, frozen=True):
    sha256: Sha256Hex
    size: int
    package: LockedPackage | None = None  # None for a file that lay in some folder.


class LockedConsumer(_LockTable, frozen=True):
    """A package or program, and the file behind each name that it asks for."""

    distribution: str | None = None  # None for a program or a script.
    version: str | None = None
    files: dict[str, Pin] = {}


class Lock(_LockTable, frozen=True):
    format: int
    platform: str
    consumers: dict[str, LockedConsumer]
    features: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    aliases: dict[str, str] = {}
