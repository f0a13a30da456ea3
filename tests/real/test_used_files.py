"""The system's files that plain `fix` offers to a package that is there to use them."""

import pytest
from msgspec.structs import replace

from libshim.commands.fix import fix
from libshim.knowledge import Knowledge
from libshim.model.runtime_data import SystemFileRow, SystemFileUse
from libshim.repair.mode import RepairMode
from tests.support.indexes import serve
from tests.support.repositories import AptRepository
from tests.support.world import codes, put

FOLDER = "/usr/share/toyfonts"
SOURCE = f"import os\ndef list_fonts():\n    return sorted(os.listdir({FOLDER!r}))\n"
USE = SystemFileUse(
    FOLDER,
    serves="fonts",
    purpose="typeset",
    sign=FOLDER,
    own_copy=r"\.ttf,",
    found_at=("$HOME/.fonts/*",),
    variables={"TOY_FONTS": "{file}"},
)


@pytest.fixture
def world(world, tmp_path):
    """A world with fonts in another folder, since this machine may have the real ones."""
    world.knowledge = Knowledge()
    data = world.knowledge.data
    row = SystemFileRow((FOLDER,), ("fonts-sans",), along=("fonts-serif", "fonts-unknown"))
    world.knowledge.data = replace(
        data,
        system_files=replace(data.system_files, row=(row,), use=(USE,)),
        links={f"{FOLDER[1:]}/default.ttf": f"{FOLDER[1:]}/sans.ttf"},
    )
    with AptRepository(tmp_path / "repository") as repository, serve(tmp_path / "conda") as channel:
        repository.add("fonts-sans", {f"{FOLDER[1:]}/sans.ttf": b"sans"})
        repository.add("fonts-serif", {f"{FOLDER[1:]}/serif.ttf": b"serif"})
        repository.publish()
        repository.configure(world.root)
        world.variables = {**channel.variables, "LIBSHIM_DISTRIBUTION": "on"}
        yield world


def install(world, summary="Typesets letters", source=SOURCE):
    file = world.site / "user/__init__.py"
    file.parent.mkdir()
    file.write_text(source)
    metadata = world.add_distribution("user", "1", [file]) / "METADATA"
    metadata.write_text(f"Name: user\nVersion: 1\nSummary: {summary}\n")


def show(world, expression):
    done = world.run(world.python, "-c", f"import os, user; print({expression})")
    return (done.stdout + done.stderr).strip()


def test_a_package_that_sets_text_is_warned_of_and_then_given_fonts(world):
    install(world)
    report = world.check()
    assert report.ok
    assert codes(report, "warning") == ["missing-data"]

    report = world.fix(offline=False)

    assert codes(report) == []
    assert show(world, "user.list_fonts()") == "['default.ttf', 'sans.ttf', 'serif.ttf']"
    assert show(world, "open(os.environ['TOY_FONTS'] + '/default.ttf').read()") == "sans"
    assert not world.fix().changed


def test_a_path_in_a_bundled_library_counts_too(world):
    install(world, source="")
    put(world.site / "user", "libengine.so", source=f'const char folder[] = "{FOLDER}";')

    assert codes(world.check()) == ["missing-data"]


def test_without_consent_the_fonts_hold_nothing_up(world):
    install(world)

    report = fix(world.request(), RepairMode(consent=lambda plan: False)).report

    assert (report.ok, report.changed, codes(report)) == (True, False, ["missing-data"])


@pytest.mark.parametrize("case", ["other purpose", "no sign", "own copy", "found elsewhere"])
def test_a_package_that_does_without_gets_nothing(world, case):
    summary = "Crops photographs" if case == "other purpose" else "Typesets letters"
    install(world, summary, "" if case == "no sign" else SOURCE)
    if case == "own copy":
        world.add_distribution("font-toy", "1", [world.site / "font_toy/toy.ttf"])
    if case == "found elsewhere":
        (world.home / ".fonts").mkdir()
        (world.home / ".fonts/own.ttf").touch()

    report = world.fix(offline=False)

    assert (report.changed, codes(report)) == (False, [])
