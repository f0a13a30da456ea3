"""What conda's settings say about channels, and about how to reach them."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from libshim.host import Host
from libshim.host.condarc import Condarc, read_condarc
from libshim.net.clients.settings import (
    ConnectionSettings,
    is_true,
    location_to_url,
    parse_number_setting,
    unreadable_settings_error,
)


@dataclass(frozen=True)
class CondaSettings:
    """The channels and connection settings in a machine's `.condarc` files."""

    _condarc: Condarc
    _host: Host

    @property
    def channels(self) -> tuple[str, ...]:
        return self._condarc.channels

    @property
    def allowed_channels(self) -> tuple[str, ...]:
        """The allowlist. If it has any channel, no other may be used."""
        return self._condarc.allowlist_channels

    @property
    def denied_channels(self) -> tuple[str, ...]:
        return self._condarc.denylist_channels

    @property
    def connection(self) -> ConnectionSettings:
        """How conda reaches its servers."""
        condarc = self._condarc
        ca_bundles: tuple[Path, ...] = ()
        unverified_hosts: tuple[str, ...] = ()
        ssl_verify = str(condarc.ssl_verify)  # On, off, or the path of a bundle.
        if ssl_verify.lower() in ("false", "no", "off", "0", "<false>"):
            unverified_hosts = ("*",)
        elif not is_true(ssl_verify) and ssl_verify not in ("truststore", "<system>", ""):
            ca_bundles = (self._host.absolute_path(ssl_verify),)
        number = partial(parse_number_setting, "conda", asdict(condarc))
        return ConnectionSettings(
            ca_bundles=ca_bundles,
            client_certificate=self._optional_path(condarc.client_ssl_cert),
            client_key=self._optional_path(condarc.client_ssl_cert_key),
            unverified_hosts=unverified_hosts,
            proxies=tuple((key, url) for key, url in condarc.proxy_servers.items() if url),
            timeout=number("remote_read_timeout_secs"),
            connect_timeout=number("remote_connect_timeout_secs"),
            retries=number("remote_max_retries"),
            backoff=number("remote_backoff_factor"),
        )

    def resolve_channel(self, channel: str) -> tuple[str, ...]:
        """Return the addresses behind a channel. One that no setting covers stays a name."""
        condarc = self._condarc
        members = condarc.custom_multichannels.get(channel)
        # Only mamba reads `mirrored_channels`, and Miniforge ships one that the user never chose.
        if not members and self._expand_channel_name(channel) == channel:
            members = condarc.mirrored_channels.get(channel)
        if not members and channel == "defaults":
            # conda's built-in `defaults` has terms of service, which are not ours to accept.
            members = condarc.default_channels
        elif not members and channel in ("nodefaults", "local"):
            members = ()
        if members is None:
            members = (channel,)
        return tuple(map(self._expand_channel_name, members))

    def _expand_channel_name(self, channel: str) -> str:
        """Return a channel's address, or its name if neither it nor the settings give one."""
        is_path_or_url = re.match(r"[./~\\]|\w+:", channel)
        if is_path_or_url:
            return location_to_url(channel, self._host)
        custom = self._condarc.custom_channels
        first_part = channel.partition("/")[0]
        base = custom.get(channel) or custom.get(first_part) or self._condarc.channel_alias
        if not base:
            return channel
        return f"{location_to_url(base, self._host).rstrip('/')}/{channel}"

    def _optional_path(self, setting: str | None) -> Path | None:
        if not setting:
            return None
        return self._host.absolute_path(setting)


def read_conda_settings(host: Host) -> CondaSettings:
    """Read conda's settings, or raise `InputError` if a file is broken.

    A broken file is refused because it may be the one that names the user's mirror.
    """
    condarc, broken_files = read_condarc(host)
    if broken_files:
        path, cause = broken_files.popitem()
        raise unreadable_settings_error(path, cause)
    return CondaSettings(condarc, host)
