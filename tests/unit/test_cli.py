"""The command line: its words, its JSON and its exit status."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest

import libshim
from tests.support import archives
from tests.support.audio import install
from tests.support.cache import FIXTURES
from tests.support.indexes import serve
from tests.support.toys import stand_in_driver
from tests.support.world import World, cudnn, toolkit, toy, xla_tools


@pytest.fixture
def active(tmp_path):
    """An active environment whose toolkit is in place, and whose cuDNN is in the home folder."""
    world = World(tmp_path, name="home/tf22").install_tensorflow("2.2.0")
    toolkit(world.site / "tensorflow", "10.1")
    world.cudnn = cudnn(world.home / "cudnn", "7.6.5")
    world.variables = {
        "VIRTUAL_ENV": world.env,
        "LD_LIBRARY_PATH": stand_in_driver(),
        "FAKE_CUDA_CC": "70",
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={xla_tools(world.site / 'tensorflow', '10.1.243')}",
    }
    return world


def test_check_leads_with_the_verdict_and_ends_with_what_to_type(active):
    done = active.cli("check")
    lines = done.stdout.splitlines()

    assert (done.returncode, done.stderr) == (1, "")
    assert lines[0] == (
        "tensorflow 2.2.0 (CUDA 10.1, cuDNN 7) in ~/tf22 cannot use the GPU: "
        "1 of 8 libraries is missing."
    )
    row = "missing libcudnn.so.7 found in `~/cudnn`, which is not searched"
    assert row in [" ".join(line.split()) for line in lines]
    assert lines[-1] == "hint: `libshim fix` repairs this without root."
    assert len(lines) < 20


def test_each_package_of_one_distribution_has_its_own_verdict(world):
    sources = {f"{name}.py": f"import ctypes; ctypes.CDLL('lib{name}.so.9')" for name in ("a", "b")}
    install(world, "both", sources)
    lines = world.cli("check", world.env, "--verbose").stdout.splitlines()
    assert [line for line in lines if "cannot load" in line] == [
        f"{name} from both 1.0 in {world.env} cannot load: 1 library is missing." for name in "ab"
    ]


@pytest.mark.slow
def test_a_dry_run_tells_links_that_are_there_from_new_ones(active):
    def heading(*flags):
        return active.cli("fix", "--offline", "--dry-run", *flags).stdout.splitlines()[0]

    assert heading() == "To link:"
    active.cli("fix", "--offline")
    assert heading() == "Already linked:"
    assert heading("--search", cudnn(active.directory / "other", "7.6.5")) == "To link:"


@pytest.mark.slow
def test_a_download_can_be_carried_in_as_the_dry_run_says(world, tmp_path):
    install(world, "audio", {"audio.py": "import ctypes; ctypes.CDLL('libsnd.so.9')"})
    with serve(tmp_path / "server") as server:
        server.add_conda("snd", "1", {"lib/libsnd.so.9": toy("libsnd.so.9").read_bytes()})
        plan = world.cli("fix", "--dry-run", world.env, **server.variables).stdout
    assert "give each file to `--search`" in plan
    (archive,) = (tmp_path / "server").rglob("snd-1-*")
    assert world.fix(search=[archive]).ok


def test_fix_why_run_activate_and_undo(active):
    fixed = json.loads(active.cli("fix", "--offline", "--json").stdout)
    assert list(fixed) == [
        "schema",
        "ok",
        "target",
        "needs",
        "findings",
        "changed",
        "downloads",
        "links",
        "not_covered",
        "unlinked",
    ]
    assert {
        "name": "libcudnn.so.7",
        "required": True,
        "status": "ok",
        "path": str(active.cudnn / "libcudnn.so.7.6.5"),
        "wanted_by": ["tensorflow"],
    } in fixed["needs"]

    cudnn(active.home / "old", "7.4.2")
    why = json.loads(active.cli("why", "cudnn", "--json").stdout)
    assert [(c["chosen"], c["reason"]) for c in why["candidates"]] == [
        (True, "fits"),
        (False, "is cuDNN 7.4.2, and the build needs 7.6 or later"),
    ]

    listing = 'command -v python; ls "${LD_LIBRARY_PATH%%:*}" | grep cudnn'
    ran = active.cli("run", "--", "sh", "-c", f"{listing}; exit 7")
    assert (ran.returncode, ran.stdout.split()) == (7, [str(active.python), "libcudnn.so.7"])
    assert active.cli("run", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE

    script = active.cli("activate", "--shell", "bash").stdout
    assert active.run("bash", "-c", f"{script}\n{listing}").stdout.endswith("libcudnn.so.7\n")
    assert "is as it was" in active.cli("undo").stdout


@pytest.mark.slow
def test_why_says_where_the_search_was_cut_short(active):
    deep = active.home / "a/b/c/d/e/f/g/h/i"
    deep.mkdir(parents=True)
    why = json.loads(active.cli("why", "cudnn", "--json").stdout)
    assert why["cut_short"] == [f"not searched, being over 8 levels down: `{deep}`"]
    assert "note: not searched, being over 8" in active.cli("why", "cudnn").stdout


def test_why_lists_the_places_in_the_loaders_order(active):
    tried = json.loads(active.cli("why", "libcudnn.so.7", "--json").stdout)["tried"]
    order = list(dict.fromkeys(attempt["via"] for attempt in tried))
    assert order == [
        "LD_LIBRARY_PATH",
        "RUNPATH of libtensorflow_framework.so.2",
        "the default folders",
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["check", "nowhere"], "No such file"),
        (["fix", "--search", "nowhere"], "cannot search"),
        (["fix", "--need", "../x"], "is not one"),
        (["fix", "--alias", "libcuda.so.1=libx.so"], "cannot provide"),
        (["fix", "--with", "magic"], "does not know `magic`"),
        (["why", "libnothing.so"], "asks for"),
        (["explain", "."], "cannot read"),
        (["check", "--frobnicate"], "no such option"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_json(active, arguments, words):
    done = active.cli(*arguments, "--json")
    error = json.loads(done.stdout)["error"]
    assert (done.returncode, list(error)) == (2, ["code", "message", "hint"])
    assert words in error["message"]
    assert (done.stderr[:7], done.stderr.splitlines()[-1][:6]) == ("error: ", "hint: ")


@pytest.mark.parametrize(("reply", "status"), [(b"\n", 0), (b"n\n", 1)])
@pytest.mark.slow
def test_a_terminal_is_asked_before_a_download(active, reply, status):
    (active.cudnn / "libcudnn.so.7.6.5").unlink()
    with serve(active.directory / "index") as index:
        files = {"lib/libcudnn.so.7": toy("libcudnn.so.7").read_bytes()}
        index.add_conda("cudnn", "7.6.5", files, depends=["cudatoolkit 10.1.*"], license="Toy EULA")
        variables = {name: str(v) for name, v in (active.host.variables | index.variables).items()}
        ours, theirs = pty.openpty()
        os.write(ours, reply)
        command = [sys.executable, "-m", "libshim", "fix"]
        done = subprocess.run(
            command, env=variables, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=60
        )
    assert (done.returncode, b"Toy EULA" in done.stdout) == (status, True)
    question = rb"Download cudnn 7\.6\.5 \([\d.]+ kB\) from 127\.0\.0\.1.*\? \[Y/n\]"
    assert re.search(question, os.read(ours, 1 << 16))
    assert active.has_gpu() == (status == 0)


@pytest.mark.slow
def test_explain_reads_a_file_and_exits_0(world):
    done = world.cli("explain", FIXTURES / "logs/cudnn-in-home-dir.txt", "--json")
    document = json.loads(done.stdout)
    assert (done.returncode, document["missing"], "needs" in document) == (
        0,
        ["libcudnn.so.7"],
        False,
    )
    assert world.cli("explain").stdout.startswith("Nothing in this log is known")


@pytest.mark.slow
def test_version_and_help(world):
    assert world.cli("--version").stdout == f"libshim {libshim.__version__}\n"
    asked, bare, group = world.cli("-h"), world.cli(), world.cli("store")
    assert (asked.returncode, bare.returncode, bare.stderr) == (0, 2, asked.stdout)
    assert "--install-completion" not in asked.stdout  # It would edit the shell's profile.
    assert (group.returncode, group.stderr[:21]) == (2, "Usage: libshim store ")
    assert world.cli("fix", "-h").stdout.startswith("Usage: libshim fix [OPTIONS] [TARGET]\n")
    assert world.cli("store", "prune", "-x").stderr.endswith("see `libshim store prune --help`.\n")


def test_starting_imports_nothing_heavy(world):
    imported = world.cli("fix", "--help", PYTHONPROFILEIMPORTTIME=1).stderr
    packages = {line.split()[-1].partition(".")[0] for line in imported.splitlines()}
    assert packages & {"typer", "pydantic", "rich", "requests", "elftools", "msgspec"} == {"typer"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(libshim --show-completion bash)"; COMP_WORDS=(libshim fix --off); '
            'COMP_CWORD=2; _libshim_completion libshim; echo "${COMPREPLY[@]}"',
        ),
        ("fish", "libshim --show-completion fish | source; complete -C 'libshim fix --off'"),
        (
            "zsh",  # It completes only at a terminal.
            """zmodload zsh/zpty; zpty z zsh -f
            zpty -w z 'autoload compinit; compinit -uD; eval "$(libshim --show-completion zsh)"'
            zpty -wn z $'libshim fix --off\\t'; zpty -r z seen '*offline*'; echo --${seen##*--}""",
        ),
    ],
    ids=["bash", "fish", "zsh"],
)
def test_completion(world, shell, script):
    path = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    assert world.run(shell, "-c", script, PATH=path).stdout.split()[0] == "--offline"


