"""Downloads several packages at once, and unpacks each as it comes."""

import re
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress

from libshim.host.disk import remove
from libshim.host.privacy import redact_in_text
from libshim.model.errors import LibshimError
from libshim.model.package import Download
from libshim.model.platform import System
from libshim.model.progress import Progress
from libshim.model.words import size_text
from libshim.net.patience import Patience
from libshim.net.session import Network
from libshim.net.transfer import Stopped, Transfer, TransferFailed, WrongContent
from libshim.store import files
from libshim.store.archives.limits import BadArchive, check_archive_size
from libshim.store.entries import Entry
from libshim.store.layout import Layout
from libshim.store.unpacking import Order

_AT_ONCE = 4


class Fetch:
    def __init__(
        self,
        layout: Layout,
        system: System,
        network: Network,
        progress: Progress,
        patience: Patience | None,
    ) -> None:
        self._layout, self._system, self._network = layout, system, network
        self._progress, self._patience = progress, patience or Patience()
        self._stop = threading.Event()

    def run(self, downloads: Sequence[Download]) -> list[Entry]:
        orders = [(download, self._order(download)) for download in downloads]
        jobs = [(download, order) for download, order in orders if order.lacking()]
        jobs.sort(key=lambda job: -(job[0].size or 0))  # The longest starts first.
        # Unpacked files outweigh their archive, which stays until they are all out.
        sizes = [download.size or 0 for download, _ in jobs]
        needed = sum(sizes) + max(sizes, default=0) - self._kept(jobs)
        files.require_space(self._layout.root, needed)

        with ThreadPoolExecutor(_AT_ONCE, "fetch") as pool:
            try:
                futures = [pool.submit(self._get, *job) for job in jobs]
                while True:  # On Windows only a wait with a time limit hears Ctrl-C.
                    done, running = wait(futures, 0.2, FIRST_EXCEPTION)
                    if not running or any(future.exception() for future in done):
                        break
            finally:
                self._stop.set()
        for (download, _), future in zip(jobs, futures, strict=True):
            try:
                with suppress(Stopped):
                    future.result()
            except (TransferFailed, BadArchive) as error:
                raise _failure(download, str(error), self._kept(jobs)) from None
        for download, order in orders:
            if not order.stored():
                raise _failure(download, f"it holds no {' or '.join(download.families)}")
        return list(dict.fromkeys(entry for _, order in orders for entry in order.stored()))

    def _order(self, download: Download) -> Order:
        sha256 = (download.package.sha256 or "").lower()
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise _failure(download, f"{download.source} gives no SHA-256 to check it by")
        try:
            check_archive_size(download.size or 0)
        except BadArchive as error:
            raise _failure(download, str(error)) from None
        return Order(
            layout=self._layout,
            package=download.package,
            sha256=sha256,
            families=download.families,
            system=self._system,
            progress=self._progress,
            check_stop=self._check_stop,
        )

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise Stopped

    def _get(self, download: Download, order: Order) -> None:
        self._check_stop()
        with order.lock():
            if order.lacking() and not self._attempt(download, order, last=False):
                self._progress.note(f"The resumed {download.package} is wrong. Starting afresh.")
                self._attempt(download, order, last=True)

    def _attempt(self, download: Download, order: Order, *, last: bool) -> bool:
        """False if the hash was wrong, and bytes from an earlier answer may be to blame."""
        path = self._layout.partial(order.sha256)
        transfer = Transfer(
            download, path, self._network, self._progress, self._patience, self._stop
        )
        try:
            with transfer:
                try:
                    order.fill(transfer, hash_is_checked=True)
                except BadArchive:
                    transfer.whole()  # A wrong hash is the better explanation.
                    raise
        except (WrongContent, BadArchive) as error:
            remove(path)
            if isinstance(error, WrongContent) and transfer.resumed and not last:
                return False
            raise
        except OSError as error:
            if files.is_full(error):  # With a full home, nothing else works either.
                remove(path)
            raise
        remove(path)
        return True

    def _kept(self, jobs: list[tuple[Download, Order]]) -> int:
        return sum(files.bytes_freed_by(self._layout.partial(order.sha256)) for _, order in jobs)


def _failure(download: Download, cause: str, kept: int = 0) -> LibshimError:
    filename = download.package.filename or download.package
    so_far = f"{size_text(kept)} are kept for next time, so run" if kept else "run"
    return LibshimError(
        "download-failed",
        f"could not download `{download.package}`",
        cause=redact_in_text(cause),
        hint=f"{so_far} `libshim fix` again later. Or copy `{filename}` to this machine, and run"
        " `libshim fix --search FILE`.",
    )
