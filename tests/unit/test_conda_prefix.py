"""Solving for conda packages on a loopback channel, and installing them into a prefix."""

import asyncio
import errno
import os
import subprocess
import sys

import pytest

from libshim.model.errors import LibshimError
from libshim.model.package import Mirrors, Package
from libshim.model.platform import Platform
from libshim.net.conda import conda_channels
from libshim.net.conda_solve import NoCondaSolution, solve_conda_packages
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from libshim.store.conda_install import install_conda_packages
from tests.support.archives import PLACEHOLDER, conda_package
from tests.support.hosts import isolated_host
from tests.support.indexes import serve, sha256

LINUX = Platform("linux", "x86_64")
COMPILED_IN = b"\0" + PLACEHOLDER.encode() + b"/share/toy\0"


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "server") as server:
        yield server


@pytest.fixture
def solve(tmp_path, server):
    def solve(*specs, glibc=(2, 28), channels=None):
        host = isolated_host(tmp_path)
        reader = IndexReader(Network(host), RetryPolicy(tries=1))
        mirrors = Mirrors(channels or (server.channel_url,))
        indexes = conda_channels(LINUX, host, mirrors, reader)
        return solve_conda_packages(indexes, specs, glibc, LINUX)

    return solve


@pytest.fixture
def install(tmp_path):
    def install(archive, final="final"):
        (tmp_path / "scratch").mkdir()
        archives = {Package("conda", "toy", "1"): archive}
        folders = (tmp_path / "draft", tmp_path / final, tmp_path / "scratch")
        return install_conda_packages(archives, *folders)

    return install


def chosen(downloads):
    return sorted(str(download.package) for download in downloads)


def test_the_solution_suits_the_given_glibc_and_every_dependency(server, solve):
    server.add_conda("toy", "2", depends=["base >=2"])
    archive = server.add_conda("toy", "1", depends=["base", "fonts"], license="MIT")
    server.add_conda("base", "2", depends=["__glibc >=2.34"])
    server.add_conda("base", "1", depends=["__glibc >=2.17", "__unix"])
    server.add_conda("base", "1.5rc1")
    server.add_conda("base", "1.4", sha256=None)
    server.add_conda("fonts", "3", subdir="noarch")

    downloads = solve("toy")

    assert chosen(downloads) == ["base 1", "fonts 3", "toy 1"]
    (toy,) = [download for download in downloads if download.package.name == "toy"]
    assert (toy.package.sha256, toy.package.licence) == (sha256(archive), "MIT")
    assert (toy.size, toy.families) == (archive.stat().st_size, {})
    assert chosen(solve("toy", glibc=(2, 36))) == ["base 2", "toy 2"]


def test_the_first_channel_that_can_serve_is_used_with_its_login(server, solve):
    server.add_conda("toy", "1", channel="first", depends=["base >=2"])
    server.add_conda("base", "1", channel="first")
    server.add_conda("toy", "2", channel="second")
    server.add_conda("base", "2", channel="second")
    server.login = "me:secret"
    url = server.url.replace("//", "//me:secret@")

    downloads = solve("toy", channels=(f"{url}/first", f"{url}/second"))

    assert sorted(download.url for download in downloads) == [
        f"{url}/first/linux-64/toy-1-0.conda",
        f"{url}/second/linux-64/base-2-0.conda",
    ]


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        (["absent"], "no conda channel in use has a package `absent`"),
        (["base 9"], "no conda channel in use has a build of `base 9`"),
        (["modern"], "conda's `modern` needs glibc 2.34, and this is 2.28"),
        (["orphan"], "conda's `orphan` cannot be installed: `gone >=1` is missing"),
        (["old", "base 2"], "conda's `old` and `base 2` cannot be installed: .* conflict"),
    ],
)
def test_a_refusal_is_one_sentence(server, solve, specs, reason):
    server.add_conda("base", "1")
    server.add_conda("base", "2")
    server.add_conda("modern", "1", depends=["__glibc >=2.34,<3.0.a0"])
    server.add_conda("modern", "2", depends=["__glibc >=2.39,<3.0.a0"])
    server.add_conda("orphan", "1", depends=["gone >=1"])
    server.add_conda("old", "1", depends=["base <2"])

    with pytest.raises(NoCondaSolution, match=f"^{reason}"):
        solve(*specs)


