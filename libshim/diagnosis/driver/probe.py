"""Finds the driver library as the loader would, and asks it in a child process."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import Binary
from libshim.diagnosis.driver import machine
from libshim.diagnosis.driver.model import Driver, HardwareOverrides
from libshim.host import Host
from libshim.host.child import ChildResult, run_child
from libshim.host.folders import real_path
from libshim.knowledge import Knowledge
from libshim.loader.glibc import GlibcSearch
from libshim.loader.model import LoadedFile, Lookup, SearchRules
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.errors import describe_os_error
from libshim.model.findings import Finding, Severity
from libshim.model.machine_facts import DriverFacts
from libshim.model.platform import Platform
from libshim.model.versions import decode_toolkit_version, parse_version
from libshim.shims.hook.forward_driver import find_unsupported_gpu, read_kernel_module_version

# Without persistence mode, a node with eight GPUs takes several seconds to wake them.
PROBE_TIMEOUT = 20.0

_DRIVER_LIBRARY_NAMES = {"linux": "libcuda.so.1", "windows": "nvcuda.dll"}
_HARDWARE_OPTIONS_HINT = "describe them with `--driver VERSION --compute-capability X.Y`"
_ASK_ADMINISTRATOR_HINT = (
    "run `nvidia-smi`. If it fails too, the machine needs a restart or a new driver from its "
    "administrator. No library can help."
)
# Values of `CUresult`. Stubs before CUDA 11.1 return -1.
_STUB_STATUSES = (34, -1)
_NO_DEVICE_STATUS = 100
_INVALID_DEVICE_STATUS = 101
_MISMATCH_STATUSES = (803, 804)


def probe_driver(
    host: Host, platform: Platform, overrides: HardwareOverrides, *, timeout: float = PROBE_TIMEOUT
) -> Driver:
    """Return this machine's driver and GPUs, except where the user has described others."""
    knowledge = overrides.knowledge
    if host.system == platform.system:
        local_platform = Platform(platform.system, host.machine)
        driver = _probe_local_driver(host, local_platform, knowledge, timeout)
    else:
        driver = Driver(knowledge, platform.system, problems=(_other_system_finding(platform),))
    if overrides.driver:
        # This machine's driver no longer matters, but a job inherits the search path.
        driver = replace(
            driver,
            max_cuda_version=knowledge.drivers.newest_cuda_for(overrides.driver_version()),
            version=overrides.driver.strip(),
            problems=_stub_problems(driver),
            kernel_version="",
            sees_gpu=False,
            unsupported_gpu="",
        )
    capabilities = overrides.compute_capabilities() or driver.capabilities
    is_jetson = machine.is_jetson(host, knowledge.drivers, capabilities)
    return replace(driver, capabilities=capabilities, is_jetson=is_jetson)


def ask_driver(library: Path, host: Host, timeout: float) -> ChildResult:
    """Run `ask.py` on a driver library. Raise `OSError` if that cannot start."""
    script = Path(__file__).with_name("ask.py")
    command = (sys.executable, "-I", "-S", script, library)
    return run_child(command, host.variables, script.parent, timeout)


def _probe_local_driver(
    host: Host, platform: Platform, knowledge: Knowledge, timeout: float
) -> Driver:
    """Find this machine's driver library, and return what it says or why it cannot be asked."""
    name = _DRIVER_LIBRARY_NAMES[platform.system]
    lookup = _look_up_library(name, host, platform, knowledge)
    if lookup.found:
        driver = _query_driver(host, lookup.found, knowledge, timeout)
    elif lookup.is_blocked:
        driver = Driver(knowledge, platform.system, problems=(_unloadable_driver_finding(lookup),))
    else:
        problem = machine.no_driver_finding(host, knowledge.drivers, name)
        driver = Driver(knowledge, platform.system, problems=(problem,))
    if _stub_problems(driver):
        return driver
    return replace(driver, problems=(*driver.problems, *_unversioned_stub_findings(host)))


def _look_up_library(name: str, host: Host, platform: Platform, knowledge: Knowledge) -> Lookup:
    """Return what this machine's loader would do with a library's name."""
    search: SearchRules
    if platform.system == "linux":
        search = GlibcSearch.for_host(host, platform)
    else:
        search = WindowsSearch.for_host(host, platform, knowledge.windows_dlls)
    process = SimulatedProcess(search, Inspector(), checks_symbols=lambda _: False)
    return process.open(name).lookups[0]


