"""Finds the package that a file on disk came from."""

import re
from functools import cache
from pathlib import Path

from libshim.knowledge import Knowledge
from libshim.model.family import Family
from libshim.model.package import Package
from libshim.store import entry_containing
from libshim.targets.conda import CondaRecord, conda_packages, is_conda_prefix, read_conda_record
from libshim.targets.installed import list_distributions

# How far below its package's top a file may lie.
MAX_DEPTH_IN_PACKAGE = 5  # `site-packages/NAMESPACE/PACKAGE/nvvm/libdevice/FILE` is the deepest.


class OwnerFinder:
    """A finder of the packages that own files. It lists each `site-packages` only once."""

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge
        self._wheels_in = cache(lambda site: list_distributions([site]))

    def find_package(self, file: Path, family: Family) -> Package | None:
        """Return the package that a file is from, going by the store, a wheel or conda's records.

        For a general-purpose library, only the store is asked.
        """
        if entry := entry_containing(file):
            return entry.package
        if family.kind == "general":
            return None
        for parent in file.parents[:MAX_DEPTH_IN_PACKAGE]:
            if parent.name in ("site-packages", "dist-packages"):
                return self._find_wheel(parent, file, family)
            if is_conda_prefix(parent):
                return self._find_conda_package(parent, file, family)
            if record := read_conda_record(parent / "info/index.json"):
                return _as_package(record)
        return None

    def _find_wheel(self, site: Path, file: Path, family: Family) -> Package | None:
        """Return the installed wheel that is known to hold the family, and that lists the file."""
        pattern = re.escape(file.relative_to(site).as_posix())
        for wheel in self._wheels_in(site):
            holds_family = family.id in self._knowledge.families_in_package(wheel.name)
            if holds_family and wheel.files_matching(pattern):
                return Package("wheel", wheel.name, wheel.version)
        return None

    def _find_conda_package(self, prefix: Path, file: Path, family: Family) -> Package | None:
        """Return the installed conda package that is known to hold the family, and lists the file.

        People copy a library into an environment by hand, so the package's name is not enough.
        """
        for installed in conda_packages(prefix):
            if family.id not in self._knowledge.families_in_package(installed.name):
                continue
            record = read_conda_record(installed.record)
            if record and file.relative_to(prefix).as_posix() in record.files:
                return _as_package(record)
        return None


def _as_package(record: CondaRecord) -> Package:
    depends = (*record.depends, *record.constrains)
    return Package("conda", record.name, record.version, depends=depends)
