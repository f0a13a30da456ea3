"""Decides on each node whether a package gets NVIDIA's forward-compatible driver library."""

import os

from libshim.shims.hook.system_libraries import find_in_ld_cache, release_in_name

MYPY = False
if MYPY:
    from collections.abc import Sequence

    from libshim.shims.hook.generation_files import Record

FORWARD_FOLDER = "driver"  # In a section's folder.
FORWARD_LOADER = "load-driver.so"


def node_needs_forward_driver(forward: "Record", library_path: str) -> bool:
    """Say whether this node's own driver is too old, and a section's can take its place.

    The node's own is not loaded to be asked, since a process could then hold no other.
    """
    kernel = [int(number) for number in read_kernel_module_version("/").split(".") if number]
    library = _find_driver_version(os.path.basename(forward["links"][0]["path"]), library_path)
    if not is_forward_driver_wanted(forward, library, kernel):
        return False
    return not find_unsupported_gpu("/")


def is_forward_driver_wanted(
    forward: "Record", library: "Sequence[int]", kernel: "Sequence[int]"
) -> bool:
    """Say whether a node with these versions of the driver's library and module has use for it.

    Either version may be unknown, and is then taken to be the same as the other.
    """
    library = library or kernel
    kernel = kernel or library
    if not library or kernel[0] not in forward["release"]["kernel_series"]:
        return False
    return list(library) < list(forward["least_version"])[: len(library)]


def read_kernel_module_version(root: str) -> str:
    """Return the version of NVIDIA's kernel module, or nothing if none is running."""
    for line in _read_lines(os.path.join(root, "proc/driver/nvidia/version")):
        for word in line.split() if line.startswith("NVRM version:") else ():
            numbers = word.split(".")
            if len(numbers) > 1 and len(numbers[0]) == 3 and all(map(str.isdigit, numbers)):
                return word
    return ""


def find_unsupported_gpu(root: str) -> str:
    """Return a GPU's model if every GPU here is a GeForce or a TITAN, which the package refuses."""
    folder = os.path.join(root, "proc/driver/nvidia/gpus")
    try:
        addresses = sorted(os.listdir(folder))
    except OSError:
        return ""
    models = []
    for address in addresses:
        lines = _read_lines(os.path.join(folder, address, "information"))
        models += [line.partition(":")[2].strip() for line in lines if line.startswith("Model:")]
    are_all_refused = all("GeForce" in model or "TITAN" in model for model in models)
    return models[0] if models and are_all_refused else ""


def _find_driver_version(name: str, library_path: str) -> "list[int]":
    """Return the version of the library that the loader would find, if its file's name tells."""
    folders = filter(None, library_path.split(":"))
    files = [os.path.join(folder, name) for folder in folders]
    files += find_in_ld_cache(name)
    version = release_in_name(next(filter(os.path.exists, files), ""))
    return version if version[:1] >= [100] else []  # WSL's ends in `.so.1.1`.


def _read_lines(path: str) -> "list[str]":
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.readlines()
    except OSError:
        return []
