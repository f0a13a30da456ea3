"""Written by libshim. Runs once, when a package that this generation serves is imported."""

import json
import os
import struct
import sys
from importlib.machinery import PathFinder

MYPY = False
if MYPY:  # Importing `typing` would cost more than all the rest.
    from collections.abc import Callable
    from typing import Any

    Record = dict[str, Any]
    PreloadFiles = dict[str, list[str]]  # By import: the files to open for it.

ANY_SCRIPT = "__main__"


def serve(generation: str, module: str) -> None:
    receipt = read_receipt(generation)
    for section in receipt["sections"]:
        if module in section["modules"]:
            _stop_watching_modules(section["modules"])
            site = _find_module_site(module)
            if site and not _is_same_file(site, resolve_recorded_path(generation, section["site"])):
                return  # Another copy of the package, such as a venv's own.
            problem, groups, guests = check_section(generation, receipt, section)
            if groups is not None and module == ANY_SCRIPT and sys.platform != "win32":
                _set_up_deferred_loading(generation, receipt, section, groups)
            elif groups is not None:
                problem = _load_groups(generation, section, groups, receipt["driver"]) or problem
                set_variables(generation, section)
                _set_child_policy(generation, section)
                _install_preload_finder(guests)
                _install_find_library_patch(generation, section, _is_loaded)
                if not problem:
                    _print_warning(_describe_old_cxx_runtime(generation, receipt, section))
            _warn_needs_fix(problem)


def _set_up_deferred_loading(
    generation: str, receipt: "Record", section: "Record", groups: "list[Record]"
) -> None:
    """Loads the libraries of code that has no name only once it asks for one."""
    policy = _set_child_policy(generation, section)

    def load() -> None:
        _warn_needs_fix(_load_groups(generation, section, groups, receipt["driver"]))
        _set_data_variables(generation, section, policy)

    def provide(name: str) -> bool:
        load_once()
        return _is_loaded(name)

    set_variables(generation, section)
    names = [name for group in groups for name in group["names"]]
    for name in names:  # cffi asks `find_library` for a whole name that it could not open.
        section["short_names"][name] = {"library": name, "is_fallback": False}
    load_once = _load_hook_module(generation, "deferring")["defer_loading"](
        load, [*names, *section["forwarders"]]
    )
    _install_find_library_patch(generation, section, provide)


def _warn_needs_fix(problem: "str | None") -> None:
    if problem:
        _print_warning(f"{problem}; run `libshim fix {_quote_for_shell(sys.prefix)}`")


def _print_warning(remark: "str | None") -> None:
    if remark and sys.stderr:
        sys.stderr.write(f"libshim: {remark}.\n")


class _PreloadFinder:
    """Waits for another package that links its own files under names that we have loaded. The
    loader would give it ours, but symbols bind first to whatever was opened globally."""

    def __init__(self, guests: "PreloadFiles") -> None:
        import ctypes  # Not later, under the import lock.

        self.preload_files, self.ctypes = guests, ctypes

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        package, _, submodule = name.partition(".")
        if (
            submodule and package in self.preload_files
        ):  # Merely asking for a package finds no submodule.
            for file in self.preload_files.pop(package, ()):
                try:  # noqa: SIM105 (contextlib is slow to import)
                    self.ctypes.CDLL(file, mode=self.ctypes.RTLD_GLOBAL)
                except OSError:  # The package will say so itself, if it misses the file.
                    pass


def read_receipt(generation: str) -> "Record":
    with open(os.path.join(generation, "receipt.json"), encoding="ascii") as file:
        return dict(json.load(file))


def resolve_recorded_path(generation: str, recorded: str) -> str:
    """Paths inside the environment are recorded from the shim's root, so that it can be moved."""
    if os.name != "nt":
        recorded = os.fsdecode(recorded.encode("utf-8", "surrogateescape"))
    return os.path.normpath(os.path.join(os.path.dirname(generation), recorded))


def private_folder(generation: str, section: "Record") -> str:
    return os.path.join(generation, "for", section["folder"])


