"""Libraries that need their package whole, linked from a prefix of a loopback conda channel."""

import shutil
import sys

import pytest

from libshim.commands.export import export
from libshim.commands.fix import fix_from_file
from libshim.commands.lock import lock
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.repair.mode import RepairMode
from libshim.store import Store
from tests.support.archives import PLACEHOLDER, Symlink
from tests.support.indexes import serve
from tests.support.interruptions import kill_fix_while_installing
from tests.support.world import World, codes, snapshot, toy

pytestmark = pytest.mark.slow

NEED = "user:libtoy.so.1"
SOURCE = """
import ctypes
def call(function, library="libtoy.so.1"):
    function = getattr(ctypes.CDLL(library), function)
    function.restype = ctypes.c_char_p
    return function().decode()
def table():
    return open(call("table")).read()
"""
ACTIVATION = b'export TOY_DATA="$CONDA_PREFIX/share/toy"\nexport TOY_NETWORK=ON\n'


def library(name, needs=(), **returns):
    """Return a package's member: a library whose functions return these texts."""
    source = "".join(f'char *{key}(void) {{ return "{text}"; }}' for key, text in returns.items())
    return {f"lib/{name}": toy(name, needs=needs, source=source).read_bytes()}


def add_toy(channel, version="1", *, name="toy", links="libbase.so.2", depends=("base",)):
    """Add a package whose library has the path of its table compiled in."""
    members = library(f"lib{name}.so.1", [links], table=f"{PLACEHOLDER}/share/{name}/table")
    members[f"share/{name}/table"] = f"{name} {version}".encode()
    members[f"etc/conda/activate.d/{name}.sh"] = ACTIVATION
    channel.add_conda(name, version, members, depends=list(depends))


def new_world(directory, channel=None):
    return install_user(World(directory), channel)


def install_user(world, channel):
    (world.site / "user").mkdir()
    (world.site / "user/__init__.py").write_text(SOURCE)
    world.variables = dict(channel.variables) if channel else {}
    return world


@pytest.fixture
def channel(world, tmp_path):
    with serve(tmp_path / "server") as server:
        members = library("libbase.so.2", maker="conda") | library("libunused.so.1")
        server.add_conda("base", "1", members)
        add_toy(server)
        install_user(world, server)
        yield server


def python(world, code, first="os"):
    done = world.run(world.python, "-c", f"import {first}, os, user; print({code})")
    return (done.stdout + done.stderr).strip()


def store_of(world):
    return Store(world.home / ".local/share/libshim/store")


def list_folders(store):
    """Return the store's entries, and any drafts."""
    return [path for path in (store.directory / "entries").iterdir() if path.is_dir()]


def fix(world, *needs, **flags):
    return world.fix(needs=list(needs or [NEED]), offline=False, **flags)


def downloaded(report):
    return [download.package for download in report.downloads]


def test_a_library_finds_its_files_and_nothing_else_is_exposed(world, channel):
    before = snapshot(world.env)
    report = fix(world)
    assert (codes(report), downloaded(report)) == ([], ["base", "toy"])
    assert [link.name for link in report.links] == ["libbase.so.2", "libtoy.so.1"]
    assert python(world, "user.table()") == "toy 1"
    assert python(world, "[name for name in os.environ if 'TOY' in name]") == "['TOY_DATA']"
    assert python(world, "os.listdir(os.environ['TOY_DATA'])") == "['table']"
    assert "cannot open" in python(world, "user.call('table', 'libunused.so.1')")
    assert codes(world.check()) == []
    assert not world.fix().changed

    store_of(world).prune(dry_run=False)
    assert python(world, "user.table()") == "toy 1"
    world.undo()
    store_of(world).prune(dry_run=False)
    assert (snapshot(world.env), store_of(world).entries()) == (before, [])


def test_a_dependency_that_needs_its_files_makes_the_package_whole(world, channel):
    channel.add_conda("top", "1", library("libtop.so.1", ["libtoy.so.1"]), depends=["toy"])
    assert fix(world, "user:libtop.so.1").ok
    assert python(world, "user.table()") == "toy 1"


