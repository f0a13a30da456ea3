"""Which GPUs a build has code for, and which files suit a GPU."""

import pytest

from libshim.binaries.inspector import Inspector
from libshim.model.kernels import Kernels
from tests.support import toy_packages as packages
from tests.support.world import codes, cudnn, put, toolkit, xla_tools

CU124, CU128 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "sm_70 sm_80 sm_90 sm_100 sm_120"


def kernels_of(file):
    inspector = Inspector()
    return inspector.kernels(inspector.read(file))


def test_the_kernels_that_most_source_files_have_are_the_builds(tmp_path):
    usual = "sm_80 sm_90a compute_90a compute_100f compute_120"
    file = put(tmp_path, "libk.so", source=packages.kernels("sm_121a", usual, usual))
    assert kernels_of(file) == Kernels(
        machine_code=((8, 0),),
        ptx=((12, 0),),
        exact=((9, 0),),
        exact_ptx=((9, 0),),
        family_ptx=((10, 0),),
    )
    assert kernels_of(put(tmp_path, "libnone.so")) == Kernels()


@pytest.mark.parametrize(
    ("cuda", "gpus", "driver", "gpu", "severity", "hint"),
    [
        ("12.4", CU124, "570", "12.0", "error", "is PyTorch 2.10:"),
        ("12.4", CU124, "570", "8.9", None, ""),
        ("12.8", CU128, "570", "6.1", "error", "is PyTorch 2.7:"),
        ("12.8", CU128, "580", "12.1", None, ""),
        ("12.8", "sm_120a", "580", "12.1", "error", "is PyTorch 2.15:"),
        ("12.4", "sm_80 compute_90", "570", "12.0", "warning", "JIT cache"),
        ("12.4", "sm_80 compute_90a", "570", "12.0", "error", "is PyTorch 2.10:"),
        ("12.4", "sm_80 compute_90a", "570", "9.0", "warning", "JIT cache"),
        ("12.4", "sm_80 sm_90a", "570", "9.0", None, ""),
        ("12.9", "sm_80 compute_100f", "580", "10.3", "warning", "JIT cache"),
        ("12.9", "sm_80 compute_100f", "580", "12.0", "error", "is PyTorch 2.15:"),
        ("12.9", "sm_80 sm_100f", "580", "10.3", None, ""),
    ],
)
def test_pytorchs_kernels_against_a_gpu(world, cuda, gpus, driver, gpu, severity, hint):
    packages.torch(world, cuda, "12.3.1.170", gpus=gpus)
    report = world.check(driver=driver, capabilities=[gpu])
    found = [(f.code, f.severity, hint in f.hint) for f in report.findings]
    assert found == ([("gpu-arch-mismatch", severity, True)] if severity else [])


def test_a_damaged_section_table_rules_nothing_out(world):
    packages.torch(world, "12.4", "12.3.1.170", gpus=CU124)
    with (world.site / "torch/lib/libtorch_cuda.so").open("r+b") as file:
        file.seek(40)
        file.write(b"\xff" * 6)
    assert world.check(driver="570", capabilities=["12.0"]).ok


def test_with_no_table_of_releases_the_cuda_that_suits_is_named(world):
    packages.onnxruntime(world, links=("libcublasLt.so.13",))
    findings = world.check(driver="580", capabilities=["6.1"]).findings
    assert "for CUDA 12 may work" in findings[0].hint


@pytest.mark.parametrize(("gpu", "version"), [("9.0", "9.3.0"), ("12.0", "9.7.1")])
def test_the_gpu_constrains_the_choice_of_cudnn(world, gpu, version):
    requires = ["nvidia-cudnn-cu12~=9.0"]
    packages.onnxruntime(world, links=("libcudart.so.12", "libcudnn.so.9"), requires=requires)
    toolkit(world.home / "cuda", "12.3")
    for release in ("9.3.0", "9.7.1"):
        cudnn(world.home / release, release)
    report = world.fix(driver="580", capabilities=[gpu])
    assert report.ok
    assert version in {need.name: need.path for need in report.needs}["libcudnn.so.9"]

    findings = world.check(driver="580", capabilities=["12.0"]).findings
    assert any("predates" in finding.message for finding in findings) == (version == "9.3.0")


def test_a_compiler_that_predates_the_gpu_is_replaced_where_jax_looks_first(world):
    packages.jax(world)
    xla_tools(world.site / "nvidia/cuda_nvcc", "12.6.85")
    newer = xla_tools(world.home / "cuda-12.9", "12.9.86")
    node = {"driver": "580", "capabilities": ["12.0"]}
    assert any(
        "predates compute capability 12.0" in f.message for f in world.check(**node).findings
    )
    world.fix(**node)
    code = "import jax, os; print(os.path.realpath(os.environ['CUDA_ROOT'] + '/bin/ptxas'))"
    assert world.run(world.python, "-c", code).stdout == f"{newer}/bin/ptxas\n"


def test_jax_heeds_xlas_flag_only_when_it_has_no_choice_of_its_own(world):
    def ptxas():
        return {need.name: need.path for need in world.check().needs}["ptxas"]

    packages.jax(world)
    flagged = xla_tools(world.directory / "flagged", "12.9.86")
    world.variables["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={flagged}"
    assert ptxas() == f"{flagged}/bin/ptxas"
    wheel = xla_tools(world.site / "nvidia/cuda_nvcc", "12.9.86")
    assert ptxas() == f"{wheel}/bin/ptxas"
    world.variables["CUDA_ROOT"] = str(root := xla_tools(world.directory / "root2", "12.9.86"))
    assert ptxas() == f"{root}/bin/ptxas"


def test_binaries_outrank_metadata_and_the_disagreement_is_told(world):
    packages.onnxruntime(world, links=("libcublasLt.so.11",), requires=["nvidia-cufft-cu12~=11.0"])
    report = world.check()
    assert "libcufft.so.10" in {need.name for need in report.needs}
    assert codes(report, "warning") == ["wrong-cuda-version"]
    assert any("11 by its binaries, 12 by its metadata" in f.message for f in report.findings)
