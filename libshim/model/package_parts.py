"""The parts of Python packages that ordinary work does without, and those that open more."""

from collections.abc import Iterable
from pathlib import Path

from libshim.model.manifest_table import ManifestTable
from libshim.model.names import compile_globs


class Extra(ManifestTable, frozen=True):
    """Some plugins or libraries, and the feature that they are for."""

    patterns: tuple[str, ...]
    serves: str
    offered_if_set: str = ""  # A variable that shows the feature to be in use here.
    offered_if_imported: str = ""  # A module. So does a package whose top module imports that.


class OpenedLibrary(ManifestTable, frozen=True):
    """A library that some packages' C code opens by name, where no table or source shows it."""

    files: tuple[str, ...]  # Patterns for the paths of the binaries that do so.
    names: tuple[str, ...]  # Any one will do, and the first is the one to fetch.
    serves: str


class PackageParts(ManifestTable, frozen=True):
    """The contents of `manifests/parts.toml`."""

    plugin: tuple[Extra, ...]  # Their patterns match a plugin's path.
    library: tuple[Extra, ...]  # Their patterns match the name of a library that a part lacks.
    opens: tuple[OpenedLibrary, ...]
    standard_modules: tuple[str, ...]  # Python's own extension modules that link other libraries.
    other_systems_libraries: tuple[str, ...]  # In lower case, as `find_library` is given them.
    window_libraries: tuple[str, ...]  # Patterns for what code has to open to show a window.
    vital_libraries: tuple[str, ...]  # Code that names one of these cannot do without it.
    started_from_c: tuple[str, ...]  # The programs in wheels that no Python code starts.
    not_packages: frozenset[str]  # Folders in site-packages that no program imports by that name.
    # By distribution: the wheel in which its makers ship its libraries. `{version}` is its own.
    makers_wheels: dict[str, str]

    def describe_plugin(self, path: Path) -> str:
        """Return what a plugin serves if it is an extra, or else nothing."""
        return _find_feature(self.plugin, [path.as_posix()])

    def describe_libraries(self, names: Iterable[str]) -> str:
        """Return what a part serves if it lacks a library that only extras use, or else nothing."""
        return _find_feature(self.library, list(names))


def _find_feature(extras: Iterable[Extra], texts: list[str]) -> str:
    """Return what the first extra that matches any of these texts serves, or else nothing."""
    for extra in extras:
        if any(map(compile_globs(extra.patterns).match, texts)):
            return extra.serves
    return ""
