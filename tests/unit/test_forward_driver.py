"""A driver that is too old, and NVIDIA's forward-compatibility package. Both are stand-ins."""

import json
import shutil

import pytest

from libshim.shims.hook.forward_driver import find_unsupported_gpu
from tests.support import drivers, toys
from tests.support import toy_packages as packages
from tests.support.archives import Symlink
from tests.support.indexes import serve
from tests.support.world import World, codes, put, snapshot, toy

pytestmark = pytest.mark.slow

RELEASES = {
    "575.57.08": [535, 550, 560, 565, 570, 575],
    "590.48.01": [535, 550, 570, 575, 580, 590],
    "595.45.04": [535, 570, 580, 590, 595],
}
# Prints the CUDA that the driver runs, and the version of each of the driver's files in use.
ASK = """
import ctypes, re
{imports}
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
ctypes.CDLL("libcuda.so"), ctypes.CDLL("libnvidia-ptxjitcompiler.so.1")
maps = open("/proc/self/maps").read()
print(version.value, *set(re.findall(r"lib(?:cuda|nvidia-\\w+)\\.so\\.(\\d{{3}})", maps)))
"""


def publish(server, version, series, **fields):
    folder = drivers.forward_package(server.folder.parent / "built", version, series)
    members = {}
    for file in folder.iterdir():
        content = Symlink(str(file.readlink())) if file.is_symlink() else file.read_bytes()
        members[f"cuda-compat/{file.name}"] = content
    server.add_conda("cuda-compat-impl", version, members, license="NVIDIA EULA", **fields)


@pytest.fixture
def server(world):
    with serve(world.directory / "server") as server:
        server.add_conda("unrelated", "1")
        world.variables |= server.variables
        yield server


@pytest.fixture
def channel(server):
    for version, series in RELEASES.items():
        publish(server, version, series, depends=["libgcc >=14"])
    return server


@pytest.fixture
def old_node(world):
    """PyTorch for CUDA 13, with all its libraries, on driver 535."""
    packages.torch(world)
    move_to(world, "535.104.05")
    return world


def move_to(world, version):
    world.variables |= drivers.node(world.directory / "drivers", version)


def driver_in_use(world, imports="import torch", advice=""):
    done = world.run(world.python, "-c", ASK.format(imports=imports), **world.variables)
    assert advice in done.stderr
    assert len(done.stderr.splitlines()) == bool(advice), done.stderr
    return done.stdout.strip()


def versions(report):
    return [download.version for download in report.downloads]


def verdict(report):
    (finding,) = [finding for finding in report.findings if finding.code == "driver-too-old"]
    return finding


def test_the_package_is_offered_with_its_licence_and_then_runs_the_build(old_node, channel):
    world = old_node
    before = snapshot(world.env)
    assert driver_in_use(world) == "12020 535"
    checked = world.cli("check", world.env)
    assert checked.returncode == 1
    assert "tries NVIDIA's forward-compatibility package" in checked.stdout
    assert "no library can help" not in checked.stdout

    unasked = world.cli("fix", world.env)
    assert (unasked.returncode, snapshot(world.env)) == (1, before)
    assert "NVIDIA EULA" in unasked.stdout

    fixed = world.cli("fix", "--yes", world.env)
    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    assert driver_in_use(world) == "13010 590"
    checked = world.cli("check", world.env)
    assert checked.returncode == 0
    assert "Driver 535.104.05 with forward-compatibility package 590.48.01" in checked.stdout
    assert not world.fix().changed
    assert "part of the GPU's driver" in world.cli("why", "libcuda.so.1", world.env).stderr

    world.undo()
    assert snapshot(world.env) == before


def test_copies_need_no_store(old_node, channel):
    assert old_node.fix(offline=False, link_mode="copy").ok
    shutil.rmtree(old_node.host.data_directory / "store")
    assert driver_in_use(old_node) == "13010"  # The copies have no version in their names.
    assert old_node.check().ok


def test_each_node_decides_for_itself(old_node, channel):
    assert old_node.fix(offline=False).ok
    for own, in_use, is_ok in [
        ("580.65.06", "13000 580", True),  # New enough, though the package would run on it.
        ("610.43.02", "13030 610", True),
        ("550.54.15", "13010 590", True),
        ("560.35.03", "12060 560", False),  # The package does not list it.
    ]:
        move_to(old_node, own)
        assert (driver_in_use(old_node), old_node.check().ok) == (in_use, is_ok)


