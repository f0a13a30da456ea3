"""What `LD_LIBRARY_PATH` does to programs that have nothing to do with the GPU."""

from dataclasses import replace
from pathlib import Path

import pytest

from libshim.diagnosis.pollution import pollution_findings
from libshim.model.platform import Platform
from tests.support import toys
from tests.support.hosts import isolated_host
from tests.support.resolving import loader_for

GENERAL = ["libacl.so.1", "libbz2.so.1", "libssl.so.3", "libtinfo.so.6", "libz.so.1"]
GPU = ["libcudart.so.12", "libcudnn.so.8", "libnppc.so.12", "libOpenCL.so.1", "libcuda.so.1"]


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return toys.library(tmp_path_factory.mktemp("toy") / "libtoy.so").read_bytes()


def fill(folder, names, content):
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def root(tmp_path, binary):
    fill(tmp_path / "usr/lib64", [*GENERAL, *GPU, "libssl.so"], binary)
    return tmp_path


def findings(root, *entries):
    host = isolated_host(root, LD_LIBRARY_PATH=":".join(map(str, entries)))
    host = replace(host, root=root)
    return pollution_findings(host, loader_for(host))


def test_a_conda_lib_folder_is_reported_once_with_its_worst_names(root, binary):
    conda = fill(root / "conda/lib", GENERAL + GPU, binary)
    (finding,) = findings(root, conda, f"{conda}/")
    assert (finding.code, finding.severity) == ("ld-path-pollution", "warning")
    assert f"`{conda}`" in finding.message
    assert "`libssl.so.3`, `libtinfo.so.6`, `libacl.so.1` and 2 more" in finding.message
    assert set(finding.names) == set(GENERAL)


def test_this_machines_own_cache_counts(tmp_path, binary):
    host = isolated_host(
        tmp_path, LD_LIBRARY_PATH=str(fill(tmp_path / "lib", ["libm.so.6"], binary))
    )
    loader = loader_for(host)
    paths = replace(loader.search.system_paths, default_directories=())
    search = replace(loader.search, system_paths=paths)
    (finding,) = pollution_findings(host, replace(loader, search=search))
    assert finding.names == ("libm.so.6",)


@pytest.mark.parametrize("names", [GPU, ["libssl.so.1.1", "libmine.so.1"], ["libssl.so"], []])
def test_a_folder_that_overrides_nothing_general_is_fine(root, binary, names):
    assert findings(root, fill(root / "mine", names, binary)) == []


def test_the_systems_own_files_are_fine_by_any_route(root):
    (root / "alias").symlink_to(root / "usr/lib64")
    links = fill(root / "links", [], b"")
    (links / "libz.so.1").symlink_to(root / "usr/lib64/libz.so.1")
    assert findings(root, root / "usr/lib64", root / "alias", links, Path("/absent")) == []


def test_libraries_for_another_processor_are_skipped_by_the_loader(root, binary):
    sparc = binary[:18] + (43).to_bytes(2, "little") + binary[20:]
    assert findings(root, fill(root / "cross", GENERAL, sparc)) == []


@pytest.mark.parametrize("value", ["/a:", ":/a", "/a::/b"])
def test_an_empty_entry_means_the_current_folder(root, value):
    (finding,) = findings(root, value)
    assert "empty entry" in finding.message


def test_an_empty_variable_has_no_entries(root):
    assert findings(root, "") == []


def test_windows_has_no_such_variable(tmp_path):
    host = isolated_host(tmp_path, LD_LIBRARY_PATH=":")
    loader = loader_for(host, Platform("windows", "x86_64"))
    assert pollution_findings(host, loader) == []
