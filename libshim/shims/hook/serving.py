"""Runs once, when a package that this generation serves is imported."""

import os
import sys
from importlib.machinery import PathFinder

from libshim.shims.hook.callers import (
    install_find_library_patch,
    set_child_policy,
    set_data_variables,
)
from libshim.shims.hook.forward_driver import (
    FORWARD_FOLDER,
    FORWARD_LOADER,
    node_needs_forward_driver,
)
from libshim.shims.hook.generation_files import (
    ANY_SCRIPT,
    is_same_file,
    load_hook_module,
    private_folder,
    read_receipt,
    resolve_recorded_path,
)
from libshim.shims.hook.loading import (
    install_preload_finder,
    is_loaded,
    list_names,
    load_files,
    load_group,
    load_groups,
    show_system_files,
)
from libshim.shims.hook.staleness import check_section, describe_forward_driver_problem
from libshim.shims.hook.system_libraries import system_has_newer_release
from libshim.shims.hook.variables import offer_helper_programs, set_variables

MYPY = False
if MYPY:
    from libshim.shims.hook.generation_files import Record

ANY_EXTENSION = "__extension__"
CXX_RUNTIME = "libstdc++.so.6"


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
        if site and not is_same_file(site, resolve_recorded_path(generation, section["site"])):
            return  # Another copy of the package, such as a venv's own.
        offer_helper_programs(generation, section)
        _warn_needs_fix(show_system_files(generation, section))
        if section["forward_driver"]:  # First, since any other library may link the driver.
            _serve_forward_driver(generation, section)
        problem, groups, preload_files = check_section(generation, receipt, section)
        if groups is not None and module == ANY_SCRIPT and sys.platform != "win32":
            _set_up_deferred_loading(generation, receipt, section, groups)
        elif groups is not None:
            set_variables(generation, section)  # A library may read them as it is loaded.
            problem = load_groups(generation, section, groups, receipt["driver"]) or problem
            set_child_policy(generation, section)
            install_preload_finder(preload_files)
            install_find_library_patch(generation, section, is_loaded)
            if not problem:
                _warn_of_old_cxx_runtime(generation, receipt, section)
        _warn_needs_fix(problem)


def _serve_forward_driver(generation: str, section: "Record") -> None:
    """Load a section's newer driver library, if this node needs it and it is not too late."""
    forward = section["forward_driver"]
    if not node_needs_forward_driver(forward, os.environ.get("LD_LIBRARY_PATH", "")):
        return
    if describe_forward_driver_problem(generation, section):  # `check_section` reports that.
        return
    folder = private_folder(generation, section)
    library, _, *companions = [os.path.join(folder, link["path"]) for link in forward["links"]]
    if is_loaded(library):  # For another package.
        return
    if is_loaded(os.path.basename(library)):
        hint = f"import `{section['consumer']}` before other packages that use the GPU"
        _print_warning(f"this node's own driver is too old, and is already loaded; {hint}")
        return
    error = load_files([os.path.join(folder, FORWARD_FOLDER, FORWARD_LOADER), *companions])
    _warn_needs_fix(error)


def _load_cxx_runtime(generation: str, receipt: "Record", section: "Record") -> None:
    """Load a section's C++ runtime, before another package maps the system's older one for good."""
    folder = private_folder(generation, section)
    if system_has_newer_release(os.path.join(folder, CXX_RUNTIME)):  # It is another machine.
        return
    _, groups, _ = check_section(generation, receipt, section)
    for group in groups or ():
        if CXX_RUNTIME in group["names"] and not is_loaded(CXX_RUNTIME):
            load_group(folder, group, receipt["driver"])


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
    policy = set_child_policy(generation, section)

    def load() -> None:
        _warn_needs_fix(load_groups(generation, section, groups, receipt["driver"]))
        set_data_variables(generation, section, policy)

    def provide(name: str) -> bool:
        load_once()
        return is_loaded(name)

    set_variables(generation, section)
    names = list_names(groups)
    for name in names:  # cffi asks `find_library` for a whole name that it could not open.
        section["short_names"][name] = {"library": name, "is_fallback": False}
    defer_loading = load_hook_module(generation, "deferring")["defer_loading"]
    load_once = defer_loading(load, [*names, *section["forwarders"]])
    install_find_library_patch(generation, section, provide)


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
    if is_asked_for and os.path.exists(ours) and not is_loaded(ours):
        hint = f"import `{package}` before other compiled packages"
        _print_warning(f"an older `{name}` is already loaded; {hint}")


def _print_warning(message: str) -> None:
    if sys.stderr:
        sys.stderr.write(f"libshim: {message}.\n")
