"""Whose need a watched command's miss is taken to be."""

import os
import shutil

import _cffi_backend
import pytest

from tests.support import toys
from tests.support.toy_packages import write
from tests.support.watched import HEAD, OPENER
from tests.support.watching import watched
from tests.support.world import put
from tests.unit.test_any_binary import program

pytestmark = pytest.mark.slow

# What a package runs with a shell, and the programs that are named for the miss in `app`.
COMMAND_LINES = {
    "./app": ("app",),
    "env A=1 nohup timeout 9 ./app": ("app",),
    "./alias": ("alias",),
    "./wrapper": ("wrapper", "app"),
    "x=$( (./app; true) | cat; true)": ("app",),
    "(read line < go; ./app; echo > back) & ./wrapper-that-waits": ("app",),
    "( (read line < go; ./app; echo > back) & ); echo > go; read line < back": ("app",),
    "./app; ./alias": ("app", "alias"),
    "./bin/timeout": ("timeout",),
}
HOOK_WRAPPERS = """
import ctypes, subprocess
scope = {"__name__": "libshim_hook", "ctypes": ctypes}
exec("def serve(generation, module): ctypes.CDLL(None)", scope)
real_dlopen, real_execute = ctypes._dlopen, subprocess.Popen._execute_child
def dlopen(*arguments):
    ctypes._dlopen = real_dlopen
    scope["serve"]("", "other")
    return real_dlopen(*arguments)
def execute(*arguments): return real_execute(*arguments)
def install(): ctypes._dlopen, subprocess.Popen._execute_child = dlopen, execute
def load(name): ctypes.CDLL(name)
"""


@pytest.fixture
def run_job(world):
    """Give a function that runs `job.py` beside two packages, and returns the misses."""
    package = HEAD + "def run(code): exec(compile(code, __file__, 'exec'))\n"
    write(world.site, {"pkg/__init__.py": package, "other/__init__.py": package})
    program(world.home / "app")

    def run_job(code):
        write(world.home, {"job.py": f"{HEAD}import pkg, other\nos.chdir(sys.path[0])\n{code}"})
        run = watched(world, world.python, world.home / "job.py")
        assert run.status == 0, run.errors
        return run.misses

    return run_job


def owners(misses):
    return {(miss.owner, miss.name) for miss in misses}


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_childs_miss_names_its_package_and_its_programs(world, run_job, line):
    (world.home / "alias").symlink_to("app")
    program(world.home / "bin/timeout")
    scripts = {"wrapper": "./app; true", "wrapper-that-waits": "echo > go; read line < back"}
    for name, text in scripts.items():
        (world.home / name).write_text(f"#!/usr/bin/env sh\n{text}\n")
        (world.home / name).chmod(0o755)
    os.mkfifo(world.home / "go")
    os.mkfifo(world.home / "back")

    (miss,) = run_job(f"pkg.run({f'subprocess.call({line!r}, shell=True)'!r})")

    assert (miss.owner, miss.name, miss.in_child) == ("pkg", "libanswer.so.1", True)
    assert miss.programs == COMMAND_LINES[line]


def test_a_subshell_is_traced_past_a_later_shell(run_job):
    misses = run_job(
        "os.mkfifo('go')\n"
        """pkg.run('global p; p = subprocess.Popen("(read a < go; ./app; :); :", shell=True)')\n"""
        """other.run('subprocess.call("echo > go", shell=True)')\n"""
        "pkg.p.wait()"
    )
    assert owners(misses) == {("pkg", "libanswer.so.1")}


def test_children_that_start_together_keep_their_own_packages(world, run_job):
    expected = set()
    code = ""
    for number, package in enumerate(["pkg", "other"] * 4):
        library = put(world.directory, f"libpart{number}.so.1")
        flags = ["-Wl,--no-as-needed", library]
        toys.compile_c(world.home / f"app{number}", "int main() {}", *flags)
        code += (
            f"{package}.run('global p{number}; p{number} = subprocess.Popen(\"./app{number}\")')\n"
        )
        expected.add((package, library.name))
    assert owners(run_job(code + "for _ in range(8): os.wait()")) == expected


