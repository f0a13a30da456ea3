"""Which packages the resolver picks, from a loopback index and channel."""

from dataclasses import replace

import pytest

from libshim.model.package import MachineLimits
from libshim.model.platform import Platform
from tests.support.cache import TENSORFLOW_BUILDS
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.indexes import serve, sha256
from tests.support.resolving import Resolved

LINUX, ARM = Platform("linux", "x86_64"), Platform("linux", "aarch64")
WINDOWS = Platform("windows", "x86_64")
WHEELS = {
    "nvidia-cublas-cu11": "11.10.3.66 11.11.3.6",
    "nvidia-cusolver-cu11": "11.4.0.1 11.4.1.48",
    "nvidia-cuda-nvrtc-cu11": "11.8.89",
    "nvidia-cuda-nvcc-cu11": "11.7.99 11.8.89",
    "nvidia-cudnn-cu11": "8.5.0.96 8.6.0.163 9.1.0.70",
    "nvidia-cublas-cu12": "0.0.1 12.2.5.6 12.3.2.9 12.3.4.1 12.5.3.2 12.8.4.1 12.9.0.1rc1",
    "nvidia-cusparse-cu12": "12.2.0.103 12.5.1.3",
    "nvidia-nvjitlink-cu12": "12.3.101 12.5.82 12.9.86",
    "nvidia-cuda-nvcc-cu12": "12.2.140 12.3.103 12.3.107 12.5.82",
    "nvidia-cudnn-cu12": "8.9.2.26 8.9.7.29 9.3.0.75 9.10.2.21 9.12.0.46",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        for name, versions in WHEELS.items():
            for version in versions.split():
                server.add_wheel(name, version)
        server.add_wheel("nvidia-cublas-cu12", "12.4.5.8", platform="manylinux2014_aarch64")
        server.add_wheel("nvidia-cublas-cu12", "12.6.4.1", platform="manylinux_2_27_x86_64")
        server.yanked.add(server.add_wheel("nvidia-cublas-cu12", "12.5.9.9").name)
        for version in ("10.0.130", "10.1.243", "10.2.89", "11.0.3", "11.2.2", "11.8.0"):
            server.add_conda("cudatoolkit", version, license="EULA")
        server.add_conda("cudatoolkit", "10.1.243", build="9", suffix=".tar.bz2", build_number=9)
        for cuda in ("10.0", "10.1", "10.2"):
            depends = [f"cudatoolkit {cuda}|{cuda}.*"]
            server.add_conda("cudnn", "7.6.5.32", build=f"for{cuda}", depends=depends)
        server.add_conda("cudnn", "8.1.0.77", depends=["cudatoolkit 11.*"])
        server.add_conda("cudnn", "8.4.1.50", depends=["cudatoolkit 11.*"], subdir="win-64")
        server.add_conda("cudatoolkit", "11.2.2", subdir="win-64")
        server.add_conda("libglib", "2.80.0", depends=["pcre2 10.42 h0_2", "unheard >=1"])
        server.add_conda("pcre2", "10.42", depends=["libiconv >=1.17,<1.18"])
        server.add_conda("pcre2", "10.44")
        server.add_conda("libiconv", "1.17")
        server.add_conda("libiconv", "1.18")
        server.add_conda("libzlib-wapi", "1.3.2", subdir="win-64")
        server.add_conda("libstdcxx-ng", "12.3.0")
        server.add_conda("libstdcxx-ng", "16.2.0")
        server.add_conda("libstdcxx", "15.2.0", depends=["__glibc >=2.17,<3.0.a0"])
        for version in ("1.1.1a", "1.1.1w", "3.6.0"):
            server.add_conda("openssl", version)
        yield server


@pytest.fixture
def ask(server, tmp_path):
    def ask(names, cuda=(), *, platform=LINUX, limits=None, minimum=(), declared=""):
        """`minimum` and `declared` are about the first name."""
        host, family = isolated_host(tmp_path, **server.variables), KNOWLEDGE.family_of(names[0]).id
        limits = dict(limits or {})
        limits = MachineLimits(toolkits={"cuda": limits.pop("driver_cuda", ())}, **limits)
        build = {
            "minimums": {family: minimum} if minimum else {},
            "declared": {family: declared} if declared else {},
        }
        return Resolved(host, names, cuda, platform=platform, limits=limits, **build)

    return ask


@pytest.mark.parametrize(
    ("name", "cuda", "more", "limits", "version"),
    [
        ("libcublas.so.12", (12, 3), {}, {}, "12.3.4.1"),
        ("libcublas.so.12", (12, 4), {}, {}, "12.5.3.2"),
        ("libcublas.so.12", (12, 9), {}, {}, "12.8.4.1"),
        ("libcublas.so.12", (12,), {}, {}, "12.8.4.1"),
        ("libcublas.so.12", (), {}, {"driver_cuda": (12, 4)}, "12.3.4.1"),
        ("libcublas.so.12", (12, 5), {}, {"driver_cuda": (12, 2)}, "12.5.3.2"),
        ("libcublas.so.12", (12, 3), {"declared": "==12.3.2.9"}, {}, "12.3.2.9"),
        ("libcublas.so.12", (12, 3), {"declared": ">=12.5,<13"}, {}, "12.5.3.2"),
        ("libcublas.so.12", (12, 3), {"declared": "==12.3.9"}, {}, "12.3.4.1"),
        ("libcublas.so.12", (12, 3), {"declared": "nonsense"}, {}, "12.3.4.1"),
        ("libcublas.so.12", (12, 6), {}, {"glibc": (2, 27)}, "12.6.4.1"),
        ("libcublas.so.12", (12, 6), {}, {"glibc": (2, 17)}, "12.8.4.1"),
        ("libcublas.so.12", (12, 3), {}, {"capabilities": ((12, 0),)}, "12.8.4.1"),
        ("libcudnn.so.8", (12, 3), {"minimum": (8, 9)}, {}, "8.9.7.29"),
        ("libcudnn_ops_infer.so.8", (12,), {}, {}, "8.9.7.29"),
        ("libcudnn.so.8", (11, 2), {"minimum": (8, 1)}, {}, "8.1.0.77"),
        ("libcudnn.so.9", (12, 5), {"minimum": (9, 10), "declared": ">=9.3"}, {}, "9.10.2.21"),
        ("libcudnn.so.9", (12,), {}, {}, "9.12.0.46"),
        ("libcudnn.so.9", (12,), {}, {"capabilities": ((7, 0), (8, 0))}, "9.10.2.21"),
        ("ptxas", (12, 5), {}, {"driver_cuda": (12, 2)}, "12.2.140"),
        ("ptxas", (12, 3), {"declared": "==12.3.103"}, {}, "12.3.107"),
        ("libdevice.10.bc", (11, 2), {}, {}, "11.7.99"),
        ("libstdc++.so.6", (), {}, {"glibc": (2, 17)}, "15.2.0"),
        ("libstdc++.so.6", (), {}, {"glibc": (2, 12)}, "12.3.0"),
        ("libssl.so.1.1", (), {}, {}, "1.1.1w"),
    ],
)
def test_the_lowest_risk_version_is_picked(ask, name, cuda, more, limits, version):
    assert ask([name], cuda, limits=limits, **more).part.choices[name].package.version == version


@pytest.mark.parametrize(
    ("name", "cuda", "minimum", "limits", "words"),
    [
        ("libcudart.so.9.0", (9, 0), (), {}, "get the CUDA 9.0 toolkit"),
        ("ptxas", (10, 1), (), {}, "get the CUDA 10.1 toolkit"),
        ("libunheard.so.1", (), (), {}, "get `libunheard.so.1` from another machine"),
        ("libcufft.so.11", (12, 3), (), {}, "has a build of `nvidia-cufft-cu12`"),
        ("libcudnn.so.9", (12,), (9, 30), {}, "9.12.0.46, and the build needs 9.30"),
        ("libcudnn.so.9", (12,), (9, 11), {"capabilities": ((6, 1),)}, "7.5"),
        ("libcublas.so.12", (12, 3), (), {"driver_cuda": (11, 8)}, "runs CUDA 11.8 at most"),
        ("libcudart.so.10.2", (10, 2), (), {"driver_cuda": (10, 1)}, "runs CUDA 10.1"),
        ("ptxas", (11, 8), (), {"driver_cuda": (11, 7)}, "runs CUDA 11.7 at most"),
        ("libcublas.so.12", (12, 3), (), {"glibc": (2, 12)}, "needs glibc 2.17"),
    ],
)
def test_what_cannot_be_had_is_explained(ask, name, cuda, minimum, limits, words):
    answer = ask([name], cuda, minimum=minimum, limits=limits)
    assert (answer.part.choices, answer.part.unmet_needs) == ({}, {name: True})
    assert words in answer.hint(name)
    assert "`libshim fix --search PATH`" in answer.hint(name)


def test_an_old_build_gets_one_toolkit_and_the_cudnn_made_for_it(ask, server):
    names = ["libcudart.so.10.1", "libcublas.so.10", "libdevice.10.bc", "libcudnn.so.7"]
    answer = ask(names, (10, 1))
    toolkit, cudnn = answer.download(names[0]), answer.download(names[-1])
    file = server.folder / "conda-forge/linux-64/cudatoolkit-10.1.243-0.conda"
    assert answer.packages == ["cudatoolkit 10.1.243", "cudnn 7.6.5.32"]
    assert (toolkit.package.sha256, toolkit.size) == (sha256(file), file.stat().st_size)
    assert (toolkit.package.licence, cudnn.package.licence) == ("EULA", "NVIDIA proprietary")
    assert cudnn.package.filename == "cudnn-7.6.5.32-for10.1.conda"
    assert cudnn.package.toolkit == "10.1"
    assert ask(names[::-1], (10, 1)).part.choices == answer.part.choices


def test_no_channel_is_asked_when_wheels_are_exact(ask, server):
    server.requests.clear()
    assert ask(["libcudnn.so.8", "libcublas.so.11"], (11, 8), minimum=(8, 6)).packages == [
        "nvidia-cublas-cu11 11.11.3.6",
        "nvidia-cuda-nvrtc-cu11 11.8.89",  # cuDNN opens it.
        "nvidia-cudnn-cu11 8.6.0.163",
    ]
    assert all(path.startswith("/simple/") for path in server.paths())


def test_a_toolkit_that_is_fetched_anyway_replaces_wheels(ask):
    names = ["libcublas.so.11", "libdevice.10.bc", "libcusolver.so.10"]
    assert ask(names, (11, 0), declared="==11.11.3.6").packages == ["cudatoolkit 11.0.3"]


def test_one_declared_version_sets_the_release_for_the_rest(ask):
    answer = ask(["libcublas.so.12", "libcusparse.so.12"], (12,), declared="==12.3.4.1")
    assert "nvidia-cusparse-cu12 12.2.0.103" in answer.packages


def test_nvjitlink_is_as_new_as_cusparse(ask):
    answer = ask(["libnvJitLink.so.12", "libcusparse.so.12"], (12, 5), declared=">=12.3")
    assert answer.packages == ["nvidia-cusparse-cu12 12.5.1.3", "nvidia-nvjitlink-cu12 12.5.82"]


def test_each_platform_gets_its_own_files(ask):
    cublas = (["libcublas.so.12"], (12, 3))
    assert ask(*cublas, platform=ARM).packages == ["nvidia-cublas-cu12 12.4.5.8"]
    assert ask(*cublas, platform=replace(ARM, machine="ppc64le")).part.choices == {}


def test_a_windows_cudnn_brings_the_zlib_that_it_opens(ask):
    answer = ask(["CUDNN64_8.dll"], (11, 2), minimum=(8, 1), platform=WINDOWS)
    assert answer.packages == ["cudatoolkit 11.2.2", "cudnn 8.4.1.50", "libzlib-wapi 1.3.2"]


def test_condas_depends_foretell_what_else_is_needed_and_bind_its_version(ask):
    assert ask(["libglib-2.0.so.0"]).packages == ["libglib 2.80.0", "libiconv 1.17", "pcre2 10.42"]


def test_a_file_with_no_sha256_is_not_used(ask, server, monkeypatch):
    monkeypatch.setattr(server, "hashes", False)
    answer = ask(["libcublas.so.12"], (12, 3))
    assert answer.part.choices == {}
    assert "has no SHA-256" in answer.hint("libcublas.so.12")


def test_a_local_wheel_is_hashed_and_beats_the_same_download(server, tmp_path):
    (wheel,) = server.folder.glob("files/*cublas_cu12-12.3.4.1*")
    host = isolated_host(tmp_path, **server.variables, PIP_FIND_LINKS=str(wheel.parent))
    download = Resolved(host, ["libcublas.so.12"], (12, 3)).download("libcublas.so.12")
    assert (download.url, download.package.sha256) == (wheel.as_uri(), sha256(wheel))


def test_an_index_that_fails_is_passed_over_for_the_next(server, tmp_path):
    indexes = {"PIP_INDEX_URL": f"{server.url}/nothing", "PIP_EXTRA_INDEX_URL": server.index_url}
    answer = Resolved(isolated_host(tmp_path, **indexes), ["libcublas.so.12"], (12, 3))
    assert answer.packages == ["nvidia-cublas-cu12 12.3.4.1"]


def test_every_name_that_tensorflow_requires_is_obtainable():
    wanted = [
        (name, platform)
        for platform in (LINUX, WINDOWS)
        for facts in TENSORFLOW_BUILDS[platform.system].values()
        for name in facts.get("required", ())
    ]
    assert len(wanted) > 60
    assert [n for n, p in wanted if not KNOWLEDGE.rows_providing(n, (), p)] == []
    assert not KNOWLEDGE.rows_providing("libcusolver.so.10", (12, 3), LINUX)


def test_every_name_in_a_row_belongs_to_one_of_its_families():
    names = [
        (row, name.format(major=1, minor=2)) for row in KNOWLEDGE.package_rows for name in row.names
    ]
    assert [name for row, name in names if KNOWLEDGE.family_of(name).id not in row.families] == []


def test_packages_are_known_by_any_spelling():
    assert KNOWLEDGE.families_in_package("NVIDIA_cublas.cu12") == ("cublas",)
    assert {"cudart", "cupti", "libdevice"} < set(KNOWLEDGE.families_in_package("cudatoolkit"))
    assert KNOWLEDGE.families_in_package("numpy") == ()


def test_cudnn_drops_old_gpus_by_version():
    versions = [(7, 6, 5), (8, 5), (8, 9, 7), (9, 10, 2), (9, 11)]
    least = [KNOWLEDGE.families["cudnn"].oldest_gpu(version) for version in versions]
    assert least == [(3, 0), (3, 5), (5, 0), (5, 0), (7, 5)]
