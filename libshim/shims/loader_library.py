"""Builds a loader library: a shared library with no code, which only names others.

Opening one makes glibc load each name from the library's own folder, ahead of `LD_LIBRARY_PATH`,
in dependency order, and under the name asked for even where that is an alias.
"""

import struct
from collections.abc import Sequence

from libshim.model.errors import InputError

# e_machine, e_flags and the bytes in an address. All are little-endian.
ELF_MACHINES = {
    "x86_64": (62, 0, 8),
    "aarch64": (183, 0, 8),
    "ppc64le": (21, 2, 8),
    "x86": (3, 0, 4),
}

_ET_DYN = 3

# The types of segment.
_PT_LOAD = 1
_PT_DYNAMIC = 2
_PT_GNU_STACK = 0x6474E551

# The tags of the dynamic segment.
_DT_NULL = 0
_DT_NEEDED = 1
_DT_HASH = 4
_DT_STRTAB = 5
_DT_SYMTAB = 6
_DT_STRSZ = 10
_DT_SYMENT = 11
_DT_RPATH = 15

_SEGMENT_COUNT = 3
_READ_WRITE = 6  # Old glibc writes to the dynamic segment. Nothing is executable.
_MAX_PAGE_SIZE = 0x10000


def build_loader_library(names: Sequence[str], machine: str) -> bytes:
    """Return an ELF file that needs these names, and looks for them in its own folder.

    The file holds, in order: its header, three segment headers, a symbol table and a hash table
    that are both empty, the strings, and the dynamic segment.
    """
    if machine not in ELF_MACHINES:
        raise InputError(
            "unsupported-platform",
            f"libshim cannot write a fix for the machine `{machine}`",
            hint="`libshim check` says where the libraries are: put those folders on "
            "`LD_LIBRARY_PATH`.",
        )
    machine_number, flags, address_size = ELF_MACHINES[machine]
    address_format = "Q" if address_size == 8 else "I"

    header_format = struct.Struct(f"<16sHHI3{address_format}I6H")
    stack_segment = _segment_header(_PT_GNU_STACK, 0, 0, 16, address_size)
    segment_header_size = len(stack_segment)
    null_symbol = bytes(8 + 2 * address_size)
    empty_hash_table = struct.pack("<4I", 1, 1, 0, 0)
    strings, string_tags = _build_string_table(names)

    segments_at = header_format.size
    symbols_at = segments_at + _SEGMENT_COUNT * segment_header_size
    hash_at = symbols_at + len(null_symbol)
    strings_at = hash_at + len(empty_hash_table)
    dynamic_at = strings_at + len(strings)

    tags = [
        *string_tags,
        (_DT_HASH, hash_at),
        (_DT_STRTAB, strings_at),
        (_DT_STRSZ, len(strings)),
        (_DT_SYMTAB, symbols_at),
        (_DT_SYMENT, len(null_symbol)),
        (_DT_NULL, 0),
    ]
    dynamic = b"".join(struct.pack(f"<2{address_format}", *tag) for tag in tags)
    file_size = dynamic_at + len(dynamic)

    header = header_format.pack(
        b"\x7fELF" + bytes([address_size // 4, 1, 1]),  # Its class, little-endian, version 1.
        _ET_DYN,
        machine_number,
        1,  # e_version
        0,  # e_entry
        segments_at,
        0,  # e_shoff: there are no sections.
        flags,
        header_format.size,
        segment_header_size,
        _SEGMENT_COUNT,
        0,  # e_shentsize
        0,  # e_shnum
        0,  # e_shstrndx
    )
    return b"".join(
        [
            header,
            _segment_header(_PT_LOAD, 0, file_size, _MAX_PAGE_SIZE, address_size),
            _segment_header(_PT_DYNAMIC, dynamic_at, len(dynamic), address_size, address_size),
            stack_segment,
            null_symbol,
            empty_hash_table,
            strings,
            dynamic,
        ]
    )


def _segment_header(kind: int, start: int, size: int, alignment: int, address_size: int) -> bytes:
    """Return the header of a segment that lies in memory just as it does in the file."""
    # Its offset, its virtual and physical address, and its size in the file and in memory.
    extent = (start, start, start, size, size)
    if address_size == 8:
        return struct.pack("<II6Q", kind, _READ_WRITE, *extent, alignment)
    return struct.pack("<8I", kind, *extent, _READ_WRITE, alignment)


def _build_string_table(names: Sequence[str]) -> tuple[bytes, list[tuple[int, int]]]:
    """Return the string table, padded to eight bytes, and the tags that point into it."""
    entries = [(_DT_NEEDED, name) for name in names]
    entries.append((_DT_RPATH, "$ORIGIN"))
    strings = b"\0"
    tags = []
    for tag, text in entries:
        tags.append((tag, len(strings)))
        strings += text.encode() + b"\0"
    padding = bytes(-len(strings) % 8)
    return strings + padding, tags
