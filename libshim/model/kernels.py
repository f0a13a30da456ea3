"""The GPUs that a build has code for, as compute capabilities."""

from itertools import chain
from typing import NamedTuple

from libshim.model.versions import Version


class Kernels(NamedTuple):
    """The compute capabilities that a build has GPU code for, by the form of that code."""

    machine_code: tuple[Version, ...] = ()  # Each also runs on the later minors of its major.
    ptx: tuple[Version, ...] = ()  # The driver compiles each for that GPU or any later one.
    exact: tuple[Version, ...] = ()  # Each uses what only that one GPU has.
    exact_ptx: tuple[Version, ...] = ()  # `compute_90a` is compiled for that one GPU.
    family_ptx: tuple[Version, ...] = ()  # `compute_100f` is also for its major's later minors.

    @property
    def oldest_capability(self) -> Version:
        """The oldest GPU that there is any code for, or `()` if nothing is known."""
        return min(chain.from_iterable(self), default=())

    def can_run_on(self, gpu: Version) -> bool:
        """Say whether there is machine code that a GPU runs as it is."""
        return gpu in self.exact or _has_earlier_minor(self.machine_code, gpu)

    def can_compile_for(self, gpu: Version) -> bool:
        """Say whether there is PTX that the driver can compile for a GPU."""
        if gpu in self.exact_ptx or _has_earlier_minor(self.family_ptx, gpu):
            return True
        return any(code <= gpu for code in self.ptx)


def _has_earlier_minor(capabilities: tuple[Version, ...], gpu: Version) -> bool:
    """Say whether any capability has a GPU's major, and its minor or an earlier one."""
    return any(gpu[:1] <= capability <= gpu for capability in capabilities)
