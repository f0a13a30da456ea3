"""What conda's settings say about channels, and about how to reach them."""

import re
from dataclasses import dataclass
from functools import partial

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
    _condarc: Condarc
    _host: Host

    @property
    def channels(self) -> tuple[str, ...]:
        return self._condarc.channels

    @property
    def allowed_channels(self) -> tuple[str, ...]:
        """If there are any, no other channel may be used."""
        return self._condarc.allowlist_channels

    @property
    def denied_channels(self) -> tuple[str, ...]:
        return self._condarc.denylist_channels

    @property
    def connection(self) -> ConnectionSettings:
        values, absolute = self._condarc, self._host.absolute_path
        verify = str(values.ssl_verify)
        is_off = verify.lower() in ("false", "no", "off", "0", "<false>")
        is_path = not (is_off or is_true(verify) or verify in ("truststore", "<system>", ""))
        setting = partial(parse_number_setting, "conda", asdict(values))
        return ConnectionSettings(
            ca_bundles=(absolute(verify),) if is_path else (),
            client_certificate=absolute(values.client_ssl_cert) if values.client_ssl_cert else None,
            client_key=absolute(values.client_ssl_cert_key) if values.client_ssl_cert_key else None,
            unverified_hosts=("*",) if is_off else (),
            proxies=tuple((key, url) for key, url in values.proxy_servers.items() if url),
            timeout=setting("remote_read_timeout_secs"),
            connect_timeout=setting("remote_connect_timeout_secs"),
            retries=setting("remote_max_retries"),
            backoff=setting("remote_backoff_factor"),
        )

    def resolve_channel(self, channel: str) -> tuple[str, ...]:
        """The addresses behind a channel. One that the settings say nothing of stays a name."""
        values = self._condarc
        group = values.custom_multichannels.get(channel)
        # Only mamba reads `mirrored_channels`, and Miniforge ships one that the user never chose.
        if not group and self._expand_channel_name(channel) == channel:
            group = values.mirrored_channels.get(channel)
        if channel in ("defaults", "nodefaults", "local") and not group:
            # conda's built-in `defaults` has terms of service, which are not ours to accept.
            group = values.default_channels if channel == "defaults" else ()
        return tuple(map(self._expand_channel_name, (channel,) if group is None else group))

    def _expand_channel_name(self, channel: str) -> str:
        if re.match(r"[./~\\]|\w+:", channel):
            return location_to_url(channel, self._host)
        custom = self._condarc.custom_channels
        base = custom.get(channel) or custom.get(channel.partition("/")[0])
        base = base or self._condarc.channel_alias
        return f"{location_to_url(base, self._host).rstrip('/')}/{channel}" if base else channel


def read_conda_settings(host: Host) -> CondaSettings:
    """A broken file is refused, because it may be the one that names the user's mirror."""
    values, broken = read_condarc(host)
    if broken:
        raise unreadable_settings_error(*broken.popitem())
    return CondaSettings(values, host)
