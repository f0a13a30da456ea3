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
    """Yields an error for each other Python's site-packages that holds what this one lacks."""
    python = target.interpreter
    if not python:
        return
    installed = {distribution.name for distribution in target.distributions}
    sections = shim.receipt.sections if shim and shim.receipt else ()
    fixed = {section.distribution for section in sections}
    for site in _find_other_site_packages(target):
        left = [d for d in list_distributions([site]) if d.name not in installed | _SEED_PACKAGES]
        if not is_empty_after_python_change(
            target
        ):  # Some have been installed again, and the rest may be unwanted.
            left = [distribution for distribution in left if distribution.metadata.name in fixed]
        if not left:
            continue
        message = (
            f"This environment now runs Python {format_version(python.version[:2])}, which cannot import "
            f"{format_name_list(d.name for d in left)}, installed for `{site.parent.name}`."
        )
        hint = (
            "install the packages again with this Python, then run `libshim fix`. If no machine "
            f"runs the earlier Python, delete `{site.parent}`."
        )
        yield Finding("python-changed", "error", message, hint)


def is_empty_after_python_change(target: Target) -> bool:
    """Says whether a venv has no packages for its Python, though it has a folder for another."""
    own = {d.name for d in target.distributions if d.site_directory.is_relative_to(target.path)}
    return (
        target.kind == "venv" and own <= _SEED_PACKAGES and bool(_find_other_site_packages(target))
    )


def _find_other_site_packages(target: Target) -> list[Path]:
    python = target.interpreter
    if not python or target.kind not in ("venv", "conda"):
        return []
    sites = {real_path(site) for site in glob_sorted(target.path, "lib/python3*/site-packages")}
    return sorted(sites - {python.site, *python.import_path})
