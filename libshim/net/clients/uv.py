"""uv's configuration files and `UV_*` variables."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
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
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False  # Only for the packages that a project pins to it.
    format: str = "simple"


class _UvConfig(msgspec.Struct, rename="kebab"):
    index: tuple[_UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool | None = None
    allow_insecure_host: tuple[str, ...] = ()
    pip: "_UvConfig | None" = None


def read_uv_settings(host: Host) -> PythonIndexSettings:
    defaults, extras, links, unverified = [], [], [], []
    no_index = None
    for table, folder in [(_read_environment_config(host), host.cwd), *_read_config_files(host)]:
        for index in table.index:
            url = _add_credentials(location_to_url(index.url, host, folder), index.name, host)
            if index.format == "flat":
                links.append(url)
            elif index.default:
                defaults.append(url)
            elif not index.explicit:
                extras.append(url)
        if table.index_url:
            defaults.append(location_to_url(table.index_url, host, folder))
        extras += [location_to_url(url, host, folder) for url in table.extra_index_url]
        links += [location_to_url(url, host, folder) for url in table.find_links]
        unverified += [name.rpartition("://")[2].rstrip("/") for name in table.allow_insecure_host]
        no_index = table.no_index if no_index is None else no_index
    return PythonIndexSettings(
        index=next(iter(defaults), None),
        extra_indexes=tuple(extras),
        find_links=tuple(links),
        no_index=bool(no_index),
        connection=ConnectionSettings(
            client_certificate=next(iter(host.paths_in_variable("SSL_CLIENT_CERT")), None),
            unverified_hosts=tuple(unverified),
            timeout=parse_number_setting("uv", host.variables, *_TIMEOUT_VARIABLES),
            connect_timeout=parse_number_setting("uv", host.variables, "UV_HTTP_CONNECT_TIMEOUT"),
            retries=parse_number_setting("uv", host.variables, "UV_HTTP_RETRIES"),
        ),
    )


def _read_environment_config(host: Host) -> _UvConfig:
    def words(variable: str, separator: str | None = None) -> tuple[str, ...]:
        pieces = filter(None, host.variables.get(variable, "").split(separator))
        return tuple(rejoin_logins(pieces))

    def index(text: str, default: bool) -> _UvIndex:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return _UvIndex(named[2], named[1], default) if named else _UvIndex(text, "", default)

    return _UvConfig(
        index=(
            *(index(text, default=True) for text in words("UV_DEFAULT_INDEX")),
            *(index(text, default=False) for text in words("UV_INDEX")),
        ),
        index_url=host.variables.get("UV_INDEX_URL", ""),
        extra_index_url=words("UV_EXTRA_INDEX_URL"),
        find_links=words("UV_FIND_LINKS", ","),
        allow_insecure_host=words("UV_INSECURE_HOST"),
    )


def _read_config_files(host: Host) -> list[tuple[_UvConfig, Path]]:
    """The project's file, the user's, then the first of the system's."""
    files = host.paths_in_variable("UV_CONFIG_FILE")
    if not files and not is_true(host.variables.get("UV_NO_CONFIG")):
        site = [home / "uv/uv.toml" for home in (*site_config_homes(host), host.root / "etc")]
        files = [user_config_home(host) / "uv/uv.toml", *filter(os.path.isfile, site)][:2]
        files[:0] = itertools.islice(_find_project_files(host), 1)
    tables = [(_read_config_file(file), file.parent) for file in files]
    return [(part, at) for table, at in tables if table for part in (table.pip, table) if part]


def _find_project_files(host: Host) -> Iterator[Path]:
    """Nearest first: above the environment, then, as uv does, above the current folder.

    A file that another account could have put there must not decide where code comes from.
    """
    for start in (
        *host.paths_in_variable("VIRTUAL_ENV"),
        *(host.paths_in_variable("UV_PROJECT") or [host.cwd]),
    ):
        for folder in (start, *start.parents):
            for file in (folder / "uv.toml", folder / "pyproject.toml"):
                if (
                    os.path.isfile(file)
                    and not find_distrust_reason(file, host.uid)
                    and _read_config_file(file)
                ):
                    yield file


def _read_config_file(file: Path) -> _UvConfig | None:
    """Like uv, this passes over a `pyproject.toml` that is broken or has no `[tool.uv]`."""
    if file.name == "pyproject.toml":
        with suppress(ValueError, LookupError, TypeError):
            return msgspec.convert(parse_toml(read_text_or_empty(file))["tool"]["uv"], _UvConfig)
        return None
    try:
        return msgspec.convert(parse_toml(read_settings_file(file)), _UvConfig)
    except ValueError as error:
        raise unreadable_settings_error(file, str(error)) from None


def _add_credentials(url: str, name: str, host: Host) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (host.variables.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    if "@" in url or not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
