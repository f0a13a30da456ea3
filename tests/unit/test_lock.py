"""`lock`, and `fix --from` it on another machine, which has its own home, store and mirror."""

import json
import shutil
from dataclasses import replace

import pytest

from libshim.commands import fix as fix_command
from libshim.commands.lock import lock
from libshim.model.errors import LibshimError
from libshim.repair.mode import RepairMode
from tests.support.indexes import serve, sha256
from tests.support.ordinary import NAME, cog, gadget, imported
from tests.support.world import World, codes, cudnn, put, snapshot, toolkit, toy, xla_tools

pytestmark = pytest.mark.slow

FFI = "libffi.so.6"


def add_ffi(server, version, teeth):
    library = toy(FFI, source=f"int value = {teeth};")
    return server.add_conda("libffi", version, {f"lib/{FFI}": library.read_bytes()})


def machine(directory, server, name="env"):
    world = gadget(World(directory, name=name))
    world.variables = {**server.variables, "LIBSHIM_DISTRIBUTION": "off"}
    return world


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """It takes one library from a folder, and what that one links from a conda package."""
    directory = tmp_path_factory.mktemp("first")
    with serve(directory / "server") as server:
        world = machine(directory, server)
        world.package = add_ffi(server, "3.2.1", 1)
        world.cog = cog(directory / "cogs", 12, needs=(FFI,))
        assert world.fix(offline=False, needs=[NAME], search=[world.cog.parent]).ok
    world.lock, _ = lock(world.request(), "libshim.lock")
    return world


@pytest.fixture
def mirror(tmp_path):
    with serve(tmp_path / "server") as server:
        add_ffi(server, "3.2.2", 2)
        yield server


@pytest.fixture
def second(open_path, first, mirror):
    world = machine(open_path, mirror, "project/.venv")
    cog(world.home / "a", 13)
    shutil.copy(first.cog, cog(world.home / "b", 0))
    return world


def copy_package(first, mirror):
    """The archive itself, since two that are made alike hold different times."""
    ours = add_ffi(mirror, "3.2.1", 1)
    index, old = ours.with_name("repodata.json"), (sha256(ours), ours.stat().st_size)
    shutil.copy(first.package, ours)
    text = index.read_text().replace(old[0], sha256(ours))
    index.write_text(text.replace(f'"size": {old[1]}', f'"size": {ours.stat().st_size}'))


def follow(world, path, yes=True, **flags):
    consent = (lambda plan: True) if yes else None
    return fix_command.fix_from_lock(
        world.request(), path, RepairMode(consent=consent, **flags)
    ).report


def test_it_names_nothing_of_the_machine(first):
    text = first.lock.read_text()
    assert f'[consumers.gadget.files."{FFI}".package]\nkind = "conda"\nname = "libffi"' in text
    assert sha256(first.cog) in text
    assert sha256(first.package) in text
    assert "/" not in text
    assert "127.0.0.1" not in text


def test_the_same_files_come_from_another_mirror_and_another_folder(first, second, mirror):
    copy_package(first, mirror)
    before = snapshot(second.env)
    refused = follow(second, first.lock, yes=False)
    assert "consent-needed" in codes(refused)
    assert f"--from {first.lock}" in "".join(finding.hint for finding in refused.findings)
    assert snapshot(second.env) == before

    done = second.cli("fix", "--yes", "--from", first.lock, second.env)

    assert done.returncode == 0, done.stderr
    assert imported(second) == ("12", "")
    assert lock(second.request(), "again.lock")[0].read_text() == first.lock.read_text()
    assert not follow(second, first.lock, offline=True).changed