def check_section(
    generation: str, receipt: "Record", section: "Record"
) -> "tuple[str | None, list[Record] | None, PreloadFiles]":
    """What has changed since the fix, the groups that are still safe (None if nothing is), and
    the packages that need their own copies beside them."""
    folder = private_folder(generation, section)
    installed = find_watched_packages(generation, receipt)
    problem, unsafe = describe_replaced_consumer(generation, section), set()
    if problem:
        files = [resolve_recorded_path(generation, file) for file in section["evidence"]]
        if not files:  # Nothing tells what the new build needs.
            return problem, None, {}
        if fingerprint_files(files) != section["fingerprint"]:
            return f"{section['title']} was replaced by a build with other needs", None, {}
    if section["defers_to_system"] and system_has_libraries(folder, section["lacked"]):
        return None, None, {}
    if needs_newer_glibc(section):
        if system_has_libraries(folder, section["lacked"], any_version=True):
            return None, None, {}
        return f"the fix for {section['title']} was made on a newer system", None, {}
    guests = {
        guest["module"]: [resolve_recorded_path(generation, file) for file in guest["files"]]
        for guest in section.get("guests", ())
        if guest["distribution"] in installed
    }
    if sorted(installed) != receipt["installed"]:
        problem = "this environment's GPU packages have changed"
        newcomers = {n: site for n, site in installed.items() if n not in receipt["installed"]}
        allies = (*receipt["wheels"], section["consumer"])
        rivals = [name for name in newcomers if not name.startswith(allies)]
        contested = _find_conflicting_files(newcomers, folder, section) if rivals else {}
        modules = [receipt.get("linkers", {}).get(n.partition("-")[0] + "-") for n in rivals]
        for group in (group for group in section["groups"] if group["id"] in contested):
            theirs = contested[group["id"]]
            if not (all(modules) and group["can_repeat"] and len(theirs) == 1):
                unsafe.add(group["id"])
                continue
            for module in modules:
                guests.setdefault(module, []).extend(theirs)
    for link in (*section["links"], *section.get("data", ())):
        fault = _describe_file_damage(os.path.join(folder, link["path"]), link["size"])
        if fault:
            problem = f"the file behind `{os.path.basename(link['path'])}` is {fault}"
            unsafe.add(link["group"])
    groups = []
    for group in section["groups"]:  # Each comes after those that it needs.
        if group["id"] in unsafe or unsafe.intersection(group["after"]):
            unsafe.add(group["id"])
        else:
            groups.append(group)
    return problem, groups, guests


def needs_newer_glibc(section: "Record") -> bool:
    """Says whether this machine's glibc is too old for any of a section's files."""
    if not section["glibc"] or sys.platform == "win32":
        return False
    version = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    return bool([int(number) for number in version.split(".")[:2]] < list(section["glibc"][:2]))


def system_has_libraries(folder: str, names: "list[str]", any_version: bool = False) -> bool:
    """Says whether ld.so.cache leads to a library for each of these links, and loads none."""
    try:
        with open("/etc/ld.so.cache", "rb", buffering=0) as file:
            cache = file.read()
    except OSError:
        return False
    for name in names:
        ending = b"/" + os.fsencode(name)
        if not (name.endswith(".so.") or (any_version and name.endswith(".so"))):
            ending += b"\0"
        ours = _read_architecture(os.path.join(folder, name)) or _read_architecture(
            "/proc/self/exe"
        )
        if not any(_read_architecture(path) == ours for path in _find_cache_paths(cache, ending)):
            return False
    return bool(names)


def _find_cache_paths(cache: bytes, part: bytes) -> "list[bytes]":
    paths = []
    position = cache.find(part)
    while position >= 0:
        paths.append(cache[cache.rfind(b"\0", 0, position) + 1 : cache.find(b"\0", position)])
        position = cache.find(part, position + 1)
    return paths


