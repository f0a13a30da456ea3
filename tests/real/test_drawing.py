"""Packages that draw, with Debian's real dispatchers and Mesa. NVIDIA's driver is a stand-in."""

import json

import pytest

from tests.field.jobs import load_batch
from tests.field.settings import SETTINGS
from tests.field.workspace import Case
from tests.support import toys
from tests.support.accounts import installed_libshim

JOBS = {job.name: job for batch in ("eighth", "whole", "listed") for job in load_batch(batch)}
# A dispatcher calls a driver's first function, and passes over one that declines.
NVIDIA = """
#include <unistd.h>
int __egl_Main(void) { return write(2, "asked NVIDIA\\n", 13) < 0; }
"""


@pytest.fixture
def make_case(workspace):
    setting = SETTINGS["bookworm-venv"]
    with workspace.case_folder(JOBS["moderngl"], setting) as folder:
        user = workspace.root(setting.release).user_in(folder)
        yield lambda name: Case(workspace, JOBS[name], setting, user)


def fix(case, *arguments, **variables):
    command = [installed_libshim(), "fix", "--yes", "--json", case.environment, *arguments]
    done = case.user.run(*command, **variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return [download["package"] for download in json.loads(done.stdout)["downloads"]]


def install_nvidia(case):
    """Return the variables of a container that is given the driver's libraries and no more."""
    folder = case.user.home / "nvidia"
    toys.library(folder / "libEGL_nvidia.so.0", source=NVIDIA, flags=["-lc"])
    toys.library(folder / "libGLX_nvidia.so.0")
    return {"LD_LIBRARY_PATH": folder}


def test_with_nvidias_driver_only_the_dispatcher_and_its_vendor_file_are_supplied(make_case):
    case = make_case("moderngl")
    on_gpu = install_nvidia(case)

    downloads = fix(case, **on_gpu)

    assert "libegl1" in downloads
    assert [name for name in downloads if "mesa" in name or "llvm" in name] == []
    assert "asked NVIDIA" in case.run_job(**on_gpu).stderr
    assert not list(case.environment.glob(".libshim/*/for/*/*nvidia*"))


def test_mesa_draws_and_comes_after_the_driver_of_the_next_machine(make_case):
    case = make_case("moderngl")

    fix(case)

    done = case.run_job()
    assert (done.returncode, done.stderr) == (0, "")
    on_gpu = install_nvidia(case)
    assert "asked NVIDIA" in case.run_job(**on_gpu).stderr
    shows = "import glcontext, os; print(os.environ['__EGL_VENDOR_LIBRARY_DIRS'])"
    shown = case.user.run(case.environment / "bin/python", "-c", shows, **on_gpu).stdout
    order = [folder.rpartition("/")[2] for folder in shown.strip().split(":")]
    assert order == ["libEGL_nvidia.so.0", "egl_vendor.d", "egl_vendor.d", "libEGL_mesa.so.0"]


@pytest.mark.parametrize(
    ("feature", "text"), [("cjk-fonts", "中文 にほん 한국"), ("indic-fonts", "हिन्दी தமிழ்")]
)
def test_fonts_for_other_scripts_can_be_added(make_case, feature, text):
    case = make_case("weasyprint")
    code = f"""
import logging, weasyprint
logging.basicConfig()
pdf = weasyprint.HTML(string='a {text}').write_pdf(uncompressed_pdf=True)
print(b'DejaVu' in pdf, b'WenQuanYi' in pdf or b'Lohit' in pdf)
"""
    python = case.environment / "bin/python"
    fix(case)
    assert case.user.run(python, "-c", code).stdout == "True False\n"

    fix(case, "--with", feature)

    assert case.user.run(python, "-c", code).stdout == "True True\n"
    assert fix(case) == []


def test_a_watched_run_that_finds_no_font_is_given_one(make_case):
    case = make_case("tesseract")  # It has Pillow.
    code = "from PIL import ImageFont; ImageFont.truetype('DejaVuSans.ttf', 9)"
    command = [case.environment / "bin/python", "-c", code]
    assert case.user.run(*command).returncode == 1

    assert "fonts-dejavu-core" in fix(case, "--", *command)

    assert case.user.run(*command).returncode == 0


@pytest.mark.parametrize(("name", "is_cured"), [("trixie-venv", True), ("bookworm-venv", False)])
def test_opencl_gets_mesas_driver_unless_that_is_one_that_computes_wrongly(
    workspace, name, is_cured
):
    setting = SETTINGS[name]
    with workspace.case_folder(JOBS["pyopencl"], setting) as folder:
        user = workspace.root(setting.release).user_in(folder)
        case = Case(workspace, JOBS["pyopencl"], setting, user)

        done = user.run(installed_libshim(), "fix", "--yes", case.environment)

        assert (case.run_job().returncode == 0) == is_cured
        assert ("known to give wrong results" in done.stdout + done.stderr) != is_cured
        if is_cured:  # A driver that the environment lists later must not be hidden.
            show = "import os, pyopencl; print(os.environ.get('OCL_ICD_VENDORS'))"
            listed = case.environment / "etc/OpenCL/vendors"
            listed.mkdir(parents=True)
            (listed / "own.icd").touch()
            assert user.run(case.environment / "bin/python", "-c", show).stdout == "None\n"
