"""uv's configuration files and `UV_*` variables."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec

from libshim.host import Host
from libshim.host.privacy import rejoin_logins
from libshim.host.text import parse_toml, read_text_or_empty
from libshim.host.trust import find_distrust_reason
from libshim.net.clients.settings import (
    ConnectionSettings,
    PythonIndexSettings,
    is_true,
    location_to_url,
    parse_number_setting,
    read_settings_file,
    site_config_homes,
    unreadable_settings_error,
    user_config_home,
)

_TIMEOUT_VARIABLES = ("UV_HTTP_TIMEOUT", "UV_REQUEST_TIMEOUT", "HTTP_TIMEOUT")


class _UvIndex(msgspec.Struct):
    """One `[[index]]` table."""

    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False  # Only for the packages that a project pins to it.
    format: str = "simple"


class _UvConfig(msgspec.Struct, rename="kebab"):
    """The keys that matter here in a `uv.toml`, a `[tool.uv]`, or the `pip` table of either."""

    index: tuple[_UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool | None = None
    allow_insecure_host: tuple[str, ...] = ()
    pip: "_UvConfig | None" = None


def read_uv_settings(host: Host) -> PythonIndexSettings:
    """Return the indexes and the connection settings that uv would use."""
    default_indexes = []
    extra_indexes = []
    find_links = []
    unverified_hosts = []
    no_index = None
    strongest_first = [(_read_environment_config(host), host.cwd), *_read_config_files(host)]
    for config, folder in strongest_first:
        to_url = partial(location_to_url, host=host, base=folder)
        for index in config.index:
            url = _add_credentials(to_url(index.url), index.name, host)
            if index.format == "flat":
                find_links.append(url)
            elif index.default:
                default_indexes.append(url)
            elif not index.explicit:
                extra_indexes.append(url)
        if config.index_url:
            default_indexes.append(to_url(config.index_url))
        extra_indexes += map(to_url, config.extra_index_url)
        find_links += map(to_url, config.find_links)
        for address in config.allow_insecure_host:
            unverified_hosts.append(address.rpartition("://")[2].rstrip("/"))
        if no_index is None:
            no_index = config.no_index
    return PythonIndexSettings(
        index=next(iter(default_indexes), None),
        extra_indexes=tuple(extra_indexes),
        find_links=tuple(find_links),
        no_index=bool(no_index),
        connection=_connection_settings(host, unverified_hosts),
    )


def _connection_settings(host: Host, unverified_hosts: list[str]) -> ConnectionSettings:
    """Return what uv's variables say about how to reach a server."""
    return ConnectionSettings(
        client_certificate=next(iter(host.paths_in_variable("SSL_CLIENT_CERT")), None),
        unverified_hosts=tuple(unverified_hosts),
        timeout=parse_number_setting("uv", host.variables, *_TIMEOUT_VARIABLES),
        connect_timeout=parse_number_setting("uv", host.variables, "UV_HTTP_CONNECT_TIMEOUT"),
        retries=parse_number_setting("uv", host.variables, "UV_HTTP_RETRIES"),
    )


def _read_environment_config(host: Host) -> _UvConfig:
    """Return the `UV_*` variables in the form of a configuration file."""
    indexes = []
    for text in _split_variable(host, "UV_DEFAULT_INDEX"):
        indexes.append(_parse_index(text, is_default=True))
    for text in _split_variable(host, "UV_INDEX"):
        indexes.append(_parse_index(text, is_default=False))
    return _UvConfig(
        index=tuple(indexes),
        index_url=host.variables.get("UV_INDEX_URL", ""),
        extra_index_url=_split_variable(host, "UV_EXTRA_INDEX_URL"),
        find_links=_split_variable(host, "UV_FIND_LINKS", ","),
        allow_insecure_host=_split_variable(host, "UV_INSECURE_HOST"),
    )


def _split_variable(host: Host, variable: str, separator: str | None = None) -> tuple[str, ...]:
    """Return the addresses that a variable lists, by default with spaces between them."""
    pieces = filter(None, host.variables.get(variable, "").split(separator))
    return tuple(rejoin_logins(pieces))


def _parse_index(text: str, *, is_default: bool) -> _UvIndex:
    """Parse an index from a variable, where it is written as `URL` or `NAME=URL`."""
    if named := re.fullmatch(r"(?P<name>[\w.-]+)=(?P<url>.+)", text):
        return _UvIndex(named["url"], named["name"], is_default)
    return _UvIndex(text, "", is_default)


def _read_config_files(host: Host) -> list[tuple[_UvConfig, Path]]:
    """Return each table of settings, strongest first, with the folder of its file."""
    configs = []
    for file in _list_config_files(host):
        if config := _read_config_file(file):
            if config.pip:
                configs.append((config.pip, file.parent))
            configs.append((config, file.parent))
    return configs


def _list_config_files(host: Host) -> list[Path]:
    """Return the files that uv would read: the project's, the user's, and one of the system's."""
    named_files = host.paths_in_variable("UV_CONFIG_FILE")
    if named_files or is_true(host.variables.get("UV_NO_CONFIG")):
        return named_files
    files = []
    if project_file := _find_project_file(host):
        files.append(project_file)
    files.append(user_config_home(host) / "uv/uv.toml")
    for folder in (*site_config_homes(host), host.root / "etc"):
        system_file = folder / "uv/uv.toml"
        if os.path.isfile(system_file):
            files.append(system_file)
            break
    return files


def _find_project_file(host: Host) -> Path | None:
    """Return the nearest project file above the environment or, as uv does, the current folder."""
    environments = host.paths_in_variable("VIRTUAL_ENV")
    projects = host.paths_in_variable("UV_PROJECT") or [host.cwd]
    for start in (*environments, *projects):
        for folder in (start, *start.parents):
            for file in (folder / "uv.toml", folder / "pyproject.toml"):
                if _is_trusted_config(file, host):
                    return file
    return None


def _is_trusted_config(file: Path, host: Host) -> bool:
    """Say whether a file holds settings for uv that may be followed.

    A file that another account could have put there must not decide where code comes from.
    """
    if not os.path.isfile(file) or find_distrust_reason(file, host.uid):
        return False
    return _read_config_file(file) is not None


def _read_config_file(file: Path) -> _UvConfig | None:
    """Return a file's settings for uv.

    Like uv, this passes over a `pyproject.toml` that is broken or has no `[tool.uv]`.
    """
    if file.name == "pyproject.toml":
        with suppress(ValueError, LookupError, TypeError):
            project = parse_toml(read_text_or_empty(file))
            return msgspec.convert(project["tool"]["uv"], _UvConfig)
        return None
    try:
        return msgspec.convert(parse_toml(read_settings_file(file)), _UvConfig)
    except ValueError as error:
        raise unreadable_settings_error(file, str(error)) from None


def _add_credentials(url: str, index_name: str, host: Host) -> str:
    """Return an index's address with the login from `UV_INDEX_<NAME>_*`, unless it has one."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", index_name).upper()
    user = host.variables.get(f"{prefix}_USERNAME", "")
    password = host.variables.get(f"{prefix}_PASSWORD", "")
    if "@" in url or not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
