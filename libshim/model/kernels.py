"""The GPUs that a build has code for, as compute capabilities."""

from typing import NamedTuple

from libshim.model.versions import Version


class Kernels(NamedTuple):
    """The compute capabilities that a build has GPU code for, by the form of that code."""

    machine_code: tuple[Version, ...] = ()  # Each also runs on the later minors of its major.
    ptx: tuple[Version, ...] = ()  # The driver compiles each for that GPU or any later one.
    exact: tuple[Version, ...] = ()  # Each uses what only that one GPU has.

    @property
    def oldest_capability(self) -> Version:
        """The oldest GPU that there is any code for, or `()` if nothing is known."""
        return min(self.machine_code + self.ptx + self.exact, default=())

    def can_run_on(self, gpu: Version) -> bool:
        """Say whether there is machine code that a GPU runs as it is."""
        return gpu in self.exact or any(gpu[:1] <= code <= gpu for code in self.machine_code)

    def can_compile_for(self, gpu: Version) -> bool:
        """Say whether there is PTX that the driver can compile for a GPU."""
        return any(code <= gpu for code in self.ptx)
