"""Real wheels, broken for want of libraries, and judged by their own code after one fix."""

import pytest

from libshim.diagnosis.verify import verify_consumer
from tests.support import cache
from tests.support.gpu_packages import (
    CTRANSLATE2,
    CUPY,
    ONNXRUNTIME,
    TENSORFLOW,
    Environment,
    lacking,
)
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.resolving import framework_in
from tests.support.world import CUDNN_PARTS

CUBLAS = {"libcublas.so.12", "libcublasLt.so.12"}
MATH = {*CUBLAS, "libcufft.so.11", "libcurand.so.10"}
PARTS = {f"libcudnn_{part}.so.8" for part in CUDNN_PARTS}
HEADERS = {"cuda_runtime.h", "cooperative_groups.h", "host_runtime.h", "curand_kernel.h"}
CASES = {
    "onnxruntime": (ONNXRUNTIME, {*MATH, "libcudart.so.12", "libcudnn.so.9"}),
    "ctranslate2": (CTRANSLATE2, CUBLAS | PARTS),
    "cupy": (CUPY, {*MATH, "libcusolver.so.11", "libcusparse.so.12", "libnvrtc.so.12"}),
}


@pytest.mark.parametrize("name", CASES)
def test_one_fix_makes_its_libraries_load(tmp_path, name):
    package, needs = CASES[name]
    env = Environment(package.environment(), tmp_path)
    assert lacking(env.libshim("check", status=1)) - HEADERS == needs
    assert not env.judge(package)

    assert env.libshim("fix", "--yes")["changed"]

    done = env.run(package.judge)
    assert done.returncode == 0, done.stderr
    assert "libshim:" not in done.stderr
    assert not env.libshim("fix", "--offline")["changed"]


def test_cuda_11_and_12_in_one_environment(tmp_path):
    env = Environment(TENSORFLOW.environment(), tmp_path)
    assert not env.judge(TENSORFLOW)
    assert not env.judge(CTRANSLATE2)

    report = env.libshim("fix", "--yes")

    assert env.judge(TENSORFLOW) == "it lists the GPU, with cuDNN for CUDA 11"
    assert "cuDNN 8907" in env.judge(CTRANSLATE2)
    (conflict,) = (item for item in report["findings"] if item["code"] == "framework-conflict")
    assert set(conflict["names"]) == PARTS
    exported = {path.name for path in env.path.glob(".libshim/*/exported/*")}
    assert exported >= {"libcublas.so.11", "libcublas.so.12"}
    assert not exported & {*PARTS, "libcudnn.so.8"}
    for order in ("tensorflow, ctranslate2", "ctranslate2, tensorflow"):
        assert env.run(f"import {order}").returncode == 0


def test_onnxruntime_installed_over_the_gpu_build(tmp_path):
    env = Environment(ONNXRUNTIME.environment(), tmp_path)
    cache.uv("pip", "install", "-q", "--python", env.python, "onnxruntime==1.23.2")
    assert (env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so").exists()
    providers = env.run("import onnxruntime as o; print(o.get_available_providers())").stdout
    assert "CPU" in providers
    assert "CUDA" not in providers

    report = env.libshim("fix", "--yes", status=1)

    assert not report["changed"]
    assert report["findings"][0]["code"] == "cpu-only-build"
    assert "its files replaced those of `onnxruntime-gpu`" in report["findings"][0]["message"]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("device", "status"), [("CPU", "ok"), ("GPU", "failed")])
def test_verify_computes_on_the_device_that_it_is_aimed_at(tmp_path, name, device, status):
    host = isolated_host(tmp_path, CUDA_VISIBLE_DEVICES="", PYTHONDONTWRITEBYTECODE="1")
    consumer, target = framework_in(CASES[name][0].environment(), host)
    result = verify_consumer(consumer, target, host, KNOWLEDGE, timeout=120, device=device)
    assert [stage.status for stage in result.stages[:2]] == ["ok", status], result
    assert result.ok == (device == "CPU")
