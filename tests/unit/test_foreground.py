"""A watched command gets the input and signals, and writes the bytes, that it would unwatched."""

import fcntl
import io
import json
import os
import select
import signal
import socket
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2
from subprocess import DEVNULL, PIPE, STDOUT, Popen

import pytest

from libshim.host.foreground import ForegroundRunner, repeats

pytestmark = pytest.mark.timeout(60)

DRIVER = Path(__file__).parent.parent / "support/foreground_driver.py"
STOPPING = [SIGINT, SIGTERM, SIGHUP, SIGQUIT]
FORWARDED = [*STOPPING, SIGUSR1, SIGUSR2]
DATA = os.urandom(300_000)
SHORT_GRACE = "from libshim.host.foreground import forwarding; forwarding._GRACE_SECONDS = 0.01"
TAKE_TERMINAL = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"

# Prints each signal's number as it comes, and ends after SIGUSR2.
LISTENER = f"""
import os, signal
numbers = {list(map(int, FORWARDED))}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(os.getpid(), flush=True)
number = None
while number != signal.SIGUSR2:
    number = signal.sigwait(numbers)
    print(int(number), flush=True)
"""


def python(code):
    return [sys.executable, "-IS", "-c", code]


def sh(script, *arguments):
    return ["sh", "-c", script, "sh", *map(str, arguments)]


class Job(Popen):
    """The driver, in a session of its own."""

    def __init__(self, report, words, runs=1, setup="", **options):
        self.report = report
        super().__init__(
            [sys.executable, DRIVER, report, str(runs), *words],
            env={**os.environ, "SETUP": setup},
            cwd=report.parent,
            start_new_session=True,
            preexec_fn=reset_signals,
            **{"stdin": DEVNULL, "stdout": PIPE, **options},
        )

    def result(self):
        assert self.wait() == 0
        return json.loads(self.report.read_text())

    def read_number(self):
        return int(self.stdout.readline())

    def children(self):
        return list(
            map(int, Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split())
        )

    def wait_until_signals_are_taken(self):
        """Wait until none is pending for the driver, since those that are have no order."""
        while "ShdPnd:\t0000000000000000" not in Path(f"/proc/{self.pid}/status").read_text():
            os.sched_yield()

    def remaining_signals(self):
        """End the listener, and return the signals that it got before.

        Signals are forwarded in order, so any that is still to come arrives before this one.
        """
        self.wait_until_signals_are_taken()
        self.send_signal(SIGUSR2)
        *numbers, last = map(int, self.stdout.read().split())
        assert last == SIGUSR2
        return numbers


def reset_signals():
    """Undo what `nohup` or `&` did to the test run."""
    for number in FORWARDED:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(tmp_path):
    jobs = []

    def start(words, **options):
        job = Job(tmp_path / f"report{len(jobs)}.json", words, **options)
        jobs.append(job)
        return job

    yield start
    for job in jobs:
        with job:
            if job.poll() is None:
                os.killpg(job.pid, SIGKILL)


@pytest.fixture
def pipe():
    """Return a function that makes a pipe as two unbuffered files."""
    files = []

    def pipe(content=b""):
        reader, writer = os.pipe()
        os.write(writer, content)
        files.append(io.FileIO(reader, "r"))
        files.append(io.FileIO(writer, "w"))
        return files[-2:]

    yield pipe
    for file in files:
        file.close()


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.shown = b""
        self.options = {"setup": TAKE_TERMINAL}
        self.options |= dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)

    def expect(self, text):
        while text not in self.shown:
            assert select.select([self.master], [], [], 30)[0], self.shown
            self.shown += os.read(self.master, 65536)

    def type(self, keys):
        os.write(self.master, keys)

    def resize(self, rows, columns):
        size = rows.to_bytes(2, sys.byteorder) + columns.to_bytes(2, sys.byteorder)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, size + bytes(4))


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.master)
    os.close(terminal.slave)


def run_here(words):
    with ForegroundRunner(io.BytesIO(), io.BytesIO()) as foreground:
        return foreground.run(words, words[0], os.environ)


# Signals


def test_signals_to_libshim_alone_are_forwarded_once(start):
    job = start(python(LISTENER), setup=SHORT_GRACE)
    job.read_number()
    for number in [SIGUSR1, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGTERM]:
        job.send_signal(number)
        assert job.read_number() == number
    assert job.remaining_signals() == []
    assert job.result()["stop_signal"] in STOPPING


