"""Toy builds of the frameworks other than TensorFlow, laid out as their real wheels are."""

import re
import struct

from tests.support.world import put, toy

# The function tells which release of the library it is in.
WHICH = "int cusparseWhich(void) {{ return {}; }}"
_CALLER = "int cusparseWhich(void); int which(void) { return cusparseWhich(); }"
_TORCH = """
import ctypes, os
from torch import version
which = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "_C.abi3.so")).which
"""


def write(site, texts):
    for name, text in texts.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)


def distribution(world, name, version, *, files=(), requires=()):
    metadata = world.add_distribution(name, version)
    lines = (f"{file.relative_to(world.site)},sha256=x,{file.stat().st_size}\n" for file in files)
    (metadata / "RECORD").write_text("".join(lines))
    with (metadata / "METADATA").open("a") as stream:
        stream.writelines(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return metadata


def kernels(*containers):
    """C for the section that nvcc writes. Each container lists its images: "sm_80 compute_90a"."""
    data = b""
    for targets in filter(None, containers):
        images = b""
        for kind, number, suffix in re.findall(r"(sm|compute)_(\d+)([af]?)", targets):
            flags = {"": 0, "a": 1 << 20, "f": 1 << 21}[suffix]
            fields = (2 if kind == "sm" else 1, 64, 8, int(number), flags)
            images += struct.pack("<H2xIQ12xI8xQ24x", *fields)
        data += struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(images)) + images
    section = '__attribute__((section(".nv_fatbin")))'
    return f"{section} char kernels[] = {{{str(list(data))[1:-1]}}};" if data else ""


def cusparse(folder, version, **keywords):
    """Its `cusparseWhich` gives the minor version: 2 in CUDA 12.3, and 6 in CUDA 13."""
    source = WHICH.format(version.split(".")[1])
    return put(folder, "libcusparse.so.12", version, source=source, runpath="$ORIGIN", **keywords)


def torch(
    world, cuda="13.0", cusparse_version="12.6.3.3", *, needs=(), code="", gpus="", **keywords
):
    """It links the cuSPARSE of a wheel of its own, and `needs` from the same folder."""
    package, wheel = world.site / "torch", world.site / f"nvidia/cu{cuda.partition('.')[0]}/lib"
    write(package, {"__init__.py": _TORCH + code, "version.py": f"\ncuda = {cuda!r}\n"})
    own = cusparse(wheel, cusparse_version, **keywords)
    rpath = f"$ORIGIN/../../{wheel.relative_to(world.site)}:$ORIGIN"
    linked = (toy("libcusparse.so.12", source=WHICH.format(0)), *needs)
    put(
        package / "lib",
        "libtorch_cuda.so",
        needs=linked,
        rpath=rpath,
        source=_CALLER + kernels(gpus),
    )
    put(package, "_C.abi3.so", needs=("libtorch_cuda.so",), rpath="$ORIGIN/lib")
    distribution(world, "torch", "2.14.1")
    files = [path for path in wheel.iterdir() if path != own]
    distribution(world, "nvidia-cusparse", cusparse_version, files=files)
    return wheel


def runtime_user(world, cuda_major):
    """The package `toy`, which no manifest knows, and whose import needs CUDA's runtime."""
    code = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/_toy.abi3.so')\n"
    write(world.site, {"toy/__init__.py": code})
    module = put(world.site / "toy", "_toy.abi3.so", needs=(f"libcudart.so.{cuda_major}",))
    distribution(world, "toy", "1", files=[module, world.site / "toy/__init__.py"])


def cpu_torch(world):
    write(world.site / "torch", {"__init__.py": "", "version.py": "\ncuda = None\n"})
    put(world.site / "torch", "_C.abi3.so")
    distribution(world, "torch", "2.13.0+cpu")


def onnxruntime(world, name="onnxruntime-gpu", *, links=(), requires=()):
    capi = world.site / "onnxruntime/capi"
    source = f'char build[{len(name) * 1000}] = "{name}";'
    files = [put(capi, "onnxruntime_pybind11_state.so", source=source)]
    if name == "onnxruntime-gpu":
        files.append(put(capi, "libonnxruntime_providers_cuda.so", needs=links))
        put(capi, "libonnxruntime_providers_tensorrt.so", needs=("libnvinfer.so.10",))
    return distribution(world, name, "1.23.2", files=files, requires=requires)


def ctranslate2(world, opens="libcublas.so.12"):
    libraries, bundled = world.site / "ctranslate2.libs", "libcudnn-463fd6d5.so.8.9.7"
    main = "libctranslate2-d3638643.so.4.4.0"
    put(libraries, bundled)
    put(libraries, main, needs=(bundled,), source=f'char name[] = "{opens}";')
    put(world.site / "ctranslate2", "_ext.so", needs=(main,), rpath="$ORIGIN/../ctranslate2.libs")
    distribution(world, "ctranslate2", "4.4.0")


def jax(world, code=""):
    """Its source names both plugins, as the real one does."""
    plugin = world.site / "jax_plugins/xla_cuda12"
    write(world.site, {"jax/__init__.py": ""})
    write(plugin, {"__init__.py": f"# jax_cuda13_plugin, jax_cuda12_plugin\n{code}"})
    put(plugin, "xla_cuda_plugin.so")
    requires = ("nvidia-cudnn-cu12<10.0,>=9.8; extra == 'with-cuda'", "nvidia-nccl-cu12>=2.18.1")
    requires += ("nvidia-cuda-nvcc-cu12>=12.6.85",)
    distribution(world, "jaxlib", "0.6.2")
    distribution(world, "jax-cuda12-plugin", "0.6.2", requires=requires)
