"""Which release of a framework could run on a driver and its GPUs."""

from collections.abc import Iterator

from libshim.diagnosis.driver.cuda_build import CudaBuild, GpuSupport
from libshim.diagnosis.driver.model import Driver
from libshim.model.kernels import Kernels
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.model.stack import Stack
from libshim.model.versions import Version, format_version, parse_version


def compatible_release_hint(driver: Driver, consumer: Consumer, platform: Platform) -> str:
    """Return a hint that names the newest release, or CUDA version, that suits the hardware."""
    framework = consumer.stack
    hardware = _describe_hardware(driver)
    if not (framework and framework.releases and platform.system in framework.releases_on):
        cuda = _describe_compatible_cuda(driver)
        return f"a build of {consumer.name} for {cuda} may work with {hardware}."

    for release, build in _list_releases_newest_first(framework, platform, driver):
        if not build.can_run():
            continue
        levels = build.gpu_support_levels()
        verb = "may" if levels and not build.kernels.oldest_capability else "would"
        wait = ", after a JIT wait" if levels and GpuSupport.NATIVE not in levels else ""
        return (
            f"the newest release that {verb} work with {hardware} is {framework.title} "
            f"{format_version(release)}{wait}: install that one, then run `libshim fix`."
        )
    where = " on native Windows" if platform.system == "windows" else ""
    return f"no release of {framework.title} would work with {hardware}{where}."


def _describe_hardware(driver: Driver) -> str:
    """Return the words for as much of the hardware as is known."""
    if not driver.max_cuda_version:
        return "this GPU"
    if driver.capabilities:
        return "this driver and GPU"
    return "this driver"


def _describe_compatible_cuda(driver: Driver) -> str:
    """Name the newest CUDA major that runs here, from its first release that knows the GPUs."""
    toolkit = driver.toolkit
    first_for_gpu = toolkit.first_version_for_gpu(max(driver.capabilities, default=()))
    for generation in reversed(toolkit.generations):
        version = generation.first_version
        if version < first_for_gpu or not CudaBuild(driver, version, (), Kernels()).can_run():
            continue
        any_minor_works = toolkit.is_minor_compatible(version) and first_for_gpu[:1] != version[:1]
        if any_minor_works:
            version = version[:1]
        return f"CUDA {format_version(version)}"
    return "another CUDA version"


def _list_releases_newest_first(
    framework: Stack, platform: Platform, driver: Driver
) -> Iterator[tuple[Version, CudaBuild]]:
    """Yield the last release that each row of the manifest covers, with its build."""
    last_gpu_release = parse_version(framework.last_gpu_release.get(platform.system, "999"))
    following: Version = ()  # The first release of the next newer row.
    for row in reversed(framework.releases):
        first = parse_version(row.version)
        last = first
        if following[1:] > (0,):
            last = (following[0], following[1] - 1)
        following = first
        if first > last_gpu_release:
            continue
        build = CudaBuild(driver, parse_version(row.cuda), parse_version(row.cudnn), row.kernels)
        yield min(last, last_gpu_release), build
