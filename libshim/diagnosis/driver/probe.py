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
from libshim.model.findings import Finding
from libshim.model.machine_facts import DriverFacts
from libshim.model.platform import Platform
from libshim.model.versions import decode_toolkit_version, parse_version

# Without persistence mode, a node with eight GPUs takes several seconds to wake them.
PROBE_TIMEOUT = 20.0

_DRIVER_LIBRARY_NAMES = {"linux": "libcuda.so.1", "windows": "nvcuda.dll"}
_HARDWARE_OPTIONS_HINT = "describe them with `--driver VERSION --compute-capability X.Y`"
_ASK_ADMINISTRATOR_HINT = (
    "run `nvidia-smi`. If it fails too, the machine needs a restart or a new driver from its "
    "administrator. No library can help."
)
# Values of `CUresult`. Stubs before CUDA 11.1 return -1.
_STUB_STATUSES, _NO_DEVICE_STATUS, _INVALID_DEVICE_STATUS, _MISMATCH_STATUSES = (
    (34, -1),
    100,
    101,
    (803, 804),
)


def probe_driver(
    host: Host, platform: Platform, described: HardwareOverrides, *, timeout: float = PROBE_TIMEOUT
) -> Driver:
    knowledge = described.knowledge
    if host.system == platform.system:
        driver = _probe_local_driver(
            host, Platform(platform.system, host.machine), knowledge, timeout
        )
    else:
        message = f"The driver of a {platform.system.title()} machine cannot be asked from here."
        hint = f"run libshim on the machines that have the GPUs, or {_HARDWARE_OPTIONS_HINT}."
        driver = Driver(
            knowledge, platform.system, problems=(Finding("not-checked", "info", message, hint),)
        )
    if described.driver:
        # This machine's driver no longer matters, but a job inherits the search path.
        driver = replace(
            driver,
            max_cuda_version=knowledge.drivers.newest_cuda_for(described.driver_version()),
            version=described.driver.strip(),
            problems=tuple(found for found in driver.problems if found.code == "stub-libcuda"),
        )
    return replace(driver, capabilities=described.compute_capabilities() or driver.capabilities)


def _probe_local_driver(
    host: Host, platform: Platform, knowledge: Knowledge, timeout: float
) -> Driver:
    search: SearchRules = (
        GlibcSearch.for_host(host, platform)
        if platform.system == "linux"
        else WindowsSearch.for_host(host, platform, knowledge.windows_dlls)
    )
    name = _DRIVER_LIBRARY_NAMES[platform.system]
    lookup = (
        SimulatedProcess(search, Inspector(), checks_symbols=lambda _: False).open(name).lookups[0]
    )
    if lookup.found:
        driver = _query_driver(host, lookup.found, knowledge, timeout)
    else:
        problem = (
            _unloadable_driver_finding(lookup)
            if lookup.is_blocked
            else machine.no_driver_finding(host, knowledge.drivers, name)
        )
        driver = Driver(knowledge, platform.system, problems=(problem,))
    if not any(problem.code == "stub-libcuda" for problem in driver.problems):
        driver = replace(driver, problems=(*driver.problems, *_unversioned_stub_findings(host)))
    return driver


def _query_driver(host: Host, library: LoadedFile, knowledge: Knowledge, timeout: float) -> Driver:
    driver = Driver(
        knowledge, library.binary.platform.system, version=_read_driver_version(library.binary)
    )
    if library.binary.path.parent.name == "stubs":
        return Driver(knowledge, driver.system, problems=(_stub_finding(library),))
    script = Path(__file__).with_name("ask.py")
    try:
        command = (sys.executable, "-I", "-S", script, library.place.path)
        outcome = run_child(command, host.variables, script.parent, timeout)
    except OSError as error:
        return replace(
            driver,
            problems=(_query_not_run_finding(f"did not start ({describe_os_error(error)})"),),
        )
    reports = [(report[0], report[-1]) for report in outcome.reports]
    answers = dict(reports)
    if int(answers.get("status", 0)) in _STUB_STATUSES:
        return Driver(knowledge, driver.system, problems=(_stub_finding(library),))
    cuda = int(answers.get("cuda", 0))
    gpus = (parse_version(value) for key, value in reports if key == "gpu")
    driver = replace(
        driver,
        max_cuda_version=decode_toolkit_version(cuda) if cuda > 0 else (),
        capabilities=tuple(dict.fromkeys(gpus)),
    )
    if "done" in answers and driver.capabilities:
        return driver
    return replace(
        driver,
        problems=(_query_failure_finding(host, knowledge.drivers, library, answers, outcome),),
    )


