"""The store under Windows' Python, in Wine: hard links, read-only files, locks and open files."""

import pickle

from tests.support import archives, wine
from tests.support.servers import Cut, FileServer

SESSION = """
import os, pickle, sys
from pathlib import Path
from libshim.model.errors import LibshimError
from libshim.host import Host
from libshim.model.progress import NULL_PROGRESS
from libshim.net.session import Network
from libshim.store import Store

root = Path.cwd()
downloads = pickle.loads((root / "downloads").read_bytes())
store, generation = Store(root / "store"), root / "env" / "1"
with store.in_use():
    cudnn, cublas = store.fetch(downloads, "windows", Network(Host.current()), NULL_PROGRESS)
    try:
        Store(store.directory).prune(dry_run=False, wait=0)
    except LibshimError as error:
        print(error.code)
    store.claim(generation, generation.parent, [cudnn])
    generation.mkdir(parents=True)

dll = cudnn.directory / "Library/bin/cudnn64_8.dll"
print(dll.read_text(), os.access(dll, os.W_OK), dll.samefile(dll.with_name("cudnn64_80.dll")))
print(*cublas.files)
print(store.targets_using(cudnn) == [generation.parent])

original = root / "cudart64_110.dll"
original.write_text("runtime")
adopted = store.adopt_files("cudart", {original.name: original}, None, NULL_PROGRESS)
print((adopted.directory / original.name).samefile(original))
print(*[entry.family for entry in store.prune(dry_run=False).entries], os.access(original, os.W_OK))

generation.rmdir()
with dll.open("rb"):
    store.prune(dry_run=False)
store.prune(dry_run=False)
print(os.listdir(store.directory / "entries"))
"""


def test_fetch_claim_adopt_and_prune(tmp_path, tool):
    with FileServer(tmp_path / "served") as server:
        files = {
            "Library/bin/cudnn64_8.dll": b"cudnn",
            "Library/bin/cudnn64_80.dll": archives.Symlink("cudnn64_8.dll"),
        }
        cudnn = archives.conda_package(
            server.root, "cudnn", "8", files, suffix=".tar.bz2", subdir="win-64"
        )
        files = {f"{'deep/' * 45}cublas64_11.dll": b"cublas"}  # Past Windows' limit.
        cublas = archives.wheel(
            server.root, "nvidia-cublas-cu11", "11", files, platform="win_amd64"
        )
        server.fail(cublas.name, Cut(100))
        downloads = [
            archives.download_of(path, server.url(path.name), [family], "windows")
            for path, family in ((cudnn, "cudnn"), (cublas, "cublas"))
        ]
        (tmp_path / "downloads").write_bytes(pickle.dumps(downloads))
        (tmp_path / "session.py").write_text(SESSION)
        done = wine.run(tool, "session.py", cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "store-busy",
        "cudnn True True",
        "cublas64_11.dll",
        "True",
        "True",
        "cublas cudart True",
        "['.keep']",
    ], done.stderr
