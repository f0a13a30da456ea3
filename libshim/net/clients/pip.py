"""pip's configuration files and `PIP_*` variables."""

import configparser
import os
import re
from collections.abc import Iterable, Mapping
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
    """Return the indexes and the connection settings that pip would use."""
    options = _read_merged_options(host)
    index = None
    if "index-url" in options:
        index = location_to_url(options["index-url"], host)
    return PythonIndexSettings(
        index=index,
        extra_indexes=_parse_locations(options.get("extra-index-url", ""), host),
        find_links=_parse_locations(options.get("find-links", ""), host),
        no_index=is_true(options.get("no-index")),
        connection=_connection_settings(options, host),
    )


def _parse_locations(text: str, host: Host) -> tuple[str, ...]:
    """Return a URL for each address or folder in an option that lists several."""
    return tuple(location_to_url(word, host) for word in rejoin_logins(text.split()))


def _connection_settings(options: Mapping[str, str], host: Host) -> ConnectionSettings:
    """Return what pip's options say about how to reach a server."""
    ca_bundles: tuple[Path, ...] = ()
    if "cert" in options:
        ca_bundles = (host.absolute_path(options["cert"]),)
    client_certificate = None
    if "client-cert" in options:
        client_certificate = host.absolute_path(options["client-cert"])
    proxies: tuple[tuple[str, str], ...] = ()
    if "proxy" in options:
        proxies = (("all", options["proxy"]),)
    return ConnectionSettings(
        ca_bundles=ca_bundles,
        client_certificate=client_certificate,
        unverified_hosts=tuple(options.get("trusted-host", "").split()),
        proxies=proxies,
        timeout=parse_number_setting("pip", options, "timeout"),
        retries=parse_number_setting("pip", options, "retries"),
    )


def _read_merged_options(host: Host) -> dict[str, str]:
    """Return the options that are in effect, from all of pip's files and variables.

    `[install]` outranks `[global]` whichever file it is in, and variables outrank both. An empty
    value clears the same section's value in a weaker file, but not that of a weaker section.
    """
    global_options: dict[str, str] = {}
    install_options: dict[str, str] = {}
    for file in _list_config_files(host):
        sections = _read_config_file(file)
        global_options |= sections.get("global", {})
        install_options |= sections.get("install", {})

    merged = {}
    for layer in (global_options, install_options, _read_variables(host)):
        for key, text in layer.items():
            if text:
                merged[key] = text
    return merged


def _read_variables(host: Host) -> dict[str, str]:
    """Return the options that `PIP_*` variables set."""
    pairs = []
    for name, text in host.variables.items():
        if name.startswith("PIP_"):
            pairs.append((name.removeprefix("PIP_"), text))
    return _normalize_options(pairs)


def _read_config_file(file: Path) -> dict[str, dict[str, str]]:
    """Return a file's options, by section."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(_INLINE_COMMENT.sub("", read_settings_file(file)))
    except configparser.Error:
        cause = "it is not an INI file with a `[global]` section"
        raise unreadable_settings_error(file, cause) from None
    return {name: _normalize_options(parser.items(name)) for name in parser.sections()}


def _normalize_options(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return options with one spelling for each key, and with no quotes around the values.

    A URL in quotes would be taken for a folder, and shown with its password.
    """
    return {_normalize_key(key): _QUOTED_VALUE.sub(r"\2", text) for key, text in pairs}


def _normalize_key(key: str) -> str:
    """Return an option's name as pip spells it: `INDEX_URL` is `index-url`."""
    key = key.lower().replace("_", "-").removeprefix("--")
    if key == "default-timeout":
        return "timeout"
    return key


def _list_config_files(host: Host) -> list[Path]:
    """Return the files that pip would read, from the weakest to the strongest."""
    if host.variables.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    if host.system == "windows":
        filename = "pip.ini"
        legacy_folder = host.home / "pip"
    else:
        filename = "pip.conf"
        legacy_folder = host.home / ".pip"

    files = [folder / "pip" / filename for folder in site_config_homes(host)]
    files.append(host.root / "etc" / filename)
    named_files = host.paths_in_variable("PIP_CONFIG_FILE")
    if not any(map(os.path.isfile, named_files)):
        files += [legacy_folder / filename, user_config_home(host) / "pip" / filename]
    environments = host.paths_in_variable("VIRTUAL_ENV") or host.paths_in_variable("CONDA_PREFIX")
    for environment in environments:
        files.append(environment / filename)
    return files + named_files
