"""Libraries that no row of the manifests names, from a conda channel, with files of their own."""

import hashlib
import os
import shutil

import pytest

from libshim.commands.export import export
from libshim.commands.fix import fix_from_file
from libshim.commands.lock import lock
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.net.conda_contents import MAX_RELEASES_INSPECTED
from libshim.net.conda_names import guess_package_names
from libshim.repair.mode import RepairMode
from tests.support.archives import Symlink
from tests.support.hosts import KNOWLEDGE
from tests.support.indexes import serve
from tests.support.world import World, toy

pytestmark = pytest.mark.slow

SHOWS = "import os, user; print(open(os.environ['MAGIC']).read())"


@pytest.fixture
def channel(world, tmp_path):
    (world.site / "user").mkdir()
    (world.site / "user/__init__.py").touch()
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        yield server


def library(name, **keywords):
    return {f"lib/{name}": toy(name, **keywords).read_bytes()}


def fetched(world, name, **flags):
    report = world.fix(needs=[f"user:{name}"], offline=False, **flags)
    return [f"{download.package} {download.version}" for download in report.downloads]


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("libpq.so.5", "libpq"),
        ("libzbar.so.0", "zbar"),
        ("libgfortran.so.4", "libgfortran4"),
        ("libXrender.so.1", "xorg-libxrender"),
        ("libxcb-cursor.so.0", "xcb-util-cursor"),
        ("libxcb-shm.so.0", "libxcb"),
        ("libpango-1.0.so.0", "pango"),
        ("libpq.dll", "libpq"),
        ("sqlite3.dll", "libsqlite"),
    ],
)
def test_likely_packages(name, package):
    assert package in guess_package_names(name)


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("libSM.so.96", "xorg-libsm"),
        ("libvulkan.so.91", "libvulkan-loader"),
        ("libicuuc.so.9", "icu"),
        ("libldap.so.92", "openldap"),
        ("libOpenCL.so.91", "ocl-icd"),
    ],
)
def test_a_package_is_found_under_an_unlike_name(world, channel, name, package):
    channel.add_conda(package, "1", library(name))
    assert fetched(world, name, dry_run=True) == [f"{package} 1"]


def test_a_library_is_found_in_the_part_that_was_split_from_its_package(world, channel):
    channel.add_conda("libtoy", "1", library("libtoy.so.2"))
    channel.add_conda(
        "libtoy", "2", {"lib/libtoy.so": Symlink("libtoy.so.16")}, depends=["libtoy-16"]
    )
    channel.add_conda("libtoy-16", "2", library("libtoy.so.16"))
    assert fetched(world, "libtoy.so.16", dry_run=True) == ["libtoy-16 2"]
    assert fetched(world, "libtoy.so.2", dry_run=True) == ["libtoy 1"]


def test_a_library_comes_from_the_package_that_is_fetched_for_another(world, channel):
    channel.add_conda("libstyle", "1", library("libstyle.so.1") | library("libextra.so.0"))
    needs = ["user:libstyle.so.1", "user:libextra.so.0"]

    report = world.fix(needs=needs, offline=False)

    assert [link.name for link in report.links] == ["libextra.so.0", "libstyle.so.1"]


def test_dependencies_are_chosen_to_suit_each_other(world, channel):
    members = library("libtoy.so.1", needs=("libbase.so.2", "libmiddle.so.1"))
    channel.add_conda("toy", "1", members, depends=["basement", "middle"])
    channel.add_conda("middle", "1", library("libmiddle.so.1"), depends=["basement <3"])
    channel.add_conda("basement", "2", library("libbase.so.2"))
    channel.add_conda("basement", "3", library("libbase.so.3"))
    assert fetched(world, "libtoy.so.1", dry_run=True) == ["basement 2", "middle 1", "toy 1"]


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_an_old_soname_is_found_among_many_releases(world, channel, suffix):
    for version in range(1, 41):
        major = 1 if version < 9 else 2 if version < 13 else 3
        channel.add_conda("toy", f"{version}.0", library(f"libtoy.so.{major}"), suffix=suffix)
    assert fetched(world, "libtoy.so.2", dry_run=True) == ["toy 12.0"]
    assert (
        len({path for path in channel.paths() if path.endswith(suffix)}) <= MAX_RELEASES_INSPECTED
    )


def test_a_soname_is_found_though_the_newest_release_has_no_version_in_it(world, channel):
    channel.add_conda("toy", "1", library("libtoy.so.2"))
    channel.add_conda("toy", "2", library("libtoy.so"))
    assert fetched(world, "libtoy.so.2", dry_run=True) == ["toy 1"]


