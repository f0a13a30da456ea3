"""`verify` with a small framework in plain Python, which fails in each way that real ones do."""

import ast
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from libshim.diagnosis import verify as package
from libshim.diagnosis.verify import verify_consumer
from libshim.model.errors import InputError
from libshim.model.need import Consumer
from libshim.model.platform import Platform
from libshim.model.target import Interpreter, Target
from tests.support.hosts import KNOWLEDGE, isolated_host

TENSORFLOW = KNOWLEDGE.stacks["tensorflow"]
TOY = """
import math, os, subprocess, sys, time

class Framework:
    version = "1.0"

    def __init__(self, device):
        self.device = device

    def devices(self):
        return [self.device + ":0"]

    def matmul(self, left, right):
        return [sum(map(float.__mul__, row, column)) for row in left for column in zip(*right)]

    def convolution(self, images, kernel):
        filters = [weights for row in kernel for pixel in row for weights in pixel]
        corners = range(len(images[0]) - len(kernel) + 1)
        patches = [
            [v for row in images[0][y:y + 3] for pixel in row[x:x + 3] for v in pixel]
            for y in corners for x in corners
        ]
        return Healthy.matmul(self, patches, filters)

    def xla(self, values):
        return [math.sin(x) * math.exp(x) for x in values]

Healthy = Framework

class Framework(Healthy):
    def {method}(self, *inputs):
        {body}
"""
NO_CUDNN = (
    "Could not load dynamic library 'libcudnn.so.8'; dlerror: libcudnn.so.8: "
    "cannot open shared object file: No such file or directory"
)


@pytest.fixture
def verify(tmp_path):
    def run(method="unused", body="pass", *, timeout=60, python=None, framework=None, **options):
        script = tmp_path / "toy_stages.py"
        script.write_text(TOY.format(method=method, body=body))
        manifest = {"verify_script": str(script), **(framework or {})}
        consumer = Consumer("toy", tmp_path, stack=msgspec.structs.replace(TENSORFLOW, **manifest))
        own = Path(sys.executable)
        interpreter = Interpreter(own, own, tmp_path, (3, 10), (), tmp_path, None)
        platform = Platform("linux", "x86_64")
        target = Target(tmp_path, "venv", platform, replace(interpreter, **(python or {})))
        return verify_consumer(
            consumer, target, isolated_host(tmp_path), KNOWLEDGE, timeout=timeout, **options
        )

    return run


def statuses(verification):
    return " ".join(stage.status for stage in verification.stages)


def verdicts(verification):
    return [(finding.code, finding.severity) for finding in verification.findings]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def test_right_answers_pass_stage_by_stage(verify):
    heard = []
    result = verify(on_start=heard.append)
    assert heard == ["import", "devices", "matmul", "convolution", "xla"]
    assert [stage.name for stage in result.stages] == heard
    assert (result.ok, result.findings) == (True, ())


@pytest.mark.parametrize(
    ("value", "expected"),
    [("x * 1.05", "failed"), ("0.0", "failed"), ("math.nan", "failed"), ("x * 1.001", "ok")],
)
def test_a_wrong_answer_fails_and_rounding_does_not(verify, value, expected):
    result = verify("matmul", f"return [{value} for x in Healthy.matmul(self, *inputs)]")
    assert statuses(result) == f"ok ok {expected} ok ok"


def test_an_empty_answer_fails(verify):
    assert "gave 0 values" in verify("convolution", "return []").stages[3].detail


def test_with_no_gpu_nothing_is_computed_and_the_log_is_explained(verify):
    result = verify("devices", f"print({NO_CUDNN!r}, file=sys.stderr); return []")
    assert statuses(result) == "ok failed not-run not-run not-run"
    assert verdicts(result) == [("missing-library", "error"), ("verify-failed", "error")]


def test_a_log_cannot_overrule_a_computation(verify):
    result = verify("__init__", f"print({NO_CUDNN!r}); self.device = 'GPU'")
    assert verdicts(result) == [("missing-library", "warning")]


def test_an_import_error_is_quoted(verify):
    result = verify("__init__", "import absent_framework")
    assert statuses(result) == "failed not-run not-run not-run not-run"
    assert "ModuleNotFoundError: No module named 'absent_framework'" in result.stages[0].detail


def test_xla_alone_is_a_warning(verify):
    result = verify("xla", "raise RuntimeError('no compiler')")
    assert (result.ok, verdicts(result)) == (False, [("verify-failed", "warning")])
    assert statuses(verify(framework={"uses": ("cuda",)})) == "ok ok ok ok"


@pytest.mark.parametrize(
    ("body", "ending"),
    [("os.abort()", "was killed by SIGABRT"), ("os._exit(3)", "exited with status 3")],
)
def test_a_crash_is_pinned_on_its_stage(verify, body, ending):
    result = verify("convolution", f"print('last words', end=''); {body}")
    assert statuses(result) == "ok ok ok failed not-run"
    assert result.stages[3].detail == f"the process {ending}"
    assert result.findings[-1].evidence == "last words"


def test_a_silent_exit_is_no_success(verify):
    assert statuses(verify("matmul", "sys.exit(0)")) == "ok ok failed not-run not-run"


@pytest.mark.slow
def test_a_hang_ends_with_all_that_it_started(verify):
    body = "print(subprocess.Popen(['sleep', '60']).pid); time.sleep(60)"
    result = verify("matmul", body, timeout=2)
    assert result.stages[2].detail == "the process did not answer in 2 s"
    assert "--timeout" in result.findings[0].hint
    deadline = time.monotonic() + 5
    while is_running(int(result.output)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(int(result.output))


def test_a_flood_keeps_its_start_and_its_end(verify):
    flood = "print('first'); os.write(1, b'\\xff' * 30_000_000); print('\\nlast'); return []"
    result = verify("devices", flood)
    assert len(result.output) < 600_000
    assert result.output.split()[0] == "first"
    assert result.output.split()[-1] == "last"
    assert statuses(result).startswith("ok failed")


@pytest.mark.parametrize(
    "options", [{"python": {"runs_here": False}}, {"framework": {"verify_script": None}}]
)
def test_what_cannot_be_run_is_said_to_be_not_checked(verify, options):
    result = verify(**options)
    assert {stage.status for stage in result.stages} == {"not-run"}
    assert (result.ok, verdicts(result)) == (False, [("not-checked", "warning")])


def test_a_python_that_is_gone(verify, tmp_path):
    with pytest.raises(InputError, match="cannot run"):
        verify(python={"executable": tmp_path / "python"})


def test_every_script_that_a_manifest_names_is_python_3_6():
    scripts = Path(package.__file__).with_name("scripts")
    named = {framework.verify_script for framework in KNOWLEDGE.frameworks} - {None}
    for name in ("runner.py", *named):
        assert ast.parse((scripts / name).read_text(), feature_version=(3, 6)).body
