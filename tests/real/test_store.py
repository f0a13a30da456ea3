"""The store with real packages, real accounts and real mounts.

Accounts and mounts need root. An ordinary user gets the mounts from a user namespace, and plays
both members of the group, which still shows that the modes are right under any umask.
"""

import os
import random
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from libshim.host import Host
from libshim.model.progress import NULL_PROGRESS
from libshim.net.session import Network
from libshim.providers.archive_names import identify_archive_by_name
from libshim.store import Store
from tests.support import archives, store_user
from tests.support.accounts import installed_libshim
from tests.support.hosts import KNOWLEDGE
from tests.support.resolving import Resolved
from tests.support.servers import Cut, FileServer, Status

IS_ROOT = os.geteuid() == 0
GROUP = 61000 if IS_ROOT else os.getegid()
OWN_MOUNTS = ["unshare", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
FIRST, SECOND = 61001, 61002
CODE = b"\x7fELF" + random.Random(0).randbytes(700_000)


def account(uid):
    ids = {"user": uid, "group": uid, "extra_groups": [GROUP]} if IS_ROOT else {}
    return {"umask": 0o077, "cwd": "/", **ids}


def member(uid):
    """With a Python that it may run."""
    return {"python": installed_libshim().with_name("python"), **account(uid)}


@pytest.fixture
def lab():
    """Unlike `tmp_path`, it is open to other accounts."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        yield Path(name)


@pytest.fixture(params=[0o2770, 0o3775], ids=["setgid", "sticky"])
def group_store(lab, request):
    path = lab / "store"
    path.mkdir()
    os.chown(path, -1, GROUP)
    path.chmod(request.param)
    return path


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path / "served") as server:
        yield server


@pytest.fixture
def download(server):
    path = archives.wheel(server.root, "nvidia-cudnn-cu11", "8.6", {"libcudnn.so.8": CODE})
    return archives.download_of(path, server.url(path.name), ["cudnn"])


def with_small_disk(folder, size, script='exec "$@"'):
    """A command prefix: `script` runs with a file system of its own mounted on `folder` (`$0`)."""
    folder.mkdir(exist_ok=True)
    return [*OWN_MOUNTS, "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && {script}', folder]


def test_one_download_serves_a_group(lab, group_store, server, download):
    members = {"first": FIRST, "second": SECOND}
    processes = [
        store_user.start(group_store, [download], claim=lab / name / "1", **member(uid))
        for name, uid in members.items()
    ]
    first, second = (store_user.finish(process)["entries"] for process in processes)
    assert first == second
    assert len(server.requests) == 1

    directory = Path(first[0])
    library = directory / "libcudnn.so.8"
    for options in map(account, members.values()):
        assert subprocess.check_output(["cat", library], **options) == CODE
    assert stat.S_IMODE(library.stat().st_mode) == 0o555
    assert (stat.S_IMODE(directory.stat().st_mode), directory.stat().st_gid) == (0o755, GROUP)
    assert all(path.stat().st_mode & 0o060 == 0o060 for path in group_store.glob("work/*.lock"))

    # Each one's environment is in a folder that the other cannot enter.
    owner, other = sorted(members, key=lambda n: members[n] != library.stat().st_uid)
    shutil.rmtree(lab / owner)
    assert store_user.run(group_store, prune=True, **member(members[owner]))["removed"] == []
    shutil.rmtree(lab / other)
    if IS_ROOT:
        for attack in ('echo x >> "$0"', 'chmod u+w "$0"', 'rm -f "$0"'):
            done = subprocess.run(
                ["sh", "-c", attack, library], **account(members[other]), check=False
            )
            assert done.returncode != 0
        assert store_user.run(group_store, prune=True, **member(members[other]))["kept"] == [
            "cudnn"
        ]
        assert library.read_bytes() == CODE
    assert store_user.run(group_store, prune=True, **member(members[owner]))["removed"] == ["cudnn"]


def test_a_member_gets_past_anothers_partial_file_and_damaged_entry(group_store, server, download):
    server.fail(download.package.filename, Cut(300_000), Status(404))
    assert store_user.run(group_store, [download], **member(FIRST))["code"] == "download-failed"
    (damaged,) = store_user.run(group_store, [download], **member(SECOND))["entries"]
    Path(damaged, "libcudnn.so.8").unlink()
    (sound,) = store_user.run(group_store, [download], **member(FIRST))["entries"]
    assert Path(sound, "libcudnn.so.8").read_bytes() == CODE
    assert [entry.directory for entry in Store(group_store).entries()] == [Path(sound)]


def test_a_claim_holds_while_its_disk_is_not_mounted(tmp_path, download):
    store, disk = tmp_path / "store", tmp_path / "scratch"
    store_user.run(store, [download], claim=disk / "env/1", prefix=with_small_disk(disk, "1m"))
    assert not (disk / "env").exists()
    assert store_user.run(store, prune=True)["removed"] == []
    another_disk = with_small_disk(disk, "1m")
    assert store_user.run(store, prune=True, prefix=another_disk)["removed"] == []
    assert len(Store(store).entries()) == 1


def test_a_claim_holds_while_a_bind_mount_from_the_same_disk_is_absent(tmp_path, download):
    store, source, place = tmp_path / "store", tmp_path / "source", tmp_path / "place"
    source.mkdir()
    place.mkdir()
    prefix = [*OWN_MOUNTS, "sh", "-c", 'mount --bind "$0" "$1" && shift && "$@"', source, place]
    store_user.run(store, [download], claim=place / "1", prefix=prefix)
    assert store_user.run(store, prune=True)["removed"] == []
    (source / "1").rmdir()
    assert store_user.run(store, prune=True, prefix=prefix)["removed"] == ["cudnn"]


def test_a_disk_that_fills_while_unpacking_is_left_empty(tmp_path, server):
    path = archives.wheel(server.root, "nvidia-cudnn-cu11", "8", {"libcudnn.so.8": bytes(10**7)})
    download = archives.download_of(path, server.url(path.name), ["cudnn"])
    disk = tmp_path / "disk"
    prefix = with_small_disk(disk, "1m", '"$@" && find "$0" -type f -size +0 >&2')
    report = store_user.run(disk / "store", [download], prefix=prefix)
    assert report["code"] == "disk-full"
    assert "No space left" in report["error"]


def test_memory_does_not_grow_with_the_package(lab, server):
    path = server.root / "nvidia_cudnn_cu11-8-py3-none-manylinux1_x86_64.whl"
    server.root.mkdir()
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel,
        wheel.open("libcudnn.so.8", "w") as member,
    ):
        for _ in range(400):
            member.write(bytes(10**6))
    download = archives.download_of(path, server.url(path.name), ["cudnn"])
    report = store_user.run(lab / "store", [download])
    assert Path(report["entries"][0], "libcudnn.so.8").stat().st_size == 400 * 10**6
    assert report["memory"] < 150 * 10**6


def test_files_on_another_disk_are_copied_once(tmp_path):
    store = Store(tmp_path / "store")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        original = Path(folder, "libcudnn.so.8")
        original.write_bytes(CODE)
        entry = store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS)
        assert store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS) == entry
    assert (entry.directory / original.name).read_bytes() == CODE


def test_real_packages_give_libraries_that_load_and_a_ptxas_that_runs(tmp_path):
    host = Host.current()
    network, store = Network(host), Store(tmp_path / "store")
    names = ["libcudart.so.11.0", "ptxas", "libz.so.1"]
    downloads = list(map(Resolved(host, names, (11, 8)).download, names))
    assert {download.package.kind for download in downloads} == {"wheel", "conda"}
    entries = {
        entry.family: entry for entry in store.fetch(downloads, "linux", network, NULL_PROGRESS)
    }

    version = subprocess.check_output([entries["ptxas"].paths_by_name["ptxas"], "--version"])
    assert b"release 11.8" in version
    for family, name in (("cudart", "libcudart.so.11.0"), ("zlib", "libz.so.1")):
        load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        subprocess.run(
            [sys.executable, "-c", load, entries[family].paths_by_name[name]], check=True
        )
        assert (entries[family].directory / "LICENSE.txt").stat().st_size > 500
    for download in downloads:
        named = identify_archive_by_name(Path(download.package.filename), KNOWLEDGE)
        assert set(download.families) <= set(named.families)
