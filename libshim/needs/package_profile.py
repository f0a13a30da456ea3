"""Tells the libraries that a package is there to use from those that serve one of its extras."""

from collections.abc import Iterable
from dataclasses import dataclass

from libshim.model.names import has_name_of_library, is_namesake, is_within

# A module in such a folder is one of several, or a feature that most users never turn on.
_ADD_ON_FOLDERS = frozenset(
    {"contrib", "plugins", "backends", "extras", "optional", "experimental"}
)


@dataclass(frozen=True)
class PackageProfile:
    """How a package comes by its native code."""

    name: str
    pure_modules: tuple[str, ...] = ()  # The top modules that ship no binaries.
    wrappers: tuple[str, ...] = ()  # Those of them that exist to call libraries.
    add_ons_in_use: tuple[str, ...] = ()  # Those of its add-ons that another package imports.

    def may_depend_on(self, module: str, names: Iterable[str]) -> bool:
        """Say whether ordinary work may stop without a library that one of its modules opens.

        A package that ships binaries has its core in those, and opens others only to do more.
        """
        if self.is_named_after(names) or any(is_within(module, top) for top in self.wrappers):
            return True
        is_pure = any(is_within(module, top) for top in self.pure_modules)
        add_on = find_add_on(module)
        return is_pure and (not add_on or add_on in self.add_ons_in_use)

    def is_made_for(self, names: Iterable[str]) -> bool:
        """Say whether the package's name holds the whole name of one of these libraries."""
        return any(has_name_of_library(self.name, name) for name in names)

    def is_named_after(self, names: Iterable[str]) -> bool:
        return any(is_namesake(self.name, name) for name in names)


def find_add_on(module: str) -> str:
    """Return the innermost add-on that a module is part of, such as `django.contrib.gis`, or ""."""
    parts = module.split(".")
    for index in reversed(range(len(parts))):
        if parts[index] in _ADD_ON_FOLDERS:
            return ".".join(parts[: index + 2])
    return ""


NO_PROFILE = PackageProfile("")  # For a package that is imported only because it is named.
