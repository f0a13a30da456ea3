"""One download: resumed, retried, hashed as it arrives, and readable before it ends."""

import hashlib
import os
import re
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import requests

from libshim.model.formatting import format_size
from libshim.model.package import Download
from libshim.model.progress import Progress, ProgressCallback
from libshim.net.retry import RequestFailed, RetryPolicy, request_with_retry
from libshim.net.session import Network

MAX_DOWNLOAD_BYTES = 16 * 10**9
_CHUNK_BYTES = 1 << 18
_POLL_SECONDS = 0.1  # Seconds between looks at whether to stop.


class TransferCancelled(Exception):
    """The user pressed Ctrl-C, or another download failed."""


class TransferFailed(Exception):
    """The text is the cause, with no credentials."""


class WrongContent(TransferFailed):
    """What arrived is not the file that the index describes, and is not worth keeping."""


class Transfer:
    """Appends to `path` from a thread of its own, while inside a `with` block.

    A read from a socket cannot be interrupted. So nobody joins that thread: leaving the block
    takes the file from it, and it ends when it next wakes.
    """

    def __init__(
        self,
        download: Download,
        path: Path,
        network: Network,
        progress: Progress,
        patience: RetryPolicy,
        stop: threading.Event,
    ) -> None:
        self._download, self._path, self._network = download, path, network
        self._progress, self._retry_policy, self._stop = progress, patience, stop
        self._digest = hashlib.sha256()
        self._state_changed = threading.Condition()
        self._closed = threading.Event()
        self._size = 0
        self._has_ended = False
        self._failure: Exception | None = None
        self.was_resumed = False  # Whether the file was put together from more than one answer.

    def __enter__(self) -> "Transfer":
        self._file: IO[bytes] = open(self._path, "a+b", opener=_open_private)
        threading.Thread(target=self._run, name="transfer", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._state_changed:
            self._closed.set()
            self._file.close()

    def iter_chunks(self) -> Iterator[bytes]:
        with self._path.open("rb", buffering=0) as file:
            position = 0
            while available := self._wait_for_bytes(position) - position:
                if not (chunk := file.read(min(available, _CHUNK_BYTES))):
                    raise WrongContent("the file was changed on disk while it arrived")
                position += len(chunk)
                yield chunk

    def complete_file(self) -> Path:
        """Returns once the SHA-256 has matched."""
        self._wait_for_bytes(MAX_DOWNLOAD_BYTES)
        return self._path

    def _wait_for_bytes(self, position: int) -> int:
        """Until there are bytes past `position`, or never will be. Returns how many there are."""
        with self._state_changed:
            while not self._stop.is_set():
                if self._failure:
                    raise self._failure
                if self._has_ended or self._size > position:
                    return self._size
                self._state_changed.wait(_POLL_SECONDS)
        raise TransferCancelled

    def _run(self) -> None:
        failure = None
        try:
            label = f"Downloading {self._download.package}"
            with self._progress.task(label, self._download.size) as meter:
                self._file.seek(0)
                while chunk := self._file.read(_CHUNK_BYTES):
                    self.was_resumed = True
                    self._append_chunk(chunk, meter, write=False)
                if not self._has_expected_hash():
                    self._fetch(meter)
            if not self._has_expected_hash():
                raise WrongContent(
                    f"what {self._download.source} sent has the SHA-256 {self._digest.hexdigest()},"
                    f" and its index says {self._download.package.sha256}"
                )
        except Exception as error:  # Raised again in the thread that reads.
            failure = error
        with self._state_changed:
            self._has_ended, self._failure = True, failure
            self._state_changed.notify_all()

    def _has_expected_hash(self) -> bool:
        return self._digest.hexdigest() == (self._download.package.sha256 or "").lower()

    def _append_chunk(self, chunk: bytes, meter: ProgressCallback, *, write: bool = True) -> None:
        if self._size + len(chunk) > (self._download.size or MAX_DOWNLOAD_BYTES):
            raise WrongContent(f"{self._download.source} sent more than the file should hold")
        self._digest.update(chunk)
        with self._state_changed:
            if self._closed.is_set():
                raise TransferCancelled
            if write:
                self._file.write(chunk)
                self._file.flush()
            self._size += len(chunk)
            self._state_changed.notify_all()
        meter(self._size)

    def _fetch(self, meter: ProgressCallback) -> None:
        try:
            request_with_retry(
                self._network,
                self._retry_policy,
                self._download.url,
                partial(self._receive_body, meter),
                headers={"Accept-Encoding": "identity"},  # The hash is of the stored bytes.
                arrived=lambda: self._size,
                pause=self._wait_before_retry,
            )
        except RequestFailed as failure:
            if not self._has_expected_hash():  # A connection can break after the last byte.
                kind = WrongContent if failure.status == 416 else TransferFailed
                raise kind(f"{self._download.source} {failure}") from None

    def _wait_before_retry(self, problem: str, seconds: float) -> None:
        self.was_resumed = self._size > 0
        if not self._closed.is_set():
            when = f" in {seconds:.0f} s" if seconds >= 1 else ""
            self._progress.note(f"{self._download.source} {problem}. Trying again{when}.")
        if self._closed.wait(seconds):
            raise TransferCancelled

    def _receive_body(self, meter: ProgressCallback, response: requests.Response) -> None:
        position, total = self._parse_response_range(response)
        while chunk := response.raw.read(_CHUNK_BYTES, decode_content=False):
            if self._closed.is_set():
                raise TransferCancelled
            # A server that ignores `Range` sends again what is here already.
            if new := chunk[max(0, self._size - position) :]:
                self._append_chunk(new, meter)
            position += len(chunk)
        if self._size < (total or self._download.size or 0):
            raise requests.exceptions.ChunkedEncodingError  # As for any body that ends early.

    def _parse_response_range(self, response: requests.Response) -> tuple[int, int | None]:
        """Where in the file the answer starts, and the file's size."""
        source, headers = self._download.source, response.headers
        start, total = 0, response.raw.length_remaining
        if response.status_code == 206:
            span = re.fullmatch(
                r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)", headers.get("Content-Range", "")
            )
            if not span or int(span[1]) > self._size:
                raise WrongContent(f"{source} sent another part of the file than was asked for")
            start, total = int(span[1]), None if span[2] == "*" else int(span[2])
        # Some servers call everything HTML, but a login page is also small.
        if "html" in headers.get("Content-Type", "") and (total or 0) < 10**6:
            is_the_file = total is not None and total == self._download.size
            if not is_the_file:
                raise TransferFailed(f"{source} sent a web page, probably a login form")
        if total and total > MAX_DOWNLOAD_BYTES:
            limit = format_size(MAX_DOWNLOAD_BYTES)
            raise WrongContent(f"it is {format_size(total)}, and the limit is {limit}")
        return start, total


def _open_private(path: str, flags: int) -> int:
    """In a group's store, nobody else may change the file between its hashing and its use."""
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)
