"""Turns the libraries that a package opens by name into needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from libshim.loader.target_loader import Loader
from libshim.model.graphics import GraphicsApi
from libshim.model.names import library_base_name, spelling_preference
from libshim.model.need import Need
from libshim.needs.binary_roles import describe_special_libraries
from libshim.needs.dlopen_calls import DlopenCall
from libshim.needs.drawing import find_graphics_apis, iter_drawing_calls
from libshim.needs.loading_source import LoadingSource
from libshim.needs.opened_from_c import find_calls_from_c
from libshim.needs.packages import PythonPackage


@dataclass(frozen=True)
class OpenedLibraries:
    """One package's `dlopen` calls, from Python and from C, tried in the loader model."""

    source: LoadingSource

    @property
    def package(self) -> PythonPackage:
        return self.source.package

    @property
    def loader(self) -> Loader:
        return self.source.loader

    def list_needs(self, named: Collection[str], always: bool) -> list[Need]:
        """Return a need for each library that fails to load or, with `always`, for all of them."""
        calls = self._select_calls(named, always)
        return _merge_needs([self._build_need(call, named) for call in calls if call.names])

    @cached_property
    def calls(self) -> list[DlopenCall]:
        """The package's own calls, and those that are made for it when it draws."""
        return [*self._own_calls, *iter_drawing_calls(self.graphics_apis, self.source)]

    @cached_property
    def graphics_apis(self) -> list[GraphicsApi]:
        """The ways in which the package is there to draw."""
        return find_graphics_apis(self.source)

    @cached_property
    def _own_calls(self) -> list[DlopenCall]:
        """The calls in the source, and those in the binaries."""
        is_only_a_carrier = not (self.package.modules or self.source.loading_files)
        if self.package.is_standard or is_only_a_carrier:
            return []
        return [*self.source.calls, *find_calls_from_c(self.source)]

    @cached_property
    def failing_calls(self) -> list[DlopenCall]:
        """The calls whose names are known, and that fail in this shell or after a fresh login.

        One does not count if another finds the same library under another name.
        """
        failing = []
        found: set[str] = set()
        for call in self.calls:
            if call.names and self._always_opens(call):
                found.update(map(library_base_name, call.names))
            elif call.names:
                failing.append(call)
        return [
            call
            for call in failing
            if call.is_certain or library_base_name(call.names[0]) not in found
        ]

    def _always_opens(self, call: DlopenCall) -> bool:
        """Say whether one of a call's names loads, both in this shell and after a fresh login."""
        for view in self.loader.shell_and_login_views():
            names = self._spell_names(call, call.names, view)
            if not any(view.new_process().open(name).ok for name in names):
                return False
        return True

    @staticmethod
    def _spell_names(call: DlopenCall, names: Sequence[str], loader: Loader) -> Sequence[str]:
        """Return a call's names, and the versions that `find_library` would answer them with."""
        return loader.expand_versioned_names(names) if call.uses_find_library else names

    def _select_calls(self, named: Collection[str], always: bool) -> list[DlopenCall]:
        """Return the calls to make needs of: those that fail or, with `always`, all of them.

        A named library takes the place of a call that has only other spellings of it.
        """
        calls = self.calls if always else self.failing_calls
        named_libraries = set(map(library_base_name, named))
        selected = []
        for call in calls:
            is_replaced = not named_libraries.isdisjoint(map(library_base_name, call.names))
            is_replaced = is_replaced and not call.is_certain
            if _is_named(call, named) or not (is_replaced or self.source.is_bundled(call)):
                selected.append(call)
        return selected

    def _build_need(self, call: DlopenCall, named: Collection[str]) -> Need:
        """Return the need for any one of a call's names. Those that the user named come first."""
        names = sorted(call.names, key=lambda name: name not in named)
        name, *alternatives = self._spell_names(call, names, self.loader)
        is_certain = call.is_certain and self.package.is_top_module(call.file)
        knowledge = self.loader.knowledge
        feature = describe_special_libraries(call.names, knowledge)
        feature = feature or knowledge.parts.describe_plugin(call.file)
        module = self.package.module_name(call.file)
        return Need(
            name,
            required=is_certain or _is_named(call, named),
            origin="inferred",
            alternatives=tuple(alternatives),
            uses_find_library=call.uses_find_library,
            is_offered=self.source.is_essential(call) and not feature,
            is_vital=call.is_vital or self.source.profile.is_made_for(call.names),
            serves=call.serves or feature or f"`{module}`",
            module=module,
        )


def _is_named(call: DlopenCall, named: Collection[str]) -> bool:
    return any(name in named for name in call.names)


def _merge_needs(needs: Sequence[Need]) -> list[Need]:
    """Return one need for each library, which any of the spellings in these needs will meet.

    A required need stays as it is, since the code that has it asks for just those names. What else
    its module opens is offered, so that the user is not asked once for each.
    """
    required = {need.name: need for need in needs if need.required}
    covered = set(map(library_base_name, required))
    essential_modules = {need.module for need in required.values()}
    others: dict[str, Need] = {}
    for need in sorted(needs, key=lambda need: spelling_preference(need.name), reverse=True):
        library = library_base_name(need.name)
        if library in covered:
            continue
        first = others.setdefault(library, need)
        _, *alternatives = dict.fromkeys((*first.names, *need.names))
        others[library] = replace(
            first,
            alternatives=tuple(alternatives),
            is_offered=first.is_offered or need.is_offered or need.module in essential_modules,
            is_vital=first.is_vital or need.is_vital,
            uses_find_library=first.uses_find_library or need.uses_find_library,
        )
    return [*required.values(), *others.values()]
