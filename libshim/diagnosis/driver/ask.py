"""Run as a script: asks the driver library at `argv[1]` about itself, and creates no context.

Each call is announced before it is made, so that a crash or a hang can be pinned on it.
"""

import ctypes
import os
import sys

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # Of `CUdevice_attribute`.


def report(*fields: object) -> None:
    line = "\t".join(" ".join(str(field).split()) for field in fields)
    os.write(1, f"\n@libshim\t{line}\n".encode(errors="replace"))


def call_driver(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    report("calling", function)
    if status := getattr(driver, function)(*arguments):
        report("status", status)
        sys.exit()


def query_integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    result = ctypes.c_int()
    call_driver(driver, function, ctypes.byref(result), *arguments)
    return result.value


def main(path: str) -> None:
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
