"""Runs a function beside the command."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def run_in_thread(work: Callable[[int], None]) -> Iterator[None]:
    """Run `work` in a thread, and wait for it when the block ends.

    Its argument is a descriptor that becomes readable then. Unlike an event, that can be waited
    for together with other descriptors.
    """
    stop, trigger = os.pipe()
    thread = threading.Thread(target=work, args=[stop], daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(trigger)
        thread.join()
        os.close(stop)
