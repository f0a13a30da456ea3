"""A year in the life of a fix: `status`, `fix --all-targets`, and the hook after an upgrade."""

import fcntl
import json
import shutil
import signal
import subprocess
import time

import pytest

from libshim.commands.fix_all import fix_all
from libshim.commands.status import status
from libshim.repair.mode import RepairMode
from tests.fixtures.formats.record import FOLDER, add_libraries, furnish, replay
from tests.support import toys
from tests.support.indexes import serve
from tests.support.ordinary import NAME, cog, fixed_gadget, gadget, imported
from tests.support.world import World, put, toolkit, toy

pytestmark = pytest.mark.slow


def states(world, *folders):
    found = status(world.request(target=None), list(map(str, folders)))
    return {s.target.removeprefix(f"{world.directory}/"): s.state for s in found}


def fixed(world, name):
    return fixed_gadget(World(world.directory, name=name), world.directory / f"for-{name}")


@pytest.mark.parametrize(
    ("old", "new"), [("1.0", "2.0"), ("1.0", "1.0"), (None, None)], ids=["new", "same", "unlisted"]
)
def test_another_build_of_an_ordinary_package_gets_its_own_library(world, old, new):
    fixed_gadget(world, world.directory / "cogs", version=old)
    gadget(world, new, bundled=30)
    teeth, advice = imported(world)
    assert teeth == "30"
    assert advice.endswith(f"has been replaced or removed; run `libshim fix {world.env}`.\n")
    assert advice.count("\n") == 1
    assert states(world) == {"env": "stale"}
    assert world.fix().ok
    assert imported(world) == ("30", "")


def test_a_shell_stops_exporting_the_libraries_of_an_upgraded_package(world):
    module = put(world.site / "old", "_m.abi3.so", needs=("libcudart.so.10.1",))
    metadata = world.add_distribution("old", "1.0", [module])
    world.fix(needs=["libcudart.so.10.1"], search=[toolkit(world.directory / "cuda", "10.1")])
    script = world.cli("activate", "--shell", "sh", world.env).stdout + "\necho $LD_LIBRARY_PATH"
    run = ("run", "--target", world.env, "--", "printenv", "LD_LIBRARY_PATH")
    assert "/.libshim/" in world.run("sh", "-c", script).stdout
    metadata.rename(metadata.with_name("old-2.0.dist-info"))
    assert world.run("sh", "-c", script).stdout == "\n"
    assert world.cli(*run).stdout == ""


def test_each_state_is_told_and_repaired_past_a_failure(world):
    names = ("changed", "gone", "hopeless", "moved", "sound", "upgraded")
    changed, gone, _, moved, _, upgraded = (fixed(world, name) for name in names)
    cog(world.directory / "for-changed", 13, flags=("-g3",))
    shutil.rmtree(gone.env)
    shutil.rmtree(world.directory / "for-moved")
    (world.directory / "hopeless/bin/python").unlink()
    (world.directory / "hopeless/bin/python").symlink_to("/no/such/python")
    gadget(upgraded, "2.0")

    done = world.cli("status", "--json")
    targets = json.loads(done.stdout)["targets"]
    assert done.returncode == 1
    assert [(target["state"], target["reason"]) for target in targets] == [
        ("broken", f"the file behind `{NAME}` has changed"),
        ("gone", "it no longer exists"),
        ("broken", "its Python, `/no/such/python`, is gone"),
        ("broken", f"the file behind `{NAME}` is gone or damaged"),
        ("ok", None),
        ("stale", "gadget 1.0 has been replaced or removed"),
    ]
    assert [target["size"] > 0 for target in targets] == [True, False, True, True, True, True]

    cog(world.home / "elsewhere", 14)
    done = world.cli("fix", "--all-targets", "--offline")
    assert done.returncode == 1
    assert "Repaired 3 of 4." in done.stdout
    assert "hopeless`: cannot run" in done.stdout
    assert list(map(imported, (changed, moved, upgraded))) == [("13", ""), ("14", ""), ("12", "")]
    assert gone.undo().changed
    assert list(states(world).values()) == ["ok", "broken", "ok", "ok", "ok"]


