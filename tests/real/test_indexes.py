"""The live indexes serve every TensorFlow that the manifests describe."""

from dataclasses import replace

import pytest

from libshim.host import Host
from libshim.model.package import MachineLimits, Mirrors
from libshim.model.platform import Platform
from libshim.model.versions import parse_version
from tests.support.cache import TENSORFLOW_BUILDS
from tests.support.hosts import KNOWLEDGE
from tests.support.resolving import Resolved

LINUX, WINDOWS = Platform("linux", "x86_64"), Platform("windows", "x86_64")
TENSORFLOW = KNOWLEDGE.stacks["tensorflow"]
RELEASES = [row for row in TENSORFLOW.releases if parse_version(row.version) >= (1, 13)]


@pytest.fixture(scope="module")
def packages_for(tmp_path_factory):
    host, cache = Host.current(), str(tmp_path_factory.mktemp("cache"))
    host = replace(host, variables={**host.variables, "XDG_CACHE_HOME": cache})
    mirrors = Mirrors(conda_channels=("conda-forge",))

    def packages_for(names, release=None, platform=LINUX):
        cuda, cudnn = map(parse_version, (release.cuda, release.cudnn) if release else ("", ""))
        build = {"platform": platform, "minimums": {"cudnn": cudnn}}
        resolved = Resolved(
            host, names, cuda, limits=MachineLimits((2, 28)), mirrors=mirrors, **build
        )
        assert resolved.part.unmet_needs == {}
        downloads = list(map(resolved.download, names))
        assert all(d.size and len(d.package.sha256) == 64 and d.package.licence for d in downloads)
        return {family: download.package for download in downloads for family in download.families}

    return packages_for


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
def test_each_release_gets_the_versions_that_it_was_built_with(packages_for, release):
    cuda, least = parse_version(release.cuda), parse_version(release.cudnn)
    names = [
        *KNOWLEDGE.toolkits["cuda"].find_generation(cuda).names["linux"],
        f"libcudnn.so.{least[0]}",
        "libdevice.10.bc",
    ]
    served = packages_for(names + ["ptxas"] * (cuda >= (11,)), release)
    cudnn, _ = served.pop("cudnn"), served.pop("ptxas", None)
    assert {package.toolkit for package in served.values()} == {release.cuda}
    assert {package.kind for package in served.values()} == {"conda" if cuda < (11, 8) else "wheel"}
    assert parse_version(cudnn.version)[:2] == max(least, (7, 6))
    assert parse_version(cudnn.toolkit)[: 2 if cuda < (11,) else 1] in (cuda, cuda[:1])


@pytest.mark.parametrize(
    ("platform", "build"),
    [
        *((LINUX, b) for b, facts in TENSORFLOW_BUILDS["linux"].items() if facts.get("required")),
        (WINDOWS, "tensorflow==2.10.1"),
    ],
)
def test_the_names_that_real_builds_ask_for_are_served(packages_for, platform, build):
    release = TENSORFLOW.find_release(parse_version(build.split("==")[1]))
    served = packages_for(TENSORFLOW_BUILDS[platform.system][build]["required"], release, platform)
    assert parse_version(served["cudnn"].version) >= parse_version(release.cudnn)


def test_general_purpose_libraries(packages_for):
    names = ["libstdc++.so.6", "libcrypto.so.1.1", "libffi.so.7", "libtinfo.so.5", "libGL.so.1"]
    served = packages_for(names)
    assert served["openssl"].version == "1.1.1w"
    assert parse_version(served["libstdcxx"].version) >= (15,)
