"""Looking at places that may never answer, such as a network mount whose server is down."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_with_timeout(
    job: Callable[[Item], Result], items: Iterable[Item], patience: float
) -> dict[Item, Result]:
    """Leaves out those that are unfinished once nothing has happened for `patience` seconds.

    A system call that hangs cannot be interrupted, so its thread is abandoned for a new one.
    """
    waiting, results = deque(dict.fromkeys(items)), dict[Item, Result]()
    finished = queue.SimpleQueue[tuple[Item, Result] | Exception]()

    def work() -> None:
        with suppress(IndexError):
            while True:
                item = waiting.popleft()
                try:
                    finished.put((item, job(item)))
                except Exception as error:
                    finished.put(error)

    count, heard = len(waiting), time.monotonic()
    threading.Thread(target=work, daemon=True).start()
    while len(results) < count and (waiting or time.monotonic() - heard < patience):
        try:
            news = finished.get(timeout=patience / 100)
        except queue.Empty:
            if waiting:
                threading.Thread(target=work, daemon=True).start()
                heard = time.monotonic()
            continue
        if isinstance(news, Exception):
            waiting.clear()
            raise news
        results[news[0]], heard = news[1], time.monotonic()
    return results
