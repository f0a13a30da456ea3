"""Programs that name a loader of their own. What that loader really does is the oracle."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import drivers, toys
from tests.support.own_loader import LOADER, copy_glibc
from tests.support.world import codes

SYSTEM_ZLIB = Path("/usr/lib/x86_64-linux-gnu/libz.so.1")
USES_ZLIB = "char *zlibVersion(void); int main() { return zlibVersion()[0] != '1'; }"


@pytest.fixture
def loader():
    """A loader whose only default folder is the one that it is in."""
    folder = Path(f"/tmp/{secrets.token_hex(6)}/lib")
    yield copy_glibc("/", folder, seen_as=folder)
    shutil.rmtree(folder.parent)


def zlib_program(path, loader, *flags):
    return toys.compile_c(path, USES_ZLIB, SYSTEM_ZLIB, f"-Wl,--dynamic-linker={loader}", *flags)


def test_the_machines_library_is_not_taken_for_found_and_a_fix_links_it(world, loader):
    app = zlib_program(world.home / "app", loader)
    assert "libz.so.1: cannot open" in world.run(app).stderr

    (finding,) = world.check(target=str(app)).findings

    assert (finding.code, finding.names) == ("lib-not-on-path", ("libz.so.1",))
    assert f"a loader of its own, `{loader}`" in finding.message
    assert world.fix(target=str(app)).ok


def test_a_library_in_the_loaders_default_folder_is_found(world, loader):
    library = toys.library(loader.parent / "libanswer.so.1", source="int answer() { return 42; }")
    source = "int answer(); int main() { return answer(); }"
    app = toys.compile_c(world.home / "app", source, library, f"-Wl,--dynamic-linker={loader}")

    assert world.run(app).returncode == 42
    assert codes(world.check(target=str(app))) == []


@pytest.mark.slow
def test_the_places_tried_are_those_that_the_loader_tries(world, loader):
    app = zlib_program(world.home / "app", loader, "-Wl,-rpath,$ORIGIN/own")
    log = world.run(app, LD_DEBUG="libs").stderr
    tried = re.findall(r"trying file=(\S+/libz\.so\.1)", log)
    for_any_processor = [
        path for path in tried if not re.search(r"/(glibc-hw|tls|x86_64|has|avx|xeon)", path)
    ]

    shown = world.cli("why", "libz.so.1", app, "--json").stdout

    places = re.findall(r'"(/[^"]+/libz\.so\.1)"', json.dumps(json.loads(shown)))
    assert len(for_any_processor) == 5
    assert places[:5] == for_any_processor


@pytest.mark.slow
def test_each_program_in_a_folder_is_judged_by_its_own_loader(world, loader):
    folder = world.home / "suite"
    library = toys.library(loader.parent / "libown.so.1")
    flags = ["-Wl,--no-as-needed", library]
    plain = toys.compile_c(folder / "plain", "int main() {}", *flags)
    own = zlib_program(folder / "own", loader, *flags)
    assert "libown.so.1" in world.run(plain).stderr
    assert "libz.so.1" in world.run(own).stderr

    findings = world.check(target=str(folder)).findings

    assert sorted(name for each in findings for name in each.names) == ["libown.so.1", "libz.so.1"]
    assert world.fix(target=str(folder)).ok
    assert world.cli("run", "--target", folder, "--", own).returncode == 0
    assert world.cli("run", "--target", folder, "--", plain).returncode == 0


def test_a_loader_that_is_absent_is_named(world):
    absent = world.home / "nix/lib" / LOADER
    app = zlib_program(world.home / "app", absent)
    with pytest.raises(FileNotFoundError):
        subprocess.run(app, check=False)

    for report in (world.check(target=str(app)), world.fix(target=str(app))):
        (finding,) = report.findings
        assert (finding.severity, finding.names) == ("error", (str(absent),))
        assert "patchelf --set-interpreter" in finding.hint


@pytest.mark.slow
def test_what_a_program_names_as_its_loader_is_never_run(world):
    mark = world.home / "ran"
    source = f"""
        void _start() {{
            __asm__ volatile("syscall" : : "a"(85), "D"("{mark}"), "S"(0644));
            __asm__ volatile("syscall" : : "a"(60), "D"(0));
        }}
    """  # `creat`, then `exit`.
    loader = toys.compile_c(world.home / LOADER, source, "-static-pie", "-nostdlib")
    app = zlib_program(world.home / "app", loader)

    world.check(target=str(app))
    world.fix(target=str(app))

    assert not mark.exists()
    world.run(app)
    assert mark.exists()


@pytest.mark.slow
def test_a_driver_that_only_the_machines_loader_finds_is_named(world, loader):
    own = Path(drivers.node(world.directory, "580.65.06")["LD_LIBRARY_PATH"])
    shutil.rmtree(world.root / "usr")
    (world.root / "usr").mkdir()
    (world.root / "usr/lib64").symlink_to(own)
    flags = ("-Wl,--no-as-needed", toys.library(loader.parent / "libcudart.so.12"))
    app = toys.compile_c(world.home / "app", "int main() {}", *flags, f"-Wl,-I{loader}")

    (finding,) = world.check(target=str(app)).findings
    assert finding.code == "driver-not-visible"
    assert "own loader does not look" in finding.message

    (loader.parent / "libcuda.so.1").symlink_to(own / "libcuda.so.1")
    assert world.check(target=str(app)).findings == ()
