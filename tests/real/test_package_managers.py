"""The real apt and dnf, with private state, against signed repositories on this machine."""

import hashlib
import shutil
from dataclasses import replace

import pytest

from libshim.model.errors import InputError
from libshim.model.package import Package
from libshim.model.progress import NULL_PROGRESS
from libshim.net.distributions import find_package_managers
from libshim.net.distributions.manager import PackageManagerFailed
from libshim.store import Store
from tests.support import toys
from tests.support.hosts import isolated_host
from tests.support.repositories import STRANGER, AptRepository, RpmRepository
from tests.support.servers import Body, Status

either = pytest.mark.parametrize("site", [AptRepository, RpmRepository], indirect=True)
apt = pytest.mark.parametrize("site", [AptRepository], indirect=True)
rpm = pytest.mark.parametrize("site", [RpmRepository], indirect=True)


class Site:
    """`libtoy.so.1` links `libbase.so.2`, whose package is not named for it."""

    def __init__(self, repository, folder):
        self.repository, self.root, lib = repository, folder / "root", repository.LIB
        base = toys.library(folder / "libbase.so.2")
        self.files = {f"{lib}/libtoy.so.1": toys.library(folder / "libtoy.so.1", needs=[base])}
        repository.add("foundation", {f"{lib}/libbase.so.2": base})
        repository.add("toy-data", {"usr/share/toy/table": b"table"})
        self.package = repository.add("libtoy1", self.files, depends=["foundation", "toy-data"])
        repository.publish()
        repository.configure(self.root)
        self.host = replace(isolated_host(folder), root=self.root)

    @property
    def manager(self):
        (manager,) = find_package_managers(self.host)
        return manager

    def versions(self):
        return [
            record.version[:3]
            for record in self.manager.load_catalogue().find_packages_containing("libtoy.so.1")
        ]

    def download(self):
        manager = self.manager
        with manager.download_temporarily(
            manager.load_catalogue().find_packages_containing("libtoy.so.1")
        ) as (file,):
            return file.read_bytes()


@pytest.fixture
def site(request, tmp_path):
    with request.param(tmp_path / "repository") as repository:
        yield Site(repository, tmp_path)


@either
def test_a_soname_leads_to_its_package_and_to_what_that_links(site):
    before = sorted(site.root.rglob("*"))
    catalogue = site.manager.load_catalogue()

    (toy,) = catalogue.find_packages_containing("libtoy.so.1")
    assert (toy.name, toy.size) == ("libtoy1", site.package.stat().st_size)
    assert (toy.links, toy.companions) == (("libbase.so.2",), ("toy-data",))
    assert [record.name for record in catalogue.find_packages_containing("libbase.so.2")] == [
        "foundation"
    ]
    assert catalogue.find_sonames("libbase") == ["libbase.so.2"]
    assert (catalogue.find_packages_containing("libtoy.so.2"), catalogue.problems) == ([], ())
    assert site.repository.downloads() == []

    assert site.download() == site.package.read_bytes()
    assert sorted(site.root.rglob("*")) == before


@either
def test_a_newer_package_is_seen_at_once(site):
    assert site.versions() == ["1.0"]
    site.repository.add("libtoy1", site.files, version="1.1")
    site.repository.publish()
    assert site.versions() == ["1.1"]


@either
@pytest.mark.parametrize("signer", [None, STRANGER])
def test_an_index_that_is_not_signed_by_the_configured_key_is_left_out(site, signer):
    assert site.versions() == ["1.0"]
    site.repository.add("libtoy1", site.files, version="1.1")
    site.repository.publish(signer=signer)
    catalogue = site.manager.load_catalogue()
    assert catalogue.packages == {}
    assert "sign" in " ".join(catalogue.problems).lower()


@either
def test_a_package_with_a_wrong_hash_is_refused(site):
    content = site.package.read_bytes()
    site.package.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(PackageManagerFailed, match=r"(?i)hash sum mismatch|checksum"):
        site.download()


