"""The command after `--` gets the input and signals, and writes the bytes, that it would alone."""

import gzip
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

from tests.support import toys
from tests.support.watched import ROUTES, Session, links
from tests.support.world import put, snapshot
from tests.unit.test_any_binary import program

WORK = "import pkg; pkg.work()\n"
COUNT = "open('done', 'a').write('x')\n"
SAVES_WHEN_STOPPED = """
import signal, time
def save(number, frame):
    with open("checkpoint", "w") as file:
        time.sleep(1)
        file.write("saved")
    sys.exit({status})
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, save)
open("ready", "w").close()
time.sleep(50)
"""
# A terminal signals the whole group, and `kill` or a scheduler may signal libshim alone.
STOPS = [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGHUP)]


@pytest.fixture
def session(world):
    return Session(world)


def fix_words(session, *flags):
    words = [sys.executable, "-m", "libshim", "fix", session.world.env, "--offline", *flags]
    return [*map(str, words), "--search", str(session.libraries), "--", *session.command]


def in_shell(session, line):
    """Runs a line of bash in which `FIX` stands for the fix of the session's command."""
    line = line.replace("FIX", shlex.join(fix_words(session)))
    return session.world.run("bash", "-o", "pipefail", "-c", line)


def stopped(session, send, number):
    """Starts a fix, signals it once a file `ready` appears, and returns its status and errors."""
    home = session.world.home
    variables = {"PATH": "/usr/bin:/bin", "LIBSHIM_DISTRIBUTION": "off", **session.world.variables}
    with subprocess.Popen(
        ["env", "--default-signal", *fix_words(session)],
        env=variables,
        cwd=home,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not (home / "ready").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        send(process.pid, number)
        _, errors = process.communicate(timeout=30)
    return process.returncode, errors


@pytest.mark.parametrize(("send", "number"), STOPS)
def test_a_command_that_is_stopped_saves_its_work_and_is_not_started_again(session, send, number):
    session.given(script=COUNT + "probe('answer')" + SAVES_WHEN_STOPPED.format(status=1))
    world = session.world
    before = snapshot(world.env)

    status, errors = stopped(session, send, number)

    assert (status, f"was stopped by {number.name}." in errors) == (128 + number, True)
    assert (world.home / "checkpoint").read_text() == "saved"
    assert ((world.home / "done").read_text(), snapshot(world.env)) == ("x", before)


@pytest.mark.parametrize("own_status", [0, 1])
@pytest.mark.parametrize(("send", "number"), STOPS)
def test_a_server_keeps_its_fix_when_it_is_stopped(session, send, number, own_status):
    session.given(ROUTES["ctypes"], WORK + SAVES_WHEN_STOPPED.format(status=own_status))
    world = session.world

    status, _ = stopped(session, send, number)

    assert status == (128 + number if own_status else 0)
    assert (world.home / "checkpoint").read_text() == "saved"
    assert world.run(world.python, "-c", WORK).returncode == 0
    assert list((world.env / ".libshim").glob("trial*")) == []


def test_a_termination_between_runs_leaves_no_trial(session, world):
    """The library waits in its load test, when the generation has been written."""
    source = "int creat(const char *, int), sleep(int); "
    source += "__attribute__((constructor)) static void hang() "
    source += f'{{ creat("{world.home}/ready", 0600); sleep(20); }}'
    toys.library(session.libraries / "libanswer.so.1", source=source)
    session.given(ROUTES["ctypes"])
    before = snapshot(world.env)

    status, errors = stopped(session, os.kill, signal.SIGTERM)

    assert "error: interrupted" in errors
    assert (status, snapshot(world.env)) == (143, before)


@pytest.mark.parametrize("line", ["FIX < in.txt > out.txt", "cat in.txt | FIX > out.txt"])
def test_each_run_gets_the_whole_input_and_the_output_is_the_commands_alone(session, world, line):
    script = f"text = sys.stdin.read()\n{WORK}print(text.upper(), end='')"
    session.given(ROUTES["ctypes"], script)
    (world.home / "in.txt").write_text("row\n" * 100_000)

    done = in_shell(session, line)

    assert (done.returncode, "succeeded." in done.stderr) == (0, True), done.stderr
    is_right = (world.home / "out.txt").read_text() == "started\n" + "ROW\n" * 100_000
    assert is_right


@pytest.mark.parametrize("line", ["FIX | gzip > out.gz", "FIX >> out; gzip out"])
def test_output_that_cannot_be_emptied_is_that_of_one_run(session, world, line):
    session.given(ROUTES["ctypes"], WORK + "print('data')")
    done = in_shell(session, line)
    assert (done.returncode, "warning:" in done.stderr) == (0, False)
    assert gzip.decompress((world.home / "out.gz").read_bytes()) == b"started\ndata\n"


def test_output_that_differs_from_the_failed_runs_is_whole_and_named(session, world):
    session.given(ROUTES["ctypes"], "print(bool(probe('answer')), flush=True)\n" + WORK)
    done = in_shell(session, "FIX | cat")
    assert done.stdout == "started\nFalse\nstarted\nTrue\n"
    assert "warning: Standard output begins with what a failed run wrote" in done.stderr


def test_a_server_that_needs_no_fix_gets_one_verdict(session):
    session.given(script=SAVES_WHEN_STOPPED.format(status=0))
    status, errors = stopped(session, os.killpg, signal.SIGINT)
    assert (status, "succeeded." in errors, "error:" in errors) == (0, True, False)


def test_input_that_cannot_be_given_twice_gets_a_fix_and_no_second_run(session, world):
    session.given(ROUTES["ctypes"], f"{COUNT}open(sys.argv[1]).read()\n{WORK}")
    done = in_shell(session, "FIX <(echo row)")
    assert (done.returncode, "was not run again" in done.stderr) == (1, True)
    assert (world.home / "done").read_text() == "x"
    assert world.run(world.python, "-c", WORK).returncode == 0


@pytest.mark.parametrize("order", ["answer, extra", "extra, answer"])
def test_a_command_that_has_succeeded_is_never_run_again(session, world, order):
    put(session.libraries, "libextra.so.1")
    probes = f"found = {{stem: probe(stem) for stem in {order.split(', ')}}}\n"
    session.given(script=f"{probes}found['answer'] or sys.exit(1)\n{COUNT}")
    assert (in_shell(session, "FIX").returncode, (world.home / "done").read_text()) == (0, "x")


def test_a_rerun_inherits_no_descriptor_of_libshims(session, world):
    session.given(ROUTES["ctypes"], WORK + "print(os.listdir('/proc/self/fd'))")
    assert in_shell(session, "FIX").stdout == world.run(*session.command).stdout


def test_a_command_may_run_libshim_fix_itself(session, world):
    put(session.libraries, "libextra.so.1")
    inner = [sys.executable, "-m", "libshim", "fix", str(world.env), "--offline"]
    inner += ["--search", str(session.libraries), "--need", "pkg:libextra.so.1"]
    session.given(ROUTES["ctypes"], f"{WORK}subprocess.check_call({inner})")

    done = world.run(*fix_words(session, "--json"))

    assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, True), done.stderr
    both = WORK + "assert pkg.probe('extra')"
    assert world.run(world.python, "-c", both).returncode == 0


@pytest.mark.parametrize(
    "work",
    [
        "assert [subprocess.call(os.environ['HOME'] + n) for n in ('/app', '/second')] == [42] * 2",
        "assert all(subprocess.call(os.environ['HOME'] + n) == 42 for n in ('/app', '/second'))",
        "name = os.environ['HOME'] + '/a%d' % os.getpid(); os.link(name[: name.rindex('/')]"
        " + '/app', name); assert subprocess.call(name) == 42",
    ],
    ids=["together", "in turn", "a new name each time"],
)
def test_every_child_that_lacks_the_library_gets_it(session, world, work):
    program(world.home / "app")
    program(world.home / "second")
    report = session.given(work).fix()
    assert (links(report), session.works()) == ({"libanswer.so.1": ("pkg",)}, True)
