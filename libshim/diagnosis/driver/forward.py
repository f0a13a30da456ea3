"""Whether NVIDIA's forward-compatibility package can run a build that a driver is too old for."""

from dataclasses import replace
from pathlib import Path

from libshim.diagnosis.driver.cuda_build import CudaBuild, GpuSupport
from libshim.diagnosis.driver.model import Driver
from libshim.diagnosis.driver.probe import PROBE_TIMEOUT, ask_driver
from libshim.host import Host
from libshim.model.errors import describe_os_error
from libshim.model.forward_compatibility import ForwardRelease
from libshim.model.need import Consumer
from libshim.model.plan import Objection
from libshim.model.target import CONDA_PROGRAMS
from libshim.model.versions import Version, parse_version

_UNSUPPORTED_GPU_STATUS = "804"  # A value of `CUresult`.
_SUPPORTED_GPUS = "it serves only data-centre GPUs and some workstation cards"


def least_driver_version(driver: Driver, consumer: Consumer) -> Version:
    """Return the oldest driver that would run a consumer, if only the driver's age stops it.

    Return `()` if the consumer runs already, or if a newer driver would not make it run.
    """
    build = CudaBuild.from_consumer(driver, consumer)
    if consumer.cpu_only or build.can_run():
        return ()
    if not replace(build, driver=driver.upgraded_to(build.cuda)).can_run():
        return ()
    if GpuSupport.NATIVE in build.gpu_support_levels() or not driver.capabilities:
        least = driver.minimum_version_for(build.cuda)
    else:  # Only a driver as new as the toolkit compiles its PTX.
        least = driver.knowledge.drivers.minimum_series_for(build.cuda)
    return parse_version(least or "")


def find_forward_obstacle(driver: Driver, consumer: Consumer) -> str:
    """Return why no release can help a consumer, if that is known with none at hand."""
    if driver.system != "linux":
        return "it is made only for Linux"
    if driver.is_jetson:
        return "a Jetson's comes with JetPack"
    if not driver.kernel_series:
        return "the driver's version cannot be told here, as under WSL"
    if driver.unsupported_gpu:
        return f"{_SUPPORTED_GPUS}, and this is a {driver.unsupported_gpu}"
    if consumer.name == CONDA_PROGRAMS:
        return "activation cannot give it to a conda environment's programs"
    for series in driver.knowledge.drivers.series:
        release = predict_release(series, driver)
        if release and is_new_enough(release, driver, consumer):
            return ""
    return f"no release that is new enough runs on driver series {driver.kernel_series}"


def may_forward_driver_help(driver: Driver, consumer: Consumer) -> bool:
    """Say whether only the driver's age stops a consumer, and nothing rules the package out."""
    if not least_driver_version(driver, consumer):
        return False
    return not find_forward_obstacle(driver, consumer)


def predict_release(version: str, driver: Driver) -> ForwardRelease | None:
    """Return what the manifests expect of a release, or None if it will not suit this driver."""
    facts = driver.knowledge.drivers
    if not facts.forward_compatibility.may_support(version, driver.kernel_series):
        return None
    cuda = facts.newest_cuda_for(parse_version(version))
    return ForwardRelease(version, cuda, (driver.kernel_series,))


def is_new_enough(release: ForwardRelease, driver: Driver, consumer: Consumer) -> bool:
    """Say whether a consumer would run on a driver with this release in front of it."""
    return (
        bool(release.cuda)
        and CudaBuild.from_consumer(driver.with_forward_release(release), consumer).can_run()
    )


def prove_forward_driver(library: Path, host: Host) -> Objection | None:
    """Call `cuInit` in a library, in a child process, and return why it fails on these GPUs.

    The code `gpu-arch-mismatch` means that no other release will do better.
    """
    try:
        outcome = ask_driver(library, host, PROBE_TIMEOUT)
    except OSError as error:
        return Objection("driver-fault", f"could not be tried ({describe_os_error(error)})")
    answers = {report[0]: report[-1] for report in outcome.reports}
    if "done" in answers and "gpu" in answers:
        return None
    status = answers.get("status")
    if status == _UNSUPPORTED_GPU_STATUS:
        return Objection("gpu-arch-mismatch", f"refuses this GPU (error 804): {_SUPPORTED_GPUS}")
    if status:
        return Objection("driver-fault", f"fails in `{answers['calling']}` with error {status}")
    if "error" in answers:
        return Objection("driver-fault", f"does not load ({answers['error']})")
    if "done" in answers:
        return Objection("driver-fault", "sees no GPU")
    return Objection("driver-fault", f"was tried in a process that {outcome.exit_description}")
