"""/etc/ld.so.cache, in the layouts that glibc 2.17 and later write."""

import os
import struct
from pathlib import Path

_OLD_MAGIC = b"ld.so-1.7.0"
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER_SIZE = 48
_ENTRY = struct.Struct("=iIIIQ")  # flags, name, path, unused, hardware capabilities
_MACHINE_FLAGS = {"x86": 0x000, "x86_64": 0x300, "ppc64le": 0x500, "aarch64": 0xA00}


def read_ld_cache(path: Path, machine: str | None = None) -> dict[str, list[Path]]:
    """Each name's files, best first, for one machine or for all. Like the loader, it ignores a
    damaged cache."""
    wanted = _MACHINE_FLAGS.get(machine or "")
    found: dict[str, list[Path]] = {}
    try:
        data = path.read_bytes()
        if data.startswith(_OLD_MAGIC):  # Before 2.32 an older table came first.
            end = 16 + 12 * struct.unpack_from("=I", data, 12)[0]
            data = data[end + 7 & ~7 :]
        if not data.startswith(_MAGIC):
            return {}
        (count,) = struct.unpack_from("=I", data, len(_MAGIC))
        table = data[_HEADER_SIZE : _HEADER_SIZE + count * _ENTRY.size]
        for flags, name, file, _, capabilities in _ENTRY.iter_unpack(table):
            # A build for some processors has a plain twin.
            if not capabilities and wanted in (None, flags & 0xFF00):
                found.setdefault(_read_string(data, name), []).append(
                    Path(_read_string(data, file))
                )
    except (OSError, ValueError, struct.error):
        return {}
    return found


def _read_string(data: bytes, start: int) -> str:
    return os.fsdecode(data[start : data.index(0, start, start + 4096)])
