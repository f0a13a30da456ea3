import contextlib
import random
import struct
import tracemalloc

import pytest

from libshim.binaries.inspector import Inspector
from libshim.binaries.record import BadBinary
from libshim.model.platform import Platform
from tests.support.toy_dlls import dll, returns


def sample(path, machine="x86_64"):
    return dll(
        path,
        name="cudnn64_8.dll",
        exports={"cudnnGetVersion": returns(8905), "cudnnCreate": returns(0)},
        imports={"KERNEL32.dll": ["Sleep", "Beep"], "zlibwapi.dll": [7, "inflate"]},
        delayed=["nvcuda.dll"],
        version=(8, 9, 5, 29),
        machine=machine,
    )


def read_everything(path):
    inspector = Inspector()
    binary = inspector.read(path)
    inspector.exports(binary)
    inspector.imports(binary)
    inspector.constant_returned_by(binary, "cudnnGetVersion")
    inspector.find_symbols(binary, r"cudnn\w+")


def overwrite(path, offset, data):
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(data)


def directory_entry(index):
    """Where a 64-bit toy says that one of its tables is."""
    return 64 + 24 + 112 + 8 * index


@pytest.mark.parametrize("machine", ["x86_64", "x86", "aarch64"])
def test_a_dll_is_described(tmp_path, machine):
    inspector = Inspector()
    binary = inspector.read(sample(tmp_path / "renamed.dll", machine))
    assert binary.platform == Platform("windows", machine)
    assert binary.soname == "cudnn64_8.dll"
    assert binary.needed == ("KERNEL32.dll", "zlibwapi.dll")
    assert binary.deferred_needs == {"nvcuda.dll": False}
    assert binary.file_version == (8, 9, 5, 29)
    assert inspector.exports(binary) == {"cudnnGetVersion", "cudnnCreate"}
    assert inspector.imports(binary) == {
        "KERNEL32.dll": {"Sleep", "Beep"},
        "zlibwapi.dll": {"inflate"},
    }
    assert inspector.undefined_symbols(binary) == {"Sleep", "Beep", "inflate"}
    assert not binary.executable_stack
    assert inspector.find_symbols(binary, r"\w+ate") == {"cudnnCreate", "inflate"}


def test_a_file_with_no_tables(tmp_path):
    path = sample(tmp_path / "a.dll")
    overwrite(path, directory_entry(0), bytes(8 * 16))
    inspector = Inspector()
    binary = inspector.read(path)
    assert (binary.soname, binary.needed, binary.file_version) == (None, (), ())
    assert (inspector.exports(binary), inspector.imports(binary)) == (set(), {})


def test_symbols_are_limited_in_neither_number_nor_length(tmp_path):
    names = [f"f{number}" for number in range(10_000)] + ["?" + "Template@" * 600]
    path = dll(tmp_path / "a.pyd", exports=dict.fromkeys(names, b"\xc3"), imports={"b.pyd": names})
    inspector = Inspector()
    binary = inspector.read(path)
    assert inspector.exports(binary) == set(names)
    assert inspector.imports(binary) == {"b.pyd": set(names)}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (returns(7605), 7605),
        (b"\xe9" + struct.pack("<i", 3) + b"\xcc" * 3 + returns(7605), 7605),
        (b"\xe9" + struct.pack("<i", -5), None),  # A jump to itself.
        (bytes.fromhex("b858800000e886463000"), None),  # A stack size, then a call.
    ],
)
def test_a_constant_is_read_from_code(tmp_path, code, expected):
    inspector = Inspector()
    binary = inspector.read(dll(tmp_path / "a.dll", exports={"f": code, "g": returns(1)}))
    assert inspector.constant_returned_by(binary, "f") == expected
    assert inspector.constant_returned_by(binary, "absent") is None


def test_a_file_cut_anywhere_is_truncated(tmp_path):
    whole = sample(tmp_path / "whole.dll").read_bytes()
    cut = tmp_path / "cut.dll"
    for size in [*range(2, len(whole), 23), len(whole) - 1]:
        cut.write_bytes(whole[:size])
        with pytest.raises(BadBinary) as caught:
            Inspector().read(cut)
        assert caught.value.defect == "truncated"
    assert caught.value.detail == f"is cut short: it has {size:,} of at least {len(whole):,} bytes"


def test_damage_to_tables_that_the_loader_ignores_is_harmless(tmp_path):
    path = sample(tmp_path / "a.dll")
    for index in (2, 13):
        overwrite(path, directory_entry(index), struct.pack("<I", 0x7000_0000))
    binary = Inspector().read(path)
    assert (binary.file_version, binary.deferred_needs) == ((), {})
    assert binary.needed == ("KERNEL32.dll", "zlibwapi.dll")


@pytest.mark.parametrize("machine", ["x86_64", "x86"])
def test_corruption_raises_only_bad_binary(tmp_path, machine):
    whole = sample(tmp_path / "whole.dll", machine).read_bytes()
    damaged, chance, refused = tmp_path / "damaged.dll", random.Random(machine), 0
    for _ in range(120):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 8)):
            at = chance.randrange(0, len(data) - 4, 2)
            data[at : at + 4] = chance.choice([b"\xff" * 4, bytes(4), chance.randbytes(4)])
        damaged.write_bytes(data)
        try:
            read_everything(damaged)
        except BadBinary:
            refused += 1
    assert 0 < refused < 120


def test_a_large_file_is_not_read_whole(tmp_path):
    path = sample(tmp_path / "a.dll")
    read_everything(path)  # Imports are not counted.
    overwrite(path, directory_entry(16) + 16, struct.pack("<I", 32 << 20))  # The section's size.
    overwrite(path, 33 << 20, b"\0")
    tracemalloc.start()
    try:
        read_everything(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 << 20


@pytest.mark.parametrize("size", [100, 600, None])
def test_windows_can_delete_a_file_after_it_was_read(tmp_path, size):
    path = sample(tmp_path / "a.dll")
    path.write_bytes(path.read_bytes()[:size])
    inspector = Inspector()  # It keeps the error, and with it whatever the error refers to.
    with contextlib.suppress(BadBinary):
        inspector.exports(inspector.read(path))
    path.unlink()
    assert list(tmp_path.iterdir()) == []
