"""Builds of TensorFlow against the drivers and GPUs that people have."""

from dataclasses import replace
from pathlib import Path

import pytest

from libshim.diagnosis.driver import (
    HardwareOverrides,
    hardware_findings,
    needs_jit_compilation,
    probe_driver,
)
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.model.versions import parse_version
from tests.support import toys
from tests.support.hosts import KNOWLEDGE, isolated_host

TENSORFLOW = KNOWLEDGE.stacks["tensorflow"]
LINUX, WINDOWS = Platform("linux", "x86_64"), Platform("windows", "x86_64")
TOO_OLD, NO_GPU, WAIT = (
    ("driver-too-old", "error"),
    ("gpu-arch-mismatch", "error"),
    ("gpu-arch-mismatch", "warning"),
)


def tensorflow(version):
    release = TENSORFLOW.find_release(parse_version(version))
    return Consumer(
        "tensorflow",
        Path("tensorflow"),
        stack=TENSORFLOW,
        built_with={"cuda": parse_version(release.cuda)},
        minimums={"cudnn": parse_version(release.cudnn)},
        kernels=release.kernels,
    )


@pytest.fixture
def nodes(tmp_path):
    def describe(version, *gpus, platform=LINUX):
        host = replace(isolated_host(tmp_path), root=tmp_path)
        return probe_driver(host, platform, HardwareOverrides(KNOWLEDGE, version, gpus))

    return describe


def verdicts(findings):
    return [(finding.code, finding.severity) for finding in findings]


@pytest.mark.parametrize(
    ("release", "driver", "gpus", "expected"),
    [
        ("2.2", "410.48", "7.0", [TOO_OLD]),
        ("2.2", "418.39", "7.0", []),
        ("2.13", "440.33", "7.5", [TOO_OLD]),
        ("2.13", "450.51", "7.5", [TOO_OLD]),
        ("2.13", "450.80.02", "7.5", []),  # Minor-version compatibility.
        ("2.13", "450", "7.5", []),
        ("2.4", "450.51", "7.5", []),
        ("2.16", "470.82", "7.5", [TOO_OLD]),
        ("2.16", "525.60.13", "8.6", []),
        ("2.15", "525.60.13", "9.0", [TOO_OLD]),  # It does not extend to PTX.
        ("2.15", "535", "9.0", [WAIT]),
        ("2.15", "470", "9.0", [TOO_OLD]),
        ("2.2", "450", "5.0", [WAIT]),  # GTX 950M.
        ("2.2", "450", "5.2", []),
        ("2.2", "450", "7.5", []),
        ("2.2", "450", "3.0", [NO_GPU]),
        ("2.2", "535", "8.6", [NO_GPU]),  # cuDNN 7 on Ampere.
        ("2.10", "535", "8.9", []),
        ("2.22", "580", "5.2", [NO_GPU]),
        ("2.22", "470", "5.2", [TOO_OLD, NO_GPU]),
        ("2.22", "580", "5.2,8.0", [WAIT]),  # One that works is enough.
        ("2.22", "580", "5.2,3.5", [NO_GPU, NO_GPU]),
        ("2.22", None, "12.0", [WAIT]),
        ("2.21", "580", "12.0", [WAIT]),
        ("2.20", "580", "12.0", [NO_GPU]),  # Its generated kernels' PTX is for 9.0 alone.
        ("2.20", "580", "9.0", []),
    ],
)
def test_verdict(nodes, release, driver, gpus, expected):
    assert (
        verdicts(hardware_findings(nodes(driver, gpus), tensorflow(release), LINUX, ())) == expected
    )


def test_the_drivers_own_answer_decides(tmp_path):
    variables = {"LD_LIBRARY_PATH": str(toys.stand_in_driver()), "FAKE_CUDA_VERSION": "10000"}
    host = isolated_host(tmp_path, **variables)
    driver = probe_driver(host, LINUX, HardwareOverrides(KNOWLEDGE))
    (finding,) = hardware_findings(driver, tensorflow("2.2"), LINUX, ())
    assert "too old for CUDA 10.1" in finding.message
    assert "driver 418.39 or newer" in finding.hint
    assert hardware_findings(driver, tensorflow("1.14"), LINUX, ()) == []


def test_what_is_unknown_rules_nothing_out(nodes):
    assert hardware_findings(nodes(None), tensorflow("2.22"), LINUX, ()) == []
    assert hardware_findings(nodes("390", "3.0"), Consumer("tool", Path("tool")), LINUX, ()) == []


def test_a_jit_wait_promises_a_larger_cache(nodes):
    (finding,) = hardware_findings(nodes("450", "5.0"), tensorflow("2.2"), LINUX, (7, 6, 5))
    assert "`libshim fix` enlarges" in finding.hint
    assert needs_jit_compilation(nodes("450", "5.0"), tensorflow("2.2"))
    for driver, gpu in (("450", "5.2"), ("450", "3.0"), ("410", "5.0")):
        assert not needs_jit_compilation(nodes(driver, gpu), tensorflow("2.2"))


def test_a_build_with_no_ptx_cannot_serve_a_newer_gpu(nodes):
    consumer = replace(tensorflow("2.16"), stack=None)
    (finding,) = hardware_findings(nodes("580", "12.0"), consumer, LINUX, ())
    assert verdicts([finding]) == [NO_GPU]
    assert "no PTX" in finding.message


def test_a_cudnn_that_dropped_the_gpu_is_cured_by_an_older_one(nodes):
    driver, consumer = nodes("580", "6.1"), tensorflow("2.18")
    (finding,) = hardware_findings(driver, consumer, LINUX, (9, 11, 0))
    assert verdicts([finding]) == [NO_GPU]
    assert "cuDNN 9.11, which needs 7.5" in finding.message
    assert "older cuDNN, such as 9.3" in finding.hint
    assert hardware_findings(driver, consumer, LINUX, (9, 10, 2)) == []


@pytest.mark.parametrize(
    ("release", "driver", "gpu", "platform", "advice"),
    [
        ("2.16", "470.82", "7.5", LINUX, "is TensorFlow 2.14:"),
        ("2.16", "440.33", "6.1", LINUX, "is TensorFlow 2.3:"),
        ("2.16", "440.33", "5.0", LINUX, "is TensorFlow 2.3, after a JIT wait"),
        ("2.2", "410.48", "7.0", LINUX, "is TensorFlow 2.0:"),
        ("2.22", "580", "5.2", LINUX, "is TensorFlow 2.16:"),
        ("2.2", "535", "8.6", LINUX, "is TensorFlow 2.22:"),
        ("2.1", "536.23", "8.6", WINDOWS, "is TensorFlow 2.10:"),
        ("2.16", "470", "3.0", LINUX, "that may work"),  # The table lists no GPUs for 1.12.
        ("2.16", "390", "2.1", LINUX, "no release of TensorFlow would work"),
        ("2.2", "390", "6.1", LINUX, "is TensorFlow 1.12:"),
        ("2.2", "367", "6.1", LINUX, "no release of TensorFlow would work"),
    ],
)
def test_the_newest_release_that_would_work_is_named(nodes, release, driver, gpu, platform, advice):
    described = nodes(driver, gpu, platform=platform)
    assert advice in hardware_findings(described, tensorflow(release), platform, ())[0].hint
