"""Watching is invisible, and sees the same, on other Pythons and other releases of glibc."""

import pytest

from tests.support import cache
from tests.support.accounts import installed_libshim
from tests.support.minimal_root import MinimalRoot
from tests.support.toy_packages import write
from tests.support.watched import HEAD
from tests.support.watching import missing, watched
from tests.support.world import World, put
from tests.unit.test_any_binary import program
from tests.unit.test_watch_is_harmless import SELF_PORTRAIT

PACKAGE = f"""{HEAD}
def work(app):
    subprocess.call(app + " 2> /dev/null", shell=True)
    ctypes.util.find_library("unfound")
    try: import extension
    except ImportError: pass
    ctypes.CDLL(named("absent"))
"""
MISSES = {
    "libanswer.so.1": ["pkg"],
    "libunfound.so": ["pkg"],
    "liblinked.so.1": ["extension"],
    "libabsent.so.1": ["pkg"],
}


def write_job(site, home):
    """Write a script that misses a library by each route, and ends in a traceback."""
    write(site, {"pkg/__init__.py": PACKAGE})
    put(site, "extension.so", needs=("liblinked.so.1",))
    app = program(home / "app")
    write(home, {"job.py": f"{SELF_PORTRAIT}import pkg; pkg.work({str(app)!r})"})
    return home / "job.py"


@pytest.mark.parametrize("version", ["3.6", "3.7", "3.10", "3.14"])
def test_each_python_runs_as_it_does_alone(tmp_path, version):
    world = World(tmp_path, python=cache.python(version))
    command = [world.python, write_job(world.site, world.home)]
    alone = world.run(*command)

    run = watched(world, *command)

    assert (run.output, run.errors) == (alone.stdout, alone.stderr)
    assert {miss.name: [miss.owner] for miss in run.misses} == MISSES


@pytest.mark.parametrize("version", ["2.7", "3.6"])
def test_another_python_prints_nothing_and_runs_its_own_sitecustomize(world, version):
    write(world.home, {"mine/sitecustomize.py": "print('mine')"})
    world.variables = {"PYTHONPATH": str(world.home / "mine")}
    command = [cache.python(version), "-c", "import sys; print(sys.path)"]
    run = watched(world, *command)
    assert (run.output, run.errors) == (world.run(*command, **world.variables).stdout, "")
    assert run.output.startswith("mine\n")


@pytest.mark.parametrize("release", ["bookworm", "trixie"])
def test_an_ordinary_user_of_debian_is_watched_unawares(scratch, release):
    user = MinimalRoot(scratch, release).user
    env = user.home / "env"
    assert user.run("python3", "-m", "venv", "--without-pip", env).returncode == 0
    job = write_job(next(env.glob("lib/*/site-packages")), user.home)
    alone = user.run(env / "bin/python", job)
    # A set-user-ID program refuses the audit library, and has to do so in silence.
    script = f"exec 2> said; su --version > /dev/null; python {job} > portrait"

    done = user.run(installed_libshim(), "check", "--json", env, "--", "sh", "-c", script)

    assert (user.home / "said").read_text() == alone.stderr
    assert (user.home / "portrait").read_text() == alone.stdout
    assert missing(done) == MISSES
