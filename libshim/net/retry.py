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
    """The timeouts and tries that hold where pip, uv and conda set none. Times are in seconds."""

    timeout: float = 30  # How long a server may be silent.
    tries: int = 4  # How many tries in a row may bring nothing new.
    backoff: float = 0.5  # The pauses are 0, 2, 4, 8... times this.
    max_retry_after: float = 120  # The longest wait that a server may ask for.
    connect_timeout: float | None = None  # None for the same as `timeout`.

    def apply_client_settings(
        self, own: list[ConnectionSettings], others: list[ConnectionSettings]
    ) -> "RetryPolicy":
        """Return this policy as changed by the settings of pip, uv and conda.

        The clients that would make the request (`own`) decide. The `others` can only raise a
        default: a slow line is slow for every client.
        """

        def setting(name: str, default: float) -> float:
            if own_values := _list_set_values(own, name):
                return float(max(own_values))
            return float(max([default, *_list_set_values(others, name)]))

        timeout = setting("timeout", self.timeout) or self.timeout  # 0 would fail every request.
        return replace(
            self,
            timeout=timeout,
            connect_timeout=setting("connect_timeout", self.connect_timeout or timeout) or timeout,
            tries=int(setting("retries", self.tries - 1)) + 1,
            backoff=setting("backoff", self.backoff),
        )


class RequestFailed(Exception):
    """A failed request. The text completes "the server ...", and holds no credentials."""

    def __init__(self, problem: str, status: int = 0, *, is_transient: bool = False) -> None:
        super().__init__(problem)
        self.status = status
        self.is_transient = is_transient


def request_with_retry(
    network: Network,
    policy: RetryPolicy,
    url: str,
    consume: Callable[[requests.Response], T],
    *,
    method: str = "GET",
    headers: Mapping[str, str] | None = None,
    bytes_received: Callable[[], int] = lambda: 0,
    pause: Callable[[str, float], None] = lambda problem, seconds: time.sleep(seconds),
) -> T:
    """Make a request, and return what `consume` makes of the answer, or raise `RequestFailed`.

    Each try asks only for what lies past `bytes_received`. urllib3's `Retry` is driven from here
    because, mounted on the session, it would not see a body break off.
    """
    policy = policy.apply_client_settings(*network.connection_settings_for(url))
    timeouts = (policy.connect_timeout or policy.timeout, policy.timeout)
    session = network.session_for(url)  # Not closed: its connections are shared.
    session.headers.update(headers or {})
    fresh_retry = urllib3.Retry(policy.tries - 1, backoff_factor=policy.backoff)
    retry = fresh_retry
    tries = 0
    while True:
        start = bytes_received()
        if start:
            session.headers["Range"] = f"bytes={start}-"
        tries += 1
        retry_after = 0.0
        try:
            with session.request(method, url, stream=True, timeout=timeouts) as response:
                if response.status_code < 300:
                    return consume(response)
                with suppress(InvalidHeader):
                    retry_after = retry.get_retry_after(response.raw) or 0
                failure = _classify_status(response.status_code)
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            failure = _classify_error(error, policy)

        if not failure.is_transient:
            raise failure
        if retry_after > policy.max_retry_after:
            problem = f"{failure}, and asks for a wait of {retry_after:.0f} s"
            raise RequestFailed(problem, is_transient=True)
        if bytes_received() > start:  # Progress starts the count of tries again.
            retry = fresh_retry
        try:
            retry = retry.increment()
        except MaxRetryError:
            count = "1 try" if tries == 1 else f"{tries} tries"
            raise RequestFailed(f"{failure} ({count})", is_transient=True) from None
        pause(str(failure), max(retry_after, retry.get_backoff_time()))


def _list_set_values(clients: list[ConnectionSettings], name: str) -> list[float]:
    """Return a setting's value in each client that sets it."""
    values = []
    for client in clients:
        value = getattr(client, name)
        if value is not None:
            values.append(value)
    return values


def _classify_status(status: int) -> RequestFailed:
    """Return the failure that an HTTP status stands for."""
    problem = f"answered {status} {responses.get(status, '')}".strip()
    if status in (401, 403, 407):
        problem += ", and may need a login"
    return RequestFailed(problem, status, is_transient=status in _TRANSIENT_STATUSES)


def _classify_error(error: BaseException, policy: RetryPolicy) -> RequestFailed:
    """Return the failure that an error from requests or urllib3 stands for."""
    causes = _list_causes(error)
    root_cause = causes[-1]
    detail = _redacted_error_text(root_cause)
    if isinstance(error, ValueError):  # Its text can quote a password in a form that is missed.
        return RequestFailed("is not a usable address, or its proxy is not")
    if isinstance(error, requests.TooManyRedirects):
        return RequestFailed("redirects without end")
    if isinstance(root_cause, ssl.SSLCertVerificationError) or "certificate" in detail.lower():
        return RequestFailed(f"has a certificate that could not be verified ({detail})")

    if isinstance(error, requests.ConnectTimeout):
        problem = f"could not be reached in {policy.connect_timeout:g} s"
    elif any(isinstance(cause, TimeoutError) for cause in causes):
        problem = f"did not answer in {policy.timeout:g} s"
    elif isinstance(error, requests.exceptions.ProxyError):
        problem = f"could not be reached through the proxy ({detail})"
    elif isinstance(error, requests.ConnectionError):
        problem = f"could not be reached ({detail})"
    else:
        problem = "broke off its answer"
    return RequestFailed(problem, is_transient=True)


def _list_causes(error: BaseException) -> list[BaseException]:
    """Return an error and the chain of errors behind it, with the root cause last."""
    causes = [error]
    cause = error.__cause__ or error.__context__
    while cause and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return causes


def _redacted_error_text(error: BaseException) -> str:
    """Return what an error says, with no part of the request's address but its host."""
    if isinstance(error, BadStatusLine) and not isinstance(error, OSError):
        return "its answer is not HTTP"  # The text is the server's, which may echo the request.
    return redact_in_text(getattr(error, "strerror", None) or str(error))
