"""Loads a section's libraries into this process."""

import os
import sys

from libshim.shims.hook.generation_files import private_folder, resolve_recorded_path
from libshim.shims.hook.system_libraries import system_has_libraries

MYPY = False
if MYPY:
    from ctypes import CDLL

    from libshim.shims.hook.generation_files import PreloadFiles, Record

OVERLAY_LIBRARY = "libshim-overlay.so"
_SEARCH_OWN_AND_DEFAULT_FOLDERS = 0x1100  # For `LoadLibraryExW`.


def load_groups(
    generation: str, section: "Record", groups: "list[Record]", driver: "list[str]"
) -> "str | None":
    """Load the groups that have to be in place before the import. Return the first problem."""
    folder = private_folder(generation, section)
    if sys.platform == "win32":
        for name, path in find_installed_dlls(generation, section).items():
            if name in list_names(groups):
                _load_dll(path)  # If that fails, its link still serves.
        names = list_names(list(filter(_is_shadowed, groups)))
        errors = [_load_dll(os.path.join(folder, name)) for name in names]
    else:
        _load_environment_copies(generation, section)
        # Adding to a family that another package has begun to load would mix two releases.
        groups = [group for group in groups if not any(map(is_loaded, group["names"]))]
        groups = list(filter(is_loaded_directly, groups))
        errors = [load_group(folder, group, driver) for group in groups]
        if any(errors) and system_has_libraries(folder, section["lacked"], any_version=True):
            return None
        if section["has_overlay"]:
            errors.append(_call_overlay(folder, "attach", section["overlay_serves_python"]))
    for error in errors:
        if error:
            return f"a library did not load ({error})"
    return None


def find_installed_dlls(generation: str, section: "Record") -> "dict[str, str]":
    """Return, by name, the originals of the DLLs that need the files around them."""
    names = {short_name["library"] for short_name in section["short_names"].values()}
    originals = {}
    for link in section["links"]:
        source = resolve_recorded_path(generation, link["source"])
        if link["path"] in names and os.path.exists(source):
            originals[link["path"]] = source
    return originals


def find_environment_copies(generation: str, section: "Record") -> "list[str]":
    """Return the section's libraries that conda has installed since the fix."""
    files = [resolve_recorded_path(generation, file) for file in section["gives_way_to"]]
    return list(filter(os.path.exists, files))


def _load_environment_copies(generation: str, section: "Record") -> None:
    """Load those by path, since a RUNPATH may hide them. Our own are then passed over."""
    for file in find_environment_copies(generation, section):
        try:  # noqa: SIM105 (contextlib is slow to import)
            open_permanently(file)
        except OSError:  # Ours stays in use.
            pass


def list_names(groups: "list[Record]") -> "list[str]":
    """Return the names of all the libraries in these groups."""
    names = []
    for group in groups:
        names += group["names"]
    return names


def is_loaded_directly(group: "Record") -> bool:
    """Say whether the hook opens this group's own loader library.

    A mere dependency comes with its user's, so that nothing is left of a user that fails to load.
    """
    return not (group["is_dependency"] and group["is_needed"])


def open_permanently(path: str, mode: int = 0) -> "CDLL":
    """Open a library for the rest of the process, or raise `OSError` in the loader's own words.

    PyPy closes a library once its handle is collected. It is marked as lasting only after it has
    loaded, since glibc before 2.31 cannot undo a failed load that has the mark.
    """
    import ctypes

    try:
        library = ctypes.CDLL(path, mode)
    except OSError as error:
        raise OSError(str(error).replace(f"Cannot load library {path}: ", "", 1)) from None
    if sys.implementation.name != "cpython" and sys.platform != "win32":
        ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_NODELETE)
    return library


def load_group(folder: str, group: "Record", driver: "list[str]") -> "str | None":
    """Open one loader library, and return the loader's error if it is one that matters."""
    try:
        open_permanently(os.path.join(folder, group["loader"]))
    except OSError as error:
        later_group_may_define_it = group["is_needed"] and "undefined symbol" in str(error)
        if not (later_group_may_define_it or str(error).startswith(tuple(driver))):
            return str(error)
    return None


