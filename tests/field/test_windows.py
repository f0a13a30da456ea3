"""Real packages under Wine. What conda-forge's index lacks here comes from a local channel."""

import re
from pathlib import Path

import pytest

from tests.field.jobs import WINDOWS_BATCH, load_batch
from tests.field.settings import SETTINGS
from tests.field.windows import WindowsCase, cached_wheels, windows_libshim
from tests.support import wine
from tests.support.indexes import serve
from tests.support.toy_dlls import dll, returns
from tests.support.windows_world import findings

JOBS = {job.name: job for job in load_batch(WINDOWS_BATCH)}
# For each job: the makers' wheel, and the conda package and the file that its library becomes.
FROM_MAKERS_WHEELS = {
    "openslide": ("openslide-bin==4.0.0.8", "openslide", "libopenslide-1.dll"),
    "pyvips": ("pyvips-binary==8.16.1", "libvips", "libvips-42.dll"),
    "psycopg": ("psycopg-binary==3.2.9", "libpq", "libpq.dll"),
}
# Like the real one, it looks for its database from its own folder.
LIBMAGIC = r"""
#include <stdio.h>
#include <string.h>
#include <windows.h>
static char answer[99];
void *magic_open(int flags) { return answer; }
int magic_load(void *magic, const char *file) {
    char path[4096];
    GetModuleFileNameA(GetModuleHandleA("libmagic.dll"), path, sizeof path);
    strcpy(strrchr(path, '\\'), "\\..\\share\\misc\\magic.mgc");
    FILE *database = fopen(path, "r");
    return database && fgets(answer, sizeof answer, database) ? 0 : -1;
}
const char *magic_buffer(void *magic, const void *data, size_t size) { return answer; }
const char *magic_error(void *magic) { return "could not find any valid magic files!"; }
#define UNUSED(name) int magic_##name(void) { return 0; }
UNUSED(close) UNUSED(errno) UNUSED(file) UNUSED(descriptor) UNUSED(setflags) UNUSED(check)
UNUSED(compile) UNUSED(list)
"""


@pytest.fixture
def channel(tmp_path):
    with serve(tmp_path / "server") as server:
        server.add_conda("unrelated", "1", subdir="win-64")
        yield server


@pytest.fixture
def start(workspace, tmp_path):
    """Gives a function that sets up a job, and shows that it fails."""

    def start_case(name, channel=None, setting="windows-venv"):
        tool = windows_libshim(workspace.folder)
        case = WindowsCase(JOBS[name], SETTINGS[setting], tmp_path, tool)
        case.pc.variables |= channel.variables if channel else {}
        assert case.run_job().returncode != 0
        return case

    return start_case


def assert_fix_cures(case):
    report = case.pc.report("fix", "--yes")
    assert case.run_job().returncode == 0, case.log
    return report


def refusal(case):
    """Return the first error of a fix that fails."""
    report = case.pc.report("fix", "--yes", status=1)
    return next(finding for finding in report["findings"] if finding["severity"] == "error")


def test_a_name_that_begins_with_lib_is_one_of_the_alternatives(start):
    report = assert_fix_cures(start("pysodium"))
    assert [link["name"] for link in report["links"]] == ["libsodium.dll"]


def test_pyusb_takes_any_of_its_back_ends(start, channel, tmp_path):
    case = start("pyusb", channel)
    source = (case.pc.site / "usb/backend/libusb1.py").read_text()
    exports = dict.fromkeys(re.findall(r"lib\.(libusb_\w+)", source), returns(0))
    library = dll(tmp_path / "libusb-1.0.dll", exports=exports).read_bytes()
    channel.add_conda("libusb", "1.0", {"Library/bin/libusb-1.0.dll": library}, subdir="win-64")

    assert_fix_cures(case)


def test_a_library_finds_its_data_beside_it(start, channel):
    members = {
        "Library/bin/libmagic.dll": wine.compiled("libmagic.dll", LIBMAGIC, "-shared").read_bytes(),
        "Library/share/misc/magic.mgc": b"application/gzip",
    }
    channel.add_conda("libmagic", "5.46", members, subdir="win-64")

    assert_fix_cures(start("magic", channel))


@pytest.mark.parametrize("name", FROM_MAKERS_WHEELS)
def test_the_makers_wheel_is_named_until_a_channel_has_the_library(start, channel, name):
    wheel, package, library = FROM_MAKERS_WHEELS[name]
    case = start(name, channel)
    spec = wheel.partition("==")[0].replace("psycopg-binary", '"psycopg[binary]==3.2.9"')
    assert refusal(case)["hint"].endswith(f"python.exe {spec}`.")

    members = {}
    for file in cached_wheels(["--no-deps", wheel]).rglob("*.dll"):
        filename = library if file.name.startswith(Path(library).stem) else file.name
        members[f"Library/bin/{filename}"] = file.read_bytes()
    channel.add_conda(package, "1", members, subdir="win-64", channel="another")
    case.pc.variables["CONDA_CHANNELS"] = "another"
    assert_fix_cures(case)


def test_an_old_runtime_is_named_by_its_year_and_comes_from_a_channel(start, channel):
    case = start("pyzbar", channel)
    error = refusal(case)
    assert "Microsoft's Visual C++ 2013 runtime" in error["message"]
    assert "Visual C++ 2013 Redistributable (x64)" in error["hint"]

    runtime = next(Path("/usr/lib").glob("*/wine/x86_64-windows/msvcr120.dll")).read_bytes()
    members = {"Library/bin/msvcr120.dll": runtime}
    channel.add_conda("vs2013_runtime", "12.0", members, subdir="win-64", channel="another")
    case.pc.variables["CONDA_CHANNELS"] = "another"
    assert_fix_cures(case)


def test_cffi_is_not_said_to_lack_the_c_library(start):
    report = assert_fix_cures(start("cairocffi"))
    assert "c.dll" not in [need["name"] for need in report["needs"]]
    assert findings(report, "error") == {}
