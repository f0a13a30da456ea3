"""The import hook, in real interpreters."""

import pytest

from tests.support.world import codes, cudnn, put, toolkit

MAPPED = "print(any('libcudnn' in line for line in open('/proc/self/maps')))"


@pytest.fixture
def fixed(world):
    world.install_tensorflow("2.2.0")
    world.cuda = cudnn(toolkit(world.home / "cuda", "10.1"), "7.6.5")
    assert world.fix().ok
    return world


def python(world, code, **variables):
    done = world.run(world.python, "-c", code, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("code", "fires"),
    [
        ("import json", False),
        ("import importlib.util as u; u.find_spec('tensorflow')", False),
        ("import tensorflow", True),
        ("from tensorflow.python import __name__", True),
        ("import importlib; importlib.import_module('tensorflow')", True),
        ("import multiprocessing.dummy as m; m.Pool(2).map(__import__, ['tensorflow'] * 2)", True),
    ],
)
def test_it_fires_only_on_a_real_import(fixed, code, fires):
    assert python(fixed, f"{code}\n{MAPPED}") == str(fires)


def test_a_lazy_import_fires_when_the_module_is_first_used(fixed):
    code = f"""if True:
        import importlib.util as u, sys
        spec = u.find_spec("tensorflow")
        spec.loader = u.LazyLoader(spec.loader)
        module = sys.modules["tensorflow"] = u.module_from_spec(spec)
        spec.loader.exec_module(module)
        {MAPPED}
        print(all(module.libraries().values()))
    """
    assert python(fixed, code) == "False\nTrue"


@pytest.mark.slow
def test_start_up_imports_nothing_else(fixed):
    listing = "import sys; print(*sys.modules)"
    with_hook = set(python(fixed, listing).split())
    fixed.undo()
    (extra,) = with_hook - set(python(fixed, listing).split())
    assert extra.startswith("_libshim_")


def test_it_can_be_turned_off(fixed):
    assert not fixed.has_gpu(LIBSHIM_DISABLE="1")
    assert fixed.has_gpu(LIBSHIM_DISABLE="0")


@pytest.mark.slow
def test_an_upgrade_with_the_same_needs_goes_on_working_with_advice(fixed):
    fixed.install_tensorflow("2.3.0")
    assert fixed.has_gpu(advice="GPU packages have changed; run `libshim fix")
    assert codes(fixed.check()) == ["stale-shim"]
    assert fixed.fix().changed
    assert fixed.has_gpu()


def test_it_stands_down_for_a_build_with_other_needs(fixed):
    fixed.install_tensorflow("2.13.1")
    assert not any(fixed.loaded(advice="replaced by a build with other needs").values())
    cudnn(toolkit(fixed.home / "newer", "11.8"), "8.6.0")
    assert fixed.fix().ok
    assert fixed.has_gpu()


def test_an_unrelated_package_makes_nothing_stale(fixed):
    fixed.add_distribution("requests", "2.32.0")
    assert fixed.has_gpu()
    assert codes(fixed.check()) == []


@pytest.mark.parametrize("size", [None, 0, 5000])
def test_a_lost_or_truncated_file_costs_only_its_own_family(fixed, size):
    file = fixed.cuda / "libcublasLt.so.10.2.1.243"
    file.unlink() if size is None else file.write_bytes(file.read_bytes()[:size])
    loaded = fixed.loaded(advice="`libcublasLt.so.10` is gone or damaged")
    assert [name for name, path in loaded.items() if not path] == ["libcublas.so.10"]


def test_a_family_that_another_package_has_loaded_is_left_to_it(fixed):
    theirs = put(fixed.directory / "theirs", "libcublasLt.so.10")
    code = f"import ctypes; ctypes.CDLL({str(theirs)!r}); import tensorflow as t\n"
    code += "print([name for name, file in t.libraries().items() if not file])"
    assert python(fixed, code) == "['libcublas.so.10']"


def test_another_copy_of_the_package_is_not_served(fixed):
    (fixed.home / "tensorflow").mkdir()
    (fixed.home / "tensorflow/__init__.py").touch()
    assert python(fixed, f"import tensorflow; {MAPPED}") == "False"


@pytest.mark.slow
def test_a_running_job_keeps_its_generation(fixed):
    (first,) = fixed.env.glob(".libshim/*/for/tensorflow/libcudnn.so.7")
    other = cudnn(fixed.directory / "other", "7.6.4")
    fixed.fix(search=[other])
    assert fixed.loaded()["libcudnn.so.7"].parent == other
    assert first.resolve().parent == fixed.cuda
