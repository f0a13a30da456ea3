"""The real loader's error goes in, and the hint that comes out is typed into a shell."""

import importlib.util
import io
import json
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from libshim.diagnosis.logs import explain_log
from tests.support import toys
from tests.support.hosts import KNOWLEDGE
from tests.support.world import put, toy

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODULE = f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
PACKAGES = {
    "linked": f"ctypes.CDLL(os.path.join(__path__[0], {MODULE!r}))",
    "opened": "ctypes.CDLL('libkelp.so.1')",
    "in its own words": (
        "try: ctypes.CDLL('libportaudio.so.2')\n"
        "except OSError: raise OSError('PortAudio library not found') from None"
    ),
}


def follow_hint(world, failure, lines=slice(None)):
    assert failure.returncode != 0
    log = "\n".join(failure.stderr.splitlines()[lines])
    (finding,) = explain_log(io.BytesIO(log.encode()), KNOWLEDGE).findings
    command = re.search(r"`(libshim [^`]*)`", finding.hint)[1]
    command = command.replace("COMMAND", f"{world.python} -c 'import kelp'")
    command = command.replace("libshim fix", "libshim fix --offline --search lib")
    script = f'libshim() {{ "$PYTHON" -m libshim "$@"; }}; {command}'
    path = f"{world.home}/my bin:/usr/bin:/bin"
    done = world.run("sh", "-c", script, PYTHON=sys.executable, VIRTUAL_ENV=world.env, PATH=path)
    assert done.returncode == 0, (command, done.stdout, done.stderr)


@pytest.mark.parametrize(
    ("how", "lines"), [*((how, slice(None)) for how in PACKAGES), ("opened", slice(-1, None))]
)
def test_the_hint_mends_a_package(world, how, lines):
    """From the whole traceback, or from its last line, which names no package."""
    for name in ("libkelp.so.1", "libportaudio.so.2"):
        put(world.home / "lib", name)
    folder = world.site / "kelp"
    folder.mkdir()
    files = [put(folder, MODULE, needs=("libkelp.so.1",))] if how == "linked" else []
    (folder / "__init__.py").write_text(f"import ctypes, os\n{PACKAGES[how]}\n")
    world.add_distribution("kelp", "1.0", [*files, folder / "__init__.py"])

    follow_hint(world, world.run(world.python, "-c", "import kelp"), lines)

    assert world.run(world.python, "-c", "import kelp").returncode == 0


def list_hinted_commands(log):
    """Return every libshim command in the hints for a log."""
    findings = explain_log(io.BytesIO(log), KNOWLEDGE).findings
    hints = " ".join(finding.hint for finding in findings)
    return re.findall(r"`(libshim [^`]*)`", hints)


def install_what_a_log_shows(world, log, command):
    """Give the environment the package or the program that a command names, if the log shows it.

    A package counts only with a path in site-packages, or with a message that is its alone.
    """
    text = log.decode(errors="replace")
    installed = set(re.findall(r"(?:site|dist)-packages[/\\]+(\w+)", text))
    if "espeak not installed on your system" in text:
        installed.add("phonemizer")
    for name in installed & set(re.findall(r"\w+", command)):
        if not (world.site / name).exists():
            (world.site / name).mkdir()
            (world.site / name / "__init__.py").touch()
            world.add_distribution(name, "1.0", [world.site / name / "__init__.py"])
    if program := re.fullmatch(r'libshim fix (?:"\$\(command -v (.*)\)"|(\S*/\S*))', command):
        assert (program[1] or program[2]) in text
        path = world.home / (f"bin/{program[1]}" if program[1] else program[2].lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shutil.which("true"), path)


def test_every_command_in_every_fixtures_hints_is_accepted(world):
    """A shell runs each one, and `--dry-run` keeps it from changing what the next one sees."""
    world.install_tensorflow("2.13.1")
    logs = {}
    for folder in ("logs", "reports", "blind"):
        for path in sorted((FIXTURES / folder).glob("*.txt")):
            for command in list_hinted_commands(path.read_bytes()):
                logs.setdefault(command, path.read_bytes())
    if importlib.util.find_spec("_tkinter") is None:
        del logs["libshim fix tkinter"]
    assert len(logs) >= 20

    refused = {}
    for command, log in logs.items():
        install_what_a_log_shows(world, log, command)
        typed = command.replace(" /", " ./").replace("COMMAND", "python -c pass")
        if "COMMAND" in command:
            typed = typed.replace("libshim fix", "libshim fix --offline")
        else:
            typed = typed.replace("libshim fix", "libshim fix --offline --dry-run")
        script = f'libshim() {{ "$PYTHON" -m libshim "$@" < /dev/null; }}; {typed}'
        path = f"{world.env}/bin:{world.home}/bin:/usr/bin:/bin"
        variables = {"PYTHON": sys.executable, "VIRTUAL_ENV": world.env, "PATH": path}
        done = world.run("sh", "-c", script, **variables)
        if done.returncode not in (0, 1) or "Traceback" in done.stderr:
            refused[command] = done.stderr
    assert refused == {}


def test_a_script_cannot_read_a_failure_as_healthy(world):
    for text, ok in {"Epoch 1/3": True, "RuntimeError: diverged": False}.items():
        (world.home / "log").write_text(text)
        done = world.cli("explain", "log", "--json")
        assert (done.returncode, json.loads(done.stdout)["ok"]) == (0, ok)


@pytest.mark.parametrize("typed", ["app", "./app"])
def test_the_hint_mends_a_program(world, typed):
    answer = {"source": "int answer(void) { return 42; }"}
    put(world.home / "lib", "libanswer.so.1", **answer)
    folder = world.home / ("my bin" if typed == "app" else ".")
    folder.mkdir(exist_ok=True)
    source = "int answer(); int main() { return answer(); }"
    app = toys.compile_c(folder / "app", source, toy("libanswer.so.1", **answer))

    follow_hint(world, world.run(typed, PATH=folder))

    assert world.cli("run", "--", app).returncode == 42


@pytest.mark.parametrize(
    ("module", "is_pythons_own"),
    [("tkinter", True), ("_bz2", True), ("Tkinter", False), ("tkinterdnd2", False)],
)
def test_a_module_that_pip_cannot_install_is_told_from_one_that_it_can(module, is_pythons_own):
    log = io.BytesIO(f"ModuleNotFoundError: No module named '{module}'\n".encode())
    codes = [finding.code for finding in explain_log(log, KNOWLEDGE).findings]
    assert ("incomplete-python" in codes) == is_pythons_own
