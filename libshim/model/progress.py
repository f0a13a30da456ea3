"""How slow work tells whoever is waiting. The command line draws it; library callers need not."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

ProgressCallback = Callable[[int], None]  # Takes the number of bytes done so far.


class Progress(Protocol):
    """A receiver of news about slow work. Several threads may call it at once."""

    def note(self, text: str) -> None:
        """Show a line of status."""

    def task(self, label: str, total: int | None) -> AbstractContextManager[ProgressCallback]:
        """Show work on `total` bytes for as long as the `with` block lasts."""


class _NullProgress:
    """A `Progress` that shows nothing."""

    def note(self, text: str) -> None:
        pass

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[ProgressCallback]:
        yield lambda done: None


NULL_PROGRESS: Progress = _NullProgress()
