"""Chooses the modules to import, to learn from a package itself what it lacks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from libshim.needs.loading_source import LoadingSource
from libshim.needs.python_source import is_named_for_another_system

_MAX_SUBMODULES = 50  # For each package. PyOpenGL has over a thousand that use ctypes.
# Importing these would run a program or a build, or is for the package alone to do.
_SKIPPED_NAMES = re.compile(
    r"__main__|conftest|setup|_*tests?(_\w*)?|\w*_tests?|_*(examples?|demos?|samples?|benchmarks?)"
    r"|_*scripts?|_*build(_\w*)?|\w*_build|_*(vendor|vendored|extern)|__pyinstaller|\w*[^\w.].*"
)


@dataclass(frozen=True)
class ImportPlan:
    """The modules of one package that are worth importing."""

    top_modules: tuple[str, ...] = ()  # If one of these fails, the package is of no use.
    submodules: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()  # The top modules that exist to call libraries of the system.


def plan_imports(source: LoadingSource, broken_binaries: Iterable[Path]) -> ImportPlan | None:
    """Return what to import of a package, or None if it loads nothing that could be missing."""
    package = source.package
    if package.is_standard:  # Python is of use without any one of these.
        return None
    system = source.loader.target.platform.system

    def is_importable(module: str) -> bool:
        is_skipped = any(map(_SKIPPED_NAMES.fullmatch, module.split(".")[1:]))
        return not (is_skipped or is_named_for_another_system(module, system))

    top_modules = []
    submodules = []
    for file in (*source.list_files_to_import(), *broken_binaries):
        module = package.module_name(file)
        is_code = file.suffix == ".py" or file in package.modules
        if is_code and not is_importable(module):
            continue
        top_module = package.top_module_of(file)
        if is_code or top_module != module or module == package.name:
            top_modules.append(top_module)
        if is_code and module != top_module:
            submodules.append(module)
    if not top_modules:
        return None
    return ImportPlan(
        top_modules=tuple(dict.fromkeys(top_modules)),
        submodules=tuple(dict.fromkeys(submodules))[:_MAX_SUBMODULES],
        wrappers=tuple(sorted(source.wrappers)),
    )


def is_within(module: str, parent: str) -> bool:
    """Say whether a module is `parent`, or one of its submodules."""
    return f"{module}.".startswith(f"{parent}.")