@pytest.mark.parametrize("agrees", [True, False])
def test_one_consent_covers_every_target(world, agrees):
    names, asked = {"a": "libncurses.so.5", "b": "libffi.so.6"}, []
    for env, name in names.items():
        each = World(world.directory, name=env)
        put(each.site / "m", "_m.abi3.so", needs=(name,))
        assert each.fix(needs=[name], search=[put(world.directory / "old", name).parent]).ok
    shutil.rmtree(world.directory / "old")
    with serve(world.directory / "server") as server:
        server.add_conda("ncurses", "5.9", {f"lib/{names['a']}": toy(names["a"]).read_bytes()})
        server.add_conda("libffi", "3.2.1", {f"lib/{names['b']}": toy(names["b"]).read_bytes()})
        world.variables |= {**server.variables, "LIBSHIM_DISTRIBUTION": "off"}
        mode = RepairMode(
            consent=lambda plan: asked.append([d.package for d in plan.downloads]) or agrees
        )
        repairs = fix_all(world.request(target=None), mode)
    assert asked == [["ncurses", "libffi"]]
    assert [r.errors[0].code for r in repairs if r.errors] == ["consent-needed"] * 2 * (not agrees)
    assert set(states(world).values()) == {"ok" if agrees else "broken"}


def test_folders_are_searched_for_environments_fixed_or_not(world):
    fixed(world, "work/a/.venv")
    World(world.directory, name="work/b/.pixi/envs/default").install_tensorflow("2.2.0")
    assert states(world, world.directory / "work", world.env) == {
        "env": "ok",
        "work/a/.venv": "ok",
        "work/b/.pixi/envs/default": "broken",
    }
    done = world.cli("status", "absent")
    assert (done.returncode, done.stderr.splitlines()[0]) == (2, "error: cannot read `~/absent`")


def test_an_environment_that_was_made_again_has_lost_its_fix(world):
    fixed_gadget(world, world.directory / "cogs")
    shutil.rmtree(world.env)
    World(world.directory).install_tensorflow("2.2.0")
    (standing,) = status(world.request(target=None))
    assert (standing.state, standing.fixed) == ("broken", False)
    assert standing.reason.startswith("it has no fix: ")


def test_the_fix_of_a_deleted_program_can_be_undone(world):
    library = cog(world.directory / "cogs", 12)
    program = toys.compile_c(world.home / "app", "int teeth(); int main() { teeth(); }", library)
    assert world.fix(target=str(program), search=[library.parent]).ok
    assert states(world) == {"home/app": "ok"}
    program.unlink()
    assert states(world) == {"home/app": "gone"}
    assert world.cli("status").stdout.startswith("Nothing needs repair.")
    assert world.cli("undo", program).returncode == 0
    assert states(world) == {}
    assert not list(world.host.data_directory.glob("shims/*"))


def test_a_fix_by_the_first_release_is_listed(world):
    add_libraries(furnish(world, (FOLDER / "1/config.toml").read_text()))
    replay(world, FOLDER / "1/files.json")
    assert states(world) == {"env": "ok"}
    world.install_tensorflow("2.13.1")
    assert states(world) == {"env": "stale"}


def test_a_hundred_targets_start_no_process_and_one_that_hangs_is_passed(world, monkeypatch):
    fixed_gadget(world, world.directory / "cogs")
    for number in range(99):
        copy = shutil.copytree(world.env, world.directory / f"copy{number}", symlinks=True)
        record = {"target": str(copy), "root": str(copy / ".libshim"), "identity": str(number)}
        text = json.dumps({"format": 1, "is_environment": True, **record})
        (world.host.data_directory / f"targets/{number}.json").write_text(text)
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr("libshim.commands.status.FOLDER_TIMEOUT", 1)
    earlier = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with (world.directory / "copy0/.libshim/current").open("r+") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # Another `open` now waits for 45 s.
        start = time.monotonic()
        found = status(world.request(target=None))
        assert time.monotonic() - start < 20
    signal.signal(signal.SIGIO, earlier)
    assert [s.reason for s in found if s.state != "ok"] == ["its disk did not answer in 1 s"]
    assert len(found) == 100


@pytest.mark.parametrize("pattern", ["**/_libshim_*.pth", ".libshim/*/hook.py", ".libshim/current"])
def test_a_fix_that_has_lost_its_own_file_is_broken(world, pattern):
    fixed_gadget(world, world.directory / "cogs")
    next(world.env.glob(pattern)).unlink()
    assert states(world) == {"env": "broken"}