def test_a_child_that_leaves_no_record_passes_its_package_to_no_other(run_job):
    misses = run_job("""pkg.run('subprocess.call("/bin/true", env={})'); os.system("./app")""")
    assert owners(misses) == {("job.py", "libanswer.so.1")}


def test_a_program_that_replaces_python_is_the_scripts_child(run_job):
    (miss,) = run_job("os.execv('/bin/sh', ['sh', '-c', './app; true'])")
    assert (miss.owner, miss.in_child, miss.programs) == ("job.py", True, ("app",))


def test_a_forked_child_is_still_that_python(world, run_job):
    put(world.home, "libopener.so", source=OPENER)
    misses = run_job(
        """pkg.run('global opener; opener = ctypes.CDLL("./libopener.so")')\n"""
        "if os.fork() == 0:\n"
        "    probe('first')\n"
        "    pkg.opener.start(b'lib%s.so.1', b'second')\n"
        """    other.run('subprocess.call("./app")')\n"""
        "    os._exit(0)\n"
        "os.wait()"
    )
    assert {(miss.owner, miss.name, miss.in_child) for miss in misses} == {
        ("job.py", "libfirst.so.1", False),
        ("pkg", "libsecond.so.1", False),
        ("other", "libanswer.so.1", True),
    }


def test_each_thread_has_its_own_asker(run_job):
    misses = run_job(
        "import threading\n"
        "real = ctypes._dlopen\n"
        "def interrupted(*arguments):\n"
        "    ctypes._dlopen = real\n"
        """    thread = threading.Thread(target=other.run, args=["probe('second')"])\n"""
        "    thread.start(); thread.join()\n"
        "    return real(*arguments)\n"
        "ctypes._dlopen = interrupted\n"
        """pkg.run("probe('first')")"""
    )
    assert owners(misses) == {("pkg", "libfirst.so.1"), ("other", "libsecond.so.1")}


def test_a_load_from_c_is_not_the_latest_askers(world, run_job):
    put(world.home, "libopener.so", source=OPENER)
    misses = run_job(
        """pkg.run('global opener; opener = ctypes.CDLL("./libopener.so")')\n"""
        "other.run('ctypes.CDLL(None)')\n"
        "pkg.opener.start(b'lib%s.so.1', b'absent')"
    )
    assert owners(misses) == {("pkg", "libabsent.so.1")}


def test_cffi_is_not_only_its_first_importers(world, run_job):
    shutil.copy(_cffi_backend.__file__, world.site)
    work = "try: __import__('_cffi_backend').FFI().dlopen(named('absent'))\nexcept OSError: pass"
    misses = run_job(f"other.run('import _cffi_backend'); pkg.run({work!r})")
    assert owners(misses) == {("pkg", "libabsent.so.1")}


def test_libshims_own_wrappers_are_nobodys_code(world, run_job):
    write(world.site, {"_libshim_wrappers.py": HOOK_WRAPPERS})
    load = "try: sys.modules['_libshim_wrappers'].load(named('second'))\nexcept OSError: pass"
    misses = run_job(
        "import _libshim_wrappers; _libshim_wrappers.install()\n"
        """pkg.run("probe('first'); subprocess.call('./app')")\n"""
        f"pkg.run({load!r})"
    )
    names = ["libfirst.so.1", "libsecond.so.1", "libanswer.so.1"]
    assert owners(misses) == {("pkg", name) for name in names}


def test_a_path_may_hold_any_bytes(world, run_job):
    folder = world.home / os.fsdecode(b"a\nevent=start\t[0] \xff")
    plugin = put(folder, "plugin.so", needs=("libabsent.so.1",))
    (miss,) = run_job(f"try: ctypes.CDLL({str(plugin)!a})\nexcept Exception: pass")
    assert (miss.name, miss.linked_by) == ("libabsent.so.1", str(plugin))


def test_another_name_for_a_loaded_file_is_no_miss(world, run_job):
    library = put(world.home / "lib", "libreal.so.1")
    library.with_name("libalias.so.1").symlink_to(library)
    world.variables = {"LD_LIBRARY_PATH": str(library.parent)}
    misses = run_job("assert probe('real') and probe('alias'); probe('absent')")
    assert owners(misses) == {("job.py", "libabsent.so.1")}
