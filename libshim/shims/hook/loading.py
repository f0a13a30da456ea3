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

    Record = dict[str, Any]  # The receipt, or a part of it.
    PreloadFiles = dict[str, list[str]]  # By import: the files to open for it.

ANY_SCRIPT = "__main__"
ANY_EXTENSION = "__extension__"
CXX_RUNTIME = "libstdc++.so.6"
_SEARCH_OWN_AND_DEFAULT_FOLDERS = 0x1100  # For `LoadLibraryExW`.


# Serving an import.


def serve(generation: str, module: str) -> None:
    """Give a module that is about to be imported its libraries, and warn if its fix is stale."""
    receipt = read_receipt(generation)
    for section in receipt["sections"]:
        if module not in section["modules"]:
            continue
        if module == ANY_EXTENSION:
            _load_cxx_runtime(generation, receipt, section)
            continue
        _stop_watching_modules(section["modules"])
        site = _find_module_site(module)
        if site and not _is_same_file(site, resolve_recorded_path(generation, section["site"])):
            return  # Another copy of the package, such as a venv's own.
        problem, groups, preload_files = check_section(generation, receipt, section)
        if groups is not None and module == ANY_SCRIPT and sys.platform != "win32":
            _set_up_deferred_loading(generation, receipt, section, groups)
        elif groups is not None:
            problem = _load_groups(generation, section, groups, receipt["driver"]) or problem
            set_variables(generation, section)
            _set_child_policy(generation, section)
            _install_preload_finder(preload_files)
            _install_find_library_patch(generation, section, _is_loaded)
            if not problem:
                _warn_of_old_cxx_runtime(generation, receipt, section)
        _warn_needs_fix(problem)


def _load_cxx_runtime(generation: str, receipt: "Record", section: "Record") -> None:
    """Load a section's C++ runtime, before another package maps the system's older one for good."""
    problem, groups, _ = check_section(generation, receipt, section)
    for group in groups if groups and not problem else ():
        if CXX_RUNTIME in group["names"] and not _is_loaded(CXX_RUNTIME):
            load_group(private_folder(generation, section), group, receipt["driver"])


def _stop_watching_modules(modules: "list[str]") -> None:
    """Take these names from libshim's finders, so that a package with two is served once."""
    for finder in sys.meta_path:
        if hasattr(finder, "libshim_root"):
            vars(finder)["modules"].difference_update(modules)


def _find_module_site(module: str) -> "str | None":
    """Return the folder that a module is imported from. None for a script: it may be anywhere."""
    spec = getattr(sys.modules.get(module), "__spec__", None) or PathFinder.find_spec(module)
    if not spec or module == ANY_SCRIPT or module.endswith(".py"):
        return None
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return os.path.dirname(next(iter(locations)))


def _set_up_deferred_loading(
    generation: str, receipt: "Record", section: "Record", groups: "list[Record]"
) -> None:
    """Have the libraries of code that has no name loaded only once it asks for one."""
    policy = _set_child_policy(generation, section)

    def load() -> None:
        _warn_needs_fix(_load_groups(generation, section, groups, receipt["driver"]))
        _set_data_variables(generation, section, policy)

    def provide(name: str) -> bool:
        load_once()
        return _is_loaded(name)

    set_variables(generation, section)
    names = _list_names(groups)
    for name in names:  # cffi asks `find_library` for a whole name that it could not open.
        section["short_names"][name] = {"library": name, "is_fallback": False}
    defer_loading = _load_hook_module(generation, "deferring")["defer_loading"]
    load_once = defer_loading(load, [*names, *section["forwarders"]])
    _install_find_library_patch(generation, section, provide)


# The generation's files.


def read_receipt(generation: str) -> "Record":
    with open(os.path.join(generation, "receipt.json"), encoding="ascii") as file:
        return dict(json.load(file))


def resolve_recorded_path(generation: str, recorded: str) -> str:
    """Return a receipt's path in full.

    Paths inside the environment are recorded from the shim's root, so that it can be moved.
    """
    if os.name != "nt":
        recorded = os.fsdecode(recorded.encode("utf-8", "surrogateescape"))
    return os.path.normpath(os.path.join(os.path.dirname(generation), recorded))


def private_folder(generation: str, section: "Record") -> str:
    return os.path.join(generation, "for", section["folder"])


