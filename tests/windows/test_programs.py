"""Helper programs on Windows, from a conda channel."""

import pytest

from tests.support import wine
from tests.support.toy_packages import write
from tests.support.windows_world import findings

pytestmark = pytest.mark.wine

# It prints a file that it finds from its own folder, a variable, and its arguments.
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>
int main(int count, char **words) {
    char path[4096], data[99] = "none";
    GetModuleFileNameA(NULL, path, sizeof path);
    strcpy(strrchr(path, '\\'), "\\..\\share\\sketch\\data");
    FILE *file = fopen(path, "r");
    if (file) fgets(data, sizeof data, file);
    printf("%s|%s", data, getenv("SKETCH_HOME") ? strrchr(getenv("SKETCH_HOME"), '\\') : "none");
    for (int index = 1; index < count; index++) printf("|%s", words[index]);
    return 3;
}
"""
PACKAGE = """
import os, shutil, subprocess
NAME = "hcteks"[::-1]

def run(*words):
    done = subprocess.run([NAME, *words], stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout

def look():
    assert shutil.which(NAME), NAME + " is not installed"

def shell():
    assert os.system(NAME) == 3
"""
RUN = "import json, user; print(json.dumps(user.run('a b', '\"%PATH%\" & c\\\\')))"


def sketch():
    return wine.compiled("sketch.exe", PROGRAM)


@pytest.fixture
def user(pc, server):
    write(pc.venv("an env é").site, {"user/__init__.py": PACKAGE})
    members = {
        "Library/bin/sketch.exe": sketch().read_bytes(),
        "Library/share/sketch/data": b"ours",
        "etc/conda/activate.d/sketch.bat": b'@set "SKETCH_HOME=%CONDA_PREFIX%\\Library\\share"\r\n',
    }
    server.add_conda("sketch", "1", members, subdir="win-64")
    return pc


def test_a_program_gets_its_arguments_variables_and_data(user):
    user.report("fix", "--yes", "--need", "user:bin/sketch")

    assert user.ask(RUN) == [3, 'ours|\\share|a b|"%PATH%" & c\\']
    assert user.ask(RUN, {"SKETCH_HOME": "C:\\mine"})[1].startswith("ours|\\mine|")
    assert user.ask(RUN, path=[sketch().parent])[1].startswith("none|none|")  # The machine's own.

    user.report("undo")
    assert user.cli("store", "prune", "--yes").returncode == 0
    assert not list(user.data.rglob("sketch.exe"))


@pytest.mark.parametrize("route", ["run", "look", "shell"])
def test_a_watched_run_shows_the_program(user, route):
    write(user.home, {"job.py": f"import user; user.{route}()"})

    done = user.cli("fix", user.env, "--yes", "--", "python", "job.py")

    assert done.returncode == 0, done.stdout + done.stderr
    assert user.run(user.python, "job.py").returncode == 0


def test_one_that_no_channel_has_is_an_error(user):
    report = user.report("fix", "--yes", "--need", "user:bin/absent", status=1)
    assert "starts the program `absent`" in findings(report, "error")["missing-program"]
