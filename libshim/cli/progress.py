"""Progress as bars on a terminal, and as plain lines in a log."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from libshim.cli.output import handle_write_errors
from libshim.model.formatting import format_size
from libshim.model.progress import Progress, ProgressCallback

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def open_progress(stream: TextIO) -> Iterator[Progress]:
    """Bars show only while a task runs, so a question can be asked between tasks."""
    if not stream.isatty():
        yield _LineProgress(stream)
        return
    bars = _BarProgress(stream)
    try:
        yield bars
    finally:
        bars.stop()


class _LineProgress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def note(self, text: str) -> None:
        with self._lock, handle_write_errors(self._stream):
            print(text, file=self._stream)

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        self.note(f"{label} ({format_size(total)})" if total else label)
        last_line = time.monotonic()

        def meter(done: int) -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.note(
                    f"{label}: {format_size(done)}{f' of {format_size(total)}' if total else ''}"
                )

        yield meter


class _BarProgress(_LineProgress):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._display: rich.progress.Progress | None = None

    def note(self, text: str) -> None:
        if display := self._display:
            display.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            super().note(text)

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        with self._lock:
            display = self._display = self._display or self._start()
            bar = display.add_task(label, total=total)
        try:
            yield lambda done: display.update(bar, completed=done)
        finally:
            with self._lock:
                display.remove_task(bar)
                if not display.tasks:
                    self.stop()

    def stop(self) -> None:
        display, self._display = self._display, None
        if display:
            display.stop()

    def _start(self) -> "rich.progress.Progress":
        from rich import console, progress

        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(file=self._stream),
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        display.start()
        return display