def _load_hook_module(generation: str, name: str) -> "Record":
    """Run one of the generation's other Python files, and return its names."""
    script = os.path.join(generation, name + ".py")
    scope = {"__name__": "_libshim_" + name}  # type: Record
    with open(script, "rb") as file:
        exec(compile(file.read(), script, "exec"), scope)
    return scope


def _is_same_file(one: str, other: str) -> bool:
    """Say whether two paths lead to one file."""
    try:  # Before Python 3.8, `realpath` on Windows neither follows links nor restores case.
        return os.path.samefile(one, other)
    except OSError:
        return False


# What has changed since the fix.


def check_section(
    generation: str, receipt: "Record", section: "Record"
) -> "tuple[str | None, list[Record] | None, PreloadFiles]":
    """Return what has changed since the fix, the groups that are still safe, and files to preload.

    The groups are None if nothing is safe. The files are for packages that need their own copies.
    """
    folder = private_folder(generation, section)
    installed = find_watched_packages(generation, receipt)
    problem = describe_replaced_consumer(generation, section)
    if problem:
        evidence = [resolve_recorded_path(generation, file) for file in section["evidence"]]
        if not evidence:  # Nothing tells what the new build needs.
            return problem, None, {}
        if fingerprint_files(evidence) != section["fingerprint"]:
            return f"{section['title']} was replaced by a build with other needs", None, {}
    if section["defers_to_system"] and system_has_libraries(folder, section["lacked"]):
        return None, None, {}
    if needs_newer_glibc(section):
        if system_has_libraries(folder, section["lacked"], any_version=True):
            return None, None, {}
        return f"the fix for {section['title']} was made on a newer system", None, {}

    preload_files = {}
    for package in section["guests"]:
        if package["distribution"] in installed:
            files = [resolve_recorded_path(generation, file) for file in package["files"]]
            preload_files[package["module"]] = files
    unsafe = set()
    if sorted(installed) != receipt["installed"]:
        problem = "this environment's GPU packages have changed"
        unsafe = _resolve_new_conflicts(folder, receipt, section, installed, preload_files)
    for link in (*section["links"], *section["data"]):
        damage = _describe_file_damage(os.path.join(folder, link["path"]), link["size"])
        if damage:
            problem = f"the file behind `{os.path.basename(link['path'])}` is {damage}"
            unsafe.add(link["group"])
    safe_groups = []
    for group in section["groups"]:  # Each comes after those that it needs.
        if group["id"] in unsafe or unsafe.intersection(group["after"]):
            unsafe.add(group["id"])
        else:
            safe_groups.append(group)
    return problem, safe_groups, preload_files


def find_watched_packages(generation: str, receipt: "Record") -> "dict[str, str]":
    """Return the site of each installed package that a receipt watches, by its `.dist-info`."""
    prefixes = tuple(receipt["watched"])
    found = {}
    for recorded in receipt["sites"]:
        site = resolve_recorded_path(generation, recorded)
        if os.path.isdir(site):
            for name in os.listdir(site):
                if name.endswith(".dist-info") and name.lower().startswith(prefixes):
                    found[name] = site
    return found


def describe_replaced_consumer(generation: str, section: "Record") -> "str | None":
    """Return the problem if the consumer is not the build that was fixed, or else None."""
    site = resolve_recorded_path(generation, section["site"])
    metadata = os.path.join(site, section["distribution"] or "")
    problem = f"{section['title']} has been replaced or removed"
    try:
        for file, size in section["binaries"].items():
            if os.path.getsize(resolve_recorded_path(generation, file)) != size:
                return problem
    except OSError:
        return problem
    return None if os.path.exists(metadata) else problem


def fingerprint_files(files: "list[str]") -> str:
    """Return one checksum for the contents of those of these files that exist."""
    import hashlib

    digest = hashlib.sha256()
    for path in filter(os.path.isfile, files):
        with open(path, "rb") as file:
            digest.update(file.read())
    return digest.hexdigest()


