"""A later fix, with other flags or from another shell."""

import json
import shutil

import pytest

from libshim.commands.store import prune
from libshim.model.progress import NULL_PROGRESS
from tests.support.world import codes, cudnn, toolkit


@pytest.fixture
def world(world):
    world.install_tensorflow("2.13.1")
    toolkit(world.site / "tensorflow", "11.8")
    return world


def cudnn_folder(world, **variables):
    return world.loaded(**variables)["libcudnn.so.8"].parent


@pytest.mark.slow
def test_the_latest_search_wins_and_repeating_it_changes_nothing(world):
    first, second = (cudnn(world.directory / name, "8.6.0") for name in "ab")
    for folder in (first, second, first):
        assert world.fix(search=[folder]).changed
        assert cudnn_folder(world) == folder
    assert not world.fix(search=[first]).changed
    assert not world.fix().changed


@pytest.mark.slow
def test_a_cure_for_one_shell_survives_a_fix_from_another(world):
    good, old = cudnn(world.site / "tensorflow", "8.6.0"), cudnn(world.directory / "old", "8.0.4")
    world.variables["LD_LIBRARY_PATH"] = str(old)
    world.fix()
    world.variables.clear()

    assert not world.fix().changed
    assert cudnn_folder(world, LD_LIBRARY_PATH=old) == good


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "symlink"])
def test_prune_does_not_take_the_only_copy(world, mode):
    original = cudnn(world.home / "cudnn", "8.6.0")
    world.fix(link_mode="copy")
    shutil.rmtree(original)
    world.fix(link_mode=mode)

    assert prune(world.host, NULL_PROGRESS, dry_run=False).generations
    assert world.has_gpu()


@pytest.mark.slow
def test_prune_spares_a_shim_that_a_newer_version_registered(world):
    cudnn(world.home / "cudnn", "8.6.0")
    world.fix(link_mode="copy")
    world.fix(link_mode="symlink")
    assert prune(world.host, NULL_PROGRESS, dry_run=True).generations
    (record,) = world.host.data_directory.glob("targets/*.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 99}))
    assert prune(world.host, NULL_PROGRESS, dry_run=False).is_empty


def test_a_mistyped_need_is_not_remembered(world):
    cudnn(world.home / "cudnn", "8.6.0")
    assert not world.fix(needs=["libcudnnn.so.8"]).ok
    assert world.fix().ok


@pytest.mark.slow
def test_the_larger_jit_cache_survives_a_fix_on_a_login_node(world):
    cudnn(world.home / "cudnn", "8.6.0")
    world.fix(capabilities=["9.0"])
    assert not world.fix().changed
    assert world.fix(capabilities=["8.0"]).changed


def test_check_knows_when_the_hook_is_turned_off(world):
    cudnn(world.home / "cudnn", "8.6.0")
    world.fix()
    world.variables["LIBSHIM_DISABLE"] = "1"
    assert codes(world.check()) == ["lib-not-on-path", "stale-shim"]


@pytest.mark.slow
@pytest.mark.parametrize("pointer", ["garbage", "0123456789"])
def test_prune_spares_a_shim_whose_pointer_is_damaged(world, pointer):
    cudnn(world.home / "cudnn", "8.6.0")
    world.fix()
    (world.env / ".libshim/current").write_text(pointer)
    assert prune(world.host, NULL_PROGRESS, dry_run=False).is_empty
    assert world.fix().ok
    assert world.has_gpu()


@pytest.mark.slow
@pytest.mark.parametrize("text", ["\0", "x" * 5000])
def test_a_receipt_with_an_impossible_path_counts_as_damaged(world, text):
    cudnn(world.home / "cudnn", "8.6.0")
    world.fix()
    (path,) = world.env.glob(".libshim/*/receipt.json")
    receipt = json.loads(path.read_text())
    receipt["sections"][0]["site"] = text
    path.write_text(json.dumps(receipt))
    assert "stale-shim" in codes(world.check())
    assert codes(world.fix()) == []