def _query_failure_finding(
    host: Host,
    facts: DriverFacts,
    library: LoadedFile,
    answers: dict[str, str],
    outcome: ChildResult,
) -> Finding:
    if "calling" not in answers:
        return _query_not_run_finding(outcome.exit_description)
    path, call, status = library.place.path, answers["calling"], int(answers.get("status", 0))
    own, kernel = _read_driver_version(library.binary), machine.kernel_module_version(host)
    no_gpu = "done" in answers or status in (_NO_DEVICE_STATUS, _INVALID_DEVICE_STATUS)
    if no_gpu and (hidden := machine.hidden_gpus_finding(host, facts)):
        return hidden
    # The two may differ while all is well: NVIDIA's `cuda-compat` packages are made for that.
    if status in _MISMATCH_STATUSES or (status and own and kernel and own != kernel):
        return _kernel_mismatch_finding(library, own, kernel, status)
    if no_gpu or (status and machine.lacks_kernel_module(host)):
        return machine.no_gpu_finding(host, facts)
    if status:
        message = f"The driver `{path}` is there, but `{call}` fails with error {status}."
    elif "error" in answers:
        message = f"The driver `{path}` cannot be used: {answers['error']}."
    else:
        doing = f"called `{call}` in" if call else "loaded"
        message = f"The process that {doing} the driver `{path}` {outcome.exit_description}."
    hint = (
        _remove_from_path_hint(library) if "error" in answers and library.place.from_shell else None
    )
    # A driver that is only slow to answer does not rule the GPU out.
    return Finding(
        "driver-fault",
        "warning" if outcome.status is None else "error",
        message,
        hint or _ASK_ADMINISTRATOR_HINT,
        (path.name,),
    )


def _kernel_mismatch_finding(
    library: LoadedFile, own: str | None, kernel: str | None, status: int
) -> Finding:
    path = library.place.path
    message = (
        f"The driver library `{path}`{f' ({own})' if own else ''} does not match the running "
        f"kernel module{f' ({kernel})' if kernel else ''}: it fails with error {status}."
    )
    hint = "this follows a driver update. Ask the administrator to restart the machine."
    if library.place.from_shell:
        hint = _remove_from_path_hint(library)
    elif "compat" in library.binary.path.parent.name:
        hint = "use an image without the `cuda-compat` package, or one for an older CUDA."
    return Finding("driver-mismatch", "error", message, hint, (path.name,))


def _stub_finding(library: LoadedFile) -> Finding:
    path = library.place.path
    message = f"`{path}` is a toolkit's stub for linking, and is loaded in place of the driver."
    hint = f"delete `{path}`, or ask the administrator to: the real one comes with the driver."
    if library.place.from_shell:
        hint = _remove_from_path_hint(library)
    return Finding("stub-libcuda", "error", message, hint, (path.name,))


def _unversioned_stub_findings(host: Host) -> list[Finding]:
    return [
        Finding(
            "stub-libcuda",
            "warning",
            f"`{folder}` is on `LD_LIBRARY_PATH`, so whatever opens `libcuda.so` (cuDNN 8 does) "
            "gets a stub that is only for linking.",
            f"take `{folder}` out of `LD_LIBRARY_PATH`. Compilers read `LIBRARY_PATH`.",
            ("libcuda.so",),
        )
        for folder in dict.fromkeys(host.paths_in_variable("LD_LIBRARY_PATH"))
        if os.path.isfile(folder / "libcuda.so")
        and real_path(folder / "libcuda.so").parent.name == "stubs"
    ]


def _unloadable_driver_finding(lookup: Lookup) -> Finding:
    attempt = lookup.attempts[-1]
    path = attempt.place.path
    hint = "ask the administrator to install the driver again."
    if attempt.place.from_shell:
        hint = f"delete `{path}`, or take its folder out of `{attempt.place.via}`."
    message = f"`{path}` is loaded as the driver, but it {attempt.outcome}."
    return Finding("driver-fault", "error", message, hint, (lookup.name,))


def _query_not_run_finding(ending: str) -> Finding:
    message = f"The driver was not asked for its version: libshim's own Python {ending}."
    hint = f"run `nvidia-smi` to see the driver and the GPUs, and {_HARDWARE_OPTIONS_HINT}."
    return Finding("not-checked", "info", message, hint)


def _remove_from_path_hint(library: LoadedFile) -> str:
    folder, variable = library.place.path.parent, library.place.via
    return f"take `{folder}` out of `{variable}`, so that the system's own driver is found."


def _read_driver_version(binary: Binary) -> str | None:
    """Linux names the file after the release. Windows' 31.0.15.3623 ends in its digits, 536.23."""
    if len(binary.file_version) == 4 and binary.file_version[0] > 20:
        digits = f"{binary.file_version[2] % 10}{binary.file_version[3]:04}"
        return f"{digits[:3]}.{digits[3:]}"
    match = re.fullmatch(r"libcuda\.so\.([0-9]{3}(?:\.[0-9]+)+)", binary.path.name)
    return match[1] if match else None
