"""The model of Windows' search, held against Wine's loader with the same compiled DLLs.

Two rules are tested only on paper, because Wine 8 departs from them: it lets a program's own copy
replace a known DLL, and it loads a DLL that imports an absent function.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pefile
import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.platform import Platform
from libshim.model.versions import parse_version
from tests.support import wine
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.toy_dlls import dll
from tests.support.toys import compile_c

X64 = Platform("windows", "x86_64")
WINDOWS_FOLDERS = ["system32", "system", "."]

# Loads each argument, then prints where the DLL named last came from.
OPENER = r"""
#include <stdio.h>
#include <windows.h>
int main(int count, char **names) {
  char path[2000];
  SetErrorMode(SEM_FAILCRITICALERRORS);
  for (int i = 1; i < count - 1; i++)
    if (!LoadLibraryA(names[i])) return 0;
  HMODULE module = GetModuleHandleA(names[count - 1]);
  if (module && GetModuleFileNameA(module, path, sizeof path)) puts(path);
  return 0;
}
"""

# The module has no init function. Python says so only once the module has loaded, and keeps it.
IMPORTER = """
import _winapi, ctypes, os, sys
package, name, *hooked = sys.argv[1:]
for folder in hooked:
    os.environ["PATH"] = folder + ";" + os.environ["PATH"]
    if hasattr(os, "add_dll_directory"):
        os.add_dll_directory(folder)
sys.path.insert(0, package)
try:
    import module
except ImportError as error:
    if "DLL load failed" not in str(error):
        find = ctypes.windll.kernel32.GetModuleHandleW
        find.restype = ctypes.c_void_p
        print(_winapi.GetModuleFileName(find(name)))
"""


def compile_dll(path, function, *, calls=None, machine="x86_64"):
    """A DLL that exports `function`. `calls` is a DLL made here, and the function to ask of it."""
    other, callee = calls or (None, None)
    body = f"int {callee}(void); return {callee}();" if calls else "return 1;"
    source = f"__declspec(dllexport) int {function}(void) {{ {body} }}"
    flags = ["-shared", "-nostdlib", "-s", "-Wl,-e,0", *([other] if calls else [])]
    return compile_c(path, source, *flags, compiler=wine.COMPILERS[machine])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`module.pyd` links `middle.dll`, which links the leaf. The leaf's name is this process's own,
    because some copies go in the Windows folders that all tests share."""
    folder = tmp_path_factory.mktemp("built")
    leaf = compile_dll(folder / f"Leaf{os.getpid()}.dll", "leaf")
    middle = compile_dll(folder / "middle.dll", "middle", calls=(leaf, "leaf"))
    return {
        "leaf": leaf,
        "middle": middle,
        "module": compile_dll(folder / "module.pyd", "unused", calls=(middle, "middle")),
        "32-bit": compile_dll(folder / "narrow.dll", "leaf", machine="x86"),
        "other": compile_dll(folder / "other.dll", "other"),
        "opener": compile_c(folder / "opener.exe", OPENER, compiler=wine.COMPILERS["x86_64"]),
    }


class Machine:
    """Folders to put DLLs in, and two answers to each question: the model's and Wine's."""

    def __init__(self, root, built):
        self.root, self.built, self.leaf = root, built, built["leaf"].name
        self.windows = wine.windows_folder()
        self.system_folders = [self.windows / name for name in WINDOWS_FOLDERS]
        self.path = [root / "one", root / "two"]
        self.host = replace(isolated_host(root), system="windows")
        self.program = self.put("opener", "app")

    def put(self, what, folder, name=None):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        file = self.root / folder / (name or self.built[what].name)
        return Path(shutil.copy(self.built[what], file))

    def opened(self, *names, watch=None):
        """The file that stands for `watch` after `LoadLibrary` of each name, or None."""
        watch = watch or self.leaf
        process = self._process(self.program, self._search())
        ok = all(process.open(str(name)).ok for name in names)
        return self._agreed(ok and process.find_loaded(watch), self.program, *names, watch)

    def imported(self, python, version, hooked=()):
        """The leaf that `import module` brings in, or None."""
        search = self._search(python=parse_version(version), conda_prefix=python.parent)
        for folder in hooked:
            search = search.with_directory(folder)
        process, package = self._process(python, search), self.root / "package"
        ok = process.import_module(package / "module.pyd").ok
        arguments = ("-S", "-c", IMPORTER, package, self.leaf, *hooked)
        return self._agreed(ok and process.find_loaded(self.leaf), python, *arguments)

    def _search(self, **options):
        variables = {"SYSTEMROOT": str(self.windows), "PATH": os.pathsep.join(map(str, self.path))}
        return WindowsSearch.for_host(
            replace(self.host, variables=variables), X64, KNOWLEDGE.windows_dlls, **options
        )

    def _process(self, program, search):
        process = SimulatedProcess(search, Inspector())
        assert process.start(program).ok
        return process

    def _agreed(self, loaded, *command):
        done = wine.run(*command, path=self.path, cwd=self.host.cwd, timeout=120)
        assert done.returncode == 0, done.stderr
        actual = str(wine.linux_path(done.stdout.strip())).lower() if done.stdout else None
        assert (str(loaded.place.path).lower() if loaded else None) == actual
        return loaded.place.path if loaded else None


