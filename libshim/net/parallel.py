"""Runs look-ups side by side."""

import threading
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

WORKERS = 16

T = TypeVar("T")


def start_in_threads(jobs: Iterable[Callable[[], T]]) -> list[Future[T]]:
    """Start each job in a daemon thread, at most `WORKERS` at once, and return their futures.

    An executor will not do: Python waits for its threads as it exits, so Ctrl-C would wait on a
    stall.
    """
    slots = threading.Semaphore(WORKERS)

    def run(job: Callable[[], T], future: Future[T]) -> None:
        """Wait for a free slot, then put the job's result or error in its future."""
        with slots:
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)

    futures: list[Future[T]] = []
    for job in jobs:
        future: Future[T] = Future()
        futures.append(future)
        threading.Thread(target=run, args=(job, future), daemon=True).start()
    return futures


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return a coroutine's result. It gets a thread, since a notebook's already has a loop."""
    import asyncio

    (future,) = start_in_threads([partial(asyncio.run, coroutine)])
    return future.result()
