"""Which files are chosen."""

import os
import shutil

import pytest

from tests.support.world import codes, cudnn, put, toolkit, toy


def sources(report):
    return {link.name: os.path.dirname(link.source) for link in report.links}


def plan(world, **flags):
    return sources(world.fix(dry_run=True, **flags))


@pytest.mark.slow
def test_search_beats_the_environment_which_beats_the_disk_which_beats_the_home(world):
    world.install_tensorflow("2.2.0")
    named = world.directory / "named"
    folders = [
        named,
        world.site / "nvidia/cudnn/lib",
        world.root / "opt/cuda/lib64",
        world.home / "x",
    ]
    for folder in folders:
        cudnn(folder, "7.6.5")

    for folder in folders:
        assert plan(world, search=[named] if named.exists() else [])["libcudnn.so.7"] == str(folder)
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("folder", "variables"),
    [
        ("env/lib/{python}/site-packages/nvidia/cu13/lib", {}),
        ("root/usr/local/cuda-10.1/targets/x86_64-linux/lib", {}),
        ("site/cuda/extras/CUPTI/lib64", {"CUDA_HOME": "site/cuda"}),
        ("site/module/lib", {"LD_LIBRARY_PATH": "site/module/lib"}),
        ("home/miniforge3/pkgs/cudnn-7.6.5.32-h0_1/lib", {}),
        (
            "site/mamba/pkgs/https/example.org/c/linux-64/cudnn-7.6.5-0/lib",
            {"MAMBA_ROOT_PREFIX": "site/mamba"},
        ),
        ("home/a/b/c/d/e/f/g/h", {}),
    ],
)
def test_each_kind_of_place_is_searched(world, folder, variables):
    world.install_tensorflow("2.2.0")
    folder = cudnn(world.directory / folder.format(python=world.site.parent.name), "7.6.5")
    world.variables = {name: str(world.directory / path) for name, path in variables.items()}
    assert plan(world)["libcudnn.so.7"] == str(folder)


def test_a_family_comes_from_one_place(world):
    world.install_tensorflow("2.13.1")
    toolkit(world.site / "nvidia/cublas/lib", "11.8", only=["cublasLt"])
    whole = toolkit(world.home / "cuda", "11.8")
    chosen = plan(world)
    assert (chosen["libcublas.so.11"], chosen["libcublasLt.so.11"]) == (str(whole), str(whole))


def test_a_cudnn_that_lacks_a_part_or_mixes_releases_is_passed_over(world):
    world.install_tensorflow("2.13.1")
    toolkit(world.home / "cuda", "11.8")
    (cudnn(world.directory / "a", "8.6.0") / "libcudnn_cnn_train.so.8.6.0").unlink()
    put(cudnn(world.directory / "b", "8.6.0"), "libcudnn_cnn_train.so.8", "8.7.0")
    (world.directory / "b/libcudnn_cnn_train.so.8.6.0").unlink()
    whole = cudnn(world.home / "cudnn", "8.9.7")
    chosen = plan(world, search=[world.directory / "a", world.directory / "b"])
    assert {folder for name, folder in chosen.items() if "cudnn" in name} == {str(whole)}


def test_a_soname_does_not_identify_a_toolkit(world):
    """`libcusolver.so.11` and `libcurand.so.10` each span several CUDA versions."""
    world.install_tensorflow("2.13.1")
    newer, older = toolkit(world.directory / "12", "12.3"), toolkit(world.directory / "10", "10.1")
    right = toolkit(world.home / "cuda", "11.8")
    assert set(plan(world, search=[newer, older]).values()) == {str(right)}


