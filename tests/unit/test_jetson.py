"""A Jetson is `aarch64` as an Arm server is, but CUDA's builds for servers do not run on it."""

import pytest

from tests.support import toy_packages as packages
from tests.support.indexes import serve
from tests.support.world import toolkit, toy

pytestmark = pytest.mark.slow


@pytest.fixture
def server(world):
    with serve(world.directory / "server") as server:
        for major, name in (("12", "nvidia-cuda-runtime-cu12"), ("13", "nvidia-cuda-runtime")):
            library = toy(f"libcudart.so.{major}").read_bytes()
            server.add_wheel(name, f"{major}.0.96", {f"nvidia/lib/libcudart.so.{major}": library})
        server.add_conda("unrelated", "1")
        world.variables |= server.variables | {"LIBSHIM_DISTRIBUTION": "off"}
        yield server


def make_jetson(world):
    (world.root / "etc/nv_tegra_release").write_text("# R36 (release), REVISION: 4.3\n")


@pytest.mark.parametrize("sign", ["file", "gpu"])
def test_a_wheel_for_servers_is_refused(world, server, sign):
    packages.runtime_user(world, "12")
    flags = {"capabilities": ["8.7"]} if sign == "gpu" else {}
    if sign == "file":
        make_jetson(world)
    report = world.fix(offline=False, **flags)
    assert (report.ok, report.downloads, report.links) == (False, (), ())
    assert "JetPack" in str(report.findings)


def test_a_server_still_gets_that_wheel(world, server):
    packages.runtime_user(world, "12")
    report = world.fix(offline=False, capabilities=["9.0"])
    assert [download.package for download in report.downloads] == ["nvidia-cuda-runtime-cu12"]


def test_cuda_13_has_one_build_for_both(world, server):
    packages.runtime_user(world, "13")
    make_jetson(world)
    (world.root / "etc/ld.so.cache").unlink()  # This machine may have CUDA 13.
    report = world.fix(offline=False, needs=["toy:libcudart.so.13"])
    assert [download.package for download in report.downloads] == ["nvidia-cuda-runtime"]


@pytest.mark.parametrize(("variant", "is_taken"), [("tegra", True), ("sbsa", False)])
def test_a_conda_build_is_taken_only_if_it_is_for_tegra(world, server, variant, is_taken):
    packages.runtime_user(world, "11.0")
    make_jetson(world)
    members = {"lib/libcudart.so.11.0": toy("libcudart.so.11.0").read_bytes()}
    server.add_conda("cudatoolkit", "11.8.0", members, depends=[f"arm-variant * {variant}"])
    report = world.fix(offline=False)
    assert (report.ok, len(report.downloads)) == (is_taken, is_taken)


def test_jetpacks_own_toolkit_is_linked_and_a_servers_is_not(world):
    packages.runtime_user(world, "12")
    make_jetson(world)
    server_toolkit = toolkit(world.home / "cuda/targets/sbsa-linux/lib", "12.3")
    assert not world.fix(search=[server_toolkit]).ok
    own = toolkit(world.home / "jetpack/targets/aarch64-linux/lib", "12.3")
    assert world.fix(search=[own]).ok
