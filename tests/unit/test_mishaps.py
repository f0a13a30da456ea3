"""libshim believes the disk over its own records, and loses nothing that was there."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from libshim.formats.receipt import RECEIPT_FILE
from tests.support.mishaps import VITAL, App
from tests.support.world import codes, cudnn, put, snapshot, toolkit

pytestmark = pytest.mark.slow


@pytest.fixture
def app(tmp_path):
    app = App(tmp_path)
    yield app
    app.set_writable(True)


@contextmanager
def out_of_reach(folder):
    aside = folder.rename(folder.with_name("aside"))
    yield
    aside.rename(folder)


@pytest.mark.parametrize("what", VITAL)
def test_a_damaged_file_fails_check_and_a_plain_fix_mends_it(app, what):
    assert app.cure().ok
    app.damage(what, 0.8)
    assert (app.imports(), app.check().ok) == (False, False)
    assert codes(app.fix()) == []
    assert app.imports()


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_need_lapses_with_the_build_that_linked_it(app, is_recorded):
    put(app.source, "libplugin.so.1")
    app.cure(needs=[app.library, "app:libplugin.so.1"])
    for path in () if is_recorded else app.env.glob(".libshim/*/*.json"):  # As in format 1.
        path.write_text(path.read_text().replace('"evident"', '"unknown"'))
    (app.source / app.library).unlink()
    app.install(2)

    report = app.fix()

    assert {link.name for link in report.links} == {"libtop.so.2", "libbase.so.1", "libplugin.so.1"}
    assert (codes(report), codes(app.check()), app.imports()) == ([], [], True)


def test_a_need_for_a_second_version_is_kept(app):
    app.cure(needs=["app:libtop.so.2"])
    assert {"libtop.so.1", "libtop.so.2"} < {link.name for link in app.fix().links}


def test_a_fix_made_while_read_only_moves_in_once_it_can(app):
    before = snapshot(app.site)
    app.set_writable(False)
    app.obediently("fix", app.env, "--offline", "--need", app.library, "--search", app.source)
    assert not app.imports()
    app.set_writable(True)

    assert codes(app.fix()) == []

    assert app.imports()
    assert not list(app.host.data_directory.glob("shims/*"))
    app.undo()
    assert snapshot(app.site) == before


def test_an_emptied_activation_script_is_written_again(app):
    app.as_conda().cure()
    script = app.env / "etc/conda/activate.d/libshim.sh"
    text = script.read_text()
    script.write_text("")
    assert (app.fix().changed, script.read_text()) == (True, text)


def test_undo_does_not_claim_to_have_removed_a_fix_that_it_cannot(app):
    app.cure()
    other = put(app.directory / "other", app.library).parent
    app.set_writable(False)
    app.obediently("fix", app.env, "--offline", "--search", other)

    first, second = app.obediently("undo", app.env), app.obediently("undo", app.env)

    assert "is as it was" not in first.stdout
    assert "still has a fix" in first.stdout
    assert (second.returncode, "read-only" in second.stderr) == (1, True)
    assert app.imports()


@pytest.mark.parametrize("is_moved", [False, True])
def test_undo_finds_the_hook_when_the_shims_folder_is_gone(app, is_moved):
    before = snapshot(app.as_conda().env)
    app.cure()
    shutil.rmtree(app.env / ".libshim")
    app.damage("module", None)  # Its bytecode stays.
    app.env = app.env.rename(app.directory / "moved") if is_moved else app.env
    assert app.undo().changed
    assert snapshot(app.env) == before


@pytest.mark.parametrize("python", ["dangling", "deleted"])
def test_undo_needs_no_python(app, python):
    before = snapshot(app.site)
    app.cure()
    app.python.unlink()
    if python == "dangling":
        app.python.symlink_to(app.directory / "uninstalled")
    assert app.undo().changed
    assert (snapshot(app.site), (app.env / ".libshim").exists()) == (before, False)
    assert not list(app.host.data_directory.glob("targets/*"))


def test_undo_removes_the_fix_of_a_deleted_program(app):
    library = put(app.home, "libuser.so", needs=(app.library,))
    assert app.fix(target=str(library), search=[app.source]).ok
    library.unlink()
    assert app.cli("undo", library).returncode == 0
    assert not list(app.host.data_directory.glob("shims/*"))
    assert app.cli("undo", library).returncode == 2


@pytest.mark.parametrize(
    ("lost", "mode"), [("receipt", None), ("pointer", "auto"), ("every receipt", None)]
)
def test_the_only_copy_and_the_need_outlive_a_damaged_record(app, lost, mode):
    put(app.source, "libplugin.so.1")
    app.cure(link_mode="copy", needs=[app.library, "app:libplugin.so.1"])
    shutil.rmtree(app.source)
    if lost == "every receipt":
        for path in app.env.glob(".libshim/*/*.json"):
            path.unlink()
    else:
        app.damage(lost, 0.3)

    assert app.fix(link_mode=mode).ok
    app.prune()

    code = "import app, ctypes; ctypes.CDLL('libplugin.so.1')"
    assert app.run(app.python, "-c", code).returncode == 0


def test_a_sound_copy_beats_its_damaged_original(app):
    app.cure(link_mode="copy")
    (app.source / app.library).write_bytes(b"\x7fELF")
    assert app.fix().ok
    app.prune()
    assert app.imports()


def test_a_fix_that_fails_changes_nothing_that_was_there(app):
    app.cure()
    with out_of_reach(app.source):
        report = app.fix()
    assert (report.ok, report.changed) == (False, False)
    assert app.imports()


def test_a_fix_that_half_fails_adds_to_what_was_there(world):
    world.install_tensorflow("2.2.0")
    mounted = cudnn(world.directory / "mounted", "7.6.5")
    world.fix(search=[mounted])
    with out_of_reach(mounted):
        report = world.fix(search=[toolkit(world.directory / "cuda", "10.1")])
    assert (report.ok, report.changed) == (False, True)
    assert world.has_gpu()
    with out_of_reach(mounted):
        world.fix(link_mode="copy")
    shutil.rmtree(world.directory / "cuda")
    assert world.has_gpu()


def test_a_failed_fix_after_an_upgrade_leaves_the_way_back(app):
    app.cure(link_mode="copy")
    shutil.rmtree(app.source)
    app.install(2)
    assert not app.fix(needs=[app.library]).ok
    app.prune()
    app.install(1)
    app.fix()
    assert app.imports()


# Each prints a line when it has started, and takes its next step when its input ends.
JOBS = {
    "run": lambda app: [
        *(sys.executable, "-m", "libshim", "run", "--target", app.source / "libtop.so.1", "--"),
        *("env", "-i", "sh", "-c", "echo; cat"),
    ],
    "import": lambda app: [app.python, "-uc", "import app, sys; print(); sys.stdin.read()"],
}


@pytest.mark.parametrize("job", JOBS)
def test_prune_keeps_the_fix_that_a_job_started_with(app, job):
    flags = {"target": str(app.source / "libtop.so.1"), "needs": []} if job == "run" else {}
    app.cure(link_mode="copy", **flags)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(JOBS[job](app), env=app.host.variables, **pipes) as process:
        assert process.stdout.readline() == b"\n"
        assert app.cure(link_mode="symlink", **flags).changed
        pruning = app.prune()
        (earlier,) = pruning.in_use
        assert (pruning.generations, (earlier / RECEIPT_FILE).exists()) == ((), True)
    assert app.prune().generations == (earlier,)


def test_on_a_shared_disk_an_earlier_fix_stays_for_jobs_on_other_nodes(app):
    (app.root / "proc").unlink()
    (app.root / "proc/self").mkdir(parents=True)
    (app.root / "proc/self/mounts").write_text(f"server:/x {app.env} nfs4 rw 0 0\n")
    app.cure(link_mode="copy")
    app.cure(link_mode="symlink")
    assert app.prune().is_empty
    subprocess.run(["touch", "-d", "15 days ago", *app.vital("pointer")], check=True)
    assert len(app.prune().generations) == 1
