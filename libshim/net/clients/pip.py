"""pip's configuration files and `PIP_*` variables."""

import configparser
import os
import re
from collections.abc import Iterable
from pathlib import Path

from libshim.host import Host
from libshim.host.privacy import rejoin_logins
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

_QUOTED = re.compile(r"""(?<!\S)(["'])(.*?)\1(?!\S)""")
_REMARK = re.compile(r"[ \t][#;] .*")


def pip_settings(host: Host) -> PythonSettings:
    values = _values(host)

    def urls(key: str) -> tuple[str, ...]:
        words = rejoin_logins(values.get(key, "").split())
        return tuple(as_url(word, host) for word in words)

    def path(key: str) -> Path | None:
        return host.absolute(values[key]) if key in values else None

    bundle = path("cert")
    return PythonSettings(
        index=as_url(values["index-url"], host) if "index-url" in values else None,
        extra_indexes=urls("extra-index-url"),
        find_links=urls("find-links"),
        no_index=is_true(values.get("no-index")),
        connection=Connection(
            bundles=(bundle,) if bundle else (),
            client_certificate=path("client-cert"),
            unverified_hosts=tuple(values.get("trusted-host", "").split()),
            proxies=(("all", values["proxy"]),) if "proxy" in values else (),
            timeout=number("pip", values, "timeout"),
            retries=number("pip", values, "retries"),
        ),
    )


def _values(host: Host) -> dict[str, str]:
    """`[install]` outranks `[global]` whichever file it is in, and variables outrank both."""
    files = [_read(file) for file in _files(host)]
    layers = [
        {key: text for file in files for key, text in file.get(section, {}).items()}
        for section in ("global", "install")
    ]
    layers.append(
        _tidy((name[4:], text) for name, text in host.variables.items() if name[:4] == "PIP_")
    )
    return {key: text for layer in layers for key, text in layer.items() if text}


def _read(file: Path) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(_REMARK.sub("", read_settings(file)))
    except configparser.Error:
        raise unreadable(file, "it is not an INI file with a `[global]` section") from None
    return {name: _tidy(parser.items(name)) for name in parser.sections()}


def _tidy(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A URL in quotes would be taken for a folder, and shown with its password."""
    return {_spelling(key): _QUOTED.sub(r"\2", text) for key, text in pairs}


def _spelling(key: str) -> str:
    key = key.lower().replace("_", "-").removeprefix("--")
    return "timeout" if key == "default-timeout" else key


def _files(host: Host) -> list[Path]:
    """From the weakest to the strongest."""
    if host.variables.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    name, legacy = ("pip.ini", "pip") if host.system == "windows" else ("pip.conf", ".pip")
    files = [folder / "pip" / name for folder in site_config_homes(host)]
    files.append(host.root / "etc" / name)
    chosen = host.paths_in("PIP_CONFIG_FILE")
    if not any(map(os.path.isfile, chosen)):
        files += [host.home / legacy / name, user_config_home(host) / "pip" / name]
    environments = host.paths_in("VIRTUAL_ENV") or host.paths_in("CONDA_PREFIX")
    return [*files, *(folder / name for folder in environments), *chosen]
