"""The store under several processes, signals and a disk that fills."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.net.session import Network
from libshim.store import Store
from tests.support import archives, store_user
from tests.support.hosts import isolated_host
from tests.support.servers import FileServer, Stall

pytestmark = pytest.mark.slow

CODE = random.Random(0).randbytes(2_500_000)

# Forks a worker for each N, which is killed at its Nth change to the store, and then checks it.
CRASHES = """
import itertools, os, sys
from pathlib import Path
import libshim.store.unpacking
from libshim.model.progress import NULL_PROGRESS
from libshim.model.package import Package
from libshim.store import Store

root, archive = Path(sys.argv[1]), Path(sys.argv[2])
PACKAGE = Package("archive", "both", "1")
FAMILIES = {"cudnn": ["libcudnn.so*"], "cublas": ["libcublas.so*"]}
CHANGES = {"os." + name for name in "mkdir rename chmod link symlink remove rmdir".split()}

def work(store, generation):
    with store.in_use():
        used, unused = store.unpack(archive, PACKAGE, FAMILIES, "linux", NULL_PROGRESS)
        store.claim(generation, root, [used])
        generation.mkdir(exist_ok=True)
    store.prune(dry_run=False, wait=0)
    return used

for limit in itertools.count(1):
    store, generation = Store(root / f"store{limit}"), root / f"generation{limit}"
    if not os.fork():
        changes = itertools.count(1)
        sys.addaudithook(
            lambda event, _: event in CHANGES and next(changes) == limit and os.kill(os.getpid(), 9)
        )
        work(store, generation)
        os._exit(0)
    if not (status := os.wait()[1]):
        break
    assert status == 9
    for entry in store.entries():
        assert all((entry.directory / name).read_text() == entry.family for name in entry.files)
    used = work(store, generation)
    assert store.entries() == [used] and len(used.files) == 2
    left = {*os.listdir(store.directory / "entries"), *os.listdir(store.directory / "work")}
    assert left == {used.directory.name, "gate.lock", ".keep"}, left
print(limit)
"""


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path / "served") as server:
        yield server


@pytest.fixture
def download(server):
    path = archives.cudnn_archive(server.root, "7.6.5", "10.1", {"libcudnn.so.7": CODE})
    return archives.download_of(path, server.url(path.name), ["cudnn"])


def fetch(tmp_path, *downloads):
    network = Network(isolated_host(tmp_path))
    return Store(tmp_path / "store").fetch(downloads, "linux", network, NULL_PROGRESS)


def test_ten_processes_download_each_file_once(tmp_path, server, download):
    path = archives.wheel(server.root, "nvidia-cublas-cu11", "11", {"libcublas.so.11": CODE})
    downloads = [download, archives.download_of(path, server.url(path.name), ["cublas"])]
    server.fail(download.package.filename, Stall(1000))
    processes = [store_user.start(tmp_path / "store", downloads) for _ in range(10)]
    wait_until(lambda: len(list(tmp_path.glob("store/work/lease-*"))) == 10)
    server.resume.set()
    results = [store_user.finish(process)["entries"] for process in processes]
    assert results == [[str(entry.directory) for entry in fetch(tmp_path, *downloads)]] * 10
    assert len(server.requests) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_stopped_in_mid_download_is_resumed(tmp_path, server, download, number):
    server.fail(download.package.filename, Stall(2_400_000))
    process = store_user.start(tmp_path / "store", [download])
    # Unpacking has begun, though the download has not ended.
    wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("store/entries/*/0")))
    process.send_signal(number)
    output, errors = process.communicate(timeout=10)  # The socket would wait for 30 s.
    assert ("interrupted" in output, errors) == (number == signal.SIGINT, "")
    assert Store(tmp_path / "store").entries() == []
    (partial,) = tmp_path.glob("store/work/*.part")
    size = partial.stat().st_size
    assert partial in Store(tmp_path / "store").prune(dry_run=True).leftovers

    (entry,) = fetch(tmp_path, download)
    assert entry.paths_by_name["libcudnn.so.7"].read_bytes() == CODE
    assert server.requests[-1].start == size > 0
    assert set(os.listdir(entry.directory.parent)) == {".keep", entry.directory.name}


def test_a_kill_at_any_change_leaves_a_store_that_works(tmp_path):
    files = {
        "lib/libcudnn.so.7": archives.Symlink("libcudnn.so.7.6"),
        "lib/libcudnn.so.7.6": b"cudnn",
        "lib/libcublas.so.10": b"cublas",
    }
    path = archives.archive(tmp_path / "both.tgz", files)
    kills = subprocess.check_output([sys.executable, "-c", CRASHES, tmp_path, path])
    assert int(kills) > 40


def test_a_failed_write_is_explained_and_gives_the_room_back(tmp_path, download):
    report = store_user.run(tmp_path / "store", [download], file_limit=400_000)
    assert report["code"] == "disk-full"
    assert not any(path.is_file() and path.stat().st_size for path in tmp_path.glob("store/**/*"))
    assert len(fetch(tmp_path, download)) == 1


def test_free_space_is_checked_before_anything_is_asked_for(tmp_path, server, download):
    count = shutil.disk_usage(tmp_path).free // 10**10 + 2
    with pytest.raises(LibshimError, match=r"not enough room.*are free"):
        fetch(tmp_path, *[replace(download, size=10**10)] * count)
    assert server.requests == []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
