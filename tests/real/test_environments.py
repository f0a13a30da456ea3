"""`fix` and `undo` in each kind of environment, as its own tool makes it."""

import shutil

import pytest

from tests.support import cache, toys
from tests.support.accounts import LIST_GPUS, installed_libshim
from tests.support.ordinary import cog, gadget
from tests.support.world import World, snapshot

CONDA_PYTHONS = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]


def install_gadget(user, environment):
    """Copy the toy package into a real environment, and put its library in a folder elsewhere."""
    asked = user.python(environment, "import sysconfig; print(sysconfig.get_path('purelib'))")
    assert asked.stdout.startswith(str(environment)), asked.stdout + asked.stderr
    built = gadget(World(user.home.parent / "toy"))
    shutil.copytree(built.site, asked.stdout.strip(), dirs_exist_ok=True)
    library = cog(user.home.parent / "cogs", 12)
    user.own(user.home)
    user.own(library.parent)
    return library.parent


def assert_fixes_and_undoes(user, environment):
    def import_gadget():
        return user.run(environment / "bin/python", "-c", "import gadget")

    folder = install_gadget(user, environment)
    before = snapshot(environment)
    assert "libcog.so.1" in import_gadget().stderr

    assert user.libshim("fix", "--offline", "--search", folder, environment)["changed"]
    assert import_gadget().stdout == "12\n"

    fixed = snapshot(environment)
    assert not user.libshim("fix", "--offline", environment)["changed"]
    assert snapshot(environment) == fixed
    assert import_gadget().stdout == "12\n"

    user.libshim("undo", environment)
    assert snapshot(environment) == before
    assert "libcog.so.1" in import_gadget().stderr


@pytest.mark.parametrize("version", CONDA_PYTHONS)
def test_conda(user, version):
    environment = user.clone(cache.conda_python(version), "env")
    assert_fixes_and_undoes(user, environment)


def test_pixi(user):
    project = user.clone(cache.pixi_project("3.12"), "project")
    assert_fixes_and_undoes(user, project / ".pixi/envs/default")


def test_venv(user):
    environment = user.home / "env"
    cache.run_installer(cache.python("3.11"), "-m", "venv", environment)
    assert_fixes_and_undoes(user, environment)


def test_uv_venv(user):
    environment = user.home / "env"
    cache.uv("venv", "-q", "--python", cache.python("3.11"), environment)
    assert_fixes_and_undoes(user, environment)


def test_virtualenv(user):
    environment = user.home / "env"
    options = ["--no-periodic-update", "--app-data", user.home / "app-data"]
    cache.run_installer(cache.virtualenv(), *options, "-p", cache.python("3.11"), environment)
    assert_fixes_and_undoes(user, environment)


def test_tensorflow_from_pip_in_conda_lists_a_gpu_after_one_fix(user, scratch):
    """The second environment is fixed from inside, and takes its files from the first's store."""
    micromamba = shutil.copy(cache.micromamba(), scratch)
    outside = user.clone(cache.recent_tensorflow_in_conda(), "outside")
    inside = user.clone(cache.recent_tensorflow_in_conda(), "inside")

    def run_activated(environment, *command):
        driver = toys.stand_in_driver()
        done = user.run(micromamba, "run", "-p", environment, *command, LD_LIBRARY_PATH=driver)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    assert user.gpus(outside) == 0
    assert run_activated(inside, "python", "-c", LIST_GPUS) == "GPUs: 0"

    user.libshim("fix", "--yes", outside)
    run_activated(inside, installed_libshim(), "fix", "--yes")

    for environment in (outside, inside):
        assert user.gpus(environment) == 1
        assert run_activated(environment, "python", "-c", LIST_GPUS) == "GPUs: 1"
