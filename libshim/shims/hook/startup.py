"""Written by libshim, to give this environment's packages their libraries when they are imported.

`libshim undo` removes it, and `LIBSHIM_DISABLE=1` turns it off.
"""

import _imp
import os
import sys

ROOT = ""  # The shim's folder, as seen from this file's. Filled in when it is installed.
ONLY_FOR = ""  # In a user's site-packages, which many environments share: the one that it serves.
ANY_EXTENSION = "__extension__"  # To wait for the first compiled module of any package.


class ImportHookFinder:
    """Finds nothing. It only notices imports, so it cannot disturb another finder or loader."""

    def __init__(self, root: str, modules: "set[str]") -> None:
        self.libshim_root = root
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Run the hook at the first import of a fixed package."""
        package = name.partition(".")[0]
        if package not in self.modules:
            return
        try:
            # `importlib.util.find_spec` comes this way too, but only to ask.
            if name != package or sys._getframe(2).f_code.co_name == "_find_and_load_unlocked":
                self.notice_import(package)
        except Exception as error:
            _warn_damaged(error)

    def notice_import(self, package: str) -> None:
        """Run the hook for a fixed package, and stop waiting for it."""
        self.modules.discard(package)
        try:
            self.run_generation_hook(package)
        except Exception as error:
            _warn_damaged(error)

    def run_generation_hook(self, module: str) -> None:
        """Have the current generation serve a module."""
        # The interpreter holds its import lock here. Another thread could be half way through
        # importing what we need, and waiting for that lock.
        try:
            _imp.release_lock()
            had_lock = True
        except RuntimeError:
            had_lock = False
        try:
            pointer = _read_pointer(self.libshim_root)
            if pointer:
                root = os.path.realpath(self.libshim_root)
                generation = os.path.join(root, generation_for_this_machine(pointer))
                script = os.path.join(generation, "hook.py")
                scope = {"__name__": "libshim_hook"}  # type: dict[str, object]
                with open(script, "rb") as file:
                    exec(compile(file.read(), script, "exec"), scope)
                scope["serve"](generation, module)  # type: ignore[operator]
        finally:
            if had_lock:
                _imp.acquire_lock()


class _NoticingAttribute:
    """Takes the place of an attribute that Python reads just before it runs a module.

    A finder is passed over by `python -m`, by `LazyLoader`, and by the finders that pytest and
    typeguard put ahead of it. This is not, and it gives what the original would.
    """

    def __init__(self, owner: type, name: str, finder: ImportHookFinder) -> None:
        self._original = vars(owner)[name]
        self._is_of_spec = name == "parent"
        self._finder = finder
        setattr(owner, name, self)

    def __get__(self, instance: object, owner: "type | None" = None) -> object:
        package = str(getattr(instance, "name", "")).partition(".")[0]
        if package in self._finder.modules and (not self._is_of_spec or _is_within_import()):
            self._finder.notice_import(package)
        if ANY_EXTENSION in self._finder.modules and _may_bring_compiled_code(instance):
            self._finder.notice_import(ANY_EXTENSION)
        return self._original.__get__(instance, owner)


def _may_bring_compiled_code(loader: object) -> bool:
    """Say whether this is the loader of a package's compiled module, or of the last of ctypes.

    PyTorch opens its first library with ctypes, which by then has all that the hook uses.
    """
    path = str(getattr(loader, "path", ""))
    if path.endswith(".so"):
        return "-packages" in path
    return bool(path) and getattr(loader, "name", "") == "ctypes._endian"


def _is_within_import() -> bool:
    """Say whether `import` is making a module now. One that is made by hand may never be run."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("__get__", "_init_module_attrs"):
        frame = frame.f_back
    return bool(frame.f_back and frame.f_back.f_code.co_name == "_load_unlocked")


def _notice_modules_being_run(finder: ImportHookFinder) -> None:
    """Tell a finder of each module that is about to run, whoever has found it."""
    # These are `importlib`'s classes. Python has not imported that package yet.
    loaders = sys.modules["_frozen_importlib_external"]
    _NoticingAttribute(sys.modules["_frozen_importlib"].ModuleSpec, "parent", finder)
    _NoticingAttribute(loaders.SourceLoader, "get_code", finder)
    _NoticingAttribute(loaders.ExtensionFileLoader, "create_module", finder)


