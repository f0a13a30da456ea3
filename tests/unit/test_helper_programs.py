"""Programs that a package starts, installed whole from a loopback conda channel."""

import json
import shutil
from pathlib import Path

import pytest

from libshim.commands.export import export
from libshim.commands.fix import fix_from_file
from libshim.commands.lock import lock
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.repair.mode import RepairMode
from libshim.repair.target_state import read_target_state
from libshim.store import Store
from tests.support.archives import PLACEHOLDER
from tests.support.indexes import serve
from tests.support.interruptions import kill_fix_while_installing
from tests.support.toys import compile_c
from tests.support.world import World, codes, snapshot, toy

pytestmark = pytest.mark.slow

NEED = "user:bin/frob"
SOURCE = """
import subprocess
def work(*words, program="frob"):
    return subprocess.run([program, *words], capture_output=True, text=True, check=True).stdout
OTHER = "frob-info"
"""
FROB = f'#!/bin/sh\necho "$(cat "{PLACEHOLDER}/share/frob/table") $(cat "$FROB_WORDS") $*"\n'
ACTIVATION = 'export FROB_WORDS="$CONDA_PREFIX/share/frob/words"\nexport FROB_NETWORK=ON\n'


def install_user(world):
    (world.site / "user").mkdir()
    (world.site / "user/__init__.py").write_text(SOURCE)
    return world


def add_frob(channel, version="1", depends=("frob-data",)):
    members = {"bin/frob": FROB.encode(), "bin/frob-info": b"#!/bin/sh\necho info\n"}
    members["bin/frob-unused"] = b"#!/bin/sh\n"
    members["share/frob/table"] = f"table{version}".encode()
    channel.add_conda("frob", version, members, depends=list(depends))


@pytest.fixture
def channel(world, tmp_path):
    install_user(world)
    with serve(tmp_path / "server") as server:
        data = {"share/frob/words": b"words", "etc/conda/activate.d/frob.sh": ACTIVATION.encode()}
        server.add_conda("frob-data", "1", {**data, "bin/frob-tool": b"#!/bin/sh\n"})
        add_frob(server)
        world.variables = server.variables
        yield server


def python(world, code, **variables):
    done = world.run(world.python, "-c", f"import os, shutil, user; print({code})", **variables)
    return (done.stdout + done.stderr).strip()


def store_of(world):
    return Store(world.home / ".local/share/libshim/store")


def other_machine(tmp_path, channel=None):
    world = install_user(World(tmp_path / "another machine's"))
    world.variables = channel.variables if channel else {}
    return world


def test_a_package_finds_its_program_with_nothing_activated(world, channel):
    before = snapshot(world.env)
    assert codes(world.check(needs=[NEED]), "error") == ["missing-program"]
    report = world.fix(needs=[NEED], offline=False)
    assert [download.package for download in report.downloads] == ["frob", "frob-data"]
    assert report.ok
    assert python(world, "user.work('a b', '$x')") == "table1 words a b $x"
    assert [(need.name, need.status) for need in world.check().needs] == [("frob", "ok")]
    assert not world.fix().changed
    world.undo()
    assert snapshot(world.env) == before


def test_only_the_programs_that_it_names_are_offered_and_no_variable(world, channel):
    world.fix(needs=[NEED], offline=False)
    names = ["frob", "frob-info", "frob-unused", "frob-tool"]
    assert python(world, f"list(filter(shutil.which, {names}))") == "['frob', 'frob-info']"
    assert python(world, "[name for name in os.environ if 'FROB' in name]") == "[]"
    unimported = world.run(world.python, "-c", "import shutil; print(shutil.which('frob'))")
    assert unimported.stdout == "None\n"


def test_the_machines_own_program_is_never_hidden(world, channel, tmp_path):
    (own := tmp_path / "bin/frob").parent.mkdir()
    own.write_text("#!/bin/sh\necho own\n")
    own.chmod(0o755)
    path = f"/usr/bin:/bin:{own.parent}"
    world.variables = {**channel.variables, "PATH": path}
    assert not world.fix(needs=[NEED], offline=False).downloads

    world.variables = channel.variables
    world.fix(needs=[NEED], offline=False)
    assert python(world, "user.work()", PATH=path) == "own"
    world.variables = {**channel.variables, "PATH": path}
    world.fix()  # Another node may still lack it.
    assert python(world, "user.work()") == "table1 words"


