"""Chooses what to try for a command that fails without saying which library stopped it."""

from collections.abc import Sequence
from itertools import chain

from libshim.needs.observed import MissedLibrary

_MAX_FRUITLESS_GUESSES = 3


class Guesses:
    """The libraries that a command only may need.

    A command that has succeeded has done its work, and is never run again. So each guess is tried
    alone, and those that did not help are tried together only at the end.
    """

    def __init__(self) -> None:
        self._fruitless: list[list[MissedLibrary]] = []  # They took the command no further.
        self._were_tried_together = False  # With the needs that are known now.

    def list_untried(self, misses: Sequence[MissedLibrary]) -> list[MissedLibrary]:
        """Return those of the command's misses that are still worth a run of their own."""
        if self._were_tried_together or len(self._fruitless) >= _MAX_FRUITLESS_GUESSES:
            return []
        tried = list(chain.from_iterable(self._fruitless))
        return [miss for miss in misses if miss not in tried]

    def choose(
        self,
        misses: Sequence[MissedLibrary],
        available: Sequence[MissedLibrary],
        has_other_needs: bool,
    ) -> list[MissedLibrary]:
        """Return the next guess: the likeliest available miss, or else all the fruitless ones."""
        if self._were_tried_together:
            return []
        for miss in self.list_untried(misses):
            if miss in available:
                return [each for each in miss.expand_predicted() if each in available]
        still_missed = [guess for guess in self._fruitless if guess[0] in misses]
        # One guess alone is new only if something else has been provided since it was tried.
        if len(still_missed) < (1 if has_other_needs else 2):
            return []
        self._were_tried_together = True
        return list(chain.from_iterable(still_missed))

    def record_no_progress(self, guess: Sequence[MissedLibrary]) -> None:
        """Note that the command failed in the same way with a guess."""
        if not self._were_tried_together:
            self._fruitless.append(list(guess))

    def record_progress(self) -> None:
        """Note that the command got further, so that earlier guesses may help now."""
        self._were_tried_together = False
