"""Real GPU packages, and how far each one's own code goes under the stand-in driver."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from libshim.diagnosis.verify.scripts import onnxruntime_stages
from tests.support import cache, toys
from tests.support.accounts import clone

# Kept, so that gigabytes are fetched only once.
STORE = os.environ.get("LIBSHIM_TEST_STORE", cache.CACHE / "store-frameworks")

_ONNXRUNTIME = f"""
import runpy, onnxruntime
model = runpy.run_path({onnxruntime_stages.__file__!r})["model"]("MatMul")
try:
    onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"], enable_fallback=0)
    raise SystemExit("the provider did not load")
except RuntimeError as error:
    assert "CUDA failure" in str(error), error
import ctypes
for part in ("Graph", "Ops", "Cnn", "Adv"):
    library = ctypes.CDLL(f"libcudnn_{{part.lower()}}.so.9")
    assert getattr(library, f"cudnn{{part}}VersionCheck")() == 0
print("the CUDA provider loads and reaches its first CUDA call")
"""

# It opens nothing until it has a real GPU, so this makes the same calls through its own cuDNN.
_CTRANSLATE2 = """
import ctypes, glob, ctranslate2
ctypes.CDLL("libcublas.so.12").cublasSgemm_v2
(bundled,) = glob.glob(ctranslate2.__path__[0] + ".libs/libcudnn*")
cudnn = ctypes.CDLL(bundled)
assert cudnn.cudnnOpsInferVersionCheck() == cudnn.cudnnCnnInferVersionCheck() == 0
assert cudnn.cudnnGetCudartVersion() // 1000 == 12
print(f"cuBLAS opens, and its bundled cuDNN {cudnn.cudnnGetVersion()} accepts the parts")
"""

_CUPY = """
import cupy
from cupy_backends.cuda.libs import cublas, curand, cusolver, cusparse, nvrtc
from cupy.cuda import cufft
assert cufft.getVersion() and cusolver._getVersion()
from cupy._core import core
from cupy.cuda import compiler
if hasattr(core, "add_runtime_include_dirs"):
    options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(("-std=c++17",)))
else:
    options = core.assemble_cupy_compiler_options(()) + compiler._get_extra_include_dir_opts()
# From 12.9 NVRTC uses the driver's cache, and crashes on the stand-in, which has none.
options += ("-arch=sm_75", "-default-device", *["-no-cache"] * (nvrtc.getVersion() >= (12, 9)))
source = "#include <cupy/carray.cuh>\\n#include <cuda_bf16.h>\\n"
source += "__global__ void f(float *x) { *x = sinf(*x); }"
compiler._NVRTCProgram(source).compile(options)
print("NVRTC compiles a kernel with CuPy's headers")
"""

_NUMBA = """
import math
from numba import cuda
from numba.cuda.types import float16, float32
def kernel(x, y):
    x[0] = math.sin(x[0]) + y[0]
ptx, _ = cuda.compile_ptx(kernel, (float32[:], float16[:]), cc=(7, 5))
assert ".entry" in ptx and "__nv_sinf" not in ptx
print("NVVM compiles a kernel that needs libdevice")
"""

_MXNET = """
import mxnet
assert mxnet.runtime.Features().is_enabled("CUDNN")
print("it imports, with every library linked")
"""

_PADDLE = """
import ctypes, paddle
assert paddle.base.core.cudnn_version() // 1000 == 8
for name in ("cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse"):
    ctypes.CDLL(f"lib{name}.so")
assert ctypes.CDLL("libcudnn.so").cudnnOpsInferVersionCheck() == 0
print("it reads cuDNN's version, and its plain names open")
"""

_TRITON = """
from triton.backends.nvidia.driver import CudaUtils
try:
    CudaUtils()
except ImportError as error:  # It has found the stand-in, which lacks most functions.
    assert "undefined symbol: cu" in str(error), error
print("its launcher links against the driver")
"""

_BITSANDBYTES = """
import bitsandbytes, ctypes, torch
from bitsandbytes import cextension, cuda_specs
version = cuda_specs.get_cuda_version_string(), cuda_specs.get_cuda_version_tuple()
specs = cuda_specs.CUDASpecs((7, 5), *version)
path = cextension.get_cuda_bnb_library_path(specs)
ctypes.CDLL(str(path)).get_context
print(f"the library that it picks loads: `{path.name}`")
"""

_TORCHCODEC = """
import torch, wave
from torchcodec.decoders import AudioDecoder
with wave.open("tone.wav", "wb") as file:
    file.setparams((1, 2, 8000, 0, "NONE", ""))
    file.writeframes(b"\\x00\\x40" * 8000)
samples = AudioDecoder("tone.wav").get_all_samples().data
assert samples.shape == (1, 8000) and bool((samples == 0.5).all())
print("it decodes a sound")
"""

_JAX = """
import jax
from jax_plugins import xla_cuda12 as plugin
plugin._import_extensions()
plugin._load_nvidia_libraries()
versions = plugin.cuda_versions
for library in ("cublas", "cufft", "cusolver", "cusparse", "cupti"):
    assert getattr(versions, library + "_get_version")()
