"""A watched command does what it does alone."""

import gzip
import os
import shlex
import shutil
import sys
import time

import _cffi_backend
import cffi
import pycparser
import pytest

from tests.support import toys
from tests.support.toy_packages import write
from tests.support.watched import HEAD
from tests.support.watching import missing, watched
from tests.support.world import put

pytestmark = pytest.mark.slow

FAILURES = {
    "ctypes": "ctypes.CDLL(named('absent'))",
    "cffi": "import cffi; cffi.FFI().dlopen(named('absent'))",
    "built cffi": "import _cffi_backend as b; b.FFI('x', _version=0x2601).dlopen(named('absent'))",
    "extension": "import extension",
    "subprocess": "subprocess.run('absent')",
}
# All that the watcher could disturb, as a program sees it.
SELF_PORTRAIT = """
import sys
print(sys.path, sys.meta_path[-1], len(sys.meta_path), sys.modules.get("sitecustomize"))
print(sorted({line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}))
import ctypes, inspect, os, subprocess
from importlib.machinery import ExtensionFileLoader
for function in (ctypes.CDLL, subprocess.Popen, ExtensionFileLoader.create_module):
    print(list(inspect.signature(function).parameters))
start = open("/proc/self/environ", "rb").read().split(b"\\0")
child = subprocess.Popen("true")
print(child.wait(), sorted(vars(child)), sorted(os.listdir("/proc/self/fd")))
print([name for name, value in os.environb.items() if name + b"=" + value not in start])
"""
# A library whose thread-local data is as large as jemalloc's, and must be placed at start too.
ALLOCATOR = """
__thread char cache[2632] __attribute__((tls_model("initial-exec")));
char *first(void) { return cache; }
"""
USERS_AUDITOR = """
long write(int, const void *, unsigned long);
unsigned la_version(unsigned version) { write(1, "mine\\n", 5); return version; }
"""


def install_cffi(world):
    shutil.copy(_cffi_backend.__file__, world.site)
    for module in (cffi, pycparser):
        shutil.copytree(module.__path__[0], world.site / module.__name__)


def wait_for(file):
    deadline = time.monotonic() + 20
    while not file.exists():
        assert time.monotonic() < deadline, f"there is no {file.name}"
        time.sleep(0.02)


def test_a_script_keeps_its_own_descriptors(world):
    script = "exec 3>out.csv; echo a,b >&3; ls > /dev/null"
    done = world.cli("fix", "--offline", world.env, "--", "bash", "-c", script)
    assert done.returncode == 0, done.stderr
    assert (world.home / "out.csv").read_text() == "a,b\n"


def test_a_job_that_outlives_the_command_is_left_alone(world):
    (world.home / "data").write_text("a,b\n")
    work = "gzip < data > data.gz; python -c 'import ctypes'; touch done"
    job = f"(read line < go; {work}) > said 2>&1 &"
    os.mkfifo(world.home / "go")

    done = world.cli("fix", "--offline", world.env, "--", "sh", "-c", job)
    (world.home / "go").write_text("\n")
    wait_for(world.home / "done")

    assert done.returncode == 0, done.stderr
    assert gzip.decompress((world.home / "data.gz").read_bytes()) == b"a,b\n"
    assert (world.home / "said").read_text() == ""


def test_a_32_bit_child_prints_nothing_and_its_miss_is_found(world):
    # It links no C library, whose 32-bit headers few machines have. It exits with status 0.
    source = 'void _start(void) { __asm__("int $0x80" : : "a"(1), "b"(0)); }'
    flags = ["-m32", "-nostdlib", "-pie", "-fPIE", "-Wl,--no-as-needed"]
    library = toys.library(world.directory / "libsmall.so.1", flags=["-m32"])
    toys.compile_c(world.home / "whole", source, *flags)
    toys.compile_c(world.home / "lacking", source, *flags, library)
    script = "exec 3>&1 > said 2>&1; ./whole && echo ran; ./lacking 2> /dev/null"

    done = world.cli("check", "--json", world.env, "--", "sh", "-c", script)

    assert (world.home / "said").read_text() == "ran\n"
    assert missing(done) == {"libsmall.so.1": ["__run__"]}


