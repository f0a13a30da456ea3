"""conda's and mamba's `.condarc` files and `CONDA_*` variables, merged as conda merges them."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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


def read_condarc(host: Host) -> tuple[Condarc, dict[Path, str]]:
    """The settings, and what is wrong with each file that had to be left out.

    Later layers win, up to a key marked `#!final`. Lists are joined, and maps are merged.
    """
    layers, broken = [], {}
    for file in _condarc_paths(host):
        try:
            layers.append(_read_condarc_file(file, host))
        except ValueError as error:
            broken[file] = str(error)
        except OSError as error:
            if error.errno == errno.EFBIG:
                broken[file] = "it is larger than 1 MB"
    merged: dict[str, Any] = {}
    locked: set[str] = set()
    for layer, final in [*layers, (_read_environment(host), set())]:
        for key in layer.keys() - locked:
            value = layer[key]
            if isinstance(value, list):
                value = [*value, *merged.get(key, ())]
            elif isinstance(value, dict):
                value = {**merged.get(key, {}), **value}
            merged[key] = value
        locked |= final
    return msgspec.convert(merged, Condarc), broken


def _read_condarc_file(file: Path, host: Host) -> tuple[dict[str, Any], set[str]]:
    """The file's values, and the keys that it makes final. Raises `ValueError`, `OSError`."""
    text = read_text(file)
    import yaml

    try:
        document = msgspec.convert(yaml.safe_load(text) or {}, dict[Any, Any])
    except yaml.YAMLError as error:  # Its text quotes the line, which can hold a password.
        mark = getattr(error, "problem_mark", None)
        line = f" (line {mark.line + 1})" if mark else ""
        raise ValueError(f"it is not valid YAML{line}") from None
    named = {_KEY_ALIASES.get(key, key): value for key, value in document.items()}
    values = {key: named[key] for key in Condarc.__struct_fields__ if named.get(key) is not None}
    msgspec.convert(values, Condarc)
    return _expand_variables(values, host), {
        _KEY_ALIASES.get(key, key) for key in _FINAL_KEY.findall(text)
    }


def _expand_variables(value: Any, host: Host) -> Any:
    """After parsing, so that what a variable holds is never read as YAML."""
    if isinstance(value, dict):
        return {key: _expand_variables(item, host) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, host) for item in value]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> str:
        name = match[0].strip("${}%")
        return host.variables.get(name.upper() if is_windows else name, match[0])

    is_windows = host.system == "windows"
    return re.sub(r"\$\w+|\$\{\w+\}" + (r"|%\w+%" if is_windows else ""), look_up, value)


def _read_environment(host: Host) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for program in ("CONDA", "MAMBA"):
        for name in (*_KEY_ALIASES, *Condarc.__struct_fields__):
            key = _KEY_ALIASES.get(name, name)
            text = host.variables.get(f"{program}_{name.upper()}")
            default = getattr(Condarc(), key)
            if text and default == ():
                items = re.split(_SEPARATORS.get(key, r"[,\s]"), text)
                values[key] = [item.strip('" ') for item in items if item]
            elif text and not isinstance(default, dict):
                values[key] = text
    return values


def _condarc_paths(host: Host) -> Iterator[Path]:
    """From the weakest to the strongest. Most do not exist."""
    if host.system == "windows":
        folders = [folder / "conda" for folder in host.paths_in_variable("PROGRAMDATA")]
    else:
        folders = [host.root / "etc/conda", host.root / "var/lib/conda"]
    prefixes = host.paths_in_variable("CONDA_PREFIX")
    installed = [prefix for prefix in prefixes if prefix.parent.name == "envs"]
    folders += [path.parent.parent for path in host.paths_in_variable("CONDA_EXE") or installed]
    folders += host.paths_in_variable("CONDA_ROOT") + host.paths_in_variable("MAMBA_ROOT_PREFIX")
    folders += [folder / "conda" for folder in host.paths_in_variable("XDG_CONFIG_HOME")]
    folders += [host.home / ".config/conda", host.home / ".conda"]
    for folder in folders:
        yield from _condarc_paths_in(folder)
    yield from (host.home / ".condarc", host.home / ".mambarc")
    for prefix in prefixes:
        yield from _condarc_paths_in(prefix)
    for path in host.paths_in_variable("CONDARC") + host.paths_in_variable("MAMBARC"):
        yield from (path, *glob_sorted(path, "*.y*ml"))  # It may be a folder.


def _condarc_paths_in(folder: Path) -> Iterator[Path]:
    yield from (folder / ".condarc", folder / "condarc")
    yield from glob_sorted(folder, "condarc.d/*.y*ml")
    yield folder / ".mambarc"