def test_a_fix_on_another_node_keeps_it_until_it_is_forgotten(old_node, channel):
    old_node.fix(offline=False)
    old = dict(old_node.variables)
    for other in ("580.65.06", "560.35.03"):
        move_to(old_node, other)
        assert not old_node.fix(offline=False).changed
    del old_node.variables["LD_LIBRARY_PATH"]  # A login node.
    assert not old_node.fix().changed
    assert old_node.fix(forget=["libcuda.so.1"]).changed
    old_node.variables = old
    assert driver_in_use(old_node) == "12020 535"


def test_only_the_package_that_needs_it_gets_it(old_node, channel):
    old_node.fix(offline=False)
    assert driver_in_use(old_node, imports="") == "12020 535"
    too_late = "ctypes.CDLL('libcuda.so.1'); import torch"
    assert driver_in_use(old_node, too_late, advice="import `torch` before") == "12020 535"
    child = "import os, torch; print(os.environ['LD_LIBRARY_PATH'])"
    done = old_node.run(old_node.python, "-c", child, **old_node.variables)
    assert done.stdout.strip() == old_node.variables["LD_LIBRARY_PATH"]


def test_a_driver_that_is_new_enough_gets_nothing(old_node, channel):
    move_to(old_node, "580.65.06")
    report = old_node.fix(offline=False)
    assert (report.ok, report.links, channel.paths()) == (True, (), [])


def test_the_file_decides_what_it_supports(old_node, server):
    publish(server, "580.65.06", [570, 580])
    publish(server, "590.48.01", RELEASES["590.48.01"])
    report = old_node.fix(offline=False)
    assert (report.ok, versions(report)) == (True, ["580.65.06", "590.48.01"])
    assert driver_in_use(old_node) == "13010 590"


def test_with_no_release_for_its_series_the_finding_says_so(old_node, server):
    publish(server, "580.65.06", [570, 580])
    report = old_node.fix(offline=False)
    assert "release 580.65.06 runs on series 570, 580, and not on 535" in verdict(report).message
    assert "ask the administrator" in verdict(report).hint
    assert (report.ok, report.links) == (False, ())
    assert old_node.fix(offline=False).downloads == ()


def test_a_series_that_no_release_reaches_costs_no_download(old_node, channel):
    move_to(old_node, "470.82.01")
    assert "runs on driver series 470" in verdict(old_node.fix(offline=False)).message
    assert channel.paths() == []


def test_a_gpu_that_it_refuses_ends_the_search(old_node, channel):
    before = snapshot(old_node.env)
    old_node.variables["FAKE_CUDA_COMPAT_INIT"] = "804"
    report = old_node.fix(offline=False)
    assert (report.ok, versions(report), snapshot(old_node.env)) == (False, ["590.48.01"], before)
    assert "refuses this GPU (error 804)" in verdict(report).message


def test_a_release_that_stops_working_is_not_called_sound(old_node, channel):
    old_node.fix(offline=False)
    old_node.variables["FAKE_CUDA_COMPAT_INIT"] = "803"
    assert "fails in `cuInit` with error 803" in verdict(old_node.fix(offline=False)).message


@pytest.mark.parametrize("model", ["NVIDIA GeForce RTX 3090", "NVIDIA TITAN RTX"])
def test_a_geforce_costs_no_download(old_node, channel, model):
    drivers.describe_gpu(old_node, model)
    assert f"this is a {model}" in verdict(old_node.fix(offline=False)).message
    assert channel.paths() == []


def test_a_data_centre_gpu_is_not_ruled_out_by_its_name(world):
    drivers.describe_gpu(world, "NVIDIA A100-SXM4-80GB")
    assert find_unsupported_gpu(str(world.root)) == ""


def test_a_login_node_installs_it_and_says_that_it_is_unproved(world, channel):
    packages.torch(world)
    report = world.fix(offline=False, driver="550.54.15", capabilities=["8.0"])
    assert (report.ok, versions(report)) == (True, ["590.48.01"])
    assert any("No GPU here can show" in finding.message for finding in report.findings)
    move_to(world, "550.54.15")
    assert driver_in_use(world) == "13010 590"


def test_a_release_with_no_note_is_used_only_where_it_was_tried(old_node, server):
    publish(server, "580.65.06", None)
    assert "no GPU here to try it" in verdict(old_node.fix(offline=False, driver="535")).message
    assert old_node.fix(offline=False).ok
    assert driver_in_use(old_node) == "13000 580"
    move_to(old_node, "550.54.15")
    assert driver_in_use(old_node) == "12040 550"


def test_ptx_that_the_driver_cannot_compile_gets_a_release_that_can(world, channel):
    packages.torch(world, "12.8", "12.3.1.170", gpus="compute_75")
    move_to(world, "535.104.05")
    report = world.fix(offline=False)
    assert (versions(report), codes(report)) == (["575.57.08"], ["gpu-arch-mismatch"])
    assert driver_in_use(world) == "12090 575"


