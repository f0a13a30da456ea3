"""Run by the target's Python, 3.6 or newer. Imports a package's modules, and loads its binaries.

Its argument is a JSON file. `steps` holds, for each, a name to report it by, a module's name, a
file's path, and whether that file is only to be preloaded. `hook` starts a fix that need not be in
place: the hook's source, the generation and the imports that it serves.
"""

import importlib
import json
import os
import runpy
import sys
import traceback
from collections.abc import Sequence

SCRIPT_FOLDER = os.path.dirname(os.path.realpath(__file__))
# A mere library, or a part that only the package's own code can import.
IGNORED_IMPORT_ERRORS = ("does not define module export function", "circular import")
MAX_DLLS = 4096
STANDARD_LIBRARY = os.path.dirname(os.__file__)

runner = runpy.run_path(os.path.join(SCRIPT_FOLDER, "runner.py"))
report = runner["report"]
open_libraries = []  # type: list[object]  # PyPy closes one whose handle is collected.
reported_files = set()  # type: set[str]


class AbsentModuleFinder:
    """Notes where each module that is not found would lie. It comes last, and finds nothing."""

    def __init__(self) -> None:
        self.paths = []  # type: list[str]

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: object = None
    ) -> None:
        for folder in path or sys.path:
            stem = os.path.join(str(folder), name.rpartition(".")[2])
            self.paths += [stem, stem + ".py"]


absent_modules = AbsentModuleFinder()


def to_local_path(path: str) -> str:
    """Return a path from the job as this Python spells it. In the C locale, 3.6 has only ASCII."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        return os.fsdecode(path.encode("utf-8", "surrogateescape"))
    return path


def start_hook(source: str, generation: str, *modules: str) -> None:
    """Start the real hook, except that its pointer is not read from the disk."""
    source = to_local_path(source)
    generation = to_local_path(generation)
    scope = {"__name__": "libshim_startup", "__file__": generation}  # type: dict[str, object]
    with open(source, "rb") as file:
        exec(compile(file.read(), source, "exec"), scope)
    scope["_read_pointer"] = lambda root: [os.path.basename(generation), *modules]
    del os.environ["LIBSHIM_DISABLE"]
    scope["start"]()  # type: ignore[operator]


def import_and_load(module: str, file: str, is_preloaded: bool) -> None:
    """Import a module and load a file, either of which may be empty.

    A file that the package has already loaded, in a way of its own, is left alone.
    """
    if file and hasattr(os, "RTLD_NOLOAD") and try_load_library(file, os.RTLD_NOLOAD):
        return
    try:
        if module:
            importlib.import_module(module)
    except ImportError as error:
        is_ignored = file and any(words in str(error) for words in IGNORED_IMPORT_ERRORS)
        if not is_ignored:
            raise

    if not file:
        return
    import ctypes

    if is_preloaded:
        try_load_library(file, ctypes.RTLD_GLOBAL)
    elif hasattr(os, "RTLD_NOW"):
        ctypes.CDLL(file)


def try_load_library(file: str, mode: int) -> bool:
    """Load a library, and say whether that worked."""
    import ctypes

    try:
        open_libraries.append(ctypes.CDLL(file, mode))
    except OSError:
        return False
    return True


def list_loaded_files() -> "list[str]":
    """Return the binaries in this process, by the paths that the loader took to them."""
    import ctypes

    if sys.platform == "win32":
        import _winapi

        handles = (ctypes.c_void_p * MAX_DLLS)()
        size = ctypes.c_ulong()
        list_modules = ctypes.WinDLL("kernel32").K32EnumProcessModules
        this_process = ctypes.c_void_p(-1)
        list_modules(this_process, handles, ctypes.sizeof(handles), ctypes.byref(size))
        return [_winapi.GetModuleFileName(handle) for handle in handles if handle]

    word = ctypes.sizeof(ctypes.c_void_p)
    paths = []
    link_map = ctypes.CDLL(None)._handle  # type: int | None
    while link_map:  # A `struct link_map` begins: address, name, dynamic section, next.
        paths.append(os.fsdecode(ctypes.c_char_p.from_address(link_map + word).value or b""))
        link_map = ctypes.c_void_p.from_address(link_map + 3 * word).value
    return [path for path in paths if os.path.isabs(path)]


def list_source_files() -> "list[str]":
    """Return the source of each module that is imported, but for the hook, which a fix rewrites."""
    paths = []
    for name, module in list(sys.modules.items()):
        try:  # `getattr` would run a lazy module.
            path = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(path, str) and path.endswith(".py") and not str(name).startswith("_libshim"):
            paths.append(path)
    return paths


def list_python_paths() -> "list[str]":
    """Return the paths that imports have read or sought, outside the standard library."""
    paths = filter(os.path.isabs, [*list_source_files(), *absent_modules.paths])
    return [path for path in paths if "-packages" in path or not path.startswith(STANDARD_LIBRARY)]


def report_files(status: str, files: "list[str]") -> None:
    """Report each file that is new to this process, as JSON, which keeps any path whole."""
    for file in files:
        if file not in reported_files:
            reported_files.add(file)
            os.write(1, f"\n@libshim\t\t{status}\t{json.dumps(file)}\n".encode("ascii"))


def report_loaded_files() -> None:
    """Report the binaries and the Python code that the steps so far rest on."""
    report_files("python", list_python_paths())
    try:
        files = list_loaded_files()
    except (ImportError, OSError):  # There is no ctypes, or another thread has unloaded a DLL.
        return
    report_files("loaded", files)


def run_step(name: str, module: str, file: str, is_preloaded: bool) -> bool:
    """Run one step, report how it went, and say whether it worked."""
    os.write(1, f"\n>>> {name}\n".encode(errors="replace"))
    report(name, "started")
    if "_libshim_watcher" in sys.modules:
        sys.modules["_libshim_watcher"].log_import_step(name)
    try:
        import_and_load(module, to_local_path(file), is_preloaded)
    except BaseException as error:
        os.write(1, traceback.format_exc().encode(errors="replace"))
        status = "lacks-module" if isinstance(error, ModuleNotFoundError) else "failed"
        report(name, status, f"{type(error).__name__}: {error}")
        return False
    report_loaded_files()
    report(name, "ok")
    return True


def main(path: str) -> None:
    """Run the steps of the job file at `path`, but for those below a module that has failed."""
    runner["crash_quietly"]()
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != SCRIPT_FOLDER]
    sys.argv[:] = ["-c"]  # Some packages read their arguments as they are imported.
    with open(path, encoding="ascii") as job_file:
        job = json.load(job_file)
    if job["hook"]:
        start_hook(*job["hook"])
    reported_files.update(list_source_files())  # Those of start-up, which no step has asked for.
    sys.meta_path.append(absent_modules)
    failed = ()  # type: tuple[str, ...]
    for name, module, file, is_preloaded in job["steps"]:
        if not name.startswith(failed) and not run_step(name, module, file, is_preloaded):
            failed += (name + ".",)
    report("", "done")


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Some packages hang while they shut down.
