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
    """Return each name's files, best first, for one machine or for all.

    A damaged cache is ignored, as the loader ignores it.
    """
    try:
        return _parse_cache(path.read_bytes(), _MACHINE_FLAGS.get(machine or ""))
    except (OSError, ValueError, struct.error):
        return {}


def _parse_cache(data: bytes, machine_flags: int | None) -> dict[str, list[Path]]:
    """Return each name's files, from the entries with these machine flags or from all."""
    data = _skip_old_table(data)
    if not data.startswith(_MAGIC):
        return {}
    (count,) = struct.unpack_from("=I", data, len(_MAGIC))
    table = data[_HEADER_SIZE : _HEADER_SIZE + count * _ENTRY.size]
    files_by_name: dict[str, list[Path]] = {}
    for flags, name_offset, path_offset, _, capabilities in _ENTRY.iter_unpack(table):
        if capabilities:  # A build for some processors has a plain twin.
            continue
        if machine_flags is None or flags & 0xFF00 == machine_flags:
            name = _read_string(data, name_offset)
            file = Path(_read_string(data, path_offset))
            files_by_name.setdefault(name, []).append(file)
    return files_by_name


def _skip_old_table(data: bytes) -> bytes:
    """Return a cache without the table in an older layout that came first before glibc 2.32."""
    if not data.startswith(_OLD_MAGIC):
        return data
    (count,) = struct.unpack_from("=I", data, 12)
    end = 16 + 12 * count
    aligned_end = (end + 7) & ~7
    return data[aligned_end:]


def _read_string(data: bytes, start: int) -> str:
    return os.fsdecode(data[start : data.index(0, start, start + 4096)])