def test_a_program_of_the_environment_is_found_without_activation(world, channel):
    (own := world.env / "bin/frob").write_text("#!/bin/sh\necho environment\n")
    own.chmod(0o755)
    world.variables = {**channel.variables, "PATH": f"{own.parent}:/usr/bin:/bin"}
    assert not world.fix(needs=[NEED], offline=False).downloads
    assert python(world, "user.work()") == "environment"


def test_a_watched_run_shows_the_program(world, channel):
    done = world.cli(
        "fix", "--yes", world.env, "--", world.python, "-c", "import user; user.work()"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert python(world, "user.work()") == "table1 words"


def test_plain_fix_gives_a_wrapper_its_program(world, channel):
    (world.site / "pyfrob.py").write_text(SOURCE)
    assert codes(world.check(), "error") == ["missing-program"]
    assert world.fix(offline=False).ok
    assert python(world, "__import__('pyfrob').work()") == "table1 words"
    assert [(need.name, need.status) for need in world.check().needs] == [("frob", "ok")]
    assert not world.fix().changed


def test_a_second_environment_needs_no_network(world, channel, tmp_path):
    world.fix(needs=[NEED], offline=False)
    second = install_user(World(tmp_path, name="second"))
    assert second.fix(needs=[NEED], offline=True).ok
    assert python(second, "user.work()") == "table1 words"


def test_a_prefix_is_pruned_only_once_nothing_uses_it(world, channel):
    world.fix(needs=[NEED], offline=False)
    assert not store_of(world).prune(dry_run=False).entries
    world.undo()
    assert [str(entry.package) for entry in store_of(world).prune(False).entries] == ["frob 1"]
    assert not store_of(world).prefixes()


def test_a_prefix_that_has_lost_a_file_is_made_again(world, channel):
    world.fix(needs=[NEED], offline=False)
    (prefix,) = store_of(world).prefixes()
    (prefix.root / "bin/frob").unlink()
    assert "`frob` is gone" in python(world, "1")
    assert "missing-program" in codes(world.check())
    assert world.fix(offline=False).ok
    assert python(world, "user.work()") == "table1 words"


def test_no_download_without_consent(world, channel):
    assert "consent-needed" in codes(world.fix(needs=[NEED], offline=False, yes=False))
    assert len(world.fix(needs=[NEED], offline=False, dry_run=True).downloads) == 2
    assert not store_of(world).entries()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("unknown", "conda cannot give"), ("glibc", "glibc 99"), ("no program", "no such program")],
)
def test_with_no_source_the_finding_says_why(world, channel, fault, cause):
    if fault == "glibc":
        channel.add_conda("twiddle", "1", {"bin/twiddle": b""}, depends=["__glibc >=99"])
    elif fault == "no program":
        channel.add_conda("twiddle", "1", {"share/twiddle": b""})
    before = snapshot(world.env)
    report = world.fix(needs=["user:bin/twiddle"], offline=False)
    (finding,) = [finding for finding in report.findings if finding.severity == "error"]
    assert finding.code == "missing-program"
    assert cause in finding.hint
    assert snapshot(world.env) == before


def test_a_damaged_download_changes_nothing(world, channel):
    (archive,) = channel.folder.glob("*/*/frob-data-*")
    archive.write_bytes(b"x" * archive.stat().st_size)
    before = snapshot(world.env)
    report = world.fix(needs=[NEED], offline=False)
    assert codes(report, "error") == ["missing-program"]
    assert "could not download `frob-data 1`" in report.findings[0].hint
    assert snapshot(world.env) == before
    assert not list(store_of(world).directory.glob("entries/[!.]*"))


def test_a_kill_while_installing_leaves_no_prefix(world, channel):
    add_frob(channel, "2", depends=["frob-data", "slow"])
    kill_fix_while_installing(world, channel, NEED)
    assert not store_of(world).prefixes()
    assert world.fix(needs=[NEED], offline=False).ok
    assert python(world, "user.work()") == "table2 words"
    assert not list(store_of(world).directory.glob("entries/.tmp*"))


