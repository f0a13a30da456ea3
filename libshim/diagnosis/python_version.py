"""Notices packages that were left behind when an environment's Python changed its version."""

from collections.abc import Iterator
from pathlib import Path

from libshim.host.folders import glob_sorted, real_path
from libshim.model.findings import Finding
from libshim.model.formatting import format_name_list
from libshim.model.target import Target
from libshim.model.versions import format_version
from libshim.shims.installed import Shim
from libshim.targets.installed import list_distributions

_SEED_PACKAGES = {"pip", "setuptools", "wheel"}  # A new environment may have these, and is empty.


def python_version_findings(target: Target, shim: Shim | None) -> Iterator[Finding]:
    """Yield an error for each other Python's site-packages that holds what this one lacks."""
    python = target.interpreter
    if not python:
        return
    for site in _find_other_site_packages(target):
        names = _list_packages_left_behind(site, target, shim)
        if not names:
            continue
        message = (
            f"This environment now runs Python {format_version(python.version[:2])}, which cannot "
            f"import {format_name_list(names)}, installed for `{site.parent.name}`."
        )
        hint = (
            "install the packages again with this Python, then run `libshim fix`. If no machine "
            f"runs the earlier Python, delete `{site.parent}`."
        )
        yield Finding("python-changed", "error", message, hint)


def is_empty_after_python_change(target: Target) -> bool:
    """Say whether a venv has no packages for its Python, though it has a folder for another."""
    if target.kind != "venv":
        return False
    for distribution in target.distributions:
        is_in_venv = distribution.site_directory.is_relative_to(target.path)
        if is_in_venv and distribution.name not in _SEED_PACKAGES:
            return False
    return bool(_find_other_site_packages(target))


def _list_packages_left_behind(site: Path, target: Target, shim: Shim | None) -> list[str]:
    """Return the packages in another Python's `site` that are missing here, and still wanted."""
    installed = {distribution.name for distribution in target.distributions}
    # Once some have been installed again, the rest may be unwanted. Then only fixed ones count.
    are_all_wanted = is_empty_after_python_change(target)
    fixed = set()
    if shim and shim.receipt:
        fixed = {section.distribution for section in shim.receipt.sections}

    names = []
    for distribution in list_distributions([site]):
        if distribution.name in installed or distribution.name in _SEED_PACKAGES:
            continue
        if are_all_wanted or distribution.metadata.name in fixed:
            names.append(distribution.name)
    return names


def _find_other_site_packages(target: Target) -> list[Path]:
    """Return an environment's site-packages folders that its Python does not import from."""
    python = target.interpreter
    if not python or target.kind not in ("venv", "conda"):
        return []
    sites = {real_path(site) for site in glob_sorted(target.path, "lib/python3*/site-packages")}
    return sorted(sites - {python.site, *python.import_path})