def _stub_problems(driver: Driver) -> tuple[Finding, ...]:
    return tuple(problem for problem in driver.problems if problem.code == "stub-libcuda")


def _query_driver(host: Host, library: LoadedFile, knowledge: Knowledge, timeout: float) -> Driver:
    """Ask a driver library for its CUDA version and its GPUs, in a child process."""
    system = library.binary.platform.system
    if library.binary.path.parent.name == "stubs":
        return Driver(knowledge, system, problems=(_stub_finding(library),))

    driver = Driver(
        knowledge,
        system,
        version=_read_driver_version(library.binary),
        kernel_version=read_kernel_module_version(str(host.root)),
        unsupported_gpu=find_unsupported_gpu(str(host.root)),
    )
    try:
        outcome = ask_driver(library.place.path, host, timeout)
    except OSError as error:
        problem = _query_not_run_finding(f"did not start ({describe_os_error(error)})")
        return replace(driver, problems=(problem,))

    answers = {report[0]: report[-1] for report in outcome.reports}
    if int(answers.get("status", 0)) in _STUB_STATUSES:
        return Driver(knowledge, system, problems=(_stub_finding(library),))
    cuda = int(answers.get("cuda", 0))
    if cuda > 0:
        driver = replace(driver, max_cuda_version=decode_toolkit_version(cuda))
    gpus = [parse_version(report[-1]) for report in outcome.reports if report[0] == "gpu"]
    driver = replace(driver, capabilities=tuple(dict.fromkeys(gpus)))
    if "done" in answers and gpus:
        return replace(driver, sees_gpu=True)
    problem = _query_failure_finding(host, knowledge.drivers, library, answers, outcome)
    return replace(driver, problems=(problem,))


def _query_failure_finding(
    host: Host,
    facts: DriverFacts,
    library: LoadedFile,
    answers: dict[str, str],
    outcome: ChildResult,
) -> Finding:
    """Return the finding for a query that did not finish, or that found no GPU."""
    if "calling" not in answers:
        return _query_not_run_finding(outcome.exit_description)
    status = int(answers.get("status", 0))
    sees_no_gpu = "done" in answers or status in (_NO_DEVICE_STATUS, _INVALID_DEVICE_STATUS)
    hidden = machine.hidden_gpus_finding(host, facts)
    if sees_no_gpu and hidden:
        return hidden

    library_version = _read_driver_version(library.binary)
    kernel_version = read_kernel_module_version(str(host.root))
    # The two may differ while all is well: NVIDIA's `cuda-compat` packages are made for that.
    versions_differ = library_version and kernel_version and library_version != kernel_version
    if status in _MISMATCH_STATUSES or (status and versions_differ):
        return _kernel_mismatch_finding(library, library_version, kernel_version, status)
    if sees_no_gpu or (status and machine.lacks_kernel_module(host)):
        return machine.no_gpu_finding(host, facts)
    return _driver_fault_finding(library, status, answers, outcome)


def _driver_fault_finding(
    library: LoadedFile, status: int, answers: dict[str, str], outcome: ChildResult
) -> Finding:
    """Return the finding for a driver that fails, crashes or hangs for no known reason."""
    path = library.place.path
    function = answers["calling"]
    if status:
        message = f"The driver `{path}` is there, but `{function}` fails with error {status}."
    elif "error" in answers:
        message = f"The driver `{path}` cannot be used: {answers['error']}."
    else:
        action = f"called `{function}` in" if function else "loaded"
        message = f"The process that {action} the driver `{path}` {outcome.exit_description}."
    hint = _ASK_ADMINISTRATOR_HINT
    if "error" in answers and library.place.from_shell:
        hint = _remove_from_path_hint(library)
    # A driver that is only slow to answer does not rule the GPU out.
    severity: Severity = "warning" if outcome.status is None else "error"
    return Finding("driver-fault", severity, message, hint, (path.name,))


