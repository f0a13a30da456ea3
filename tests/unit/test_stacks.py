"""What some stacks need besides libraries under their usual names, shown on toy builds."""

import shutil

import pytest

from tests.support import toy_packages as packages
from tests.support import toys
from tests.support.indexes import serve
from tests.support.world import TOOLKITS, codes, cudnn, put, toolkit, toy


def output(world, code, **variables):
    done = world.run(world.python, "-c", code, **variables)
    return done.stdout.strip() or done.stderr


def cupy(world, name="cupy-cuda12x"):
    packages.write(world.site, {"cupy/__init__.py": ""})
    put(world.site / "cupy/cuda", "cufft.abi3.so")
    world.add_distribution(name, "13.6.0")


def headers(root, names=("cuda_runtime.h", "cuda_fp16.h", "vector_types.h")):
    packages.write(root / "include", dict.fromkeys(names, f"// {root.name}"))
    return root


def of_headers(report):
    return [finding.severity for finding in report.findings if finding.code == "headers-missing"]


def test_headers_are_provided_together_and_from_the_builds_own_toolkit(world):
    cupy(world)
    headers(world.home / "cuda-11.8", ["cuda_runtime.h", "cuda_bf16.h"])
    assert of_headers(world.fix()) == ["error"]
    headers(world.home / "cuda-12.4")
    assert of_headers(world.fix()) == ["info"]  # Of those that only a user's kernels include.
    code = (
        "import cupy, glob, os; files = sorted(glob.glob(os.environ['CUDA_PATH'] + '/include/*'))"
    )
    code += "; print(*(os.path.basename(f) + open(f).read()[2:] for f in files), sep=',')"
    expected = "cuda_fp16.h cuda-12.4,cuda_runtime.h cuda-12.4,vector_types.h cuda-12.4"
    assert output(world, code) == expected


def test_headers_that_it_finds_by_itself_or_does_not_need_are_no_fault(world):
    cupy(world)
    headers(world.site / "nvidia/cuda_runtime")
    assert of_headers(world.check()) == []
    shutil.rmtree(world.site)
    cupy(world, "cupy-cuda11x")
    assert "cuda_runtime.h" not in {need.name for need in world.check().needs}


KERNEL_HEADERS = (
    *("cuda_runtime.h", "cooperative_groups.h", "mma.h", "crt/host_runtime.h", "crt/mma.h"),
    *("cooperative_groups/reduce.h", "cooperative_groups/details/reduce.h"),
    *("curand_kernel.h", "curand_normal.h"),
)
READS_HEADERS = f"""
import cupy, os
print(all(open(os.environ["CUDA_PATH"] + "/include/" + n).read() == n for n in {KERNEL_HEADERS}))
print(os.path.exists(os.environ["CUDA_PATH"] + "/include/zlib.h"))
"""


@pytest.mark.slow
def test_the_headers_of_custom_kernels_come_along_and_travel_in_a_bundle(world):
    cupy(world)
    root = world.home / "cuda-12.4"
    packages.write(root / "include", {name: name for name in (*KERNEL_HEADERS, "zlib.h")})
    toolkit(root / "lib64", "12.3")
    for name in ("libnvrtc.so.12", "libnvrtc-builtins.so.12.4", "libcurand.so.10"):
        put(root / "lib64", name)

    assert of_headers(world.fix()) == []
    assert output(world, READS_HEADERS) == "True\nFalse"

    bundle = world.directory / "fix.libshim"
    done = world.cli("export", world.env, "--output", bundle)
    assert done.returncode == 0, done.stdout + done.stderr
    world.undo()
    shutil.rmtree(root)
    shutil.rmtree(world.home / ".local", ignore_errors=True)
    done = world.cli("fix", world.env, "--from", bundle, "--offline")
    assert done.returncode == 0, done.stdout + done.stderr
    assert output(world, READS_HEADERS) == "True\nFalse"


def test_its_own_headers_serve_only_with_their_release_of_nvrtc(world):
    cupy(world)
    packages.write(world.site, {"cupy/_core/include/cupy/_cuda/cuda-12.8/cuda_fp16.h": "// own"})
    wheel = world.site / "nvidia/cuda_nvrtc/lib"
    builtins = put(wheel, "libnvrtc-builtins.so.12.4")
    assert of_headers(world.check()) == ["error"]
    builtins.rename(wheel / "libnvrtc-builtins.so.12.8")
    assert of_headers(world.check()) == ["info"]


