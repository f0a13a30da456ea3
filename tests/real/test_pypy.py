"""Real PyPy as the target, in a slim image."""

import pytest

from tests.support import cache, toys
from tests.support.minimal_root import MinimalRoot
from tests.support.world import put

# The collector runs between the hook's loading of a library and the package's first use of it.
WORK = """
import gc, subprocess, cairocffi, magic, pyzbar
gc.collect(); gc.collect()
from pyzbar.pyzbar import decode
surface = cairocffi.ImageSurface(cairocffi.FORMAT_ARGB32, 9, 9)
print(magic.from_buffer(surface.write_to_png(), mime=True), decode((bytes(64), 8, 8)))
subprocess.check_call(["true"])
"""
OPENS_LATER = """
import ctypes, gc
def load():
    gc.collect(); gc.collect()
    return ctypes.CDLL("libanswer.so.1").answer()
"""


def pypy():
    return cache.conda_environment("pypy3.9", "pypy3.9", "pip") / "bin/pypy3"


def pypy_venv(name, *requirements):
    """Return a cached environment. It is no conda one, so its libraries come from Debian."""

    def build(directory):
        cache.uv("venv", "-q", "--python", pypy(), directory)
        if requirements:
            cache.uv("pip", "install", "-q", "--python", directory / "bin/python", *requirements)

    return cache.cached(f"pypy-{name}", requirements, build)


@pytest.fixture
def user(scratch):
    return MinimalRoot(scratch).user


def test_packages_that_use_ctypes_and_cffi_work_after_one_fix(user):
    env = user.clone(pypy_venv("three", "python-magic", "pyzbar", "cairocffi"), "env")
    assert "no library called" in user.run(env / "bin/python", "-c", WORK).stderr

    user.libshim("fix", "--yes", env)

    done = user.run(env / "bin/python", "-c", WORK)
    assert (done.stdout, done.stderr) == ("image/png []\n", "")


def test_a_library_outlasts_the_collector_and_one_that_links_an_absent_driver_is_no_fault(user):
    env = user.clone(pypy_venv("empty"), "env")
    package = env / "lib/pypy3.9/site-packages/late"
    package.mkdir()
    (package / "__init__.py").write_text(OPENS_LATER)
    put(user.home / "lib", "libanswer.so.1", source="int answer(void) { return 42; }")
    put(user.home / "lib", "libongpu.so.1", needs=("libcuda.so.1",))

    needs = ["--need=late:libanswer.so.1", "--need=late:libongpu.so.1"]
    user.libshim("fix", "--offline", *needs, env, LD_LIBRARY_PATH=toys.stand_in_driver())

    done = user.run(env / "bin/python", "-c", "import late; print(late.load())")
    assert (done.stdout, done.stderr) == ("42\n", "")


def test_its_standard_library_is_not_taken_for_packages(user):
    env = user.clone(pypy_venv("empty"), "env")
    report = user.libshim("check", env)
    assert (report["findings"], report["needs"], report["not_covered"]) == ([], [], [])