def test_signals_to_the_group_arrive_once(start):
    job = start(python(LISTENER), setup=SHORT_GRACE)
    job.read_number()
    for number in [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1]:
        os.killpg(job.pid, number)
        assert job.read_number() == number
    assert job.remaining_signals() == []
    assert job.result()["stop_signal"] in STOPPING


def test_a_signal_to_libshim_and_then_the_group_arrives_once(start):
    job = start(python(LISTENER))
    job.read_number()
    job.send_signal(SIGTERM)
    os.killpg(job.pid, SIGTERM)
    assert job.read_number() == SIGTERM
    assert job.remaining_signals() == []
    assert job.result()["stop_signal"] == SIGTERM


def test_a_signal_to_the_group_does_not_hide_a_later_one_to_libshim(start):
    job = start(python(LISTENER), setup=SHORT_GRACE)
    job.read_number()
    os.killpg(job.pid, SIGUSR1)
    assert job.read_number() == SIGUSR1
    job.wait_until_signals_are_taken()
    job.send_signal(SIGHUP)
    assert job.read_number() == SIGHUP
    job.send_signal(SIGUSR1)
    assert job.read_number() == SIGUSR1
    assert job.remaining_signals() == []


def test_a_search_of_command_lines_finds_the_witness_by_the_commands_words_only(start):
    job = start([*python(LISTENER), "job.py"], setup=SHORT_GRACE)
    command = job.read_number()
    (witness,) = set(job.children()) - {command}
    line = Path(f"/proc/{witness}/cmdline").read_bytes()
    words = Path(f"/proc/{command}/cmdline").read_bytes()
    assert line.endswith(words)
    assert b"/" not in line.removesuffix(words)


def test_the_witness_holds_none_of_the_users_streams(start, pipe):
    _, writer = pipe()
    job = start(python(LISTENER), stdin=PIPE, stderr=PIPE, pass_fds=[writer.fileno()])
    command = job.read_number()
    (witness,) = set(job.children()) - {command}
    streams = [job.stdin, job.stdout, job.stderr, writer]
    users = {os.readlink(f"/proc/self/fd/{stream.fileno()}") for stream in streams}
    for link in Path(f"/proc/{witness}/fd").iterdir():
        with suppress(FileNotFoundError):  # A module that it is importing.
            assert os.readlink(link) not in users


def test_a_command_that_leaves_the_group_still_gets_its_signals(start):
    job = start(python("import os; os.setpgid(0, 0)" + LISTENER), setup=SHORT_GRACE)
    job.read_number()
    os.killpg(job.pid, SIGINT)
    assert job.read_number() == SIGINT
    assert job.remaining_signals() == []


def test_signals_are_forwarded_without_a_witness(start):
    job = start(python(LISTENER), setup=SHORT_GRACE)
    command = job.read_number()
    (witness,) = set(job.children()) - {command}
    os.kill(witness, SIGKILL)
    job.send_signal(SIGUSR1)
    assert job.read_number() == SIGUSR1
    assert job.remaining_signals() == []
    assert job.result()["stop_signal"] is None


def test_ctrl_c_lets_the_handler_finish(start, terminal):
    code = """
import sys, time
try:
    print("ready", flush=True)
    while True:
        time.sleep(0.01)
except KeyboardInterrupt:
    print("saving", flush=True)
    print("saved", sys.stdin.readline())
"""
    job = start(python(code), **terminal.options)
    terminal.expect(b"ready")
    terminal.type(b"\x03")
    terminal.expect(b"saving")
    terminal.type(b"all\n")
    terminal.expect(b"saved all")
    assert job.result()["status"] == 0
    assert job.result()["stop_signal"] == SIGINT


def test_killing_libshim_kills_the_command_and_the_witness(start):
    job = start(python(LISTENER), setup=SHORT_GRACE)
    job.read_number()
    job.send_signal(SIGUSR1)
    assert job.read_number() == SIGUSR1
    children = list(map(os.pidfd_open, job.children()))
    assert len(children) == 2
    job.kill()
    for child in children:
        assert select.select([child], [], [], 30)[0]
        os.close(child)


