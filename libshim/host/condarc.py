"""conda's and mamba's `.condarc` files and `CONDA_*` variables, merged as conda merges them."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from libshim.host import Host
from libshim.host.folders import glob_sorted
from libshim.host.text import read_text

_KEY_ALIASES = {
    "channel": "channels",
    "verify_ssl": "ssl_verify",
    "client_cert": "client_ssl_cert",
    "client_cert_key": "client_ssl_cert_key",
    "envs_path": "envs_dirs",
    "whitelist_channels": "allowlist_channels",
}
_SEPARATORS = {"envs_dirs": os.pathsep, "pkgs_dirs": ","}  # In a variable. Paths hold spaces.
_FINAL_KEY = re.compile(r"^(\w+):.*#!final\s*$", re.MULTILINE)


class Condarc(msgspec.Struct):
    """The settings of conda's that libshim uses, under conda's own names."""

    envs_dirs: tuple[str, ...] = ()
    pkgs_dirs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    allowlist_channels: tuple[str, ...] = ()
    denylist_channels: tuple[str, ...] = ()
    channel_alias: str = ""
    default_channels: tuple[str, ...] = ()
    custom_channels: dict[str, str] = {}
    custom_multichannels: dict[str, tuple[str, ...]] = {}
    mirrored_channels: dict[str, tuple[str, ...]] = {}
    proxy_servers: dict[str, str | None] = {}
    ssl_verify: bool | int | str = True
    client_ssl_cert: str = ""
    client_ssl_cert_key: str = ""
    remote_connect_timeout_secs: float | str = ""
    remote_read_timeout_secs: float | str = ""
    remote_max_retries: float | str = ""
    remote_backoff_factor: float | str = ""


class _Layer(NamedTuple):
    """The settings from one file, or from the variables."""

    values: dict[str, Any]
    final_keys: set[str]  # Marked `#!final`, so that no later layer changes them.


def read_condarc(host: Host) -> tuple[Condarc, dict[Path, str]]:
    """Return conda's settings, and what is wrong with each file that had to be left out."""
    layers = []
    problems = {}
    for file in _condarc_paths(host):
        try:
            layers.append(_read_condarc_file(file, host))
        except ValueError as error:
            problems[file] = str(error)
        except OSError as error:
            if error.errno == errno.EFBIG:
                problems[file] = "it is larger than 1 MB"
    layers.append(_Layer(_read_environment(host), final_keys=set()))
    return msgspec.convert(_merge_layers(layers), Condarc), problems


def _merge_layers(layers: Iterable[_Layer]) -> dict[str, Any]:
    """Merge layers so that later ones win, up to a key marked `#!final`.

    Lists are joined, and maps are merged.
    """
    merged: dict[str, Any] = {}
    final_keys: set[str] = set()
    for layer in layers:
        for key in layer.values.keys() - final_keys:
            value = layer.values[key]
            if isinstance(value, list):
                value = [*value, *merged.get(key, ())]
            elif isinstance(value, dict):
                value = {**merged.get(key, {}), **value}
            merged[key] = value
        final_keys |= layer.final_keys
    return merged


def _read_condarc_file(file: Path, host: Host) -> _Layer:
    """Return the settings in one file. Raise `ValueError` or `OSError` if it cannot be used."""
    text = read_text(file)
    document = {_canonical_key(key): value for key, value in _parse_yaml(text).items()}
    values = {}
    for key in Condarc.__struct_fields__:
        if document.get(key) is not None:
            values[key] = document[key]
    msgspec.convert(values, Condarc)  # Raises if a value has the wrong type.
    final_keys = set(map(_canonical_key, _FINAL_KEY.findall(text)))
    return _Layer(_expand_variables(values, host), final_keys)


def _parse_yaml(text: str) -> dict[Any, Any]:
    """Return the map in a YAML text. Raise `ValueError` if the text is anything else."""
    import yaml

    try:
        return msgspec.convert(yaml.safe_load(text) or {}, dict[Any, Any])
    except yaml.YAMLError as error:  # Its text quotes the line, which can hold a password.
        mark = getattr(error, "problem_mark", None)
        line = f" (line {mark.line + 1})" if mark else ""
        raise ValueError(f"it is not valid YAML{line}") from None


