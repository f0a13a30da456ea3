"""A crash and a failed write at every write of `fix`, `undo` and `store prune`."""

import errno
import itertools
import os
import subprocess
import sys
import traceback

import pytest

from libshim.commands.store import prune
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from tests.support.world import codes, cudnn, snapshot, toolkit

WRITES = {"os.mkdir", "os.rename", "os.symlink", "os.link", "os.remove", "os.rmdir", "os.chmod"}
FINISHED, FAULTED, CRASHED_ITSELF = 0, 10, 20

each_fault = pytest.mark.parametrize("fault", ["crash", "full disk"])


def with_fault(action, fault, number):
    """Runs `action` in a child whose `number`th write goes wrong. False if it had fewer."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (FINISHED, FAULTED), f"a traceback at write {number}"
        return status == FAULTED
    count = 0

    def watch(event, arguments):
        nonlocal count
        is_opening = event == "open" and arguments[2] & os.O_CREAT
        if (event in WRITES or is_opening) and (count := count + 1) == number:
            if fault == "crash":
                os._exit(FAULTED)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    try:
        sys.dont_write_bytecode = True
        sys.addaudithook(watch)
        action()
    except LibshimError:
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(CRASHED_ITSELF)
    os._exit(FAULTED if count >= number else FINISHED)


@pytest.fixture
def broken(world):
    """Its cuDNN is in another environment, so the store is written to as well."""
    world.install_tensorflow("2.2.0").as_conda()
    toolkit(world.site / "tensorflow", "10.1")
    world.other = world.home / "miniconda3/envs/other"
    cudnn(world.other / "lib", "7.6.5")
    (world.other / "conda-meta").mkdir()
    return world


def state(world):
    """What an import and an activation each get. Any advice or traceback fails `loaded`."""
    script = world.env / "etc/conda/activate.d/libshim.sh"
    activate = 'if [ -e "$1" ]; then . "$1"; fi; readlink -e "$LD_LIBRARY_PATH/libcudnn.so.7"'
    exported = world.run("sh", "-c", activate, "sh", script, CONDA_PREFIX=world.env).stdout.strip()
    imported = world.loaded()["libcudnn.so.7"]
    assert exported == str(imported or "")
    return imported and imported.name


@each_fault
def test_a_first_fix(broken, fault):
    before = snapshot(broken.env)
    for number in itertools.count(1):
        subprocess.run(["rm", "-rf", broken.host.data_directory], check=True)
        if not with_fault(broken.fix, fault, number):
            break
        if state(broken) is None and fault == "full disk":
            assert snapshot(broken.env) == before
        assert codes(broken.fix()) == []
        broken.undo()
        assert snapshot(broken.env) == before
    assert number > 40


@each_fault
def test_a_later_fix(broken, fault):
    newer = cudnn(broken.directory / "newer", "7.6.6")
    for number in itertools.count(1):
        broken.undo()
        broken.fix()
        if not with_fault(lambda: broken.fix(search=[newer]), fault, number):
            break
        assert state(broken) in ("libcudnn.so.7.6.5", "libcudnn.so.7.6.6")
        assert codes(broken.fix(search=[newer])) == []
    assert (state(broken), number > 20) == ("libcudnn.so.7.6.6", True)


@each_fault
def test_undo(broken, fault):
    before = snapshot(broken.env)
    for number in itertools.count(1):
        broken.fix()
        if not with_fault(broken.undo, fault, number):
            break
        assert state(broken) in (None, "libcudnn.so.7.6.5")
        broken.undo()
        assert snapshot(broken.env) == before
    assert number > 20


@each_fault
def test_prune(broken, fault):
    def prune_store():
        return prune(broken.host, NULL_PROGRESS, dry_run=False)

    for number in itertools.count(1):
        broken.fix(search=[cudnn(broken.other / f"{number}/old", "7.6.4")])
        broken.fix(search=[cudnn(broken.other / f"{number}/new", "7.6.5")])
        if not with_fault(prune_store, fault, number):
            break
        assert state(broken) == "libcudnn.so.7.6.5"
        prune_store()
        assert len(list(broken.host.data_directory.glob("store/entries/cudnn*"))) == 1
        assert len(list(broken.env.glob(".libshim/*/for"))) == 1
    assert number > 20


def test_fixes_and_undos_at_once_leave_one_state_or_the_other(broken):
    before = snapshot(broken.env)
    commands = [["fix", "--offline"], ["undo"]] * 4
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "libshim", *words, broken.env], env=broken.host.variables
        )
        for words in commands
    ]
    assert [process.wait(120) for process in processes] == [0] * len(commands)
    assert state(broken) or snapshot(broken.env) == before
