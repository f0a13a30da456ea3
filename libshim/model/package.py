"""Where a file came from, and how to fetch it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from libshim.model.versions import Version

# Glob patterns, by family. One with a `/` matches a file's path in the package, any other its name.
PatternsByFamily = Mapping[str, Sequence[str]]
PackageKind = Literal["conda", "wheel", "archive", "deb", "rpm"]


class Package(msgspec.Struct, frozen=True):
    """One release's file, from an index or a vendor. The store and receipts record it."""

    kind: PackageKind
    name: str
    version: str
    # The version of the toolkit that it was built for: "10.1", or only "12". Saved files have had
    # this key since the first release.
    toolkit: str | None = msgspec.field(default=None, name="cuda")
    filename: str | None = None
    sha256: str | None = None  # Of the archive.
    licence: str | None = None
    depends: tuple[str, ...] = ()  # As conda writes them: `libglvnd >=1.7,<2`.

    @property
    def is_distro_package(self) -> bool:
        """Whether the package is a Linux distribution's."""
        return self.kind in ("deb", "rpm")

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class MachineLimits:
    """What a file has to run on. `()` means unknown."""

    glibc: Version = ()
    # The newest version of each that the driver runs.
    toolkits: Mapping[str, Version] = field(default_factory=dict)
    capabilities: tuple[Version, ...] = ()
    is_jetson: bool = False


@dataclass(frozen=True)
class Download:
    """A package to fetch: its address, and the files to take from it."""

    package: Package  # With `filename` and `sha256`.
    families: PatternsByFamily = field(hash=False)  # What to take from it.
    size: int | None
    source: str  # For people: the channel or the index's host, with no credentials.
    url: str = field(repr=False)  # May hold credentials. Never shown or stored.


@dataclass(frozen=True)
class Mirrors:
    """The indexes in libshim's own configuration. Where set, each replaces the other clients'."""

    conda_channels: tuple[str, ...] = field(default=(), repr=False)  # May hold credentials.
    python_indexes: tuple[str, ...] = field(default=(), repr=False)


def distro_install_command(packages: Iterable[Package]) -> str:
    """Return the command with which root installs the distribution's packages among these.

    The command is empty if there are none.
    """
    installers = {"deb": "apt-get", "rpm": "dnf"}
    installer_by_name = {}
    for package in packages:
        if package.is_distro_package:
            installer_by_name[package.name] = installers[package.kind]
    if not installer_by_name:
        return ""
    installer = min(installer_by_name.values())
    names = " ".join(sorted(installer_by_name))
    return f"sudo {installer} install {names}"
