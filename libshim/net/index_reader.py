"""Requests to an index: bounded in time, size and tries, and with errors that are safe to show."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import requests

from libshim.host.privacy import redact, redact_in_text
from libshim.net.listing import public_channel_suffix
from libshim.net.retry import RequestFailed, RetryPolicy, request_with_retry
from libshim.net.session import Network

T = TypeVar("T")

_MAX_RESPONSE_SECONDS = 900


class IndexFailure(Exception):
    """The failure of an index to be of use. The text holds no credentials."""

    def __init__(self, url: str, problem: str, *, is_transient: bool = False) -> None:
        super().__init__(f"`{redact(url)}`{public_channel_suffix(url)} {redact_in_text(problem)}")
        self.is_transient = is_transient


class InvalidIndexResponse(Exception):
    """An answer that is not what an index sends. The text completes "the address ..."."""


@dataclass(frozen=True)
class IndexReader:
    """The maker of requests to indexes, which reports each failure as an `IndexFailure`."""

    network: Network
    retry_policy: RetryPolicy = RetryPolicy()  # noqa: RUF009 (frozen)

    def read(
        self,
        url: str,
        parse: Callable[[requests.Response], T],
        *,
        method: str = "GET",
        headers: dict[str, str] | None = None,
    ) -> T | None:
        """Return what `parse` makes of the answer, or None if the server has no such page."""
        try:
            return request_with_retry(
                self.network, self.retry_policy, url, parse, method=method, headers=headers
            )
        except InvalidIndexResponse as error:
            raise IndexFailure(url, str(error)) from None
        except RequestFailed as failure:
            if failure.status in (404, 410):
                return None
            raise IndexFailure(url, str(failure), is_transient=failure.is_transient) from None

    def exists(self, url: str) -> bool:
        """Say whether a server has a page.

        Only "not found" counts as no, because some servers refuse `HEAD`, or to list themselves.
        """
        try:
            return bool(self.read(url, lambda _: True, method="HEAD"))
        except IndexFailure:
            return True

    def fetch_size(self, url: str) -> int | None:
        """Ask a server for a file's size in bytes. Return None if it does not say."""
        headers = {"Accept-Encoding": "identity"}
        try:
            return self.read(url, _content_length, method="HEAD", headers=headers)
        except IndexFailure:
            return None


def limit_size_and_time(chunks: Iterator[bytes], megabytes: int) -> Iterator[bytes]:
    """Yield a body's chunks. Raise `InvalidIndexResponse` once it is too large or too slow."""
    deadline = time.monotonic() + _MAX_RESPONSE_SECONDS
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > megabytes << 20:
            raise InvalidIndexResponse(
                f"sent more than {megabytes} MB, which is too much for an index"
            )
        if time.monotonic() > deadline:
            raise InvalidIndexResponse(f"was still sending after {_MAX_RESPONSE_SECONDS} s")
        yield chunk


def _content_length(response: requests.Response) -> int | None:
    text = response.headers.get("Content-Length", "")
    return int(text) if text.isdecimal() else None
