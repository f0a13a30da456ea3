"""The library that lets a distribution's binaries find files which are not installed in `/usr`.

`overlay.c` says what it does, and how its folder is laid out.
"""

from pathlib import Path

LIBRARY_NAME = "libshim-overlay.so"  # What a copy must be called. A link will not do.
ROOT_FOLDER = "data"  # Beside the copy. It stands for `/`.


def overlay_library(machine: str) -> Path | None:
    """Return the build to copy for a kind of processor, or None if there is none."""
    file = Path(__file__).with_name(f"libshim-overlay-{machine}.elf")
    return file if file.is_file() else None