def _kernel_mismatch_finding(
    library: LoadedFile, library_version: str | None, kernel_version: str | None, status: int
) -> Finding:
    """Return the error for a driver library of another version than the kernel module."""
    path = library.place.path
    library_title = _with_version(f"The driver library `{path}`", library_version)
    kernel_title = _with_version("the running kernel module", kernel_version)
    message = f"{library_title} does not match {kernel_title}: it fails with error {status}."
    hint = "this follows a driver update. Ask the administrator to restart the machine."
    if library.place.from_shell:
        hint = _remove_from_path_hint(library)
    elif "compat" in library.binary.path.parent.name:
        hint = "use an image without the `cuda-compat` package, or one for an older CUDA."
    return Finding("driver-mismatch", "error", message, hint, (path.name,))


def _with_version(title: str, version: str | None) -> str:
    return f"{title} ({version})" if version else title


def _stub_finding(library: LoadedFile) -> Finding:
    """Return the error for a toolkit's stub that is loaded in place of the driver."""
    path = library.place.path
    message = f"`{path}` is a toolkit's stub for linking, and is loaded in place of the driver."
    hint = f"delete `{path}`, or ask the administrator to: the real one comes with the driver."
    if library.place.from_shell:
        hint = _remove_from_path_hint(library)
    return Finding("stub-libcuda", "error", message, hint, (path.name,))


def _unversioned_stub_findings(host: Host) -> list[Finding]:
    """Return a warning for each folder on `LD_LIBRARY_PATH` whose `libcuda.so` is a stub."""
    findings = []
    for folder in dict.fromkeys(host.paths_in_variable("LD_LIBRARY_PATH")):
        path = folder / "libcuda.so"
        if not (os.path.isfile(path) and real_path(path).parent.name == "stubs"):
            continue
        message = (
            f"`{folder}` is on `LD_LIBRARY_PATH`, so whatever opens `libcuda.so` (cuDNN 8 does) "
            "gets a stub that is only for linking."
        )
        hint = f"take `{folder}` out of `LD_LIBRARY_PATH`. Compilers read `LIBRARY_PATH`."
        findings.append(Finding("stub-libcuda", "warning", message, hint, ("libcuda.so",)))
    return findings


def _unloadable_driver_finding(lookup: Lookup) -> Finding:
    """Return the error for a file that has the driver's name, but stops the loader."""
    attempt = lookup.attempts[-1]
    path = attempt.place.path
    hint = "ask the administrator to install the driver again."
    if attempt.place.from_shell:
        hint = f"delete `{path}`, or take its folder out of `{attempt.place.via}`."
    message = f"`{path}` is loaded as the driver, but it {attempt.outcome}."
    return Finding("driver-fault", "error", message, hint, (lookup.name,))


def _other_system_finding(platform: Platform) -> Finding:
    """Return the note that the target's driver belongs to another operating system."""
    message = f"The driver of a {platform.system.title()} machine cannot be asked from here."
    hint = f"run libshim on the machines that have the GPUs, or {_HARDWARE_OPTIONS_HINT}."
    return Finding("not-checked", "info", message, hint)


def _query_not_run_finding(ending: str) -> Finding:
    """Return the note that the child process ended before it reached the driver."""
    message = f"The driver was not asked for its version: libshim's own Python {ending}."
    hint = f"run `nvidia-smi` to see the driver and the GPUs, and {_HARDWARE_OPTIONS_HINT}."
    return Finding("not-checked", "info", message, hint)


def _remove_from_path_hint(library: LoadedFile) -> str:
    """Return the hint to take a library's folder out of the variable that leads to it."""
    folder = library.place.path.parent
    variable = library.place.via
    return f"take `{folder}` out of `{variable}`, so that the system's own driver is found."


def _read_driver_version(binary: Binary) -> str | None:
    """Return the driver's release, as NVIDIA writes it, if its file tells.

    Linux names the file after the release. On Windows the file version ends in the release's
    digits: 31.0.15.3623 is 536.23.
    """
    if len(binary.file_version) == 4 and binary.file_version[0] > 20:
        digits = f"{binary.file_version[2] % 10}{binary.file_version[3]:04}"
        return f"{digits[:3]}.{digits[3:]}"
    match = re.fullmatch(r"libcuda\.so\.([0-9]{3}(?:\.[0-9]+)+)", binary.path.name)
    return match[1] if match else None
