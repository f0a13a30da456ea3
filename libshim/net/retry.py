"""The one retry policy, for indexes and downloads alike."""

import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import BadStatusLine, responses
from typing import TypeVar

import requests
import urllib3
from urllib3.exceptions import InvalidHeader, MaxRetryError

from libshim.host.privacy import redact_in_text
from libshim.net.clients.settings import ConnectionSettings
from libshim.net.session import Network

T = TypeVar("T")

_TRANSIENT_STATUSES = (408, 425, 429, 500, *range(502, 600))


@dataclass(frozen=True)
class RetryPolicy:
    """What holds where pip, uv and conda are not set up otherwise. Times are in seconds."""

    timeout: float = 30  # Of silence.
    tries: int = 4  # In a row that bring nothing new.
    backoff: float = 0.5  # The pauses are 0, 2, 4, 8... times this.
    max_retry_after: float = 120  # That a server may ask for.
    connect_timeout: float | None = None  # None for the same as `timeout`.

    def apply_client_settings(
        self, own: list[ConnectionSettings], others: list[ConnectionSettings]
    ) -> "RetryPolicy":
        """Another client's setting can only add patience: a slow line is slow for every client."""

        def setting(name: str, default: float) -> float:
            ours, theirs = (
                [value for client in clients if (value := getattr(client, name)) is not None]
                for clients in (own, others)
            )
            return float(max(ours or [default, *theirs]))

        timeout = setting("timeout", self.timeout) or self.timeout  # 0 would fail every request.
        return replace(
            self,
            timeout=timeout,
            connect_timeout=setting("connect_timeout", self.connect_timeout or timeout) or timeout,
            tries=int(setting("retries", self.tries - 1)) + 1,
            backoff=setting("backoff", self.backoff),
        )


class RequestFailed(Exception):
    """The text completes "the server ...", and holds no credentials."""

    def __init__(self, problem: str, status: int = 0, *, may_pass: bool = False) -> None:
        super().__init__(problem)
        self.status, self.is_transient = status, may_pass


def request_with_retry(
    network: Network,
    patience: RetryPolicy,
    url: str,
    consume: Callable[[requests.Response], T],
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    arrived: Callable[[], int] = lambda: 0,
    pause: Callable[[str, float], None] = lambda problem, seconds: time.sleep(seconds),
) -> T:
    """What `consume` makes of the answer. Each try asks only for what has not `arrived`.

    `Retry` is driven from here because, mounted on the session, it would not see a body break off.
    """
    patience = patience.apply_client_settings(*network.connection_settings_for(url))
    timeouts = (patience.connect_timeout or patience.timeout, patience.timeout)
    session = network.session_for(url)  # Not closed: its connections are shared.
    session.headers.update(headers or {})
    retry = fresh = urllib3.Retry(patience.tries - 1, backoff_factor=patience.backoff)
    tries = 0
    while True:
        if start := arrived():
            session.headers["Range"] = f"bytes={start}-"
        tries, asked = tries + 1, 0.0
        try:
            with session.request(method, url, stream=True, timeout=timeouts) as response:
                if response.status_code < 300:
                    return consume(response)
                with suppress(InvalidHeader):
                    asked = retry.get_retry_after(response.raw) or 0
                failure = _classify_status(response.status_code)
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            failure = _classify_error(error, patience)
        if not failure.is_transient:
            raise failure
        if asked > patience.max_retry_after:
            raise RequestFailed(f"{failure}, and asks for a wait of {asked:.0f} s", may_pass=True)
        try:
            retry = (fresh if arrived() > start else retry).increment()
        except MaxRetryError:
            count = "1 try" if tries == 1 else f"{tries} tries"
            raise RequestFailed(f"{failure} ({count})", may_pass=True) from None
        pause(str(failure), max(asked, retry.get_backoff_time()))


def _classify_status(status: int) -> RequestFailed:
    problem = f"answered {status} {responses.get(status, '')}".strip()
    if status in (401, 403, 407):
        problem += ", and may need a login"
    return RequestFailed(problem, status, may_pass=status in _TRANSIENT_STATUSES)


def _classify_error(error: BaseException, patience: RetryPolicy) -> RequestFailed:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    detail = _redacted_error_text(causes[-1])
    if isinstance(error, ValueError):  # Its text can quote a password in a form that is missed.
        return RequestFailed("is not a usable address, or its proxy is not")
    if isinstance(error, requests.TooManyRedirects):
        return RequestFailed("redirects without end")
    if isinstance(causes[-1], ssl.SSLCertVerificationError) or "certificate" in detail.lower():
        return RequestFailed(f"has a certificate that could not be verified ({detail})")
    if isinstance(error, requests.ConnectTimeout):
        problem = f"could not be reached in {patience.connect_timeout:g} s"
    elif any(isinstance(cause, TimeoutError) for cause in causes):
        problem = f"did not answer in {patience.timeout:g} s"
    elif isinstance(error, requests.exceptions.ProxyError):
        problem = f"could not be reached through the proxy ({detail})"
    elif isinstance(error, requests.ConnectionError):
        problem = f"could not be reached ({detail})"
    else:
        problem = "broke off its answer"
    return RequestFailed(problem, may_pass=True)


def _redacted_error_text(error: BaseException) -> str:
    """Return what an error says, with no part of the request's address but its host."""
    if isinstance(error, BadStatusLine) and not isinstance(error, OSError):
        return "its answer is not HTTP"  # The text is the server's, which may echo the request.
    return redact_in_text(getattr(error, "strerror", None) or str(error))
