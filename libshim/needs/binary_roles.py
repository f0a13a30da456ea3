"""Tells how much a package depends on each of its binaries that do not load.

A binary is *required* if the package is certain to be of no use without it, an *extra* if ordinary
work does without it, and otherwise *offered*.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.loader.target_loader import Loader
from libshim.model.names import is_namesake, is_within
from libshim.model.need import Consumer
from libshim.model.package_parts import Extra
from libshim.needs.drawing import DRAWING_IN_A_WINDOW
from libshim.needs.imports import ModuleImports, always_imports, find_module_imports
from libshim.needs.loading_source import LoadingSource
from libshim.needs.packages import PythonPackage

_GPU_BACK_ENDS = "GPU back ends"


@dataclass(frozen=True)
class BinaryRoles:
    """The judgement of one package's broken binaries."""

    source: LoadingSource
    lacked: Mapping[Path, Collection[str]]  # By binary: the names that fail to load.

    @cached_property
    def required(self) -> set[Path]:
        """The binaries that the package is certain to need."""
        if self._package.is_standard:
            return set()
        certain = set(filter(self.is_loaded_by_top_module, self.lacked))
        return certain | self._find_main_modules() | self._find_main_libraries()

    def is_loaded_by_top_module(self, binary: Path) -> bool:
        """Say whether the package's first module is a binary, or loads it whatever happens."""
        package = self._package
        if binary in package.modules:
            if package.is_top_module(binary):
                return True
            if package.module_name(binary) in self._imports.certain:
                return True
        for call in self.source.calls:
            is_for_binary = binary.name.lower() in call.path_file_names
            if is_for_binary and call.is_certain and package.is_top_module(call.file):
                return True
        return False

    def describe_extra(self, binary: Path) -> str:
        """Return what a binary serves if it is an extra, or else nothing."""
        knowledge = self.source.loader.knowledge
        lacked = self.lacked[binary]
        if binary in self._package.modules:  # A module links Python's library for its own sake.
            lacked = [name for name in lacked if not name.startswith("libpython")]
        if feature := describe_special_libraries(lacked, knowledge):
            return feature
        if feature := knowledge.parts.describe_plugin(binary):
            return feature
        if self._is_an_alternative(binary):
            return f"`{self._package.module_name(binary)}`"
        return ""

    @property
    def _package(self) -> PythonPackage:
        return self.source.package

    @cached_property
    def _broken_modules(self) -> list[Path]:
        return [module for module in self._package.modules if module in self.lacked]

    @cached_property
    def _imports(self) -> ModuleImports:
        names = set(map(self._package.module_name, self._broken_modules))
        return find_module_imports(self._package, names, self.source.loader.target.platform.system)

    def _is_an_alternative(self, binary: Path) -> bool:
        """Say whether a module is imported only inside `try`, in a package whose others load."""
        name = self._package.module_name(binary)
        has_working_module = len(self._broken_modules) < len(self._package.modules)
        if binary not in self._broken_modules or not has_working_module:
            return False
        return name in self._imports.guarded - self._imports.unguarded

    def _find_main_modules(self) -> set[Path]:
        """Return the modules that are there for users to import, and that fail as most others do.

        A name that most of a package's modules lack is no plugin's. If that singles out none and
        no module loads, all count. How the package copes without a module that it imports itself,
        only a run can tell.
        """
        counts: Counter[str] = Counter()
        for module in self._broken_modules:
            counts.update(self.lacked[module])
        total = len(self._package.modules)
        lacked_by_most = {name for name, count in counts.items() if 2 * count > total}
        main = [each for each in self._broken_modules if lacked_by_most >= set(self.lacked[each])]
        if not main and len(self._broken_modules) == total:
            main = self._broken_modules
        return set(filter(self._is_left_to_users, main))

    def _is_left_to_users(self, module: Path) -> bool:
        """Say whether a module has a public name, and the package never imports it itself."""
        name = self._package.module_name(module)
        if any(part.startswith("_") for part in name.split(".")[1:]):
            return False
        return name not in self._imports.guarded | self._imports.unguarded

    def _find_main_libraries(self) -> set[Path]:
        """Return the libraries that a package with no compiled module is named after.

        They do not count if it has a way to go on after a load has failed.
        """
        calls = self.source.calls
        if self._package.modules or not calls or any(call.is_guarded for call in calls):
            return set()
        libraries = self.lacked.keys() - self._package.executables
        return {file for file in libraries if is_namesake(self._package.name, file.name)}


def describe_special_libraries(names: Collection[str], knowledge: Knowledge) -> str:
    """Return what these libraries serve if one is never fetched unasked, or else nothing."""
    if any(knowledge.family_of(name).kind in ("toolkit", "driver") for name in names):
        return _GPU_BACK_ENDS
    return knowledge.parts.describe_libraries(names)


def want_features_in_use(
    consumer: Consumer, loader: Loader, packages: Collection[PythonPackage]
) -> Consumer:
    """Return a consumer whose extras are offered if this shell or a package shows their use."""
    lacking = {entry.serves for entry in consumer.entries if entry.lacks}
    features = set()
    for extra in loader.knowledge.parts.plugin:
        if extra.serves in lacking and _is_in_use(extra, loader, packages):
            features.add(extra.serves)
    entries = []
    for entry in consumer.entries:
        if entry.lacks and entry.serves in features:
            entry = replace(entry, is_offered=True)
        entries.append(entry)
    needs = []
    for need in consumer.needs:
        if need.serves == DRAWING_IN_A_WINDOW and loader.variables.get("DISPLAY"):
            need = replace(need, is_offered=True)
        needs.append(need)
    return replace(consumer, entries=tuple(entries), needs=tuple(needs))


def _is_in_use(extra: Extra, loader: Loader, packages: Collection[PythonPackage]) -> bool:
    if loader.variables.get(extra.offered_if_set):
        return True
    module = extra.offered_if_imported
    return bool(module) and any(always_imports(package, module) for package in packages)


def want_all_of(consumer: Consumer, module: str, knowledge: Knowledge) -> Consumer:
    """Return a consumer of which all is offered that belongs to a module, plugins included."""
    folder = consumer.location.joinpath(*module.split(".")[1:])
    entries = []
    for entry in consumer.entries:
        is_fetched = entry.lacks and not describe_special_libraries(entry.lacks, knowledge)
        if entry.module == module and entry.is_broken:
            entry = replace(entry, required=True)
        elif is_fetched and (module == consumer.name or folder in entry.path.parents):
            entry = replace(entry, is_offered=True)
        entries.append(entry)
    needs = []
    for need in consumer.needs:
        is_in_module = module == consumer.name or is_within(need.module, module)
        if is_in_module and not describe_special_libraries(need.names, knowledge):
            need = replace(need, is_offered=True)
        needs.append(need)
    return replace(consumer, entries=tuple(entries), needs=tuple(needs))