def test_the_command_inherits_ignored_and_blocked_signals(start):
    setup = "import signal as s; s.signal(1, s.SIG_IGN); s.pthread_sigmask(s.SIG_SETMASK, [10])"
    job = start(["cat", "/proc/self/status"], setup=setup)
    fields = dict(line.split(":", 1) for line in job.stdout.read().decode().splitlines())
    standard_signals = (1 << 31) - 1
    assert int(fields["SigIgn"], 16) & standard_signals == 1 << (SIGHUP - 1)
    assert int(fields["SigBlk"], 16) == 1 << (SIGUSR1 - 1)


@pytest.mark.parametrize(
    ("script", "status", "stop_signal"),
    [
        ("kill -TERM $$", -SIGTERM, SIGTERM),
        ("exit 130", 130, SIGINT),
        ("kill -KILL $$", -SIGKILL, None),
        ("exit 2", 2, None),
    ],
)
def test_the_status_tells_a_stop_from_a_failure(script, status, stop_signal):
    ending = run_here(sh(script))
    assert ending.status == status
    assert ending.stop_signal == stop_signal


def process_state():
    return {
        "handlers": list(map(signal.getsignal, [*FORWARDED, signal.SIGWINCH])),
        "mask": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "wake-up descriptor": signal.set_wakeup_fd(-1),
        "descriptors": os.listdir("/proc/self/fd"),
        "children": Path("/proc/thread-self/children").read_text(),
    }


def test_nothing_is_left_behind_by_a_run_or_a_failure_to_start():
    before = process_state()
    run_here(["true"])
    with pytest.raises(FileNotFoundError):
        run_here(["/no/such/program"])
    with pytest.raises(ValueError, match="null"):
        run_here(["true", "\0"])
    assert process_state() == before


def test_it_runs_off_the_main_thread():
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(run_here, sh("echo out; echo error >&2")).result()
    assert ending.output == b"out\n"
    assert ending.errors == b"error\n"


# Input


def test_files_are_rewound_to_their_first_offset(start, tmp_path):
    path = tmp_path / "input"
    path.write_text("header\nbody\n")
    with path.open("rb", buffering=0) as first, path.open("rb") as second:
        first.seek(7)
        script = f"import os; os.write(1, os.read(0, 99) + os.read({second.fileno()}, 99))"
        job = start(python(script), runs=2, stdin=first, stderr=STDOUT, pass_fds=[second.fileno()])
    assert job.stdout.read() == b"body\nheader\nbody\n" * 2
    assert job.result()["obstacle"] is None


def test_a_rerun_gets_what_was_read_from_a_pipe_and_then_the_rest(start):
    script = "if [ -e ran ]; then cat; else touch ran; head -c 100001; fi"
    job = start(sh(script), runs=2, stdin=PIPE, stderr=STDOUT)
    assert job.communicate(DATA)[0] == DATA[:100_001] + DATA
    assert job.result()["obstacle"] is None


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_input_that_was_not_read_is_left_for_the_next_reader(start, pipe, kind):
    if kind == "pipe":
        reader, writer = pipe()
    else:
        reader, writer = (io.FileIO(end.detach(), "r+") for end in socket.socketpair())
    with reader, writer:
        writer.write(b"one\ntwo\n")
        job = start(sh("read line; echo $line"), runs=2, stdin=reader, stderr=STDOUT)
        assert job.stdout.read() == b"one\none\n"
        writer.close()
        assert reader.read() == b"two\n"


def test_a_command_that_enlarges_its_pipe_leaves_the_rest_too(start, pipe):
    reader, writer = pipe(DATA[:40_000])
    writer.close()
    code = """
import fcntl, os
for _ in range(9000):
    fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 16)
    os.read(0, 1)
"""
    assert start(python(code), stdin=reader).result()["status"] == 0
    assert reader.read() == DATA[9000:40_000]


def test_an_idle_pipe_allows_reruns_and_passes_late_input(start):
    script = "echo ready; if [ -e ran ]; then read line; echo $line; fi; touch ran"
    job = start(sh(script), runs=2, stdin=PIPE, stderr=STDOUT, bufsize=0)
    assert job.stdout.readline() + job.stdout.readline() == b"ready\nready\n"
    job.stdin.write(b"late\n")
    assert job.stdout.read() == b"late\n"
    assert job.result()["obstacle"] is None


@pytest.mark.parametrize(
    ("setup", "obstacle"),
    [
        ("from libshim.host.foreground import replay; replay.SPOOL_LIMIT = 9000", "more than"),
        ("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (9000, 9000))", "no room"),
    ],
)
def test_input_that_cannot_be_kept_still_reaches_the_command(start, setup, obstacle):
    job = start(sh("cksum"), setup=setup, stdin=PIPE)
    assert int(job.communicate(DATA)[0].split()[1]) == len(DATA)
    assert obstacle in job.result()["obstacle"]


