"""Mirrors that send no parts of files, or whose index has no SHA-256."""

import json
import os
import re
import shutil

import pytest

from tests.support.indexes import serve
from tests.support.releases import publish_cuda
from tests.support.world import toy

pytestmark = pytest.mark.slow

NEED = "--need=user:libtoy.so.1"


@pytest.fixture
def mirror(world, tmp_path):
    (world.site / "user.py").touch()
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        yield server


def add_toy(mirror, ballast=b"", **fields):
    members = {"lib/libtoy.so.1": toy("libtoy.so.1").read_bytes(), "include/toy.h": ballast}
    return mirror.add_conda("toy", "1", members, **fields)


def keep_only_md5(mirror):
    mirror.hashes = False
    index = mirror.folder / "conda-forge/linux-64/repodata.json"
    repodata = json.loads(index.read_text())
    for section in repodata.values():
        for record in section.values():
            record["md5"] = record.pop("sha256")[:32]
    index.write_text(json.dumps(repodata))


def fix(world, *arguments, status=0):
    done = world.cli("fix", "--yes", world.env, *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_large_package_is_found_on_a_mirror_without_ranges(world, mirror, suffix):
    mirror.ranges = False
    package = add_toy(mirror, os.urandom(5 << 20), suffix=suffix)

    plan = fix(world, NEED, "--dry-run", status=1)
    assert ("Reading through" in plan) == (suffix == ".conda")  # The other begins with its list.
    fix(world, NEED)

    done = world.run(world.python, "-c", "import ctypes, user; ctypes.CDLL('libtoy.so.1')")
    assert (done.returncode, done.stderr) == (0, "")
    assert sum(path.endswith(package.name) for path in mirror.paths()) == 2  # To list, and to keep.


def test_a_huge_package_is_not_read_through_unasked(world, mirror):
    mirror.ranges = False
    add_toy(mirror, size=2 << 30)
    assert "too large to read through" in fix(world, NEED, status=1)


def test_wheels_with_no_sha256_get_one_pip_command_that_cures_it(world, mirror, tmp_path):
    publish_cuda(mirror, tmp_path / "cuda")
    keep_only_md5(mirror)
    world.install_tensorflow("2.16.1")

    output = fix(world, status=1)

    (pins,) = set(
        re.findall(r"`pip download -d packages (.*?)`, then `.* --search packages`", output)
    )
    (world.home / "packages").mkdir()
    for pin in pins.split():
        name, version = pin.replace("-", "_").split("==")
        (wheel,) = mirror.folder.glob(f"files/{name}-{version}-*")
        shutil.copy(wheel, world.home / "packages")
    shutil.copy(*mirror.folder.glob("files/*nvjitlink*"), world.home / "packages")  # pip adds it.
    fix(world, "--search", "packages")
    assert world.has_gpu()


def test_conda_packages_with_no_sha256_are_named(world, mirror, tmp_path):
    publish_cuda(mirror, tmp_path / "cuda")
    keep_only_md5(mirror)
    world.install_tensorflow("2.2.0")

    output = fix(world, status=1)

    assert "download `cudatoolkit-10.1.243-0.conda` and `cudnn-7.6.5-0.tar.bz2` into" in output
    shutil.copytree(mirror.folder / "conda-forge/linux-64", world.home / "packages")
    fix(world, "--search", "packages")
    assert world.has_gpu()


def test_a_likely_package_with_no_sha256_is_not_said_to_be_absent(world, mirror):
    package = add_toy(mirror)
    keep_only_md5(mirror)

    output = fix(world, NEED, status=1)

    assert "`toy-1-0.conda` may have it, but has no SHA-256" in output
    assert not any(path.endswith(package.name) for path in mirror.paths())
    fix(world, NEED, "--search", package)
