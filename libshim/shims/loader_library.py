"""A shared library with no code, which only names others.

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
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_READ_WRITE = 6  # Old glibc writes to the dynamic segment. Nothing is executable.
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB = 1, 4, 5, 6
_DT_STRSZ, _DT_SYMENT, _DT_RPATH = 10, 11, 15
_MAX_PAGE_SIZE = 0x10000


def build_loader_library(names: Sequence[str], machine: str) -> bytes:
    if machine not in ELF_MACHINES:
        raise InputError(
            "unsupported-platform",
            f"libshim cannot write a fix for the machine `{machine}`",
            hint="`libshim check` says where the libraries are: put those folders on "
            "`LD_LIBRARY_PATH`.",
        )
    number, flags, width = ELF_MACHINES[machine]
    word = "Q" if width == 8 else "I"

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        place = (start, start, start, size, size)
        if width == 8:
            return struct.pack("<II6Q", kind, _READ_WRITE, *place, alignment)
        return struct.pack("<8I", kind, *place, _READ_WRITE, alignment)

    header = struct.Struct(f"<16sHHI3{word}I6H")
    stack = segment(_PT_GNU_STACK, 0, 0, 16)
    null_symbol = bytes(8 + 2 * width)
    empty_hash_table = struct.pack("<4I", 1, 1, 0, 0)
    strings, tags = b"\0", []
    for tag, text in [*((_DT_NEEDED, name) for name in names), (_DT_RPATH, "$ORIGIN")]:
        tags.append((tag, len(strings)))
        strings += text.encode() + b"\0"
    strings += bytes(-len(strings) % 8)

    symbols_at = header.size + 3 * len(stack)
    hash_at = symbols_at + len(null_symbol)
    strings_at = hash_at + len(empty_hash_table)
    dynamic_at = strings_at + len(strings)
    tags += [(_DT_HASH, hash_at), (_DT_STRTAB, strings_at), (_DT_STRSZ, len(strings))]
    tags += [(_DT_SYMTAB, symbols_at), (_DT_SYMENT, len(null_symbol)), (0, 0)]
    dynamic = b"".join(struct.pack(f"<2{word}", *tag) for tag in tags)

    identity, segments_at = b"\x7fELF" + bytes([width // 4, 1, 1]), header.size
    sizes = (header.size, len(stack), 3, 0, 0, 0)
    return b"".join(
        [
            header.pack(identity, _ET_DYN, number, 1, 0, segments_at, 0, flags, *sizes),
            segment(_PT_LOAD, 0, dynamic_at + len(dynamic), _MAX_PAGE_SIZE),
            segment(_PT_DYNAMIC, dynamic_at, len(dynamic), width),
            stack,
            null_symbol,
            empty_hash_table,
            strings,
            dynamic,
        ]
    )
