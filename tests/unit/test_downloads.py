"""`fix` with archives, and with indexes on loopback."""

import shutil
import signal
import subprocess
import sys

import pytest

from libshim.model.errors import LibshimError
from tests.support import archives
from tests.support.indexes import serve
from tests.support.world import World, codes, cudnn, put, snapshot, toolkit, xla_tools

pytestmark = pytest.mark.slow

WHEELS = {
    "cudart": ("nvidia-cuda-runtime-cu12", "12.3.101"),
    "nvJitLink": ("nvidia-nvjitlink-cu12", "12.3.101"),
    "cublas": ("nvidia-cublas-cu12", "12.3.4.1"),
    "cufft": ("nvidia-cufft-cu12", "11.0.12.1"),
    "cusparse": ("nvidia-cusparse-cu12", "12.2.0.103"),
    "cusolver": ("nvidia-cusolver-cu12", "11.5.4.101"),
    "cudnn": ("nvidia-cudnn-cu12", "8.9.7.29"),
}


def members(folder, prefix, pattern="*"):
    return {
        f"{prefix}{path.name}": path.read_bytes()
        for path in folder.glob(pattern)
        if path.is_symlink()
    }


@pytest.fixture
def server(world):
    source = cudnn(toolkit(world.directory / "source", "12.3"), "8.9.7")
    tools = xla_tools(world.directory / "tools", "12.3.107")
    with serve(world.directory / "server") as server:
        for stem, (name, version) in WHEELS.items():
            server.add_wheel(name, version, members(source, f"nvidia/{stem}/lib/", f"lib{stem}*"))
        files = [path for path in tools.rglob("*") if path.is_file()]
        nvcc = {f"nvidia/cuda_nvcc/{f.relative_to(tools)}": f.read_bytes() for f in files}
        server.add_wheel("nvidia-cuda-nvcc-cu12", "12.3.107", nvcc)
        cupti = put(source, "libcupti.so.12").read_bytes()
        server.add_wheel(
            "nvidia-cuda-cupti-cu12", "12.3.101", {"nvidia/x/lib/libcupti.so.12": cupti}
        )
        server.add_conda("unrelated", "1.0")
        world.variables |= server.variables
        world.install_tensorflow("2.16.1")
        yield server


def packages(report):
    return {download.package for download in report.downloads}


def test_a_bare_install_is_fixed_and_a_second_needs_no_network(world, server):
    report = world.fix(offline=False)

    assert packages(report) == {name for name, _ in WHEELS.values()} | {"nvidia-cuda-nvcc-cu12"}
    assert [f.code for f in report.findings if f.code != "driver-not-visible"] == []
    assert world.has_gpu(names=[*world.names, "libcudnn_adv_train.so.8"])
    store = snapshot(world.host.data_directory / "store/entries")
    second = World(world.directory, name="second").install_tensorflow("2.16.1")
    assert second.fix().ok
    assert second.loaded() == world.loaded()
    assert snapshot(world.host.data_directory / "store/entries") == store


def test_without_consent_or_in_a_dry_run_nothing_is_fetched_or_changed(world, server):
    toolkit(world.home / "cuda", "12.3")
    before = snapshot(world.env)

    refused, dry = world.fix(offline=False, yes=False), world.fix(offline=False, dry_run=True)

    assert codes(refused)[0] == "consent-needed"
    assert refused.downloads == dry.downloads
    assert packages(dry) == {"nvidia-cudnn-cu12", "nvidia-cuda-nvcc-cu12"}
    assert all(len(download.sha256) == 64 for download in dry.downloads)
    assert not [
        path for method, path, _ in server.requests if method == "GET" and path.endswith(".whl")
    ]
    assert snapshot(world.env) == before


def test_extras_hold_up_nothing_and_features_come_only_when_asked_for(world, server):
    cudnn(toolkit(world.home / "cuda", "12.3"), "8.9.7")
    assert (world.fix(offline=False, yes=False).changed, server.requests) == (True, [])
    assert packages(world.fix(offline=False)) == {"nvidia-cuda-nvcc-cu12"}
    for report in (
        world.check(features=["profiler"]),
        world.fix(offline=False, yes=False, features=["profiler"]),
    ):
        assert f"`libshim fix {world.env} --with profiler" in report.findings[0].hint
    assert packages(world.fix(offline=False, features=["profiler"])) == {"nvidia-cuda-cupti-cu12"}
    assert world.has_gpu(names=["libcupti.so.12"])


def test_half_a_family_is_fetched_whole(world, server):
    local = cudnn(toolkit(world.home / "cuda", "12.3", without=["cublas"]), "8.9.7")
    assert packages(world.fix(offline=False)) == {"nvidia-cublas-cu12", "nvidia-cuda-nvcc-cu12"}
    loaded = world.loaded()
    assert loaded["libcublasLt.so.12"].parent == loaded["libcublas.so.12"].parent != local
    assert loaded["libcusolver.so.11"].parent == local