def test_a_closed_input_stays_closed(start):
    setup = "import os; os.close(0); os.pipe()"
    job = start(sh("test -e /dev/fd/0"), runs=2, setup=setup)
    assert job.result()["status"] == 1


@pytest.mark.parametrize(
    ("script", "content", "is_obstacle"),
    [
        (": /dev/fd/{}", b"data\n", True),
        (": /dev/fd/{}0", b"data\n", False),
        ("cd /dev/fd; read line < {}", b"one\ntwo\n", True),
        (":", b"", False),
    ],
)
def test_another_pipe_is_an_obstacle_if_named_or_read(start, pipe, script, content, is_obstacle):
    reader, _ = pipe(content)
    job = start(sh(script.format(reader.fileno())), pass_fds=[reader.fileno()])
    assert job.result()["status"] == 0
    assert bool(job.result()["obstacle"]) == is_obstacle


def test_a_jobserver_is_passed_on_and_is_no_obstacle(start, pipe):
    reader, writer = pipe(b"++")
    code = f"import os; os.write({writer.fileno()}, os.read({reader.fileno()}, 2)[:1])"
    job = start(python(code), pass_fds=[reader.fileno(), writer.fileno()])
    assert job.result()["obstacle"] is None
    assert reader.read(2) == b"+"


# Output

TWO_RUNS = sh("if [ -e ran ]; then echo new; else touch ran; echo old and longer; fi")


@pytest.mark.parametrize(
    ("mode", "before", "stderr", "after", "is_stale"),
    [
        ("w", "", None, "new\n", False),
        ("a", "", None, "old and longer\nnew\n", True),
        ("w", "head\n", None, "head\nold and longer\nnew\n", True),
        ("w", "", STDOUT, "old and longer\nnew\n", False),
    ],
)
def test_only_a_fresh_file_is_truncated(start, tmp_path, mode, before, stderr, after, is_stale):
    path = tmp_path / "output"
    with path.open(mode) as file:
        print(before, end="", file=file, flush=True)
        result = start(TWO_RUNS, runs=2, stdout=file, stderr=stderr).result()
    assert path.read_text() == after
    assert result["output"] == "new\n"
    assert result["is_stale"] == is_stale


@pytest.mark.parametrize(
    ("runs", "delivered", "is_stale"),
    [
        (["a", "ab", "abc"], "abc", False),
        (["ab", "a", "abc"], "abc", False),
        (["ab", "a"], "ab", True),
        (["ab", "ac"], "abac", True),
    ],
)
def test_what_a_rerun_repeats_is_delivered_once(runs, delivered, is_stale):
    output = io.BytesIO()
    with ForegroundRunner(output, io.BytesIO()) as foreground:
        for letters in runs:
            script = f"for x in {' '.join(letters)}; do printf $x; sleep 0.02; done"
            foreground.run(sh(script), "sh", os.environ)
    assert (output.getvalue().decode(), foreground.has_stale_output()) == (delivered, is_stale)


def test_more_output_than_is_remembered_is_delivered_again_whole():
    output = io.BytesIO()
    size = repeats.HISTORY_LIMIT + 1
    with ForegroundRunner(output, io.BytesIO()) as foreground:
        for _ in range(2):
            foreground.run(sh(f"head -c {size} /dev/zero"), "sh", os.environ)
    assert (len(output.getvalue()), foreground.has_stale_output()) == (2 * size, True)


def test_a_job_that_holds_the_output_file_is_an_obstacle(start, tmp_path):
    with (tmp_path / "output").open("w") as file:
        assert (
            start(sh("sleep 2 > /dev/null & sleep 0.2"), stdout=file).result()["obstacle"] is None
        )
        assert "may still write" in start(sh("sleep 2 &"), stdout=file).result()["obstacle"]


def test_a_file_is_passed_as_it_is(tmp_path):
    with (tmp_path / "output").open("wb") as file, ForegroundRunner(file, file) as foreground:
        file.write(b"libshim\n")
        ending = foreground.run(sh("test -f /dev/fd/1 && echo file"), "sh", os.environ)
    assert (tmp_path / "output").read_bytes() == b"libshim\nfile\n"
    assert ending.output == ending.errors == b"file\n"


