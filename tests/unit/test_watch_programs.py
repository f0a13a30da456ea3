"""The helper programs that a watched command is seen to lack."""

import pytest

from libshim.model.need import helper_program_need
from libshim.model.progress import NULL_PROGRESS
from libshim.needs.blame import split_misses_by_blame
from libshim.needs.command_lines import list_sought_programs
from libshim.needs.observed import MissedLibrary
from libshim.repair.asking import ask_packages
from libshim.repair.target_state import read_target_state
from tests.support.toy_packages import write
from tests.support.watching import watched

PACKAGE = """
import asyncio, os, shutil, subprocess, sys
def run(code):
    try:
        exec(compile(code, __file__, "exec"), globals())
    except OSError:
        pass
def folders(): return os.environ["PATH"].split(os.pathsep)
"""
# By the name of the program that each looks for.
SEARCHES = {
    "by-list": "subprocess.run(['by-list', '-v'])",
    "by-executable": "subprocess.run(['other'], executable='by-executable')",
    "by-shell": "subprocess.run('cd /; A=1 by-shell 2>&1 | cat', shell=True)",
    "by-system": "os.system('true && by-system')",
    "by-popen": "os.popen('by-popen').read()",
    "by-exec": "os.execvp('by-exec', ['by-exec'])",
    "by-spawn": "os.spawnlp(os.P_WAIT, 'by-spawn', 'by-spawn')",
    "by-posix": "os.posix_spawnp('by-posix', ['by-posix'], os.environ)",
    "by-asyncio": "asyncio.run(asyncio.create_subprocess_exec('by-asyncio'))",
    "by-which": "shutil.which('by-which')",
    "by-child": "subprocess.run(['which', 'by-child'])",
    "by-command": "os.system('command -v by-command')",
    "by-hand": "[os.path.isfile(os.path.join(each, 'by-hand')) for each in folders()]",
}
NO_SEARCHES = [
    "subprocess.run(['cat', '/dev/null']); shutil.which('sh')",
    "subprocess.run(['./relative'])",
    "subprocess.run(['/absent/absolute'])",
    "shutil.which('nvidia-smi'); shutil.which('ptxas')",
    "shutil.which('elsewhere', path='/opt:/srv')",
    "os.path.exists('/usr/bin/fixed'); os.path.exists('/bin/fixed')",
    "os.environ['TERM'] = 'xterm'; import webbrowser; webbrowser.register_standard_browsers()",
    "assert subprocess.run(iter(['true'])).returncode == 0",
]
TRACEBACK = """Traceback (most recent call last):
  File "job.py", line 1, in <module>
  File "/env/lib/python3.11/site-packages/pkg/run.py", line 9, in convert
"""


def program(owner, name):
    return MissedLibrary(owner, name, is_program=True)


@pytest.mark.slow
def test_each_way_to_look_for_a_program_is_seen_and_nothing_else(world):
    write(world.site, {"pkg/__init__.py": PACKAGE})
    lines = [f"pkg.run({code!r})\n" for code in (*SEARCHES.values(), *NO_SEARCHES)]
    job = "import pkg, shutil\n" + "".join(lines) + "shutil.which('own')"
    write(world.home, {"job.py": job})

    run = watched(world, world.python, world.home / "job.py")

    assert run.status == 0, run.errors
    assert run.misses == [*(program("pkg", name) for name in SEARCHES), program("job.py", "own")]
    assert run.misses[0].as_need() == helper_program_need("by-list", "pkg", "observed")


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        ["sh", "-c", "toyocr"],
        ["bash", "-c", "toyocr"],
        ["env", "toyocr"],
        ["python", "-I", "-c", "import subprocess; subprocess.run('toyocr')"],
    ],
)
def test_the_output_shows_a_program_that_no_log_does(world, words):
    assert watched(world, *words).blamed == [program("__main__", "toyocr")]


@pytest.mark.slow
def test_a_file_that_cannot_be_opened_is_no_program(world):
    assert not watched(world, world.python, "-c", "open('toyocr')").misses


@pytest.mark.slow
@pytest.mark.parametrize("fails", [True, False])
def test_an_import_gives_a_helper_only_if_it_fails_for_it(world, fails):
    source = "import shutil\nshutil.which('probe')\n"
    source += f"if not shutil.which('toyocr') and {fails}: raise OSError('toyocr is not installed')"
    write(world.site, {"pkg/__init__.py": source})

    state = ask_packages(read_target_state(world.request(module="pkg")), NULL_PROGRESS)

    assert list(state.scan.needs) == [helper_program_need("toyocr", "pkg", "observed")] * fails


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("a -x | b > out 2>&1 && c", ["a", "b", "c"]),
        ("echo 'a; b' $(c) `d`", ["c", "d"]),
        ("if ! type a; then exit 1; fi\nb", ["a", "b"]),
        ("env A=1 timeout 9 /bin/sh -ec 'exec a'", ["a"]),
        ("a <<END\nb\nEND", ["a"]),
        ("a 'unclosed", ["a"]),
    ],
)
def test_a_command_line_names_its_programs(line, names):
    assert list_sought_programs(line) == names


@pytest.mark.parametrize(
    ("error", "names", "blamed"),
    [
        ("FileNotFoundError: No such file or directory: 'dot'", ["file", "dot"], ["dot"]),
        ("pkg.PandocMissing", ["git", "pandoc"], ["pandoc"]),
        ("OSError: You must install Graphviz", ["dot"], ["dot"]),
        ("OSError: Cannot find working tool", ["unrar", "unar"], []),
        ("ValueError: could not convert string to float", ["convert"], []),
        ("FileNotFoundError: No such file or directory: 'graph.dot'", ["dot"], []),
        ("ModuleNotFoundError: No module named 'git'", ["git"], []),
    ],
)
def test_an_error_blames_the_program_that_it_is_about(error, names, blamed):
    misses = [program("pkg", name) for name in names]
    found, _ = split_misses_by_blame(misses, "", TRACEBACK + error)
    assert [miss.name for miss in found] == blamed


def test_the_programs_of_the_package_that_failed_are_the_likeliest_guesses():
    library = MissedLibrary("other", "libx.so")
    first, second, probe = program("pkg", "a1"), program("pkg", "a2"), program("other", "b")

    _, guesses = split_misses_by_blame([library, first, second, probe], "", TRACEBACK + "KeyError")

    assert guesses == [first, second, library, probe]


def test_a_program_that_was_tried_in_place_of_a_blamed_one_is_blamed_after_it():
    misses = [program("pkg", name) for name in ("chromium", "chrome", "msedge")]
    blamed, _ = split_misses_by_blame(misses, "", TRACEBACK + "Error: Chrome must be installed")
    assert [miss.name for miss in blamed] == ["chrome", "chromium"]
