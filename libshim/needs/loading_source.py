"""What a package's source says of native code: which modules load some, and which libraries."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from libshim.loader.target_loader import Loader
from libshim.model.names import library_base_name, library_stem
from libshim.model.platform import System
from libshim.model.versions import format_version
from libshim.needs.distributions import InstalledDistributions
from libshim.needs.dlopen_calls import DlopenCall, FfiSource, iter_ffi_sources
from libshim.needs.package_profile import PackageProfile, find_add_on
from libshim.needs.packages import PythonPackage

# A package with no binaries is a wrapper if this share of its files use a foreign function
# interface. Django, imageio and Scapy, which each have one feature that does, are well below it.
_WRAPPER_SHARE = 0.1


@dataclass(frozen=True)
class LoadingSource:
    """The files of one package that load native code, each read only if a question needs it."""

    package: PythonPackage
    loader: Loader
    installed: InstalledDistributions

    @cached_property
    def loading_files(self) -> list[FfiSource]:
        """The files that mention a way to load a library, but for the system's and the driver's."""
        return [source for source in self._ffi_sources if self._may_load_a_library(source)]

    @cached_property
    def calls(self) -> list[DlopenCall]:
        """The calls in those files and, in a wrapper, the libraries that it names elsewhere."""
        calls = []
        for source in self.loading_files:
            calls += source.calls
            calls += self._find_calls_for_libpython(source)
        called: set[str] = set()
        for call in calls:
            called.update(map(library_base_name, call.names))
        for source in self._ffi_sources if self.loading_files else ():
            if self.is_wrapper(source.path):
                strays = source.find_stray_names()
                calls += [each for each in strays if library_base_name(each.names[0]) not in called]
        return [call for call in calls if not self._opens_system_library(call)]

    def is_wrapper(self, file: Path) -> bool:
        """Say whether a file's package exists to call libraries that it does not ship."""
        return self.package.top_module_of(file) in self.profile.wrappers

    def is_essential(self, call: DlopenCall) -> bool:
        """Say whether ordinary work with the package may stop without a call's library."""
        if call.file.suffix != ".py":
            return call.is_essential
        return self.profile.may_depend_on(self.package.module_name(call.file), call.names)

    @cached_property
    def profile(self) -> PackageProfile:
        """What kind of package this is."""
        if not self.loading_files:
            return PackageProfile(self.package.name)
        pure = self._list_pure_top_modules()
        top_module_of = self.package.top_module_of
        ffi_counts = Counter(top_module_of(source.path) for source in self._ffi_sources)
        counts = Counter(top_module_of(Path(path)) for path in self.package.sources)
        wrappers = [name for name in pure if ffi_counts[name] >= _WRAPPER_SHARE * counts[name]]
        add_ons = self._list_add_ons_in_use() if pure else []
        return PackageProfile(self.package.name, tuple(pure), tuple(wrappers), tuple(add_ons))

    def is_bundled(self, call: DlopenCall) -> bool:
        """Say whether the package, or its `[binary]` extra, brings a copy of what a call opens.

        Such a package asks the system last.
        """
        prefixes: tuple[str, ...] = ()
        for name in call.names:
            stem = library_stem(name).lower()
            prefixes += (f"{stem}.", f"{stem}-", f"{stem}_")
        return any(name.startswith(prefixes) for name in self._shipped_libraries)

    def list_files_to_import(self) -> list[Path]:
        """Return the files whose import may load a library, the likeliest first.

        In a wrapper, the module that calls the loader is often not the one that defines it.
        """
        files = [source.path for source in self.loading_files]
        essential = {call.file for call in self.calls if self.is_essential(call)}
        essential.update(filter(self.is_wrapper, files))
        if not essential:
            return files
        users = self._find_importers(sorted(essential))
        users += [source.path for source in self._ffi_sources if self.is_wrapper(source.path)]
        users.sort(key=lambda file: len(file.parts) - (file.name == "__init__.py"))
        return list(dict.fromkeys([*files, *users]))

    def _find_calls_for_libpython(self, source: FfiSource) -> list[DlopenCall]:
        """Return a call for Python's own library, if a file asks `sysconfig` for its name."""
        python = self.loader.target.interpreter
        if not python or source.system != "linux" or b"INSTSONAME" not in source.text:
            return []
        version = format_version(python.version[:2])
        return [DlopenCall((f"libpython{version}.so.1.0",), source.path)]

    def _list_add_ons_in_use(self) -> list[str]:
        """Return the add-ons that load libraries, and that another installed package imports."""
        package = self.package
        add_ons = {find_add_on(package.module_name(source.path)) for source in self.loading_files}
        in_use = []
        for add_on in sorted(add_ons - {""}):
            if self.installed.is_imported_by_another(package.location, add_on):
                in_use.append(add_on)
        return in_use

    def _list_pure_top_modules(self) -> list[str]:
        """Return the top modules that load libraries and ship none. A namespace has several."""
        top_module_of = self.package.top_module_of
        loading = {top_module_of(source.path) for source in self.loading_files}
        if self.package.name in loading and self._shipped_libraries:
            return []
        for name, file in self.package.libraries.items():
            if self._is_for_this_system(name):
                loading.discard(top_module_of(file))
        return sorted(loading)

    @cached_property
    def _ffi_sources(self) -> list[FfiSource]:
        return list(iter_ffi_sources(self.package, self.loader.target.platform.system))

    @cached_property
    def _shipped_libraries(self) -> list[str]:
        """The names of the binaries for this system that the package and its companions bring."""
        companions = self.installed.find_companion_libraries(self.package.location)
        return list(filter(self._is_for_this_system, (*self.package.libraries, *companions)))

    def _is_for_this_system(self, name: str) -> bool:
        is_for_windows = name.endswith((".dll", ".pyd"))
        return is_for_windows == (self.loader.target.platform.system == "windows")

    def _may_load_a_library(self, source: FfiSource) -> bool:
        """Say whether a file mentions a loader, and may open more than every machine has."""
        if not source.calls:
            return source.mentions_a_loader and not source.has_calls_for_other_systems
        if source.opens_only_itself:
            return False
        return not all(map(self._opens_system_library, source.calls))

    def _opens_system_library(self, call: DlopenCall) -> bool:
        """Say whether any of a call's names is the driver's, or any operating system's own."""
        knowledge = self.loader.knowledge
        for system in get_args(System):
            is_foreign = [knowledge.is_other_systems_library(name, system) for name in call.names]
            if is_foreign and all(is_foreign):
                return True
        if any(knowledge.family_of(name).kind in ("system", "driver") for name in call.names):
            return True
        return any(map(self.loader.search.is_built_in, call.names))

    def _find_importers(self, files: Sequence[Path]) -> list[Path]:
        """Return the package's files with an `import` line that names one of these files."""
        names = {self.package.module_name(file).rpartition(".")[2] for file in files}
        names.discard(self.package.name)
        if not names:
            return []
        any_name = "|".join(map(re.escape, sorted(names)))
        import_line = re.compile(rf"(?m)^(from|import) .*\b({any_name})\b".encode())
        importers = []
        for path in map(Path, self.package.sources):
            with suppress(OSError):
                if import_line.search(path.read_bytes()):
                    importers.append(path)
        return importers
