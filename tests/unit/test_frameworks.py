"""What each framework needs, read from toy builds, and which builds are for the CPU."""

import shutil
import struct

import pytest

from tests.support import toy_packages as packages
from tests.support.world import CUDNN_PARTS, codes, cudnn, put, toolkit, toy, xla_tools

PARTS = {f"libcudnn_{part}.so.8" for part in CUDNN_PARTS}


def names(report, required=True):
    return {need.name for need in report.needs if need.required == required}


def test_linked_libraries_are_required_and_a_plugins_are_optional(world):
    packages.onnxruntime(world, links=("libcudart.so.11.0", "libcufft.so.10", "libcudnn.so.8"))
    report = world.check()
    assert names(report) == {"libcudart.so.11.0", "libcufft.so.10", "libcudnn.so.8"}
    assert names(report, required=False) == {"libnvinfer.so.10"}


def test_names_that_no_binary_shows_come_from_the_toolkit_and_the_metadata(world):
    requires = ['nvidia-cudnn-cu13~=9.0; extra == "cudnn"']
    packages.onnxruntime(world, links=("libcublasLt.so.13",), requires=requires)
    assert names(world.check()) == {"libcublasLt.so.13", "libcufft.so.12", "libcudnn.so.9"}


def test_an_older_onnxruntime_names_its_libraries_only_in_its_source(world):
    packages.onnxruntime(world)
    opened = ("libcudart.so.11.0", "libcudnn.so.8", "libnvinfer.so.8")
    source = "".join(f'CDLL("{name}", mode=RTLD_GLOBAL)\n' for name in opened)
    packages.write(world.site, {"onnxruntime/capi/_ld_preload.py": source})
    report = world.check()
    assert names(report) == {"libcudart.so.11.0", "libcudnn.so.8", "libcufft.so.10"}
    assert "libnvinfer.so.8" in names(report, required=False)


def test_a_dlopen_note_is_a_need(world):
    packages.onnxruntime(world)
    text = b'[{"soname":["libnvrtc.so.12"],"priority":"required"}]\0'
    text += bytes(-len(text) % 4)
    note = struct.pack("<III", 4, len(text), 0x407C0C0A) + b"FDO\0" + text
    source = (
        f'__asm__(".section .note.dlopen,\\"a\\",@note; .balign 4; .byte {str(list(note))[1:-1]}");'
    )
    capi = world.site / "onnxruntime/capi"
    put(capi, "libonnxruntime_providers_cuda.so", needs=("libcufft.so.11",), source=source)
    assert names(world.check()) == {"libcufft.so.11", "libnvrtc.so.12"}


@pytest.mark.parametrize("major", [11, 12])
def test_a_whole_name_in_a_binary_gives_the_cuda_version(world, major):
    packages.ctranslate2(world, opens=f"libcublas.so.{major}")
    assert names(world.check()) == {f"libcublas.so.{major}", f"libcublasLt.so.{major}", *PARTS}


def test_the_parts_of_a_bundled_cudnn_come_from_its_own_release(world):
    packages.ctranslate2(world)
    toolkit(world.home / "cuda", "12.3")
    for version in ("8.9.2", "8.10.0"):
        cudnn(world.home / version, version)
    assert "cudnn-version-mismatch" in codes(world.fix(), "error")
    right = cudnn(world.home / "z", "8.9.7")
    report = world.fix()
    assert report.ok
    assert {n.path.rpartition("/")[0] for n in report.needs if n.name in PARTS} == {str(right)}


def test_jax_needs_cupti_and_the_cudnn_that_it_declares(world):
    packages.jax(world)
    put(world.home / "old", "libcudnn.so.9", "9.7.1")
    report = world.check()
    assert names(report) >= {"libcupti.so.12", "libcudnn.so.9", "libcusolver.so.11"}
    assert names(report, required=False) >= {"libnccl.so.2", "ptxas"}
    assert any("9.7.1, and the build needs 9.8 or later" in f.message for f in report.findings)


@pytest.mark.parametrize(("code", "status"), [("", "missing"), ("_load_nvidia_libraries", "ok")])
def test_preloading_counts_only_in_a_release_that_does_it(world, code, status):
    packages.jax(world, code)
    toolkit(world.site / "nvidia/cufft/lib", "12.3", only=["cufft"])
    assert {n.name: n.status for n in world.check().needs}["libcufft.so.11"] == status