def test_an_earlier_choice_is_revised_for_a_later_need(world, tmp_path):
    """Only the second nvJitLink has the symbol that cuSOLVER links."""
    world.install_tensorflow("2.16.1")
    script = tmp_path.parent / "versions.map"
    script.write_text("libnvJitLink.so.12 { global: *; };")
    flags = (f"-Wl,--version-script={script}",)
    new = {"source": "int old, new;", "flags": flags}
    first = toolkit(world.directory / "first", "12.3", without=["cusolver", "nvJitLink"])
    put(first, "libnvJitLink.so.12", "12.0.76", source="int old;", flags=flags)
    second = put(world.home / "second", "libnvJitLink.so.12", "12.4.127", **new).parent
    needs = [toy("libnvJitLink.so.12", **new)]
    put(first, "libcusolver.so.11", "11.6.1.9", needs=needs, source="extern int new, *p = &new;")
    cudnn(first, "8.9.7")

    assert sources(world.fix(search=[first]))["libnvJitLink.so.12"] == str(second)
    assert world.has_gpu()


def test_the_cudnn_that_the_build_was_compiled_with_is_the_least(world):
    world.install_tensorflow("2.16.1", cudnn_header=(8, 9))
    toolkit(world.home / "cuda", "12.3")
    old, new = cudnn(world.directory / "old", "8.8.1"), cudnn(world.home / "new", "8.9.0")
    assert plan(world, search=[old])["libcudnn.so.8"] == str(new)


def test_a_renamed_cudnn_is_known_by_what_its_code_returns(world):
    world.install_tensorflow("2.2.0")
    code = "int cudnnGetVersion() {{ return {}; }} int cudnnGetCudartVersion() {{ return {}; }}"
    for name, numbers in {"a": (7402, 10010), "b": (7605, 9000), "c": (7605, 10010)}.items():
        put(world.home / name, "libcudnn.so.7", source=code.format(*numbers), flags=("-O2",))
    assert plan(world)["libcudnn.so.7"] == str(world.home / "c")


def test_bad_files_never_stop_the_search(world):
    world.install_tensorflow("2.2.0")
    good = put(world.home / "z", "libcudnn.so.7")
    folders = [world.home / name for name in "abcdefg"]
    for folder in folders:
        folder.mkdir()
    short, text, loop, dangling, pipe, directory, foreign = (f / good.name for f in folders)
    short.write_bytes(good.read_bytes()[:1000])
    text.write_text("libcudnn.so.7.6.5")
    loop.symlink_to(loop.name)
    dangling.symlink_to("gone")
    os.mkfifo(pipe)
    directory.mkdir()
    foreign.write_bytes(good.read_bytes()[:18] + b"\xb7" + good.read_bytes()[19:])
    put(world.home / "cuda/stubs", "libcudnn.so.7")
    (world.home / "itself").symlink_to(world.home)

    assert plan(world)["libcudnn.so.7"] == str(good.parent)


@pytest.fixture
def tf24(world):
    """It wants cuSOLVER 10, and the toolkit has 11."""
    world.install_tensorflow("2.4.0", functions=["cusolverDnCreate"])
    world.cuda = cudnn(toolkit(world.home / "cuda", "11.8", without=["cusolver"]), "8.0.5")
    put(world.cuda, "libcusolver.so.11", "11.4.1.48", source="int cusolverDnCreate;")
    return world


@pytest.mark.slow
def test_an_allowed_alias_is_delivered_and_reported(tf24):
    report = tf24.fix(offline=False, yes=False)

    assert (codes(report), report.downloads) == (["alias-used"], ())
    assert tf24.loaded()["libcusolver.so.10"].name == "libcusolver.so.11.4.1.48"
    assert not tf24.fix().changed


def test_an_alias_from_a_sibling_wheel_beats_a_download(world):
    world.install_tensorflow("2.4.0")
    for stem in ("cudart", "cublas", "cufft", "curand", "cusolver", "cusparse"):
        toolkit(world.site / f"nvidia/{stem}/lib", "11.8", only=[stem, f"{stem}Lt"])
    cudnn(world.site / "nvidia/cudnn/lib", "8.0.5")
    assert codes(world.fix(offline=False, yes=False)) == ["alias-used"]