def _read_architecture(path: "str | bytes") -> bytes:
    """Returns an ELF file's word size and machine, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(20)
    except OSError:
        return b""
    return header[4:5] + header[18:20]


def describe_replaced_consumer(generation: str, section: "Record") -> "str | None":
    """Says so if the consumer is not the build that was fixed."""
    metadata = os.path.join(
        resolve_recorded_path(generation, section["site"]), section["distribution"] or ""
    )
    try:
        sizes = section.get("binaries", {}).items()
        is_same = all(
            os.path.getsize(resolve_recorded_path(generation, file)) == size for file, size in sizes
        )
    except OSError:
        is_same = False
    if is_same and os.path.exists(metadata):
        return None
    return f"{section['title']} has been replaced or removed"


def fingerprint_files(files: "list[str]") -> str:
    import hashlib

    digest = hashlib.sha256()
    for path in filter(os.path.isfile, files):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()


def set_variables(generation: str, section: "Record") -> None:
    """Sets the variables that children inherit too, never in place of the user's own values."""
    folder = private_folder(generation, section)
    if sys.platform == "win32":
        _prepend_to_variable("PATH", folder)
        if hasattr(os, "add_dll_directory"):
            os.add_dll_directory(folder)
    for variable in section["variables"]:
        name = variable["name"]
        value = _resolve_variable_value(variable, folder)
        if value is None or variable["library"]:
            continue
        if variable["flag"]:
            _add_flag(name, variable["flag"], value)
        elif variable["prepend"]:
            _prepend_to_variable(name, value)
        else:
            os.environ.setdefault(name, value)


def _resolve_variable_value(variable: "Record", folder: str) -> "str | None":
    """Returns None if the value would be the path of files that are gone."""
    if not variable["links"]:
        return str(variable["value"])
    if any(os.path.exists(os.path.join(folder, link)) for link in variable["links"]):
        return str(os.path.normpath(os.path.join(folder, variable["value"])))
    return None


def _set_child_policy(generation: str, section: "Record") -> "Any":
    """Keeps a section's data variables from child programs, and gives its links to some."""
    has_data = any(variable["library"] for variable in section["variables"])
    if sys.platform == "win32" or not (has_data or section["programs"] or section["is_parent"]):
        return None
    folder = private_folder(generation, section)

    def is_parent() -> bool:
        return bool(section["is_parent"]) and _classify_caller(section) == "consumer"

    make_policy = _load_hook_module(generation, "children")["ChildPolicy"]
    policy = make_policy(os.path.dirname(generation), folder, section["programs"], is_parent)
    policy.install()
    if section["is_parent"] and os.pathsep not in folder:
        policy.set_variable("LD_LIBRARY_PATH", folder, True)  # C code may start the child.
    _set_data_variables(generation, section, policy)
    return policy


def _set_data_variables(generation: str, section: "Record", policy: "Any") -> None:
    """Tells each library where its data is, if the copy that is loaded is ours."""
    folder = private_folder(generation, section)
    for variable in section["variables"]:
        if not (policy and variable["library"]):
            continue
        value = _resolve_variable_value(variable, folder)
        if value is not None and _is_loaded(os.path.join(folder, variable["library"])):
            policy.set_variable(variable["name"], value, variable["prepend"])


def load_group(folder: str, group: "Record", driver: "list[str]") -> "str | None":
    """Opens one loader library, and gives the loader's complaint if there is one."""
    import ctypes

    try:
        ctypes.CDLL(os.path.join(folder, group["loader"]))
    except OSError as error:
        can_wait = group.get("is_needed") and "undefined symbol" in str(error)
        return None if can_wait or str(error).startswith(tuple(driver)) else str(error)
    return None


def _install_find_library_patch(
    generation: str, section: "Record", provide: "Callable[[str], bool]"
) -> None:
    if section["short_names"]:
        answer_with = _load_hook_module(generation, "finding")["register_short_names"]
        answer_with(section["short_names"], lambda: _classify_caller(section), provide)