def start() -> None:
    """Install the finder, and serve this script if it has a fix."""
    try:
        if ImportHookFinder in map(type, sys.meta_path):
            return  # A venv reads its `.pth` files twice.
        if os.environ.get("LIBSHIM_DISABLE", "0") not in ("", "0"):
            return
        if ONLY_FOR and not _is_target_environment():
            return
        folder = os.path.dirname(__file__)
        if os.name == "nt":  # Elsewhere the system follows a linked site-packages before a `..`.
            folder = os.path.realpath(folder)
        root = os.path.join(folder, _to_filesystem_encoding(ROOT))
        others = [finder for finder in sys.meta_path if hasattr(finder, "libshim_root")]
        if any(vars(finder)["libshim_root"] == root for finder in others):
            return
        modules = {word for word in _read_pointer(root)[1:] if "=" not in word}
        for finder in others:
            if ONLY_FOR:  # The user's own fix of this environment beats its administrator's.
                vars(finder)["modules"] -= modules
            else:  # A venv's comes before that of the Python that it is built on.
                modules -= vars(finder)["modules"]
        if modules:
            finder = ImportHookFinder(root, modules)
            sys.meta_path.insert(0, finder)
            _notice_modules_being_run(finder)
            for script in modules & {"__main__", script_name()}:
                finder.run_generation_hook(script)
    except Exception as error:
        _warn_damaged(error)


def script_name() -> str:
    """Return the script's name if it is as plain as `train.py`, or else `__main__`."""
    name = os.path.basename("".join(getattr(sys, "argv", [])[:1]))
    is_script = name.endswith(".py") and name[0] != "-"
    is_plain = is_script and all(char < "~" and (char.isalnum() or char in "._-") for char in name)
    return name if is_plain else "__main__"


def generation_for_this_machine(pointer: "list[str]") -> str:
    """Return the generation for this kind of machine, or else the default."""
    by_kind = dict(word.split("=", 1) for word in pointer if "=" in word)
    if set(by_kind.values()) <= {pointer[0]}:
        return pointer[0]
    return by_kind.get(machine_kind(), pointer[0])


def machine_kind() -> str:
    """Return the distribution and its release, such as `debian-12`."""
    # `shells/find.sh` must agree.
    fields = {}
    try:
        with open("/etc/os-release", "rb", buffering=0) as file:
            for line in file.read().decode("ascii", "replace").splitlines():
                name, _, value = line.partition("=")
                fields[name] = value.strip("\"' ")
    except OSError:
        pass
    release = fields.get("ID", "") + "-" + fields.get("VERSION_ID", "")
    # The minor releases and rebuilds of Red Hat's Linux share their libraries, and are all `el9`.
    kind = fields.get("PLATFORM_ID", "").rpartition(":")[2] or release
    plain = "".join(char for char in kind if char < "~" and (char.isalnum() or char in "._-"))
    return plain.strip("-") or "other"


def _is_target_environment() -> bool:
    """Say whether this Python is that of `ONLY_FOR`."""
    prefix = _to_filesystem_encoding(ONLY_FOR)
    try:
        return prefix == sys.prefix or os.path.samefile(sys.prefix, prefix)
    except OSError:  # It has been deleted, or is on another node.
        return False


def _to_filesystem_encoding(path: str) -> str:
    """Return a path with the same bytes in this process's locale."""
    return path if os.name == "nt" else os.fsdecode(path.encode("utf-8", "surrogateescape"))


def _read_pointer(root: str, tries: int = 5) -> "list[str]":
    """Return the words of the pointer, which `formats/pointer.py` describes."""
    path = os.path.join(root, "current")
    if "LIBSHIM_TRIAL" in os.environ:
        trial = os.path.join(root, "trial-" + os.environ["LIBSHIM_TRIAL"])
        if os.path.exists(trial):
            path = trial
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode("utf-8", "replace").split()
    except FileNotFoundError:
        return []
    except PermissionError:  # On Windows, also for the instant in which `fix` replaces it.
        if os.name != "nt" or tries == 1:
            raise
    import time

    time.sleep(0.02)
    return _read_pointer(root, tries - 1)


def _warn_damaged(error: Exception) -> None:
    if sys.stderr:
        sys.stderr.write(f"libshim: its files are damaged ({error}); run `libshim fix`.\n")
