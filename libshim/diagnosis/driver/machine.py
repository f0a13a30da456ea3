"""Why no GPU can be seen, told from what kind of machine this is."""

import os
import re
from collections.abc import Sequence

from libshim.host import Host
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.model.findings import Finding
from libshim.model.machine_facts import DriverFacts
from libshim.model.versions import Version, format_version

_PCI_VENDOR_NVIDIA = "0x10de"
_PCI_CLASS_DISPLAY = "0x03"
_WSL_FOLDER = "usr/lib/wsl/lib"


def no_driver_finding(host: Host, facts: DriverFacts, name: str) -> Finding:
    """Return the warning for a driver library, called `name`, that the loader does not find."""
    cause, hint = _explain_missing_gpu(host, facts, library_found=False)
    message = f"The NVIDIA driver (`{name}`) was not found: {cause}."
    return Finding("driver-not-visible", "warning", message, hint, (name,))


def no_gpu_finding(host: Host, facts: DriverFacts) -> Finding:
    """Return the warning for a driver that is there, but sees no GPU."""
    cause, hint = _explain_missing_gpu(host, facts, library_found=True)
    message = f"The NVIDIA driver sees no GPU: {cause}."
    return Finding("driver-not-visible", "warning", message, hint)


def hidden_gpus_finding(host: Host, facts: DriverFacts) -> Finding | None:
    """Return a warning if `CUDA_VISIBLE_DEVICES` can explain why the driver sees no GPU."""
    value = host.variables.get("CUDA_VISIBLE_DEVICES")
    if value is None or re.match(r"\s*0\s*(,|$)", value):  # Device 0 is any machine's first.
        return None
    state = f"is `{value}`, which names no GPU here" if value.strip() else "is set and empty"
    hint = "run `unset CUDA_VISIBLE_DEVICES`, and take it out of the script that sets it."
    if host.system == "windows":
        hint = "remove the variable: `$env:CUDA_VISIBLE_DEVICES = $null` in PowerShell."
    elif _is_in_batch_job(host, facts):
        hint = "ask the scheduler for a GPU (`--gres=gpu:1` in Slurm), and let it set the variable."
    message = f"Every GPU is hidden: `CUDA_VISIBLE_DEVICES` {state}."
    return Finding("driver-not-visible", "warning", message, hint)


def is_jetson(host: Host, facts: DriverFacts, capabilities: Sequence[Version]) -> bool:
    """Say whether the GPU is a Jetson's. In a container, only its compute capability may tell."""
    if any(format_version(gpu) in facts.jetson_capabilities for gpu in capabilities):
        return True
    return any(os.path.exists(host.root / file) for file in facts.jetson_files)


def lacks_kernel_module(host: Host) -> bool:
    """Say whether this is Linux with no sign of a kernel module for an NVIDIA GPU.

    WSL2 and Jetson boards reach their GPUs through devices of their own.
    """
    if host.system != "linux":
        return False
    paths = ("proc/driver/nvidia", "dev/nvidiactl", "dev/dxg", "dev/nvmap")
    return not any(os.path.exists(host.root / path) for path in paths)


def _explain_missing_gpu(host: Host, facts: DriverFacts, library_found: bool) -> tuple[str, str]:
    """Return the likely cause of a missing GPU on this kind of machine, and a hint."""
    if host.system == "windows":
        return (
            "this machine has no NVIDIA GPU, or its driver is not installed",
            "look under Display adapters in Device Manager, and install NVIDIA's driver if one "
            "of its GPUs is there.",
        )
    if container := _explain_container(host, facts):
        return container
    if _is_wsl(host):
        return _explain_wsl(host, library_found)
    if _is_in_batch_job(host, facts):
        return (
            "this batch job seems to have been given no GPU",
            "ask the scheduler for one (`--gres=gpu:1` in Slurm), on a partition that has them.",
        )
    if _has_nvidia_card(host):
        state = "not loaded" if lacks_kernel_module(host) else "incomplete or closed to this user"
        return (
            f"this machine has an NVIDIA GPU, but its driver is {state}",
            "show the administrator what `nvidia-smi` prints: only root can repair the driver.",
        )
    if command := _find_scheduler_command(host, facts):
        return (
            f"this looks like a cluster's login node (it has `{command}`), where that is normal",
            "to check against the compute nodes, add `--driver VERSION --compute-capability X.Y`, "
            "or run `libshim check` in a job that has a GPU.",
        )
    return (
        "this machine seems to have no NVIDIA GPU",
        "use a machine that has one. To check against it from here, add "
        "`--driver VERSION --compute-capability X.Y`.",
    )


def _explain_container(host: Host, facts: DriverFacts) -> tuple[str, str] | None:
    """Return the cause of a missing GPU and a hint, or None outside a container."""
    if os.path.exists(host.root / ".singularity.d"):
        return (
            "this Apptainer or Singularity container was given no GPU",
            "start it with `--nv`, on a node that has a GPU.",
        )
    if not _is_in_container(host, facts):
        return None
    if os.path.exists(host.root / "dev/nvidiactl"):
        return (
            "this container has the GPU's devices, but not the use of its driver",
            "start it with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility`.",
        )
    return (
        "this container was given no GPU",
        "start it with `docker run --gpus all`, or in Kubernetes ask for `nvidia.com/gpu`.",
    )


def _explain_wsl(host: Host, library_found: bool) -> tuple[str, str]:
    """Return the cause of a missing GPU in WSL2, and a hint."""
    if not os.path.exists(host.root / _WSL_FOLDER / "libcuda.so.1"):
        return (
            "in WSL2 the driver comes from Windows, which supplies none",
            "install NVIDIA's driver in Windows, not in Linux, then run `wsl --shutdown` there. "
            "`wsl -l -v` must show version 2.",
        )
    problem = "and not a Linux driver" if library_found else "which is not searched"
    return (
        f"in WSL2 it must be the one in `/{_WSL_FOLDER}`, {problem}",
        f"run `export LD_LIBRARY_PATH=/{_WSL_FOLDER}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}`.",
    )


def _is_wsl(host: Host) -> bool:
    return "microsoft" in read_text_or_empty(host.root / "proc/sys/kernel/osrelease").lower()


def _is_in_container(host: Host, facts: DriverFacts) -> bool:
    has_marker_file = any(os.path.exists(host.root / file) for file in facts.container_files)
    return has_marker_file or any(map(host.variables.get, facts.container_variables))


def _is_in_batch_job(host: Host, facts: DriverFacts) -> bool:
    return any(map(host.variables.get, facts.job_variables))


def _find_scheduler_command(host: Host, facts: DriverFacts) -> str | None:
    """Return the name of a batch scheduler's command that is on `PATH`, if there is one."""
    folders = host.paths_in_variable("PATH")
    for command in facts.schedulers:
        if any(os.path.isfile(folder / command) for folder in folders):
            return command
    return None


def _has_nvidia_card(host: Host) -> bool:
    """Say whether the PCI bus has a display controller from NVIDIA."""
    for device in glob_sorted(host.root, "sys/bus/pci/devices/*"):
        is_nvidia = read_text_or_empty(device / "vendor").startswith(_PCI_VENDOR_NVIDIA)
        if is_nvidia and read_text_or_empty(device / "class").startswith(_PCI_CLASS_DISPLAY):
            return True
    return False
