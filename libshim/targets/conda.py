"""The conda, mamba and pixi installations on a machine, found without running any of them."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from libshim.host import Host
from libshim.host.condarc import read_condarc
from libshim.host.folders import glob_sorted, list_names, real_path
from libshim.host.text import read_text_or_empty
from libshim.model.target import CondaPackage, Target

_INSTALLATION_GLOBS = (
    "[Mm]iniconda*",
    "[Aa]naconda*",
    "[Mm]iniforge*",
    "[Mm]ambaforge*",
    "micromamba",
)
_MAX_HISTORY_BYTES = 32 << 20  # conda's history gains some 30 kB with each large install.


class CondaRecord(msgspec.Struct):
    """The fields that we use of a file in `conda-meta`, or of a package's `info/index.json`."""

    name: str
    version: str
    subdir: str | None = None
    license: str | None = None
    depends: list[str] = []
    constrains: list[str] = []
    files: list[str] = []
    extracted_package_dir: str | None = None  # In the cache that it was installed from.


def decode_conda_record(data: bytes) -> CondaRecord | None:
    """Return the record in the contents of a file, or None if it is damaged."""
    try:
        return msgspec.json.decode(data, type=CondaRecord)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def read_conda_record(path: Path) -> CondaRecord | None:
    """Return one of conda's records, or None if it is absent or damaged."""
    try:
        return decode_conda_record(path.read_bytes())
    except OSError:
        return None


def read_conda_records(prefix: Path) -> list[CondaRecord]:
    """Return the sound records of all the packages in an environment."""
    records = (read_conda_record(package.record) for package in conda_packages(prefix))
    return list(filter(None, records))


def read_conda_history(prefix: Path) -> str:
    """Return conda's log of the commands that have changed an environment."""
    return read_text_or_empty(prefix / "conda-meta/history", _MAX_HISTORY_BYTES)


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


def list_requested_packages(target: Target) -> list[CondaPackage]:
    """Return the installed packages that the user has asked for by name, as the history has it."""
    history = read_conda_history(target.path)
    names: set[str] = set()
    for specs in re.findall(r"^# (?:update|install|create) specs: (.*)", history, re.MULTILINE):
        names.update(re.findall(r"""(?:^\[|, )['"](?:[^'"]*::)?([\w.-]+)""", specs))
    return [package for package in target.conda_packages if package.name in names]


def list_package_files(packages: Iterable[CondaPackage], prefix: Path) -> set[Path]:
    """Return the files that these packages have put in an environment."""
    files: set[Path] = set()
    for package in packages:
        if record := read_conda_record(package.record):
            files.update(prefix / path for path in record.files)
    return files


def find_packages_holding(files: Collection[Path], target: Target) -> dict[Path, CondaPackage]:
    """Return the conda package of each of these files that has one."""
    by_path = {os.path.relpath(file, target.path): file for file in files}
    owners = {}
    for package in target.conda_packages:
        record = read_conda_record(package.record)
        for path in by_path.keys() & record.files if record else ():
            owners[by_path[path]] = package
    return owners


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


def list_package_caches(host: Host) -> list[Path]:
    """Return the folders in which conda, mamba and pixi may keep unpacked packages."""
    caches = _configured_caches(host)
    caches += [root / "pkgs" for root in _installation_roots(host)]
    caches += [host.home / ".mamba/pkgs", host.home / ".cache/rattler/cache/pkgs"]
    return list(dict.fromkeys(caches))


def is_own_package_cache(cache: Path, target: Target, host: Host) -> bool:
    """Say whether a cache is that of the conda which this shell uses, or which made the target."""
    if cache in _configured_caches(host) or cache.parent in _roots_from_variables(host):
        return True
    for package in target.conda_packages[:1]:
        record = read_conda_record(package.record)
        if record and record.extracted_package_dir:
            return real_path(Path(record.extracted_package_dir)).is_relative_to(real_path(cache))
    return target.kind == "conda" and cache.parent in (target.path, *target.path.parents[1:2])


def cached_packages(cache: Path) -> list[Path]:
    """Return the unpacked packages in a cache. mamba 2.4 and later file them by channel."""
    return glob_sorted(cache, "*-*-*") + glob_sorted(cache, "http*/*/*/*/*-*-*")


def _configured_caches(host: Host) -> list[Path]:
    settings, _ = read_condarc(host)
    return list(map(host.absolute_path, settings.pkgs_dirs))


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
