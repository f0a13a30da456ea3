"""What the readers of pip's, uv's and conda's settings have in common."""

import errno
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from libshim.host import Host
from libshim.host.text import read_text
from libshim.model.errors import InputError
from libshim.model.target import Target

_LARGEST_NUMBER = 10**6  # A socket overflows on a timeout that is meant as "for ever".
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?![./~\\]|[A-Za-z]:[/\\]).*@")


@dataclass(frozen=True)
class ConnectionSettings:
    """How a client reaches its servers."""

    ca_bundles: tuple[Path, ...] = ()  # Certificate authorities.
    client_certificate: Path | None = None
    client_key: Path | None = None
    unverified_hosts: tuple[str, ...] = ()  # `host`, `host:port`, or `*` for all.
    proxies: tuple[tuple[str, str], ...] = ()  # Keyed by `scheme`, `scheme://host` or `all`.
    timeout: float | None = None
    connect_timeout: float | None = None
    retries: float | None = None
    backoff: float | None = None


@dataclass(frozen=True)
class PythonIndexSettings:
    """Where pip or uv looks for packages, and how it connects."""

    index: str | None  # Replaces the default index.
    extra_indexes: tuple[str, ...]
    find_links: tuple[str, ...]
    no_index: bool
    connection: ConnectionSettings


def host_with_target_activated(target: Target, host: Host) -> Host:
    """Return the host with the variables that name the active environment set to the target.

    An install into an environment follows its own settings, not those of the active one.
    """
    if target.kind == "binary":
        return host
    variables = {**host.variables, "VIRTUAL_ENV": str(target.path)}
    if target.kind == "conda":
        variables["CONDA_PREFIX"] = str(target.path)
    return replace(host, variables=variables)


def read_settings_file(path: Path) -> str:
    """Return the text of a settings file, or nothing where there is none that we may read."""
    try:
        return read_text(path)
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise unreadable_settings_error(path, "it is larger than 1 MB") from None
        return ""


def unreadable_settings_error(path: Path, cause: str) -> InputError:
    """Return the error for a settings file that cannot be used.

    `cause` must not quote the file, whose lines can hold passwords.
    """
    return InputError(
        "download-failed",
        f"cannot read the settings in `{path}`",
        cause=cause,
        hint="correct that file, or add `--offline` to use only what is on this machine.",
    )


def is_true(value: object) -> bool:
    """Say whether a setting's value is one of the spellings of "yes"."""
    return str(value).lower() in ("1", "true", "yes", "on", "y", "t")


def parse_number_setting(
    client: str, values: Mapping[str, object], *spellings: str
) -> float | None:
    """Return the number under the first of a setting's spellings that is set, if any is."""
    for name in spellings:
        value = values.get(name, "")
        if value != "":
            return _parse_number(client, name, value)
    return None


def _parse_number(client: str, name: str, value: object) -> float:
    """Return a setting's value as a number. Raise `InputError` unless it is 0 or more."""
    with suppress(ValueError):
        number = float(str(value))
        if number >= 0:
            return min(number, _LARGEST_NUMBER)
    raise InputError(
        "download-failed",
        f"{client}'s setting `{name}` must be a number, 0 or more",
        hint="correct it, or add `--offline` to use only what is on this machine.",
    )


def location_to_url(location: str, host: Host, base: Path | None = None) -> str:
    """Return a URL as it is, and a folder as a `file:` URL. A relative one is under `base`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", location):
        return location
    if base and not location.startswith("~"):
        path = host.absolute_path(base / location)
    else:
        path = host.absolute_path(location)
    if _LOGIN_WITHOUT_SCHEME.match(location) and not os.path.exists(path):
        return location  # As a folder, it would be shown with its password.
    return path.as_uri()


def user_config_home(host: Host) -> Path:
    """Return the folder that holds the user's own settings."""
    if host.system == "windows":
        return host.absolute_path(host.variables.get("APPDATA") or "~/AppData/Roaming")
    return host.absolute_path(host.variables.get("XDG_CONFIG_HOME") or "~/.config")


def site_config_homes(host: Host) -> list[Path]:
    """Return the folders that hold settings for every user of the machine."""
    if host.system == "windows":
        return host.paths_in_variable("PROGRAMDATA")
    return host.paths_in_variable("XDG_CONFIG_DIRS") or [host.root / "etc/xdg"]
