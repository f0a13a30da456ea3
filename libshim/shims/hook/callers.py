"""Sets up child programs and `find_library`, whose treatment depends on who is calling."""

import os
import sys

from libshim.shims.hook.generation_files import ANY_SCRIPT, load_hook_module, private_folder
from libshim.shims.hook.loading import find_installed_dlls, is_loaded, overlay_to_preload
from libshim.shims.hook.variables import is_for_this_machine, resolve_variable_value

MYPY = False
if MYPY:
    from collections.abc import Callable
    from typing import Any

    from libshim.shims.hook.generation_files import Record


def set_child_policy(generation: str, section: "Record") -> "Any":
    """Keep a section's data variables from child programs, and give its links to some.

    Return the `ChildPolicy` that does so, or None if the section needs none.
    """
    has_data = any(variable["library"] for variable in section["variables"])
    if sys.platform == "win32" or not (has_data or section["programs"] or section["is_parent"]):
        return None
    folder = private_folder(generation, section)

    def is_parent() -> bool:
        return bool(section["is_parent"]) and _classify_caller(section) == "consumer"

    make_policy = load_hook_module(generation, "children")["ChildPolicy"]
    policy = make_policy(os.path.dirname(generation), folder, section["programs"], is_parent)
    policy.overlay = overlay_to_preload(folder) if section["has_overlay"] else ""
    policy.install()
    if section["is_parent"] and os.pathsep not in folder:
        policy.set_variable("LD_LIBRARY_PATH", folder, prepend=True)  # C code may start the child.
    set_data_variables(generation, section, policy)
    return policy


def set_data_variables(generation: str, section: "Record", policy: "Any") -> None:
    """Tell each library where its data is, if the copy that is loaded is ours."""
    folder = private_folder(generation, section)
    for variable in section["variables"]:
        if policy and variable["library"] and is_for_this_machine(variable, folder):
            value = resolve_variable_value(variable, folder)
            if value is None or not is_loaded(os.path.join(folder, variable["library"])):
                continue
            if variable["append"]:
                policy.append_to_variable(variable["name"], value)
            else:
                policy.set_variable(variable["name"], value, variable["prepend"])


def install_find_library_patch(
    generation: str, section: "Record", provide: "Callable[[str], bool]"
) -> None:
    """Have `ctypes.util.find_library` answer a section's short names, if it has any."""
    short_names = section["short_names"]
    if sys.platform == "win32":
        short_names = _answer_with_paths(short_names, find_installed_dlls(generation, section))
        provide = os.path.exists
    if short_names:
        register = load_hook_module(generation, "finding")["register_short_names"]
        register(short_names, lambda: _classify_caller(section), provide)


def _answer_with_paths(short_names: "Record", paths: "dict[str, str]") -> "Record":
    """Return short names that lead to full paths, as `find_library` gives on Windows."""
    answers = {}
    for name, known in short_names.items():
        if known["library"] in paths and not known["is_fallback"]:
            answers[name] = dict(known, library=paths[known["library"]])
    return answers


def _classify_caller(section: "Record") -> str:
    """Return whose code is running: the `consumer`, a `helper`, the `user` or a `stranger`.

    A helper is another package that the consumer has called.
    """
    is_script = section["consumer"] == ANY_SCRIPT or section["consumer"].endswith(".py")
    standard_library = ("<frozen", os.path.dirname(os.__file__) + os.sep)
    is_in_other_package = False
    frame = sys._getframe()  # type: Any
    while frame:
        module = frame.f_globals.get("__name__")
        if module == "__main__" and not is_script:  # As under `python -m sounddevice`.
            module = getattr(frame.f_globals.get("__spec__"), "name", module)
        package = str(module).partition(".")[0]
        file = frame.f_code.co_filename
        frame = frame.f_back
        is_installed = "-packages" + os.sep in file
        if package in ("cffi", "ctypes") or package.startswith(("libshim_hook", "_libshim_")):
            continue
        if file.startswith(standard_library) and not is_installed:
            continue
        if package in section["modules"] or (is_script and not is_installed):
            return "helper" if is_in_other_package else "consumer"
        if not (is_in_other_package or is_installed):
            return "user"
        is_in_other_package = True
    return "stranger"
