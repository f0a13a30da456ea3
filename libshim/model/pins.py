"""A pin: the one file, by hash, that a lock or a bundle allows under a name."""

from typing import Annotated

import msgspec

from libshim.model.package import Package, PackageKind

Sha256Hex = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


class LockTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every table in a lock. Unknown keys are errors, and defaults are not written."""


class LockedPackage(LockTable, frozen=True):
    """The release that a pinned file came from."""

    kind: PackageKind
    name: str
    version: str
    filename: str | None = None
    sha256: Sha256Hex | None = None

    @classmethod
    def from_package(cls, package: Package) -> "LockedPackage":
        """Return as much of a package's record as a lock keeps."""
        return cls(package.kind, package.name, package.version, package.filename, package.sha256)

    def is_release_of(self, package: Package | None) -> bool:
        """Say whether `package` is this release, and has this file name if one is locked."""
        if not package or (self.kind, self.name) != (package.kind, package.name):
            return False
        return self.version == package.version and self.filename in (None, package.filename)


class Pin(LockTable, frozen=True):
    """The hash, size and package of the one file that is allowed under a name."""

    sha256: Sha256Hex
    size: int
    package: LockedPackage | None = None  # None for a file that lay in some folder.


class LockedPrefix(LockTable, frozen=True):
    """Packages that are installed whole. Their files change with the place, so none is pinned."""

    packages: Annotated[tuple[LockedPackage, ...], msgspec.Meta(min_length=1)]  # The main first.
    # Each name that is linked from it, and the file's own name.
    libraries: dict[str, str] = msgspec.field(default_factory=dict)
