"""The main job, judged by the real loader in a fresh process."""

import json
import os
import shutil

import pytest

from libshim.model.errors import LibshimError
from tests.support.world import (
    World,
    codes,
    cudnn,
    put,
    snapshot,
    snapshot_without_cache,
    toolkit,
    xla_tools,
)


@pytest.fixture
def university(world):
    """CUDA 10.1 under /usr/local and on this shell's path only, and cuDNN in the home folder."""
    world.install_tensorflow("2.2.0")
    world.cuda = toolkit(world.root / "usr/local/cuda-10.1/lib64", "10.1")
    (world.root / "usr/local/cuda").symlink_to("cuda-10.1")
    world.cudnn = cudnn(world.home / "cudnn/cuda/lib64", "7.6.5")
    world.variables["LD_LIBRARY_PATH"] = str(world.root / "usr/local/cuda/lib64")
    return world


def test_check_names_the_one_missing_library_and_where_it_is(university):
    before = snapshot(university.directory)
    report = university.check()

    assert [need.name for need in report.needs if need.required and need.status != "ok"] == [
        "libcudnn.so.7"
    ]
    assert codes(report) == ["lib-not-on-path", "env-not-inherited"]
    assert str(university.cudnn) in report.findings[0].message
    assert not report.ok
    assert snapshot_without_cache(university.directory) == before


@pytest.mark.slow
def test_a_fix_needs_no_variable_and_undo_restores_the_tree(university):
    university.as_conda()
    before = snapshot(university.env)
    assert not university.has_gpu(**university.variables)

    report = university.fix()

    assert (report.ok, report.changed, codes(report)) == (True, True, [])
    assert university.loaded()["libcudnn.so.7"] == university.cudnn / "libcudnn.so.7.6.5"
    assert university.has_gpu()
    assert university.undo().changed
    assert snapshot(university.env) == before
    assert not university.undo().changed


def test_links_go_by_resolved_path_and_not_through_usr_local_cuda(university):
    university.fix()
    (university.root / "usr/local/cuda").unlink()
    assert university.has_gpu()


def test_a_second_fix_changes_nothing_even_from_another_shell(university):
    university.fix()
    before = snapshot(university.env)
    university.variables.clear()
    cudnn(university.home / "another-cudnn", "7.6.5")

    assert not university.fix().changed
    assert snapshot(university.env) == before


def test_a_dry_run_shows_the_links_and_writes_nothing(university):
    before = snapshot(university.directory)
    report = university.fix(dry_run=True)

    assert "libcudnn.so.7" in [link.name for link in report.links]
    assert not report.changed
    assert snapshot_without_cache(university.directory) == before


def test_only_needed_files_are_exposed(university):
    put(university.cuda, "libssl.so.3")
    university.fix()
    exported = {path.name for path in university.env.glob(".libshim/*/exported/*")}
    assert exported == {*university.names, "libcublasLt.so.10"}


def test_what_can_be_met_is_applied_and_the_rest_is_named(university):
    shutil.rmtree(university.cudnn)
    report = university.fix()

    assert (report.changed, report.ok) == (True, False)
    assert [f.names for f in report.findings if f.severity == "error"] == [("libcudnn.so.7",)]
    assert [name for name, file in university.loaded().items() if not file] == ["libcudnn.so.7"]


def test_an_environment_that_works_is_left_alone(world):
    world.install_tensorflow("2.2.0")
    cudnn(toolkit(world.site / "tensorflow", "10.1"), "7.6.5")
    before = snapshot(world.env)

    report = world.fix()

    assert (report.ok, report.changed) == (True, False)
    assert snapshot(world.env) == before


def test_the_shim_beats_junk_that_comes_first_on_the_path(world):
    world.install_tensorflow("2.16.1")
    good = cudnn(toolkit(world.home / "cuda", "12.3"), "8.9.7")
    world.fix()
    junk = world.directory / "junk"
    put(junk, "libnvJitLink.so.12", "12.0.76")
    (junk / "libcudnn_ops_infer.so.8").write_text("junk")

    names = [*world.names, "libnvJitLink.so.12", "libcudnn_ops_infer.so.8"]
    assert {file.parent for file in world.loaded(names, LD_LIBRARY_PATH=junk).values()} == {good}


