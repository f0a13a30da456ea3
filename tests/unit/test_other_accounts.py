"""What other accounts could swap is not linked, and what they can use, they can use fixed."""

import os
import pty
import stat
import subprocess
import sys

import pytest

from libshim.host.trust import find_distrust_reason
from tests.support import archives
from tests.support.accounts import Account
from tests.support.mishaps import OBEDIENT, App
from tests.support.world import codes, cudnn, put, toolkit, toy

pytestmark = pytest.mark.slow

# A group with other members.
SHARED = 100 if os.geteuid() == 0 else next(iter({*os.getgroups()} - {os.getgid()}), -1)


@pytest.fixture
def world(open_world):
    toolkit(open_world.home / "cuda", "10.1")
    return open_world.install_tensorflow("2.2.0")


@pytest.mark.parametrize(
    ("modes", "is_trusted"),
    [
        ({"file": 0o666}, False),
        ({"folder": 0o777}, False),
        ({"parent": 0o757}, False),
        ({"parent": 0o1777}, True),
        ({"home": 0o700, "parent": 0o777, "file": 0o666}, True),
        ({"home": 0o701, "file": 0o666}, False),
        ({"home": 0o777, "parent": 0o700}, False),
    ],
)
def test_a_file_that_others_can_replace_needs_the_flag(world, modes, is_trusted):
    file = put(world.home / "shared/lib", "libcudnn.so.7", "7.6.5")
    paths = {"file": file, "folder": file.parent, "parent": file.parents[1], "home": world.home}
    for name, mode in modes.items():
        paths[name].chmod(mode)

    report = world.fix()

    assert {*codes(report)} == (set() if is_trusted else {"untrusted-file"})
    assert is_trusted or any(f"--search {file.parent}`" in f.hint for f in report.findings)
    assert world.fix(search=[file.parent, world.home / "cuda"]).ok


@pytest.mark.parametrize(("home", "is_trusted"), [(0o700, True), (0o750, False)])
def test_a_shared_group_counts_only_if_it_can_enter(world, home, is_trusted):
    file = put(world.home / "cudnn", "libcudnn.so.7")
    for path, mode in {world.home: home, file.parent: 0o775, file: 0o664}.items():
        os.chown(path, -1, SHARED)
        path.chmod(mode)
    assert (find_distrust_reason(file, os.geteuid()) is None) == is_trusted


def test_naming_a_file_does_not_trust_what_lies_beside_it(world):
    shared = cudnn(toolkit(world.directory / "shared", "10.1"), "7.6.5")
    shared.chmod(0o777)
    report = world.fix(search=[shared / "libcudnn.so.7"], dry_run=True)
    chosen = {link.name: os.path.dirname(link.source) for link in report.links}
    assert chosen["libcudnn.so.7"] == str(shared)
    assert chosen["libcufft.so.10"] == str(world.home / "cuda")


@pytest.mark.parametrize("order", [1, -1])
def test_a_named_folder_is_trusted_even_if_a_file_in_it_is_named_too(world, order):
    shared = cudnn(toolkit(world.directory / "shared", "10.1"), "7.6.5")
    shared.chmod(0o777)
    report = world.fix(search=[shared / "libcudnn.so.7", shared][::order], dry_run=True)
    assert {os.path.dirname(link.source) for link in report.links} == {str(shared)}


def test_an_archive_that_is_passed_over_is_mentioned(world):
    files = {"lib/libcudnn.so.7.6.5": toy("libcudnn.so.7")}
    archive = archives.conda_package(world.home, "cudnn", "7.6.5", files)
    archive.chmod(0o666)
    finding = world.fix().findings[0]
    assert (finding.code, f"--search {archive}`" in finding.hint) == ("untrusted-file", True)


@pytest.mark.parametrize(("reply", "flags"), [("y", []), ("", []), ("y", ["--yes"])])
def test_on_a_terminal_fix_asks_once_about_what_it_passed_over(app, reply, flags):
    app.home.chmod(0o755)
    app.source.chmod(0o777)
    ours, theirs = pty.openpty()
    os.write(ours, f"{reply}\n".encode() * 2)
    os.write(theirs, b".")
    command = [sys.executable, "-m", "libshim", "fix", app.env, "--offline", "--need", app.library]
    done = subprocess.run(
        [*command, *flags], env=app.host.variables, stdin=theirs, stderr=theirs, timeout=60
    )
    is_trusted = reply == "y" and not flags
    assert os.read(ours, 1 << 16).count(b"all the same? [y/N]") == (0 if flags else 1)
    assert (done.returncode == 0, app.imports()) == (is_trusted, is_trusted)


@pytest.fixture
def private_umask():
    before = os.umask(0o077)
    yield
    os.umask(before)


@pytest.fixture
def app(open_path):
    """Its libraries lie in a private home, and one of them is private itself."""
    app = App(open_path, python="/usr/bin/python3").as_conda()
    app.source = app.source.rename(app.home / "source")
    app.home.chmod(0o700)
    (app.source / "libbase.so.1").chmod(0o600)
    return app


def closed(folder):
    paths = [path for path in folder.rglob("*") if "__pycache__" not in path.parts]
    return [path for path in paths if not path.stat().st_mode & stat.S_IROTH]


def test_a_colleague_can_use_a_fix_from_a_private_home(app, private_umask):
    assert codes(app.cure()) == []

    done = Account(app.directory).run(app.python, "-c", "import app")
    assert (done.returncode, done.stderr, closed(app.env)) == (0, "", [])
    assert stat.S_IMODE((app.source / "libbase.so.1").stat().st_mode) == 0o600
    assert not app.fix().changed


def test_a_private_store_is_no_obstacle(world):
    files = {"lib/libcudnn.so.7.6.5": toy("libcudnn.so.7")}
    world.home.chmod(0o700)
    world.fix(search=[archives.conda_package(world.home, "cudnn", "7.6.5", files)])
    assert all(file.is_relative_to(world.env) for file in world.loaded().values())


def test_a_fix_that_others_cannot_follow_is_pointed_out_and_mended(app):
    assert codes(app.cure(link_mode="symlink")) == ["private-file"]
    app.source.chmod(0)
    assert "closed to this account" in app.run(*OBEDIENT, app.python, "-c", "import app").stderr
    app.source.chmod(0o755)
    for path in [app.env / ".libshim", *app.vital("pth"), *app.vital("hook")]:
        path.chmod(0o700)
    assert codes(app.fix(link_mode="auto")) == []
    assert Account(app.directory).run(app.python, "-c", "import app").returncode == 0


def test_an_environment_of_ones_own_gets_links(app):
    app.env.chmod(0o700)
    assert codes(app.cure()) == []
    assert all(path.is_symlink() for path in app.env.glob(".libshim/*/for/app/lib*"))
