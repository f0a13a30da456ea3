"""Each route by which a watched command can ask for a library."""

import shutil

import _cffi_backend
import pytest

from tests.support.watched import OPENER, ROUTES, Session, links
from tests.support.world import codes, put, snapshot
from tests.unit.test_any_binary import program


@pytest.fixture
def session(world):
    return Session(world)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.slow
def test_each_route_works_afterwards_without_libshim(session, world, route):
    session.given(ROUTES[route])
    put(world.site / "pkg", "libopener.so", source=OPENER)
    put(world.home, "plugin.so", needs=("libanswer.so.1",))
    if "child" in route:
        program(world.home / "app")
    if "cffi" in route:
        shutil.copy(_cffi_backend.__file__, world.site)
    assert not session.works()

    report = session.fix()

    assert (report.ok, report.changed, session.runs) == (True, True, 2)
    assert set(links(report).values()) == {("pkg",)}
    assert session.works()


def test_check_reports_and_changes_nothing(session, world):
    before = snapshot(session.given(f"probe('absent'); {ROUTES['ctypes']}").world.env)
    report = session.check()
    needs = {need.name: (need.required, need.wanted_by) for need in report.needs}
    assert needs == {"libanswer.so.1": (True, ("pkg",)), "libabsent.so.1": (False, ("pkg",))}
    assert (report.ok, session.runs, snapshot(world.env)) == (False, 1, before)
    assert f" -- {world.python} {session.script}`" in report.findings[0].hint
    assert codes(session.given("sys.exit(3)").check()) == ["command-failed"]


def test_a_complaint_about_a_library_covers_the_versions_in_its_name(session):
    for stem in ("answer-2.0", "answer-1.0"):
        put(session.libraries, f"lib{stem}.so.0")
    (session.libraries / "libanswer.so.1").unlink()
    stems = "('rewsna'[::-1] + end for end in ('-2.0', '-1.0', ''))"
    session.given(f"assert any(map(ctypes.util.find_library, {stems})), 'no libanswer'")

    report = session.fix()

    assert [name.partition(".so")[0] for name in links(report)] == ["libanswer-2.0"]
    assert session.works()
