"""Run by the target's Python, 3.6 or newer. Imports a package, and loads its binaries.

Its argument is a JSON file. `steps` holds, for each, a module's name, a file's path, and whether
it is required. `hook` is for a fix that is not yet in place: the hook's source, the generation
and the imports that it serves.
"""

import ctypes
import importlib
import json
import os
import runpy
import sys
import traceback

SCRIPT_FOLDER = os.path.dirname(os.path.realpath(__file__))
# A mere library, or a part that only the package's own code can import.
IGNORED_IMPORT_ERRORS = ("does not define module export function", "circular import")
runner = runpy.run_path(os.path.join(SCRIPT_FOLDER, "runner.py"))
report = runner["report"]


def start_hook(source: str, generation: str, *modules: str) -> None:
    """Start the real hook, except that its pointer is not read from the disk."""
    scope = {"__name__": "libshim_startup", "__file__": generation}  # type: dict[str, object]
    with open(source, "rb") as file:
        exec(compile(file.read(), source, "exec"), scope)
    scope["_read_pointer"] = lambda root: [os.path.basename(generation), *modules]
    del os.environ["LIBSHIM_DISABLE"]
    scope["start"]()  # type: ignore[operator]


def import_and_load(module: str, file: str, is_required: bool) -> None:
    """Import a module and load a file, either of which may be empty.

    A file that the package has already loaded, in a way of its own, is left alone.
    """
    if file and hasattr(os, "RTLD_NOLOAD") and try_load_library(file, os.RTLD_NOLOAD):
        return
    try:
        if module:
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        report(module, "lacks-module", str(error))
    except ImportError as error:
        is_ignored = file and any(words in str(error) for words in IGNORED_IMPORT_ERRORS)
        if not is_ignored:
            raise
    if not file:
        return
    if not is_required:
        try_load_library(file, ctypes.RTLD_GLOBAL)
    elif hasattr(os, "RTLD_NOW"):
        ctypes.CDLL(file)


def try_load_library(file: str, mode: int) -> bool:
    """Load a library, and say whether that worked."""
    try:
        return bool(ctypes.CDLL(file, mode))
    except OSError:
        return False


def main(path: str) -> None:
    """Run the steps of the job file at `path`, and report each, up to the first that fails."""
    runner["crash_quietly"]()
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != SCRIPT_FOLDER]
    with open(path, encoding="ascii") as job_file:
        job = json.load(job_file)
    if job["hook"]:
        start_hook(*job["hook"])
    try:
        for module, file, is_required in job["steps"]:
            step = module or os.path.basename(file)
            report(step, "started")
            import_and_load(module, file, is_required)
    except BaseException as error:
        traceback.print_exc(file=sys.stdout)
        report(step, "failed", f"{type(error).__name__}: {error}")
    else:
        report("", "ok")


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(0)  # Some packages hang while they shut down.
