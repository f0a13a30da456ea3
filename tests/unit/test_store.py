"""Entries, adoption, claims and pruning."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

from libshim.formats.store_entry import StoredFile
from libshim.model.errors import LibshimError
from libshim.model.package import Package
from libshim.model.progress import NULL_PROGRESS
from libshim.store import PrunedFiles, Store, entry_containing, entry_folders_by_store
from tests.support import archives
from tests.support.archives import unpack


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def toolkit(tmp_path):
    files = {"lib/libcudart.so.11.0": b"runtime", "bin/ptxas": b"#!/bin/sh\necho assembled\n"}
    return archives.conda_package(tmp_path, "cudatoolkit", "11.2.2", files)


@pytest.fixture
def entry(store, toolkit):
    return unpack(store, toolkit, ["cudart"])[0]


@pytest.fixture
def generation(tmp_path):
    path = tmp_path / "disk/env/shim/1"
    path.mkdir(parents=True)
    return path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def files_in(entry):
    return [path for path in entry.directory.rglob("*") if path.is_file()]


def overwrite(path, text):
    path.chmod(0o644)
    path.write_text(text)


def edit_json(path, **changes):
    overwrite(path, json.dumps({**json.loads(path.read_text()), **changes}))


def test_looking_creates_nothing(store, tmp_path):
    with store.in_use():
        assert store.entries() == []
        store.claim(tmp_path / "shim/1", tmp_path, [])
    assert store.prune(dry_run=False) == PrunedFiles()
    assert not store.directory.exists()


def test_listing_imports_nothing_heavy(store, entry):
    script = (
        "import sys, pathlib; from libshim.store import Store;"
        "assert Store(pathlib.Path(sys.argv[1])).entries(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, store.directory], text=True)
    assert {"requests", "filelock", "rich", "tarfile", "isal"}.isdisjoint(loaded.split())


def test_each_family_gets_a_read_only_entry(store, toolkit):
    runtime, ptxas = unpack(store, toolkit, ["cudart", "ptxas"])
    assert store.entries() == [runtime, ptxas]
    digest = hashlib.sha256(b"runtime").hexdigest()
    assert runtime.files == {"lib/libcudart.so.11.0": StoredFile(7, digest)}
    assert runtime.package.sha256 == hashlib.sha256(toolkit.read_bytes()).hexdigest()
    assert subprocess.check_output(ptxas.directory / "bin/ptxas") == b"assembled\n"
    assert not any(mode(path) & 0o222 for path in files_in(ptxas))
    assert mode(ptxas.directory) == mode(ptxas.directory / "bin") == 0o755


def test_a_further_family_leaves_the_first_alone(store, toolkit, entry):
    before = entry.directory.stat().st_ino
    assert len(unpack(store, toolkit, ["cudart", "ptxas"])) == 2
    assert entry.directory.stat().st_ino == before


@pytest.mark.parametrize("name", ["lib/libcudart.so.11.0", "entry.json"])
def test_a_damaged_entry_is_left_out_and_replaced_in_place(store, toolkit, entry, name):
    overwrite(entry.directory / name, "{")
    assert store.entries() == []
    assert unpack(store, toolkit, ["cudart"]) == store.entries() == [entry]


def test_a_newer_libshims_entry_is_neither_used_nor_replaced_nor_pruned(store, toolkit, entry):
    edit_json(entry.directory / "entry.json", format=3)
    (beside,) = unpack(store, toolkit, ["cudart"])
    assert store.entries() == [beside]
    pruned = store.prune(dry_run=False)
    assert (pruned.entries, pruned.leftovers) == ((beside,), ())
    assert json.loads((entry.directory / "entry.json").read_text())["format"] == 3


def test_the_first_format_opens_with_unknown_fields(store):
    directory = store.directory / "entries/cudnn-0123456789abcdef0123"
    directory.mkdir(parents=True)
    (directory / "libcudnn.so.7").write_text("abc")
    (directory / "entry.json").write_text(
        '{"format": 1, "family": "cudnn", "later": 1, "files": {"libcudnn.so.7": {"size": 3}},'
        ' "package": {"kind": "conda", "name": "cudnn", "version": "7.6.5"}}'
    )
    (entry,) = store.entries()
    assert (entry.package, entry.size) == (Package("conda", "cudnn", "7.6.5"), 3)


def test_a_flat_entry_is_reused_claimed_and_pruned(store, toolkit, generation):
    identity = ("cudart", (hashlib.sha256(toolkit.read_bytes()).hexdigest(), "linux"))
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    library = store.directory / f"entries/cudart-{digest[:20]}/libcudart.so.11.0"
    library.parent.mkdir(parents=True)
    library.write_text("runtime")
    record = {"format": 1, "family": "cudart", "package": None}
    record["files"] = {library.name: {"size": 7}}
    library.with_name("entry.json").write_text(json.dumps(record))

    download = archives.download_of(toolkit, "file:///absent", ["cudart"])
    (flat,) = store.fetch([download], "linux", None, NULL_PROGRESS)
    assert flat.paths_by_name == {library.name: library}
    assert unpack(store, toolkit, ["cudart"]) == store.entries() == [flat]
    store.claim(generation, generation.parent, [flat])
    (tree,) = unpack(store, toolkit, {"cudart": ["lib/*"]})
    assert store.prune(dry_run=False).entries == (tree,)
    store.release_claim(generation)
    assert store.prune(dry_run=False).entries == (flat,)


def test_a_file_is_traced_to_its_entry_at_any_depth(store, tmp_path):
    path = archives.archive(tmp_path / "x.tgz", {"a/entries/b/c/libx.so.1": b"x"})
    (entry,) = unpack(store, path, {"x": ["libx.so*"]})
    file = entry.paths_by_name["libx.so.1"]
    assert (Store.root_containing(file), entry_containing(file)) == (store.directory, entry)
    assert entry_folders_by_store([file, path]) == {store.directory: {entry.directory}}
    assert Store.root_containing(path) is entry_containing(tmp_path / "entries/x/y") is None


def test_a_record_that_points_outside_its_entry_is_damaged(store, entry):
    (entry.directory.parent / "other").write_text("abc")
    edit_json(entry.directory / "entry.json", files={"../other": {"size": 3}})
    assert store.entries() == []


def test_a_store_that_cannot_be_made_is_explained(tmp_path, toolkit):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file/store")
    assert store.entries() == []
    with pytest.raises(LibshimError, match="cannot use the store") as caught:
        unpack(store, toolkit, ["cudart"])
    assert "LIBSHIM_STORE" in caught.value.hint


def test_adoption_links_once_and_never_changes_the_original(store, tmp_path):
    original = tmp_path / "libcudnn.so.7.6.5"
    original.write_text("code")
    original.chmod(0o664)
    files = {"libcudnn.so.7": original, original.name: original}
    entry = store.adopt_files("cudnn", files, None, NULL_PROGRESS)
    assert (entry.directory / "libcudnn.so.7").samefile(original)
    assert entry.size == 4
    assert [store.adopt_files("cudnn", files, None, NULL_PROGRESS)] == store.entries() == [entry]
    record_size = (entry.directory / "entry.json").stat().st_size
    assert store.prune(dry_run=False) == PrunedFiles(entries=(entry,), freed_bytes=record_size)
    assert (mode(original), original.stat().st_nlink) == (0o664, 1)


def test_an_adopted_file_outlives_its_original_but_not_a_change_to_it(store, tmp_path):
    original = tmp_path / "libcudnn.so.7"
    original.write_text("code")
    entry = store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS)
    original.unlink()
    assert store.entries() == [entry]
    os.utime(entry.directory / original.name, (0, 0))
    assert store.entries() == []
    with pytest.raises(LibshimError, match="cannot keep"):
        store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS)


@pytest.mark.parametrize("original_mode", [0o664, 0o600])
def test_a_group_store_copies_what_others_could_alter_or_not_read(store, tmp_path, original_mode):
    store.directory.mkdir()
    store.directory.chmod(0o2775)
    original = tmp_path / "libcudnn.so.7"
    original.write_text("code")
    original.chmod(original_mode)
    entry = store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS)
    assert (mode(entry.directory / original.name), mode(original)) == (0o444, original_mode)
    assert entry.files[original.name].sha256 == hashlib.sha256(b"code").hexdigest()
    assert store.adopt_files("cudnn", {original.name: original}, None, NULL_PROGRESS) == entry


def test_prune_removes_only_what_nobody_claims(store, toolkit, generation):
    used, unused = unpack(store, toolkit, ["cudart", "ptxas"])
    target = generation.parent / os.fsdecode(b"caf\xe9 100%41")
    store.claim(generation, target, [used])
    assert (store.targets_using(used), store.targets_using(unused)) == ([target], [])
    size = sum(path.stat().st_size for path in files_in(unused))
    before = sorted(store.directory.rglob("*"))
    assert store.prune(dry_run=True) == PrunedFiles(entries=(unused,), freed_bytes=size)
    assert sorted(store.directory.rglob("*")) == before
    assert store.prune(dry_run=False) == PrunedFiles(entries=(unused,), freed_bytes=size)
    assert store.entries() == [used]
    store.release_claim(generation)
    assert store.prune(dry_run=False).entries == (used,)


def test_prune_leaves_what_libshim_did_not_make(store, entry):
    strangers = [store.directory / folder / "notes.part" for folder in ("entries", "work", ".")]
    for path in strangers:
        path.write_text("mine")
    assert store.prune(dry_run=False).entries == (entry,)
    assert all(path.exists() for path in strangers)


@pytest.mark.parametrize("deleted", ["disk/env/shim/1", "disk/env", "disk"])
def test_a_claim_lapses_with_its_generation(store, entry, generation, tmp_path, deleted):
    store.claim(generation, tmp_path, [entry])
    shutil.rmtree(tmp_path / deleted)
    assert store.targets_using(entry) == []
    assert store.prune(dry_run=False).entries == (entry,)
    assert not list(store.directory.glob("claims/*.json"))


def test_a_claim_holds_behind_a_link_to_an_absent_disk(store, entry, generation, tmp_path):
    store.claim(generation, tmp_path, [entry])
    shutil.rmtree(tmp_path / "disk")
    (tmp_path / "disk").symlink_to(tmp_path / "not-mounted")
    assert store.prune(dry_run=False) == PrunedFiles()


@pytest.mark.parametrize("elsewhere", [{"machine": "another-node"}, {"landmarks": []}])
def test_a_claim_from_out_of_view_holds(store, entry, generation, tmp_path, elsewhere):
    store.claim(generation, tmp_path, [entry])
    edit_json(next(store.directory.glob("claims/*.json")), **elsewhere)
    generation.rmdir()
    assert store.prune(dry_run=False) == PrunedFiles()


def test_an_unreadable_claim_stops_prune(store, entry, generation, tmp_path):
    store.claim(generation, tmp_path, [entry])
    edit_json(next(store.directory.glob("claims/*.json")), format=2)
    with pytest.raises(LibshimError, match="newer libshim"):
        store.prune(dry_run=False)
    assert store.entries() == [entry]


@pytest.mark.parametrize("already_stored", [False, True])
def test_prune_keeps_out_from_first_sight_to_generation(store, toolkit, tmp_path, already_stored):
    other, generation = Store(store.directory), tmp_path / "env/shim/1"
    if already_stored:
        unpack(other, toolkit, ["cudart"])
    with store.in_use():
        entries = store.entries() or unpack(store, toolkit, ["cudart"])
        with pytest.raises(LibshimError, match="is using"):
            other.prune(dry_run=False, wait=0)
        store.claim(generation, tmp_path / "env", entries)
        generation.mkdir(parents=True)
    assert other.prune(dry_run=False, wait=0) == PrunedFiles()
    assert other.entries() == entries