def test_a_limit_on_file_size_kills_nothing(world):
    run = watched(world, "sh", "-c", "ulimit -f 0; ls /dev/null && python -c 'import ctypes'")
    assert (run.status, run.output, run.errors) == (0, "/dev/null\n", "")


def test_a_program_with_large_thread_local_data_starts(world):
    allocator = toys.library(world.home / "liballocator.so", source=ALLOCATOR)
    run = watched(world, "env", f"LD_PRELOAD={allocator}", "true")
    assert (run.status, run.errors) == (0, "")


def test_the_users_own_loader_variables_still_work(world):
    auditor = toys.compile_c(world.home / "auditor.so", USERS_AUDITOR, "-shared", "-fPIC")
    world.variables = {"LD_AUDIT": str(auditor), "LD_DEBUG": "libs"}
    run = watched(world, world.python, "-c", HEAD + "probe('absent')")
    assert run.output == "mine\n"
    assert "find library=libabsent.so.1" in run.errors
    assert [miss.name for miss in run.misses] == ["libabsent.so.1"]


def test_a_watched_libshim_watches_its_own_command_once(world):
    code = HEAD + "probe('absent'); print(os.environ['LD_AUDIT'], file=open('seen', 'w'))"
    inner = [sys.executable, "-m", "libshim", "check", "--json", world.env, "--"]
    inner += [world.python, "-c", code]
    script = f"cd; XDG_DATA_HOME=~/other {shlex.join(map(str, inner))}"

    done = watched(world, "sh", "-c", script)

    assert "libabsent.so.1" in done.output
    (entry,) = (world.home / "seen").read_text().split(":")
    assert entry.startswith(str(world.home / "other"))


def test_cffis_objects_are_of_cffis_types(world):
    install_cffi(world)
    # This is how cffi's compiled modules get their `ffi`: from the type, not from its name.
    code = "import _cffi_backend as b; ffi = b.FFI.__mro__[-2](); assert isinstance(ffi, b.FFI)"
    done = world.cli("fix", "--offline", world.env, "--", world.python, "-c", code)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("failure", FAILURES)
def test_a_traceback_is_the_same(world, failure):
    install_cffi(world)
    put(world.site, "extension.so", needs=("libabsent.so.1",))
    write(world.home, {"job.py": HEAD + FAILURES[failure]})
    alone = world.run(world.python, "job.py")
    assert "Traceback" in alone.stderr

    world.cli("check", world.env, "--", "sh", "-c", "python job.py 2> errors")

    assert (world.home / "errors").read_text() == alone.stderr


def test_a_traceback_is_the_same_when_ctypes_cannot_be_imported(world):
    write(world.home, {"job.py": "import sys; sys.modules['_ctypes'] = None; import ctypes"})
    command = [world.python, world.home / "job.py"]
    assert watched(world, *command).errors == world.run(*command).stderr


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "C.UTF-8"}])
def test_the_command_has_the_shells_locale(world, locale):
    command = ["sh", "-c", r"printf '\303\251' | wc -m"]
    alone = world.run(*command, **locale).stdout
    assert alone == ("1\n" if "C.UTF-8" in locale.values() else "2\n")
    for words in (["check", world.env], ["run", "--target", world.env]):
        assert world.cli(*words, "--", *command, **locale).stdout == alone


def test_python_looks_the_same_from_inside(world):
    alone = world.run(world.python, "-c", SELF_PORTRAIT)
    assert alone.returncode == 0, alone.stderr
    # In a process of its own, since the command would inherit the descriptors of earlier tests.
    done = world.cli("check", "--", world.python, "-c", SELF_PORTRAIT, PYTHONDONTWRITEBYTECODE="1")
    assert done.stdout == alone.stdout


@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_the_users_own_sitecustomize_runs(world, ending):
    write(world.home, {"mine/sitecustomize.py": f"print('mine'); {ending}"})
    world.variables = {"PYTHONPATH": str(world.home / "mine")}
    command = [world.python, "-c", "import sys; print(sys.modules.get('sitecustomize'))"]
    alone = world.run(*command, **world.variables)
    run = watched(world, *command)
    assert run.output.startswith("mine\n")
    assert (run.output, run.errors) == (alone.stdout, alone.stderr)