def _canonical_key(key: str) -> str:
    return _KEY_ALIASES.get(key, key)


def _expand_variables(value: Any, host: Host) -> Any:
    """Expand the variables in every string of a parsed value.

    This comes after parsing, so that what a variable holds is never read as YAML.
    """
    if isinstance(value, dict):
        return {key: _expand_variables(item, host) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, host) for item in value]
    if isinstance(value, str):
        return _expand_in_text(value, host)
    return value


def _expand_in_text(text: str, host: Host) -> str:
    """Expand `$NAME`, `${NAME}` and, on Windows, `%NAME%`. An unset variable stays as written."""
    is_windows = host.system == "windows"
    reference = r"\$\w+|\$\{\w+\}"
    if is_windows:
        reference += r"|%\w+%"

    def look_up(match: re.Match[str]) -> str:
        """Return the value of the variable that a match names."""
        name = match[0].strip("${}%")
        if is_windows:
            name = name.upper()
        return host.variables.get(name, match[0])

    return re.sub(reference, look_up, text)


def _read_environment(host: Host) -> dict[str, Any]:
    """Return the settings in `CONDA_*` and `MAMBA_*` variables. Maps are not read from there."""
    defaults = Condarc()
    values: dict[str, Any] = {}
    for program in ("CONDA", "MAMBA"):
        for name in (*_KEY_ALIASES, *Condarc.__struct_fields__):
            text = host.variables.get(f"{program}_{name.upper()}")
            if not text:
                continue
            key = _canonical_key(name)
            default = getattr(defaults, key)
            if isinstance(default, tuple):
                items = re.split(_SEPARATORS.get(key, r"[,\s]"), text)
                values[key] = [item.strip('" ') for item in items if item]
            elif not isinstance(default, dict):
                values[key] = text
    return values


def _condarc_paths(host: Host) -> Iterator[Path]:
    """Yield every path that conda reads settings from, the weakest first. Most do not exist."""
    for folder in (*_system_folders(host), *_installation_folders(host), *_user_folders(host)):
        yield from _condarc_paths_in(folder)
    yield host.home / ".condarc"
    yield host.home / ".mambarc"
    for prefix in host.paths_in_variable("CONDA_PREFIX"):
        yield from _condarc_paths_in(prefix)
    for path in host.paths_in_variable("CONDARC") + host.paths_in_variable("MAMBARC"):
        yield path
        yield from glob_sorted(path, "*.y*ml")  # The variable may name a folder.


def _system_folders(host: Host) -> list[Path]:
    """Return the folders with settings for every account."""
    if host.system == "windows":
        return [folder / "conda" for folder in host.paths_in_variable("PROGRAMDATA")]
    return [host.root / "etc/conda", host.root / "var/lib/conda"]


def _installation_folders(host: Host) -> list[Path]:
    """Return the root folders of conda and mamba, as far as the variables show them."""
    # Both `ROOT/bin/conda` and `ROOT/envs/NAME` lie two levels below the root.
    inner_paths = host.paths_in_variable("CONDA_EXE")
    if not inner_paths:
        prefixes = host.paths_in_variable("CONDA_PREFIX")
        inner_paths = [prefix for prefix in prefixes if prefix.parent.name == "envs"]
    folders = [path.parent.parent for path in inner_paths]
    folders += host.paths_in_variable("CONDA_ROOT")
    folders += host.paths_in_variable("MAMBA_ROOT_PREFIX")
    return folders


def _user_folders(host: Host) -> list[Path]:
    """Return the folders with this account's settings."""
    folders = [folder / "conda" for folder in host.paths_in_variable("XDG_CONFIG_HOME")]
    return [*folders, host.home / ".config/conda", host.home / ".conda"]


def _condarc_paths_in(folder: Path) -> Iterator[Path]:
    """Yield the paths that settings may have in one folder, the weakest first."""
    yield folder / ".condarc"
    yield folder / "condarc"
    yield from glob_sorted(folder, "condarc.d/*.y*ml")
    yield folder / ".mambarc"