@pytest.mark.parametrize("fault", [(404, {}, b""), (200, {}, b"other bytes")])
def test_a_failed_download_leaves_the_environment_as_it_was(world, server, fault):
    server.fault = lambda path: fault if "cudnn" in path and path.endswith(".whl") else None
    before = snapshot(world.env)

    with pytest.raises(LibshimError, match="cudnn") as failure:
        world.fix(offline=False)

    assert failure.value.code == "download-failed"
    assert snapshot(world.env) == before
    server.fault = lambda path: None
    assert world.fix(offline=False).ok


def test_a_failed_extra_is_only_a_warning(world, server):
    cudnn(toolkit(world.home / "cuda", "12.3"), "8.9.7")
    server.fault = lambda path: (404, {}, b"") if path.endswith(".whl") else None
    assert codes(world.fix(offline=False), "warning") == ["download-failed"]
    assert world.has_gpu()


def test_what_no_index_has_is_named_and_the_rest_is_applied(world, server):
    next(server.folder.glob("files/nvidia_cudnn*")).unlink()
    report = world.fix(offline=False)
    (error,) = [finding for finding in report.findings if finding.severity == "error"]
    assert (error.names, "--search" in error.hint) == (("libcudnn.so.8",), True)
    assert [name for name, file in world.loaded().items() if not file] == ["libcudnn.so.8"]


def test_credentials_reach_neither_the_output_nor_the_disk(world, server):
    server.login = "me:s3cret"
    world.variables["PIP_INDEX_URL"] = server.index_url.replace("//", "//me:s3cret@")
    done = world.cli("fix", "--yes", world.env)

    assert done.returncode == 0, done.stderr
    files = [p for root in (world.env, world.home) for p in root.rglob("*.json")]
    assert "s3cret" not in done.stdout + done.stderr + "".join(p.read_text() for p in files)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_fix_that_is_stopped_while_downloading_changes_nothing(world, server, number):
    before, running = snapshot(world.env), []

    def stop_at_the_first_wheel(path):
        if path.endswith(".whl") and running:
            running.pop().send_signal(number)

    server.fault = stop_at_the_first_wheel
    command = [sys.executable, "-m", "libshim", "fix", "--yes", world.env]
    with subprocess.Popen(command, env=world.host.variables, stderr=subprocess.PIPE) as process:
        running.append(process)
        errors = process.stderr.read()

    assert process.returncode == (130 if number == signal.SIGINT else -number)
    assert b"Traceback" not in errors
    assert snapshot(world.env) == before
    assert world.fix(offline=False).ok


def test_offline_hints_promise_only_downloads_that_exist(world):
    hints = {f.names: f.hint for f in world.install_tensorflow("2.2.0").fix().findings}
    assert "without `--offline`" in next(
        h for names, h in hints.items() if "libcudnn.so.7" in names
    )
    shutil.rmtree(xla_tools(world.home / "cuda", "10.1.243") / "bin")
    (ptxas,) = [f for f in world.fix().findings if f.names == ("ptxas",)]
    assert "--offline" not in ptxas.hint


def test_a_conda_toolkit_brings_cupti_free(world):
    world.install_tensorflow("2.2.0")
    source = toolkit(world.directory / "source", "10.1")
    put(source, "libcupti.so.10.1", "10.1.208")
    with serve(world.directory / "server") as server:
        contents = {**members(source, "lib/"), "lib/libdevice.10.bc": b"BC"}
        server.add_conda("cudatoolkit", "10.1.243", contents)
        contents = members(cudnn(world.directory / "cudnn", "7.6.5"), "lib/")
        server.add_conda(
            "cudnn", "7.6.5.32", contents, suffix=".tar.bz2", depends=["cudatoolkit 10.1.*"]
        )
        world.variables |= server.variables
        assert packages(world.fix(offline=False)) == {"cudatoolkit", "cudnn"}
    assert world.has_gpu(names=[*world.names, "libcupti.so.10.1"])


@pytest.mark.parametrize("place", ["home/Downloads", "home", "elsewhere"])
def test_a_cudnn_archive_serves_with_no_network(world, place):
    world.install_tensorflow("2.2.0")
    toolkit(world.home / "cuda", "10.1")
    folder = world.directory / place
    libraries = members(cudnn(world.directory / "source", "7.6.5"), "")
    archive = archives.cudnn_archive(folder, "7.6.5.32", "10.1", libraries)
    archives.cudnn_archive(folder, "7.6.5.32", "9.0", {"libcudnn.so.7": b"for another CUDA"})
    (folder / "cudnn-10.1-linux-x64-v7.6.6.1.tgz").write_bytes(archive.read_bytes()[:200])

    assert world.fix(search=[archive] if place == "elsewhere" else []).ok

    archive.unlink()
    assert world.has_gpu()
    assert not world.fix().changed