def _classify_caller(section: "Record") -> str:
    """Says whose code is running: the `consumer`, a `helper`, the `user` or a `stranger`.

    A helper is another package that the consumer has called.
    """
    is_script = section["consumer"] == ANY_SCRIPT or section["consumer"].endswith(".py")
    standard = ("<frozen", os.path.dirname(os.__file__) + os.sep)
    relation = ""
    frame = sys._getframe()  # type: Any
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename
        frame = frame.f_back
        is_installed = "-packages" + os.sep in file
        if package in ("cffi", "ctypes") or package.startswith(("libshim_hook", "_libshim_")):
            continue
        if file.startswith(standard) and not is_installed:
            continue
        if package in section["modules"] or (is_script and not is_installed):
            return "helper" if relation else "consumer"
        if not (relation or is_installed):
            return "user"
        relation = "stranger"
    return "stranger"


def _load_hook_module(generation: str, name: str) -> "Record":
    """Runs one of the generation's other Python files, and returns its names."""
    script = os.path.join(generation, name + ".py")
    scope = {"__name__": "_libshim_" + name}  # type: Record
    with open(script, "rb") as file:
        exec(compile(file.read(), script, "exec"), scope)
    return scope


def is_loaded_directly(group: "Record") -> bool:
    """Says whether the hook opens this group's own loader library.

    A mere dependency comes with its user's, so that nothing is left of a user that fails to load.
    """
    return not (group["is_dependency"] and group["is_needed"])


def _load_groups(
    generation: str, section: "Record", groups: "list[Record]", driver: "list[str]"
) -> "str | None":
    folder = private_folder(generation, section)
    if sys.platform == "win32":
        names = [name for group in groups if _is_shadowed(group) for name in group["names"]]
        answers = [_load_dll(os.path.join(folder, name)) for name in names]
    else:
        # Adding to a family that another package has begun to load would mix two releases.
        groups = [group for group in groups if not any(map(_is_loaded, group["names"]))]
        groups = list(filter(is_loaded_directly, groups))
        answers = [load_group(folder, group, driver) for group in groups]
        if any(answers) and system_has_libraries(folder, section["lacked"], any_version=True):
            return None
    return next((f"a library did not load ({answer})" for answer in answers if answer), None)


def _is_shadowed(group: "Record") -> bool:
    """Windows tries these folders before `PATH`. A DLL that is already loaded beats them all."""
    windows = os.environ.get("SYSTEMROOT", "")
    folders = (sys.base_prefix, os.path.join(windows, "System32"), windows, os.curdir)
    return any(os.path.exists(os.path.join(f, name)) for f in folders for name in group["names"])


def _load_dll(path: str) -> "str | None":
    """What it links comes from its own folder first. Gives Windows' complaint if there is one."""
    if sys.platform == "win32":
        import ctypes

        kernel, name = ctypes.WinDLL("kernel32", use_last_error=True), os.path.basename(path)
        kernel.GetModuleHandleW.restype = kernel.LoadLibraryExW.restype = ctypes.c_void_p
        if not (kernel.GetModuleHandleW(name) or kernel.LoadLibraryExW(path, None, 0x1100)):
            return f"{name}: {ctypes.FormatError(ctypes.get_last_error())}"
    return None


def _describe_old_cxx_runtime(
    generation: str, receipt: "Record", section: "Record"
) -> "str | None":
    """A newer C++ runtime helps only a package that is imported before any other loads one."""
    name, package = "libstdc++.so.6", section["consumer"]
    ours = os.path.join(private_folder(generation, section), name)
    is_asked_for = f"{package}:{name}" in receipt["options"].get("needs", ())
    if is_asked_for and os.path.exists(ours) and not _is_loaded(ours):
        cure = f"import `{package}` before other compiled packages"
        return f"an older `{name}` is already loaded; {cure}"
    return None


def _install_preload_finder(guests: "PreloadFiles") -> None:
    """Just behind libshim's finders, so that a guest's own fix is served first."""
    guests = {module: files for module, files in guests.items() if module not in sys.modules}
    if guests:
        ours = [at for at, finder in enumerate(sys.meta_path) if hasattr(finder, "libshim_root")]
        sys.meta_path.insert(max(ours, default=-1) + 1, _PreloadFinder(guests))


