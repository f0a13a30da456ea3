"""NVIDIA's forward-compatibility package: a newer `libcuda.so.1`, for an older kernel module.

A series is the first number of a driver's version, such as 535.
"""

import msgspec

from libshim.model.manifest_table import ManifestTable
from libshim.model.versions import Version, parse_version

DRIVER_LIBRARY = "libcuda.so.1"
# Code that opens the bare name must get the same file, and not a second driver.
DRIVER_NAMES = (DRIVER_LIBRARY, "libcuda.so")


class ForwardRelease(msgspec.Struct, frozen=True):
    """One release of the package, and what it supports."""

    version: str  # It is numbered as the driver that it was taken from: "590.48.01".
    cuda: Version  # The newest that it runs.
    kernel_series: tuple[int, ...]  # The kernel modules that it runs on.


class ForwardCompatibilityFacts(ManifestTable, frozen=True):
    """Where the package is to be had, and which releases are worth a download."""

    conda: str
    folders: tuple[str, ...]  # Where a conda prefix or a toolkit keeps it.
    companions: tuple[str, ...]  # Patterns for the libraries that its `libcuda.so.1` opens by name.
    # By a release's own series, oldest first: the series that its file lists. The file decides.
    kernel_series: dict[str, tuple[int, ...]]

    def may_support(self, release: str, series: int) -> bool:
        """Say whether a release that has not been downloaded may run on a series of kernel module.

        No release goes further back than an earlier one did.
        """
        own_series = parse_version(release)[0]
        oldest = 0
        for known, supported in self.kernel_series.items():
            if int(known) == own_series:
                return series in supported
            if int(known) < own_series:
                oldest = min(supported)
        return oldest <= series <= own_series
