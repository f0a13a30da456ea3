"""What an earlier release made still works. Each release is driven only as a user drives them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cache, toys
from tests.support.indexes import serve
from tests.support.releases import COMMITS, Release, earlier_release, publish_cuda
from tests.support.watched import ROUTES, Session
from tests.support.world import World, cudnn, put, snapshot, toolkit, toy
from tests.unit.test_any_binary import program


@pytest.fixture(scope="module", params=COMMITS)
def old(request):
    return earlier_release(request.param)


@pytest.fixture(scope="module")
def latest():
    """The release whose commands and output programs may rely on."""
    return earlier_release(max(COMMITS))


@pytest.fixture
def new():
    return Release(sys.executable)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        publish_cuda(server, tmp_path_factory.mktemp("toys"))
        yield server


@pytest.fixture
def machine(tmp_path, server):
    """Makes a bare TensorFlow. Those on one `node` share a home, and so a store."""

    def make(version="2.2.0", *, node="node", name="env"):
        (tmp_path / node).mkdir(exist_ok=True)
        world = World(tmp_path / node, name=name).install_tensorflow(version)
        world.variables = {
            **server.variables,
            "LD_LIBRARY_PATH": toys.stand_in_driver(),
            "FAKE_CUDA_CC": "70",
        }
        return world

    yield make
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def local_cuda(world):
    """Outside the home, so that only a flag or a setting leads to it."""
    return cudnn(toolkit(world.directory / "cuda", "10.1"), "7.6.5")


def contents(world):
    assert world.has_gpu()
    return {name: path.read_bytes() for name, path in world.loaded().items()}


def ptxas(world):
    """The one that XLA would find once TensorFlow is imported."""
    code = "import os, tensorflow; print(os.environ['XLA_FLAGS'])"
    flags = world.run(world.python, "-c", code).stdout
    folder = Path(re.search(r"--xla_gpu_cuda_data_dir=(\S+)", flags)[1])
    assert (folder / "nvvm/libdevice/libdevice.10.bc").is_file()
    assert os.access(folder / "bin/ptxas", os.X_OK)
    return (folder / "bin/ptxas").read_bytes()


def assert_sound(report):
    assert report["ok"]
    assert "stale-shim" not in [finding["code"] for finding in report["findings"]]


@pytest.mark.parametrize("version", ["2.2.0", "2.16.1"])
def test_an_old_fix_is_checked_fixed_again_and_undone(old, new, machine, server, version):
    world = machine(version)
    world.loaded(PYTHONDONTWRITEBYTECODE="")  # The toy's bytecode stays, and the hook's must go.
    bare = snapshot(world.env)
    assert old(world, "fix", world.env, "--yes")["downloads"]
    assert world.has_gpu(PYTHONDONTWRITEBYTECODE="")
    fixed, libraries = snapshot(world.env), contents(world)

    assert_sound(new(world, "check", world.env))
    assert snapshot(world.env) == fixed
    code = "import tensorflow as t; print(all(t.libraries().values()))"
    assert new.text(world, "run", "--target", world.env, "--", "python", "-c", code) == "True\n"

    server.requests.clear()
    assert_sound(new(world, "fix", world.env, "--yes"))
    assert [path for path in server.paths() if path.endswith((".whl", ".conda", ".bz2"))] == []
    assert contents(world) == libraries
    assert_sound(new(world, "check", world.env))

    assert new(world, "undo", world.env)["changed"]
    assert snapshot(world.env) == bare


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
def test_an_old_fix_is_undone_through_the_python_api(old, new, machine, mode):
    world = machine().as_conda()
    bare = snapshot(world.env)
    old(world, "fix", world.env, "--offline", "--search", local_cuda(world), "--link-mode", mode)
    code = (
        "import libshim, sys; e = sys.argv[1]; print(libshim.check(e).ok, libshim.undo(e).changed)"
    )
    assert new.start(world, "-c", code, world.env) == "True True\n"
    assert snapshot(world.env) == bare
    assert not any(world.loaded().values())


def test_the_old_flags_are_remembered(old, new, machine):
    world, extras = machine(), ["libextra.so.1", "libcupti.so.10.1"]
    cuda = local_cuda(world)
    put(cuda, "libother.so.2")
    for name in extras:
        put(cuda, name)
    flags = ["--search", cuda, "--with", "profiler", "--link-mode", "copy"]
    flags += ["--need", "libextra.so.1", "--need", "libother.so.1"]
    old(world, "fix", world.env, "--offline", *flags, "--alias", "libother.so.1=libother.so.2")
    names = [*world.names, *extras, "libother.so.1"]
    assert world.has_gpu(names=names)

    world.install_tensorflow("2.3.0")  # So that the fix has to be made again.
    assert new(world, "fix", world.env, "--offline")["changed"]

    shutil.rmtree(cuda)  # Copies outlive it.
    assert world.has_gpu(names=names)


def test_xla_still_finds_ptxas(old, new, machine):
    world = machine("2.16.1")
    old(world, "fix", world.env, "--yes")
    tool = ptxas(world)
    report = new(world, "check", world.env)
    assert "xla-tools-missing" not in [finding["code"] for finding in report["findings"]]

    new(world, "fix", world.env, "--offline")
    new.text(world, "store", "prune", "--yes")
    assert ptxas(world) == tool


def test_a_conda_environments_scripts(old, new, machine):
    world = machine().as_conda()
    bare, cuda = snapshot(world.env), local_cuda(world)
    load = f"{world.python} -S -c \"import ctypes; ctypes.CDLL('libcudnn.so.7')\"; echo $?"
    source = 'for f in "$CONDA_PREFIX"/etc/conda/{}.d/*.sh; do . "$f"; done'
    script = "; ".join([source.format("activate"), load, source.format("deactivate"), load])

    old(world, "fix", world.env, "--offline", "--search", cuda)
    assert world.run("bash", "-c", script, CONDA_PREFIX=world.env).stdout == "0\n1\n"
    assert_sound(new(world, "check", world.env))
    printed = new.text(world, "activate", world.env, "--shell", "bash")
    assert world.run("bash", "-c", f"{printed}\n{load}").stdout == "0\n"

    assert new(world, "fix", world.env, "--offline", "--link-mode", "copy")["changed"]
    assert world.run("bash", "-c", script, CONDA_PREFIX=world.env).stdout == "0\n1\n"
    new(world, "undo", world.env)
    assert snapshot(world.env) == bare


def test_a_read_only_environment(old, new, machine):
    world = machine()
    config = world.env / "pyvenv.cfg"
    config.write_text(config.read_text().replace("false", "true"))  # It reads the user's site.
    subprocess.run(["chmod", "-R", "a-w", world.env], check=True)
    bare = snapshot(world.env)
    old(world, "fix", world.env, "--offline", "--search", local_cuda(world))
    assert (world.home / ".local/lib").exists()

    assert_sound(new(world, "check", world.env))
    assert world.has_gpu()
    assert new(world, "fix", world.env, "--offline", "--link-mode", "copy")["changed"]
    assert world.has_gpu()

    new(world, "undo", world.env)
    assert not any(world.loaded().values())
    assert not (world.home / ".local/lib").exists()
    assert snapshot(world.env) == bare


@pytest.mark.parametrize("route", ["ctypes", "find_library", "child"])
def test_what_a_watched_command_showed_survives_the_upgrade(new, world, route):
    session = Session(world).given(ROUTES[route])
    program(world.home / "app")
    world.run(world.python, "-c", "import pkg", PYTHONDONTWRITEBYTECODE="")  # Its bytecode stays.
    bare = snapshot(world.env)
    flags = ["--json", "--offline", "--search", session.libraries]
    earlier_release("0.2.0").text(world, "fix", world.env, *flags, "--", *session.command)
    assert session.works()
    assert_sound(new(world, "check", world.env))

    assert new(world, "fix", world.env, "--offline")["changed"]

    assert (session.works(), new(world, "status")["ok"]) == (True, True)
    new(world, "undo", world.env)
    assert snapshot(world.env) == bare


def test_a_program(old, new, world):
    answer = {"source": "int answer(void) { return 42; }"}
    main = "int answer(); int main() { return answer(); }"
    app = toys.compile_c(world.home / "app", main, toy("libanswer.so.1", **answer))
    library = put(world.directory / "lib", "libanswer.so.1", **answer)
    old(world, "fix", app, "--offline", "--search", library.parent)

    assert_sound(new(world, "check", app))
    new.text(world, "run", "--", app, status=42)
    assert new(world, "fix", app, "--offline", "--link-mode", "copy")["changed"]
    library.unlink()
    new.text(world, "run", "--", app, status=42)
    assert new(world, "undo", app)["changed"]
    new(world, "check", app, status=1)


@pytest.mark.parametrize("version", ["2.2.0", "2.16.1"])
def test_the_old_store_is_reused_and_pruned_only_when_unclaimed(old, new, machine, server, version):
    first, second = machine(version), machine(version, name="second")
    old(first, "fix", first.env, "--yes")
    libraries = contents(first)
    entries = {entry["path"] for entry in old(first, "store", "list")["entries"]}
    listed = {entry["path"]: entry["used_by"] for entry in new(first, "store", "list")["entries"]}
    assert entries
    assert listed == {path: [str(first.env)] for path in entries}

    server.requests.clear()
    assert new(second, "fix", second.env, "--offline")["downloads"] == []
    assert (contents(second), server.requests) == (libraries, [])

    new(second, "undo", second.env)
    first.env.rename(away := first.env.with_name("away"))
    assert new(first, "store", "prune", "--dry-run")["entries"] == []  # A move is followed.
    away.rename(first.env)
    new(first, "store", "prune", "--yes")
    assert contents(first) == libraries

    new(first, "undo", first.env)
    new(first, "store", "prune", "--yes")
    assert [path for path in entries if os.path.exists(path)] == []


@pytest.mark.parametrize("version", ["2.2.0", "2.16.1"])
def test_bundles_of_an_old_fix_restore(old, new, machine, server, tmp_path, version):
    source = machine(version)
    old(source, "fix", source.env, "--yes")
    server.requests.clear()
    for name, release in {"old": old, "new": new}.items():
        bundle, node = tmp_path / f"{name}.zip", machine(version, node=name)
        bare = snapshot(node.env)
        release.text(source, "export", source.env, "--output", bundle)

        assert_sound(new(node, "fix", node.env, "--from", bundle))

        bundle.unlink()
        assert (contents(node), server.requests) == (contents(source), [])
        if version == "2.16.1":
            assert ptxas(node) == ptxas(source)
        assert_sound(new(node, "check", node.env))
        new(node, "undo", node.env)
        assert snapshot(node.env) == bare


def test_an_old_lock_is_followed(latest, new, machine, tmp_path):
    source = machine()
    lock = tmp_path / "old.lock"
    latest(source, "fix", source.env, "--yes")
    latest(source, "lock", source.env, "--output", lock)
    node = machine(node="other")

    assert_sound(new(node, "fix", node.env, "--from", lock, "--yes"))

    assert contents(node) == contents(source)


def test_an_old_configuration(old, new, machine, server):
    for name, release in {"old": old, "new": new}.items():
        world = machine(node=name)
        world.variables |= dict.fromkeys(server.variables, f"{server.url}/nothing")
        cuda = toolkit(world.directory / "cuda", "10.1")
        config = world.home / ".config/libshim/config.toml"
        config.parent.mkdir(parents=True)
        text = f"""
        format = 1
        search = ["{cuda}"]
        store = "~/elsewhere"
        conda-channels = ["{server.channel_url}"]
        python-indexes = ["{server.index_url}"]
        driver = "535.104.05"
        compute-capability = [7.0]
        """
        config.write_text(text)

        release(world, "fix", world.env, "--yes")

        loaded = world.loaded()
        assert loaded.pop("libcudnn.so.7").is_relative_to(world.home / "elsewhere")
        assert {path.parent for path in loaded.values()} == {cuda}
        config.write_text(text.replace("535.104.05", "410.48"))
        assert (
            release(world, "check", world.env, status=1)["findings"][0]["code"] == "driver-too-old"
        )


def fields(value, path=""):
    """The path to every key of a JSON document, such as `.needs[].name`."""
    if isinstance(value, list):
        return {path}.union(*(fields(item, f"{path}[]") for item in value))
    if isinstance(value, dict):
        return {path}.union(*(fields(item, f"{path}.{key}") for key, item in value.items()))
    return {path}


def test_every_json_field_and_exit_status_is_kept(latest, new, machine):
    steps = [
        (["check"], 1, ".needs[].wanted_by[]"),
        (["fix", "--dry-run"], 1, ".downloads[].sha256"),
        (["fix", "--yes"], 0, ".links[].source"),
        (["why", "cudnn"], 0, ".candidates[].reason"),
        (["verify"], 1, ".stages[].detail"),
        (["store", "list"], 0, ".entries[].files[]"),
        (["explain", cache.FIXTURES / "logs/cudnn-in-home-dir.txt"], 0, ".missing[]"),
        (["undo"], 0, ".changed"),
        (["check", "nowhere"], 2, ".error.hint"),
    ]
    before, after = machine(node="old"), machine(node="new")
    for world in (before, after):
        world.variables["VIRTUAL_ENV"] = world.env
        (world.site / "packer.py").write_text("import ctypes; ctypes.CDLL('libz.so.1')")
    for arguments, status, example in steps:
        released = fields(latest(before, *arguments, status=status))
        assert example in released
        if arguments[0] != "check":
            released.discard(".not_covered[]")  # The list is empty once `fix` has run the imports.
        assert released - fields(new(after, *arguments, status=status)) == set(), arguments


def test_every_command_and_flag_is_kept(latest, new, world):
    pending, seen = [[]], set()
    while pending:
        command = pending.pop()
        released, current = (release.text(world, *command, "-h") for release in (latest, new))
        flags = set(re.findall(r"(?<= )--?[a-z][a-z-]*", released))
        if command == ["check"]:
            flags.remove("--all")  # It did nothing. The changelog has the upgrade step.
        assert flags <= set(re.findall(r"(?<= )--?[a-z][a-z-]*", current)), command
        names = re.findall(r"(?m)^  (\w+)  ", released.partition("Commands:")[2])
        pending += [[*command, name] for name in names]
        seen |= flags
    assert {"--show-completion", "--link-mode", "--deactivate", "-o"} <= seen