def test_the_real_library_beats_an_alias(tf24):
    real = put(tf24.home / "deep/down", "libcusolver.so.10", "10.6.0.245")
    assert plan(tf24)["libcusolver.so.10"] == str(real.parent)


def test_a_missing_function_refutes_an_alias_even_one_that_the_user_asks_for(tf24):
    put(tf24.cuda, "libcusolver.so.11", "11.4.1.48", source="int somethingElse;")
    for aliases in ([], ["libcusolver.so.10=libcusolver.so.11"]):
        report = tf24.fix(aliases=aliases)
        assert "libcusolver.so.10" not in sources(report)
        assert "`cusolverDnCreate`" in report.findings[0].message


def test_no_other_version_stands_in_unless_the_user_asks(world):
    world.install_tensorflow("2.2.0")
    cudnn(toolkit(world.home / "cuda", "10.1"), "8.0.5")
    assert codes(world.fix()) == ["wrong-cuda-version"]

    assert codes(world.fix(aliases=["libcudnn.so.7=libcudnn.so.8"])) == ["alias-used"]
    assert world.has_gpu()


def test_cupti_is_linked_when_it_comes_free(world):
    world.install_tensorflow("2.2.0")
    root = world.root / "usr/local/cuda-10.1"
    cudnn(toolkit(root / "lib64", "10.1"), "7.6.5")
    put(root / "extras/CUPTI/lib64", "libcupti.so.10.1")
    world.fix()
    assert world.has_gpu(names=["libcupti.so.10.1"])


def test_what_the_system_provides_is_not_linked(world):
    world.install_tensorflow("2.2.0")
    toolkit(world.home / "cuda", "10.1")
    put(world.home / "cuda", "libcudnn.so.7", needs=("libm.so.6",))
    put(world.home / "cuda", "libm.so.6")
    assert plan(world).keys() == {*world.names, "libcublasLt.so.10"}


def test_a_name_that_another_package_brings_stays_off_the_shells_path(world):
    world.install_tensorflow("2.13.1")
    cudnn(toolkit(world.home / "cuda", "11.8"), "8.6.0")
    theirs = put(world.site / "paddle/libs", "libcublasLt.so.11")
    world.add_distribution("paddle", "2.5", [theirs])

    assert world.fix().ok
    exported = {path.name.partition(".")[0] for path in world.env.glob(".libshim/*/exported/*")}
    assert exported == {"libcudart", "libcufft", "libcurand", "libcusparse"}


@pytest.mark.parametrize("link", ["lab/anything", "home/my-cudnn"])
def test_links_to_folders_are_followed_where_named_or_promising(world, link):
    world.install_tensorflow("2.2.0")
    far = cudnn(world.directory / "nfs/real/lib64", "7.6.5")
    (world.directory / "lab").mkdir()
    (world.directory / link).symlink_to(far.parent)
    (far.parent / "cuda").symlink_to(world.directory / link)
    assert plan(world, search=[world.directory / "lab"])["libcudnn.so.7"] == str(far)


def test_a_good_copy_in_ld_so_cache_cures_a_shadowed_one(world):
    world.install_tensorflow("2.2.0")
    good = cudnn(world.directory / "srv/sw/lib", "7.6.5")
    world.variables["LD_LIBRARY_PATH"] = str(cudnn(world.directory / "old", "7.4.2"))
    (world.root / "etc/ld.so.cache").unlink()
    command = ["/sbin/ldconfig", "-X", "-f", os.devnull, "-C", world.root / "etc/ld.so.cache", good]
    assert world.run(*command).returncode == 0
    assert plan(world)["libcudnn.so.7"] == str(good)


def test_condas_base_does_not_rely_on_its_package_cache(world):
    world.install_tensorflow("2.2.0").as_conda()
    package = world.env / "pkgs/cudnn-7.6.5-0"
    cudnn(toolkit(package / "lib", "10.1"), "7.6.5")
    (package / "info").mkdir()
    (package / "info/index.json").write_text("{}")
    world.fix(search=[package])
    shutil.rmtree(package)
    assert world.has_gpu()
