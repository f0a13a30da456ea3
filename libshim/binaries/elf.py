"""ELF files, read by segments as the loader reads them: section tables may be absent.

pyelftools parses every record but those of the two fast paths at the end. Its `ELFFile` is passed
over: it finds versions only through sections, and takes 4 to 8 ms a file where this takes 1 or 2.
"""

import json
import struct
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from elftools.common.exceptions import ELFError
from elftools.common.utils import parse_cstring_from_stream, roundup, struct_parse
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, VER_FLAGS
from elftools.elf.enums import ENUM_DT_FLAGS_1
from elftools.elf.structs import ELFStructs

from libshim.binaries.record import BadBinary, Binary
from libshim.model.platform import Platform

# pyelftools reports a damaged file through any of these.
PARSE_ERRORS = (ELFError, ConstructError, ValueError, OverflowError, LookupError, struct.error)

_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_386": "x86", "EM_PPC64": "ppc64le"}
_STB_LOCAL, _STB_GLOBAL = 0, 1
_DLOPEN_NOTE = 0x407C0C0A
# Far above any real file, so that a damaged count cannot keep us reading.
_MAX_RECORDS = 10_000
_MAX_NOTES = 100
_MAX_TABLE_BYTES = 256 << 20


@cache
def _shared_structs(little_endian: bool, bits: int) -> Any:
    """Building pyelftools' parsers takes longer than reading a file, so files share them."""
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


