"""The rules on paper. tests/windows/test_loader.py holds them against a real loader."""

import os
from dataclasses import replace

import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.platform import Platform
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.toy_dlls import dll, returns

X64 = Platform("windows", "x86_64")
STANDARD = ["Windows/System32", "Windows/System", "Windows", "home", "hook", "one", "two"]
CONDA = [
    f"env/{name}"
    for name in ("Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
]


def search_in(root, platform=X64, system="windows", path=None, **options):
    path = path or os.pathsep.join([str(root / "one"), "", str(root / "two"), str(root / "one")])
    host = isolated_host(root, SYSTEMROOT=str(root / "Windows"), PATH=path)
    return WindowsSearch.for_host(
        replace(host, system=system), platform, KNOWLEDGE.windows_dlls, **options
    )


def started(root, search, **options):
    process = SimulatedProcess(search, Inspector(), **options)
    assert process.start(dll(root / "env/python.exe", machine=search.platform.machine)).ok
    return process


def folders_tried(root, lookup):
    return [attempt.place.path.parent.relative_to(root).as_posix() for attempt in lookup.attempts]


def test_the_standard_order(tmp_path):
    search = search_in(tmp_path, python=(3, 11), conda_prefix=tmp_path / "env")
    (lookup,) = started(tmp_path, search.with_directory(tmp_path / "hook")).open("a.dll").lookups
    assert folders_tried(tmp_path, lookup) == ["env", *STANDARD]
    from_shell = [each.place.path.parent.name for each in lookup.attempts if each.place.from_shell]
    assert from_shell == ["home", "one", "two"]


@pytest.mark.parametrize(
    ("python", "expected"),
    [
        ((3, 7, 12), ["package", *STANDARD]),
        ((3, 8, 12), ["package", *STANDARD]),
        ((3, 9, 7), ["package", *STANDARD]),
        ((3, 8, 13), ["package", "env", "hook", *CONDA, "Windows/System32"]),
    ],
)
def test_one_order_serves_the_whole_tree_of_an_import(tmp_path, python, expected):
    module = dll(tmp_path / "package/m.pyd", imports={"a.dll": []})
    dll(tmp_path / "hook/a.dll", imports={"b.dll": []})
    search = search_in(tmp_path, python=python, conda_prefix=tmp_path / "env")
    load = started(tmp_path, search.with_directory(tmp_path / "hook")).import_module(module)
    missing = load.lookups[-1]
    assert (missing.name, missing.requester.binary.soname, missing.ok) == ("b.dll", "a.dll", False)
    assert folders_tried(tmp_path, missing) == expected


def test_microsoft_store_python_searches_no_path(tmp_path):
    program = tmp_path / "WindowsApps/PythonSoftwareFoundation.Python.3.10/python3.10.exe"
    search = search_in(tmp_path, python=(3, 10), program=program).with_directory(tmp_path / "hook")
    (lookup,) = started(tmp_path, search).open("a.dll").lookups
    assert folders_tried(tmp_path, lookup) == ["env", "hook", "Windows/System32"]


def test_what_a_module_opens_later_gets_the_standard_order(tmp_path):
    dll(tmp_path / "two/a.dll", imports={"b.dll": []})
    dll(tmp_path / "one/b.dll")
    process = started(tmp_path, search_in(tmp_path, python=(3, 8)))
    module = process.import_module(dll(tmp_path / "package/m.pyd")).lookups[0].found
    assert process.open("a.dll", module).ok


def test_another_shell_keeps_the_hook(tmp_path):
    search = search_in(tmp_path).with_directory(tmp_path / "hook").with_path((tmp_path / "new",))
    (lookup,) = started(tmp_path, search).open("a.dll").lookups
    assert folders_tried(tmp_path, lookup)[-3:] == ["home", "hook", "new"]


@pytest.mark.parametrize("name", ["cublasLt64_11.dll", "CUBLASLT64_11.DLL", "cublaslt64_11"])
def test_names_and_folders_have_no_case(tmp_path, name):
    file = dll(tmp_path / "TWO/cublasLt64_11.dll")
    assert started(tmp_path, search_in(tmp_path)).open(name).lookups[0].found.binary.path == file


def test_a_planned_link_has_no_case(tmp_path):
    planned = {tmp_path / "hook/cublasLt64_11.dll": dll(tmp_path / "store/a.dll")}
    search = search_in(tmp_path).with_directory(tmp_path / "hook")
    assert started(tmp_path, search, planned=planned).open("CUBLASLT64_11.dll").ok


def test_a_loaded_file_answers_to_its_file_name_only(tmp_path):
    process = started(tmp_path, search_in(tmp_path))
    assert process.open(str(dll(tmp_path / "far/Alias.dll", name="original.dll"))).ok
    assert process.open("ALIAS").ok
    assert not process.open("original.dll").ok


def test_an_absent_function_fails_the_load(tmp_path):
    dll(tmp_path / "env/msvcp140.dll", exports={"old": returns(0)})
    module = dll(tmp_path / "package/m.pyd", imports={"MSVCP140.dll": ["old", "new"]})
    load = started(tmp_path, search_in(tmp_path)).import_module(module)
    assert load.lookups[-1].absent_symbols == ("new",)


def test_a_known_dll_cannot_be_replaced(tmp_path):
    dll(tmp_path / "env/kernel32.dll")
    real = dll(tmp_path / "Windows/System32/kernel32.dll")
    load = started(tmp_path, search_in(tmp_path)).open("KERNEL32")
    assert load.lookups[0].found.binary.path == real


@pytest.mark.parametrize(("folder", "expected"), [("SysWOW64", "SysWOW64"), ("x", "System32")])
def test_the_system_folder_of_a_32_bit_program(tmp_path, folder, expected):
    (tmp_path / "Windows" / folder).mkdir(parents=True)
    (lookup,) = started(tmp_path, search_in(tmp_path, Platform("windows", "x86"))).open("a").lookups
    assert folders_tried(tmp_path, lookup)[1] == f"Windows/{expected}"


def test_another_architecture_is_passed_over(tmp_path):
    dll(tmp_path / "one/a.dll", machine="x86")
    dll(tmp_path / "two/a.dll")
    (lookup,) = started(tmp_path, search_in(tmp_path)).open("a.dll").lookups
    assert lookup.ok
    assert lookup.attempts[-2].outcome == "is built for windows on x86"


def test_a_corrupt_dll_stops_the_search(tmp_path):
    good = dll(tmp_path / "two/a.dll")
    dll(tmp_path / "one/a.dll").write_bytes(good.read_bytes()[:600])
    (lookup,) = started(tmp_path, search_in(tmp_path)).open("a.dll").lookups
    assert (lookup.ok, lookup.is_blocked) == (False, True)


def test_an_entry_that_is_no_folder_is_passed_over(tmp_path):
    good = dll(tmp_path / "two/a.dll")
    quoted = dll(tmp_path / "one/a.dll").parent
    entries = [f'"{quoted}"', "%UNSET%|?*", "x" * 400, str(good), str(good.parent)]
    search = search_in(tmp_path, path=os.pathsep.join(entries))
    assert started(tmp_path, search).open("a.dll").lookups[0].found.binary.path == good


@pytest.mark.parametrize(
    ("name", "on_windows", "from_linux"),
    [
        ("API-MS-Win-CRT-heap-l1-1-0.dll", True, True),
        ("ext-ms-win-ntuser-window-l1-1-0.dll", True, True),
        ("KERNEL32.dll", True, True),
        ("dbghelp.dll", False, True),
        ("MSVCP140.dll", False, False),
        ("nvcuda.dll", False, False),
    ],
)
def test_what_is_built_in(tmp_path, name, on_windows, from_linux):
    assert search_in(tmp_path).is_built_in(name) == on_windows
    assert search_in(tmp_path, system="linux").is_built_in(name) == from_linux


def test_from_linux_only_the_environment_is_seen(tmp_path):
    search = search_in(tmp_path, system="linux")
    assert (search.can_see_system, search_in(tmp_path).can_see_system) == (False, True)
    assert folders_tried(tmp_path, started(tmp_path, search).open("a.dll").lookups[0]) == ["env"]


def test_the_manifest_is_in_the_form_that_names_are_compared_in(tmp_path):
    dlls, search = KNOWLEDGE.windows_dlls, search_in(tmp_path)
    assert all(search.name_key(name) == name for name in dlls.known | dlls.system)
    assert not dlls.known & dlls.system
