"""Whether a build can run on a driver and its GPUs, and which release could if it cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from libshim.diagnosis.driver.model import CUDA, Driver
from libshim.model.findings import Finding, FindingCode
from libshim.model.kernels import Kernels
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.model.stack import Stack
from libshim.model.versions import Version, format_version, parse_version


class _GpuSupport(Enum):
    NATIVE = auto()
    JIT = auto()
    DRIVER_TOO_OLD_FOR_JIT = auto()
    TOO_OLD = auto()
    NO_CODE = auto()
    TOO_OLD_FOR_CUDNN = auto()
    TOO_NEW_FOR_CUDNN = auto()


_USABLE_GPU_SUPPORT = frozenset({_GpuSupport.NATIVE, _GpuSupport.JIT})


@dataclass(frozen=True)
class _CudaBuild:
    """What is unknown about it is empty, and rules nothing out."""

    driver: Driver
    cuda: Version
    cudnn: Version
    kernels: Kernels

    @classmethod
    def from_consumer(cls, driver: Driver, consumer: Consumer, cudnn: Version = ()) -> "_CudaBuild":
        cudnn = cudnn or consumer.minimums.get("cudnn", ())
        return cls(driver, consumer.built_with.get(CUDA, ()), cudnn, consumer.kernels)

    @property
    def oldest_gpu(self) -> Version:
        toolkit = self.driver.toolkit.find_generation(self.cuda)
        for_toolkit = parse_version(toolkit.capability[0]) if toolkit else ()
        return max(for_toolkit, self.kernels.oldest_capability)

    @property
    def oldest_gpu_for_cudnn(self) -> Version:
        return self.driver.knowledge.families["cudnn"].oldest_gpu(self.cudnn)

    @property
    def newest_gpu_for_cudnn(self) -> Version:
        return parse_version(
            self.driver.knowledge.families["cudnn"].newest_capability.get(
                format_version(self.cudnn[:1]), ""
            )
        )

    def support_for_gpu(self, gpu: Version) -> _GpuSupport:
        if gpu < self.oldest_gpu:
            return _GpuSupport.TOO_OLD
        if gpu < self.oldest_gpu_for_cudnn:
            return _GpuSupport.TOO_OLD_FOR_CUDNN
        if self.newest_gpu_for_cudnn and gpu > self.newest_gpu_for_cudnn:
            return _GpuSupport.TOO_NEW_FOR_CUDNN
        if self.kernels.can_run_on(gpu) or not self.kernels.oldest_capability:
            return _GpuSupport.NATIVE
        if not self.kernels.can_compile_for(gpu):
            return _GpuSupport.NO_CODE
        if self.driver.max_cuda_version and self.driver.max_cuda_version < self.cuda[:2]:
            return _GpuSupport.DRIVER_TOO_OLD_FOR_JIT
        return _GpuSupport.JIT

    def gpu_support_levels(self) -> set[_GpuSupport]:
        return {self.support_for_gpu(gpu) for gpu in self.driver.capabilities}

    def can_run(self) -> bool:
        has_gpu = not self.driver.capabilities or bool(
            self.gpu_support_levels() & _USABLE_GPU_SUPPORT
        )
        return has_gpu and not self.driver.is_too_old_for(self.cuda)


def needs_jit_compilation(driver: Driver, consumer: Consumer) -> bool:
    build = _CudaBuild.from_consumer(driver, consumer)
    return build.can_run() and _GpuSupport.JIT in build.gpu_support_levels()


def hardware_findings(
    driver: Driver, consumer: Consumer, platform: Platform, cudnn: Version
) -> list[Finding]:
    """`cudnn` is the release that will be loaded. `()` stands for the least that is accepted."""
    if consumer.cpu_only:
        return []
    build = _CudaBuild.from_consumer(driver, consumer, cudnn)
    too_old = driver.is_too_old_for(build.cuda)
    way_out = _compatible_release_hint(driver, consumer, platform)
    findings = []
    if too_old:
        message = (
            f"{driver.title} is too old for CUDA {format_version(build.cuda[:2])}, which {consumer.title} "
            f"was built with: it runs CUDA {format_version(driver.max_cuda_version)} at most."
        )
        hint = (
            f"{_driver_upgrade_hint(driver.minimum_version_for(build.cuda))}. Otherwise, {way_out}"
        )
        findings.append(Finding("driver-too-old", "error", message, hint))
    one_works = bool(build.gpu_support_levels() & _USABLE_GPU_SUPPORT)
    for gpu in driver.capabilities:
        fit = build.support_for_gpu(gpu)
        if fit is _GpuSupport.NATIVE or (
            too_old and fit in (_GpuSupport.JIT, _GpuSupport.DRIVER_TOO_OLD_FOR_JIT)
        ):
            continue
        code: FindingCode = "gpu-arch-mismatch"
        hint = way_out
        if fit is _GpuSupport.JIT:
            hint = "`libshim fix` enlarges the driver's JIT cache, so only the first start waits."
        elif one_works:
            hint = "choose another of the GPUs, with `CUDA_VISIBLE_DEVICES` or in the job script."
        elif (
            fit is _GpuSupport.TOO_OLD_FOR_CUDNN
            and _CudaBuild.from_consumer(driver, consumer).can_run()
        ):
            least = consumer.minimums.get("cudnn", ())
            example = f", such as {format_version(least[:2])}" if least else ""
            hint = f"use an older cuDNN{example}: `libshim fix --search PATH` takes its archive."
        if fit is _GpuSupport.DRIVER_TOO_OLD_FOR_JIT:
            code = "driver-too-old"
            hint = f"{_driver_upgrade_hint(driver.knowledge.drivers.minimum_series_for(build.cuda))}. Otherwise, {hint}"
        message = _describe_gpu_problem(fit, gpu, build, consumer.title, driver)
        findings.append(Finding(code, "warning" if one_works else "error", message, hint))
    if consumer.stack and consumer.stack.falls_back:
        findings = [replace(finding, severity="warning") for finding in findings]
    return [
        *findings,
        *(_outdated_cudnn_findings(driver, cudnn) if cudnn and build.can_run() else ()),
    ]


def _outdated_cudnn_findings(driver: Driver, cudnn: Version) -> Iterator[Finding]:
    gpu = max(driver.capabilities, default=())
    first = driver.knowledge.families["cudnn"].first_version_for_gpu(gpu)
    if cudnn < first[: len(cudnn)]:
        cure = "`libshim fix --search PATH` takes its archive"
        yield Finding(
            "gpu-arch-mismatch",
            "warning",
            f"cuDNN {format_version(cudnn[:2])} predates compute capability {format_version(gpu)}, so convolutions "
            "may be slow to start, or fail.",
            f"use cuDNN {format_version(first)} or later: "
            f"{cure if cudnn[0] == first[0] else 'that takes a newer build of the package'}.",
        )


def _describe_gpu_problem(
    fit: _GpuSupport, gpu: Version, build: _CudaBuild, title: str, driver: Driver
) -> str:
    subject = f"A GPU of compute capability {format_version(gpu)}"
    cudnn = f"cuDNN {format_version(build.cudnn[:2])}"
    no_code = f"{title} has no machine code for compute capability {format_version(gpu)}"
    return {
        _GpuSupport.JIT: f"{no_code}, so the driver compiles it at every start, which can take ten "
        "minutes or more.",
        _GpuSupport.DRIVER_TOO_OLD_FOR_JIT: f"{no_code}, and a driver for CUDA {format_version(driver.max_cuda_version)} "
        f"cannot compile the PTX that CUDA {format_version(build.cuda[:2])} made.",
        _GpuSupport.NO_CODE: f"{no_code}, and no PTX that the driver could compile for it.",
        _GpuSupport.TOO_OLD: f"{subject} is too old for {title}, which needs "
        f"{format_version(build.oldest_gpu)} or more.",
        _GpuSupport.TOO_OLD_FOR_CUDNN: f"{subject} is too old for {cudnn}, which needs "
        f"{format_version(build.oldest_gpu_for_cudnn)} or more.",
        _GpuSupport.TOO_NEW_FOR_CUDNN: f"{subject} is too new for {cudnn}, which {title} uses and which "
        f"supports {format_version(build.newest_gpu_for_cudnn)} at most.",
    }[fit]


def _driver_upgrade_hint(version: str | None) -> str:
    wanted = f"driver {version} or newer" if version else "a newer driver"
    return f"ask the administrator for {wanted}"


def _compatible_release_hint(driver: Driver, consumer: Consumer, platform: Platform) -> str:
    framework = consumer.stack
    hardware = "this driver and GPU" if driver.capabilities else "this driver"
    if not driver.max_cuda_version:
        hardware = "this GPU"
    if not (framework and framework.releases and platform.system in framework.releases_on):
        return f"a build of {consumer.name} for {_describe_compatible_cuda(driver)} may work with {hardware}."
    for release, build in _list_releases_newest_first(framework, platform, driver):
        if build.can_run():
            fits = build.gpu_support_levels()
            verb = "may" if fits and not build.kernels.oldest_capability else "would"
            wait = ", after a JIT wait" if fits and _GpuSupport.NATIVE not in fits else ""
            return (
                f"the newest release that {verb} work with {hardware} is {framework.title} "
                f"{format_version(release)}{wait}: install that one, then run `libshim fix`."
            )
    where = " on native Windows" if platform.system == "windows" else ""
    return f"no release of {framework.title} would work with {hardware}{where}."


def _describe_compatible_cuda(driver: Driver) -> str:
    """The newest major that runs here, from its first release that knows the GPUs."""
    first = driver.toolkit.first_version_for_gpu(max(driver.capabilities, default=()))
    for row in reversed(driver.toolkit.generations):
        if (
            row.first_version >= first
            and _CudaBuild(driver, row.first_version, (), Kernels()).can_run()
        ):
            is_any = (
                driver.toolkit.is_minor_compatible(row.first_version)
                and first[:1] != row.first_version[:1]
            )
            return f"CUDA {format_version(row.first_version[:1] if is_any else max(first, row.first_version))}"
    return "another CUDA version"


def _list_releases_newest_first(
    framework: Stack, platform: Platform, driver: Driver
) -> Iterator[tuple[Version, _CudaBuild]]:
    """The last release that each row of the manifest covers."""
    limit = parse_version(framework.last_gpu_release.get(platform.system, "999"))
    following: Version = ()
    for row in reversed(framework.releases):
        first = parse_version(row.version)
        last = (following[0], following[1] - 1) if following[1:] > (0,) else first
        following = first
        if first <= limit:
            build = _CudaBuild(
                driver, parse_version(row.cuda), parse_version(row.cudnn), row.kernels
            )
            yield min(last, limit), build