@pytest.mark.slow
def test_names_with_no_version_get_the_builds_own_release(world):
    version = "\nmajor = '2'\ncuda_version = '11.8'\n"
    packages.write(world.site / "paddle", {"__init__.py": "", "version/__init__.py": version})
    put(world.site / "paddle/base", "libpaddle.so")
    world.add_distribution("paddlepaddle-gpu", "2.6.2")
    right = cudnn(toolkit(world.directory / "right", "11.8"), "8.6.0")
    wrong = toolkit(world.directory / "wrong", "12.3")
    (wrong / "libcublas.so").symlink_to("libcublas.so.12")
    path = world.variables["LD_LIBRARY_PATH"] = f"{wrong}:{right}"
    assert not world.check().ok
    assert world.fix().ok
    code = "import paddle, ctypes; [ctypes.CDLL(f'lib{n}.so') for n in ('cublas', 'cudnn')]"
    maps = output(world, f"{code}; print(open('/proc/self/maps').read())", LD_LIBRARY_PATH=path)
    assert f"{right}/libcublas.so.{TOOLKITS['11.8']['cublas'][1]}" in maps
    assert str(wrong) not in maps
    assert not world.fix().changed


@pytest.mark.parametrize("library", ["cuda", "libcuda.so.1"])
def test_the_linker_gets_a_name_for_the_driver_where_a_release_asks_for_one(world, library):
    texts = {"__init__.py": "", "backends/nvidia/driver.py": f"libraries = ['{library}']"}
    packages.write(world.site / "triton", texts)
    put(world.site / "triton/_C", "libtriton.so")
    world.add_distribution("triton", "3.1.0")
    driver = world.variables["LD_LIBRARY_PATH"] = str(toys.stand_in_driver())
    if library != "cuda":
        assert not world.fix().changed
        return
    (world.home / "a.c").write_text("int cuInit(int); int start(void) { return cuInit(0); }")
    command = f"gcc a.c -shared -fPIC -Wl,--as-needed -lcuda -L{driver} -o a.so"
    code = (
        f"import triton, ctypes, os; os.system({command!r}); print(ctypes.CDLL('./a.so').start())"
    )
    assert "cannot find -lcuda" in output(world, code, LD_LIBRARY_PATH=driver)
    assert codes(world.check(), "error") == ["name-mismatch"]
    assert world.fix().ok
    assert output(world, code, LD_LIBRARY_PATH=driver) == "0"
    files = (path for path in (world.env / ".libshim").rglob("*") if path.is_file())
    assert not any(driver.encode() in file.read_bytes() for file in files)
    del world.variables["LD_LIBRARY_PATH"]
    assert not world.fix().changed


@pytest.mark.parametrize(
    ("library", "needed", "folder"),
    [
        ("libtorch_hip.so", "libamdhip64.so.6", "opt/rocm-6.4.0/lib"),
        ("libtorch_xpu.so", "libsycl.so.8", "opt/intel/oneapi/compiler/latest/lib"),
    ],
)
def test_a_build_for_another_makers_gpu_is_no_cpu_build(world, library, needed, folder):
    package = world.site / "torch"
    packages.cpu_torch(world)
    put(package / "lib", library, needs=(needed,))
    put(package, "_C.abi3.so", needs=(library,), rpath="$ORIGIN/lib")
    put(world.root / folder, needed)
    assert codes(world.check()) == ["lib-not-on-path", "not-checked"]
    assert world.fix().ok
    assert (
        output(world, f"import torch, ctypes; print(bool(ctypes.CDLL('{package}/_C.abi3.so')))")
        == "True"
    )


def test_an_unfit_gpu_is_only_a_warning_for_a_package_that_falls_back(world):
    put(world.site / "xgboost/lib", "libxgboost.so", source=packages.kernels("sm_75"))
    packages.distribution(world, "xgboost", "3.5.0", requires=["nvidia-nccl-cu13"])
    report = world.check(driver="550")
    assert (report.ok, codes(report, "warning")) == (True, ["driver-too-old"])


def extension(world, symbol, *, requires=(), library="libc10.so"):
    """A toy PyTorch that has one function of c10's, and a package that calls `symbol`."""
    packages.cpu_torch(world)
    c10 = put(world.site / "torch/lib", "libc10.so", source="void _ZN3c103newEv(void) {}")
    shutil.rmtree(next(world.site.glob("torch-*")))
    packages.distribution(world, "torch", "2.14.1", files=[c10])
    packages.write(world.site, {"flash/__init__.py": "import torch\nfrom . import _C"})
    source = f"void {symbol}(void), *use = {symbol};"
    module = put(world.site / "flash", "_C.abi3.so", needs=(library,), source=source)
    packages.distribution(world, "flash", "1.0", files=[module], requires=requires)