def test_a_channel_that_is_down_is_named(server, solve):
    server.add_conda("toy", "1")
    server.fault = lambda path: (503, {}, b"") if "/down/" in path else None

    with pytest.raises(IndexFailure, match="503"):
        solve("toy", channels=(server.channel_url, f"{server.url}/down"))


def test_solving_works_inside_an_event_loop(server, solve):
    server.add_conda("toy", "1")

    async def notebook_cell():
        return solve("toy")

    assert chosen(asyncio.run(notebook_cell())) == ["toy 1"]


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_prefix_is_made_for_its_final_folder(tmp_path, install, monkeypatch, suffix):
    monkeypatch.setenv("INHERITED", str(tmp_path / "final"))
    activation = f"""
        printf 'no newline'
        if [[ -d $CONDA_PREFIX/lib ]]; then export TOY_DATA="$CONDA_PREFIX/share/toy"; fi
        export TOY_BUILT={PLACEHOLDER}/etc TOY_NETWORK=ON TOY_COPY=$INHERITED
        export PATH=$CONDA_PREFIX/bin:$PATH LD_LIBRARY_PATH=$CONDA_PREFIX/lib
    """
    files = {
        "lib/libtoy.so.1": COMPILED_IN,
        "etc/conda/activate.d/toy.sh": activation.encode(),
        "bin/.toy-post-link.sh": f"touch {tmp_path}/ran".encode(),
    }

    variables = install(conda_package(tmp_path, "toy", "1", files, suffix=suffix))

    final = tmp_path / "final"
    assert variables == {"TOY_DATA": f"{final}/share/toy", "TOY_BUILT": f"{final}/etc"}
    assert f"\0{final}/share/toy\0".encode() in (tmp_path / "draft/lib/libtoy.so.1").read_bytes()
    assert not (tmp_path / "ran").exists()
    assert not final.exists()


def test_an_opencl_loader_is_led_to_the_machines_drivers(tmp_path, install):
    install(conda_package(tmp_path, "toy", "1", {"etc/OpenCL/vendors/.conda_keep": b""}))

    link = tmp_path / "draft/etc/OpenCL/vendors/ocl-icd-system"
    assert os.readlink(link) == "/etc/OpenCL/vendors"


def test_a_path_longer_than_the_placeholder_is_refused_first(tmp_path, install):
    archive = conda_package(tmp_path, "toy", "1", {"lib/libtoy.so.1": COMPILED_IN})

    with pytest.raises(LibshimError, match=r"too long for `toy 1`.* room for 255"):
        install(archive, final="x" * 250)

    assert not (tmp_path / "draft").exists()


@pytest.mark.parametrize("damage", ["cut short", "garbled", "leads outside"])
def test_a_damaged_package_is_named(tmp_path, install, damage):
    path = "../outside" if damage == "leads outside" else "lib/libtoy.so.1"
    archive = conda_package(tmp_path, "toy", "1", {path: b"library"})
    data = archive.read_bytes()
    if damage == "cut short":
        archive.write_bytes(data[:300])
    if damage == "garbled":
        archive.write_bytes(data.replace(b"\x28\xb5\x2f\xfd", b"junk", 1))

    with pytest.raises(LibshimError, match="cannot install `toy"):
        install(archive)


@pytest.mark.slow
def test_a_disk_that_takes_no_more_raises_its_own_error(tmp_path):
    archive = conda_package(tmp_path, "toy", "1", {"lib/libtoy.so.1": os.urandom(1 << 20)})
    script = f"""if True:
        import resource
        from pathlib import Path
        from libshim.store.conda_install import install_conda_packages
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        try:
            install_conda_packages({{"toy": Path("{archive}")}}, Path("d"), Path("/f"), Path("s"))
        except OSError as error:
            print(error.errno)
    """

    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    assert result.stdout.split() == [b"%d" % errno.EFBIG], result.stderr
