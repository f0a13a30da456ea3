"""HTTP sessions that reach a server the way the user's pip, uv or conda would."""

import base64
import io
import ipaddress
import netrc
import os
import re
import ssl
import sys
import threading
import urllib.request
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import truststore
import urllib3
from requests.adapters import HTTPAdapter

from libshim import __version__
from libshim.host import Host
from libshim.model.errors import InputError, describe_os_error
from libshim.net.clients.conda import read_conda_settings
from libshim.net.clients.pip import read_pip_settings
from libshim.net.clients.settings import ConnectionSettings
from libshim.net.clients.uv import read_uv_settings

_CONDA_FILE = re.compile(r"(\.conda|\.tar\.bz2|\.msgpack\.zst|/repodata\.json(\.zst)?)(\?|#|$)")


def file_url_to_path(url: str) -> Path:
    """The file that a `file:` URL names."""
    parts = urlsplit(url)
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(share + urllib.request.url2pathname(parts.path))


class Network:
    """Settings are read at the first use. Threads share the connections, but not the sessions."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()

    def session_for(self, url: str) -> requests.Session:
        session = requests.Session()
        session.trust_env = False  # The environment comes from `Host`.
        session.headers["User-Agent"] = f"libshim/{__version__}"
        for scheme in ("http://", "https://"):
            session.mount(scheme, self._adapter_for(url))
        if url.startswith("file:"):  # Otherwise a server could redirect us to a local file.
            session.mount("file:", _FileAdapter())
        return session

    def connection_settings_for(
        self, url: str
    ) -> tuple[list[ConnectionSettings], list[ConnectionSettings]]:
        """The settings of the clients that would fetch this, and those of the others."""
        adapter = self._adapter_for(url)
        return adapter.primary_settings, adapter.fallback_settings

    def _adapter_for(self, url: str) -> "_ClientAdapter":
        with self._lock:
            python, conda = self._adapters
        return conda if _CONDA_FILE.search(url) else python

    @cached_property
    def _adapters(self) -> tuple["_ClientAdapter", "_ClientAdapter"]:
        host = self._host
        python = [read_pip_settings(host).connection, read_uv_settings(host).connection]
        conda = [read_conda_settings(host).connection]
        return _ClientAdapter(host, python, conda), _ClientAdapter(host, conda, python)


class _ClientAdapter(HTTPAdapter):
    """Decides for each request, so that a redirect gets its own host's proxy, login and trust.

    Many who set up pip for their company's proxy have no conda, so the `others` lend their proxy
    and their authorities. They never turn verification off.
    """

    def __init__(
        self, host: Host, own: list[ConnectionSettings], others: list[ConnectionSettings]
    ) -> None:
        super().__init__(pool_maxsize=16)
        self._host, self.primary_settings, self.fallback_settings = host, own, others
        self._netrc = _read_netrc(host)
        self._ssl_contexts: dict[bool, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        url = str(request.url)
        parts = urlsplit(url)
        login = self._netrc.authenticators(parts.hostname or "") if self._netrc else None
        if login and "Authorization" not in request.headers:
            secret = f"{login[0] or login[1]}:{login[2]}".encode()
            request.headers["Authorization"] = "Basic " + base64.b64encode(secret).decode()
        unverified = {
            name.lower() for client in self.primary_settings for name in client.unverified_hosts
        }
        spellings = {"*", parts.hostname, parts.netloc.rpartition("@")[2].lower()}
        proxy = self._select_proxy(url)
        options["verify"] = unverified.isdisjoint(spellings)
        options["proxies"] = {"all": proxy} if proxy else {}
        return super().send(request, **options)

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        address, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if address["scheme"] != "https":
            return address, options
        with self._lock:
            context = self._ssl_contexts.get(verify) or self._create_ssl_context(verify)
            # truststore locks its context for a whole handshake, so one stall would stop us all.
            if not isinstance(context, truststore.SSLContext):
                self._ssl_contexts[verify] = context
        return address, {**options, "ssl_context": context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The context holds all trust. requests would add its own bundle to it."""

    def _create_ssl_context(self, verify: bool) -> ssl.SSLContext:
        """A bundle that is named for this client replaces the system's store. The rest add to it.

        `SSL_CERT_FILE` is among the rest because conda's activation sets it on Windows.
        """
        own = [path for client in self.primary_settings for path in client.ca_bundles]
        lent = [
            path
            for client in self.fallback_settings
            for path in client.ca_bundles
            if os.path.exists(path)
        ]
        named = self._ca_bundles_from_variables("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        bundles = (
            (own or lent) + named + self._ca_bundles_from_variables("SSL_CERT_FILE", "SSL_CERT_DIR")
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not verify:
            context.check_hostname, context.verify_mode, bundles = False, ssl.CERT_NONE, []
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
        elif not own and not named:
            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            for path in dict.fromkeys(bundles):
                context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
            for client in self.primary_settings:
                if client.client_certificate:
                    path = client.client_certificate
                    context.load_cert_chain(path, client.client_key, password="")
                    break
        except OSError as error:
            raise InputError(
                "download-failed",
                f"cannot use the certificates in `{path}`",
                cause=describe_os_error(error),
                hint="correct the pip, uv or conda setting, or the variable, that names this file.",
            ) from None
        return context

    def _ca_bundles_from_variables(self, *variables: str) -> list[Path]:
        """They are often left over from a deleted conda environment."""
        paths = (path for variable in variables for path in self._host.paths_in_variable(variable))
        return list(filter(os.path.exists, paths))

    def _select_proxy(self, url: str) -> str | None:
        variables = {
            name.lower().removesuffix("_proxy"): value
            for name, value in sorted(self._host.variables.items())  # Lower case wins.
            if name.lower().endswith("_proxy") and value
        }
        if _is_proxy_bypassed(url, variables.get("no", "")):
            return None
        own, others = (
            [dict(c.proxies) for c in group]
            for group in (self.primary_settings, self.fallback_settings)
        )
        tables = [*own, variables or _registry_proxies(url), *others]
        return next(filter(None, (requests.utils.select_proxy(url, t) for t in tables)), None)


def _registry_proxies(url: str) -> dict[str, str]:
    """The proxy in Windows' own settings, which pip and conda use when no variable is set."""
    if sys.platform != "win32":
        return {}
    library: Any = urllib.request  # Its stubs lack these two.
    is_exempt = library.proxy_bypass_registry(urlsplit(url).hostname or "")
    return {} if is_exempt else library.getproxies_registry()


def _is_proxy_bypassed(url: str, no_proxy: str) -> bool:
    parts = urlsplit(url)
    name = parts.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        try:
            if ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False):
                return True
        except ValueError:
            suffix = "." + entry.lstrip("*.")
            if entry == "*" or any(
                s.endswith(suffix) for s in (f".{name}", f".{name}:{parts.port}")
            ):
                return True
    return False


def _read_netrc(host: Host) -> netrc.netrc | None:
    """A broken file is passed over, as pip and conda do."""
    for path in host.paths_in_variable("NETRC") or [host.home / ".netrc", host.home / "_netrc"]:
        try:
            return netrc.netrc(path)
        except (OSError, netrc.NetrcParseError, UnicodeError):
            continue
    return None


class _FileAdapter(HTTPAdapter):
    """Serves `file:` URLs like a server that ignores `Range`."""

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        path = file_url_to_path(str(request.url))
        body: io.BufferedIOBase = io.BytesIO()
        try:
            status, headers = 200, {"Content-Length": str(path.stat().st_size)}
            if request.method != "HEAD":
                body = path.open("rb")
        except OSError as error:
            status, headers = 403 if isinstance(error, PermissionError) else 404, {}
        raw = urllib3.HTTPResponse(
            body, headers, status, preload_content=False, request_method=request.method
        )
        return self.build_response(request, raw)