@either
def test_a_mirror_that_is_down_is_named(site):
    site.versions()
    for index in ("dists/toy/InRelease", "dists/toy/Release", "repodata/repomd.xml"):
        site.repository.server.fail(index, Status(503), forever=True)
    catalogue = site.manager.load_catalogue()
    assert catalogue.packages == {}
    assert "toy" in catalogue.problems[0]


@either
def test_a_stale_mirror_that_lacks_the_file_is_an_error(site):
    site.package.unlink()
    with pytest.raises(PackageManagerFailed, match="libtoy1"):
        site.download()


@apt
def test_an_expired_index_is_left_out(site):
    site.versions()
    site.repository.publish(valid_for=-60)
    catalogue = site.manager.load_catalogue()
    assert catalogue.packages == {}
    assert "expired" in catalogue.problems[0]


@apt
def test_one_broken_source_does_not_stop_the_rest(site):
    broken = f"deb {site.repository.server.url('gone')} toy main\n"
    (site.root / "etc/apt/sources.list").write_text(broken)
    assert "404" in site.manager.load_catalogue().problems[0]
    assert hashlib.sha256(site.download()).hexdigest() == (
        site.manager.load_catalogue().packages["libtoy1"].sha256
    )


@apt
def test_the_naming_rule_serves_where_there_is_no_contents_index(site):
    site.repository.publish(contents_in=None)
    catalogue = site.manager.load_catalogue()
    assert [record.name for record in catalogue.find_packages_containing("libtoy.so.1")] == [
        "libtoy1"
    ]
    assert catalogue.find_sonames("libtoy") == ["libtoy.so.1"]
    assert catalogue.find_packages_containing("libbase.so.2") == []


@apt
def test_a_contents_index_that_is_listed_and_not_served(site):
    (site.repository.served / "dists/toy/main/Contents-amd64.gz").unlink()
    assert site.versions() == ["1.0"]


@apt
def test_a_stale_contents_index_is_not_believed_and_is_asked_for_again(site):
    site.repository.server.fail("dists/toy/main/Contents-amd64.gz", Body(b"older"))
    catalogue = site.manager.load_catalogue()
    assert catalogue.find_packages_containing("libbase.so.2") == []
    assert "Contents-amd64.gz" in catalogue.file_list_problem
    assert catalogue.find_packages_containing("libtoy.so.1")
    assert site.manager.load_catalogue().find_packages_containing("libbase.so.2")


@apt
def test_a_whole_contents_index_that_was_cut_short_is_fetched_again(site):
    manager = site.manager
    manager.load_catalogue()
    manager.find_file_owners(["/usr/share/toy"])
    (file,) = site.host.cache_directory.rglob("files-*.gz")
    file.write_bytes(file.read_bytes()[:20])
    assert manager.find_file_owners(["/usr/share/toy"]) == {"/usr/share/toy": ["toy-data"]}


@apt
@pytest.mark.parametrize("layout", ["ubuntu", "flat"])
def test_other_layouts_of_a_repository(site, layout):
    """Ubuntu has one Contents index for all components. NVIDIA's has no components."""
    repository = site.repository
    repository.publish(folder="" if layout == "flat" else "main/binary-amd64", contents_in="")
    if layout == "flat":
        shutil.copytree(repository.served / "dists/toy", repository.served, dirs_exist_ok=True)
        sources = site.root / "etc/apt/sources.list.d/toy.list"
        sources.write_text(sources.read_text().replace("toy main", "/"))
    assert [
        record.name
        for record in site.manager.load_catalogue().find_packages_containing("libbase.so.2")
    ] == ["foundation"]
    assert site.download() == site.package.read_bytes()


