"""Which environments a project's lock is applied to, by a `fix` that does not name it."""

import shlex
from dataclasses import replace

import pytest

from libshim.commands.fix import fix
from libshim.commands.lock import lock
from libshim.repair.mode import RepairMode
from tests.support.ordinary import cog, fixed_gadget, gadget, imported
from tests.support.world import World

pytestmark = pytest.mark.slow

LOCKED = "12"
UNLOCKED = "13"


@pytest.fixture(scope="module")
def lock_text(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("author"))
    fixed_gadget(world, world.home / "cogs", LOCKED)
    path, _ = lock(world.request(), "libshim.lock")
    return path.read_text()


@pytest.fixture
def project(tmp_path, lock_text):
    folder = tmp_path / "workspace/project"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").touch()
    (folder / "libshim.lock").write_text(lock_text)
    return folder


def environment(directory, name):
    """Return one that can take either of two libraries. Only a lock makes it take the second."""
    world = gadget(World(directory, name=name))
    cog(world.home / "a", UNLOCKED)
    cog(world.home / "b", LOCKED)
    return world


def fix_from(folder, world, **flags):
    """Fix the environment from a shell in this folder, and return the findings about locks."""
    request = world.request(host=replace(world.host, cwd=folder), **flags)
    report = fix(request, RepairMode(offline=True)).report
    assert report.ok
    return [finding for finding in report.findings if finding.code == "stale-lock"]


def test_an_unrelated_environment_gets_a_note_whose_command_applies_the_lock(tmp_path, project):
    world = environment(tmp_path, "elsewhere")

    (finding,) = fix_from(project, world)

    assert imported(world) == (UNLOCKED, "")
    assert finding.severity == "info"
    command = shlex.split(finding.hint.split("`")[1])
    assert command == ["libshim", "fix", str(world.env), "--from", str(project / "libshim.lock")]
    assert world.cli(*command[1:], "--offline").returncode == 0
    assert imported(world) == (LOCKED, "")
    assert fix_from(project, world, no_lock=True) == []


def test_a_damaged_lock_does_not_stop_the_fix_of_an_unrelated_environment(tmp_path, project):
    (project / "libshim.lock").write_text("<<<<<<< HEAD")
    (finding,) = fix_from(project, environment(tmp_path, "elsewhere"))
    assert finding.severity == "info"


@pytest.mark.parametrize("name", ["home/env", "home/miniforge/envs/other"])
def test_the_home_is_not_the_project_of_every_environment_in_it(tmp_path, lock_text, name):
    world = environment(tmp_path, name)
    (world.home / "libshim.lock").write_text(lock_text)
    assert len(fix_from(world.home, world)) == 1
    assert imported(world) == (UNLOCKED, "")


def test_another_project_of_the_same_repository_is_unrelated(tmp_path, project):
    (project.parent / ".git").mkdir()
    world = environment(tmp_path, "workspace/other/.venv")
    assert len(fix_from(project, world)) == 1
    assert imported(world) == (UNLOCKED, "")


@pytest.mark.parametrize("inner", [".venv", "envs/gpu", ".pixi/envs/gpu"])
def test_an_environment_in_the_project_follows_its_lock(tmp_path, project, inner):
    world = environment(tmp_path, f"workspace/project/{inner}")
    (project / "src").mkdir()
    assert fix_from(project / "src", world) == []
    assert imported(world) == (LOCKED, "")


def uvs_setting(project, world):
    world.variables["UV_PROJECT_ENVIRONMENT"] = str(world.env)


def link_in_the_project(project, world):
    (project / "venv").symlink_to(world.env)


def detached_pixi_environments(project, world):
    (project / ".pixi").mkdir()
    (project / ".pixi/envs").symlink_to(world.env.parent)


def environment_of_the_workspace(project, world):
    (project.parent / "pyproject.toml").touch()
    (project.parent / ".venv").symlink_to(world.env)


def name_in_environment_yml(project, world):
    (project / "environment.yml").write_text("name: 'gpu'  # Ours.\ndependencies: [python]\n")


def prefix_in_environment_yml(project, world):
    (project / "environment.yml").write_text(f"name: other\nprefix: {world.env}\n")


def record_of_pipenv(project, world):
    (world.env / ".project").write_text(str(project))


@pytest.mark.parametrize(
    "tie",
    [
        uvs_setting,
        link_in_the_project,
        detached_pixi_environments,
        environment_of_the_workspace,
        name_in_environment_yml,
        prefix_in_environment_yml,
        record_of_pipenv,
    ],
)
def test_an_environment_elsewhere_follows_the_lock_once_it_is_the_projects(tmp_path, project, tie):
    world = environment(tmp_path, "envs/gpu").as_conda()
    assert len(fix_from(project, world)) == 1
    assert imported(world) == (UNLOCKED, "")

    tie(project, world)

    assert fix_from(project, world) == []
    assert imported(world) == (LOCKED, "")
