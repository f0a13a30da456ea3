"""pip's configuration files and `PIP_*` variables."""

import configparser
import os
import re
from collections.abc import Iterable
from pathlib import Path

from libshim.host import Host
from libshim.host.privacy import rejoin_logins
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

_QUOTED_VALUE = re.compile(r"""(?<!\S)(["'])(.*?)\1(?!\S)""")
_INLINE_COMMENT = re.compile(r"[ \t][#;] .*")


def read_pip_settings(host: Host) -> PythonIndexSettings:
    values = _read_merged_options(host)

    def urls(key: str) -> tuple[str, ...]:
        words = rejoin_logins(values.get(key, "").split())
        return tuple(location_to_url(word, host) for word in words)

    def path(key: str) -> Path | None:
        return host.absolute_path(values[key]) if key in values else None

    bundle = path("cert")
    return PythonIndexSettings(
        index=location_to_url(values["index-url"], host) if "index-url" in values else None,
        extra_indexes=urls("extra-index-url"),
        find_links=urls("find-links"),
        no_index=is_true(values.get("no-index")),
        connection=ConnectionSettings(
            ca_bundles=(bundle,) if bundle else (),
            client_certificate=path("client-cert"),
            unverified_hosts=tuple(values.get("trusted-host", "").split()),
            proxies=(("all", values["proxy"]),) if "proxy" in values else (),
            timeout=parse_number_setting("pip", values, "timeout"),
            retries=parse_number_setting("pip", values, "retries"),
        ),
    )


def _read_merged_options(host: Host) -> dict[str, str]:
    """`[install]` outranks `[global]` whichever file it is in, and variables outrank both."""
    files = [_read_config_file(file) for file in _list_config_files(host)]
    layers = [
        {key: text for file in files for key, text in file.get(section, {}).items()}
        for section in ("global", "install")
    ]
    layers.append(
        _normalize_options(
            (name[4:], text) for name, text in host.variables.items() if name[:4] == "PIP_"
        )
    )
    return {key: text for layer in layers for key, text in layer.items() if text}


def _read_config_file(file: Path) -> dict[str, dict[str, str]]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(_INLINE_COMMENT.sub("", read_settings_file(file)))
    except configparser.Error:
        raise unreadable_settings_error(
            file, "it is not an INI file with a `[global]` section"
        ) from None
    return {name: _normalize_options(parser.items(name)) for name in parser.sections()}


def _normalize_options(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A URL in quotes would be taken for a folder, and shown with its password."""
    return {_normalize_key(key): _QUOTED_VALUE.sub(r"\2", text) for key, text in pairs}


def _normalize_key(key: str) -> str:
    key = key.lower().replace("_", "-").removeprefix("--")
    return "timeout" if key == "default-timeout" else key


def _list_config_files(host: Host) -> list[Path]:
    """From the weakest to the strongest."""
    if host.variables.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    name, legacy = ("pip.ini", "pip") if host.system == "windows" else ("pip.conf", ".pip")
    files = [folder / "pip" / name for folder in site_config_homes(host)]
    files.append(host.root / "etc" / name)
    chosen = host.paths_in_variable("PIP_CONFIG_FILE")
    if not any(map(os.path.isfile, chosen)):
        files += [host.home / legacy / name, user_config_home(host) / "pip" / name]
    environments = host.paths_in_variable("VIRTUAL_ENV") or host.paths_in_variable("CONDA_PREFIX")
    return [*files, *(folder / name for folder in environments), *chosen]