@apt
def test_pins_and_credentials_are_the_machines(site):
    site.repository.add("libtoy1", site.files, version="1.1")
    site.repository.publish()
    assert site.versions() == ["1.1"]
    etc, address = site.root / "etc/apt", site.repository.server.url().rstrip("/")
    (etc / "preferences").write_text("Package: libtoy1\nPin: version 1.0\nPin-Priority: 900\n")
    (etc / "auth.conf").write_text(f"machine {address} login user password secret\n")
    assert site.download() == site.package.read_bytes()
    assert site.repository.server.requests[-1].headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="


@apt
def test_the_machines_hooks_do_not_run(site, tmp_path):
    hook = f'APT::Update::Pre-Invoke {{ "touch {tmp_path}/ran"; }};\n'
    (site.root / "etc/apt/apt.conf").write_text(hook)
    assert site.versions() == ["1.0"]
    assert not (tmp_path / "ran").exists()


@rpm
@pytest.mark.parametrize("signer", [None, STRANGER])
def test_an_rpm_that_is_not_signed_by_the_configured_key_is_refused(site, signer):
    site.repository.add("libtoy1", site.files, version="1.1", signer=signer)
    site.repository.publish()
    with pytest.raises(PackageManagerFailed, match="is not signed by a key that `toy` names"):
        site.download()


@rpm
@pytest.mark.slow
def test_priority_beats_version_and_a_private_copy_comes_last(site, tmp_path):
    (toy,) = site.files.values()
    site.repository.add("libtoy1", site.files, version="2.0")
    site.repository.publish()
    with RpmRepository(tmp_path / "local") as local:
        local.add("libtoy1", site.files, version="1.5")
        local.add("suite", {"opt/libtoy.so.1": toy}, version="3.0")
        local.publish()
        lines = ["[local-$basearch]", f"baseurl={local.server.url()}", "priority=1"]
        (site.root / "etc/yum.repos.d/local.repo").write_text("\n".join(lines))
        assert site.versions() == ["1.5", "3.0"]


@rpm
def test_a_repository_in_a_folder_with_an_excluded_version(site):
    site.repository.add("libtoy1", site.files, version="1.1")
    site.repository.publish()
    file = site.root / "etc/yum.repos.d/toy.repo"
    text = file.read_text().replace(site.repository.server.url(), site.repository.served.as_uri())
    file.write_text(text + "excludepkgs=libtoy1-1.1*\n")
    assert site.download() == site.package.read_bytes()


@either
@pytest.mark.parametrize("compression", ["xz", "zstd"])
def test_a_package_is_unpacked_without_its_scripts_or_links_that_leave_it(
    site, tmp_path, compression
):
    repository, lib = site.repository, site.repository.LIB
    (real,) = site.files.values()
    files = {
        f"{lib}/libtoy.so.1.2": real,
        f"{lib}/libtoy.so.1": f"/{lib}/libtoy.so.1.2",
        f"{lib}/libtoy.so.2": "/etc/passwd",
        f"{lib}/libtoy.so.3": "../" * 12 + "etc/passwd",
    }
    file = repository.add("odd", files, compression=compression)
    store, package = Store(tmp_path / "store"), Package(file.suffix[1:], "odd", "1.0")

    (entry,) = store.unpack(file, package, {"odd": ["lib*.so*"]}, "linux", NULL_PROGRESS)

    kept = {path.name: path for path in (entry.directory / lib).iterdir()}
    assert sorted(kept) == ["libtoy.so.1", "libtoy.so.1.2"]
    assert kept["libtoy.so.1"].resolve() == kept["libtoy.so.1.2"]
    assert kept["libtoy.so.1"].read_bytes() == real.read_bytes()
    assert not (repository.folder / "script-ran").exists()

    for end in (100, file.stat().st_size - 200):
        (cut := tmp_path / f"cut{file.suffix}").write_bytes(file.read_bytes()[:end])
        with pytest.raises(InputError, match="cannot unpack"):
            store.unpack(cut, package, {"odd": ["lib*.so*"]}, "linux", NULL_PROGRESS)
