"""`fix` cures each listed job, and leaves healthy packages be."""

import json

import pytest

from tests.field.jobs import Job, load_batch
from tests.field.outcomes import Verdict
from tests.field.repair import repair
from tests.field.settings import SETTINGS
from tests.field.workspace import Case
from tests.support.accounts import installed_libshim

JOBS = {job.name: job for job in load_batch("listed")}
ONLY_A_RUN_SHOWS = ["geodjango", "spatialite"]  # The job itself turns the feature on.
CASES = [("bookworm-venv", name) for name in JOBS if name not in ONLY_A_RUN_SHOWS]
CASES += [("trixie-conda", name) for name in ("pyzbar", "weasyprint", "graphviz")]


@pytest.mark.parametrize(("setting", "name"), CASES)
def test_plain_fix_cures_the_job(workspace, setting, name):
    outcome = repair(workspace, JOBS[name], SETTINGS[setting], installed_libshim())

    assert outcome.verdict is Verdict.CURED, outcome.log


@pytest.mark.parametrize("name", ["resvg", "midi2audio"])
def test_plain_fix_supplies_the_data_that_a_package_is_there_to_use(workspace, name):
    (job,) = [each for each in load_batch("practice") if each.name == name]

    outcome = repair(workspace, job, SETTINGS["bookworm-venv"], installed_libshim())

    assert outcome.verdict is Verdict.CURED, outcome.log


def test_plain_fix_supplies_x11_to_a_package_that_is_built_on_tkinter(workspace):
    (job,) = [each for each in load_batch("fifteenth") if each.name == "customtkinter"]

    outcome = repair(workspace, job, SETTINGS["bookworm-conda"], installed_libshim())

    assert outcome.verdict is Verdict.CURED, outcome.log


@pytest.mark.parametrize("name", ONLY_A_RUN_SHOWS)
def test_a_watched_run_cures_the_job(workspace, name):
    outcome = repair(workspace, JOBS[name], SETTINGS["bookworm-venv"], installed_libshim())

    assert outcome.cured_by_command, outcome.log


@pytest.mark.parametrize("name", ["dm-reverb", "roadrunner", "pyarrow-pyicu", "r-xml2", "lxml"])
def test_plain_fix_cures_a_fault_of_conda(workspace, name):
    (job,) = [each for each in load_batch("conda") if each.name == name]

    outcome = repair(workspace, job, SETTINGS["bookworm-conda"], installed_libshim())

    assert outcome.verdict is Verdict.CURED, outcome.log


def test_a_healthy_scientific_environment_downloads_nothing(workspace):
    packages = "astropy av h5py matplotlib numba pandas pyarrow scikit-image scikit-learn sphinx"
    job = Job("healthy", "science", "library", packages.split(), apt="", job="")
    setting = SETTINGS["bookworm-venv"]
    with workspace.case_folder(job, setting) as folder:
        user = workspace.root(setting.release).user_in(folder)
        environment = Case(workspace, job, setting, user).environment
        done = user.run(installed_libshim(), "fix", "--yes", "--json", environment)

    report = json.loads(done.stdout)
    assert (done.returncode, report["downloads"], report["links"]) == (0, [], [])