def test_dependencies_come_in_one_plan_unless_the_machine_has_them(world, channel):
    depends = ["base-ng >=2,<3", "libzlib", "python", "__glibc >=2.17"]
    channel.add_conda("toy", "1", library("libtoy.so.1", needs=("libbase.so.2",)), depends=depends)
    channel.add_conda("base-ng", "2", depends=["basement 2.*"])
    channel.add_conda("basement", "2.1", library("libbase.so.2"))
    channel.add_conda("basement", "3.0", library("libbase.so.3"))
    channel.add_conda("libzlib", "1", library("libz.so.1"))
    channel.add_conda("python", "3", library("libpython3.so"))
    assert fetched(world, "libtoy.so.1", dry_run=True) == ["basement 2.1", "toy 1"]
    assert fetched(world, "libtoy.so.1") == ["basement 2.1", "toy 1"]
    done = world.run(world.python, "-c", "import ctypes, user; ctypes.CDLL('libtoy.so.1')")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_package_that_is_wanted_twice_is_fetched_once_with_all_that_is_wanted(world, channel):
    channel.add_conda("libffi", "3.3", library("libffi.so.7") | library("libextra.so.1"))
    channel.add_conda(
        "toy", "1", library("libtoy.so.1", needs=("libextra.so.1",)), depends=["libffi"]
    )
    for names in (["libtoy.so.1", "libffi.so.7"], ["libffi.so.7", "libtoy.so.1"]):
        report = world.fix(needs=[f"user:{name}" for name in names], offline=False)
        assert [download.package for download in report.downloads] == ["libffi", "toy"]
        assert report.ok
        world.undo()
        shutil.rmtree(world.home / ".local/share/libshim/store")


def test_a_short_name_leads_to_the_newest_version(world, channel):
    channel.add_conda("toy", "1", library("libtoy.so.1"))
    channel.add_conda("toy", "2", library("libtoy.so.2"))
    assert fetched(world, "toy") == ["toy 2"]
    code = "import ctypes.util, user; print(ctypes.CDLL(ctypes.util.find_library('toy')))"
    assert "libtoy.so" in world.run(world.python, "-c", code).stdout


def test_a_librarys_own_files_are_named_only_to_its_consumer(world, channel):
    members = {**library("libmagic.so.99"), "share/misc/magic.mgc": b"database"}
    channel.add_conda("libmagic", "5", members)
    fetched(world, "libmagic.so.99")

    assert world.run(world.python, "-c", SHOWS).stdout == "database\n"
    assert world.run(world.python, "-c", SHOWS, MAGIC=os.devnull).stdout == "\n"
    assert "KeyError: 'MAGIC'" in world.run(world.python, "-c", SHOWS.replace(", user", "")).stderr

    next(world.home.glob(".local/share/libshim/store/entries/*/share/misc/magic.mgc")).unlink()
    assert "stale-shim" in [finding.code for finding in world.check().findings]
    assert fetched(world, "libmagic.so.99") == ["libmagic 5"]
    assert world.run(world.python, "-c", SHOWS).stdout == "database\n"


def test_a_bundle_carries_a_librarys_own_files(world, channel, tmp_path):
    members = {**library("libmagic.so.99"), "share/misc/magic.mgc": b"database"}
    channel.add_conda("libmagic", "5", members)
    fetched(world, "libmagic.so.99")
    export(world.request(), str(tmp_path / "bundle.zip"), NULL_PROGRESS)
    node = World(tmp_path / "node")
    shutil.copytree(world.site / "user", node.site / "user")

    fix_from_file(node.request(), str(tmp_path / "bundle.zip"), RepairMode())

    shutil.rmtree(world.home)
    assert node.run(node.python, "-c", SHOWS).stdout == "database\n"


def test_every_row_of_data_makes_a_sound_receipt(world, channel):
    rows = [row for row in KNOWLEDGE.data.row if row.libraries[0].endswith("*")]
    needs = {row.libraries[0].replace("*", ".99") for row in rows}
    for name in needs:
        paths = [row.files[0].replace("*", "x") for row in KNOWLEDGE.data.rows_for(name)]
        members = {**dict.fromkeys(paths, b"data"), **library(name)}
        channel.add_conda(guess_package_names(name)[1], "1", members)

    report = world.fix(needs=[f"user:{name}" for name in needs], offline=False)

    assert (report.findings, world.check().findings) == ((), ())
    shown = world.run(world.python, "-c", "import os, user; print(*os.environ)").stdout.split()
    assert {row.variable for row in rows} <= set(shown)