def _resolve_new_conflicts(
    folder: str,
    receipt: "Record",
    section: "Record",
    installed: "dict[str, str]",
    preload_files: "PreloadFiles",
) -> "set[str]":
    """Return the groups that are unsafe beside the packages installed since the fix.

    Where a new package's copy can be loaded beside ours, add it to `preload_files` instead.
    """
    added = {name: site for name, site in installed.items() if name not in receipt["installed"]}
    harmless = (*receipt["wheels"], section["consumer"])
    rivals = [name for name in added if not name.startswith(harmless)]
    if not rivals:
        return set()
    conflicts = _find_conflicting_files(added, folder, section)
    modules = [receipt["linkers"].get(name.partition("-")[0] + "-") for name in rivals]
    unsafe = set()
    for group in section["groups"]:
        files = conflicts.get(group["id"], ())
        if len(files) == 1 and group["can_repeat"] and all(modules):
            for module in modules:
                preload_files.setdefault(module, []).extend(files)
        elif files:
            unsafe.add(group["id"])
    return unsafe


def _find_conflicting_files(
    packages: "dict[str, str]", folder: str, section: "Record"
) -> "dict[str, list[str]]":
    """Return, by group, the other files that these packages bring under its names."""
    groups = {link["path"]: link["group"] for link in section["links"]}
    conflicts = {}  # type: dict[str, list[str]]
    for dist_info, site in packages.items():
        record = os.path.join(site, dist_info, "RECORD")
        if not os.path.isfile(record):
            continue
        with open(record, encoding="utf-8", errors="replace") as lines:
            files = [os.path.join(site, line.partition(",")[0]) for line in lines]
        for file in files:
            name = os.path.basename(file)
            if name in groups and not _is_same_file(file, os.path.join(folder, name)):
                conflicts.setdefault(groups[name], []).append(file)
    return conflicts


def _describe_file_damage(path: str, recorded_size: int) -> "str | None":
    """Return what is wrong with a linked file, or None.

    An upgrade in place is fine, but a library that was cut short kills whoever loads it.
    """
    try:
        size = os.stat(path).st_size
        if size >= recorded_size:
            return None
        with open(path, "rb") as file:
            header = file.read(64)
        table_offset, entry_size, count = struct.unpack("<40xQ10xHH2x", header)  # Of the sections.
        if header.startswith(b"\x7fELF") and 0 < table_offset + entry_size * count <= size:
            return None
    except PermissionError:
        return "closed to this account"
    except (OSError, struct.error):
        pass
    return "gone or damaged"


# What this machine has.


def needs_newer_glibc(section: "Record") -> bool:
    """Say whether this machine's glibc is too old for any of a section's files."""
    if not section["glibc"] or sys.platform == "win32":
        return False
    text = (os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2]
    version = [int(number) for number in text.split(".")[:2]]
    return version < list(section["glibc"][:2])


def system_has_libraries(folder: str, names: "list[str]", any_version: bool = False) -> bool:
    """Say whether ld.so.cache leads to a library for each of these links. None is loaded."""
    try:
        with open("/etc/ld.so.cache", "rb", buffering=0) as file:
            cache = file.read()
    except OSError:
        return False
    for name in names:
        text = b"/" + os.fsencode(name)
        is_prefix = name.endswith(".so.") or (any_version and name.endswith(".so"))
        if not is_prefix:
            text += b"\0"
        link = os.path.join(folder, name)
        wanted = _read_architecture(link) or _read_architecture("/proc/self/exe")
        if not any(_read_architecture(path) == wanted for path in _find_cache_paths(cache, text)):
            return False
    return bool(names)


def _find_cache_paths(cache: bytes, text: bytes) -> "list[bytes]":
    """Return the paths in ld.so.cache that contain a text."""
    paths = []
    position = cache.find(text)
    while position >= 0:
        start = cache.rfind(b"\0", 0, position) + 1
        paths.append(cache[start : cache.find(b"\0", position)])
        position = cache.find(text, position + 1)
    return paths