def test_libraries_are_planned_with_it_and_not_fetched_if_it_fails(world, server):
    packages.runtime_user(world, "12")
    library = {"nvidia/lib/libcudart.so.12": toy("libcudart.so.12").read_bytes()}
    server.add_wheel("nvidia-cuda-runtime-cu12", "12.0.146", library)
    publish(server, "550.54.15", [470, 535, 550])
    move_to(world, "470.82.01")
    assert "no download can help" not in str(world.check().findings)
    assert sorted(versions(world.fix(offline=False, dry_run=True))) == ["12.0.146", "550.54.15"]

    world.variables["FAKE_CUDA_COMPAT_INIT"] = "804"
    assert versions(world.fix(offline=False)) == ["550.54.15"]
    del world.variables["FAKE_CUDA_COMPAT_INIT"]
    assert world.fix(offline=False).ok
    assert driver_in_use(world, "import toy") == "12040 550"


@pytest.mark.parametrize("place", ["named", "toolkit", "environment"])
def test_a_copy_on_the_machine_needs_no_network(old_node, place):
    folder = {
        "named": old_node.home / "from-a-friend",
        "toolkit": old_node.root / "usr/local/cuda-13.1/compat",
        "environment": old_node.env / "cuda-compat",
    }[place]
    drivers.forward_package(folder, "590.48.01", RELEASES["590.48.01"])
    assert old_node.fix(search=[folder] if place == "named" else []).ok
    assert driver_in_use(old_node) == "13010 590"


def test_a_nodes_own_driver_is_never_linked(old_node):
    newer = drivers.node(old_node.home, "580.65.06")["LD_LIBRARY_PATH"]
    report = old_node.fix(search=[newer])
    assert (report.ok, report.links) == (False, ())
    assert "without `--offline`" in verdict(report).hint


def test_a_channel_that_is_down_is_named(old_node, channel):
    channel.fault = lambda path: (403, {}, b"")
    finding = verdict(old_node.fix(offline=False))
    assert ("403" in finding.message, "check the network" in finding.hint) == (True, True)


def test_a_package_that_is_gone_is_said_and_fetched_again(old_node, channel):
    old_node.fix(offline=False)
    shutil.rmtree(old_node.host.data_directory / "store")
    assert driver_in_use(old_node, advice="run `libshim fix") == "12020 535"
    assert not old_node.check().ok
    assert old_node.fix(offline=False).ok
    assert driver_in_use(old_node) == "13010 590"


def test_a_bundle_carries_it_and_a_lock_leaves_it_to_each_machine(old_node, channel):
    old_node.fix(offline=False)
    old_node.cli("store", "prune", "--yes")
    assert driver_in_use(old_node) == "13010 590"
    bundle, lock = old_node.directory / "fix.zip", old_node.directory / "fix.lock"
    assert old_node.cli("export", old_node.env, "--output", bundle).returncode == 0
    assert old_node.cli("lock", old_node.env, "--output", lock).returncode == 0
    assert "cuda-compat" not in lock.read_text()

    for source, variables in ((bundle, {}), (lock, channel.variables)):
        other = World(old_node.directory / source.suffix[1:])
        packages.torch(other)
        move_to(other, "535.104.05")
        done = other.cli("fix", other.env, "--from", source, "--yes", "--json", **variables)
        assert (done.returncode, json.loads(done.stdout)["findings"]) == (0, [])
        assert driver_in_use(other) == "13010 590"


def test_a_program_whose_library_links_cuda_gets_it_under_run(world, channel):
    source = """
        int printf(const char *, ...), cuDriverGetVersion(int *);
        int main(void) { int version; cuDriverGetVersion(&version); printf("%d", version); }
    """
    move_to(world, "535.104.05")
    own = world.variables["LD_LIBRARY_PATH"]
    runtime = put(world.home / "app", "libcudart.so.13")
    backend = put(runtime.parent, "libbackend.so", needs=(runtime.name,), runpath="$ORIGIN")
    flags = ("-Wl,--no-as-needed", f"{own}/libcuda.so.1", backend, "-Wl,-rpath,$ORIGIN")
    program = toys.compile_c(world.home / "app/server", source, *flags)
    done = world.cli("fix", "--yes", program)
    assert done.returncode == 0, done.stdout + done.stderr
    assert world.cli("run", "--", program).stdout == "13010"
    move_to(world, "580.65.06")
    assert world.cli("run", "--", program).stdout == "13000"
