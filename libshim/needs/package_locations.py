"""The top-level packages that an environment can import, and where each of them lies."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from libshim.host.folders import list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.knowledge import Knowledge
from libshim.model.names import normalize_package_name
from libshim.model.target import Distribution, Target
from libshim.needs.packages import IGNORED_FOLDERS, STANDARD_FOLDERS, is_extension_module

# What a careless wheel, or a project's own folder, has beside its package.
_NOT_PACKAGES = IGNORED_FOLDERS | {"benchmarks", "conftest", "doc", "docs", "scripts", "setup"}
_QUOTED_TEXT = re.compile(r"""['"]([^'"\n]+)['"]""")


def find_package_locations(target: Target, knowledge: Knowledge) -> dict[str, list[Path]]:
    """Return the folders, or the file, of each top-level package of an environment.

    Of two with one name, only the one that an import would get is there. A namespace has all of
    its parts.
    """
    locations: dict[str, list[Path]] = {}
    # `testing.postgresql` does mean to install `testing`.
    intended = {distribution.name.partition("-")[0] for distribution in target.distributions}
    ignored = (_NOT_PACKAGES - intended) | knowledge.parts.not_packages
    for name, path in _iter_candidates(target, knowledge):
        if not name.isidentifier() or name.startswith(("__", "_libshim_")) or name in ignored:
            continue
        earlier = locations.setdefault(name, [])
        if path in earlier or not all(map(_is_namespace, earlier)):
            continue
        if earlier and not _is_namespace(path):
            earlier.insert(0, path)
        else:
            earlier.append(path)
    return locations


def list_editable_folders(target: Target, knowledge: Knowledge) -> list[Path]:
    """Return the folders and files of the installed packages that lie outside site-packages."""
    folders = []
    for locations in find_package_locations(target, knowledge).values():
        for location in locations:
            if not location.parent.name.endswith(("-packages", *STANDARD_FOLDERS)):
                folders.append(location)
    return folders


def _iter_candidates(target: Target, knowledge: Knowledge) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of all that is installed, in the order of the import path."""
    if not target.interpreter:
        return
    editable = list(filter(_is_editable, target.distributions))
    for folder in target.interpreter.import_path:
        if folder.name.endswith("-packages"):
            yield from _iter_entries(folder, target)
            continue

        if folder.name in STANDARD_FOLDERS:
            names = set(knowledge.parts.standard_modules)
        elif (folder / "os.py").exists():  # PyPy's standard library has `cffi` as a distribution.
            continue
        else:  # A project's folder holds the user's scripts too, and those are never imported.
            names = _list_names_installed_in(folder, editable, target)
        if names:
            yield from (entry for entry in _iter_entries(folder, target) if entry[0] in names)
    for distribution in editable:
        yield from _iter_redirected_packages(distribution)


def _iter_entries(folder: Path, target: Target) -> Iterator[tuple[str, Path]]:
    """Yield the name that each entry of a folder would be imported by, and its path."""
    for entry in list_names(folder):
        is_file = entry.endswith(".py") or is_extension_module(entry, target)
        name = entry.partition(".")[0] if is_file else entry
        yield name, folder / entry


def _is_namespace(path: Path) -> bool:
    return path.is_dir() and not (path / "__init__.py").exists()


def _is_editable(distribution: Distribution) -> bool:
    """Say whether a distribution was installed with `pip install -e`, as PEP 610 records."""
    record = read_text_or_empty(distribution.metadata / "direct_url.json")
    return bool(re.search(r'"editable"\s*:\s*true', record))


def _list_names_installed_in(
    folder: Path, editable: list[Distribution], target: Target
) -> set[str]:
    """Return the top-level names that any distribution has put in a folder on the import path."""
    names: set[str] = set()
    for distribution in target.distributions:
        if distribution.site_directory == folder:  # `pip install --target`, or `setup.py develop`.
            names |= distribution.top_level_names | _list_declared_names(distribution)
    for distribution in editable:
        if folder in _list_added_folders(distribution):
            names |= _list_declared_names(distribution)
            names.update(path.parent.name for path in folder.glob("*/__init__.py"))
    return names


def _list_declared_names(distribution: Distribution) -> set[str]:
    """Return a distribution's own name as an import, and those in its `top_level.txt`."""
    listed = read_text_or_empty(distribution.metadata / "top_level.txt").split()
    return {normalize_package_name(distribution.name).replace("-", "_"), *listed}


def _list_added_folders(distribution: Distribution) -> list[Path]:
    """Return the folders that a distribution's `.pth` files add to the import path."""
    folders = []
    for file in distribution.files_matching(r"\.pth,"):
        for line in read_text_or_empty(file).splitlines():
            if line.strip() and not line.startswith(("#", "import ")):
                folders.append(real_path(file.parent / line.strip()))
    return folders


def _iter_redirected_packages(distribution: Distribution) -> Iterator[tuple[str, Path]]:
    """Yield the packages that an editable distribution's own finder leads to.

    Each build backend writes another finder, and running one may start a build. But they all hold
    a package's name and then its path, as literals.
    """
    for finder in distribution.files_matching(r"^[^/]*editable[^/]*\.py,"):
        literals = _QUOTED_TEXT.findall(read_text_or_empty(finder))
        for name, text in pairwise(literals):
            if not (name.isidentifier() and os.path.isabs(text)):
                continue
            path = Path(text.replace("\\\\", "\\"))
            if path.name == "__init__.py":
                path = path.parent
            if not path.exists():  # setuptools leaves out a single module's suffix.
                path = path.with_name(f"{path.name}.py")
            if path.exists():
                yield name, real_path(path)
