"""Each finding about libraries: the real situation, and a near miss that must not raise it."""

import shutil
from typing import get_args

import pytest

from libshim.model.findings import FindingCode
from tests.support import drivers
from tests.support.accounts import PROJECT
from tests.support.world import codes, cudnn, put, toolkit, toy, xla_tools


@pytest.fixture
def healthy(world):
    """TensorFlow 2.13 with all its libraries where its own RUNPATH leads."""
    world.install_tensorflow("2.13.1")
    world.lib = cudnn(toolkit(world.site / "tensorflow", "11.8"), "8.6.0")
    world.first = world.directory / "first"
    world.first.mkdir()
    world.variables["LD_LIBRARY_PATH"] = str(world.first)
    return world


def remove(folder, stem):
    for path in folder.glob(f"lib{stem}.so*"):
        path.unlink()


def missing_library(world):
    remove(world.lib, "cufft")


def lib_not_on_path(world):
    remove(world.lib, "cufft")
    toolkit(world.home / "cuda", "11.8", only=["cufft"])


def wrong_cuda_version(world):
    remove(world.lib, "cufft")
    toolkit(world.home / "cuda", "12.3", only=["cufft"])


def env_not_inherited(world):
    remove(world.lib, "cufft")
    toolkit(world.first, "11.8", only=["cufft"])


def missing_dependency(world):
    remove(world.lib, "cudnn_cnn_infer")


def name_mismatch(world):
    (world.lib / "libcufft.so.10").unlink()
    (world.lib / "libcufft.so.10.9.0.58").rename(world.lib / "libcufft.so")


def shadowed_by_another_cuda(world):
    toolkit(world.first, "10.1", only=["curand"])


def shadowed_by_another_release(world):
    put(world.first, "libcudnn_ops_train.so.8", "8.9.7")


def cudnn_too_old(world):
    cudnn(world.first, "8.1.0")


def flattened_link(world):
    (world.lib / "libcufft.so.10").unlink()
    (world.lib / "libcufft.so.10").write_text("libcufft.so.10.9.0.58")


def cut_short(world):
    (world.first / "libcufft.so.10").write_bytes(toy("libcufft.so.10").read_bytes()[:2000])


def dangling_link(world):
    (world.lib / "libcufft.so.10.9.0.58").unlink()


def other_architecture(world):
    file = world.lib / "libcufft.so.10.9.0.58"
    file.write_bytes(file.read_bytes()[:18] + b"\xb7" + file.read_bytes()[19:])


def link_to_the_driver(world):
    (world.first / "libcudnn.so.8").symlink_to(put(world.directory, "libcuda.so.1"))


def link_to_another_major(world):
    (world.first / "libcufft.so.10").symlink_to(put(world.directory, "libcufft.so.11"))


@pytest.mark.parametrize(
    ("damage", "code", "is_curable"),
    [
        (missing_library, "missing-library", False),
        (lib_not_on_path, "lib-not-on-path", True),
        (wrong_cuda_version, "wrong-cuda-version", False),
        (env_not_inherited, "env-not-inherited", True),
        (missing_dependency, "missing-dependency", False),
        (name_mismatch, "name-mismatch", True),
        (shadowed_by_another_cuda, "shadowed-lib", True),
        (shadowed_by_another_release, "shadowed-lib", True),
        (cudnn_too_old, "cudnn-version-mismatch", True),
        (flattened_link, "broken-file", True),
        (cut_short, "broken-file", True),
        (dangling_link, "broken-file", False),
        (other_architecture, "wrong-bitness", False),
        (link_to_the_driver, "bad-shim", True),
        (link_to_another_major, "bad-shim", True),
    ],
)
def test_the_cause_is_named_and_cured_where_a_shim_can(healthy, damage, code, is_curable):
    damage(healthy)
    assert codes(healthy.check()) == [code]

    report = healthy.fix()

    assert codes(report) == ([] if is_curable else [code])
    if is_curable:
        names = [*healthy.names, "libcudnn_ops_train.so.8"]
        files = healthy.loaded(names, **healthy.variables)
        assert {name: str(file) for name, file in files.items()} == {
            need.name: need.path for need in report.needs if need.name in names
        }


def untouched(world):
    pass


def another_version_beside_the_right_one(world):
    toolkit(world.first, "12.3", only=["cufft"])


def a_second_good_copy_on_the_path(world):
    toolkit(world.first, "11.8", only=["cufft"])


def a_newer_cudnn(world):
    cudnn(world.first, "8.9.7")


def files_that_the_loader_skips(world):
    (world.first / "libcufft.so.10").symlink_to("gone")
    data = toy("libcurand.so.10").read_bytes()
    (world.first / "libcurand.so.10").write_bytes(data[:18] + b"\xb7" + data[19:])


def a_hand_made_link_to_the_right_library(world):
    (world.first / "libcufft.so.10").symlink_to(world.lib / "libcufft.so.10.9.0.58")


