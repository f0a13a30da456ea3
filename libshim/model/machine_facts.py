"""What is known about machines: their drivers, their usual folders, and Windows' own DLLs."""

from libshim.model.forward_compatibility import ForwardCompatibilityFacts
from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs
from libshim.model.versions import Version, parse_version


class DriverFacts(ManifestTable, frozen=True):
    """The GPU driver's series, and the signs of clusters and containers, which may lack it."""

    schedulers: tuple[str, ...]  # Commands that submit a batch job.
    job_variables: tuple[str, ...]  # Set inside one.
    container_files: tuple[str, ...]
    container_variables: tuple[str, ...]
    other_gpu_libraries: tuple[str, ...]  # Come with a driver or a toolkit, and are in no family.
    series: dict[str, str]  # The newest CUDA that each runs, oldest first. Holds until the next.
    forward_compatibility: ForwardCompatibilityFacts
    jetson_files: tuple[str, ...]
    jetson_capabilities: tuple[str, ...]  # No other GPU has these.
    jetson_runs_sbsa_from: str  # The first CUDA whose builds for Arm servers suit a Jetson too.

    def newest_cuda_for(self, driver: Version) -> Version:
        """Return the newest CUDA that a driver runs, or `()` if it is older than any series."""
        newest = ""
        for series, cuda in self.series.items():
            if int(series) <= driver[0]:
                newest = cuda
        return parse_version(newest)

    def minimum_series_for(self, cuda: Version) -> str | None:
        """Return the first driver series that is as new as a version of CUDA, or None."""
        for series, newest_cuda in self.series.items():
            if parse_version(newest_cuda) >= cuda[:2]:
                return series
        return None


class SearchLocations(ManifestTable, frozen=True):
    """The folders in which one system usually keeps toolkits and their libraries."""

    in_toolkit: tuple[str, ...]  # Glob patterns. Also in a conda environment or package.
    in_site_packages: tuple[str, ...]
    toolkits: tuple[str, ...]  # Under `/`, or under Program Files.
    variables: tuple[str, ...]  # Each names a toolkit.
    toolkit_mark: str  # A folder that only the root of a toolkit has.
    promising: str  # An expression for the folders that a walk enters first.
    modules: str = ""  # An expression for the environment modules that are worth reading.


class WindowsDlls(ManifestTable, frozen=True):
    """The DLLs that come with Windows or with Python."""

    api_sets: tuple[str, ...]  # Prefixes of names that the loader maps to its own DLLs.
    known: frozenset[str]  # Always Windows' own copy, whatever other folders hold.
    system: frozenset[str]  # In System32, and searched for like any other.
    with_python: tuple[str, ...]  # Glob patterns for those that every Python has beside it.
    redistributables: dict[str, tuple[str, ...]]  # Microsoft's runtimes, with patterns for each.

    def find_redistributable(self, name: str) -> str:
        """Return the runtime that a DLL is part of, such as `Visual C++ 2013`, or else nothing."""
        for title, patterns in self.redistributables.items():
            if compile_globs(patterns).match(name):
                return title
        return ""
