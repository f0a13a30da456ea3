"""Starts in each Python of a watched command, and logs what the loader cannot know.

That is whose code is asking, what `find_library` did not find, and which programs are looked for.
`needs/watch_log.py` describes the log.

The command must not be able to tell. A wrapper would show in tracebacks and change signatures, so
the watcher uses descriptors, which have returned by the time that the real function is called.
"""

import _thread
import os
import sys
from os import close, fsencode, getpid, write  # The command may patch `os`, as gevent does.
from os import open as open_descriptor

MYPY = False
if MYPY:
    from collections.abc import Callable
    from typing import Any

LOG_VARIABLE = "LIBSHIM_WATCH_LOG"
PREFIX_VARIABLE = "LIBSHIM_WATCHED"  # The target's.
EDITABLE_VARIABLE = "LIBSHIM_WATCHED_PACKAGES"  # The paths of its packages outside site-packages.

_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_STANDARD_LIBRARY = ("<frozen", os.path.dirname(os.__file__) + os.sep)
_FOREIGN_FUNCTION_MODULES = ("cffi", "ctypes")
# The audit events of the ways to start a program that `Popen` does not take.
_START_EVENTS = ("os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty")
# These parts of the standard library look for programs that they can do without.
_PROBING_MODULES = ("ctypes", "platform", "pydoc", "uuid", "webbrowser", "_pyrepl")
_MAX_WORDS = 8  # Of a command line. The program's name is among the first.
_MAX_LINE_LENGTH = 4096
_HOOK_MODULE = "libshim_hook"
_FINDING_PATH = os.path.join(os.path.dirname(__file__), "_libshim_finding.py")

_log_path = os.environ.get(LOG_VARIABLE, "")
_editable_paths = tuple(filter(None, os.environ.get(EDITABLE_VARIABLE, "").split(os.pathsep)))
_origin_pid = getpid()
_get_thread_id = getattr(_thread, "get_native_id", str)  # New in Python 3.8.
_script_name = ""
_finding_source = b""
_searched_names = set()  # type: set[str]  # Those that were tried in the first folder of `PATH`.


def start() -> None:
    """Log that this Python has started and, if it is the target's, begin to watch it."""
    global _script_name, _finding_source
    if _script_name:  # A watched libshim adds a second `sitecustomize`.
        return
    if not _is_target_python():
        _log_event("python", script="")
        return
    _script_name = __import__("_libshim_startup").script_name()
    # It is read now, while its folder is there, and run later. In 3.6 its imports load a library.
    with open(_FINDING_PATH, "rb") as file:
        _finding_source = file.read()
    _log_event("python", script=_script_name)

    # These are `importlib`'s classes. Python has not imported that package yet.
    _watch_extension_loader(sys.modules["_frozen_importlib_external"].ExtensionFileLoader)
    sys.modules["_frozen_importlib"].ModuleSpec._initializing = _ImportFinishedDescriptor()
    for name in list(_PATCHES):
        _patch_if_imported(name)
    if hasattr(sys, "addaudithook"):  # New in Python 3.8.
        sys.addaudithook(_log_program_start)


def log_import_step(module: str) -> None:
    """Log that libshim's own importer goes on to a module, so that its misses can be told apart."""
    _log_event("importing", name=module)


def _is_target_python() -> bool:
    """Say whether this Python belongs to the environment that is being fixed."""
    try:
        return os.path.samefile(sys.prefix, os.environ[PREFIX_VARIABLE])
    except (KeyError, OSError):
        return False


def _log_event(event: str, **fields: object) -> None:
    """Append one record to the log, if the log is still there."""
    fields = dict(event=event, pid=getpid(), thread=_get_thread_id(), origin=_origin_pid, **fields)
    text = ""
    for key, value in fields.items():
        text += key + "=" + str(value).replace("\0", "") + "\0"
    try:
        data = fsencode(text + "\0")
        log = open_descriptor(_log_path, _APPEND_FLAGS)
        try:
            write(log, data)
        finally:
            close(log)
    except (OSError, ValueError):
        pass


