"""The GPUs that a build has code for, as compute capabilities."""

from typing import NamedTuple

from libshim.model.versions import Version


class Kernels(NamedTuple):
    machine_code: tuple[Version, ...] = ()  # Each also runs on the later minors of its major.
    ptx: tuple[Version, ...] = ()  # The driver compiles each for that GPU or any later one.
    exact: tuple[Version, ...] = ()  # Each uses what only that one GPU has.

    @property
    def oldest_capability(self) -> Version:
        """`()` if nothing is known."""
        return min(self.machine_code + self.ptx + self.exact, default=())

    def can_run_on(self, gpu: Version) -> bool:
        return gpu in self.exact or any(gpu[:1] <= code <= gpu for code in self.machine_code)

    def can_compile_for(self, gpu: Version) -> bool:
        return any(code <= gpu for code in self.ptx)