def test_a_name_that_is_a_link_into_another_package(world, channel):
    members = {"lib/libblas.so.93": Symlink("libbase.so.2")}
    channel.add_conda("libblas", "3", members, depends=["base"])
    assert fix(world, "user:libblas.so.93").ok
    assert python(world, "user.call('maker', 'libblas.so.93')") == "conda"


def test_a_dependency_in_a_subfolder_is_linked(world, channel):
    members = {"lib/inner/libinner.so": toy("libinner.so").read_bytes()}
    channel.add_conda("inner", "1", members)
    add_toy(channel, "2", links="libinner.so", depends=["inner"])
    assert fix(world).ok
    assert python(world, "user.table()") == "toy 2"


def test_a_prefixs_own_dependency_beats_the_machines(world, channel):
    channel.add_conda("selinux", "1", library("libselinux.so.1", maker="conda"))
    add_toy(channel, "2", links="libselinux.so.1", depends=["selinux"])
    assert fix(world).ok
    assert python(world, "user.call('maker')") == "conda"


@pytest.mark.parametrize("first", ["ssl", "user"])
def test_python_and_a_prefix_each_keep_their_own_openssl(world, channel, first):
    channel.add_conda("openssl", "3.9", library("libssl.so.3", maker="conda"))
    add_toy(channel, "2", links="libssl.so.3", depends=["openssl >=3.9"])
    assert fix(world).ok
    code = "user.call('maker'), __import__('ssl').OPENSSL_VERSION[:7]"
    assert python(world, code, first) == "conda OpenSSL"


def test_libraries_that_are_asked_for_together_share_a_prefix(world, channel):
    add_toy(channel, name="other")
    assert fix(world, "user:libbase.so.2", NEED, "user:libother.so.1").ok
    (entry,) = store_of(world).entries()
    assert {"libtoy.so.1", "libother.so.1", "libbase.so.2"} <= entry.paths_by_name.keys()


def test_a_later_library_may_come_from_a_second_prefix(world, channel):
    add_toy(channel, name="other")
    fix(world)
    assert fix(world, "user:libother.so.1").ok
    code = "user.table(), open(user.call('table', 'libother.so.1')).read()"
    assert python(world, code) == "toy 1 other 1"


def test_a_second_environment_needs_no_network(world, channel, tmp_path):
    fix(world)
    second = install_user(World(world.directory, name="second"), None)
    assert second.fix(needs=[NEED]).ok
    assert python(second, "user.table()") == "toy 1"


def test_a_fix_from_the_store_imports_no_client_of_an_index(world, channel):
    fix(world)
    world.undo()
    done = world.cli("fix", "--yes", world.env, "--need", NEED, PYTHONPROFILEIMPORTTIME=1)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "libshim.repair.engine" in imported) == (0, True)
    assert imported.isdisjoint(["requests", "rattler"])


def test_a_prefix_in_a_store_that_has_moved_is_not_used(world, channel, tmp_path):
    fix(world)
    other = new_world(tmp_path / "other", channel)
    shutil.move(store_of(world).directory, store_of(other).directory)
    assert fix(other).ok
    assert python(other, "user.table()") == "toy 1"


def test_a_lock_gives_the_same_releases(world, channel, tmp_path):
    fix(world)
    path, _ = lock(world.request(), str(tmp_path / "a.lock"))
    add_toy(channel, "2")
    other = new_world(tmp_path / "other", channel)
    report = fix_from_file(other.request(), str(path), RepairMode(consent=lambda _: True)).report
    assert codes(report) == []
    assert python(other, "user.table(), 'TOY_DATA' in os.environ") == "toy 1 True"
    again, _ = lock(other.request(), str(tmp_path / "b.lock"))
    assert again.read_text() == path.read_text()


