"""A target, and the packages installed in it."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from libshim.model.platform import Platform
from libshim.model.versions import Version

# The consumer that stands for all that a conda environment runs besides Python.
CONDA_PROGRAMS = "conda-programs"


@dataclass(frozen=True)
class Distribution:
    """An installed Python package, as its `.dist-info` or `.egg-info` folder describes it."""

    name: str  # Normalized.
    version: str
    metadata: Path

    @property
    def site_directory(self) -> Path:
        """The folder that the package is installed in."""
        return self.metadata.parent

    @cached_property
    def installer(self) -> str:
        """The tool that installed the package, in lower case, or an empty text."""
        return self._read_metadata_file("INSTALLER").strip().lower()

    @cached_property
    def requirements(self) -> tuple[str, ...]:
        """The package's `Requires-Dist` lines."""
        headers = self._read_metadata_file("METADATA").partition("\n\n")[0]
        return tuple(re.findall(r"^Requires-Dist: *(.+)$", headers, re.MULTILINE))

    @cached_property
    def summary(self) -> str:
        """The line in which the package says what it is for."""
        headers = self.read_metadata().partition("\n\n")[0]
        return "".join(re.findall(r"^Summary: *(.*)$", headers, re.MULTILINE))

    @cached_property
    def top_level_names(self) -> frozenset[str]:
        """The names that the package's paths begin with, by which it can be imported."""
        record = self._read_metadata_file("RECORD")
        return frozenset(re.findall(r"^(\w+)[/.]", record, re.MULTILINE))

    @cached_property
    def binaries(self) -> list[Path]:
        """The package's shared libraries and extension modules."""
        return self.files_matching(r"\.(so(\.\d+)*|pyd|dll),")

    def read_metadata(self) -> str:
        """Return the package's headers, a blank line, and its description."""
        return self._read_metadata_file("METADATA") or self._read_metadata_file("PKG-INFO")

    def files_matching(self, pattern: str) -> list[Path]:
        """Return the package's files whose line in `RECORD` matches a regular expression.

        Packages list tens of thousands of files, so only the lines that match are parsed.
        """
        expression = re.compile(pattern)
        lines = filter(expression.search, self._read_metadata_file("RECORD").splitlines())
        try:
            return [self.site_directory / row[0] for row in csv.reader(lines) if row]
        except csv.Error:
            return []

    def _read_metadata_file(self, name: str) -> str:
        """Return the text of a file in the metadata folder, or an empty one if it is unreadable."""
        try:
            return (self.metadata / name).read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""


@dataclass(frozen=True)
class CondaPackage:
    """A package that conda has installed in an environment."""

    name: str
    version: str
    build: str
    record: Path  # Its JSON file in `conda-meta`.


@dataclass(frozen=True)
class Interpreter:
    """A target's Python, and the folders that it imports from."""

    executable: Path
    program: Path  # The binary that really runs: a venv's executable only leads to it.
    prefix: Path
    version: Version
    import_path: tuple[Path, ...]
    site: Path  # The environment's own site-packages.
    user_site: Path | None  # None where the interpreter ignores it.
    runs_here: bool = True  # False for a Windows Python that is seen from Linux, or is 32-bit.


@dataclass(frozen=True)
class Target:
    """An environment, with or without Python, or a binary or folder of binaries."""

    path: Path  # An environment's prefix, or the binary or folder.
    kind: Literal["venv", "conda", "system", "binary"]
    platform: Platform
    interpreter: Interpreter | None = None
    distributions: tuple[Distribution, ...] = ()  # In import order.
    conda_packages: tuple[CondaPackage, ...] = ()
    binaries: tuple[Path, ...] = ()  # Of a `binary` target, or of an environment with no Python.
