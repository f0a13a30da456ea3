"""Why no GPU can be seen, told from what kind of machine this is."""

import os
import re

from libshim.host import Host
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.model.findings import Finding
from libshim.model.machine_facts import DriverFacts

_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
_WSL_FOLDER = "usr/lib/wsl/lib"


def no_driver_finding(host: Host, facts: DriverFacts, name: str) -> Finding:
    return _not_visible_finding(host, facts, f"The NVIDIA driver (`{name}`) was not found", name)


def no_gpu_finding(host: Host, facts: DriverFacts) -> Finding:
    return _not_visible_finding(host, facts, "The NVIDIA driver sees no GPU", None)


def hidden_gpus_finding(host: Host, facts: DriverFacts) -> Finding | None:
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


def kernel_module_version(host: Host) -> str | None:
    text = read_text_or_empty(host.root / "proc/driver/nvidia/version")
    match = re.search(r"^NVRM version:.*?\s([0-9]{3}(?:\.[0-9]+)+)\s", text, re.MULTILINE)
    return match[1] if match else None


def lacks_kernel_module(host: Host) -> bool:
    """WSL2 and Jetson boards reach their GPUs through devices of their own."""
    signs = ("proc/driver/nvidia", "dev/nvidiactl", "dev/dxg", "dev/nvmap")
    return host.system == "linux" and not any(os.path.exists(host.root / sign) for sign in signs)


def _not_visible_finding(
    host: Host, facts: DriverFacts, symptom: str, missing: str | None
) -> Finding:
    cause, hint = _explain_missing_gpu(host, facts, library_found=not missing)
    names = (missing,) if missing else ()
    return Finding("driver-not-visible", "warning", f"{symptom}: {cause}.", hint, names)


def _explain_missing_gpu(host: Host, facts: DriverFacts, library_found: bool) -> tuple[str, str]:
    if host.system == "windows":
        return (
            "this machine has no NVIDIA GPU, or its driver is not installed",
            "look under Display adapters in Device Manager, and install NVIDIA's driver if one "
            "of its GPUs is there.",
        )
    if container := _explain_container(host, facts):
        return container
    if "microsoft" in read_text_or_empty(host.root / "proc/sys/kernel/osrelease").lower():
        return _explain_wsl(host, library_found)
    if _is_in_batch_job(host, facts):
        return (
            "this batch job seems to have been given no GPU",
            "ask the scheduler for one (`--gres=gpu:1` in Slurm), on a partition that has them.",
        )
    has_card = _has_nvidia_card(host)
    if not has_card and (command := _find_scheduler_command(host, facts)):
        return (
            f"this looks like a cluster's login node (it has `{command}`), where that is normal",
            "to check against the compute nodes, add `--driver VERSION --compute-capability X.Y`, "
            "or run `libshim check` in a job that has a GPU.",
        )
    if has_card:
        state = "not loaded" if lacks_kernel_module(host) else "incomplete or closed to this user"
        return (
            f"this machine has an NVIDIA GPU, but its driver is {state}",
            "show the administrator what `nvidia-smi` prints: only root can repair the driver.",
        )
    return (
        "this machine seems to have no NVIDIA GPU",
        "use a machine that has one. To check against it from here, add "
        "`--driver VERSION --compute-capability X.Y`.",
    )


def _explain_container(host: Host, facts: DriverFacts) -> tuple[str, str] | None:
    if os.path.exists(host.root / ".singularity.d"):
        return (
            "this Apptainer or Singularity container was given no GPU",
            "start it with `--nv`, on a node that has a GPU.",
        )
    has_file = any(os.path.exists(host.root / file) for file in facts.container_files)
    if not (has_file or any(map(host.variables.get, facts.container_variables))):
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
    if not os.path.exists(host.root / _WSL_FOLDER / "libcuda.so.1"):
        return (
            "in WSL2 the driver comes from Windows, which supplies none",
            "install NVIDIA's driver in Windows, not in Linux, then run `wsl --shutdown` there. "
            "`wsl -l -v` must show version 2.",
        )
    return (
        f"in WSL2 it must be the one in `/{_WSL_FOLDER}`"
        + (", and not a Linux driver" if library_found else ", which is not searched"),
        f"run `export LD_LIBRARY_PATH=/{_WSL_FOLDER}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}`.",
    )


def _is_in_batch_job(host: Host, facts: DriverFacts) -> bool:
    return any(map(host.variables.get, facts.job_variables))


def _find_scheduler_command(host: Host, facts: DriverFacts) -> str | None:
    folders = host.paths_in_variable("PATH")
    for command in facts.schedulers:
        if any(os.path.isfile(folder / command) for folder in folders):
            return command
    return None


def _has_nvidia_card(host: Host) -> bool:
    return any(
        read_text_or_empty(device / "vendor").startswith(_NVIDIA_VENDOR)
        and read_text_or_empty(device / "class").startswith(_DISPLAY_CLASS)
        for device in glob_sorted(host.root, "sys/bus/pci/devices/*")
    )
