"""What follows from a package's import: needs from its failures, and predictions overruled."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from libshim.binaries.record import CXX_RUNTIME_DLL
from libshim.knowledge import Knowledge
from libshim.model.names import is_within, library_base_name, spelling_preference
from libshim.model.need import Consumer, ConsumerBinary, Need
from libshim.needs.binary_roles import describe_special_libraries
from libshim.needs.import_plan import ImportPlan
from libshim.needs.import_record import FailedImport, ImportRecord
from libshim.needs.observed import MissedLibrary
from libshim.needs.packages import PythonPackage

# `find_library` was given a whole file name, or another system's.
_MISSPELT_NAME = re.compile(r"^liblib|\.(so|dll|dylib)\b.*\.so$")
_MIN_PREFIX_LENGTH = 4  # Many names begin with `c` or `z` by chance.


@dataclass(frozen=True)
class ImportedPackage:
    """A package that only a run can judge, and what its last import showed, if that still holds."""

    package: PythonPackage
    plan: ImportPlan
    record: ImportRecord | None

    @property
    def main_failure(self) -> FailedImport | None:
        """The failure of a top module, if there was one."""
        return self.record.find_failure(self.plan.top_modules) if self.record else None

    @property
    def is_known_to_import(self) -> bool:
        return bool(self.record) and not self.main_failure

    def list_needs(self, knowledge: Knowledge) -> list[Need]:
        """Return a need for each library that an import failed for, or looked for in vain."""
        if not self.record:
            return []
        needs = []
        for failure in self.record.failures:
            needs += self._list_needs_of_failure(failure, knowledge)
        for misses in self._group_probes(self.record, knowledge):
            needs.append(self._weigh_need(_build_need_for_any(misses), misses[0].step, knowledge))
        return needs

    def list_essential_modules(self, knowledge: Knowledge) -> list[str]:
        """Return the modules that failed for want of a required library."""
        modules = []
        for failure in self.record.failures if self.record else ():
            needs = self._list_needs_of_failure(failure, knowledge)
            if any(need.required for need in needs) and is_within(failure.step, self.package.name):
                modules.append(failure.step)
        return modules

    def _list_needs_of_failure(self, failure: FailedImport, knowledge: Knowledge) -> list[Need]:
        """Return what a failed import lacked.

        A library is required if the error names it, and the package cannot do without that module.
        """
        is_main = any(is_within(module, failure.step) for module in self.plan.top_modules)
        needs = _list_blamed_helpers(failure) if is_main else []
        for need in _list_missed_needs(failure):
            need = self._weigh_need(need, failure.step, knowledge)
            is_special = describe_special_libraries(need.names, knowledge)
            if is_main:
                needs.append(
                    replace(need, required=bool(failure.blamed), is_offered=not is_special)
                )
            elif need.owner == self.package.name and need.name in self.package.libraries:
                needs.append(replace(need, is_offered=not is_special))  # It ships it, out of reach.
            elif need.owner == self.package.name:
                is_required = need.is_offered and self.plan.profile.is_named_after(need.names)
                needs.append(replace(need, required=is_required and bool(failure.blamed)))
        return needs

    def _group_probes(
        self, record: ImportRecord, knowledge: Knowledge
    ) -> list[list[MissedLibrary]]:
        """Return, for each library, the names that the package tried and then went on without.

        It may well raise an error at the first call instead. What its source names is left out,
        since reading knows which other library would do. So is a longer spelling of one that it
        has loaded, such as `MagickWandHDRI`.
        """
        judged = {*self.plan.named_libraries, *knowledge.parts.other_systems_libraries}
        loaded = record.list_loaded_libraries()
        judged.update(loaded)
        prefixes = tuple(name for name in loaded if len(name) >= _MIN_PREFIX_LENGTH)
        groups: dict[str, list[MissedLibrary]] = {}
        for miss in record.tolerated:
            library = library_base_name(miss.name)
            is_own = miss.owner == self.package.name and not (miss.linked_by or miss.in_child)
            is_settled = library in judged or library.startswith(prefixes)
            if is_own and not (is_settled or _is_misspelt(miss)):
                groups.setdefault(library, []).append(miss)
        return list(groups.values())

    def _weigh_need(self, need: Need, module: str, knowledge: Knowledge) -> Need:
        """Return a module's need as offered, if the package is there to use it, or as an extra.

        What the package looks for at every import, as Dr.Jit does LLVM, is taken to be for use.
        """
        feature = describe_special_libraries(need.names, knowledge)
        is_used = module in self.plan.top_modules
        is_used |= self.plan.profile.may_depend_on(module, need.names)
        return replace(
            need,
            required=False,
            is_offered=is_used and not feature,
            is_vital=self.plan.profile.is_made_for(need.names),
            serves=feature or f"`{module}`",
            module=module,
        )


def _list_blamed_helpers(failure: FailedImport) -> list[Need]:
    """Return one need for the programs that a failed import complains of, or for its first file."""
    programs = [miss for miss in failure.blamed if miss.is_program]
    if not programs:
        return [miss.as_need() for miss in failure.blamed if miss.is_file][:1]
    alternatives = tuple(miss.name for miss in programs[1:])
    return [replace(programs[0].as_need(), alternatives=alternatives)]


def _list_missed_needs(failure: FailedImport) -> list[Need]:
    """Return the libraries that a failed import lacked: those that its error names, or else all.

    An import stops at the first library that it cannot do without. So the names that one error
    gives are alternatives, unless one binary links them all.
    """
    if failure.lacks_python_module and not failure.blamed:
        return []
    misses = [miss for miss in failure.blamed or failure.unblamed if not _is_misspelt(miss)]
    misses = [miss for miss in misses if miss.is_library]
    linked = [miss for miss in misses if miss.linked_by]
    if linked:
        needs = []
        for miss in linked:
            if miss.linked_by == linked[0].linked_by:
                needs += [each.as_need() for each in miss.expand_predicted()]
        return needs

    groups: dict[str, list[MissedLibrary]] = {}
    for miss in misses:
        key = miss.owner if failure.blamed else library_base_name(miss.name)
        groups.setdefault(key, []).append(miss)
    return list(map(_build_need_for_any, groups.values()))


def _is_misspelt(miss: MissedLibrary) -> bool:
    return miss.by_find_library and bool(_MISSPELT_NAME.search(miss.name))


def _build_need_for_any(misses: Sequence[MissedLibrary]) -> Need:
    """Return one need that any of these names will meet. One with a version is the best."""
    best, *others = sorted(misses, key=lambda miss: spelling_preference(miss.name), reverse=True)
    alternatives = dict.fromkeys(miss.name for miss in others if miss.name != best.name)
    return replace(
        best.as_need(),
        alternatives=tuple(alternatives),
        uses_find_library=any(miss.by_find_library for miss in misses),
    )


@dataclass(frozen=True)
class SuccessfulImport:
    """An import of a package's top modules that worked, which overrules what reading predicts."""

    plan: ImportPlan
    record: ImportRecord
    is_supplied: Callable[[str], bool]  # Says whether the fix or this shell provides a name.

    def overrule(self, consumer: Consumer) -> Consumer:
        """Return a consumer without the faults that the import has shown it not to have."""
        entries = filter(None, map(self._correct_entry, consumer.entries))
        needs = filter(None, map(self._correct_need, consumer.needs))
        return replace(consumer, entries=tuple(entries), needs=tuple(needs))

    def _correct_entry(self, entry: ConsumerBinary) -> ConsumerBinary | None:
        """Return a binary as the import has shown it to be, or None if nothing is wrong with it."""
        if not entry.is_broken or entry.is_program or entry.wants_executable_stack:
            return entry
        if any(map(self.is_supplied, entry.lacks)):
            return entry
        if self._has_loaded_old_runtime(entry):
            return replace(entry, required=False)
        if os.path.realpath(entry.path) in self._loaded_files:
            return None
        has_failed = self._has_stopped_an_import(entry)
        if not has_failed and self._is_loaded_by_package(entry):
            return None
        if entry.required and (not has_failed or self._was_tolerated(entry.lacks)):
            return replace(entry, required=False)
        return entry

    def _correct_need(self, need: Need) -> Need | None:
        """Return a name from the source as the import has shown it, or None if it was found."""
        if need.origin != "inferred" or any(map(self.is_supplied, need.names)):
            return need
        if not self._loaded_libraries.isdisjoint(map(library_base_name, need.names)):
            return None
        return replace(need, required=False)

    def _has_stopped_an_import(self, entry: ConsumerBinary) -> bool:
        """Say whether a module failed to import, or some import blames what a library lacks."""
        if entry.module:
            return bool(self.record.find_failure([entry.module]))
        for failure in self.record.failures:
            if any(miss.linked_by and miss.name in entry.lacks for miss in failure.blamed):
                return True
        return False

    def _has_loaded_old_runtime(self, entry: ConsumerBinary) -> bool:
        """Say whether a binary got a Visual C++ runtime that loads, and is too old to work."""
        if CXX_RUNTIME_DLL not in map(str.lower, entry.lacks):
            return False
        others = [file for file in self.record.loaded_files if "-packages" not in file]
        return any(os.path.basename(file).lower() == CXX_RUNTIME_DLL for file in others)

    def _is_loaded_by_package(self, plugin: ConsumerBinary) -> bool:
        """Say whether all that a plugin seems to lack is in the process, from some Python package.

        That includes symbols, which no file is named for.
        """
        shipped = [file for file in self.record.loaded_files if "-packages" in file]
        names = {os.path.normcase(os.path.basename(file)) for file in shipped}
        return names.issuperset(map(os.path.normcase, plugin.lacks))

    def _was_tolerated(self, names: Collection[str]) -> bool:
        """Say whether a top module looked for one of these names, and went on without it."""
        for miss in self.record.tolerated:
            if miss.name in names and miss.step in self.plan.top_modules:
                return True
        return False

    @cached_property
    def _loaded_files(self) -> set[str]:
        return set(map(os.path.realpath, self.record.loaded_files))

    @cached_property
    def _loaded_libraries(self) -> set[str]:
        return self.record.list_loaded_libraries()
