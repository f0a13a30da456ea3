"""Small PE files written byte by byte, for tests that must also run where there is no compiler."""

import struct
from pathlib import Path

_MACHINES = {"x86_64": 0x8664, "x86": 0x14C, "aarch64": 0xAA64}
_SECTION_ADDRESS, _HEADERS_SIZE = 0x1000, 0x200


def returns(number):
    """The code of a function that only returns `number`."""
    return b"\xb8" + struct.pack("<I", number) + b"\xc3"


def dll(
    path,
    *,
    name=None,
    exports=None,
    imports=None,
    delayed=(),
    version=None,
    machine="x86_64",
    linker=(0, 0),
):
    """`exports` maps names to code, and `imports` maps DLL names to function names or ordinals."""
    path, section = Path(path), _Section(wide=machine != "x86")
    directories = {
        0: section.exports(name or path.name, exports or {}),
        1: section.imports(imports or {}),
        2: section.version(version) if version else (0, 0),
        13: section.delay_imports(delayed),
    }
    body = bytes(section.data) + bytes(-len(section.data) % _HEADERS_SIZE)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_headers(machine, section.wide, directories, len(body), linker) + body)
    return path


class _Section:
    """The one section. Each table's method gives the table's address and size."""

    def __init__(self, wide):
        self.data, self.wide = bytearray(), wide

    def add(self, data):
        self.data += bytes(-len(self.data) % 8) + data
        return _SECTION_ADDRESS + len(self.data) - len(data)

    def text(self, text):
        return self.add(text.encode() + b"\0")

    def numbers(self, kind, values):
        return self.add(struct.pack(f"<{len(values)}{kind}", *values))

    def table(self, data):
        return self.add(data), len(data)

    def exports(self, name, functions):
        names = sorted(functions)
        # The functions go in reverse, so that a reader has to use the table of ordinals.
        addresses = self.numbers("I", [self.add(functions[each]) for each in reversed(names)])
        ordinals = self.numbers("H", range(len(names))[::-1])
        pointers = self.numbers("I", [self.text(each) for each in names])
        fields = (self.text(name), 1, len(names), len(names), addresses, pointers, ordinals)
        return self.table(struct.pack("<12x7I", *fields))

    def imports(self, dlls):
        kind, by_ordinal = ("Q", 1 << 63) if self.wide else ("I", 1 << 31)
        rows = b""
        for name, functions in dlls.items():
            entries = [
                by_ordinal | each if isinstance(each, int) else self.text("\0\0" + each)
                for each in functions
            ]
            lookups, slots = self.numbers(kind, [*entries, 0]), self.numbers(kind, [*entries, 0])
            rows += struct.pack("<I8xII", lookups, self.text(name), slots)
        return self.table(rows + bytes(20))

    def delay_imports(self, names):
        rows = b""
        for name in names:
            entries = [self.text("\0\0function"), 0]
            slots, lookups = (self.numbers("Q" if self.wide else "I", entries) for _ in range(2))
            rows += struct.pack("<II4xII12x", 1, self.text(name), slots, lookups)
        return self.table(rows + bytes(32))

    def version(self, version):
        major, minor, patch, build = version
        block = struct.pack("<3H", 92, 52, 0) + "VS_VERSION_INFO\0\0".encode("utf-16-le")
        block += struct.pack("<II4H36x", 0xFEEF04BD, 0x10000, minor, major, build, patch)
        # One entry in each of three folders (type, name, language), then the leaf.
        steps = ((16, 1 << 31 | 24), (1, 1 << 31 | 48), (0x409, 72))
        folders = b"".join(struct.pack("<14xHII", 1, *step) for step in steps)
        return self.table(folders + struct.pack("<II8x", self.add(block), len(block)))


def _headers(machine, wide, directories, size, linker):
    image_size = _SECTION_ADDRESS + size + -size % _SECTION_ADDRESS
    optional = struct.pack("<H2B", 0x20B if wide else 0x10B, *linker)
    optional += struct.pack("<20xQ" if wide else "<24xI", 0x10000000)
    optional += struct.pack("<II8xH6x", _SECTION_ADDRESS, _HEADERS_SIZE, 6)
    optional += struct.pack("<II4xHH", image_size, _HEADERS_SIZE, 3, 0x140)
    optional += struct.pack("<36xI" if wide else "<20xI", 16)
    optional += b"".join(struct.pack("<II", *directories.get(i, (0, 0))) for i in range(16))
    headers = struct.pack("<2s58xI4s", b"MZ", 64, b"PE")
    headers += struct.pack("<HH12xHH", _MACHINES[machine], 1, len(optional), 0x2022) + optional
    placement = (size, _SECTION_ADDRESS, size, _HEADERS_SIZE)
    headers += struct.pack("<8s4I12xI", b".all", *placement, 0xE0000060)
    return headers.ljust(_HEADERS_SIZE, b"\0")
