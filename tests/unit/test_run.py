"""`run` and `activate` deliver a fix where the import hook does not."""

import shutil
import subprocess

import pytest

from libshim.commands.activate import activation_script
from libshim.model.errors import InputError
from libshim.shims.loader_library import build_loader_library
from tests.support import toys
from tests.support.shells import COMMANDS, run_session
from tests.support.world import World, codes, put
from tests.unit.test_any_binary import ANSWER, package, program
from tests.unit.test_read_only import libshim
from tests.unit.test_shells import EVALUATE

FINDS = "from ctypes.util import find_library as find; assert find('bar') == 'libbar.so.0'"


def activated(world, shell, target, *lines, **variables):
    """Gives the shell's variables before activating, and after deactivating again."""
    steps = []
    for name, deactivate in (("on", False), ("off", True)):
        script = activation_script(world.request(target=str(target)), shell, deactivate=deactivate)
        (world.home / name).write_text(script)
        steps.append(EVALUATE.get(shell, 'eval "$(/bin/cat {})"').format(name))
    on, off = steps
    session = ["LOOK", on, on, *lines, off, "LOOK"]
    return run_session(COMMANDS[shell], session, world.home, **variables)


@pytest.mark.slow
def test_a_python_that_starts_no_hook_gets_what_the_system_lacks(world):
    package(world, "vision", {"core": ("libGL.so.99",)}, "load('core')")
    package(world, "squeeze", {})
    put(world.home / "lib", "libGL.so.99")
    put(world.home / "lib", "libown.so.1")
    world.add_distribution("other", "1.0", [put(world.site / "other", "libown.so.1")])
    assert world.fix(needs=["libGL.so.99", "squeeze:libown.so.1"]).ok

    command = [world.python, "-S", "-c", "import vision"]
    assert "libGL.so.99" in world.run(*command, PYTHONPATH=world.site).stderr
    done = world.cli("run", "--target", world.env, "--", *command, PYTHONPATH=world.site)
    assert (done.returncode, done.stderr) == (0, "")
    assert [path.name for path in world.env.glob(".libshim/*/complete/*")] == ["libGL.so.99"]


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"))
    package(world, "scanner", {}, FINDS)
    put(world.home / "lib", "libbar.so.0")
    subprocess.run(["chmod", "-R", "a-w", world.env], check=True)
    libshim(world, "fix", world.env, "--offline", "--need", "scanner:libbar.so.0")
    assert "AssertionError" in world.run(world.python, "-c", "import scanner").stderr
    yield world
    subprocess.run(["chmod", "-R", "u+w", world.env], check=True)


@pytest.mark.parametrize("shell", ["bash", "fish", "tcsh"])
def test_activation_starts_the_hook_of_a_read_only_environment(sealed, shell):
    (sealed.home / "sitecustomize.py").write_text("theirs = True")
    code = "import scanner; from sitecustomize import theirs"
    line = f"{sealed.python} -B -c '{code}'"
    before, after = activated(sealed, shell, sealed.env, line, PYTHONPATH=sealed.home)
    assert before == after


def test_a_module_file_does_so_too(sealed):
    (sealed.home / "fix").write_text(libshim(sealed, "activate", sealed.env, "--shell=modulefile"))
    script = f'eval "$(modulecmd sh load $HOME/fix)"; {sealed.python} -c "import scanner"'
    done = sealed.run("sh", "-c", script)
    assert (done.returncode, done.stderr) == (0, "")


def test_activation_serves_a_program(world):
    app = program(world.home / "app")
    put(world.home / "old/lib", "libanswer.so.1", **ANSWER)
    assert world.fix(target=str(app)).ok
    before, after = activated(world, "sh", app, f"{app} || [ $? = 42 ]")
    assert before == after


def test_a_bare_name_is_never_taken_from_the_current_folder(world):
    shutil.copy("/bin/true", world.home / "mine")
    done = world.cli("run", "--", "mine")
    assert (done.returncode, "write `./mine`" in done.stderr) == (127, True)
    assert world.cli("run", "--", "./mine").returncode == 0


def test_a_32_bit_program_is_fixed(world):
    library = toys.library(world.home / "old/lib/libanswer.so.1", flags=["-m32"], **ANSWER)
    source = """int answer(); void _start() { asm("int $0x80" :: "a"(1), "b"(answer())); }"""
    app = toys.compile_c(world.home / "app", source, "-m32", "-nostdlib", library)
    assert world.run(app).returncode == 127

    assert world.fix(target=str(app)).ok

    assert world.cli("run", "--", app).returncode == 42
    (loader,) = world.home.glob(".local/share/libshim/shims/*/*/for/app/load-*")
    listing = world.run("/lib/ld-linux.so.2", "--list", loader).stdout
    assert f"libanswer.so.1 => {loader.parent}/libanswer.so.1" in listing


def test_another_machine_is_refused_in_words():
    with pytest.raises(InputError, match="EM_RISCV"):
        build_loader_library(["libanswer.so.1"], "EM_RISCV")


def test_a_folder_inside_site_packages_is_said_to_mean_the_environment(world):
    package(world, "vision", {})
    assert codes(world.check(target=str(world.site))) == []
    (finding,) = world.check(target=str(world.site / "vision")).findings
    assert f"is part of `{world.env}`, so all of that is the target" in finding.message
