"""Which of its own files `fix` keeps, where an environment has several site-packages or paths."""

import shutil

import pytest

from tests.support.ordinary import NAME, cog, fixed_gadget, gadget, imported
from tests.support.world import snapshot


def hook_files(site):
    return sorted([*site.glob("_libshim_*"), *site.glob("__pycache__/_libshim_*")])


def link_as_conda_does(world):
    (world.env / "lib/python3.1").symlink_to(world.site.parent.name)


def link_as_free_threaded(world):
    name = world.site.parent.name
    (world.env / f"lib/{name}t").symlink_to(name)


def link_the_spelling_of_windows(world):
    (world.env / "Lib").symlink_to(world.site.parent)


def link_lib_to_lib64(world):
    (world.env / "lib").rename(world.env / "lib64")
    (world.env / "lib").symlink_to("lib64")


def link_site_packages_to_another_disk(world):
    world.site.symlink_to(world.site.rename(world.directory / "disk"))


def link_lib_to_another_disk(world):
    (world.env / "lib").symlink_to((world.env / "lib").rename(world.directory / "disk"))


def link_the_prefix_too(world):
    link_as_conda_does(world)
    moved = world.env.rename(world.directory / "moved")
    world.env.symlink_to(moved)


@pytest.mark.parametrize(
    "link",
    [
        link_as_conda_does,
        link_as_free_threaded,
        link_the_spelling_of_windows,
        link_lib_to_lib64,
        link_site_packages_to_another_disk,
        link_lib_to_another_disk,
        link_the_prefix_too,
    ],
)
@pytest.mark.slow
def test_a_hook_that_has_two_paths_is_kept(world, link):
    gadget(world.as_conda())
    link(world)
    cog(world.home / "cogs", 12)
    before = snapshot(world.env)

    assert world.fix(needs=[NAME], search=[world.home / "cogs"]).ok
    assert imported(world) == ("12", "")
    fixed = snapshot(world.env)
    assert not world.fix().changed
    assert snapshot(world.env) == fixed

    world.undo()
    assert snapshot(world.env) == before
    assert hook_files(world.site) == []


def test_a_fix_that_has_lost_its_hook_is_cured(world):
    fixed_gadget(world.as_conda(), world.home / "cogs")
    link_as_conda_does(world)
    for file in hook_files(world.site):
        file.unlink()
    assert NAME in imported(world)[1]

    assert world.fix().changed

    assert imported(world) == ("12", "")


@pytest.mark.parametrize("suffix", ["", "t"])
@pytest.mark.parametrize("has_ledger", [True, False])
@pytest.mark.slow
def test_the_hook_of_another_python_stays_until_undo(world, suffix, has_ledger):
    """With the suffix, the other Python is the free-threaded build of the same version."""
    fixed_gadget(world, world.home / "cogs")
    version = world.site.parent.name if suffix else "python3.7"
    other_site = world.env / f"lib/{version}{suffix}/site-packages"
    shutil.copytree(world.site, other_site)
    theirs = hook_files(other_site)
    assert {file.suffix for file in theirs} == {".py", ".pth", ".pyc"}
    ledger = world.env / ".libshim/ledger.json"
    if has_ledger:
        text = ledger.read_text()
        ledger.write_text(text.replace(world.site.parent.name, other_site.parent.name))
    else:
        ledger.unlink()
    cog(world.home / "others", 13)

    assert world.fix(search=[world.home / "others"]).ok

    assert imported(world) == ("13", "")
    assert hook_files(other_site) == theirs
    world.undo()
    assert hook_files(other_site) + hook_files(world.site) == []


def test_an_outdated_hook_of_this_python_goes_and_the_new_one_stays(world):
    fixed_gadget(world, world.home / "cogs")
    link_as_conda_does(world)
    ours = hook_files(world.site)
    (world.site / "_libshim_00000000.py").write_text("")
    (world.site / "_libshim_00000000.pth").write_text("import _libshim_00000000\n")
    cog(world.home / "others", 13)

    assert world.fix(search=[world.home / "others"]).ok

    assert hook_files(world.site) == ours