@pytest.mark.parametrize(
    ("build", "hint"),
    [
        ({"requires": ["torch (==2.13.0)"]}, "install `torch==2.13.0`"),
        ({"library": "libc10_cuda.so"}, "install a GPU build of `torch`"),
    ],
)
def test_an_extension_for_another_pytorch_is_named_and_given_no_library(world, build, hint):
    extension(world, "_ZN3c103oldEv", **build)
    for name in ("libc10.so", "libc10_cuda.so"):
        put(world.home / "other", name, source="void _ZN3c103oldEv(void) {}")
    report = world.fix()
    assert (codes(report, "error"), report.links) == (["missing-symbol"], ())
    assert hint in report.findings[0].hint


@pytest.mark.slow
def test_an_add_on_for_another_tensorflow_is_named_and_given_no_library(world):
    world.install_tensorflow("2.4.0")
    framework = "libtensorflow_framework.so.2"
    symbol = "_ZN10tensorflow3newEv"
    packages.write(world.site, {"text/__init__.py": "import tensorflow\nfrom . import _ops"})
    source = f"void {symbol}(void), *use = {symbol};"
    module = put(world.site / "text", "_ops.abi3.so", needs=(framework,), source=source)
    requires = ["tensorflow (<2.11,>=2.10.0) ; platform_machine != 'arm64'"]
    packages.distribution(world, "text", "2.10.0", files=[module], requires=requires)
    put(world.home / "other", framework, source=f"void {symbol}(void) {{}}")

    report = world.fix()

    (finding,) = [each for each in report.findings if each.code == "missing-symbol"]
    assert finding.hint.startswith("install `tensorflow>=2.10.0,<2.11`")
    assert framework not in [link.name for link in report.links]


def test_an_extension_that_does_not_declare_pytorch_still_gets_its_libraries(world):
    extension(world, "_ZN3c103newEv")
    assert world.check().ok


def test_a_module_that_uses_pytorch_without_linking_it_raises_no_alarm(world):
    extension(world, "_ZN3c103newEv", library="libm.so.6")
    assert codes(world.check()) == ["cpu-only-build"]


@pytest.mark.parametrize(
    ("source", "variable", "expected"),
    [("same major", "", "libcudart.so.12"), ("", "", None), ("", "118", "libcudart.so.11.0")],
)
def test_the_library_that_counts_is_the_one_for_pytorchs_cuda(world, source, variable, expected):
    packages.torch(world, "12.6", "12.3.1.170")
    packages.write(world.site / "bitsandbytes", {"__init__.py": "", "cextension.py": source})
    for digits, suffix in (("118", "11.0"), ("124", "12"), ("130", "13")):
        name = f"libbitsandbytes_cuda{digits}.so"
        put(world.site / "bitsandbytes", name, needs=(f"libcudart.so.{suffix}",))
    world.add_distribution("bitsandbytes", "0.51.0")
    world.variables["BNB_CUDA_VERSION"] = variable
    report = world.check()
    assert [n.name for n in report.needs if "cudart" in n.name] == ([expected] if expected else [])
    assert any("has no library for CUDA 12.6" in f.message for f in report.findings) != bool(
        expected
    )


def test_one_of_the_releases_that_it_has_a_library_for_is_enough(world):
    packages.write(world.site, {"torchcodec/__init__.py": ""})
    for release, major in ((5, 159), (6, 160)):
        name = f"libtorchcodec_core{release}.so"
        put(world.site / "torchcodec", name, needs=(f"libavdevice.so.{major}",))
    world.add_distribution("torchcodec", "1.0.0")
    assert codes(world.check(), "error") == ["missing-library"]
    put(world.home / "ffmpeg", "libavdevice.so.159")
    assert world.fix().ok
    code = f"ctypes.CDLL('{world.site}/torchcodec/libtorchcodec_core5.so')"
    assert output(world, f"import torchcodec, ctypes; print(bool({code}))") == "True"