def test_jax_takes_its_compiler_from_the_wheel_before_the_system(world):
    packages.jax(world)
    wheel = xla_tools(world.site / "nvidia/cuda_nvcc", "12.9.86")
    assert {n.name: n.path for n in world.check().needs}["ptxas"] == str(wheel / "bin/ptxas")


def test_a_package_that_loads_its_own_wheels_is_left_alone(world):
    packages.torch(world)
    report = world.fix()
    assert (report.ok, report.changed, codes(report)) == (True, False, [])
    assert names(report) == {"libcusparse.so.12"}


def test_its_own_wheel_shadowed_by_an_older_cuda_is_diagnosed_and_cured(world):
    def linker(minor):
        source = f"void __nvJitLinkCreate_12_{minor}(void) {{}}"
        return {"source": source, "flags": ("-Wl,--default-symver",)}

    wheel = packages.torch(world, "12.4", "12.3.1.170")
    source = (
        packages.WHICH.format(3) + "void __nvJitLinkCreate_12_4(), *use = __nvJitLinkCreate_12_4;"
    )
    needs = (toy("libnvJitLink.so.12", **linker(4)),)
    put(wheel, "libcusparse.so.12", "12.3.1.170", source=source, needs=needs, runpath="$ORIGIN")
    put(wheel, "libnvJitLink.so.12", "12.4.127", **linker(4))
    old = put(world.directory / "module", "libnvJitLink.so.12", "12.1.105", **linker(1)).parent
    world.variables["LD_LIBRARY_PATH"] = str(old)

    def imported():
        return world.run(world.python, "-c", "import torch", LD_LIBRARY_PATH=old)

    assert "undefined symbol: __nvJitLinkCreate_12_4" in imported().stderr
    assert codes(world.check(), "error") == ["shadowed-lib"]
    assert world.fix().ok
    assert (imported().returncode, imported().stderr) == (0, "")


@pytest.mark.parametrize(
    "install",
    [
        packages.cpu_torch,
        lambda world: packages.onnxruntime(world, "onnxruntime"),
        lambda world: packages.ctranslate2(world, opens="nothing"),
        lambda world: ((world.site / "jax").mkdir(), world.add_distribution("jaxlib", "0.6.2")),
    ],
)
def test_a_cpu_build_that_was_chosen_is_no_error(world, install):
    install(world)
    report = world.fix()
    assert (report.ok, report.changed, report.needs) == (True, False, ())
    assert [(f.code, f.severity) for f in report.findings] == [("cpu-only-build", "info")]


def test_a_cpu_pytorch_under_condas_cuda_metapackage_is_an_error(world):
    packages.cpu_torch(world.as_conda())
    (world.env / "conda-meta/pytorch-cuda-12.1-ha16c6d3_5.json").write_text("{}")
    assert codes(world.check(), "error") == ["cpu-only-build"]


def test_of_two_builds_in_one_folder_the_last_installed_counts(world):
    cpu = packages.onnxruntime(world, "onnxruntime")
    packages.onnxruntime(world, links=("libcufft.so.11",))
    assert names(world.check()) == {"libcufft.so.11"}

    shutil.rmtree(cpu)
    packages.onnxruntime(world, "onnxruntime")
    (finding,) = world.check().findings
    assert (finding.code, finding.severity) == ("cpu-only-build", "error")
    assert "uninstall -y onnxruntime onnxruntime-gpu" in finding.hint

    shutil.rmtree(cpu)
    (world.site / "onnxruntime/capi/onnxruntime_pybind11_state.so").unlink()
    assert codes(world.check(), "error") == ["broken-file"]


@pytest.mark.parametrize("size", [0, 200])
def test_a_damaged_binary_is_not_taken_for_a_cpu_build(world, size):
    packages.ctranslate2(world)
    (main,) = world.site.glob("ctranslate2.libs/libctranslate2*")
    main.write_bytes(main.read_bytes()[:size])
    assert codes(world.check(), "error") == ["broken-file"]
