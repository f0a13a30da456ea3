"""The driver probe, against real libraries in a made-up machine."""

import shutil
import time
from dataclasses import replace

import pytest

from libshim.diagnosis.driver import HardwareOverrides, probe_driver
from libshim.model.errors import InputError
from libshim.model.platform import Platform
from tests.support import toys
from tests.support.cache import FIXTURES
from tests.support.hosts import KNOWLEDGE, isolated_host

DRIVER = "usr/lib64/libcuda.so.1"
CARD = {"sys/bus/pci/devices/1/vendor": "0x10de\n", "sys/bus/pci/devices/1/class": "0x030200\n"}
WSL = {"proc/sys/kernel/osrelease": "5.15.153.1-microsoft-standard-WSL2\n"}


def kernel_module(version, words="x86_64 Kernel Module"):
    text = f"NVRM version: NVIDIA UNIX {words}  {version}  Tue Jan 9 2024\nGCC version: 12.2.0\n"
    return {"proc/driver/nvidia/version": text}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    source = f'#include "{FIXTURES / "driver/faults.c"}"'
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    return toys.compile_c(path, source, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1")


class Machine:
    def __init__(self, root, stand_in):
        self.root, self.stand_in = root, stand_in

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def install(self, name=DRIVER, version="535.104.05"):
        link = self.root / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(shutil.copy(self.stand_in, link.with_name(f"libcuda.so.{version}")))
        return str(link.parent)

    def probe(self, described=None, timeout=20, **variables):
        host = isolated_host(self.root, **{"PATH": str(self.root / "bin"), **variables})
        host, platform = replace(host, root=self.root), Platform("linux", host.machine)
        return probe_driver(
            host, platform, described or HardwareOverrides(KNOWLEDGE), timeout=timeout
        )

    def finding(self, **variables):
        (finding,) = self.probe(**variables).problems
        return finding


@pytest.fixture
def machine(tmp_path, stand_in):
    return Machine(tmp_path, stand_in)


@pytest.fixture
def installed(machine):
    machine.install()
    machine.write(CARD | kernel_module("535.104.05"))
    return machine


def test_a_healthy_driver_gives_its_versions_and_each_kind_of_gpu(installed):
    driver = installed.probe(FAKE_CUDA_VERSION="12020", FAKE_CUDA_SECOND_CC="120")
    assert (driver.max_cuda_version, driver.capabilities) == ((12, 2), ((7, 5), (12, 0)))
    assert driver.problems == ()
    assert driver.describe_cuda_support((10, 1)) == "Driver 535.104.05 is new enough for CUDA 10.1."
    assert driver.describe_cuda_support((13, 0)) is None
    assert driver.describe_cuda_support(()) is None
    assert installed.probe(FAKE_CUDA_COUNT="8").capabilities == ((7, 5),)


def test_the_library_that_the_loader_would_find_is_the_one_asked(installed):
    compat = installed.install("compat/libcuda.so.1", "570.86.10")
    driver = installed.probe(LD_LIBRARY_PATH=compat)
    assert driver.version == "570.86.10"
    assert driver.problems == ()  # It differs from the kernel module, and works.


@pytest.mark.parametrize(
    ("files", "variables", "cause", "cure"),
    [
        ({}, {}, "no NVIDIA GPU", "--driver"),
        (CARD, {}, "not loaded", "administrator"),
        (CARD | {"sys/bus/pci/devices/1/class": "0x040300"}, {}, "no NVIDIA GPU", "--driver"),
        (CARD | {".dockerenv": ""}, {}, "container", "--gpus all"),
        ({"run/.containerenv": ""}, {}, "container", "--gpus all"),
        ({".dockerenv": "", "dev/nvidiactl": ""}, {}, "container", "NVIDIA_DRIVER_CAPABILITIES"),
        ({".singularity.d/env": ""}, {"SLURM_JOB_ID": "1"}, "Apptainer", "--nv"),
        ({"bin/sbatch": ""}, {}, "login node", "--compute-capability"),
        ({"bin/sbatch": ""}, {"SLURM_JOB_ID": "1"}, "batch job", "--gres"),
        (CARD | {"bin/sbatch": ""}, {}, "not loaded", "administrator"),
        (WSL, {}, "WSL2", "in Windows, not in Linux"),
        (WSL | {"usr/lib/wsl/lib/libcuda.so.1": ""}, {}, "not searched", "/usr/lib/wsl/lib"),
        (WSL | {".dockerenv": ""}, {}, "container", "--gpus all"),
    ],
)
def test_a_missing_driver_is_a_warning_with_its_likely_cause(
    machine, files, variables, cause, cure
):
    machine.write(files)
    finding = machine.finding(**variables)
    assert (finding.code, finding.severity) == ("driver-not-visible", "warning")
    assert cause in finding.message
    assert cure in finding.hint


def test_a_container_on_a_cluster_with_a_driver_is_fine(installed):
    installed.write({".dockerenv": "", "bin/sbatch": ""})
    assert installed.probe(CUDA_VISIBLE_DEVICES="0").problems == ()


@pytest.mark.parametrize("value", ["", "-1", "NoDevFiles"])
def test_gpus_hidden_by_the_variable(installed, value):
    finding = installed.finding(CUDA_VISIBLE_DEVICES=value)
    assert (finding.code, finding.severity) == ("driver-not-visible", "warning")
    assert "unset CUDA_VISIBLE_DEVICES" in finding.hint
    assert "--gres" in installed.finding(CUDA_VISIBLE_DEVICES=value, SLURM_JOB_ID="1").hint


@pytest.mark.parametrize("status", ["100", "999"])
def test_a_login_node_may_have_the_library_and_no_gpu(machine, status):
    machine.install()
    machine.write({"bin/qsub": ""})
    driver = machine.probe(FAKE_CUDA_INIT=status, FAKE_CUDA_VERSION="12020")
    (finding,) = driver.problems
    assert (finding.code, driver.max_cuda_version) == ("driver-not-visible", (12, 2))
    assert "login node" in finding.message


@pytest.mark.parametrize("status", ["803", "804", "999"])
@pytest.mark.parametrize("words", ["x86_64 Kernel Module", "Open Kernel Module for x86_64"])
def test_an_update_without_a_restart_is_a_mismatch(installed, status, words):
    installed.write(kernel_module("525.60.13", words))
    driver = installed.probe(FAKE_CUDA_INIT=status)
    (finding,) = driver.problems
    assert (finding.code, finding.severity) == ("driver-mismatch", "error")
    assert "(535.104.05)" in finding.message
    assert "(525.60.13)" in finding.message
    assert "restart" in finding.hint
    assert driver.describe_cuda_support((10, 1)) is None


def test_a_mismatched_copy_on_the_path_is_the_users_to_remove(installed):
    folder = installed.install("mine/libcuda.so.1", "470.82.01")
    finding = installed.finding(LD_LIBRARY_PATH=folder, FAKE_CUDA_INIT="803")
    assert f"`{folder}` out of `LD_LIBRARY_PATH`" in finding.hint


@pytest.mark.parametrize(("fault", "words"), [("999", "error 999"), ("crash", "SIGSEGV")])
def test_a_failing_call_is_named(installed, fault, words):
    finding = installed.finding(FAKE_CUDA_INIT=fault)
    assert (finding.code, finding.severity) == ("driver-fault", "error")
    assert "`cuInit`" in finding.message
    assert words in finding.message


@pytest.mark.slow
def test_a_hang_is_cut_short(installed):
    start = time.monotonic()
    finding = installed.finding(FAKE_CUDA_INIT="hang", timeout=1.5)
    assert time.monotonic() - start < 10
    assert (finding.code, finding.severity) == ("driver-fault", "warning")
    assert "did not answer in 1.5 s" in finding.message


def test_a_file_that_is_no_driver(installed, tmp_path):
    installed.write({"junk/libcuda.so.1": ""})
    toys.library(tmp_path / "other/libcuda.so.1")
    for folder, words in (("junk", "is empty"), ("other", "cuDriverGetVersion")):
        finding = installed.finding(LD_LIBRARY_PATH=str(tmp_path / folder))
        assert finding.code == "driver-fault"
        assert words in finding.message
        assert "LD_LIBRARY_PATH" in finding.hint


@pytest.mark.parametrize(("folder", "status"), [("stubs", "0"), ("lib", "34"), ("lib", "-1")])
def test_a_stub_in_place_of_the_driver(installed, folder, status):
    path = installed.install(f"cuda/{folder}/libcuda.so.1")
    installed.write({f"cuda/{folder}/libcuda.so": ""})
    driver = installed.probe(LD_LIBRARY_PATH=path, FAKE_CUDA_INIT=status)
    (finding,) = driver.problems
    assert (finding.code, finding.severity, driver.max_cuda_version) == (
        "stub-libcuda",
        "error",
        (),
    )
    assert path in finding.hint


def test_a_stub_under_the_bare_name_is_a_warning(installed, tmp_path):
    stubs = installed.install("cuda/stubs/libcuda.so")
    finding = installed.finding(LD_LIBRARY_PATH=stubs)
    assert (finding.code, finding.severity) == ("stub-libcuda", "warning")
    beside = f"{tmp_path / 'cuda'}:{installed.install('real/libcuda.so')}"
    assert installed.probe(LD_LIBRARY_PATH=beside, LIBRARY_PATH=stubs).problems == ()


def test_described_values_replace_the_probes(installed):
    driver = installed.probe(
        HardwareOverrides(KNOWLEDGE, "450.80.02", ("sm_80",)), FAKE_CUDA_INIT="999"
    )
    assert (driver.max_cuda_version, driver.capabilities, driver.problems) == (
        (11, 0),
        ((8, 0),),
        (),
    )
    assert installed.probe(HardwareOverrides(KNOWLEDGE, "535")).capabilities == ((7, 5),)
    assert installed.probe(HardwareOverrides(KNOWLEDGE, capabilities=("61",))).max_cuda_version == (
        13,
        0,
    )


def test_a_stub_follows_the_user_to_the_described_nodes(machine):
    stubs = machine.install("stubs/libcuda.so.1")
    assert (
        machine.finding(described=HardwareOverrides(KNOWLEDGE, "535"), LD_LIBRARY_PATH=stubs).code
        == "stub-libcuda"
    )


def test_windows_cannot_be_asked_from_linux(tmp_path):
    host, windows = isolated_host(tmp_path), Platform("windows", "x86_64")
    (finding,) = probe_driver(host, windows, HardwareOverrides(KNOWLEDGE)).problems
    assert (finding.code, finding.severity) == ("not-checked", "info")
    described = probe_driver(host, windows, HardwareOverrides(KNOWLEDGE, "452.39"))
    assert described.problems == ()
    assert described.describe_cuda_support((11, 2)) == "Driver 452.39 is new enough for CUDA 11.2."


def test_spellings_of_a_compute_capability():
    spellings = ("7.5", "75", "sm_75", "SM_90a", "12.0", "120", "6.1, 8.6")
    assert HardwareOverrides(KNOWLEDGE, None, spellings).compute_capabilities() == (
        (7, 5),
        (9, 0),
        (12, 0),
        (6, 1),
        (8, 6),
    )


@pytest.mark.parametrize("text", ["", "7", "12", "7.55", "0.5", "A100", "535", "7.5;", "9" * 5000])
def test_a_bad_compute_capability_is_refused(text):
    with pytest.raises(InputError, match="not a compute capability"):
        HardwareOverrides(KNOWLEDGE, capabilities=(text,))


@pytest.mark.parametrize("text", ["", "12.2", "latest", "535.", "100", "535 x", "9" * 5000])
def test_a_bad_driver_version_is_refused(text):
    with pytest.raises(InputError, match="not the version of an NVIDIA driver"):
        HardwareOverrides(KNOWLEDGE, driver=text)
