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
    meta = prefix / "conda-meta"
    parts = {name: name.removesuffix(".json").rsplit("-", 2) for name in list_names(meta)}
    return tuple(
        CondaPackage(words[0], words[1], words[2], meta / name)
        for name, words in parts.items()
        if name.endswith(".json") and len(words) == 3
    )


def find_environments_named(name: str, host: Host) -> list[Path]:
    """Best first: the installation that this shell uses leads."""
    if name in ("base", "root"):
        return [root for root in _installation_roots(host) if is_conda_prefix(root)]
    return [prefix for prefix in list_conda_environments(host) if prefix.name == name]


def list_conda_environments(host: Host) -> list[Path]:
    roots = _installation_roots(host)
    settings, _ = read_condarc(host)  # Conda itself reports a file that is wrong.
    homes = [*map(host.absolute_path, settings.envs_dirs), *(root / "envs" for root in roots)]
    prefixes = [prefix for home in homes for prefix in glob_sorted(home, "*")] + roots
    registered = read_text_or_empty(host.home / ".conda/environments.txt").splitlines()
    prefixes += [host.absolute_path(line.strip()) for line in registered if line.strip()]
    return [prefix for prefix in dict.fromkeys(prefixes) if is_conda_prefix(prefix)]


def cached_packages(host: Host) -> list[Path]:
    """Unpacked packages. mamba 2.4 and later file them by channel."""
    settings, _ = read_condarc(host)
    caches = [
        *map(host.absolute_path, settings.pkgs_dirs),
        *(root / "pkgs" for root in _installation_roots(host)),
    ]
    caches += [host.home / ".mamba/pkgs", host.home / ".cache/rattler/cache/pkgs"]
    return [
        package
        for cache in dict.fromkeys(caches)
        for pattern in ("*-*-*", "http*/*/*/*/*-*-*")
        for package in glob_sorted(cache, pattern)
    ]


def _installation_roots(host: Host) -> list[Path]:
    programs = host.paths_in_variable("CONDA_EXE") + host.paths_in_variable("MAMBA_EXE")
    roots = host.paths_in_variable("MAMBA_ROOT_PREFIX") + [
        program.parent.parent for program in programs
    ]
    roots += [
        p.parent.parent for p in host.paths_in_variable("CONDA_PREFIX") if p.parent.name == "envs"
    ]
    roots += [
        folder.parent for folder in host.paths_in_variable("PATH") if folder.name == "condabin"
    ]
    parents = [host.home, host.root / "opt", host.root / "usr/local"]
    parents += host.paths_in_variable("PROGRAMDATA") + host.paths_in_variable("LOCALAPPDATA")
    roots += [
        root for p in parents for name in _INSTALLATION_GLOBS for root in glob_sorted(p, name)
    ]
    roots += [host.root / "opt/conda", host.home / ".local/share/mamba", host.home / ".conda"]
    return list(dict.fromkeys(roots))
