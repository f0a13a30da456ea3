"""How slow work tells whoever is waiting. The command line draws it; library callers need not."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

ProgressCallback = Callable[[int], None]  # Takes the number of bytes done so far.


class Progress(Protocol):
    """Called from several threads at once."""

    def note(self, text: str) -> None:
        """A line of status."""

    def task(self, label: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
        """Work on `total` bytes, which lasts as long as the `with` block."""


class _NullProgress:
    def note(self, text: str) -> None:
        pass

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        yield lambda done: None


NULL_PROGRESS: Progress = _NullProgress()
