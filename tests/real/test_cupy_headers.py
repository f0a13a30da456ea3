"""Real CuPy and real NVRTC compile a user's kernels, in an image that has no `/usr/local/cuda`."""

import pytest

from tests.support import cache, toys
from tests.support.gpu_packages import STORE
from tests.support.minimal_root import MinimalRoot

COMPILES = """
import sys, cupy
from cupy_backends.cuda.libs import nvrtc
from cupy._core import core
from cupy.cuda import compiler
if hasattr(core, "add_runtime_include_dirs"):
    options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(("-std=c++17",)))
else:
    options = core.assemble_cupy_compiler_options(()) + compiler._get_extra_include_dir_opts()
# From 12.9 NVRTC uses the driver's cache, and crashes on the stand-in, which has none.
options += ("-arch=sm_80", "-default-device", *["-no-cache"] * (nvrtc.getVersion() >= (12, 9)))
compiler._NVRTCProgram(sys.argv[1]).compile(options)
"""
OWN_KERNEL = """#include <cupy/carray.cuh>
#include <cuda_fp16.h>
__global__ void f(__half *x) { *x = __hadd(*x, *x); }"""
KERNELS = (
    OWN_KERNEL,
    """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void f(float *x) {
        fragment<accumulator, 16, 16, 16, float> sum;
        fill_fragment(sum, 1.0f);
        store_matrix_sync(x, sum, 16, mem_row_major);
    }""",
    """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void f(int *x) {
        *x = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), *x, cg::plus<int>());
    }""",
    """#include <curand_kernel.h>
    __global__ void f(float *x) {
        curandState state;
        curand_init(1, 0, 0, &state);
        *x = curand_normal(&state);
    }""",
)
NVRTC = "nvidia-cuda-nvrtc-cu12"
BUILDS = {
    "13.4.1-nvrtc12.4": ("cupy-cuda12x==13.4.1", f"{NVRTC}==12.4.127"),
    "13.4.1-nvrtc12.8": ("cupy-cuda12x==13.4.1", f"{NVRTC}==12.8.93"),
    "13.6.0": ("cupy-cuda12x==13.6.0",),
    "14.3.0": ("cupy-cuda12x==14.3.0",),
}


@pytest.fixture
def root(scratch):
    root = MinimalRoot(scratch)
    root.administrator.variables["LIBSHIM_STORE"] = STORE  # The downloads are made once.
    return root


def environment(user, build):
    return user.clone(cache.venv(f"cupy{build}", "3.11", *BUILDS[build]), "env")


@pytest.mark.parametrize("build", BUILDS)
def test_kernels_compile_after_one_fix(root, build):
    user = root.administrator
    env = environment(user, build)

    report = user.libshim("fix", "--yes", env, LD_LIBRARY_PATH=toys.stand_in_driver())

    assert "headers-missing" not in [finding["code"] for finding in report["findings"]]
    for kernel in KERNELS:
        done = user.python(env, COMPILES, kernel)
        assert done.returncode == 0, done.stderr[-1500:]
    assert not user.libshim("fix", "--offline", env)["changed"]


def test_headers_are_no_fault_where_cupy_has_its_own(root):
    env = environment(root.user, "13.4.1-nvrtc12.8")
    (nvrtc,) = env.glob("lib/*/site-packages/nvidia/cuda_nvrtc/lib")
    done = root.user.python(env, COMPILES, OWN_KERNEL, library_path=[nvrtc])
    assert done.returncode == 0, done.stderr[-1500:]

    findings = root.user.libshim("check", env, status=1)["findings"]

    assert [each["severity"] for each in findings if each["code"] == "headers-missing"] == ["info"]