@pytest.mark.parametrize(
    ("lacking", "name", "cause"),
    [
        ("package", FFI, "`libffi-3.2.1-0.conda`, which none of your mirrors offers"),
        ("hash", FFI, "has another SHA-256 than the lock's"),
        ("file", NAME, "no file on this machine has the SHA-256"),
    ],
)
def test_it_says_which_file_it_cannot_get(first, second, mirror, lacking, name, cause):
    if lacking == "hash":
        add_ffi(mirror, "3.2.1", 99)
    elif lacking == "file":
        copy_package(first, mirror)
        shutil.rmtree(second.home / "b")
    before = snapshot(second.env)
    with pytest.raises(LibshimError, match=f"cannot get the `{name}`") as caught:
        follow(second, first.lock)
    assert cause in caught.value.cause
    assert snapshot(second.env) == before
    assert not [path for path in mirror.paths() if path.endswith(".conda")]


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ('version = "1.0"', 'version = "0.9"', "it is for gadget 0.9, and here is gadget 1.0"),
        ('= "gadget"', '= "gizmo"', "here is no `gizmo`"),
        ('"linux-', '"windows-', "it is for windows-.*, and this is linux-"),
        ("format = 1", "format = 3\nnovel = 1", "newer libshim: its format is 3"),
        ('"conda"', '"Conda"', "kind"),
        ("format = 1", "<<<<<<< HEAD\nformat = 1", "merge conflict"),
        ('sha256 = "', 'sha256 = "x', "sha256"),
        (f'"gadget:{NAME}"', '"gadget:../x.so"', "file name"),
    ],
)
def test_another_lock_is_refused_with_the_difference(first, world, right, wrong, words):
    path = world.home / "x.lock"
    assert right in first.lock.read_text()
    path.write_text(first.lock.read_text().replace(right, wrong, 1))
    with pytest.raises(LibshimError, match=words) as caught:
        follow(gadget(world), path, offline=True)
    assert caught.value.exit_status == 2


def test_plain_fix_follows_the_projects_lock_while_it_fits(first, second, mirror):
    def fix(**flags):
        return fix_command.fix(
            second.request(**flags), RepairMode(consent=lambda plan: True)
        ).report

    copy_package(first, mirror)
    shutil.copy(first.lock, second.env.parent)
    assert codes(fix()) == []
    assert imported(second) == ("12", "")

    assert codes(fix(no_lock=True, search=[second.home / "a"])) == []
    assert imported(second) == ("13", "")
    second.env.parent.chmod(0o777)
    assert codes(fix()) == ["untrusted-file"]
    second.env.parent.chmod(0o755)
    assert fix().changed
    assert imported(second) == ("12", "")

    gadget(second, "2.0")
    assert codes(fix()) == ["stale-lock"]
    assert imported(second) == ("12", "")


@pytest.mark.parametrize("code", ["consent-needed", "download-failed", "verify-failed"])
def test_no_package_is_fixed_unless_all_are(first, second, mirror, code):
    copy_package(first, mirror)
    put(second.site / "other", "_m.abi3.so", needs=("libspare.so.1",))
    put(second.home / "c", "libspare.so.1")
    if code == "download-failed":
        mirror.fault = lambda path: (404, {}, b"") if path.endswith(".conda") else None
    elif code == "verify-failed":
        (second.site / "gadget/__init__.py").write_text("import os; os.abort()")
    before = snapshot(second.env)
    flags = [] if code == "consent-needed" else ["--yes"]

    done = second.cli("fix", "--json", *flags, "--from", first.lock, second.env)

    assert done.returncode == 1
    assert snapshot(second.env) == before
    assert code in [finding["code"] for finding in json.loads(done.stdout)["findings"]]


def test_a_toolkit_is_held_to_the_lock_and_gets_no_extras(tmp_path):
    one, other = (World(tmp_path / name).install_tensorflow("2.2.0") for name in "ab")
    assert one.fix(search=[cudnn(toolkit(one.home / "cuda", "10.1"), "7.6.5")]).ok
    project = other.home / "project"
    project.mkdir()
    (project / ".venv").symlink_to(other.env)
    lock(one.request(), str(project / "libshim.lock"))
    xla_tools(toolkit(other.home / "cuda", "10.1"), "10.1.243")
    put(other.home / "a", "libcudnn.so.7", "7.6.5", source="int another;")
    cudnn(other.home / "b", "7.6.5")

    request = other.request(host=replace(other.host, cwd=project))
    links = fix_command.fix(request, RepairMode(offline=True)).report.links

    assert other.loaded()["libcudnn.so.7"].parent == other.home / "b"
    assert {link.name for link in links} == {link.name for link in one.fix().links}


def test_only_a_sound_fix_is_locked_and_no_other_file_is_overwritten(first, world):
    (world.home / "uv.lock").write_text("version = 1\n")
    with pytest.raises(LibshimError, match="is not a lock of libshim's"):
        lock(first.request(), str(world.home / "uv.lock"))
    with pytest.raises(LibshimError, match="has no fix to lock"):
        lock(world.request(), "libshim.lock")