def test_a_package_with_no_manifest_gets_one_toolkit(world):
    packages.write(world.site, {"sprocket/__init__.py": "from . import _gpu"})
    put(world.site / "sprocket", "_gpu.abi3.so", needs=("libcusolver.so.11", "libcudart.so.12"))
    toolkit(world.home / "a", "11.8")
    right = toolkit(world.home / "b", "12.3")
    report = world.fix()
    assert report.ok
    files = {link.name: link.source for link in report.links}
    assert {"libcusolver.so.11", "libcublas.so.12", "libcudart.so.12"} <= files.keys()
    assert all(files[name].startswith(f"{right}/") for name in files if name.startswith("libcu"))


def test_a_library_that_leans_on_a_sibling_is_loaded_with_it(world):
    packages.write(
        world.site, {"player/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/_c.so')"}
    )
    put(world.site / "player", "_c.so", needs=("libcodec.so.1",))
    put(world.home / "lib", "libcodec.so.1", needs=("libenc.so.1", "libdec.so.1"))
    put(world.home / "lib", "libenc.so.1", source="void comment(void), *use = comment;")
    put(world.home / "lib", "libdec.so.1", source="void comment(void) {}")
    assert world.fix(needs=["player:libcodec.so.1"]).ok
    assert output(world, "import player; print('loaded')") == "loaded"


def test_what_arrives_with_pytorch_is_no_rival_to_an_earlier_fix(world):
    world.install_tensorflow("2.16.1")
    cudnn(toolkit(world.home / "cuda", "12.3"), "8.9.7")
    assert world.fix().ok
    packages.torch(world)
    for name in ("triton", "bitsandbytes", "torchcodec", "xgboost"):
        world.add_distribution(name, "1.0")
    assert world.has_gpu(advice="packages have changed")


def test_jax_with_amds_plugin_is_no_cpu_build(world):
    packages.write(world.site, {"jax/__init__.py": ""})
    packages.distribution(world, "jaxlib", "0.10.2")
    plugin = world.site / "jax_plugins/xla_rocm7"
    put(plugin, "xla_rocm_plugin.so", needs=("libamdhip64.so.7",))
    assert codes(world.check()) == ["missing-library", "not-checked"]


def tensorrt_10(world):
    packages.onnxruntime(world, links=("libcudart.so.12", "libcufft.so.11", "libcudnn.so.9"))
    packages.write(world.site, {"onnxruntime/__init__.py": ""})
    cudnn(toolkit(world.home / "cuda/lib64", "12.3"), "9.1.0")
    resource = "libnvinfer_builder_resource.so.10.9.0"
    builds = f'void *dlopen(char *, int); int build(void) {{ return !!dlopen("{resource}", 2); }}'
    files = [toy("libnvinfer.so.10", source=builds, runpath="$ORIGIN"), toy("do_not_link")]
    names = ("libnvinfer.so.10", resource)
    return {f"tensorrt_libs/{n}": file.read_bytes() for n, file in zip(names, files, strict=True)}


LOADS_TENSORRT = """
import ctypes, onnxruntime
provider = ctypes.CDLL(onnxruntime.__path__[0] + "/capi/libonnxruntime_providers_tensorrt.so")
print(bool(provider.build()))
"""


@pytest.mark.slow
def test_tensorrt_10_comes_from_an_index_that_has_its_wheels(world):
    files = tensorrt_10(world)
    with serve(world.directory / "server") as server:
        for version in ("10.9.0.34", "11.0.0.114"):
            server.add_wheel("tensorrt-cu12-libs", version, files)
        world.variables = server.variables
        report = world.fix(offline=False, features=["tensorrt"])
    assert [download.version for download in report.downloads] == ["10.9.0.34"]
    assert output(world, LOADS_TENSORRT) == "True"


@pytest.mark.slow
def test_tensorrt_10_is_otherwise_installed_as_the_hint_says(world):
    files = tensorrt_10(world)
    with serve(world.directory / "server") as server:
        world.variables = server.variables
        reports = [world.check(features=["tensorrt"])]
        reports.append(world.fix(offline=False, features=["tensorrt"]))
    for report in reports:
        (hint,) = {f.hint for f in report.findings if "libnvinfer.so.10" in f.message}
        assert hint.startswith("install `tensorrt-cu12-libs==10.*`")
    (world.site / "tensorrt_libs").mkdir()
    for path, data in files.items():
        (world.site / path).write_bytes(data)
    world.add_distribution("tensorrt-cu12-libs", "10.9.0.34", [world.site / p for p in files])
    assert world.fix().ok
    assert output(world, LOADS_TENSORRT) == "True"
