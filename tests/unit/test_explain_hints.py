"""The real loader's error goes in, and the hint that comes out is typed into a shell."""

import io
import json
import re
import sys
import sysconfig
from pathlib import Path

import pytest

from libshim.diagnosis.logs import explain_log
from tests.support import toys
from tests.support.hosts import KNOWLEDGE
from tests.support.world import put, toy

pytestmark = pytest.mark.slow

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
    script = f'libshim() {{ "$PYTHON" -m libshim "$@" --offline --search lib; }}; {command}'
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


def test_no_hint_for_any_fixture_is_bad_usage(world):
    """One command of each shape, in an environment that has the package and links the library."""
    commands = {}
    for path in sorted((Path(__file__).parents[1] / "fixtures").glob("*/*.txt")):
        for finding in explain_log(io.BytesIO(path.read_bytes()), KNOWLEDGE).findings:
            for command in re.findall(
                r"`libshim ((?:check|why|fix --|fix(?=`))[^`]*)`", finding.hint
            ):
                shape = re.sub(r"(?<=[ :])[^-\s][^\s:]*", "NAME", command)
                commands.setdefault(" ".join(dict.fromkeys(shape.split())), command)
    assert len(commands) >= 5
    world.install_tensorflow("2.13.1")
    linked = re.findall(r"lib[\w.+-]*\.so[\d.]*", " ".join(commands.values()))
    for name in {"kelp", *re.findall(r"(\w+):", " ".join(commands.values()))} - {"tensorflow"}:
        module = put(world.site / name, MODULE, needs=tuple(dict.fromkeys(linked)))
        (module.parent / "__init__.py").touch()
        world.add_distribution(name, "1.0", [module])
    for command in commands.values():
        flags = ["--offline", "--dry-run"] if command.startswith("fix") else []
        done = world.cli(*command.split(), *flags, VIRTUAL_ENV=world.env)
        assert done.returncode in (0, 1), (command, done.stderr)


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
