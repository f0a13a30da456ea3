"""The load test: `python trial.py GENERATION CONSUMER` loads all that the hook would.

On Windows there follows a `DLL=DRIVER` for each DLL that links one of the driver's.
"""

import ctypes
import os
import runpy
import sys

_NO_DIALOG_BOXES = 0x8003
_LOAD_WITH_ALTERED_SEARCH_PATH = 8  # LOAD_WITH_ALTERED_SEARCH_PATH


def report(*fields: str) -> None:
    line = "\t".join(" ".join(field.split()) for field in ("@libshim", *fields))
    os.write(1, f"\n{line}\n".encode("utf-8", "replace"))


def load_dlls(folder: str, names: "list[str]", drivers: "dict[str, str]") -> "str | None":
    """By path, so that it is our file that is judged. What it links is sought beside it first."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.LoadLibraryExW.restype = ctypes.c_void_p
        kernel.SetErrorMode(_NO_DIALOG_BOXES)
        for name in names:
            driver = drivers.get(name.lower())
            if driver and not kernel.LoadLibraryExW(driver, None, 0):
                continue
            if not kernel.LoadLibraryExW(
                os.path.join(folder, name), None, _LOAD_WITH_ALTERED_SEARCH_PATH
            ):
                number = ctypes.get_last_error()
                return f"{name}: WinError {number}, {ctypes.FormatError(number).rstrip('.')}"
    return None


def main(generation: str, consumer: str, *pairs: str) -> None:
    hook = runpy.run_path(os.path.join(generation, "hook.py"))
    receipt, drivers = hook["read_receipt"](generation), dict(pair.split("=") for pair in pairs)
    for section in receipt["sections"]:
        if section["folder"] == consumer:
            hook["set_variables"](generation, section)
            folder = hook["private_folder"](generation, section)
            for group in section["groups"]:
                report("loading", group["id"])
                if sys.platform == "win32":
                    complaint = load_dlls(folder, group["names"], drivers)
                else:
                    complaint = hook["load_group"](folder, group, receipt["driver"])
                if complaint:
                    report("failed", group["id"], complaint)
                    return
    report("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
