"""Tells a package's name from a path, in `check NAME` and `fix NAME`."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from libshim.host.folders import list_names
from libshim.knowledge import Knowledge
from libshim.model.errors import InputError
from libshim.model.formatting import format_name_list
from libshim.model.names import normalize_package_name
from libshim.model.target import Target
from libshim.needs.package_locations import find_package_locations
from libshim.repair.request import Request
from libshim.targets.conda import find_environments_named


def resolve_package_argument(request: Request) -> Request:
    """Return the request for one package of the default target, if its argument is no path."""
    name = request.target
    if not name or not re.fullmatch(r"\w[\w.-]*", name):
        return request
    path = request.host.absolute_path(name)
    if os.path.lexists(path) or os.path.lexists(f"{path}.exe"):
        return request
    try:
        for_default = replace(request, target=None).with_located_target()
    except InputError:
        if request.conda_name:
            raise
        return request  # There is no default target, so the error is to be about the path.

    target = for_default.locate()
    packages = find_package_locations(target, request.knowledge)
    module = find_module(name, target, request.knowledge)
    if module:
        _require_submodule(module, packages)
        return replace(for_default, module=module)

    hint = "name an environment, a program, or a package as `import` or pip knows it."
    if find_environments_named(name, request.host):
        hint = f"for the conda environment, write `-n {name}`."
    elif similar := difflib.get_close_matches(name, packages):
        hint = f"if you meant a package, name {format_name_list(similar[:1])}."
    message = f"`{name}` is no path, and `{target.path}` has no package of that name"
    raise InputError("bad-target", message, cause=f"`{path}`: No such file or directory", hint=hint)


def _require_submodule(module: str, packages: Mapping[str, Sequence[Path]]) -> None:
    """Raise `InputError` unless a dotted name leads to a file or a folder in its package."""
    package, *parts = module.split(".")
    if not parts:
        return
    for location in packages[package]:
        entries = list_names(location.joinpath(*parts[:-1]))
        if any(entry.partition(".")[0] == parts[-1] for entry in entries):
            return
    message = f"`{package}` has no file for a module `{module}`"
    raise InputError("bad-target", message, hint=f"check its spelling, or name all of `{package}`.")


def find_module(name: str, target: Target, knowledge: Knowledge) -> str | None:
    """Return the module that a user means by `cv2`, `rdkit.Chem.Draw` or `opencv-python`."""
    packages = find_package_locations(target, knowledge)
    if name.partition(".")[0] in packages:
        return name
    if f"_{name}" in knowledge.parts.standard_modules:  # `tkinter`, `sqlite3`.
        return f"_{name}" if f"_{name}" in packages else None
    normalized = normalize_package_name(name)
    for package in packages:
        if normalize_package_name(package) == normalized:
            return package
    for distribution in target.distributions:
        if distribution.name == normalized:
            return _choose_package(name, sorted(distribution.top_level_names & packages.keys()))
    return None


def _choose_package(distribution: str, packages: list[str]) -> str | None:
    """Return a distribution's one public package, or raise `InputError` if it has several."""
    public = [package for package in packages if not package.startswith("_")] or packages
    if len(public) > 1:
        hint = f"name one of {format_name_list(public, most=8)}."
        raise InputError("bad-target", f"`{distribution}` holds several packages", hint=hint)
    return public[0] if public else None
