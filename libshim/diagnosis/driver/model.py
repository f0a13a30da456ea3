"""What is known about a driver, whether it was asked or the user described it."""

import re
from dataclasses import dataclass, replace

from libshim.knowledge import Knowledge
from libshim.model.errors import InputError
from libshim.model.findings import Finding
from libshim.model.forward_compatibility import ForwardRelease
from libshim.model.platform import System
from libshim.model.toolkit import Toolkit
from libshim.model.versions import Version, format_version, parse_version

CUDA = "cuda"  # The stack that this driver runs.


@dataclass(frozen=True)
class HardwareOverrides:
    """The compute nodes, as `--driver` and `--compute-capability` give them."""

    knowledge: Knowledge
    driver: str | None = None
    capabilities: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Each of these raises `InputError` for a bad option.
        self.driver_version()
        self.compute_capabilities()

    def driver_version(self) -> Version:
        """Return the version that `--driver` gives, or `()`. Raise `InputError` if it is bad."""
        if self.driver is None:
            return ()
        version = parse_version(self.driver)
        well_formed = re.fullmatch(r"[0-9]{3}(\.[0-9]{1,3}){0,2}", self.driver.strip())
        if not (well_formed and self.knowledge.drivers.newest_cuda_for(version)):
            raise InputError(
                "bad-usage",
                f"`{self.driver}` is not the version of an NVIDIA driver that libshim knows",
                hint='give the "Driver Version" that `nvidia-smi` prints on a compute node (not '
                'its "CUDA Version"), such as `--driver 535.104.05`.',
            )
        return version

    def compute_capabilities(self) -> tuple[Version, ...]:
        """Return each distinct compute capability. Raise `InputError` if one is bad."""
        words = []
        for option in self.capabilities:
            words += option.split(",")
        return tuple(dict.fromkeys(map(_parse_compute_capability, words)))


def _parse_compute_capability(text: str) -> Version:
    """Return the version in `7.5`, `75`, `sm_75` or the like, or raise `InputError`."""
    match = re.fullmatch(r"(?:sm_?|compute_)?([1-9][0-9]?)\.?([0-9])[af]?", text.strip().lower())
    if not match or not 2 <= int(match[1]) < 30:
        raise InputError(
            "bad-usage",
            f"`{text}` is not a compute capability",
            hint="give a number such as `--compute-capability 7.5`. On a compute node, "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.",
        )
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class Driver:
    """An NVIDIA driver and its GPUs. What is unknown about them is empty."""

    knowledge: Knowledge
    system: System = "linux"
    max_cuda_version: Version = ()  # The newest that it runs.
    version: str | None = None  # As NVIDIA writes it: "450.80.02".
    capabilities: tuple[Version, ...] = ()  # One for each kind of GPU.
    problems: tuple[Finding, ...] = ()  # What is wrong whichever package is installed.
    kernel_version: str = ""  # The running kernel module's.
    sees_gpu: bool = False  # It is this machine's own, and has answered for a GPU.
    unsupported_gpu: str = ""  # The GPUs' model, if forward compatibility refuses them all.
    is_jetson: bool = False
    own_version: str = ""  # The node's own, if `version` is a forward-compatibility package's.

    @property
    def toolkit(self) -> Toolkit:
        return self.knowledge.toolkits[CUDA]

    @property
    def title(self) -> str:
        """The driver's name at the start of a sentence."""
        if self.own_version:
            return f"Driver {self.own_version} with forward-compatibility package {self.version}"
        if self.version:
            return f"Driver {self.version}"
        return f"The driver (for CUDA {format_version(self.max_cuda_version)})"

    @property
    def kernel_series(self) -> int:
        """The first number of the kernel module's version, or 0 if nothing tells it."""
        version = parse_version(self.kernel_version or self.own_version or self.version or "")
        return version[0] if version else 0

    def upgraded_to(self, cuda: Version) -> "Driver":
        """Return a driver for the same GPUs that is just new enough for a version of CUDA."""
        return replace(self, max_cuda_version=cuda, version=None)

    def with_forward_release(self, release: ForwardRelease) -> "Driver":
        """Return this driver as it is with a forward-compatibility package in front of it."""
        own_version = self.version or self.kernel_version
        return replace(
            self, max_cuda_version=release.cuda, version=release.version, own_version=own_version
        )

    def is_too_old_for(self, cuda: Version) -> bool:
        """Say whether the driver cannot run a CUDA version. False where either is unknown."""
        if not (self.max_cuda_version and cuda):
            return False
        if self.max_cuda_version >= cuda[:2]:
            return False
        if not self.toolkit.is_minor_compatible(cuda) or self.max_cuda_version[0] < cuda[0]:
            return True
        # An older minor of the same major runs it, unless the driver is below the minimum.
        version = parse_version(self.version or "")
        minimum = self.minimum_version_for(cuda)
        if not (version and minimum):
            return False
        return version < parse_version(minimum)[: len(version)]

    def minimum_version_for(self, cuda: Version) -> str | None:
        """Return the oldest driver version that runs a CUDA version, if that is known."""
        if generation := self.toolkit.find_generation(cuda):
            return generation.driver[self.system]
        return self.knowledge.drivers.minimum_series_for(cuda)

    def describe_cuda_support(self, cuda: Version) -> str | None:
        """Return a line that says that the driver is new enough, or None. Bad news is a finding."""
        if any(problem.severity == "error" for problem in self.problems):
            return None
        if not (self.max_cuda_version and cuda) or self.is_too_old_for(cuda):
            return None
        return f"{self.title} is new enough for CUDA {format_version(cuda[:2])}."
