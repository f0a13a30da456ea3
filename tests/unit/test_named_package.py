"""`check`, `fix` and `why` take a package or a module of the default target."""

import json

import pytest

from tests.support.audio import ANSWERS, SND, extension, imports, install
from tests.support.indexes import serve
from tests.support.toolkit import install_toolkit, publish_toolkit_libraries
from tests.support.world import put

pytestmark = pytest.mark.slow


def run(world, *arguments):
    done = world.cli(*arguments, "--json", VIRTUAL_ENV=world.env)
    return done.returncode, json.loads(done.stdout)


def linked_names(report):
    return {link["name"] for link in report["links"]}


@pytest.mark.parametrize(
    ("name", "extras"), [("gui", {"libpool.so.9", "libsql.so.9"}), ("gui.pool_a", {"libpool.so.9"})]
)
def test_all_of_what_is_named_is_made_to_load(world, tmp_path, name, extras):
    install_toolkit(world)
    with serve(tmp_path / "server") as server:
        publish_toolkit_libraries(server)
        world.variables = server.variables
        status, report = run(world, "fix", name, "--yes")
    assert (status, linked_names(report)) == (0, {SND, "libcursor.so.9", *extras})
    assert imports(world, "gui.pool_a")
    assert not world.fix().changed


def test_other_packages_are_neither_reported_nor_changed(world):
    for name in ("audio", "video", "fixed"):
        extension(world, name, f"lib{name}.so.9")
    put(world.home / "old", "libfixed.so.9", **ANSWERS)
    assert run(world, "fix", "fixed", "--offline")[0] == 0
    for name in ("audio", "video"):
        put(world.home / "old", f"lib{name}.so.9", **ANSWERS)

    status, report = run(world, "check", "audio")
    assert (status, [need["name"] for need in report["needs"]]) == (1, ["libaudio.so.9"])
    assert "`libshim fix audio`" in report["findings"][0]["hint"]
    assert run(world, "fix", "audio", "--offline")[0] == 0
    assert [imports(world, name) for name in ("audio", "video", "fixed")] == [True, False, True]


def test_a_distributions_name_will_do_and_what_it_imports_is_fixed_too(world):
    extension(world, "audio")
    install(world, "media-player", {"player.py": "import audio"})
    put(world.home / "old", SND, **ANSWERS)
    assert run(world, "fix", "Media_Player", "--offline")[0] == 0
    assert imports(world, "player")


def test_a_framework_can_be_named(world):
    world.install_tensorflow("2.2.0")
    extension(world, "audio")
    status, report = run(world, "check", "tensorflow")
    owners = {owner for need in report["needs"] for owner in need["wanted_by"]}
    assert (status, owners) == (1, {"tensorflow"})


def test_why_explains_what_a_package_lacks(world):
    extension(world, "audio")
    done = world.cli("why", "audio", VIRTUAL_ENV=world.env)
    assert f"`{SND}` is required for audio, and is missing." in done.stdout


def test_a_name_that_is_neither_a_path_nor_a_package_is_refused(world):
    install(world, "audio", {"audio/__init__.py": ""})
    done = world.cli("fix", "vidoe", VIRTUAL_ENV=world.env)
    assert (done.returncode, "has no package of that name" in done.stderr) == (2, True)
    assert "name `audio`" in world.cli("check", "audoi", VIRTUAL_ENV=world.env).stderr
    status, report = run(world, "fix", "audio.absent")
    assert (status, "audio.absent" in report["error"]["message"]) == (2, True)
