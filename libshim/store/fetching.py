"""Downloads several packages at once, and unpacks each as it comes."""

import re
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress

from libshim.host.disk import remove
from libshim.host.privacy import redact_in_text
from libshim.model.errors import LibshimError
from libshim.model.formatting import format_size
from libshim.model.package import Download
from libshim.model.platform import System
from libshim.model.progress import Progress
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from libshim.net.transfer import Transfer, TransferCancelled, TransferFailed, WrongContent
from libshim.store import files
from libshim.store.archives.limits import BadArchive, check_archive_size
from libshim.store.entries import StoreEntry
from libshim.store.layout import StoreLayout
from libshim.store.unpacking import UnpackJob

_MAX_PARALLEL_DOWNLOADS = 4


class PackageFetcher:
    def __init__(
        self,
        layout: StoreLayout,
        system: System,
        network: Network,
        progress: Progress,
        patience: RetryPolicy | None,
    ) -> None:
        self._layout, self._system, self._network = layout, system, network
        self._progress, self._retry_policy = progress, patience or RetryPolicy()
        self._stop_event = threading.Event()

    def run(self, downloads: Sequence[Download]) -> list[StoreEntry]:
        orders = [(download, self._create_unpack_job(download)) for download in downloads]
        jobs = [(download, order) for download, order in orders if order.missing_families()]
        jobs.sort(key=lambda job: -(job[0].size or 0))  # The longest starts first.
        # Unpacked files outweigh their archive, which stays until they are all out.
        sizes = [download.size or 0 for download, _ in jobs]
        needed = sum(sizes) + max(sizes, default=0) - self._partial_download_bytes(jobs)
        files.require_space(self._layout.root, needed)

        with ThreadPoolExecutor(_MAX_PARALLEL_DOWNLOADS, "fetch") as pool:
            try:
                futures = [pool.submit(self._fetch_package, *job) for job in jobs]
                while True:  # On Windows only a wait with a time limit hears Ctrl-C.
                    done, running = wait(futures, 0.2, FIRST_EXCEPTION)
                    if not running or any(future.exception() for future in done):
                        break
            finally:
                self._stop_event.set()
        for (download, _), future in zip(jobs, futures, strict=True):
            try:
                with suppress(TransferCancelled):
                    future.result()
            except (TransferFailed, BadArchive) as error:
                raise _download_error(
                    download, str(error), self._partial_download_bytes(jobs)
                ) from None
        for download, order in orders:
            if not order.stored_entries():
                raise _download_error(download, f"it holds no {' or '.join(download.families)}")
        return list(dict.fromkeys(entry for _, order in orders for entry in order.stored_entries()))

    def _create_unpack_job(self, download: Download) -> UnpackJob:
        sha256 = (download.package.sha256 or "").lower()
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise _download_error(download, f"{download.source} gives no SHA-256 to check it by")
        try:
            check_archive_size(download.size or 0)
        except BadArchive as error:
            raise _download_error(download, str(error)) from None
        return UnpackJob(
            layout=self._layout,
            package=download.package,
            sha256=sha256,
            families=download.families,
            system=self._system,
            progress=self._progress,
            check_stop=self._raise_if_stopped,
        )

    def _raise_if_stopped(self) -> None:
        if self._stop_event.is_set():
            raise TransferCancelled

    def _fetch_package(self, download: Download, order: UnpackJob) -> None:
        self._raise_if_stopped()
        with order.lock():
            if order.missing_families() and not self._try_download_and_unpack(
                download, order, last=False
            ):
                self._progress.note(f"The resumed {download.package} is wrong. Starting afresh.")
                self._try_download_and_unpack(download, order, last=True)

    def _try_download_and_unpack(self, download: Download, order: UnpackJob, *, last: bool) -> bool:
        """False if the hash was wrong, and bytes from an earlier answer may be to blame."""
        path = self._layout.partial_download_path(order.sha256)
        transfer = Transfer(
            download, path, self._network, self._progress, self._retry_policy, self._stop_event
        )
        try:
            with transfer:
                try:
                    order.unpack_missing_families(transfer, hash_is_checked=True)
                except BadArchive:
                    transfer.complete_file()  # A wrong hash is the better explanation.
                    raise
        except (WrongContent, BadArchive) as error:
            remove(path)
            if isinstance(error, WrongContent) and transfer.was_resumed and not last:
                return False
            raise
        except OSError as error:
            if files.is_disk_full_error(error):  # With a full home, nothing else works either.
                remove(path)
            raise
        remove(path)
        return True

    def _partial_download_bytes(self, jobs: list[tuple[Download, UnpackJob]]) -> int:
        return sum(
            files.bytes_freed_by(self._layout.partial_download_path(order.sha256))
            for _, order in jobs
        )


def _download_error(download: Download, cause: str, kept: int = 0) -> LibshimError:
    filename = download.package.filename or download.package
    so_far = f"{format_size(kept)} are kept for next time, so run" if kept else "run"
    return LibshimError(
        "download-failed",
        f"could not download `{download.package}`",
        cause=redact_in_text(cause),
        hint=f"{so_far} `libshim fix` again later. Or copy `{filename}` to this machine, and run"
        " `libshim fix --search FILE`.",
    )
