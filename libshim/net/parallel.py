"""Look-ups side by side."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

WORKERS = 16

T = TypeVar("T")


def start_in_threads(jobs: Iterable[Callable[[], T]]) -> list[Future[T]]:
    """Python waits for an executor's threads as it exits, so Ctrl-C would wait on a stall."""
    slots = threading.Semaphore(WORKERS)

    def run(job: Callable[[], T], future: Future[T]) -> None:
        with slots:
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    futures: list[Future[T]] = []
    for job in jobs:
        futures.append(Future())
        threading.Thread(target=run, args=(job, futures[-1]), daemon=True).start()
    return futures
