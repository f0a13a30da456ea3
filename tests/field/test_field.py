"""Plain `fix` cures each listed job that lacks only libraries."""

import pytest

from tests.field.jobs import load_batch
from tests.field.outcomes import Verdict
from tests.field.repair import repair
from tests.field.settings import SETTINGS
from tests.field.workspace import Workspace
from tests.support.accounts import installed_libshim

JOBS = {job.name: job for job in load_batch("listed") if job.kind == "library"}
CASES = [("bookworm-venv", name) for name in JOBS]
CASES += [("trixie-conda", "pyzbar"), ("trixie-conda", "weasyprint")]


@pytest.fixture(scope="module")
def workspace():
    with Workspace() as shared:
        yield shared


@pytest.mark.parametrize(("setting", "name"), CASES)
def test_plain_fix_cures_the_job(workspace, setting, name):
    outcome = repair(workspace, JOBS[name], SETTINGS[setting], installed_libshim())

    assert outcome.verdict is Verdict.CURED, outcome.log
