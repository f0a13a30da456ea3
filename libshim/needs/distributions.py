"""Which distribution a package is from, and the libraries that come with that distribution."""

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from libshim.model.names import normalize_package_name
from libshim.model.target import Distribution, Target


class InstalledDistributions:
    """What the distributions' own records say. Each is read once, and only if it is asked about."""

    def __init__(self, target: Target) -> None:
        self._distributions = target.distributions
        self._by_name = {each.name: each for each in reversed(target.distributions)}

    def find_distribution(self, location: Path) -> Distribution | None:
        """Return the distribution that installed the top-level package at `location`."""
        name = location.name.partition(".")[0]
        site = location.parent
        # Most share their package's name, and then no other's record has to be read.
        namesake = self._by_name.get(normalize_package_name(name))
        if namesake and namesake.site_directory == site and name in namesake.top_level_names:
            return namesake
        return self._by_site_and_import_name.get((site, name))

    def list_namespace_parts(self, location: Path) -> list[Distribution]:
        """Return the distributions that share a folder, or none if it is an ordinary package."""
        if location.is_file() or (location / "__init__.py").exists():
            return []
        here = [each for each in self._distributions if each.site_directory == location.parent]
        return [each for each in here if location.name in each.top_level_names]

    def find_libraries_with_dependencies(self, location: Path) -> dict[str, Path]:
        """Return the binaries of a package's distribution and all it requires, by lower-case name.

        torchvision links `libtorch.so`, and relies on `import torch` to have loaded it.
        """
        own = self.find_distribution(location)
        if not own:
            return {}
        libraries = {}
        for distribution in self.list_with_dependencies(own):
            for file in distribution.binaries:
                libraries[file.name.lower()] = file
        return libraries

    def list_with_dependencies(self, own: Distribution) -> list[Distribution]:
        """Return a distribution and all the installed ones that it requires, nearest first."""
        found = [own]
        for distribution in found:  # The list grows as it is read.
            found += [each for each in self._find_requirements(distribution) if each not in found]
        return found

    def find_companion_libraries(self, location: Path) -> list[str]:
        """Return the lower-case names of the binaries of a package's distribution and companions.

        A companion extends the distribution's name, as `psycopg-binary` does.
        """
        own = self.find_distribution(location)
        if not own:
            return []
        names = []
        for distribution in self._distributions:
            if distribution.name == own.name or distribution.name.startswith(f"{own.name}-"):
                for file in distribution.binaries:
                    names.append(file.name.lower())
        return names

    def find_libraries_outside_site(self, location: Path) -> list[Path]:
        """Return the libraries that a package's wheel has put elsewhere in the environment."""
        own = self.find_distribution(location)
        if not own:
            return []
        return [Path(os.path.normpath(file)) for file in own.binaries if ".." in file.parts]

    def find_grafted_libraries(self, location: Path) -> list[Path]:
        """Return the libraries that auditwheel has put in a package's wheel.

        Their folder has the distribution's name: `pygame_ce.libs` for `pygame`.
        """
        own = self.find_distribution(location)
        if not own:
            return []
        return own.files_matching(r"^[^/]+\.libs/")

    def is_imported_by_another(self, location: Path, module: str) -> bool:
        """Say whether a distribution that builds on a package's imports one of its modules.

        Such a one requires it or, like `django-map-widgets`, only has its name. An import inside a
        function or a condition does not count, and nor does one in a test.
        """
        own = self.find_distribution(location)
        if not own:
            return False
        import_line = re.compile(rf"(?m)^(from|import) {re.escape(module)}\b".encode())
        for other in self._distributions:
            has_its_name = own.name in other.name and other is not own
            if not (has_its_name or own in self.list_with_dependencies(other)[1:]):
                continue
            for file in other.files_matching(r"^(?!.*\btest)[^,]*\.py,"):
                with suppress(OSError):
                    if import_line.search(file.read_bytes()):
                        return True
        return False

    def is_required_by_another(self, location: Path) -> bool:
        """Say whether a package is from a distribution that another installed one requires."""
        own = self.find_distribution(location)
        return any(own in self._find_requirements(other) for other in self._distributions)

    def list_dependents(self, own: Distribution) -> list[Distribution]:
        """Return the distributions that require one directly, and not only for an extra."""
        dependents = []
        for other in self._distributions:
            for requirement in other.requirements:
                if _name_in(requirement) == own.name and not re.search(r";.*extra", requirement):
                    dependents.append(other)
        return dependents

    def _find_requirements(self, distribution: Distribution) -> list[Distribution]:
        """Return the installed distributions that this one requires directly."""
        installed = []
        for requirement in distribution.requirements:
            name = _name_in(requirement)
            if name in self._by_name:
                installed.append(self._by_name[name])
        return installed

    @cached_property
    def _by_site_and_import_name(self) -> dict[tuple[Path, str], Distribution]:
        """The distribution of every top-level package. Of two that claim one, the first counts."""
        owners: dict[tuple[Path, str], Distribution] = {}
        for distribution in self._distributions:
            for name in distribution.top_level_names:
                owners.setdefault((distribution.site_directory, name), distribution)
        return owners


def _name_in(requirement: str) -> str:
    return normalize_package_name(re.split(r"[^\w.-]", requirement)[0])
