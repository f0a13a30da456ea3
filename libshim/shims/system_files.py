"""Lists the files of a prefix that a consumer is to see where their packages would put them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from libshim.formats.receipt import Variable
from libshim.model.names import compile_globs
from libshim.model.plan import HelperPlan
from libshim.model.runtime_data import RuntimeDataRules
from libshim.model.system_files import program_at
from libshim.providers.data_files import LibraryData, data_need_name
from libshim.store import prefix_containing

_MAX_FOLDER_LINKS = 2  # In one path.


def find_system_files(
    plans: Iterable[HelperPlan], rules: RuntimeDataRules
) -> dict[str, LibraryData]:
    """Return, for each planned file, all the data of its prefix. One file often names another."""
    is_data = compile_globs(rules.package_data).match
    found = {}
    for plan in plans:
        prefix = prefix_containing(plan.file) if plan.file else None
        if not (plan.file and prefix) or program_at(plan.name):  # A program has a wrapper.
            continue
        files = {}
        for folder in ("etc", "usr", "var"):
            for path, file in _iter_files(prefix.root, folder, _MAX_FOLDER_LINKS):
                if is_data(path):
                    files[path] = file
        if plan.file.is_file():  # It may lie under another name, which an install script would add.
            files[plan.name.lstrip("/")] = plan.file
        found[plan.name] = LibraryData(files)
    return found


def build_file_variables(plans: Iterable[HelperPlan], rules: RuntimeDataRules) -> list[Variable]:
    """Return the variables that lead a wheel's own build of a library to the planned files."""
    variables = []
    for plan in plans:
        use = rules.system_files.find_use(plan.name)
        prefix = prefix_containing(plan.file) if plan.file else None
        if not (use and plan.file and prefix):
            continue
        for name, value in use.variables.items():
            path = data_need_name(value.format(file=plan.file.relative_to(prefix.root)))
            variables.append(Variable(name, path, links=(path,)))
    return variables


def _iter_files(root: Path, folder: str, links_left: int) -> Iterator[tuple[str, Path]]:
    """Yield the path below a root, and the place, of each file in one of its folders."""
    if not (root / folder).is_dir():
        return
    for name in sorted(os.listdir(root / folder)):
        path = f"{folder}/{name}"
        file = root / path
        if file.is_file():
            yield path, file
        elif not file.is_symlink():
            yield from _iter_files(root, path, links_left)
        elif links_left and file.resolve().is_relative_to(root.resolve()):
            yield from _iter_files(root, path, links_left - 1)