def test_a_bundle_installs_in_another_store_with_no_network(world, channel, tmp_path):
    fix(world)
    export(world.request(), str(tmp_path / "a.zip"), NULL_PROGRESS)
    shutil.rmtree(store_of(world).directory)
    other = new_world(tmp_path / "other")
    assert fix_from_file(other.request(), str(tmp_path / "a.zip"), RepairMode()).report.ok
    assert python(other, "user.table(), 'TOY_DATA' in os.environ") == "toy 1 True"


def test_a_dry_run_does_not_say_that_search_takes_the_archives(world, channel):
    done = world.cli("fix", "--dry-run", world.env, "--need", NEED)
    assert "toy 1" in done.stdout
    assert "--search" not in done.stdout


def test_an_older_release_is_taken_if_the_newest_needs_another_glibc(world, channel):
    channel.add_conda("modern", "1", depends=["__glibc >=2.999"])
    add_toy(channel, "2", depends=["base", "modern"])
    assert fix(world).ok
    assert python(world, "user.table()") == "toy 1"


@pytest.mark.parametrize("dependency", ["modern", "__glibc >=2.999"])
def test_no_solution_for_this_glibc_is_said(world, channel, dependency):
    channel.add_conda("modern", "1", depends=["__glibc >=2.999"])
    add_toy(channel, depends=["base", dependency])
    report = fix(world)
    assert (report.ok, report.downloads, report.links) == (False, (), ())
    assert "needs glibc 2.999" in str(report.findings)


def test_a_channel_that_is_down_is_named_or_passed_over(world, channel):
    before = snapshot(world.env)
    channel.fault = lambda path: (403, {}, b"") if "/down/" in path else None
    world.variables["LIBSHIM_CONDA_CHANNELS"] = f"{channel.url}/down"
    with pytest.raises(LibshimError, match=r"could not look up `libtoy\.so\.1`.*403"):
        fix(world)
    assert snapshot(world.env) == before

    world.variables["LIBSHIM_CONDA_CHANNELS"] = f"{channel.url}/down {channel.channel_url}"
    assert fix(world).ok


def test_a_store_path_that_is_too_long_changes_nothing(world, channel, tmp_path):
    before = snapshot(world.env)
    store = Store(tmp_path / ("long" * 60))
    world.variables["LIBSHIM_STORE"] = str(store.directory)
    with pytest.raises(LibshimError, match="the store's path is too long for `toy 1`"):
        fix(world)
    assert (snapshot(world.env), list_folders(store)) == (before, [])


@pytest.mark.slow
def test_a_disk_that_fills_up_changes_nothing(world, channel):
    channel.add_conda("large", "1", {"share/large": bytes(8 << 20)})
    # This one is still being unpacked when the other fails.
    channel.add_conda("many", "1", {f"share/{number}/file": b"" for number in range(4000)})
    add_toy(channel, "2", depends=["base", "large", "many"])
    before = snapshot(world.env)
    command = [sys.executable, "-m", "libshim", "fix", "--yes", world.env, "--need", NEED]
    done = world.run("sh", "-c", 'ulimit -f 2048; exec "$@"', "sh", *command, **channel.variables)
    assert done.returncode == 1
    assert "File too large" in done.stderr
    assert (snapshot(world.env), list_folders(store_of(world))) == (before, [])
    assert fix(world).ok


def test_a_kill_while_installing_changes_nothing(world, channel):
    add_toy(channel, "2", depends=["base", "slow"])
    kill_fix_while_installing(world, channel, NEED)
    assert store_of(world).entries() == []
    assert "cannot open" in python(world, "user.table()")
    assert fix(world).ok
    assert python(world, "user.table()") == "toy 2"
    assert len(list_folders(store_of(world))) == 1


def test_a_library_is_not_taken_from_a_prefix_that_was_made_for_another(world, channel):
    fix(world)
    world.undo()
    assert downloaded(fix(world, "user:libbase.so.2", NEED)) == []
    world.undo()
    (world.site / "user/__init__.py").write_text("")

    report = fix(world, "user:libbase.so.2")

    assert downloaded(report) == ["base"]
    _, written = lock(world.request(), "libshim.lock")
    assert written.consumers["user"].prefixes == ()
