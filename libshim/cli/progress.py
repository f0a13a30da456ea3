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
    """Yield the kind of progress display that suits a stream.

    Bars show only while a task runs, so a question can be asked between tasks.
    """
    if not stream.isatty():
        yield _LineProgress(stream)
        return
    bars = _BarProgress(stream)
    try:
        yield bars
    finally:
        bars.stop()


class _LineProgress:
    """Progress as plain lines, for a log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def note(self, text: str) -> None:
        with self._lock, handle_write_errors(self._stream):
            print(text, file=self._stream)

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        """Announce a task, and yield a callback that prints how far it is every few seconds."""
        self.note(f"{label} ({format_size(total)})" if total else label)
        last_line_time = time.monotonic()

        def report_progress(done: int) -> None:
            """Print how much is done, unless the last line is recent."""
            nonlocal last_line_time
            if time.monotonic() - last_line_time < _SECONDS_BETWEEN_LINES:
                return
            last_line_time = time.monotonic()
            line = f"{label}: {format_size(done)}"
            if total:
                line += f" of {format_size(total)}"
            self.note(line)

        yield report_progress


class _BarProgress(_LineProgress):
    """Progress as a bar for each running task, for a terminal."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._display: rich.progress.Progress | None = None

    def note(self, text: str) -> None:
        """Print a line, above the bars if any are showing."""
        if display := self._display:
            display.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            super().note(text)

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        """Show a bar during the block, and yield the callback that moves it."""
        with self._lock:
            display = self._display or self._start_display()
            self._display = display
            bar = display.add_task(label, total=total)
        try:
            yield lambda done: display.update(bar, completed=done)
        finally:
            with self._lock:
                display.remove_task(bar)
                if not display.tasks:
                    self.stop()

    def stop(self) -> None:
        """Take the bars off the screen."""
        display = self._display
        self._display = None
        if display:
            display.stop()

    def _start_display(self) -> "rich.progress.Progress":
        """Start and return a display that has no bars yet."""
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
