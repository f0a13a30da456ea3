"""A fix for one package changes nothing for another package, or for a child program."""

import json

import pytest

from tests.support import toy_packages, toys
from tests.support.indexes import serve
from tests.support.ordinary import NAME, cog, gadget
from tests.support.watched import Session
from tests.support.world import put, toy
from tests.unit.test_any_binary import program

pytestmark = pytest.mark.slow

NEWER = "int teeth(void) { return 30; } int oil(void) { return 7; }"
OPENS_COG = f"import ctypes; print(ctypes.CDLL({NAME[:3]!r} + {NAME[3:]!r}).teeth())"
BOTH = "try: import gadget\nexcept OSError: print('none')\nimport healthy"
SHOW = "'/usr/bin/printenv', 'MAGIC'"
# Each way in which Python starts `printenv MAGIC`.
CHILDREN = [
    f"subprocess.call([{SHOW}])",
    f"subprocess.call([{SHOW}], env=dict(os.environ))",
    f"subprocess.call([{SHOW}], close_fds=False)",
    "os.system('printenv MAGIC')",
    "os.execvp('printenv', ['printenv', 'MAGIC'])",
    f"os.spawnv(os.P_WAIT, '/usr/bin/printenv', [{SHOW}])",
    f"os.waitpid(os.posix_spawn('/usr/bin/printenv', [{SHOW}], os.environ), 0)",
    "multiprocessing.get_context('spawn').Pool(1).apply(os.system, ['printenv MAGIC'])",
]


def healthy(world, source=NEWER):
    """Installs a package that bundles a newer `libcog`, and uses a function that only that has."""
    package = world.site / "healthy"
    code = "import ctypes; print(ctypes.CDLL(__path__[0] + '/_healthy.abi3.so').run())"
    toy_packages.write(package, {"__init__.py": code})
    put(package, NAME, source=source)
    linked = toy(NAME, source=source)
    caller = "int oil(void); int run(void) { return oil(); }"
    put(package, "_healthy.abi3.so", needs=(linked,), source=caller, runpath="$ORIGIN")
    toy_packages.distribution(world, "healthy", "1.0", files=list(package.iterdir()))


def printed(world, code, **variables):
    done = world.run(world.python, "-c", code, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def fix(world, *arguments):
    done = world.cli("fix", world.env, "--offline", "--json", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_the_library_of_a_one_liner_is_not_loaded_until_it_is_asked_for(world):
    fix(
        world, "--search", cog(world.directory / "cogs", 12).parent, "--", "python", "-c", OPENS_COG
    )
    healthy(world)
    assert printed(world, "import healthy") == ["7"]
    assert printed(world, OPENS_COG) == ["12"]
    assert printed(world, "import ctypes.util as u; print(u.find_library('cog'))") == [NAME]


def test_the_users_own_extension_module_is_served_under_any_command(world):
    source = "int teeth(); void _exit(int);"
    source += "void *PyInit_mine() { _exit(teeth() - 12); }"
    library = cog(world.directory / "cogs", 12)
    toys.library(world.home / "mine.abi3.so", needs=[library], source=source)
    fix(world, "--search", library.parent, "--", "python", "-c", "import mine")
    assert printed(world, "import mine; print('not reached')") == []


def test_a_bundled_copy_is_chosen_if_it_suits_both(world):
    healthy(gadget(world))
    assert printed(world, BOTH) == ["none", "7"]
    report = fix(world, "--search", cog(world.directory / "cogs", 12).parent)
    assert (printed(world, BOTH), report["findings"]) == (["30", "7"], [])


def test_a_dependency_that_cannot_load_is_replaced_and_its_user_is_kept(world):
    """As with a copy that another environment's fix has left in the store."""
    gadget(world)
    first = world.directory / "first"
    put(first, "libbase.so.1", source="int absent(void); int (*base)(void) = absent;")
    second = put(world.directory / "second", "libbase.so.1").parent
    cog(first, 12, needs=("libbase.so.1",))
    fix(world, "--search", first, "--search", second)
    assert printed(world, "import gadget") == ["12"]


def test_a_package_that_no_copy_suits_is_named(world):
    healthy(gadget(world), source="int oil(void) { return 7; }")
    report = fix(world, "--search", cog(world.directory / "cogs", 12).parent)
    (finding,) = report["findings"]
    assert finding["code"] == "framework-conflict"
    assert finding["message"].startswith("healthy 1.0 cannot load after gadget 1.0")
    assert printed(world, "import gadget") == ["12"]


def test_a_package_that_is_installed_later_is_named_by_check_and_suited_by_fix(world):
    fix(gadget(world), "--search", cog(world.directory / "cogs", 12).parent)
    healthy(world)
    assert "healthy 1.0 cannot load after gadget 1.0" in world.cli("check", world.env).stdout
    fix(world)
    assert printed(world, BOTH) == ["30", "7"]


@pytest.mark.parametrize("how", ["direct", "wrapper", "from C"])
def test_only_the_child_that_lacked_a_library_gets_links(world, how):
    """The unrelated tool has its own copy of a library that another package's fix links."""
    program(world.home / "app")
    wrapper = world.home / "launch"
    wrapper.write_text("#!/bin/sh\n~/app\n")
    wrapper.chmod(0o755)
    calls = {
        "direct": "subprocess.call('./app') == 42",
        "wrapper": "subprocess.call('./launch') == 42",
        "from C": "ctypes.CDLL(None).system(b'./app') == 42 << 8",
    }
    session = Session(gadget(world)).given(f"assert {calls[how]}")
    cog(session.libraries, 12)
    own = [put(world.home / "own", NAME, source=NEWER)]
    own.append(put(world.home / "own", "libanswer.so.1", source="int other(void) { return 0; }"))
    source = "int oil(), other(); int main() { return oil() + other(); }"
    toys.compile_c(world.home / "tool", source, *own, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/own")
    starts_tool = "import subprocess; print(subprocess.call('./tool'))"
    toy_packages.write(world.site, {"stranger.py": starts_tool})

    fix(world, "--search", session.libraries, "--", *session.command)

    assert session.works()
    assert printed(world, "import pkg, stranger") == ["7"]


def test_a_data_variable_reaches_no_child(world, tmp_path):
    toy_packages.write(world.site, {"user/__init__.py": ""})
    members = {"lib/libmagic.so.99": toy("libmagic.so.99").read_bytes()}
    with serve(tmp_path / "server") as server:
        server.add_conda("libmagic", "5", {**members, "share/misc/magic.mgc": b"database"})
        world.variables = server.variables
        assert world.fix(needs=["user:libmagic.so.99"], offline=False).ok

    for imports in ("subprocess, multiprocessing, user", "user, subprocess, multiprocessing"):
        start = f"import os, {imports}; assert os.environ['MAGIC']; "
        for child in CHILDREN:
            done = world.run(world.python, "-c", start + child)
            assert (done.stdout, done.stderr) == ("", ""), child
    for child in CHILDREN:
        assert printed(world, start + child, MAGIC="mine") == ["mine"], child
