"""The unit tests that need no compiler, shell or ELF loader, under Windows' CPython."""

import re
import shutil

import pytest

from tests.support import wine

NEUTRAL = ["explain", "explain_pasted", "indexes_choice", "pe", "windows_model", "windows_target"]


def test_the_platform_neutral_tests_pass(pc):
    # Away from the checkout, so that it is the installed package that they import.
    shutil.copytree(wine.CHECKOUT / "tests", pc.home / "tests")
    files = [f"tests/unit/test_{name}.py" for name in NEUTRAL]
    options = ["-q", "--tb=short", "--rootdir=.", "--basetemp=temp"]
    done = pc.run(pc.tool, "-m", "pytest", *options, *files, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 200


@pytest.mark.wine
def test_wine_starts_however_large_its_heap_is():
    program = wine.compiled("nothing.exe", "int main() { return 0; }")
    starts = [wine.run(program, variables={"MALLOC_TOP_PAD_": 32 << 20}) for _ in range(200)]
    assert {done.returncode for done in starts} == {0}