def test_cudnn_finds_the_driver_under_its_bare_name(world):
    world.install_tensorflow("2.13.1")
    cudnn(toolkit(world.home / "cuda", "11.8"), "8.6.0")
    world.fix()
    driver = put(world.directory / "driver", "libcuda.so.1", source="int cuInit() { return 42; }")
    (forwarder,) = world.env.glob(".libshim/*/for/tensorflow/libcuda.so")

    code = f"import ctypes; print(ctypes.CDLL({str(forwarder)!r}).cuInit())"
    assert world.run(world.python, "-c", code, LD_LIBRARY_PATH=driver.parent).stdout == "42\n"
    assert world.has_gpu()  # With no driver at all, and in silence.


@pytest.mark.parametrize("mode", ["hardlink", "copy"])
@pytest.mark.slow
def test_hard_links_and_copies_outlive_their_originals(university, mode):
    original = university.cudnn / "libcudnn.so.7.6.5"
    original.chmod(0o640)
    university.fix(link_mode=mode)
    assert (original.stat().st_mode & 0o777, original.stat().st_nlink > 1) == (
        0o640,
        mode == "hardlink",
    )
    shutil.rmtree(university.cudnn)

    assert university.has_gpu()
    assert university.fix().ok
    assert not university.fix().changed
    assert university.has_gpu()


def test_files_from_another_environment_survive_its_removal(world):
    world.install_tensorflow("2.2.0")
    other = world.home / "miniconda3/envs/other"
    cudnn(toolkit(other / "lib", "10.1"), "7.6.5")
    (other / "conda-meta").mkdir()

    assert world.fix().ok
    shutil.rmtree(other)
    assert world.has_gpu()
    assert not world.fix().changed


def test_a_nodes_own_disk_is_copied_when_the_environment_is_shared(university):
    (university.root / "proc").unlink()
    (university.root / "proc/self").mkdir(parents=True)
    shared = [university.env, university.home]
    table = "/dev/sda / ext4 rw 0 0\n" + "".join(f"nas:/x {path} nfs4 rw 0 0\n" for path in shared)
    (university.root / "proc/self/mounts").write_text(table)

    university.fix()
    shutil.rmtree(university.cuda)

    assert university.has_gpu()
    assert university.loaded()["libcudnn.so.7"].parent == university.cudnn


@pytest.mark.slow
def test_flags_are_remembered_until_undo(world):
    world.install_tensorflow("2.2.0")
    far = cudnn(toolkit(world.directory / "far/away", "10.1"), "7.6.5")
    put(far, "libextra.so.1")
    assert world.fix(search=[world.directory / "far"], needs=["libextra.so.1"]).ok
    (far / "libcudnn.so.7.6.5").unlink()
    cudnn(world.directory / "far/again", "7.6.4")

    assert world.fix().ok
    assert world.has_gpu(names=[*world.names, "libextra.so.1"])
    world.undo()
    assert not world.fix().ok


@pytest.mark.slow
def test_xla_is_pointed_at_ptxas_and_libdevice_and_keeps_the_users_flags(tmp_path):
    world = World(tmp_path, name="my env").install_tensorflow("2.13.1")
    root = xla_tools(world.home / "cuda", "11.8.89")
    cudnn(toolkit(root / "lib64", "11.8"), "8.6.0")
    assert "xla-tools-missing" in [finding.code for finding in world.check().findings]
    assert "xla-tools-missing" not in [finding.code for finding in world.fix().findings]

    code = "import os, shutil, tensorflow\n"
    code += "print(os.environ['XLA_FLAGS']); print(shutil.which('ptxas'))"
    flags, ptxas = world.run(world.python, "-c", code, XLA_FLAGS="--mine").stdout.splitlines()
    (folder,) = world.env.glob(".libshim/*/for/tensorflow")
    assert flags == f'--mine --xla_gpu_cuda_data_dir="{folder}"'
    assert os.path.samefile(ptxas, root / "bin/ptxas")
    assert (folder / "nvvm/libdevice/libdevice.10.bc").read_bytes() == b"BC\xc0\xde"
    own = "--xla_gpu_cuda_data_dir=/mine"
    assert world.run(world.python, "-c", code, XLA_FLAGS=own).stdout.startswith(f"{own}\n")