@pytest.fixture
def machine(tmp_path, built):
    machine = Machine(tmp_path, built)
    yield machine
    for folder in machine.system_folders:
        (folder / machine.leaf).unlink(missing_ok=True)


def test_the_standard_order(machine):
    folders = ["app", *machine.system_folders, "home", "one", "two"]
    for copy in [machine.put("leaf", folder) for folder in folders]:
        assert machine.opened(machine.leaf) == copy
        copy.unlink()
    assert machine.opened(machine.leaf) is None


def test_case_and_extension(machine):
    copy = machine.put("leaf", "ONE")
    assert machine.opened(machine.leaf.upper()) == copy
    assert machine.opened(copy.stem.lower()) == copy
    assert machine.opened(f"{copy.stem}.") is None
    bare = machine.put("leaf", "two", "bare")
    assert machine.opened("bare.", watch="bare.") == bare
    dotted = machine.put("leaf", "two", "cupti64_2022.3.0.dll")
    assert machine.opened(dotted.stem, watch=dotted.name) is None


def test_a_dependency_is_not_looked_for_beside_the_dll(machine):
    middle = machine.put("middle", "far")
    machine.put("leaf", "far")
    assert machine.opened(middle) is None
    on_path = machine.put("leaf", "two")
    assert machine.opened(middle) == on_path


def test_a_loaded_dll_is_reused_by_file_name_and_not_by_export_name(machine):
    machine.put("middle", "one")
    near, far = machine.put("leaf", "app"), machine.put("leaf", "far")
    assert machine.opened(far, "middle.dll") == far
    assert machine.opened(machine.put("leaf", "far", "renamed.dll"), "middle.dll") == near


def test_another_architecture_is_passed_over(machine):
    machine.put("32-bit", "one", machine.leaf)
    assert machine.opened(machine.leaf) is None
    good = machine.put("leaf", "two")
    assert machine.opened(machine.leaf) == good


@pytest.mark.parametrize("damage", ["empty", "text", "cut short", "ELF"])
def test_a_corrupt_dll_stops_the_search(machine, damage):
    good = machine.put("leaf", "two").read_bytes()
    contents = {
        "empty": b"",
        "text": b"<html>Please log in</html>",
        "cut short": good[: len(good) // 2],
        "ELF": Path("/bin/sh").read_bytes(),
    }
    machine.put("leaf", "one").write_bytes(contents[damage])
    assert machine.opened(machine.leaf) is None


def test_quotes_spoil_an_entry_of_path(machine):
    machine.put("leaf", "one")
    good = machine.put("leaf", "two")
    machine.path[0] = f'"{wine.windows_path(machine.path[0])}"'
    assert machine.opened(machine.leaf) == good


def test_a_delay_import_is_not_needed_to_load(machine):
    # Not compiled: GNU ld leaves delay imports out of the file's directory of tables.
    lazy = dll(machine.root / "one/lazy.dll", delayed=[machine.leaf])
    assert machine.opened(lazy.name, watch=lazy.name) == lazy
    (entry,) = pefile.PE(data=lazy.read_bytes()).DIRECTORY_ENTRY_DELAY_IMPORT
    assert list(Inspector().read(lazy).deferred_needs) == [entry.dll.decode()] == [machine.leaf]


def test_an_api_set_needs_no_file(machine):
    name = "api-ms-win-core-synch-l1-2-0.dll"
    machine.put("other", "app", name)
    done = wine.run(machine.program, name, name)
    assert done.stdout.lower() == "c:\\windows\\system32\\kernelbase.dll\n"
    assert WindowsSearch.for_host(machine.host, X64, KNOWLEDGE.windows_dlls).is_built_in(name)


@pytest.mark.parametrize("version", [*wine.PYTHONS, "3.8.12", "3.9.7"])
def test_the_order_for_an_extension_module(machine, version):
    python = wine.clone(wine.python(version).parent, machine.root / "env") / "python.exe"
    hooked = [machine.root / "earlier", machine.root / "later"]
    conda = ["env/Library/mingw-w64/bin", "env/Library/usr/bin", "env/Library/bin"]
    conda += ["env/Scripts", "env/bin"]
    system32, *legacy = machine.system_folders
    if version in ("3.7", "3.8.12", "3.9.7"):
        searched = ["package", system32, *legacy, "home", "later", "earlier", "one"]
        ignored = ["env", *conda]
    else:
        searched = ["package", "env", "later", "earlier", *conda, system32]
        ignored = [*legacy, "home", "one"]
    machine.put("module", "package")
    machine.put("middle", "earlier")
    for folder in ignored:
        machine.put("leaf", folder)
    for copy in [machine.put("leaf", folder) for folder in searched]:
        assert machine.imported(python, version, hooked) == copy
        copy.unlink()
    assert machine.imported(python, version, hooked) is None