def test_output_is_stale_only_after_a_run_that_follows_one_that_wrote():
    with ForegroundRunner(io.BytesIO(), io.BytesIO()) as foreground:
        answers = []
        for script in ["echo error >&2", "echo out", ":", ":"]:
            foreground.run(sh(script), "sh", os.environ)
            answers.append(foreground.has_stale_output())
    assert answers == [False, False, True, True]


def test_all_output_is_delivered_and_its_end_is_kept():
    output = io.BytesIO()
    with ForegroundRunner(output, io.BytesIO()) as foreground:
        ending = foreground.run(["seq", "400000"], "seq", os.environ)
    assert list(map(int, output.getvalue().split())) == list(range(1, 400_001))
    assert ending.output == output.getvalue()[-(1 << 20) :]


def test_streams_that_share_a_pipe_keep_their_order(start):
    job = start(sh("for n in $(seq 500); do echo out; echo error >&2; done"), stderr=STDOUT)
    assert job.stdout.read() == b"out\nerror\n" * 500
    assert job.result()["output"] == job.result()["errors"] == "out\nerror\n" * 500


def test_the_command_gets_sigpipe_when_the_reader_leaves(start):
    job = start(["yes"])
    job.stdout.readline()
    job.stdout.close()
    assert job.result()["status"] == -SIGPIPE


def test_a_quiet_command_sees_the_reader_leave(start):
    job = start(python("import select; p = select.poll(); p.register(1, 0); p.poll()"))
    job.stdout.close()
    assert job.result()["status"] == 0


def test_a_late_reader_of_a_non_blocking_pipe_loses_nothing(start, pipe):
    reader, writer = pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.set_blocking(writer.fileno(), False)
    code = "import os; os.write(1, bytes(60000)); os.write(2, b'done\\n')"
    job = start(python(code), stdout=writer, stderr=PIPE)
    writer.close()
    assert job.stderr.readline() == b"done\n"
    assert reader.read() == bytes(60_000)


def test_a_background_job_goes_on_writing_after_libshim(start, pipe):
    reader, writer = pipe()
    script = "(read line < /dev/fd/$1; echo $line) & echo early"
    job = start(sh(script, reader.fileno()), pass_fds=[reader.fileno()])
    assert job.result()["output"] == "early\n"
    writer.write(b"late\n")
    assert job.stdout.read() == b"early\nlate\n"


class SlowStream(io.BytesIO):
    def write(self, piece):
        time.sleep(0.02)
        return super().write(piece[:1])


def test_a_background_job_that_never_pauses_does_not_hold_libshim():
    with SlowStream() as output, ForegroundRunner(output, output) as foreground:
        ending = foreground.run(sh("yes & sleep 0.1; exit 3"), "sh", os.environ)
    assert ending.status == 3


def test_a_terminal_stays_one_and_gets_every_byte(start, terminal):
    code = "import os; print(os.isatty(1), os.isatty(2), 'x' * 30000, 'end')"
    job = start(python(code), runs=2, **terminal.options)
    line = "True True " + "x" * 30_000 + " end"
    terminal.expect(f"{line}\r\n{line}\r\n".encode())
    assert job.result()["output"] == line + "\n"
    assert not job.result()["is_stale"]


def test_the_window_size_is_followed(start, terminal):
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
while (columns := os.get_terminal_size(1).columns) == 91:
    print("narrow", flush=True)
    signal.sigwait([signal.SIGWINCH])
print("columns", columns)
"""
    terminal.resize(30, 91)
    start(python(code), **terminal.options)
    terminal.expect(b"narrow")
    terminal.resize(30, 132)
    terminal.expect(b"columns 132")


def test_input_getpass_and_pdb_work(start, terminal):
    code = """
import getpass, pdb, readline
answer = input("Name: ") + getpass.getpass()[::-1]
pdb.set_trace()
print("the end")
"""
    job = start(python(code), **terminal.options)
    dialogue = [(b"Name: ", b"ann\n"), (b"Password: ", b"secret\n"), (b"(Pdb) ", b"p answer\n")]
    for prompt, keys in dialogue:
        terminal.expect(prompt)
        terminal.type(keys)
    terminal.expect(b"'annterces'\r\n")
    terminal.type(b"c\n")
    terminal.expect(b"the end")
    assert b"secret" not in terminal.shown
    assert job.result()["status"] == 0