def _is_installed(file: str) -> bool:
    """Say whether a file belongs to a package, and not to Python or to the user's own script."""
    if "-packages" + os.sep in file:
        return True
    return any((file + os.sep).startswith(path + os.sep) for path in _editable_paths)


def _find_requester() -> str:
    """Return the package whose code is running, or the script if that code is the user's own.

    While the import hook is loading libraries, that is the module that it serves.
    """
    served = ""
    frame = sys._getframe()  # type: Any
    while frame:
        file = frame.f_code.co_filename
        module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
        if module == "__main__":  # As under `python -m sounddevice`.
            module = getattr(frame.f_globals.get("__spec__"), "name", module)
        package = str(module).partition(".")[0]
        if package == _HOOK_MODULE or package.startswith("_libshim_"):
            if package == _HOOK_MODULE and frame.f_code.co_name == "serve":
                served = served or str(frame.f_locals.get("module", ""))
        elif package in _FOREIGN_FUNCTION_MODULES:
            served = ""  # The hook has interrupted another's load, and our note must outlast it.
        elif _is_installed(file):
            return served or package
        elif not file.startswith(_STANDARD_LIBRARY):
            break
        frame = frame.f_back
    return served or _script_name


def _call_ignoring_errors(function: "Callable[..., None]", *arguments: object) -> None:
    """Call a part of the watcher, whose failure must never become the command's."""
    try:  # noqa: SIM105 (contextlib is slow to import)
        function(*arguments)
    except Exception:
        pass


class _LoggingMethod:
    """Takes a method's place in its class. Each lookup is logged, and gives the real method."""

    def __init__(self, method: "Any", on_lookup: "Callable[[Any], None]") -> None:
        self._method = method
        self._on_lookup = on_lookup

    def __get__(self, instance: object, owner: "type | None" = None) -> "Any":
        _call_ignoring_errors(self._on_lookup, instance)
        return self._method.__get__(instance, owner)


class _ImportFinishedDescriptor(int):
    """Stands for `ModuleSpec._initializing`, which Python clears once a module has been run.

    To import the modules that we patch would load libraries that the command may not have had, and
    to wrap their loaders would show in a failed import's traceback. There is no `__get__`, so reads
    go to the spec's own value, or else find this object, which is 0.
    """

    def __set__(self, spec: "Any", value: bool) -> None:
        spec.__dict__["_initializing"] = value
        if not value and spec.name in _PATCHES:
            _patch_if_imported(spec.name)


class _ChildCreatedDescriptor:
    """Stands for `Popen._child_created`, which is set as soon as the child's pid is known.

    A note made before the fork could not be matched to its child, since two children that are
    started one after the other may reach the log in either order.
    """

    def __get__(self, popen: object, owner: "type | None" = None) -> object:
        return getattr(popen, "__dict__", {}).get("_child_created", False)

    def __set__(self, popen: object, value: bool) -> None:
        popen.__dict__["_child_created"] = value
        if value:
            _call_ignoring_errors(_log_child_started, popen)


def _log_child_started(popen: "Any") -> None:
    _log_event("started", child=popen.pid, asker=_find_requester())


def _log_program_start(event: str, arguments: "Any") -> None:
    """Log who is about to start which program, if this audit event is for that."""
    if event in _START_EVENTS:
        _call_ignoring_errors(_log_start_event, event, arguments)


def _log_start_event(event: str, arguments: "Any") -> None:
    """Log one of the `_START_EVENTS`."""
    _log_event("starting", asker=_find_requester())
    if event == "os.system":
        _log_search(["sh", "-c", arguments[0]], os.environ)
    elif event == "os.posix_spawn":
        _log_search([arguments[0], *arguments[1][1:]], os.environ)
    elif event == "os.exec":  # `execvp` tries each folder itself.
        _note_file_tried(os.fsdecode(arguments[0]))