def _is_loaded(name: str) -> bool:
    import ctypes

    try:
        ctypes.CDLL(name, mode=getattr(os, "RTLD_NOLOAD", 0))
    except OSError:
        return False
    return True


def _stop_watching_modules(modules: "list[str]") -> None:
    """A package with two top-level names is served once."""
    for finder in sys.meta_path:
        if hasattr(finder, "libshim_root"):
            vars(finder)["modules"].difference_update(modules)


def _find_module_site(module: str) -> "str | None":
    spec = getattr(sys.modules.get(module), "__spec__", None) or PathFinder.find_spec(module)
    if not spec or module == "__main__" or module.endswith(".py"):  # A script may be anywhere.
        return None
    return os.path.dirname(next(iter(spec.submodule_search_locations or [spec.origin or ""])))


def find_watched_packages(generation: str, receipt: "Record") -> "dict[str, str]":
    """The name of each one's `.dist-info` folder, and where that is."""
    watched, found = tuple(receipt["watched"]), {}
    for site in (resolve_recorded_path(generation, site) for site in receipt["sites"]):
        for name in os.listdir(site) if os.path.isdir(site) else ():
            if name.endswith(".dist-info") and name.lower().startswith(watched):
                found[name] = site
    return found


def _find_conflicting_files(
    newcomers: "dict[str, str]", folder: str, section: "Record"
) -> "dict[str, list[str]]":
    """By group: the other files that newly installed packages bring under its names."""
    groups = {link["path"]: link["group"] for link in section["links"]}
    contested = {}  # type: dict[str, list[str]]
    for name, site in newcomers.items():
        record = os.path.join(site, name, "RECORD")
        if os.path.isfile(record):
            with open(record, encoding="utf-8", errors="replace") as lines:
                files = [line.partition(",")[0] for line in lines]
            for file in files:
                base = os.path.basename(file)
                theirs, ours = os.path.join(site, file), os.path.join(folder, base)
                if base in groups and not _is_same_file(theirs, ours):
                    contested.setdefault(groups[base], []).append(theirs)
    return contested


def _is_same_file(one: str, other: str) -> bool:
    """Before Python 3.8, `realpath` on Windows neither follows links nor restores case."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def _describe_file_damage(path: str, size: int) -> "str | None":
    """An upgrade in place is fine, but a library that was cut short kills whoever loads it."""
    try:
        now = os.stat(path).st_size
        if now >= size:
            return None
        with open(path, "rb") as file:
            header = file.read(64)
        sections, entry_size, count = struct.unpack("<40xQ10xHH2x", header)
        if header.startswith(b"\x7fELF") and 0 < sections + entry_size * count <= now:
            return None
    except PermissionError:
        return "closed to this account"
    except (OSError, struct.error):
        pass
    return "gone or damaged"


def _prepend_to_variable(name: str, folder: str) -> None:
    entries = os.environ.get(name, os.defpath if name == "PATH" else "").split(os.pathsep)
    if os.pathsep not in folder and entries[0] != folder:
        os.environ[name] = os.pathsep.join([folder, *entries] if any(entries) else [folder])


def _add_flag(name: str, flag: str, value: str) -> None:
    flags, value = os.environ.get(name, "").strip(), _encode_for_getenv(value)
    if any(character.isspace() or character in "'\"" for character in value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if f"{flag}=" not in flags and flags[:2] in ("", "--"):  # It may name a file of flags.
        os.environ[name] = f"{flags} {flag}={value}".strip()


def _encode_for_getenv(path: str) -> str:
    """On Windows `getenv` gives a path in the code page, and its reader takes that for UTF-8."""
    if sys.platform == "win32" and max(path) > "~":
        import ctypes

        short = ctypes.create_unicode_buffer(1 << 15)
        ctypes.WinDLL("kernel32").GetShortPathNameW(path, short, len(short))
        try:  # A volume may keep no short names.
            return (short.value or path).encode("utf-8").decode("mbcs")
        except UnicodeError:
            pass
    return path


def _quote_for_shell(path: str) -> str:
    import shlex

    return f'"{path}"' if os.name == "nt" else shlex.quote(path)
