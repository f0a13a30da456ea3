"""PE files: Windows programs, DLLs and Python's `.pyd` modules.

pefile reads the headers. The tables are walked here, because its own walkers are made for malware:
they silently stop after 8,192 symbols and cut names at 512 bytes, and TensorFlow exceeds both.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import pefile  # type: ignore[import-untyped]

from libshim.binaries.record import BadBinary, Binary
from libshim.model.platform import Platform
from libshim.model.versions import Version

# pefile reports a damaged file through any of these.
PARSE_ERRORS = (pefile.PEFormatError, ValueError, AttributeError, struct.error)

_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "x86"}
_EXPORTS, _IMPORTS, _RESOURCES, _DELAY_IMPORTS = 0, 1, 2, 13
_RT_VERSION = 16
_RESOURCE_SUBDIRECTORY_FLAG = 1 << 31
_FIXED_FILE_INFO = struct.pack("<I", 0xFEEF04BD)
# Far above any real file's tables, so that a damaged count cannot keep us reading.
_MAX_BYTES_READ = 128 << 20
_MIN_BYTES_PER_READ = 128


class _SliceableFile:
    """A file that pefile can slice. Unlike a mapping, it holds nothing once the stream is closed,
    so Windows can delete the file, and a file that shrinks meanwhile cannot kill the process."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self._stream, self._size = stream, size
        self._bytes_left = _MAX_BYTES_READ

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        self._bytes_left -= max(stop - start, _MIN_BYTES_PER_READ)
        if self._bytes_left < 0:
            raise ValueError("its tables are too large")
        self._stream.seek(start)
        return self._stream.read(max(stop - start, 0))


class _PeHeaders(pefile.PE):  # type: ignore[misc]
    def close(self) -> None:
        """Skipped: there is nothing to close, and it runs a full garbage collection."""


