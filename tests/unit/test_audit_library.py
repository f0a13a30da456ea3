"""The audit library's builds, and where the one in use comes from."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from libshim.needs import audit
from tests.support import toys
from tests.support.accounts import PROJECT
from tests.support.hosts import isolated_host
from tests.support.watched import HEAD
from tests.support.watching import watched

PACKAGE = Path(audit.__file__).parent


def library_for(host, folder, **variables):
    log = folder / "log"
    log.touch()
    return audit.audit_variables(host, variables, log).get("LD_AUDIT")


def builds_in(folder):
    files = [*folder.rglob("*.elf"), *folder.rglob("*.pe")]
    return {file.name: file.read_bytes() for file in files}


@pytest.mark.slow
def test_the_committed_files_are_what_the_source_builds(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/build-libraries", tmp_path], check=True)
    assert len(builds_in(tmp_path)) == 7
    committed = builds_in(PROJECT / "libshim")
    assert builds_in(tmp_path) == committed, "run `scripts/dev scripts/build-libraries`"


def test_a_damaged_copy_is_replaced(tmp_path):
    host = isolated_host(tmp_path)
    library = library_for(host, tmp_path)
    assert library.startswith(str(host.data_directory))
    for copy in host.data_directory.rglob("*.elf"):
        copy.write_bytes(b"")
    assert library_for(host, tmp_path) == library


@pytest.mark.parametrize("name", ["a:b", "$LIB", "file/data"])
def test_the_installed_file_serves_where_the_home_cannot(tmp_path, name):
    (tmp_path / "file").touch()
    host = replace(isolated_host(tmp_path), data_directory=tmp_path / name)
    assert Path(library_for(host, tmp_path)).parent == PACKAGE


@pytest.mark.parametrize(("version", "is_audited"), [("2.34", False), ("2.35", True)])
def test_aarch64_needs_a_recent_glibc(tmp_path, monkeypatch, version, is_audited):
    monkeypatch.setattr("os.confstr", lambda name: f"glibc {version}")
    monkeypatch.setattr(audit, "_passes_probe", lambda *arguments: True)
    host = replace(isolated_host(tmp_path), machine="aarch64")
    assert bool(library_for(host, tmp_path)) == is_audited


def test_a_command_that_auditing_would_stop_is_watched_without_it(world):
    source = '__thread char a[1 << 16] __attribute__((tls_model("initial-exec")));'
    source += "char *first(void) { return a; }"
    preloaded = toys.library(world.home / "liblarge.so", source=source)
    command = [world.python, "-c", HEAD + "ctypes.util.find_library('absent')"]
    assert watched(world, *command).sees_all_loads

    world.variables = {"LD_PRELOAD": str(preloaded)}
    run = watched(world, *command)

    assert (run.status, run.errors, run.sees_all_loads) == (0, "", False)
    assert [miss.name for miss in run.misses] == ["libabsent.so"]
