"""Written by libshim. Holds back the libraries of `python -c`, `python -m` and notebooks.

Such code has no name to wait for. Loaded as each Python starts, its libraries would take their
names from packages that bring their own copies. So they are loaded once something lacks them.
"""

import _imp
import _thread
import ctypes
import os
import sys

assert sys.platform != "win32"

MYPY = False
if MYPY:
    from collections.abc import Callable
    from typing import Any


def defer_loading(load: "Callable[[], None]", names: "list[str]") -> "Callable[[], None]":
    """Call `load` when a library or an extension module cannot be opened without these names.

    `load` is also called before the user's own binary is opened, whose C code may ask at any time.
    Return a function that calls it at once, unless that has been done.
    """
    waiting = [load]
    lock = _thread.RLock()

    def load_once() -> None:
        with lock:
            if waiting:
                waiting.pop()()

    def open_binary(original: "Any", path: "Any", *arguments: "Any") -> "Any":
        """Call `original`, and call it again after `load` if it fails for lack of a name."""
        if _is_user_binary(path):
            load_once()
        try:
            return original(*arguments)
        except (OSError, ImportError) as error:
            if not any(name in str(error) for name in names):
                raise
        load_once()
        return original(*arguments)

    dlopen = vars(ctypes)["_dlopen"]
    create_dynamic = _imp.create_dynamic

    def open_library(name: "Any", mode: int) -> "Any":
        if mode & os.RTLD_NOLOAD:
            return dlopen(name, mode)
        return open_binary(dlopen, name, name, mode)

    def open_module(spec: "Any", *arguments: "Any") -> "Any":
        return open_binary(create_dynamic, spec.origin, spec, *arguments)

    vars(ctypes)["_dlopen"] = open_library
    vars(_imp)["create_dynamic"] = open_module
    return load_once


def _is_user_binary(path: "Any") -> bool:
    """Say whether this is the path of a file outside Python, its packages and the system."""
    path = os.fsdecode(path or "")
    python_folder = os.path.dirname(os.path.dirname(os.__file__)) + os.sep
    is_in_python_or_system = path.startswith((python_folder, "/lib", "/usr/lib"))
    is_in_package_or_shim = "-packages/" in path or "/.libshim/" in path
    return os.sep in path and not (is_in_python_or_system or is_in_package_or_shim)
