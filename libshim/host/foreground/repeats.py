"""Keeps a rerun from sending a pipe the bytes that a failed run has already sent it."""

HISTORY_LIMIT = 16 << 20


class RepeatFilter:
    """A filter that drops the start of a rerun's output, as far as the reader has had it.

    A rerun mostly begins as the failed run did. Without that part, the reader gets one run.
    """

    def __init__(self) -> None:
        self._delivered = bytearray()
        self._position = 0  # How much of that the present run has produced.
        self._is_complete = True  # `_delivered` is all that the reader has had.
        self._has_diverged = False

    @property
    def is_stale(self) -> bool:
        """Whether the reader has had anything but the latest run's bytes."""
        return self._has_diverged or self._position < len(self._delivered)

    def rewind(self) -> None:
        """Begin a new run, whose output is compared with what has been delivered."""
        self._position = 0
        if not self._is_complete:
            self._has_diverged = True

    def mark_incomplete(self) -> None:
        """Note that the reader gets bytes which do not pass through here."""
        self._is_complete = False

    def strip_repeated(self, piece: bytes) -> bytes:
        """Return what to deliver. A run that differs from the earlier ones is delivered whole."""
        if self._has_diverged:
            return piece
        known = self._delivered[self._position : self._position + len(piece)]
        if not piece.startswith(known):
            self._has_diverged = True
            return bytes(self._delivered[: self._position]) + piece
        self._position += len(piece)
        new = piece[len(known) :]
        if self._position > HISTORY_LIMIT:
            self.mark_incomplete()
        else:
            self._delivered += new
        return new
