"""The model is told that this glibc refuses an executable stack. scripts/check-frameworks has one
that does."""

import pytest

from libshim.loader import process
from tests.support import toy_packages as packages
from tests.support.world import codes, put, snapshot

FLAGS = ("-Wl,-z,execstack",)
STACK = "import old; print([x.split()[1] for x in open('/proc/self/maps') if '[stack]' in x][0])"


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setattr(process, "NO_EXEC_STACK_GLIBC", "GLIBC_2.17")


def install(world, *, module_flags=()):
    package = world.site / "old"
    packages.write(package, {"__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/_ext.so')"})
    (package / "later.py").write_text("from . import _ext")
    put(package, "libhelper.so.1")
    put(package, "libold.so.1", needs=("libhelper.so.1",), rpath="$ORIGIN", flags=FLAGS)
    source = "void PyInit__ext(void) {}"
    put(
        package,
        "_ext.so",
        needs=("libold.so.1",),
        rpath="$ORIGIN",
        source=source,
        flags=module_flags,
    )
    return package


@pytest.mark.parametrize("mode", ["auto", "hardlink"])
def test_a_private_copy_stands_in_and_the_package_is_untouched(world, mode):
    package = install(world)
    before = snapshot(package), (package / "libold.so.1").read_bytes()
    assert world.run(world.python, "-c", STACK).stdout == "rwxp\n"
    assert codes(world.check(), "error") == ["executable-stack"]
    assert world.fix(link_mode=mode).ok
    assert world.run(world.python, "-c", STACK).stdout == "rw-p\n"
    assert not world.fix().changed
    assert (snapshot(package), (package / "libold.so.1").read_bytes()) == before


def test_no_copy_can_stand_in_for_a_module(world):
    install(world, module_flags=FLAGS)
    report = world.fix()
    assert set(codes(report, "error")) == {"executable-stack"}
    assert any("patchelf --clear-execstack" in finding.hint for finding in report.findings)
