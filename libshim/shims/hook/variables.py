"""Sets a section's environment variables."""

import os
import sys

from libshim.shims.hook.generation_files import private_folder
from libshim.shims.hook.system_libraries import system_has_libraries

MYPY = False
if MYPY:
    from libshim.shims.hook.generation_files import Record


def set_variables(generation: str, section: "Record") -> None:
    """Set the variables that children inherit too, never in place of the user's own values."""
    folder = private_folder(generation, section)
    if sys.platform == "win32":
        _prepend_to_variable("PATH", folder)
        if hasattr(os, "add_dll_directory"):
            os.add_dll_directory(folder)
    for variable in section["variables"]:
        name = variable["name"]
        value = resolve_variable_value(variable, folder)
        waits_for_library = variable["library"] and sys.platform != "win32"
        if value is None or waits_for_library or not is_for_this_machine(variable, folder):
            continue
        if variable["flag"]:
            _add_flag(name, variable["flag"], value)
        elif variable["prepend"]:
            _prepend_to_variable(name, value)
        else:
            os.environ.setdefault(name, value)


def is_for_this_machine(variable: "Record", folder: str) -> bool:
    """Say whether this machine has any library that a variable is for, and needs the variable."""
    name = variable["system_library"]
    if name and not (
        _is_on_path(name, "LD_LIBRARY_PATH", folder) or system_has_libraries(folder, [name])
    ):
        return False
    if not variable["unless_files"]:
        return True
    if sys.platform == "win32":  # There they are programs, which may be anywhere on `PATH`.
        return not any(_is_on_path(file, "PATH", folder) for file in variable["unless_files"])
    import glob

    return not any(map(glob.glob, variable["unless_files"]))


def _is_on_path(name: str, variable: str, folder: str) -> bool:
    """Say whether a search path leads to a file, other than through a section's own programs."""
    entries = set(os.environ.get(variable, "").split(os.pathsep))
    entries -= {"", os.path.join(folder, "programs")}
    return any(os.path.exists(os.path.join(entry, name)) for entry in entries)


def offer_helper_programs(generation: str, section: "Record") -> None:
    """Put a section's programs last on `PATH`, where they hide none of the machine's own."""
    folder = os.path.join(private_folder(generation, section), "programs")
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    if os.path.isdir(folder) and folder not in entries and os.pathsep not in folder:
        os.environ["PATH"] = os.pathsep.join([*entries, folder])


def resolve_variable_value(variable: "Record", folder: str) -> "str | None":
    """Return a variable's value, or None if that would be the path of files that are gone."""
    if not variable["links"]:
        return str(variable["value"])
    if any(os.path.exists(os.path.join(folder, link)) for link in variable["links"]):
        return str(os.path.normpath(os.path.join(folder, variable["value"])))
    return None


def _prepend_to_variable(name: str, folder: str) -> None:
    """Put a folder first in a search path, unless it is first already or holds the separator."""
    default = os.defpath if name == "PATH" else ""
    entries = os.environ.get(name, default).split(os.pathsep)
    if os.pathsep not in folder and entries[0] != folder:
        os.environ[name] = os.pathsep.join([folder, *entries]) if any(entries) else folder


def _add_flag(name: str, flag: str, value: str) -> None:
    """Add `flag=value` to a variable of flags, unless the user has set that flag."""
    flags = os.environ.get(name, "").strip()
    value = _encode_for_getenv(value)
    if any(character.isspace() or character in "'\"" for character in value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if f"{flag}=" not in flags and flags[:2] in ("", "--"):  # It may name a file of flags.
        os.environ[name] = f"{flags} {flag}={value}".strip()


def _encode_for_getenv(path: str) -> str:
    """Return a path spelt so that C code will read it correctly from a variable.

    On Windows `getenv` gives a path in the code page, and its reader takes that for UTF-8.
    """
    if sys.platform == "win32" and max(path) > "~":
        import ctypes

        short = ctypes.create_unicode_buffer(1 << 15)
        ctypes.WinDLL("kernel32").GetShortPathNameW(path, short, len(short))
        try:  # A volume may keep no short names.
            return (short.value or path).encode("utf-8").decode("mbcs")
        except UnicodeError:
            pass
    return path
