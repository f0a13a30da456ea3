"""The load test: `python load_test.py GENERATION CONSUMER` loads all that the hook would.

On Windows there follows a `DLL=DRIVER` for each DLL that links one of the driver's.
"""

import ctypes
import os
import runpy
import sys

_NO_DIALOG_BOXES = 0x8003
_LOAD_WITH_ALTERED_SEARCH_PATH = 8


def report(*fields: str) -> None:
    """Write one line for libshim to read, unbuffered, since the next load may end the process."""
    line = "\t".join(" ".join(field.split()) for field in ("@libshim", *fields))
    os.write(1, f"\n{line}\n".encode("utf-8", "replace"))


def load_dlls(folder: str, names: "list[str]", drivers: "dict[str, str]") -> "str | None":
    """Load DLLs from a folder, and return the error of the first that fails.

    Each is loaded by path, so that it is our file that is judged, and what it links is sought
    beside it first. One that links a DLL of the driver is skipped if that DLL does not load.
    """
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.LoadLibraryExW.restype = ctypes.c_void_p
        kernel.SetErrorMode(_NO_DIALOG_BOXES)
        for name in names:
            driver = drivers.get(name.lower())
            if driver and not kernel.LoadLibraryExW(driver, None, 0):
                continue
            path = os.path.join(folder, name)
            if not kernel.LoadLibraryExW(path, None, _LOAD_WITH_ALTERED_SEARCH_PATH):
                number = ctypes.get_last_error()
                return f"{name}: WinError {number}, {ctypes.FormatError(number).rstrip('.')}"
    return None


def main(generation: str, consumer: str, *dll_driver_pairs: str) -> None:
    """Load a consumer's groups in order, reporting each, and stop at the first that fails."""
    hook = runpy.run_path(os.path.join(generation, "hook.py"))
    receipt = hook["read_receipt"](generation)
    drivers = dict(pair.split("=") for pair in dll_driver_pairs)
    for section in receipt["sections"]:
        if section["folder"] != consumer:
            continue
        hook["set_variables"](generation, section)
        folder = hook["private_folder"](generation, section)
        for group in section["groups"]:
            report("loading", group["id"])
            if sys.platform == "win32":
                error = load_dlls(folder, group["names"], drivers)
            else:
                error = hook["load_group"](folder, group, receipt["driver"])
            if error:
                report("failed", group["id"], error)
                return
    report("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