def _log_popen_search(popen: object) -> None:
    """Log the command line of the `Popen` that is being made."""
    frame = sys._getframe()  # type: Any
    while frame.f_code.co_name != "__init__":
        frame = frame.f_back
    given = frame.f_locals
    words = given["args"]
    is_command_line = given["shell"] or (os.name == "nt" and isinstance(words, str))
    if not isinstance(words, (list, tuple)):  # An iterator must not be used up, and fails below.
        words = [words]
    if is_command_line:
        words = ["sh", "-c", words[0]]
    elif given["executable"]:
        words = [given["executable"], *words[1:]]
    _log_search(words, given["env"] or os.environ)


def _note_file_tried(file: str) -> None:
    """Log a search for a program, once its name is tried in the first folder of `PATH` and another.

    That is how `shutil.which`, `execvp` and each package's own `which` go about it.
    """
    folder, _, name = file.rpartition(os.sep)
    path = os.environ.get("PATH", "")
    if not folder or folder not in path:
        return
    if os.name == "nt" and not name.lower().endswith(".exe"):  # Each of `PATHEXT` is tried.
        return
    folders = [entry.rstrip(os.sep) for entry in path.split(os.pathsep) if entry]
    if folder == folders[0]:
        _searched_names.add(name)
    elif folder in folders and name in _searched_names:
        _searched_names.discard(name)
        _log_search([name], os.environ)


def _log_search(words: "Any", variables: "Any") -> None:
    """Log a command whose program is to be found on `PATH`, unless Python itself is probing."""
    if _is_probe_of_standard_library():
        return
    line = ""
    for word in words[:_MAX_WORDS]:
        line += "'" + os.fsdecode(word).replace("'", "'\\''") + "' "
    path = variables.get("PATH", os.defpath)
    _log_event("seeking", line=line[:_MAX_LINE_LENGTH], path=path, asker=_find_requester())


def _is_probe_of_standard_library() -> bool:
    """Say whether one of the `_PROBING_MODULES` is running, and has called no package's code."""
    frame = sys._getframe()  # type: Any
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _PROBING_MODULES:
            return True
        is_ours = package.startswith((_HOOK_MODULE, "_libshim_"))
        if _is_installed(frame.f_code.co_filename) and not is_ours:
            return False
        frame = frame.f_back
    return False


class _OsForPathTests:
    """Stands for `os` in `genericpath`, where `exists` and `isfile` look up `os.stat`."""

    def __getattr__(self, name: str, os: "Any" = os, get_frame: "Any" = sys._getframe) -> "Any":
        try:  # While Python exits, this module's globals may be gone.
            caller = get_frame(1)
            if name == "stat" and caller.f_code.co_name in ("exists", "isfile"):
                path = caller.f_locals["path"]
                if isinstance(path, str):
                    _note_file_tried(path)
        except Exception:
            pass
        return getattr(os, name)


def _log_ctypes_load(library: object) -> None:
    _log_event("asking", route="python", asker=_find_requester())


def _log_cffi_load(ffi: object) -> None:
    _log_event("asking", route="cffi", asker=_find_requester())


def _log_extension_load(loader: "Any") -> None:
    """Log whose extension module is about to be loaded."""
    _log_event("asking", route="python", asker=_owner_of_extension(loader))
    if loader.name == "_cffi_backend":  # Its importer may call `load_library` directly.
        _log_cffi_load(None)


def _owner_of_extension(loader: "Any") -> str:
    """Return the package that an extension module is in, or else its importer.

    Each of Python's own, such as `_tkinter`, counts as a package.
    """
    if _is_installed(loader.path) or "lib-dynload" in loader.path or "\\DLLs\\" in loader.path:
        return str(loader.name.partition(".")[0])
    return _find_requester()