def test_a_lock_pins_a_librarys_own_files(world, channel, tmp_path):
    members = {**library("libmagic.so.99"), "share/misc/magic.mgc": b"database"}
    channel.add_conda("libmagic", "5", members)
    fetched(world, "libmagic.so.99")
    path, written = lock(world.request(), str(tmp_path / "libshim.lock"))
    pin = written.consumers["user"].files["data/share/misc/magic.mgc"]
    assert (pin.sha256, pin.package.name) == (hashlib.sha256(b"database").hexdigest(), "libmagic")
    world.undo()
    shutil.rmtree(world.host.data_directory)
    mode = RepairMode(consent=lambda plan: True)

    text = path.read_text()
    path.write_text(text.replace(pin.sha256, hashlib.sha256(b"DATABASE").hexdigest()))
    with pytest.raises(LibshimError, match=r"cannot get the `data/share/misc/magic\.mgc`"):
        fix_from_file(world.request(), str(path), mode)
    assert not (world.env / ".libshim").exists()

    path.write_text(text)
    assert fix_from_file(world.request(), str(path), mode).report.ok
    assert world.run(world.python, "-c", SHOWS).stdout == "database\n"


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_package_on_disk_brings_its_librarys_own_files(world, channel, suffix):
    members = {**library("libmagic.so.99"), "share/misc/magic.mgc": b"database"}
    package = channel.add_conda("libmagic", "5", members, suffix=suffix)
    assert world.fix(needs=["user:libmagic.so.99"], search=[package]).ok
    assert world.run(world.python, "-c", SHOWS).stdout == "database\n"


@pytest.fixture
def locked(world, channel, tmp_path):
    """A lock of `libtoy` and of what it links, whose package's name could not be guessed."""
    channel.add_conda("basement", "2.1", library("libbase.so.2"))
    members = library("libtoy.so.1", needs=("libbase.so.2",))
    channel.add_conda("toy", "1.0", members, depends=["basement"])
    fetched(world, "libtoy.so.1")
    path, _ = lock(world.request(), str(tmp_path / "libshim.lock"))
    world.undo()
    shutil.rmtree(world.host.data_directory)
    return path


def test_a_lock_holds_when_the_channel_has_newer_builds(world, channel, locked):
    channel.add_conda("basement", "2.2", library("libbase.so.2", source="int newer;"))
    for version, build in [("1.0", "1"), ("1.1", "0")]:
        members = library("libtoy.so.1", source="int newer;")
        channel.add_conda("toy", version, members, build=build, build_number=int(build))
    asked = []
    mode = RepairMode(consent=lambda plan: not asked.append(plan))

    assert fix_from_file(world.request(), str(locked), mode).report.ok

    (plan,) = asked
    filenames = [download.filename for download in plan.downloads]
    assert filenames == ["basement-2.1-0.conda", "toy-1.0-0.conda"]


def test_a_locked_package_is_found_by_its_name_in_the_lock(world, channel, locked):
    copy = world.home / "lib/libtoy.so.1"
    copy.parent.mkdir()
    copy.write_bytes(library("libtoy.so.1", needs=("libbase.so.2",))["lib/libtoy.so.1"])
    mode = RepairMode(consent=lambda plan: True)
    report = fix_from_file(world.request(), str(locked), mode).report
    assert report.ok
    assert [download.package for download in report.downloads] == ["basement"]


@pytest.mark.parametrize("name", ["libmagic.so.99", "data/share/misc/magic.mgc"])
def test_a_locked_hash_that_its_package_does_not_bear_out_is_named(world, channel, tmp_path, name):
    members = {**library("libmagic.so.99"), "share/misc/magic.mgc": b"database"}
    channel.add_conda("libmagic", "5", members)
    fetched(world, "libmagic.so.99")
    path, written = lock(world.request(), str(tmp_path / "libshim.lock"))
    world.undo()
    shutil.rmtree(world.host.data_directory)
    sha256 = written.consumers["user"].files[name].sha256
    path.write_text(path.read_text().replace(sha256, "0" * 64))
    with pytest.raises(LibshimError) as caught:
        fix_from_file(world.request(), str(path), RepairMode(consent=lambda plan: True))
    assert (
        caught.value.cause == "the one in `libmagic-5-0.conda` has another SHA-256 than the lock's"
    )
