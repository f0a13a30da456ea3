"""Chooses the modules to import, to learn from a package itself what it lacks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from libshim.model.names import library_base_name
from libshim.needs.loading_source import LoadingSource
from libshim.needs.package_profile import NO_PROFILE, PackageProfile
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
    profile: PackageProfile = NO_PROFILE
    named_libraries: tuple[str, ...] = ()  # The base names of those that reading has judged.

    @property
    def is_wrapper_of_unnamed_libraries(self) -> bool:
        """Whether the package is there to call libraries, and its source names none."""
        return bool(self.profile.wrappers) and not self.named_libraries


def plan_imports(
    source: LoadingSource, broken_modules: Sequence[Path], other_broken_binaries: Sequence[Path]
) -> ImportPlan | None:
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
    for file in (*source.list_files_to_import(), *broken_modules):
        module = package.module_name(file)
        if is_importable(module):
            top_modules.append(package.top_module_of(file))
            if not package.is_top_module(file):
                submodules.append(module)
    for file in other_broken_binaries:  # The package that it lies in may load it.
        is_in_namespace = package.is_top_module(file) and package.contains(file)
        if not is_in_namespace:
            top_modules.append(package.top_module_of(file))
    if not top_modules:
        return None
    named_libraries: set[str] = set()
    for call in source.calls:
        named_libraries.update(map(library_base_name, call.names))
    return ImportPlan(
        top_modules=tuple(dict.fromkeys(top_modules)),
        submodules=tuple(dict.fromkeys(submodules))[:_MAX_SUBMODULES],
        profile=source.profile,
        named_libraries=tuple(sorted(named_libraries)),
    )
