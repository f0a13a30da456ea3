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
_POLL_SECONDS = 0.1  # How often a reader looks at whether to stop.
_CONTENT_RANGE = re.compile(r"bytes (?P<start>\d{1,18})-\d+/(?P<total>\d{1,18}|\*)")


class TransferCancelled(Exception):
    """The user pressed Ctrl-C, or another download failed."""


class TransferFailed(Exception):
    """A failed download. The text is the cause, with no credentials."""


class WrongContent(TransferFailed):
    """What arrived is not the file that the index describes, and is not worth keeping."""


class Transfer:
    """A download that appends to `path` from a thread of its own, while inside a `with` block.

    A read from a socket cannot be interrupted. So nobody joins that thread: leaving the block
    takes the file from it, and it ends when it next wakes.
    """

    def __init__(
        self,
        download: Download,
        path: Path,
        network: Network,
        progress: Progress,
        retry_policy: RetryPolicy,
        stop: threading.Event,
    ) -> None:
        self._download = download
        self._path = path
        self._network = network
        self._progress = progress
        self._retry_policy = retry_policy
        self._stop = stop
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
        """Yield the file's bytes from the start, as they arrive."""
        with self._path.open("rb", buffering=0) as file:
            position = 0
            while available := self._wait_for_bytes(position) - position:
                chunk = file.read(min(available, _CHUNK_BYTES))
                if not chunk:
                    raise WrongContent("the file was changed on disk while it arrived")
                position += len(chunk)
                yield chunk

    def complete_file(self) -> Path:
        """Wait until the file is whole and its SHA-256 has matched, and return its path."""
        self._wait_for_bytes(MAX_DOWNLOAD_BYTES)
        return self._path

    def _wait_for_bytes(self, position: int) -> int:
        """Wait until there are bytes past `position`, or never will be. Return the size so far."""
        with self._state_changed:
            while not self._stop.is_set():
                if self._failure:
                    raise self._failure
                if self._has_ended or self._size > position:
                    return self._size
                self._state_changed.wait(_POLL_SECONDS)
        raise TransferCancelled

    def _run(self) -> None:
        """Do the download in this thread, and tell the readers how it ended."""
        failure = None
        try:
            self._download_and_verify()
        except Exception as error:  # Raised again in the thread that reads.
            failure = error
        with self._state_changed:
            self._has_ended = True
            self._failure = failure
            self._state_changed.notify_all()

    def _download_and_verify(self) -> None:
        """Fetch what the file still lacks, and raise `WrongContent` if its hash is wrong."""
        label = f"Downloading {self._download.package}"
        with self._progress.task(label, self._download.size) as meter:
            self._hash_existing_bytes(meter)
            if not self._has_expected_hash():
                self._fetch(meter)
        if not self._has_expected_hash():
            raise WrongContent(
                f"what {self._download.source} sent has the SHA-256 {self._digest.hexdigest()},"
                f" and its index says {self._download.package.sha256}"
            )

    def _hash_existing_bytes(self, meter: ProgressCallback) -> None:
        """Count and hash what an earlier download left in the file."""
        self._file.seek(0)
        while chunk := self._file.read(_CHUNK_BYTES):
            self.was_resumed = True
            self._append_chunk(chunk, meter, write=False)

    def _has_expected_hash(self) -> bool:
        return self._digest.hexdigest() == (self._download.package.sha256 or "").lower()

    def _append_chunk(self, chunk: bytes, meter: ProgressCallback, *, write: bool = True) -> None:
        """Hash a chunk, write it unless it is in the file already, and wake the readers."""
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
        """Request the rest of the file, with retries."""
        try:
            request_with_retry(
                self._network,
                self._retry_policy,
                self._download.url,
                partial(self._receive_body, meter),
                headers={"Accept-Encoding": "identity"},  # The hash is of the stored bytes.
                bytes_received=lambda: self._size,
                pause=self._wait_before_retry,
            )
        except RequestFailed as failure:
            if self._has_expected_hash():  # A connection can break after the last byte.
                return
            cause = f"{self._download.source} {failure}"
            if failure.status == 416:  # The server's file has nothing past what is here.
                raise WrongContent(cause) from None
            raise TransferFailed(cause) from None

    def _wait_before_retry(self, problem: str, seconds: float) -> None:
        """Tell the user of a failed try, and pause. Raise `TransferCancelled` once closed."""
        self.was_resumed = self._size > 0
        if not self._closed.is_set():
            when = f" in {seconds:.0f} s" if seconds >= 1 else ""
            self._progress.note(f"{self._download.source} {problem}. Trying again{when}.")
        if self._closed.wait(seconds):
            raise TransferCancelled

    def _receive_body(self, meter: ProgressCallback, response: requests.Response) -> None:
        """Append the bytes of a response that the file does not have yet."""
        position, total = self._parse_response_range(response)
        self._check_is_the_file(response, total)
        while chunk := response.raw.read(_CHUNK_BYTES, decode_content=False):
            if self._closed.is_set():
                raise TransferCancelled
            # A server that ignores `Range` sends again what is here already.
            overlap = max(0, self._size - position)
            if new_bytes := chunk[overlap:]:
                self._append_chunk(new_bytes, meter)
            position += len(chunk)
        if self._size < (total or self._download.size or 0):
            raise requests.exceptions.ChunkedEncodingError  # As for any body that ends early.

    def _parse_response_range(self, response: requests.Response) -> tuple[int, int | None]:
        """Return where in the file a response starts, and the file's size if it is given."""
        if response.status_code != 206:
            return 0, response.raw.length_remaining
        span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not span or int(span["start"]) > self._size:
            source = self._download.source
            raise WrongContent(f"{source} sent another part of the file than was asked for")
        total = None if span["total"] == "*" else int(span["total"])
        return int(span["start"]), total

    def _check_is_the_file(self, response: requests.Response, total: int | None) -> None:
        """Raise `TransferFailed` if a response is a web page, or too large to be a package."""
        # Some servers call everything HTML, but a login page is also small.
        is_html = "html" in response.headers.get("Content-Type", "")
        is_small = (total or 0) < 10**6
        has_expected_size = total is not None and total == self._download.size
        if is_html and is_small and not has_expected_size:
            raise TransferFailed(f"{self._download.source} sent a web page, probably a login form")
        if total and total > MAX_DOWNLOAD_BYTES:
            limit = format_size(MAX_DOWNLOAD_BYTES)
            raise WrongContent(f"it is {format_size(total)}, and the limit is {limit}")


def _open_private(path: str, flags: int) -> int:
    """Open a file that only its owner may use, without following a link.

    In a group's store, nobody else may change the file between its hashing and its use.
    """
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o600)