def load_files(paths: "list[str]") -> "str | None":
    """Open each of these libraries in turn, and return the problem if one does not load."""
    try:
        for path in paths:
            open_permanently(path)
    except OSError as error:
        return f"a library did not load ({error})"
    return None


def show_system_files(generation: str, section: "Record") -> "str | None":
    """Lead all code to the files that a section has for full paths. Return the problem, if any."""
    paths = [helper["name"] for helper in section["helpers"] if helper["name"].startswith("/")]
    if all(map(os.path.exists, paths)):
        return None
    error = _call_overlay(private_folder(generation, section), "attach_to_all")
    return f"a library did not load ({error})" if error else None


def _call_overlay(folder: str, action: str, *arguments: object) -> "str | None":
    """Call one of the overlay's two functions. Return the loader's error, if there is one."""
    try:
        overlay = open_permanently(os.path.join(folder, OVERLAY_LIBRARY))
        overlay[f"libshim_overlay_{action}"](*arguments)
    except OSError as error:
        return str(error)
    return None


def overlay_to_preload(folder: str) -> str:
    """Return the overlay as `LD_PRELOAD` can name it, for a program with `folder` on its path."""
    path = os.path.join(folder, OVERLAY_LIBRARY)
    return OVERLAY_LIBRARY if " " in path else path


def is_loaded(name: str) -> bool:
    """Say whether this process has loaded a library, given by its name or its path."""
    import ctypes

    try:
        ctypes.CDLL(name, mode=getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return True


def _is_shadowed(group: "Record") -> bool:
    """Say whether one of a group's names is in a folder that Windows tries before `PATH`.

    Only a DLL that is already loaded beats those.
    """
    windows = os.environ.get("SYSTEMROOT", "")
    for folder in (sys.base_prefix, os.path.join(windows, "System32"), windows, os.curdir):
        if any(os.path.exists(os.path.join(folder, name)) for name in group["names"]):
            return True
    return False


def _load_dll(path: str) -> "str | None":
    """Load a DLL, with what it links from its own folder first. Return Windows' error, if any."""
    if sys.platform == "win32":
        import ctypes

        name = os.path.basename(path)
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.GetModuleHandleW.restype = kernel.LoadLibraryExW.restype = ctypes.c_void_p
        handle = kernel.GetModuleHandleW(name)
        if not (handle or kernel.LoadLibraryExW(path, None, _SEARCH_OWN_AND_DEFAULT_FOLDERS)):
            return f"{name}: {ctypes.FormatError(ctypes.get_last_error())}"
    return None


class _PreloadFinder:
    """Waits for another package that links its own files under names that we have loaded.

    The loader would give it ours, but symbols bind first to whatever was opened globally.
    """

    def __init__(self, preload_files: "PreloadFiles") -> None:
        import ctypes  # Not later, under the import lock.

        self.preload_files = preload_files
        self.ctypes = ctypes

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Open a package's own files when it imports its first submodule. Find nothing."""
        package, _, submodule = name.partition(".")  # Merely asking for a package finds none.
        if submodule and package in self.preload_files:
            for file in self.preload_files.pop(package, ()):
                try:  # noqa: SIM105 (contextlib is slow to import)
                    open_permanently(file, self.ctypes.RTLD_GLOBAL)
                except OSError:  # The package will say so itself, if it misses the file.
                    pass


def install_preload_finder(preload_files: "PreloadFiles") -> None:
    """Add a `_PreloadFinder` just behind libshim's finders, so a package's own fix comes first."""
    waiting = {name: files for name, files in preload_files.items() if name not in sys.modules}
    if waiting:
        position = 0
        for index, finder in enumerate(sys.meta_path):
            if hasattr(finder, "libshim_root"):
                position = index + 1
        sys.meta_path.insert(position, _PreloadFinder(waiting))
