"""A fixed TensorFlow and a PyTorch with wheels of its own, in one process of the real loader."""

import shutil

import pytest

from tests.support import toy_packages as packages
from tests.support.world import codes, cudnn, toolkit

OURS, THEIRS = "2", "6"  # What each cuSPARSE answers.
ASK = "print(ctypes.CDLL('libcusparse.so.12').cusparseWhich(), torch.which())"


@pytest.fixture
def world(world):
    folder = cudnn(toolkit(world.home / "cuda", "12.3"), "8.9.7")
    packages.cusparse(folder, "12.2.0.103")
    return world.install_tensorflow("2.16.1")


def answers(world, order, **variables):
    """From the cuSPARSE that TensorFlow gets by name, and from the one that PyTorch calls."""
    done = world.run(world.python, "-c", f"import ctypes, {order}; {ASK}", **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def exported(world):
    generation = (world.env / ".libshim/current").read_text().split()[0]
    return {path.name for path in (world.env / ".libshim" / generation / "exported").iterdir()}


@pytest.mark.slow
def test_a_contested_name_stays_private_and_each_package_keeps_its_own(world):
    packages.torch(world)
    report = world.fix()

    (conflict,) = (f for f in report.findings if f.code == "framework-conflict")
    assert (conflict.severity, conflict.names) == ("warning", ("libcusparse.so.12",))
    assert conflict.hint.startswith("import `tensorflow` first")
    assert {link.wanted_by for link in report.links} == {("tensorflow",)}
    assert "libcublas.so.12" in exported(world)
    assert not exported(world) & {"libcusparse.so.12", "libcusolver.so.11"}
    assert answers(world, "tensorflow, torch") == [OURS, THEIRS]
    assert answers(world, "torch, tensorflow") == [THEIRS, THEIRS]
    assert world.has_gpu()
    assert not world.fix().changed


def test_the_other_packages_copy_is_not_loaded_until_it_is_imported(world):
    packages.torch(world)
    world.fix()
    code = "import tensorflow, importlib.util as u; u.find_spec('torch')"
    code += "; print(*open('/proc/self/maps'))"
    maps = world.run(world.python, "-c", code).stdout
    assert "libcusparse.so.12.2" in maps
    assert "libcusparse.so.12.6" not in maps


@pytest.mark.slow
def test_pytorch_installed_afterwards_loses_nothing_and_nor_does_tensorflow(world):
    world.fix()
    packages.torch(world)
    assert answers(world, "tensorflow, torch") == [OURS, THEIRS]
    assert answers(world, "torch, tensorflow")[1] == THEIRS
    assert world.has_gpu(advice="GPU packages have changed")


@pytest.mark.slow
def test_the_copy_of_a_pytorch_that_was_replaced_is_forgotten(world):
    packages.torch(world)
    world.fix()
    shutil.rmtree(world.site / "torch-2.14.1.dist-info")
    packages.torch(world, "12.8", "12.5.8.93")
    (world.site / "torch-2.14.1.dist-info").rename(world.site / "torch-2.8.0.dist-info")
    assert answers(world, "tensorflow, torch") == [OURS, "5"]


def test_a_family_that_cannot_repeat_is_left_to_a_newcomer(world):
    world.fix()
    wheel = packages.torch(world)
    cudnn(wheel, "8.9.2")
    packages.distribution(world, "nvidia-cudnn-cu12", "8.9.2.26", files=[wheel / "libcudnn.so.8"])
    loaded = world.loaded(advice="GPU packages have changed")
    assert [name for name, file in loaded.items() if not file] == ["libcudnn.so.8"]


@pytest.mark.slow
def test_a_file_that_satisfies_both_is_shared(world):
    wheel = packages.torch(world, "12.4", "12.3.1.170")
    report = world.fix()
    assert "framework-conflict" not in codes(report)
    assert world.loaded()["libcusparse.so.12"].parent == wheel
    assert answers(world, "tensorflow, torch") == ["3", "3"]


@pytest.mark.slow
def test_where_no_order_helps_the_finding_says_so(world):
    packages.ctranslate2(world)
    cudnn(toolkit(world.home / "cuda-11.8", "11.8"), "8.6.0")
    world.install_tensorflow("2.13.1")
    world.variables["LD_LIBRARY_PATH"] = str(world.home / "cuda-11.8")
    report = world.fix()
    (conflict,) = (f for f in report.findings if f.code == "framework-conflict")
    assert "libcudnn_ops_infer.so.8" in conflict.names
    assert "separate processes" in conflict.hint
    assert not any("cudnn" in name for name in exported(world))


def test_a_search_for_one_package_does_not_move_another_that_works(world):
    packages.torch(world, "12.3", "12.3.1.170")
    alone = ["-c", "import torch; print(torch.which())"]
    before = world.run(world.python, *alone).stdout
    report = world.fix(search=[world.home / "cuda"])
    assert {link.wanted_by for link in report.links} == {("tensorflow",)}
    assert world.run(world.python, *alone).stdout == before == "3\n"
