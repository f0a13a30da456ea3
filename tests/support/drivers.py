"""Stand-ins for a node's own driver, and for NVIDIA's forward-compatibility package."""

import json
import shutil

from tests.support.cache import FIXTURES
from tests.support.world import put

_OWN = (FIXTURES / "driver/cuda.c").read_text()
_COMPAT = (FIXTURES / "driver/compat.c").read_text().replace('#include "cuda.c"', _OWN)
CUDA_BY_SERIES = {470: 11040, 535: 12020, 550: 12040, 560: 12060, 575: 12090, 580: 13000}
CUDA_BY_SERIES |= {590: 13010, 595: 13020, 610: 13030}


def _install(folder, version, source):
    """Put a driver in a folder under the three names that NVIDIA gives it."""
    shutil.rmtree(folder, ignore_errors=True)
    put(folder, "libcuda.so.1", version, source=source)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    put(folder, "libnvidia-ptxjitcompiler.so.1", version)
    return folder


def node(folder, version):
    """Return the variables of a node whose own driver has this version."""
    cuda = CUDA_BY_SERIES[int(version[:3])]
    _install(folder / version, version, _OWN)
    return {"LD_LIBRARY_PATH": str(folder / version), "FAKE_CUDA_VERSION": str(cuda)}


def forward_package(folder, version, series):
    """Make a release that runs on these series, or that has no note if they are None."""
    cuda = CUDA_BY_SERIES[int(version[:3])]
    source = f"#define RUNS_CUDA {cuda}\n"
    if series:
        release = f"{cuda // 1000}.{cuda % 1000 // 10}"
        note = {"format": 1, "CUDA version": release, "driver": series, "device": [1, 2]}
        source += f"#define NOTE {json.dumps(json.dumps(note))}\n"
    return _install(folder, version, source + _COMPAT)


def describe_gpu(world, model):
    """Have a world's kernel module list one GPU."""
    (world.root / "proc").unlink(missing_ok=True)
    information = world.root / "proc/driver/nvidia/gpus/0000:01:00.0/information"
    information.parent.mkdir(parents=True)
    information.write_text(f"Model: \t\t {model}\nIRQ:   \t\t 130\n")
