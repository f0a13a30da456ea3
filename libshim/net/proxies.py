"""Which proxy a request goes through."""

import ipaddress
import sys
import urllib.request
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import requests

from libshim.host import Host
from libshim.net.clients.settings import ConnectionSettings


def select_proxy(
    url: str,
    host: Host,
    primary_settings: Sequence[ConnectionSettings],
    fallback_settings: Sequence[ConnectionSettings],
) -> str | None:
    """Return the proxy for an address, or None to connect directly.

    `no_proxy` outranks everything. Then come the primary clients' settings, the variables or else
    Windows' own settings, and the other clients' settings.
    """
    variables = _read_proxy_variables(host)
    if _is_proxy_bypassed(url, variables.get("no", "")):
        return None
    tables = [dict(client.proxies) for client in primary_settings]
    tables.append(variables or _registry_proxies(url))
    tables += [dict(client.proxies) for client in fallback_settings]
    for table in tables:
        if proxy := requests.utils.select_proxy(url, table):
            return proxy
    return None


def _read_proxy_variables(host: Host) -> dict[str, str]:
    """Return the values of the `*_proxy` variables, by prefix: `https`, `all`, `no`."""
    values = {}
    for name, value in sorted(host.variables.items()):  # Lower case sorts last, and so wins.
        if name.lower().endswith("_proxy") and value:
            values[name.lower().removesuffix("_proxy")] = value
    return values


def _registry_proxies(url: str) -> dict[str, str]:
    """Return the proxies in Windows' settings, which pip and conda use when no variable is set."""
    if sys.platform != "win32":
        return {}
    library: Any = urllib.request  # Its stubs lack these two functions.
    if library.proxy_bypass_registry(urlsplit(url).hostname or ""):
        return {}
    return dict(library.getproxies_registry())


def _is_proxy_bypassed(url: str, no_proxy: str) -> bool:
    """Say whether an entry of `no_proxy` covers an address: as a network, a domain or `*`."""
    parts = urlsplit(url)
    hostname = parts.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        try:
            if ipaddress.ip_address(hostname) in ipaddress.ip_network(entry, strict=False):
                return True
        except ValueError:  # The host or the entry is not an IP address.
            if entry == "*":
                return True
            spellings = (f".{hostname}", f".{hostname}:{parts.port}")
            suffix = "." + entry.lstrip("*.")
            if any(spelling.endswith(suffix) for spelling in spellings):
                return True
    return False
