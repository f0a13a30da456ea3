"""Tells which of an environment's packages a named or observed need belongs to."""

from dataclasses import replace

from libshim.formats.options import format_need
from libshim.loader.target_loader import Loader
from libshim.model.errors import InputError
from libshim.model.names import is_name_for_library, library_stem
from libshim.model.need import Need
from libshim.needs.dlopen_calls import iter_ffi_sources
from libshim.needs.environment import EnvironmentPackages
from libshim.needs.packages import PythonPackage
from libshim.needs.program_names import may_start_program


class NeedOwners:
    """What each package can be seen to ask for."""

    def __init__(self, packages: EnvironmentPackages, loader: Loader) -> None:
        self._packages = packages
        self._loader = loader
        self._requested_names: dict[str, set[str]] = {}

    def assign(self, need: Need) -> list[Need]:
        """Return a need once for each package that has it, under the name that each uses."""
        if not need.is_wanted:  # An extra is never saved, so it is not worth reading the package.
            return [need]
        if need.is_helper:
            return [replace(need, owner=owner) for owner in self._guess_helper_owners(need)]
        owned = self._find_packages_that_lack(need)
        if not owned:
            owned = [replace(need, owner=owner) for owner in self._guess_owners(need)]
        return [replace(each, is_evident=self._is_evident(each)) for each in owned]

    def list_requested_names(self, owner: str) -> set[str]:
        """Return the libraries that a package can be seen to ask for."""
        if owner not in self._requested_names:
            names: set[str] = set()
            if owner in self._packages.frameworks:
                names.update(need.name for need in self._packages.frameworks[owner].needs)
            if owner in self._packages.inspections:
                names.update(self._packages.inspections[owner].find_requested_names())
            self._requested_names[owner] = names
        return self._requested_names[owner]

    def is_about(self, owner: str, word: str) -> bool:
        """Say whether a word such as `cudnn` names a package, or a library that it asks for."""
        if word == owner:
            return True
        requested = self._packages.inspections[owner].find_requested_names()
        return any(is_name_for_library(word, name) for name in requested)

    def asks_for_library(self, owner: str, word: str) -> bool:
        """Say whether a package asks for the library that a word such as `zbar` may mean.

        With no owner, say whether any package lacks it.
        """
        names: set[str] = set()
        for name in self._packages.find_installed(owner):
            names |= self.list_requested_names(name)
        for name in () if owner else self._packages.lacking:
            names |= self._packages.inspections[name].missing_names
        return any(is_name_for_library(word, name) for name in names)

    def list_starters(self, owner: str, program: str) -> list[str]:
        """Return the packages whose source may start a program. Given an owner, only it counts."""
        starters = []
        for name, inspection in self._packages.inspections.items():
            if owner in ("", name) and may_start_program(inspection.package, program):
                starters.append(name)
        return starters

    def _guess_helper_owners(self, need: Need) -> list[str]:
        """Return the package that a helper need names, or else those that may start the program."""
        if need.owner:
            return self._packages.find_installed(need.owner)
        owners = self.list_starters("", need.name)
        if not owners:
            raise self._unknown_owner_error(need)
        return owners

    def _unknown_owner_error(self, need: Need) -> InputError:
        """Return the error for a need that names no package, and that none is seen to have."""
        target = self._loader.target.path
        return InputError(
            "bad-usage",
            f"libshim cannot tell which package in `{target}` needs `{need.name}`",
            hint=f"say which, with `--need PACKAGE:{format_need(need)}`.",
        )

    def _is_evident(self, need: Need) -> bool:
        """Say whether a need's owner can be seen to ask for it."""
        return need.name in self.list_requested_names(need.owner)

    def _find_packages_that_lack(self, need: Need) -> list[Need]:
        """Return the need of each package that is seen to lack it, perhaps with a version."""
        found = []
        for owner in self._packages.lacking:
            if need.owner not in ("", owner):
                continue
            for name in sorted(self._packages.inspections[owner].missing_names):
                is_short_form = need.name.lower() in (
                    name.lower(),
                    f"{library_stem(name).lower()}.so",
                )
                if name == need.name:
                    found.append(replace(need, owner=owner))
                elif is_short_form and need.origin == "named":
                    found.append(replace(need, name=name, owner=owner))
        return found

    def _guess_owners(self, need: Need) -> list[str]:
        """Return who may ask for a library that no package is seen to lack.

        That is the package that the need names, if it is still installed. If it names none, it is
        the frameworks, which may open it, and the packages whose source mentions it.
        """
        if need.owner:
            return self._packages.find_installed(need.owner)
        frameworks = self._packages.frameworks.values()
        owners = [framework.name for framework in frameworks if framework.wants_gpu]
        for name, inspection in self._packages.inspections.items():
            if self._source_mentions(inspection.package, need.name):
                owners.append(name)
        if not owners:
            raise self._unknown_owner_error(need)
        return owners

    def _source_mentions(self, package: PythonPackage, library: str) -> bool:
        """Say whether a library's name is in the source with which a package loads native code."""
        word = library_stem(library).removeprefix("lib").encode()
        if len(word) <= 2:  # It would be found anywhere.
            return False
        sources = iter_ffi_sources(package, self._loader.target.platform.system)
        return any(word in source.text for source in sources)
