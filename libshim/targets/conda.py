"""The conda, mamba and pixi installations on a machine, found without running any of them."""

import os
from pathlib import Path

from libshim.host import Host
from libshim.host.condarc import read_condarc
from libshim.host.folders import glob_sorted, list_names
from libshim.host.text import read_text_or_empty
from libshim.model.target import CondaPackage

_INSTALLATION_GLOBS = (
    "[Mm]iniconda*",
    "[Aa]naconda*",
    "[Mm]iniforge*",
    "[Mm]ambaforge*",
    "micromamba",
)


def is_conda_prefix(path: Path) -> bool:
    return os.path.isdir(path / "conda-meta")


def conda_packages(prefix: Path) -> tuple[CondaPackage, ...]:
    """Return the packages in a conda environment, from the names of their records alone."""
    records = prefix / "conda-meta"
    packages = []
    for file_name in list_names(records):
        words = file_name.removesuffix(".json").rsplit("-", 2)
        if file_name.endswith(".json") and len(words) == 3:
            name, version, build = words
            packages.append(CondaPackage(name, version, build, records / file_name))
    return tuple(packages)


def find_environments_named(name: str, host: Host) -> list[Path]:
    """Return the conda environments of one name, with that of this shell's installation first."""
    if name in ("base", "root"):
        return [root for root in _installation_roots(host) if is_conda_prefix(root)]
    return [prefix for prefix in list_conda_environments(host) if prefix.name == name]


def list_conda_environments(host: Host) -> list[Path]:
    """Return the prefix of every conda environment that can be found."""
    roots = _installation_roots(host)
    settings, _ = read_condarc(host)  # Conda itself reports a file that is wrong.
    envs_folders = list(map(host.absolute_path, settings.envs_dirs))
    envs_folders += [root / "envs" for root in roots]
    prefixes = []
    for folder in envs_folders:
        prefixes += glob_sorted(folder, "*")
    prefixes += roots
    for line in read_text_or_empty(host.home / ".conda/environments.txt").splitlines():
        if registered := line.strip():
            prefixes.append(host.absolute_path(registered))
    return [prefix for prefix in dict.fromkeys(prefixes) if is_conda_prefix(prefix)]


def cached_packages(host: Host) -> list[Path]:
    """Return the unpacked packages in the caches of conda, mamba and pixi."""
    settings, _ = read_condarc(host)
    caches = list(map(host.absolute_path, settings.pkgs_dirs))
    caches += [root / "pkgs" for root in _installation_roots(host)]
    caches += [host.home / ".mamba/pkgs", host.home / ".cache/rattler/cache/pkgs"]
    packages = []
    for cache in dict.fromkeys(caches):
        packages += glob_sorted(cache, "*-*-*")
        packages += glob_sorted(cache, "http*/*/*/*/*-*-*")  # mamba 2.4 and later file by channel.
    return packages


def _installation_roots(host: Host) -> list[Path]:
    """Return the folders that may hold an installation, first those that this shell uses."""
    return list(dict.fromkeys(_roots_from_variables(host) + _roots_in_usual_places(host)))


def _roots_from_variables(host: Host) -> list[Path]:
    """Return the installations that this shell's variables point to."""
    roots = host.paths_in_variable("MAMBA_ROOT_PREFIX")
    for program in host.paths_in_variable("CONDA_EXE") + host.paths_in_variable("MAMBA_EXE"):
        roots.append(program.parent.parent)
    for prefix in host.paths_in_variable("CONDA_PREFIX"):
        if prefix.parent.name == "envs":
            roots.append(prefix.parent.parent)
    for folder in host.paths_in_variable("PATH"):
        if folder.name == "condabin":
            roots.append(folder.parent)
    return roots


def _roots_in_usual_places(host: Host) -> list[Path]:
    """Return the folders in which installers put an installation by default."""
    parents = [host.home, host.root / "opt", host.root / "usr/local"]
    parents += host.paths_in_variable("PROGRAMDATA") + host.paths_in_variable("LOCALAPPDATA")
    roots = []
    for parent in parents:
        for pattern in _INSTALLATION_GLOBS:
            roots += glob_sorted(parent, pattern)
    roots += [host.root / "opt/conda", host.home / ".local/share/mamba", host.home / ".conda"]
    return roots
