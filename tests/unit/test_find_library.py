"""`ctypes.util.find_library` finds what a fix provides, with no compiler on `PATH`."""

import ctypes.util

import pytest

from tests.support.toy_packages import write
from tests.support.world import World, put
from tests.unit.test_any_binary import ANSWER, package

SYSTEM_ZLIB = ctypes.util.find_library("z")


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    package(world, "scanner", {})
    package(world, "old", {"core": ("libz.so.0", "libextra.so.2")})
    asks = "import ctypes.util\ndef ask(name): return ctypes.util.find_library(name)\n"
    write(world.site, {"squeeze/__init__.py": asks, "bystander/__init__.py": asks})
    put(world.home / "lib", "libbar.so.0", **ANSWER)
    for name in ("libz.so.0", "libextra.so.2"):
        put(world.home / "lib", name)
    assert python(world, "import scanner; print(util.find_library('bar'))") == "None"
    needs = ["scanner:libbar.so.0", "old:libextra.so.2", "squeeze:libz.so.0"]
    assert world.fix(needs=needs).ok
    return world


def python(world, code):
    done = world.run(world.python, "-c", f"from ctypes import CDLL, util\n{code}", PATH="")
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize(
    "imports",
    [
        "import scanner; from ctypes.util import find_library",
        "from ctypes.util import find_library; import scanner",
        "from ctypes.util import find_library; import scanner, old",
        "import functools; util.find_library = functools.lru_cache()(util.find_library)\n"
        "import scanner; find_library = util.find_library",
    ],
)
def test_the_answer_can_be_loaded(fixed, imports):
    code = f"{imports}\nprint(CDLL(find_library('bar')).answer(), find_library('z'))"
    assert python(fixed, code) == f"42 {SYSTEM_ZLIB}"


@pytest.mark.parametrize(
    ("module", "name", "answer"),
    [
        ("json", "bar", "None"),
        ("scanner", "absent", "None"),
        ("old", "extra", "libextra.so.2"),
        ("old", "z", SYSTEM_ZLIB),
        ("squeeze", "z", SYSTEM_ZLIB),
    ],
)
def test_the_users_own_code_gets_the_systems_answer_first(fixed, module, name, answer):
    assert python(fixed, f"import {module}; print(util.find_library({name!r}))") == answer


def test_another_package_gets_the_answers_that_it_had(fixed):
    code = "import squeeze, scanner, bystander as b; print(squeeze.ask('z'), *map(b.ask, NAMES))"
    assert python(fixed, f"NAMES = 'z', 'bar'; {code}") == f"libz.so.0 {SYSTEM_ZLIB} None"


def test_a_file_that_is_gone_is_no_answer(world):
    package(world, "scanner", {})
    file = put(world.home / "lib", "libbar.so.0")
    assert world.fix(needs=["scanner:libbar.so.0"], search=[file.parent]).ok
    file.unlink()
    code = "import scanner, ctypes.util as u; print(u.find_library('bar'))"
    assert world.run(world.python, "-c", code).stdout == "None\n"