class PeReader:
    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        self._path, self._size = path, size
        self._bytes = _SliceableFile(stream, size)
        self._headers = _PeHeaders(data=self._bytes, fast_load=True)
        self._sections: list[tuple[int, int, int]] = [
            (section.VirtualAddress, section.PointerToRawData, section.SizeOfRawData)
            for section in self._headers.sections
            if section.SizeOfRawData
        ]
        end = max((offset + length for _, offset, length in self._sections), default=0)
        if end > size:
            detail = f"is cut short: it has {size:,} of at least {end:,} bytes"
            raise BadBinary(path, "truncated", detail)
        sections_lost = len(self._headers.sections) < self._headers.FILE_HEADER.NumberOfSections
        if sections_lost or not self._headers.PE_TYPE:
            raise ValueError("its headers are damaged")

    def read_binary(self) -> Binary:
        machine = self._headers.FILE_HEADER.Machine
        return Binary(
            path=self._path,
            platform=Platform("windows", _MACHINES.get(machine, f"machine {machine:#x}")),
            size=self._size,
            soname=self._dll_name(),
            needed=tuple(dict.fromkeys(name for name, _ in self._imported_dlls())),
            # A delayed DLL is opened at the first call into it, which may never come.
            deferred_needs=dict.fromkeys(self._delayed_dlls(), False),
            file_version=self._file_version(),
        )

    def find_section(self, name: str) -> tuple[int, int]:
        """Its offset and size, or zeros. Only eight letters of a name are kept."""
        for section in self._headers.sections:
            if section.Name.rstrip(b"\0") == name.encode()[:8]:
                return section.PointerToRawData, section.SizeOfRawData
        return 0, 0

    def exports(self) -> frozenset[str]:
        return frozenset(self._export_names)

    def imports(self) -> dict[str, frozenset[str]]:
        """The functions asked for by name, by the DLL that must export them."""
        wide = self._headers.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS
        layout, by_ordinal = ("<Q", 1 << 63) if wide else ("<I", 1 << 31)
        found: dict[str, set[str]] = {}
        for dll, table in self._imported_dlls():
            found.setdefault(dll, set()).update(
                self._read_string(entry + 2)  # After a two-byte hint.
                for (entry,) in self._read_table_rows(layout, table)
                if not entry & by_ordinal
            )
        return {dll: frozenset(names) for dll, names in found.items()}

    def undefined_symbols(self) -> frozenset[str]:
        return frozenset[str]().union(*self.imports().values())

    def constant_returned_by(self, function: str) -> int | None:
        """What an x86 or x86-64 function returns, if all that it does is `mov eax, N; ret`."""
        if function not in self._export_names:
            return None
        functions, _, ordinals = self._unpack("<28x3I", self._directory_address(_EXPORTS))
        (index,) = self._unpack("<H", ordinals + 2 * self._export_names.index(function))
        (address,) = self._unpack("<I", functions + 4 * index)
        code = self._read_bytes(address, 6)
        if code[:1] == b"\xe9":  # An incremental link exports a jump to the function.
            code = self._read_bytes(
                address + 5 + int.from_bytes(code[1:5], "little", signed=True), 6
            )
        if code[:1] == b"\xb8" and code[5:6] == b"\xc3":
            return int.from_bytes(code[1:5], "little")
        return None

    @property
    def symbol_names(self) -> bytes:
        """Exported and imported names, each followed by a zero byte as in ELF's string table."""
        names = (*self._export_names, *self.undefined_symbols())
        return "".join(f"{name}\0" for name in names).encode("latin-1")

    def _directory_address(self, index: int) -> int:
        directories = self._headers.OPTIONAL_HEADER.DATA_DIRECTORY
        return int(directories[index].VirtualAddress) if index < len(directories) else 0

    def _read_bytes(self, address: int, most: int) -> bytes:
        """Up to `most` bytes: fewer where the section ends."""
        for start, offset, length in self._sections:
            if start <= address < start + length:
                first = offset + address - start
                return self._bytes[first : min(first + most, offset + length)]
        raise ValueError(f"no section holds address {address:#x}")

    def _unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self._read_bytes(address, struct.calcsize(layout)))

    def _read_table_rows(self, layout: str, address: int) -> Iterator[tuple[Any, ...]]:
        """A table that ends at the first row with a zero in its first field."""
        if address:
            for at in count(address, struct.calcsize(layout)):
                row = self._unpack(layout, at)
                if not row[0]:
                    return
                yield row

    def _read_string(self, address: int) -> str:
        for most in (256, 1 << 12, 1 << 16):
            text, ended, _ = self._read_bytes(address, most).partition(b"\0")
            if ended:
                return text.decode("latin-1")
        raise ValueError("a name has no end")

    def _imported_dlls(self) -> Iterator[tuple[str, int]]:
        """Each DLL's name, and the address of the list of what is asked of it."""
        if address := self._directory_address(_IMPORTS):
            for at in count(address, 20):
                lookups, name, slots = self._unpack("<I8xII", at)
                if not (name and slots):
                    return
                yield (
                    self._read_string(name),
                    lookups or slots,
                )  # Some linkers write only the slots.

    def _delayed_dlls(self) -> list[str]:
        try:
            rows = self._read_table_rows("<4xI24x", self._directory_address(_DELAY_IMPORTS))
            return [self._read_string(name) for (name,) in rows]
        except PARSE_ERRORS:  # The loader does not read this table.
            return []

    def _dll_name(self) -> str | None:
        if address := self._directory_address(_EXPORTS):
            (name,) = self._unpack("<12xI", address)
            return self._read_string(name) if name else None
        return None

    @cached_property
    def _export_names(self) -> list[str]:
        address = self._directory_address(_EXPORTS)
        total, table = self._unpack("<24xI4xI", address) if address else (0, 0)
        return (
            [self._read_string(name) for name in self._unpack(f"<{total}I", table)] if total else []
        )

    def _file_version(self) -> Version:
        root = self._directory_address(_RESOURCES)
        if not root:
            return ()
        try:
            entry = self._read_resource_directory(root)[_RT_VERSION]
            for _level in ("name", "language"):
                entry, *_ = self._read_resource_directory(
                    root + (entry & ~_RESOURCE_SUBDIRECTORY_FLAG)
                ).values()
            (address,) = self._unpack("<I", root + entry)
            block = self._read_bytes(address, 64)
            high, low = struct.unpack_from("<8xII", block, block.index(_FIXED_FILE_INFO))
        except (KeyError, *PARSE_ERRORS):  # A DLL loads without it.
            return ()
        return (high >> 16, high & 0xFFFF, low >> 16, low & 0xFFFF)

    def _read_resource_directory(self, address: int) -> dict[int, int]:
        entries = sum(self._unpack("<12xHH", address))
        return dict(struct.iter_unpack("<II", self._read_bytes(address + 16, 8 * entries)))