class ElfReader:
    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        self._path, self._stream, self._size = path, stream, size
        stream.seek(4)
        identity = stream.read(2)
        self._bits, little_endian = {1: 32, 2: 64}[identity[0]], {1: True, 2: False}[identity[1]]
        self._byte_order = "<" if little_endian else ">"
        self._structs = _shared_structs(little_endian, self._bits)
        self._header = self._parse_struct("Elf_Ehdr", 0)
        start, step = self._header["e_phoff"], self._header["e_phentsize"]
        count = min(self._header["e_phnum"], _MAX_RECORDS)
        end = start + step * count
        self._segments: dict[str, list[Any]] = {}
        for index in range(count if end <= size else 0):
            segment = self._parse_struct("Elf_Phdr", start + step * index)
            self._segments.setdefault(segment.p_type, []).append(segment)
        end = max(
            [
                end,
                *(s.p_offset + s.p_filesz for s in self._segments_of_type("PT_LOAD") if s.p_filesz),
            ]
        )
        if end > size:
            detail = f"is cut short: it has {size:,} of at least {end:,} bytes"
            raise BadBinary(path, "truncated", detail)
        # An object file, or debugging symbols split from a library and named like it.
        dynamic = any(segment.p_filesz for segment in self._segments_of_type("PT_DYNAMIC"))
        if not (self._header["e_type"] == "ET_EXEC" or dynamic):
            raise BadBinary(path, "not-binary", "is an ELF file with no code to load")

    def read_binary(self) -> Binary:
        machine = _MACHINES.get(self._header["e_machine"], str(self._header["e_machine"]))
        if self._bits == 32 and machine != "x86":
            machine += " (32-bit)"
        interpreters = [self._string_at(s.p_offset) for s in self._segments_of_type("PT_INTERP")]
        wanted: dict[str, set[str]] = {}
        for library, version, weak in self._wanted_versions.values():
            if not weak:
                wanted.setdefault(library, set()).add(version)
        return Binary(
            path=self._path,
            platform=Platform("linux", machine),
            size=self._size,
            soname=self._tag_string("DT_SONAME"),
            needed=tuple(map(self._dynamic_string, self._dynamic_tags.get("DT_NEEDED", ()))),
            deferred_needs=dict(self._dlopen_notes()),
            rpath=self._tag_folders("DT_RPATH"),
            runpath=self._tag_folders("DT_RUNPATH") if "DT_RUNPATH" in self._dynamic_tags else None,
            no_default_paths=bool(self._tag_value("DT_FLAGS_1") & ENUM_DT_FLAGS_1["DF_1_NODEFLIB"]),
            executable_stack=self._has_executable_stack(),
            interpreter=next(iter(interpreters), None),
            wanted_versions={library: frozenset(names) for library, names in wanted.items()},
            defined_versions=frozenset(self._defined_versions()),
        )

    def exports(self) -> frozenset[str]:
        return self._symbol_names_at(
            name
            for name, info, section, _ in self._symbols()
            if section and info >> 4 != _STB_LOCAL
        )

    def undefined_symbols(self) -> frozenset[str]:
        return self._symbol_names_at(
            name
            for name, info, section, _ in self._symbols()
            if not section and info >> 4 == _STB_GLOBAL
        )

    def imports(self) -> dict[str, frozenset[str]]:
        """Undefined symbols by the library that must define them. Only versioned ones say."""
        if not self._tag_value("DT_VERSYM"):
            return {}
        found: dict[str, set[str]] = {}
        symbols = zip(self._symbols(), self._version_indexes(), strict=False)
        for (name, info, section, _), (index,) in symbols:
            wanted = None if section else self._wanted_versions.get(index & 0x7FFF)
            if wanted and info >> 4 == _STB_GLOBAL:
                found.setdefault(wanted[0], set()).add(self._symbol_name_at(name))
        return {library: frozenset(names) for library, names in found.items()}

    def constant_returned_by(self, function: str) -> int | None:
        """What an x86-64 function returns, if all that it does is `mov eax, N; ret`."""
        for name, _, section, address in self._symbols():
            if section and self._symbol_name_at(name) == function:
                self._stream.seek(self._file_offset(address))
                code = self._stream.read(10).removeprefix(b"\xf3\x0f\x1e\xfa")  # endbr64
                if code[:1] == b"\xb8" and code[5:6] == b"\xc3":
                    return int.from_bytes(code[1:5], "little")
        return None

    def find_section(self, name: str) -> tuple[int, int]:
        """Its offset and size, or zeros. The loader needs none, so they may be lost or wrong."""
        start, step = self._header["e_shoff"], self._header["e_shentsize"]
        count = min(self._header["e_shnum"], _MAX_RECORDS)
        sections = [self._parse_struct("Elf_Shdr", start + step * index) for index in range(count)]
        for section in sections:
            names = sections[self._header["e_shstrndx"]].sh_offset
            if self._string_at(names + section.sh_name) == name:
                return section.sh_offset, section.sh_size
        return 0, 0

    @cached_property
    def symbol_names(self) -> bytes:
        return self._read_table("DT_STRTAB", self._tag_value("DT_STRSZ"))

    def clear_executable_stack(self) -> None:
        """The stream must be open for writing. A file with no such segment is left as it is."""
        start, step = self._header["e_phoff"], self._header["e_phentsize"]
        for at in range(start, start + step * min(self._header["e_phnum"], _MAX_RECORDS), step):
            if (segment := self._parse_struct("Elf_Phdr", at)).p_type == "PT_GNU_STACK":
                segment.p_flags &= ~P_FLAGS.PF_X
                self._stream.seek(at)
                self._stream.write(self._structs.Elf_Phdr.build(segment))

    def _has_executable_stack(self) -> bool:
        if segments := self._segments_of_type("PT_GNU_STACK"):
            return bool(segments[-1].p_flags & P_FLAGS.PF_X)
        return self._header["e_machine"] not in ("EM_AARCH64", "EM_PPC64")  # glibc's default.

    def _segments_of_type(self, kind: str) -> list[Any]:
        return self._segments.get(kind, [])

    def _parse_struct(self, record: str, offset: int) -> Any:
        return struct_parse(getattr(self._structs, record), self._stream, offset)

    def _file_offset(self, address: int) -> int:
        for segment in self._segments_of_type("PT_LOAD"):
            if segment.p_vaddr <= address < segment.p_vaddr + segment.p_filesz:
                return int(address - segment.p_vaddr + segment.p_offset)
        raise ELFError(f"no segment holds address {address:#x}")

    @cached_property
    def _dynamic_tags(self) -> dict[str, list[int]]:
        tags: dict[str, list[int]] = {}
        step = self._structs.Elf_Dyn.sizeof()
        for segment in self._segments_of_type("PT_DYNAMIC"):
            for index in range(min(segment.p_filesz // step, _MAX_RECORDS)):
                tag = self._parse_struct("Elf_Dyn", segment.p_offset + index * step)
                if tag.d_tag == "DT_NULL":
                    break
                tags.setdefault(tag.d_tag, []).append(tag.d_val)
        return tags

    def _tag_value(self, tag: str) -> int:
        return self._dynamic_tags.get(tag, [0])[-1]  # Of a repeated tag, the loader keeps the last.

    def _string_at(self, offset: int) -> str:
        text = parse_cstring_from_stream(self._stream, offset) or b""
        return text.decode("utf-8", "surrogateescape")

    @cached_property
    def _strings_offset(self) -> int:
        return self._file_offset(self._tag_value("DT_STRTAB"))

    def _dynamic_string(self, index: int) -> str:
        return self._string_at(self._strings_offset + index)

    def _tag_string(self, tag: str) -> str | None:
        return self._dynamic_string(self._tag_value(tag)) if tag in self._dynamic_tags else None

    def _tag_folders(self, tag: str) -> tuple[str, ...]:
        text = self._tag_string(tag)
        return tuple(text.split(":")) if text else ()

    def _walk_version_chain(self, record: str, offset: int, link: str) -> Iterator[tuple[int, Any]]:
        for _ in range(_MAX_RECORDS):
            entry = self._parse_struct(record, offset)
            yield offset, entry
            if not entry[link]:
                return
            offset += entry[link]
        raise ELFError("a version table has no end")

    @cached_property
    def _wanted_versions(self) -> dict[int, tuple[str, str, bool]]:
        """By version index: the library asked, the version, and whether it may be absent."""
        wanted: dict[int, tuple[str, str, bool]] = {}
        if address := self._tag_value("DT_VERNEED"):
            for offset, need in self._walk_version_chain(
                "Elf_Verneed", self._file_offset(address), "vn_next"
            ):
                library = self._dynamic_string(need.vn_file)
                for _, item in self._walk_version_chain(
                    "Elf_Vernaux", offset + need.vn_aux, "vna_next"
                ):
                    if item.vna_other in wanted:
                        raise ELFError("a version index is used twice")
                    weak = bool(item.vna_flags & VER_FLAGS.VER_FLG_WEAK)
                    wanted[item.vna_other] = (library, self._dynamic_string(item.vna_name), weak)
        return wanted

    def _defined_versions(self) -> Iterator[str]:
        if address := self._tag_value("DT_VERDEF"):
            for offset, entry in self._walk_version_chain(
                "Elf_Verdef", self._file_offset(address), "vd_next"
            ):
                yield self._dynamic_string(
                    self._parse_struct("Elf_Verdaux", offset + entry.vd_aux).vda_name
                )

    def _dlopen_notes(self) -> Iterator[tuple[str, bool]]:
        for at, note in islice(self._notes(), _MAX_NOTES):
            if note.n_type == _DLOPEN_NOTE and self._string_at(at) == "FDO":
                yield from _parse_dlopen_note(self._string_at(at + roundup(note.n_namesz, 2)))

    def _notes(self) -> Iterator[tuple[int, Any]]:
        """Where each one's name is, and its header. Name and contents fill whole words."""
        step = self._structs.Elf_Nhdr.sizeof()
        for segment in self._segments_of_type("PT_NOTE"):
            at, end = segment.p_offset, min(segment.p_offset + segment.p_filesz, self._size)
            while at + step <= end:
                note = self._parse_struct("Elf_Nhdr", at)
                yield at + step, note
                at += step + roundup(note.n_namesz, 2) + roundup(note.n_descsz, 2)

    def _read_table(self, tag: str, size: int) -> bytes:
        if not size:
            return b""
        if size > _MAX_TABLE_BYTES:
            raise ELFError(f"{tag} is too large")
        self._stream.seek(self._file_offset(self._tag_value(tag)))
        return self._stream.read(size)

    def _symbol_count(self) -> int:
        """Each kind of hash table implies it. Fast path: pyelftools parses the whole table, in
        8 ms for libtensorflow_framework where this takes 1."""
        word = struct.Struct(self._byte_order + "I")
        if self._tag_value("DT_HASH"):
            return int(word.unpack_from(self._read_table("DT_HASH", 8), 4)[0])
        if not self._tag_value("DT_GNU_HASH"):
            return 0
        buckets, first, bloom, _ = struct.unpack(
            self._byte_order + "4I", self._read_table("DT_GNU_HASH", 16)
        )
        start = 16 + bloom * self._bits // 8
        table = self._read_table("DT_GNU_HASH", start + 4 * buckets)[start:]
        last: int = max((index for (index,) in word.iter_unpack(table)), default=0)
        if last < first:  # Nothing is exported, and then GNU ld writes 1 whatever is imported.
            return self._max_symbol_count()
        self._stream.seek(4 * (last - first), 1)
        while not word.unpack(self._stream.read(4))[0] & 1:
            last += 1
        return last + 1

    def _max_symbol_count(self) -> int:
        """How many fit before the next table."""
        start = self._tag_value("DT_SYMTAB")
        others = map(self._tag_value, ("DT_STRTAB", "DT_VERSYM", "DT_GNU_HASH"))
        end = min((address for address in others if address > start), default=start)
        return int((end - start) // self._structs.Elf_Sym.sizeof())

    def _symbols(self) -> Iterator[tuple[int, int, int, int]]:
        """Name, binding, section and address. Fast path: libtensorflow_framework's 61,000 take
        0.07 s with their names, and 2.1 s through pyelftools."""
        wide = self._bits == 64
        layout = struct.Struct(self._byte_order + ("IBxHQ8x" if wide else "II4xBxH"))
        rows = layout.iter_unpack(self._read_table("DT_SYMTAB", layout.size * self._symbol_count()))
        return rows if wide else ((name, info, index, at) for name, at, info, index in rows)

    def _version_indexes(self) -> Iterator[tuple[int]]:
        """A further column of the symbols, which is read in the same way."""
        table = self._read_table("DT_VERSYM", 2 * self._symbol_count())
        return struct.iter_unpack(self._byte_order + "H", table)

    def _symbol_names_at(self, indexes: Iterable[int]) -> frozenset[str]:
        names = self.symbol_names.decode("latin-1")  # Once, and not for each of many thousands.
        return frozenset(names[index : names.find("\0", index)] for index in indexes)

    def _symbol_name_at(self, index: int) -> str:
        return self.symbol_names[index : self.symbol_names.find(0, index)].decode("latin-1")


def _parse_dlopen_note(note: str) -> Iterator[tuple[str, bool]]:
    try:
        for entry in json.loads(note):
            if isinstance(entry["soname"], list):
                yield str(entry["soname"][0]), entry.get("priority") == "required"
    except (ValueError, LookupError, TypeError, RecursionError):
        return  # The loader ignores notes, so a bad one does not make a bad library.
