"""Waits for a tool that downloads, and notices when nothing arrives."""

import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from libshim.model.progress import Progress

_SECONDS_BETWEEN_NOTES = 10


@dataclass(frozen=True)
class StallWatch:
    """A watch on the folder into which a tool downloads."""

    folder: Path
    max_silence: int  # In seconds.
    progress: Progress

    def communicate(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        """Return a tool's output once it ends. Raise `TimeoutError` if the folder stops growing."""
        size = self._measure_folder()
        seconds = 0
        silent_seconds = 0
        while silent_seconds < self.max_silence:
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=1)
            seconds += 1
            earlier_size = size
            size = self._measure_folder()
            silent_seconds = silent_seconds + 1 if size == earlier_size else 0
            if seconds % _SECONDS_BETWEEN_NOTES == 0:
                self.progress.note(f"Still waiting for the mirror, after {seconds} s")
        raise TimeoutError(f"the mirror sent nothing for {silent_seconds} s")

    def _measure_folder(self) -> int:
        """Return the size of all the files under the folder, while the tool moves them about."""
        size = 0
        with suppress(FileNotFoundError):
            for file in self.folder.rglob("*"):
                size += file.lstat().st_size
        return size
