"""Whether code built with one CUDA and cuDNN can run on a driver and its GPUs."""

from dataclasses import dataclass
from enum import Enum, auto

from libshim.diagnosis.driver.model import CUDA, Driver
from libshim.model.kernels import Kernels
from libshim.model.need import Consumer
from libshim.model.versions import Version, format_version, parse_version


class GpuSupport(Enum):
    """How a build runs on one GPU, or why it cannot."""

    NATIVE = auto()
    JIT = auto()
    DRIVER_TOO_OLD_FOR_JIT = auto()
    TOO_OLD = auto()
    NO_CODE = auto()
    TOO_OLD_FOR_CUDNN = auto()
    TOO_NEW_FOR_CUDNN = auto()


_USABLE_GPU_SUPPORT = frozenset({GpuSupport.NATIVE, GpuSupport.JIT})


@dataclass(frozen=True)
class CudaBuild:
    """A build, and the driver to run it on. What is unknown is empty, and rules nothing out."""

    driver: Driver
    cuda: Version
    cudnn: Version
    kernels: Kernels

    @classmethod
    def from_consumer(cls, driver: Driver, consumer: Consumer, cudnn: Version = ()) -> "CudaBuild":
        """Return a consumer's build, by default with the oldest cuDNN that it accepts."""
        cudnn = cudnn or consumer.minimums.get("cudnn", ())
        return cls(driver, consumer.built_with.get(CUDA, ()), cudnn, consumer.kernels)

    @property
    def oldest_gpu(self) -> Version:
        """The lowest compute capability that both its toolkit and its own kernels support."""
        generation = self.driver.toolkit.find_generation(self.cuda)
        oldest_for_toolkit = parse_version(generation.capability[0]) if generation else ()
        return max(oldest_for_toolkit, self.kernels.oldest_capability)

    @property
    def oldest_gpu_for_cudnn(self) -> Version:
        return self.driver.knowledge.families["cudnn"].oldest_gpu(self.cudnn)

    @property
    def newest_gpu_for_cudnn(self) -> Version:
        """The highest compute capability that its cuDNN supports, or `()` if no limit is known."""
        limits = self.driver.knowledge.families["cudnn"].newest_capability
        major = format_version(self.cudnn[:1])
        return parse_version(limits.get(major, ""))

    def support_for_gpu(self, gpu: Version) -> GpuSupport:
        """Return how the build runs on a GPU of one compute capability, or why it cannot."""
        if gpu < self.oldest_gpu:
            return GpuSupport.TOO_OLD
        if gpu < self.oldest_gpu_for_cudnn:
            return GpuSupport.TOO_OLD_FOR_CUDNN
        if self.newest_gpu_for_cudnn and gpu > self.newest_gpu_for_cudnn:
            return GpuSupport.TOO_NEW_FOR_CUDNN
        if self.kernels.can_run_on(gpu) or not self.kernels.oldest_capability:
            return GpuSupport.NATIVE
        if not self.kernels.can_compile_for(gpu):
            return GpuSupport.NO_CODE
        if self.driver.max_cuda_version and self.driver.max_cuda_version < self.cuda[:2]:
            return GpuSupport.DRIVER_TOO_OLD_FOR_JIT
        return GpuSupport.JIT

    def gpu_support_levels(self) -> set[GpuSupport]:
        return {self.support_for_gpu(gpu) for gpu in self.driver.capabilities}

    def has_usable_gpu(self) -> bool:
        return bool(self.gpu_support_levels() & _USABLE_GPU_SUPPORT)

    def can_run(self) -> bool:
        """Say whether nothing that is known of the driver and the GPUs rules the build out."""
        if self.driver.capabilities and not self.has_usable_gpu():
            return False
        return not self.driver.is_too_old_for(self.cuda)