def redirected(world, words):
    command = f"{sys.executable} -m libshim {words}"
    return world.run("sh", "-c", command, **world.variables, PYTHONDONTWRITEBYTECODE="")


@pytest.mark.parametrize("words", ["--help", "--version", "store list", "store list --json"])
def test_a_full_disk_under_standard_output_is_one_error(world, words):
    done = redirected(world, f"{words} > /dev/full")
    assert done.returncode == 1
    assert done.stderr.splitlines()[:-1] == [
        "error: cannot write to standard output",
        "  cause: No space left on device",
    ]


@pytest.mark.parametrize("streams", ["> /dev/full", "2> /dev/full", ">&- 2>&-"])
def test_an_error_keeps_its_status_when_it_cannot_be_written(world, streams):
    done = redirected(world, f"explain nowhere --json {streams}")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


@pytest.mark.slow
@pytest.mark.parametrize("streams", [">&- 2> /dev/full", "<&- >&- 2>&-"])
def test_a_fix_needs_nowhere_to_write(active, streams):
    assert redirected(active, f"fix --offline {streams}").returncode == 0
    assert active.has_gpu()


def test_a_reader_that_has_gone_is_not_told_of(world):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "libshim", "--version"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_an_interrupt_exits_130_and_says_so(tmp_path):
    os.mkfifo(log := tmp_path / "log")
    command = [sys.executable, "-m", "libshim", "explain", log, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        # A signal that comes just before a read is handled only after it, so the log must end.
        with open(log, "w"):
            process.send_signal(signal.SIGINT)
        document = json.load(process.stdout)
    assert (process.returncode, document["error"]["code"]) == (130, "interrupted")


@pytest.mark.slow
def test_export_and_prune_as_json(active):
    files = {"lib/libcudnn.so.7.6.5": toy("libcudnn.so.7")}
    archive = archives.conda_package(active.directory, "cudnn", "7.6.5", files)
    assert active.cli("fix", "--offline", "--search", archive).returncode == 0
    bundle = active.home / "gpu.zip"
    assert json.loads(active.cli("export", "-o", bundle, "--json").stdout) == {
        "schema": 1,
        "ok": True,
        "bundle": str(bundle),
        "size": bundle.stat().st_size,
        "lacking": [],
    }

    active.cli("undo")
    for flags, status, changed in [(["--dry-run"], 0, False), ([], 1, False), (["-y"], 0, True)]:
        done = active.cli("store", "prune", "--json", *flags)
        document = json.loads(done.stdout)
        (entry,) = document["entries"]
        assert (done.returncode, document["ok"]) == (status, status == 0)
        assert (document["changed"], os.path.exists(entry["path"])) == (changed, not changed)
        assert (entry["package"], document["freed"] > 0) == ("cudnn", True)


@pytest.mark.slow
def test_the_python_api(active, monkeypatch):
    monkeypatch.setenv("HOME", str(active.home))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert libshim.__all__ == ["LibshimError", "Report", "check", "fix", "undo"]
    assert not libshim.check(active.env).ok
    assert libshim.fix(active.env, search=active.cudnn, offline=True).ok
    assert libshim.undo(active.env).changed
    with pytest.raises(libshim.LibshimError):
        libshim.check(active.home / "nowhere")