def test_a_lock_gives_the_same_releases(world, channel, tmp_path):
    world.fix(needs=[NEED], offline=False)
    path, _ = lock(world.request(), str(tmp_path / "a.lock"))
    add_frob(channel, "2")
    other = other_machine(tmp_path, channel)
    with pytest.raises(LibshimError, match="cannot get `frob-1"):
        fix_from_file(other.request(), str(path), RepairMode(offline=True))
    report = fix_from_file(other.request(), str(path), RepairMode(consent=lambda _: True)).report
    assert codes(report) == []
    assert python(other, "user.work()") == "table1 words"


def test_a_bundle_installs_in_another_store_with_no_network(world, channel, tmp_path):
    world.fix(needs=[NEED], offline=False)
    bundle = export(world.request(), str(tmp_path / "a.zip"), NULL_PROGRESS)
    shutil.rmtree(store_of(world).directory)
    other = other_machine(tmp_path)
    assert fix_from_file(other.request(), str(bundle.path), RepairMode(offline=True)).report.ok
    assert python(other, "user.work()") == "table1 words"


def test_a_program_that_does_not_load_is_not_called_a_fix(world, channel, tmp_path):
    linked = ["-Wl,--no-as-needed", toy("libabsent.so.1")]
    compile_c(tmp_path / "twiddle", "int main(void) { return 0; }", *linked)
    channel.add_conda("twiddle", "1", {"bin/twiddle": (tmp_path / "twiddle").read_bytes()})
    report = world.fix(needs=["user:bin/twiddle"], offline=False)
    assert "finds no fitting `libabsent.so.1`" in report.findings[0].hint
    assert not report.ok


@pytest.mark.parametrize(
    "code",
    [
        # It searches `PATH` by itself, so only its words show the program.
        "if not any(os.path.isfile(f'{each}/frob') for each in os.get_exec_path()):\n"
        "  sys.exit(\"Could not locate the 'frob' executable\")",
        # Any one of these will do, and the package of the second lacks it.
        "if not (shutil.which('frob') or shutil.which('frob-data')):\n"
        "  raise OSError('could not find a program; candidates are frob, frob-data')",
    ],
)
def test_a_watched_run_is_cured_by_the_program_that_it_complains_of(world, channel, code):
    command = [world.python, "-c", f"import os, shutil, sys\n{code}"]
    done = world.cli("fix", "--yes", world.env, "--", *command)
    assert done.returncode == 0, done.stderr
    assert world.run(*command).returncode == 0


def test_a_runtime_that_is_found_by_its_home_gets_that_variable(world, channel, tmp_path):
    channel.add_conda("openjdk", "1", {"bin/java": b"#!/bin/sh\n", "lib/jvm/lib/libjvm.so": b"jvm"})
    (world.site / "javabridge.py").write_text("import os\nHOME = os.environ.get('JAVA_HOME')\n")
    world.variables = {**channel.variables, "PATH": str(tmp_path)}

    assert [each.package for each in world.fix(offline=False).downloads] == ["openjdk"]

    [section] = read_target_state(world.request()).shim.sections
    [variable] = section.variables
    assert (variable.name, variable.unless_files) == ("JAVA_HOME", ("/usr/bin/java",))
    assert Path(variable.value, "lib/libjvm.so").read_bytes() == b"jvm"


def test_a_command_that_misses_a_systems_file_is_told_so(world):
    code = "import sys; sys.exit('Error opening /usr/share/libshim-toy/table: No such file')"
    done = world.cli("fix", "--json", world.env, "--", world.python, "-c", code)
    [finding] = [each for each in json.loads(done.stdout)["findings"] if "data" in each["code"]]
    assert "`/usr/share/libshim-toy/table`" in finding["message"]


def test_the_next_program_is_tried_if_a_package_turns_out_to_lack_the_first(world, channel):
    code = """import shutil
if not (shutil.which('frob-data') or shutil.which('frob')):
    raise OSError('could not find frob-data or frob')
"""
    done = world.cli("fix", "--yes", world.env, "--", world.python, "-c", code)
    assert done.returncode == 0, done.stderr
