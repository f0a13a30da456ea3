"""Run as a script: asks the driver library at `argv[1]` about itself, and creates no context.

Each call is announced before it is made, so that a crash or a hang can be pinned on it.
"""

import ctypes
import os
import sys

# Values of `CUdevice_attribute`.
CAPABILITY_MAJOR = 75
CAPABILITY_MINOR = 76


def report(*fields: object) -> None:
    """Write one report for the parent process, as a line of tab-separated fields."""
    line = "\t".join(" ".join(str(field).split()) for field in fields)
    os.write(1, f"\n@libshim\t{line}\n".encode(errors="replace"))


def call_driver(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    """Call a function of the driver. If it fails, report its status and exit."""
    report("calling", function)
    if status := getattr(driver, function)(*arguments):
        report("status", status)
        sys.exit()


def query_integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    """Return the integer that a function of the driver writes to its first argument."""
    result = ctypes.c_int()
    call_driver(driver, function, ctypes.byref(result), *arguments)
    return result.value


def main(path: str) -> None:
    """Load the driver, and report its CUDA version and each GPU's compute capability."""
    report("calling", "")
    driver = ctypes.CDLL(path)
    report("cuda", query_integer(driver, "cuDriverGetVersion"))
    call_driver(driver, "cuInit", 0)
    for ordinal in range(query_integer(driver, "cuDeviceGetCount")):
        device = query_integer(driver, "cuDeviceGet", ordinal)
        major = query_integer(driver, "cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
        minor = query_integer(driver, "cuDeviceGetAttribute", CAPABILITY_MINOR, device)
        report("gpu", f"{major}.{minor}")
    report("done", "")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (OSError, AttributeError) as error:
        report("error", error)