def an_optional_library_with_a_missing_dependency(world):
    put(world.lib, "libcupti.so.11.8", needs=("libabsent.so.1",))


def junk_and_untrusted_files_that_nothing_needs(world):
    cudnn(world.home / "open", "8.6.0").chmod(0o777)
    (world.home / "libcufft.so.10").write_text("junk")


@pytest.mark.parametrize(
    "near_miss",
    [
        untouched,
        another_version_beside_the_right_one,
        a_second_good_copy_on_the_path,
        a_newer_cudnn,
        files_that_the_loader_skips,
        a_hand_made_link_to_the_right_library,
        an_optional_library_with_a_missing_dependency,
        junk_and_untrusted_files_that_nothing_needs,
    ],
)
def test_near_misses_raise_nothing(healthy, near_miss):
    near_miss(healthy)
    assert codes(healthy.check()) == []
    assert healthy.has_gpu(**healthy.variables)


@pytest.mark.parametrize(("version", "fits"), [("11.8.89", True), ("12.3.107", False)])
def test_a_ptxas_of_another_cuda_counts_as_missing(healthy, version, fits):
    root = xla_tools(healthy.directory / "toolkit", version)
    healthy.variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={root}"
    report = healthy.check()
    assert ("xla-tools-missing" not in [finding.code for finding in report.findings]) == fits
    assert report.ok


@pytest.mark.slow
def test_a_dependency_that_only_this_shell_provides_is_made_permanent(world):
    world.install_tensorflow("2.16.1")
    cudnn(toolkit(world.site / "tensorflow", "12.3", without=["nvJitLink"]), "8.9.7")
    world.variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={xla_tools(world.home, '12.3.107')}"
    module = toolkit(world.directory / "module", "12.3", only=["nvJitLink"])
    world.variables["LD_LIBRARY_PATH"] = str(module)
    assert codes(world.check()) == ["env-not-inherited"]
    assert codes(world.fix()) == []
    assert world.has_gpu()


@pytest.mark.parametrize(("stems", "them"), [(["cufft"], "it"), (["cufft", "cudart"], "them")])
def test_inherited_libraries_are_counted_in_the_wording(world, stems, them):
    world.install_tensorflow("2.16.1")
    cudnn(toolkit(world.site / "tensorflow", "12.3", without=stems), "8.9.7")
    module = toolkit(world.directory / "module", "12.3", only=stems)
    world.variables["LD_LIBRARY_PATH"] = str(module)
    (finding,) = (item for item in world.check().findings if item.code == "env-not-inherited")
    assert finding.message.endswith(f"will not find {them}.")
    assert f"makes {them} permanent" in finding.hint


def test_the_folk_cure_for_cusolver_is_an_alias_and_not_a_bad_shim(healthy):
    shutil.copytree(healthy.lib, healthy.first, symlinks=True, dirs_exist_ok=True)
    (healthy.first / "libcusolver.so.10").symlink_to("libcusolver.so.11")
    healthy.install_tensorflow("2.4.0")
    assert codes(healthy.check()) == ["env-not-inherited", "alias-used"]


def test_a_damaged_framework_is_named(healthy):
    file = healthy.lib / "libtensorflow_framework.so.2"
    file.write_bytes(file.read_bytes()[:3000])
    report = healthy.check()
    assert report.findings[0].code == "broken-file"
    assert f"`{file}` is cut short" in report.findings[0].message
    assert report.findings[0].hint == "install tensorflow 2.13.1 again."
    assert healthy.fix(offline=False).downloads == ()


def test_the_users_own_xla_folder_hides_the_shims(healthy):
    xla_tools(healthy.home / "cuda", "11.8.89")
    healthy.variables["XLA_FLAGS"] = "--xla_gpu_cuda_data_dir=/long/gone"
    (finding,) = [f for f in healthy.fix().findings if f.code == "xla-tools-missing"]
    assert ("libdevice.10.bc" in finding.names, "`XLA_FLAGS`" in finding.hint) == (True, True)


def test_the_root_cause_comes_first_and_stops_downloads(world):
    world.install_tensorflow("2.16.1")
    world.variables["PIP_INDEX_URL"] = "http://127.0.0.1:9/never-asked"
    world.variables |= drivers.node(world.directory, "470.82.01")
    drivers.describe_gpu(world, "NVIDIA GeForce RTX 2080")
    report = world.fix(offline=False)
    assert (report.findings[0].code, report.downloads) == ("driver-too-old", ())
    assert "TensorFlow 2.14" in report.findings[0].hint
    assert not any("downloads what" in f.hint for f in world.check().findings)


def test_every_code_is_in_the_docs():
    page = (PROJECT / "docs/findings.md").read_text(encoding="utf-8")
    assert [code for code in get_args(FindingCode) if f"| `{code}` |" not in page] == []