@pytest.mark.parametrize(("capability", "size"), [("5.0", "4294967296"), ("7.0", "None")])
def test_the_jit_cache_grows_only_for_a_gpu_with_no_machine_code(university, capability, size):
    university.fix(capabilities=[capability])
    code = "import os, tensorflow; print(os.environ.get('CUDA_CACHE_MAXSIZE'))"
    assert university.run(university.python, "-c", code).stdout.strip() == size


def test_a_library_that_fails_the_load_test_gives_way_to_the_next(university):
    crash = "__attribute__((constructor)) void crash(void) { *(volatile int *)0 = 0; }"
    bad = put(university.directory / "bad", "libcudnn.so.7", "7.6.5", source=crash)

    assert university.fix(search=[bad.parent]).ok
    assert university.loaded()["libcudnn.so.7"].parent == university.cudnn


def test_a_file_of_the_users_is_never_overwritten(university):
    script = university.as_conda().env / "etc/conda/activate.d/libshim.sh"
    script.parent.mkdir(parents=True)
    script.write_text("echo mine\n")
    before = snapshot(university.env)

    with pytest.raises(LibshimError, match="is in the way"):
        university.fix()
    assert snapshot(university.env) == before


@pytest.mark.parametrize("damage", ["", "{", "[]", '{"format": 1}', '{"format": "x"}'])
@pytest.mark.slow
def test_a_damaged_receipt_is_reported_and_rebuilt_with_the_same_files(world, damage):
    world.install_tensorflow("2.2.0")
    far = cudnn(toolkit(world.directory / "far", "10.1"), "7.6.5")
    before = snapshot(world.env)
    world.fix(search=[far])
    next(world.env.glob(".libshim/*/receipt.json")).write_text(damage)

    assert "stale-shim" in codes(world.check())
    assert not world.has_gpu(advice="run `libshim fix")
    assert world.fix().ok
    assert world.has_gpu()
    (world.env / ".libshim/ledger.json").write_text(damage)
    world.undo()
    assert snapshot(world.env).keys() - before.keys() <= {
        str((world.site / "__pycache__").relative_to(world.env))
    }


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["*/receipt.json", "ledger.json"])
def test_a_record_from_a_newer_version_is_refused_and_left(university, pattern):
    university.fix()
    (record,) = university.env.glob(f".libshim/{pattern}")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 99}))
    before = snapshot(university.env)

    for command in (university.check, university.fix, university.undo):
        with pytest.raises(LibshimError, match="newer libshim"):
            command()
    assert snapshot(university.env) == before


@pytest.mark.parametrize("name", ["a b'c\"d$e 环境", "a:b;c"])
def test_awkward_paths_work(tmp_path, name):
    world = World(tmp_path, name=name).install_tensorflow("2.2.0").as_conda()
    far = cudnn(toolkit(tmp_path / f"{name} $ORIGIN", "10.1"), "7.6.5")
    assert world.fix(search=[far]).ok
    assert world.has_gpu(LC_ALL="C")


@pytest.mark.slow
def test_a_moved_environment_keeps_working(university):
    toolkit(university.site / "nvidia/all/lib", "10.1")
    university.fix()
    moved = university.env.rename(university.directory / "moved")
    university.env, university.python = moved, moved / "bin/python"

    assert university.loaded()["libcublas.so.10"].is_relative_to(moved)
    assert university.has_gpu()
    assert codes(university.check()) == []
    university.undo()
    assert not list(moved.rglob("*libshim*"))
