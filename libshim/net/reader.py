"""Requests to an index: bounded in time, size and tries, and with errors that are safe to show."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import requests

from libshim.host.privacy import redact, redact_in_text
from libshim.net.listing import channel_note
from libshim.net.patience import Patience, RequestFailed, persist
from libshim.net.session import Network

T = TypeVar("T")

_LONGEST_ANSWER = 900  # Seconds.


class IndexFailure(Exception):
    """An index cannot be used. The text holds no credentials."""

    def __init__(self, url: str, problem: str, *, may_pass: bool = False) -> None:
        super().__init__(f"`{redact(url)}`{channel_note(url)} {redact_in_text(problem)}")
        self.may_pass = may_pass


class Nonsense(Exception):
    """An answer that is not what an index sends. The text completes "the address ..."."""


@dataclass(frozen=True)
class Reader:
    network: Network
    patience: Patience = Patience()  # noqa: RUF009 (frozen)

    def read(
        self,
        url: str,
        parse: Callable[[requests.Response], T],
        *,
        method: str = "GET",
        headers: dict[str, str] | None = None,
    ) -> T | None:
        """What `parse` makes of the answer, or None if the server has no such page."""
        try:
            return persist(self.network, self.patience, url, parse, method=method, headers=headers)
        except Nonsense as error:
            raise IndexFailure(url, str(error)) from None
        except RequestFailed as failure:
            if failure.status in (404, 410):
                return None
            raise IndexFailure(url, str(failure), may_pass=failure.may_pass) from None

    def exists(self, url: str) -> bool:
        """Only "not found" counts as no: some servers refuse `HEAD`, or to list themselves."""
        try:
            return bool(self.read(url, lambda _: True, method="HEAD"))
        except IndexFailure:
            return True

    def size(self, url: str) -> int | None:
        def length(response: requests.Response) -> int | None:
            text = response.headers.get("Content-Length", "")
            return int(text) if text.isdecimal() else None

        try:
            return self.read(url, length, method="HEAD", headers={"Accept-Encoding": "identity"})
        except IndexFailure:
            return None


def bounded(chunks: Iterator[bytes], megabytes: int) -> Iterator[bytes]:
    deadline, total = time.monotonic() + _LONGEST_ANSWER, 0
    for chunk in chunks:
        total += len(chunk)
        if total > megabytes << 20:
            raise Nonsense(f"sent more than {megabytes} MB, which is too much for an index")
        if time.monotonic() > deadline:
            raise Nonsense(f"was still sending after {_LONGEST_ANSWER} s")
        yield chunk
