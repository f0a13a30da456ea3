"""Reads what a forward-compatible `libcuda.so.1` says that it supports."""

from pathlib import Path

import msgspec

_SECTION = ".note.cuda.fwd_compatibility"


class ForwardNote(msgspec.Struct, frozen=True):
    """The JSON in the note.

    It also has a list `device`, whose numbers NVIDIA does not explain. `cuInit` judges the GPU.
    """

    cuda: str = msgspec.field(name="CUDA version")
    kernel_series: tuple[int, ...] = msgspec.field(name="driver")


def read_forward_note(library: Path) -> ForwardNote | None:
    """Return a driver library's note, or None if it has none that can be read."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import NoteSection

    try:
        with library.open("rb") as stream:
            section = ELFFile(stream).get_section_by_name(_SECTION)
            notes = list(section.iter_notes()) if isinstance(section, NoteSection) else []
        if not notes:
            return None
        return msgspec.json.decode(notes[0]["n_descdata"].rstrip(b"\0"), type=ForwardNote)
    except (OSError, ELFError, msgspec.MsgspecError):
        return None