def _wrap_to_log_failure(function: "Any", position: int) -> "Any":
    """Return a wrapper that logs a failure to load the library in the argument at `position`.

    Windows gives no other sign of a failed load.
    """

    def load(*arguments: object, **keywords: object) -> "Any":
        try:
            return function(*arguments, **keywords)
        except OSError:
            name = keywords.get("name")
            if len(arguments) > position:
                name = arguments[position]
            _log_event("failed", name=name, asker=_find_requester())
            raise

    load.__wrapped__ = function  # type: ignore[attr-defined]
    return load


def _watch_extension_loader(loader_class: "Any") -> None:
    """Log each load of an extension module or, on Windows, each that fails."""
    original = vars(loader_class)["create_module"]  # The import hook may have put its own there.

    def create_module(loader: "Any", spec: object) -> "Any":
        try:
            return original.__get__(loader, loader_class)(spec)
        except ImportError:
            _log_event("failed", name=loader.path, asker=_owner_of_extension(loader))
            raise

    if os.name == "nt":
        loader_class.create_module = create_module
    else:
        loader_class.create_module = _LoggingMethod(original, _log_extension_load)


def _patch_if_imported(name: str) -> None:
    """Apply a module's patch, if the module has been imported and this copy is not patched yet."""
    module = sys.modules.get(name)
    if module is not None and _patched_modules.get(name) is not module:
        _patched_modules[name] = module
        _call_ignoring_errors(_PATCHES[name], module)


def _patch_ctypes(ctypes: "Any") -> None:
    """Log each load through ctypes or, on Windows, each that fails."""
    original = ctypes.CDLL.__init__
    if os.name == "nt":
        ctypes.CDLL.__init__ = _wrap_to_log_failure(original, 1)
    else:
        ctypes.CDLL.__init__ = _LoggingMethod(original, _log_ctypes_load)


def _patch_cffi_api(api: "Any") -> None:
    if os.name != "nt":  # There it fails in `load_library`, which is wrapped.
        api.FFI.dlopen = _LoggingMethod(api.FFI.dlopen, _log_cffi_load)


def _patch_cffi_backend(backend: "Any") -> None:
    """Log each load through cffi's compiled part or, on Windows, each that fails."""
    import gc

    # A type that is written in C refuses `setattr`, and a subclass would fail `isinstance`.
    (methods,) = gc.get_referents(vars(backend.FFI))
    if os.name == "nt":
        backend.load_library = _wrap_to_log_failure(backend.load_library, 0)
        methods["dlopen"] = _wrap_to_log_failure(methods["dlopen"], 1)
    else:
        methods["dlopen"] = _LoggingMethod(methods["dlopen"], _log_cffi_load)


def _patch_find_library(util: object) -> None:
    """Log each name for which `ctypes.util.find_library` finds nothing."""

    def answer(name: str, original: "Callable[[str], str | None]") -> "str | None":
        """Return the original's answer, and log it if it is empty."""
        found = original(name)
        if not found:
            _log_event("unfound", name=name, asker=_find_requester())
        return found

    finding = {"__name__": "_libshim_finding"}  # type: dict[str, Any]
    exec(compile(_finding_source, _FINDING_PATH, "exec"), finding)
    finding["patch_find_library"](util, answer)


def _patch_subprocess(subprocess: "Any") -> None:
    if os.name != "nt":  # There nothing shows what a child lacks.
        subprocess.Popen._child_created = _ChildCreatedDescriptor()
    execute = subprocess.Popen._execute_child
    subprocess.Popen._execute_child = _LoggingMethod(execute, _log_popen_search)


def _patch_path_tests(genericpath: "Any") -> None:
    genericpath.os = _OsForPathTests()


_PATCHES = {
    "ctypes": _patch_ctypes,
    "ctypes.util": _patch_find_library,
    "cffi.api": _patch_cffi_api,
    "_cffi_backend": _patch_cffi_backend,
    "subprocess": _patch_subprocess,
    "genericpath": _patch_path_tests,
}  # type: dict[str, Callable[[Any], None]]
_patched_modules = {}  # type: dict[str, object]
