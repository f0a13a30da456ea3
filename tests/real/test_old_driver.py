"""NVIDIA's real forward-compatibility package, and `scripts/check-gpu`. No GPU is used."""

import re

import pytest

from tests.support import drivers
from tests.support import toy_packages as packages
from tests.support.accounts import PROJECT
from tests.support.gpu_packages import Environment

ASK = """
import ctypes, torch
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(version.value)
"""


def test_the_real_package_is_read_and_loaded_only_on_an_old_node(world):
    packages.torch(world)
    env = Environment(world.env, world.directory / "copy", store=world.directory / "store")
    (download,) = env.libshim("fix", "--yes", "--driver", "550.54.15")["downloads"]
    assert download["package"] == "cuda-compat-impl"
    assert "NVIDIA" in download["licence"]

    def cuda_on(version):
        done = world.run(env.python, "-c", ASK, **drivers.node(world.directory, version))
        assert done.stderr == ""
        return int(done.stdout)

    assert cuda_on("550.54.15") == drivers.CUDA_BY_SERIES[int(download["version"][:3])]
    assert cuda_on("610.43.02") == 13030


@pytest.mark.parametrize("status", ["0", "804"])
def test_check_gpu_tries_each_job_and_fails_with_a_framework_that_computes_nothing(world, status):
    packages.torch(world)
    package = drivers.forward_package(world.home / "compat", "590.48.01", [535, 580])
    variables = drivers.node(world.directory, "580.65.06") | {"FAKE_CUDA_COMPAT_INIT": status}
    script = PROJECT / "scripts/check-gpu"
    done = world.run(world.python, script, "--forward-driver", package, **variables)
    verdicts = dict(re.findall(r"^\| (.+?) \| .* \| (ok|FAILED) \|$", done.stdout, re.MULTILINE))

    assert done.returncode == 1
    assert "computes on the GPU" not in done.stdout
    for job in ("linalg", "fft", "compile", "profiler", "nccl"):
        assert verdicts[f"torch: {job}"] == "FAILED"
    assert verdicts["forward driver: `cuInit`"] == ("ok" if status == "0" else "FAILED")
    assert verdicts["forward driver: on this node"] == "ok"
    assert verdicts["forward driver: on an old node"] == "ok"
