"""The findings for a build that does not suit a driver or its GPUs."""

from collections.abc import Iterator
from dataclasses import replace

from libshim.diagnosis.driver.cuda_build import CudaBuild, GpuSupport
from libshim.diagnosis.driver.model import Driver
from libshim.diagnosis.driver.releases import compatible_release_hint
from libshim.model.findings import Finding, FindingCode, Severity
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.model.versions import Version, format_version


def needs_jit_compilation(driver: Driver, consumer: Consumer) -> bool:
    """Say whether a consumer can run, and the driver has to compile its code for some GPU."""
    build = CudaBuild.from_consumer(driver, consumer)
    return build.can_run() and GpuSupport.JIT in build.gpu_support_levels()


def hardware_findings(
    driver: Driver, consumer: Consumer, platform: Platform, cudnn: Version
) -> list[Finding]:
    """Return what stops or slows a consumer on a driver and its GPUs.

    `cudnn` is the release that will be loaded. `()` stands for the least that is accepted.
    """
    if consumer.cpu_only:
        return []
    build = CudaBuild.from_consumer(driver, consumer, cudnn)
    release_hint = compatible_release_hint(driver, consumer, platform)
    is_driver_too_old = driver.is_too_old_for(build.cuda)
    findings = []
    if is_driver_too_old:
        findings.append(_old_driver_finding(build, consumer, release_hint))
    for gpu in driver.capabilities:
        support = build.support_for_gpu(gpu)
        needs_jit = support in (GpuSupport.JIT, GpuSupport.DRIVER_TOO_OLD_FOR_JIT)
        if support is GpuSupport.NATIVE or (is_driver_too_old and needs_jit):
            continue
        findings.append(_gpu_finding(support, gpu, build, consumer, release_hint))

    if consumer.stack and consumer.stack.falls_back:
        findings = [replace(finding, severity="warning") for finding in findings]
    if cudnn and build.can_run():
        findings += _outdated_cudnn_findings(driver, cudnn)
    return findings


def _old_driver_finding(build: CudaBuild, consumer: Consumer, release_hint: str) -> Finding:
    """Return the error for a driver that cannot run the CUDA version of a build."""
    driver = build.driver
    message = (
        f"{driver.title} is too old for CUDA {format_version(build.cuda[:2])}, "
        f"which {consumer.title} was built with: "
        f"it runs CUDA {format_version(driver.max_cuda_version)} at most."
    )
    hint = _driver_upgrade_hint(driver.minimum_version_for(build.cuda), release_hint)
    return Finding("driver-too-old", "error", message, hint)


def _gpu_finding(
    support: GpuSupport, gpu: Version, build: CudaBuild, consumer: Consumer, release_hint: str
) -> Finding:
    """Return the finding for a GPU that a build does not support natively."""
    code: FindingCode = "gpu-arch-mismatch"
    hint = _keep_release_hint(support, build, consumer) or release_hint
    if support is GpuSupport.DRIVER_TOO_OLD_FOR_JIT:
        code = "driver-too-old"
        series = build.driver.knowledge.drivers.minimum_series_for(build.cuda)
        hint = _driver_upgrade_hint(series, hint)
    severity: Severity = "warning" if build.has_usable_gpu() else "error"
    message = _describe_gpu_problem(support, gpu, build, consumer.title)
    return Finding(code, severity, message, hint)


def _keep_release_hint(support: GpuSupport, build: CudaBuild, consumer: Consumer) -> str | None:
    """Return a way around a GPU's problem that needs no other release, if there is one."""
    if support is GpuSupport.JIT:
        return "`libshim fix` enlarges the driver's JIT cache, so only the first start waits."
    if build.has_usable_gpu():
        return "choose another of the GPUs, with `CUDA_VISIBLE_DEVICES` or in the job script."
    with_oldest_cudnn = CudaBuild.from_consumer(build.driver, consumer)
    if support is GpuSupport.TOO_OLD_FOR_CUDNN and with_oldest_cudnn.can_run():
        oldest = with_oldest_cudnn.cudnn
        example = f", such as {format_version(oldest[:2])}" if oldest else ""
        return f"use an older cuDNN{example}: `libshim fix --search PATH` takes its archive."
    return None


def _driver_upgrade_hint(version: str | None, alternative: str) -> str:
    """Return the hint to ask for a newer driver, followed by what to do without one."""
    wanted = f"driver {version} or newer" if version else "a newer driver"
    return f"ask the administrator for {wanted}. Otherwise, {alternative}"


def _describe_gpu_problem(support: GpuSupport, gpu: Version, build: CudaBuild, title: str) -> str:
    """Return the sentence that says why a build does not run natively on a GPU."""
    subject = f"A GPU of compute capability {format_version(gpu)}"
    cudnn = f"cuDNN {format_version(build.cudnn[:2])}"
    no_code = f"{title} has no machine code for compute capability {format_version(gpu)}"
    messages = {
        GpuSupport.JIT: (
            f"{no_code}, so the driver compiles it at every start, which can take ten "
            "minutes or more."
        ),
        GpuSupport.DRIVER_TOO_OLD_FOR_JIT: (
            f"{no_code}, and a driver for CUDA {format_version(build.driver.max_cuda_version)} "
            f"cannot compile the PTX that CUDA {format_version(build.cuda[:2])} made."
        ),
        GpuSupport.NO_CODE: f"{no_code}, and no PTX that the driver could compile for it.",
        GpuSupport.TOO_OLD: (
            f"{subject} is too old for {title}, which needs "
            f"{format_version(build.oldest_gpu)} or more."
        ),
        GpuSupport.TOO_OLD_FOR_CUDNN: (
            f"{subject} is too old for {cudnn}, which needs "
            f"{format_version(build.oldest_gpu_for_cudnn)} or more."
        ),
        GpuSupport.TOO_NEW_FOR_CUDNN: (
            f"{subject} is too new for {cudnn}, which {title} uses and which "
            f"supports {format_version(build.newest_gpu_for_cudnn)} at most."
        ),
    }
    return messages[support]


def _outdated_cudnn_findings(driver: Driver, cudnn: Version) -> Iterator[Finding]:
    """Yield a warning if a cuDNN release came out before the newest of the GPUs."""
    gpu = max(driver.capabilities, default=())
    first_for_gpu = driver.knowledge.families["cudnn"].first_version_for_gpu(gpu)
    if cudnn >= first_for_gpu[: len(cudnn)]:
        return
    message = (
        f"cuDNN {format_version(cudnn[:2])} predates compute capability {format_version(gpu)}, "
        "so convolutions may be slow to start, or fail."
    )
    if cudnn[0] == first_for_gpu[0]:
        remedy = "`libshim fix --search PATH` takes its archive"
    else:
        remedy = "that takes a newer build of the package"
    hint = f"use cuDNN {format_version(first_for_gpu)} or later: {remedy}."
    yield Finding("gpu-arch-mismatch", "warning", message, hint)
