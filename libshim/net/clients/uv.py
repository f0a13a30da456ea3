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
from libshim.host.text import parse_toml, text_or_nothing
from libshim.host.trust import distrust
from libshim.net.clients.settings import (
    Connection,
    PythonSettings,
    as_url,
    is_true,
    number,
    read_settings,
    site_config_homes,
    unreadable,
    user_config_home,
)

_TIMEOUTS = ("UV_HTTP_TIMEOUT", "UV_REQUEST_TIMEOUT", "HTTP_TIMEOUT")


class _Index(msgspec.Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False  # Only for the packages that a project pins to it.
    format: str = "simple"


class _Table(msgspec.Struct, rename="kebab"):
    index: tuple[_Index, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool | None = None
    allow_insecure_host: tuple[str, ...] = ()
    pip: "_Table | None" = None


def uv_settings(host: Host) -> PythonSettings:
    defaults, extras, links, unverified = [], [], [], []
    no_index = None
    for table, folder in [(_from_variables(host), host.cwd), *_from_files(host)]:
        for index in table.index:
            url = _with_login(as_url(index.url, host, folder), index.name, host)
            if index.format == "flat":
                links.append(url)
            elif index.default:
                defaults.append(url)
            elif not index.explicit:
                extras.append(url)
        if table.index_url:
            defaults.append(as_url(table.index_url, host, folder))
        extras += [as_url(url, host, folder) for url in table.extra_index_url]
        links += [as_url(url, host, folder) for url in table.find_links]
        unverified += [name.rpartition("://")[2].rstrip("/") for name in table.allow_insecure_host]
        no_index = table.no_index if no_index is None else no_index
    return PythonSettings(
        index=next(iter(defaults), None),
        extra_indexes=tuple(extras),
        find_links=tuple(links),
        no_index=bool(no_index),
        connection=Connection(
            client_certificate=next(iter(host.paths_in("SSL_CLIENT_CERT")), None),
            unverified_hosts=tuple(unverified),
            timeout=number("uv", host.variables, *_TIMEOUTS),
            connect_timeout=number("uv", host.variables, "UV_HTTP_CONNECT_TIMEOUT"),
            retries=number("uv", host.variables, "UV_HTTP_RETRIES"),
        ),
    )


def _from_variables(host: Host) -> _Table:
    def words(variable: str, separator: str | None = None) -> tuple[str, ...]:
        pieces = filter(None, host.variables.get(variable, "").split(separator))
        return tuple(rejoin_logins(pieces))

    def index(text: str, default: bool) -> _Index:
        named = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return _Index(named[2], named[1], default) if named else _Index(text, "", default)

    return _Table(
        index=(
            *(index(text, default=True) for text in words("UV_DEFAULT_INDEX")),
            *(index(text, default=False) for text in words("UV_INDEX")),
        ),
        index_url=host.variables.get("UV_INDEX_URL", ""),
        extra_index_url=words("UV_EXTRA_INDEX_URL"),
        find_links=words("UV_FIND_LINKS", ","),
        allow_insecure_host=words("UV_INSECURE_HOST"),
    )


def _from_files(host: Host) -> list[tuple[_Table, Path]]:
    """The project's file, the user's, then the first of the system's."""
    files = host.paths_in("UV_CONFIG_FILE")
    if not files and not is_true(host.variables.get("UV_NO_CONFIG")):
        site = [home / "uv/uv.toml" for home in (*site_config_homes(host), host.root / "etc")]
        files = [user_config_home(host) / "uv/uv.toml", *filter(os.path.isfile, site)][:2]
        files[:0] = itertools.islice(_project_files(host), 1)
    tables = [(_read(file), file.parent) for file in files]
    return [(part, at) for table, at in tables if table for part in (table.pip, table) if part]


def _project_files(host: Host) -> Iterator[Path]:
    """Nearest first: above the environment, then, as uv does, above the current folder.

    A file that another account could have put there must not decide where code comes from.
    """
    for start in (*host.paths_in("VIRTUAL_ENV"), *(host.paths_in("UV_PROJECT") or [host.cwd])):
        for folder in (start, *start.parents):
            for file in (folder / "uv.toml", folder / "pyproject.toml"):
                if os.path.isfile(file) and not distrust(file, host.uid) and _read(file):
                    yield file


def _read(file: Path) -> _Table | None:
    """Like uv, this passes over a `pyproject.toml` that is broken or has no `[tool.uv]`."""
    if file.name == "pyproject.toml":
        with suppress(ValueError, LookupError, TypeError):
            return msgspec.convert(parse_toml(text_or_nothing(file))["tool"]["uv"], _Table)
        return None
    try:
        return msgspec.convert(parse_toml(read_settings(file)), _Table)
    except ValueError as error:
        raise unreadable(file, str(error)) from None


def _with_login(url: str, name: str, host: Host) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (host.variables.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD"))
    if "@" in url or not (user or password):
        return url
    return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)