assert versions.cudnn_get_version() // 100 >= versions.cudnn_build_version() // 100
print("the plugin reads the version of each of its six libraries")
"""

_TENSORRT = f"""
import ctypes, runpy, onnxruntime
model = runpy.run_path({onnxruntime_stages.__file__!r})["model"]("MatMul")
version = ctypes.CDLL("libnvinfer.so.8").getInferLibVersion()
try:
    onnxruntime.InferenceSession(model, providers=["TensorrtExecutionProvider"])
except RuntimeError as error:
    assert "CUDA failure" in str(error), error
loaded = open("/proc/self/maps").read()
assert "providers_tensorrt" in loaded and "nvinfer_builder_resource" in loaded
print(f"the TensorRT provider loads, with TensorRT {{version // 1000}}.{{version // 100 % 10}}")
"""

_TORCH = """
import ctypes, torch
ctypes.CDLL(torch.__path__[0] + "/lib/libtorch_cuda_linalg.so")
print(f"it imports, and accepts cuDNN {torch.backends.cudnn.version()}")
"""

_TENSORFLOW = """
import ctypes, tensorflow
assert tensorflow.config.list_physical_devices("GPU"), "no GPU is listed"
cudnn = ctypes.CDLL("libcudnn.so.8")
assert cudnn.cudnnOpsInferVersionCheck() == cudnn.cudnnCnnInferVersionCheck() == 0
print(f"it lists the GPU, with cuDNN for CUDA {cudnn.cudnnGetCudartVersion() // 1000}")
"""


@dataclass(frozen=True)
class Package:
    name: str
    requirements: tuple[str, ...]
    judge: str  # Python that fails unless the libraries load, and then says how far it got.
    python: str = "3.11"
    shows: str = "loads"  # Or "lists a GPU", "compiles" or "computes on the CPU".

    def environment(self):
        """Cached, with none of NVIDIA's wheels."""
        return cache.venv(self.name, self.python, *self.requirements)


ONNXRUNTIME = Package("ort", ("onnxruntime-gpu==1.23.2",), _ONNXRUNTIME)
CTRANSLATE2 = Package("ct2", ("ctranslate2==4.4.0", "setuptools<80"), _CTRANSLATE2)
CUPY = Package("cupy", ("cupy-cuda12x==13.6.0",), _CUPY, shows="compiles")
JAX = Package("jax", ("jax==0.6.2", "jax-cuda12-plugin==0.6.2"), _JAX)
TORCH = Package("torch", ("torch==2.14.1",), _TORCH)
NUMBA = Package("numba", ("numba-cuda==0.30.4",), _NUMBA, shows="compiles")
MXNET = Package("mxnet", ("mxnet-cu112==1.9.1", "numpy<1.24"), _MXNET)
PADDLE = Package("paddle", ("paddlepaddle-gpu==2.6.2", "setuptools"), _PADDLE)
TRITON = Package("triton", ("triton==3.1.0", "setuptools"), _TRITON, shows="compiles")
BITSANDBYTES = Package("bitsandbytes", ("bitsandbytes==0.51.0",), _BITSANDBYTES)
TORCHCODEC = Package("torchcodec", ("torchcodec==1.0.0",), _TORCHCODEC, shows="computes on the CPU")
TENSORRT = Package("ort-tensorrt", ("onnxruntime-gpu==1.14.1", "numpy<2"), _TENSORRT, "3.10")
THUNDERSVM = Package(
    "thundersvm", ("thundersvm-cuda10==0.3.5",), "import thundersvm; print('it imports')"
)
# On the Python of the bare 2.13.1 environment, so that the two share their files.
TENSORFLOW = Package(
    "tf2.13-ct2",
    ("tensorflow==2.13.1", *CTRANSLATE2.requirements),
    _TENSORFLOW,
    "3.10",
    "lists a GPU",
)


class Environment:
    """A copy of an environment, made of hard links, with a home folder of its own."""

    def __init__(self, source, directory, store=STORE):
        self.path, self.home, self.store = directory / "env", directory / "home", store
        self.home.mkdir(parents=True)
        clone(source, self.path)
        self.python = self.path / "bin/python"
        (self.site,) = self.path.glob("lib/python3.*/site-packages")

    def libshim(self, *arguments, library_path=(), status=0, **more):
        """With the caller's settings for package indexes, but not its CUDA."""
        ignored = ("CUDA_", "CONDA_PREFIX", "XDG_", "LIBSHIM_")
        variables = {k: v for k, v in os.environ.items() if not k.startswith(ignored)}
        variables |= self._variables(library_path) | {"LIBSHIM_STORE": str(self.store), **more}
        command = [sys.executable, "-m", "libshim", *arguments, self.path, "--json"]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return json.loads(done.stdout)

    def run(self, code, library_path=(), **variables):
        """In a fresh process with nothing activated."""
        variables |= self._variables([toys.stand_in_driver(), *library_path])
        return subprocess.run(
            [self.python, "-c", code],
            env={"PATH": "/usr/bin:/bin", **variables},
            cwd=self.home,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )

    def judge(self, package, library_path=(), **variables):
        """How far the package got, or None if its libraries did not load."""
        done = self.run(package.judge, library_path, **variables)
        return done.stdout.splitlines()[-1] if done.returncode == 0 else None

    def _variables(self, library_path):
        return {"HOME": str(self.home), "LD_LIBRARY_PATH": ":".join(map(str, library_path))}


def lacking(report):
    return {need["name"] for need in report["needs"] if need["required"] and need["status"] != "ok"}