def _read_architecture(path: "str | bytes") -> bytes:
    """Return an ELF file's word size and machine, or nothing if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(20)
    except OSError:
        return b""
    return header[4:5] + header[18:20]


# Loading the libraries.


def _load_groups(
    generation: str, section: "Record", groups: "list[Record]", driver: "list[str]"
) -> "str | None":
    """Load the groups that have to be in place before the import. Return the first problem."""
    folder = private_folder(generation, section)
    if sys.platform == "win32":
        names = _list_names(list(filter(_is_shadowed, groups)))
        errors = [_load_dll(os.path.join(folder, name)) for name in names]
    else:
        # Adding to a family that another package has begun to load would mix two releases.
        groups = [group for group in groups if not any(map(_is_loaded, group["names"]))]
        groups = list(filter(is_loaded_directly, groups))
        errors = [load_group(folder, group, driver) for group in groups]
        if any(errors) and system_has_libraries(folder, section["lacked"], any_version=True):
            return None
    for error in errors:
        if error:
            return f"a library did not load ({error})"
    return None


def _list_names(groups: "list[Record]") -> "list[str]":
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


def load_group(folder: str, group: "Record", driver: "list[str]") -> "str | None":
    """Open one loader library, and return the loader's error if it is one that matters."""
    import ctypes

    try:
        ctypes.CDLL(os.path.join(folder, group["loader"]))
    except OSError as error:
        later_group_may_define_it = group["is_needed"] and "undefined symbol" in str(error)
        if not (later_group_may_define_it or str(error).startswith(tuple(driver))):
            return str(error)
    return None


def _is_loaded(name: str) -> bool:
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
        is_loaded = kernel.GetModuleHandleW(name)
        if not (is_loaded or kernel.LoadLibraryExW(path, None, _SEARCH_OWN_AND_DEFAULT_FOLDERS)):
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
                    self.ctypes.CDLL(file, mode=self.ctypes.RTLD_GLOBAL)
                except OSError:  # The package will say so itself, if it misses the file.
                    pass


def _install_preload_finder(preload_files: "PreloadFiles") -> None:
    """Add a `_PreloadFinder` just behind libshim's finders, so a package's own fix comes first."""
    waiting = {name: files for name, files in preload_files.items() if name not in sys.modules}
    if waiting:
        position = 0
        for index, finder in enumerate(sys.meta_path):
            if hasattr(finder, "libshim_root"):
                position = index + 1
        sys.meta_path.insert(position, _PreloadFinder(waiting))


# Environment variables.


def set_variables(generation: str, section: "Record") -> None:
    """Set the variables that children inherit too, never in place of the user's own values."""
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


# Child programs and `find_library`, which depend on who is calling.


def _set_child_policy(generation: str, section: "Record") -> "Any":
    """Keep a section's data variables from child programs, and give its links to some.

    Return the `ChildPolicy` that does so, or None if the section needs none.
    """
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
        policy.set_variable("LD_LIBRARY_PATH", folder, prepend=True)  # C code may start the child.
    _set_data_variables(generation, section, policy)
    return policy


def _set_data_variables(generation: str, section: "Record", policy: "Any") -> None:
    """Tell each library where its data is, if the copy that is loaded is ours."""
    folder = private_folder(generation, section)
    for variable in section["variables"]:
        if policy and variable["library"]:
            value = _resolve_variable_value(variable, folder)
            if value is not None and _is_loaded(os.path.join(folder, variable["library"])):
                policy.set_variable(variable["name"], value, variable["prepend"])


def _install_find_library_patch(
    generation: str, section: "Record", provide: "Callable[[str], bool]"
) -> None:
    """Have `ctypes.util.find_library` answer a section's short names, if it has any."""
    if section["short_names"]:
        register = _load_hook_module(generation, "finding")["register_short_names"]
        register(section["short_names"], lambda: _classify_caller(section), provide)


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


# Warnings.


def _warn_needs_fix(problem: "str | None") -> None:
    """Print a problem, if there is one, with the command that repairs it."""
    if problem:
        import shlex

        prefix = f'"{sys.prefix}"' if os.name == "nt" else shlex.quote(sys.prefix)
        _print_warning(f"{problem}; run `libshim fix {prefix}`")


def _warn_of_old_cxx_runtime(generation: str, receipt: "Record", section: "Record") -> None:
    """Warn if a newer C++ runtime came too late, since another package has loaded one first."""
    name = CXX_RUNTIME
    package = section["consumer"]
    ours = os.path.join(private_folder(generation, section), name)
    is_asked_for = f"{package}:{name}" in receipt["options"].get("needs", ())
    if is_asked_for and os.path.exists(ours) and not _is_loaded(ours):
        hint = f"import `{package}` before other compiled packages"
        _print_warning(f"an older `{name}` is already loaded; {hint}")


def _print_warning(message: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"libshim: {message}.\n")
