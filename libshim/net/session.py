"""HTTP sessions that reach a server the way the user's pip, uv or conda would."""

import base64
import io
import netrc
import re
import ssl
import threading
import urllib.request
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
from libshim.net.certificates import create_ssl_context
from libshim.net.clients.conda import read_conda_settings
from libshim.net.clients.pip import read_pip_settings
from libshim.net.clients.settings import ConnectionSettings
from libshim.net.clients.uv import read_uv_settings
from libshim.net.proxies import select_proxy

_CONDA_FILE = re.compile(r"(\.conda|\.tar\.bz2|\.msgpack\.zst|/repodata\.json(\.zst)?)(\?|#|$)")


def file_url_to_path(url: str) -> Path:
    """Return the file that a `file:` URL names."""
    parts = urlsplit(url)
    share = f"//{parts.netloc}" if parts.netloc not in ("", "localhost") else ""
    return Path(share + urllib.request.url2pathname(parts.path))


class Network:
    """The source of HTTP sessions, which reads the clients' settings at its first use.

    Threads share the connections, but not the sessions.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = threading.Lock()

    def session_for(self, url: str) -> requests.Session:
        """Return a new session with the settings of the clients that would fetch an address."""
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
        """Return the settings of the clients that would fetch an address, then of the others."""
        adapter = self._adapter_for(url)
        return adapter.primary_settings, adapter.fallback_settings

    def _adapter_for(self, url: str) -> "_ClientAdapter":
        """Return conda's adapter for a conda package or index, and else that of pip and uv."""
        with self._lock:
            python_adapter, conda_adapter = self._adapters
        if _CONDA_FILE.search(url):
            return conda_adapter
        return python_adapter

    @cached_property
    def _adapters(self) -> tuple["_ClientAdapter", "_ClientAdapter"]:
        """The adapter that acts as pip and uv, and the one that acts as conda."""
        host = self._host
        python = [read_pip_settings(host).connection, read_uv_settings(host).connection]
        conda = [read_conda_settings(host).connection]
        return _ClientAdapter(host, python, conda), _ClientAdapter(host, conda, python)


class _ClientAdapter(HTTPAdapter):
    """An adapter that picks the proxy, login and trust per request, so a redirect gets its own.

    Many who set up pip for their company's proxy have no conda, so the fallback settings lend
    their proxy and their certificate authorities. They never turn verification off.
    """

    def __init__(
        self,
        host: Host,
        primary_settings: list[ConnectionSettings],
        fallback_settings: list[ConnectionSettings],
    ) -> None:
        super().__init__(pool_maxsize=16)
        self._host = host
        self.primary_settings = primary_settings
        self.fallback_settings = fallback_settings
        self._netrc = _read_netrc(host)
        self._ssl_contexts: dict[bool, ssl.SSLContext] = {}
        self._lock = threading.Lock()

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        """Send a request with the login, the verification and the proxy for its host."""
        url = str(request.url)
        self._add_netrc_login(request)
        options["verify"] = self._should_verify(url)
        options["proxies"] = {}
        if proxy := select_proxy(url, self._host, self.primary_settings, self.fallback_settings):
            options["proxies"]["all"] = proxy
        return super().send(request, **options)

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        """Add our own SSL context to the options of an HTTPS connection pool."""
        address, options = super().build_connection_pool_key_attributes(request, verify, cert)
        if address["scheme"] != "https":
            return address, options
        with self._lock:
            context = self._ssl_contexts.get(verify)
            if not context:
                context = create_ssl_context(
                    self._host, self.primary_settings, self.fallback_settings, verify=verify
                )
            # truststore locks its context for a whole handshake, so one stall would stop us all.
            if not isinstance(context, truststore.SSLContext):
                self._ssl_contexts[verify] = context
        return address, {**options, "ssl_context": context}

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing: the context holds all trust, and requests would add its own bundle to it."""

    def _add_netrc_login(self, request: requests.PreparedRequest) -> None:
        """Add the login that `.netrc` has for a request's host, unless the request has one."""
        if not self._netrc or "Authorization" in request.headers:
            return
        hostname = urlsplit(str(request.url)).hostname or ""
        if login := self._netrc.authenticators(hostname):
            user, account, password = login
            secret = f"{user or account}:{password}".encode()
            request.headers["Authorization"] = "Basic " + base64.b64encode(secret).decode()

    def _should_verify(self, url: str) -> bool:
        """Say whether a server's certificate is checked. Only a primary setting can exempt it."""
        parts = urlsplit(url)
        spellings = {"*", parts.hostname, parts.netloc.rpartition("@")[2].lower()}
        for client in self.primary_settings:
            for unverified_host in client.unverified_hosts:
                if unverified_host.lower() in spellings:
                    return False
        return True


def _read_netrc(host: Host) -> netrc.netrc | None:
    """Return the user's `.netrc`, if any. A broken file is passed over, as pip and conda do."""
    paths = host.paths_in_variable("NETRC") or [host.home / ".netrc", host.home / "_netrc"]
    for path in paths:
        try:
            return netrc.netrc(path)
        except (OSError, netrc.NetrcParseError, UnicodeError):
            continue
    return None


class _FileAdapter(HTTPAdapter):
    """An adapter that serves `file:` URLs like a server that ignores `Range`."""

    def send(  # type: ignore[override]
        self, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        """Answer with the file, or with 403 or 404 if it cannot be read."""
        path = file_url_to_path(str(request.url))
        body: io.BufferedIOBase = io.BytesIO()
        status = 200
        try:
            headers = {"Content-Length": str(path.stat().st_size)}
            if request.method != "HEAD":
                body = path.open("rb")
        except OSError as error:
            status = 403 if isinstance(error, PermissionError) else 404
            headers = {}
        raw = urllib3.HTTPResponse(
            body, headers, status, preload_content=False, request_method=request.method
        )
        return self.build_response(request, raw)
