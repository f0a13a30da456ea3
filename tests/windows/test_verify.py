"""The driver probe and `verify`, run by a Windows Python under Wine with the stand-in driver."""

import json

import pytest

from tests.support import wine

PRELUDE = """
import json, sys
from libshim.host import Host
from libshim.model.platform import Platform
from libshim.knowledge import Knowledge
host, knowledge = Host.current(), Knowledge()
"""
PROBE = """
from libshim.diagnosis.driver import HardwareOverrides, probe_driver
driver = probe_driver(host, Platform("windows", "x86_64"), HardwareOverrides(knowledge))
print(json.dumps([driver.max_cuda_version, driver.capabilities, [f.code for f in driver.problems]]))
"""
VERIFY = """
from libshim.binaries.inspector import Inspector
from libshim.diagnosis.verify import verify_consumer
from libshim.loader.target_loader import Loader
from libshim.needs.frameworks import find_framework_consumers
from libshim.targets.locate import locate_target
target = locate_target(sys.argv[1], None, host, Inspector(), knowledge)
(consumer,) = find_framework_consumers(Loader.for_target(target, host, Inspector(), knowledge))
result = verify_consumer(consumer, target, host, knowledge, timeout=240)
print(json.dumps([[stage.status, stage.detail] for stage in result.stages]))
"""
ENDINGS = """
from libshim.host.child import run_child
crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000005 - 2**32)"
scripts = [(crash, 60), ("import time; time.sleep(60)", 1)]
runs = [run_child([sys.executable, "-c", s], host.variables, host.cwd, t) for s, t in scripts]
print(json.dumps([outcome.exit_description for outcome in runs]))
"""


@pytest.fixture(scope="module")
def ask(tool):
    def run(script, *arguments, **options):
        done = wine.run(tool, "-c", PRELUDE + script, *arguments, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_the_driver_is_asked_through_its_dll(ask):
    variables = {"FAKE_CUDA_VERSION": "11040", "FAKE_CUDA_CC": "86"}
    assert ask(PROBE, variables=variables) == [[11, 4], [[8, 6]], []]
    assert ask(PROBE, variables={"FAKE_CUDA_COUNT": "0"})[2] == ["driver-not-visible"]


def test_a_crash_and_a_hang_are_told_apart(ask):
    assert ask(ENDINGS) == ["crashed with Windows status 0xc0000005", "did not answer in 1 s"]


def test_the_stand_in_is_listed_and_cannot_compute(ask):
    environment = wine.tensorflow("tensorflow==2.10.1")
    stages = ask(VERIFY, environment, path=[wine.cuda_toolkit() / "bin"])
    assert [status for status, _ in stages[:3]] == ["ok", "ok", "failed"], stages
