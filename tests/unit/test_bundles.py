"""`export` and `fix --from`, between two toy machines."""

import json
import os
import random
import shutil
import sys
import zipfile

import pytest

from libshim.commands.export import export
from libshim.commands.fix import fix_from_file
from libshim.formats.bundle import MANIFEST_NAME
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.repair.mode import RepairMode
from tests.support import archives, toys
from tests.support.indexes import serve
from tests.support.world import (
    World,
    codes,
    cudnn,
    put,
    snapshot,
    snapshot_without_cache,
    toolkit,
    toy,
    xla_tools,
)


def exported(world, path=None):
    return export(world.request(), str(path or world.directory / "gpu.zip"), NULL_PROGRESS)


def restored(world, bundle, *, dry_run=False, **flags):
    return fix_from_file(world.request(**flags), str(bundle), RepairMode(dry_run=dry_run)).report


def contents(world):
    return {name: path and path.read_bytes() for name, path in world.loaded().items()}


def refusal(world, bundle, **flags):
    before = snapshot(world.env)
    with pytest.raises(LibshimError) as caught:
        restored(world, bundle, **flags)
    assert snapshot(world.env) == before
    return caught.value


def edited(bundle, path, edit):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(path, "w") as new:
        manifest = json.loads(old.read(MANIFEST_NAME))
        edit(manifest)
        new.writestr(MANIFEST_NAME, json.dumps(manifest))
        for name in old.namelist()[1:]:
            new.writestr(name, old.read(name))
    return path


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A toolkit in the home folder, and cuDNN from an archive."""
    world = World(tmp_path_factory.mktemp("source")).install_tensorflow("2.2.0")
    xla_tools(toolkit(world.home / "cuda/lib64", "10.1").parent, "10.1.243")
    files = {"lib/libcudnn.so.7.6.5": toy("libcudnn.so.7")}
    archive = archives.conda_package(world.directory, "cudnn", "7.6.5", files)
    assert world.fix(search=[archive]).ok
    return world


@pytest.fixture(scope="module")
def bundle(source):
    return exported(source).path


@pytest.fixture
def node(tmp_path):
    return World(tmp_path / "node").install_tensorflow("2.2.0")


@pytest.mark.slow
def test_a_bundle_reproduces_the_fix_and_then_it_is_an_ordinary_one(source, bundle, node, tmp_path):
    before, carried = snapshot(node.env), shutil.copy(bundle, tmp_path)
    rival = cudnn(node.home / "cudnn", "7.6.5") / "libcudnn.so.7.6.5"
    rival.write_bytes(rival.read_bytes() + b"another build")

    report = restored(node, carried)
    assert not restored(node, carried).changed
    os.unlink(carried)

    assert (report.ok, report.changed, codes(report)) == (True, True, [])
    assert {link.origin for link in report.links} == {"the bundle `gpu.zip`"}
    assert {link.name for link in report.links} == {link.name for link in source.fix().links}
    assert contents(node) == contents(source)
    assert archives.LICENCE in node.loaded()["libcudnn.so.7"].with_name("LICENSE.txt").read_bytes()
    assert os.access(next(node.env.glob(".libshim/*/for/*/bin/ptxas")), os.X_OK)
    assert not node.fix().changed
    node.undo()
    assert snapshot(node.env) == before


def test_a_bundle_is_the_same_each_time_and_names_no_folder(source, bundle, tmp_path):
    assert exported(source, tmp_path / "again").path.read_bytes() == bundle.read_bytes()
    assert os.fsencode(source.directory.name) not in bundle.read_bytes()
    (build,) = json.loads(zipfile.ZipFile(bundle).read(MANIFEST_NAME))["builds"]
    origins = {part["family"]: part["origin"] for part in build["parts"]}
    assert origins["cudart"] == "your home folder"
    assert origins["cudnn"].startswith("the archive `cudnn-7.6.5")


@pytest.mark.slow
def test_a_download_leaves_no_address_or_password_in_it(node, tmp_path):
    toolkit(node.home / "cuda", "10.1")
    with serve(tmp_path / "server") as server:
        members = {"lib/libcudnn.so.7.6.5": toy("libcudnn.so.7").read_bytes()}
        server.add_conda("cudnn", "7.6.5.32", members, depends=["cudatoolkit 10.1.*"])
        server.login = "me:hunter2"
        node.variables = {k: v.replace("//", "//me:hunter2@") for k, v in server.variables.items()}
        assert node.fix(offline=False).downloads
    result = exported(node)
    assert "cudnn 7.6.5.32" in [str(part.package) for part in result.manifest.packages]
    assert not any(text in result.path.read_bytes() for text in (b"hunter2", b"127.0.0.1"))
    store = node.host.data_directory / "store/entries"
    (download,) = store.glob("cudnn-*")
    node.undo()
    restored(node, result.path)
    assert list(store.glob("cudnn-*")) == [download]


@pytest.mark.slow
def test_what_the_exporter_finds_unlinked_travels_too(node, world):
    world.install_tensorflow("2.2.0")
    toolkit(world.home / "cuda", "10.1")
    world.fix()
    assert exported(world).lacking == ("libcudnn.so.7",)
    world.variables["LD_LIBRARY_PATH"] = str(cudnn(world.root / "opt/dnn", "7.6.5"))
    assert restored(node, exported(world).path).ok
    assert node.has_gpu()


@pytest.mark.slow
def test_aliases_extra_needs_and_copies_travel(tmp_path):
    here, there = (World(tmp_path / name).install_tensorflow("2.4.0") for name in "ab")
    folder = cudnn(toolkit(here.home / "cuda", "11.8"), "8.6.0")
    put(folder, "libextra.so.2")
    aliases = ["libextra.so.1=libextra.so.2"]
    assert here.fix(needs=["libextra.so.1"], aliases=aliases, link_mode="copy").ok
    shutil.rmtree(folder)

    report = restored(there, exported(here).path)

    assert {link.name: link.alias_of for link in report.links if link.alias_of} == {
        "libcusolver.so.10": "libcusolver.so.11",
        "libextra.so.1": "libextra.so.2",
    }
    assert contents(there) == contents(here)
    assert all(there.loaded(["libextra.so.1", "libcudnn_adv_train.so.8"]).values())
    assert not there.fix().changed


def test_a_dry_run_checks_the_bundle_and_writes_nothing(bundle, node):
    before = snapshot(node.directory)
    assert "libcudnn.so.7" in [link.name for link in restored(node, bundle, dry_run=True).links]
    assert snapshot_without_cache(node.directory) == before


def test_damage_anywhere_is_refused_before_the_store_is_touched(bundle, node, tmp_path):
    data, path, rng = bundle.read_bytes(), tmp_path / "damaged.zip", random.Random(7)
    members = zipfile.ZipFile(bundle).infolist()
    inside = [m.header_offset + 130 for m in members if m.file_size > 100]
    for position in rng.sample(inside, 4):
        path.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        assert "is damaged" in str(refusal(node, path))
    path.write_bytes(data[:-30])
    assert "cut short" in str(refusal(node, path))
    assert not (node.host.data_directory / "store").exists()


HUGE_DATA_FILE = {"name": "share/data", "size": 10**12, "sha256": "0" * 64}


def first_file(manifest):
    return manifest["builds"][0]["parts"][0]["libraries"][0]["file"]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda m: m.update(format=99, builds=None), "newer libshim"),
        (lambda m: m.update(machine="ppc64le"), "for Linux on ppc64le"),
        (lambda m: m.update(system="windows"), "for Windows"),
        (lambda m: m["builds"][0].update(title="tensorflow 2.3.0"), "here is tensorflow 2.2.0"),
        (lambda m: m["builds"][0]["evidence"][0].update(sha256="0"), "another build"),
        (lambda m: m["builds"][0]["evidence"][0].update(name="../x"), "cannot be the name"),
        (lambda m: m["builds"][0].update(consumer="cupy"), "no `cupy`"),
        (lambda m: first_file(m).update(sha256="0" * 64), "SHA-256"),
        (lambda m: first_file(m).update(size=10**12), "larger than any"),
        (lambda m: m["builds"][0]["parts"][0].update(data=[HUGE_DATA_FILE]), "larger than any"),
        (lambda m: first_file(m).update(name="../../escape.so"), "cannot be the name"),
        (lambda m: first_file(m).update(name="entry.json"), "cannot be the name"),
        (lambda m: first_file(m).update(name="libcuda.so.1"), "cannot be the name"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused_with_the_reason(bundle, node, edit, reason):
    error = refusal(node, edited(bundle, node.directory / "edited.zip", edit))
    assert (reason in str(error), error.exit_status) == (True, 2), error
    assert not (node.host.data_directory / "store").exists()


def test_a_file_that_cannot_be_used_here_is_not_replaced_by_another(node, world):
    world.install_tensorflow("2.2.0")
    toolkit(world.home / "cuda", "10.1")
    put(world.home / "cuda", "libcudnn.so.7", "7.6.5", needs=("libhelper.so.1",))
    put(world.home / "cuda", "libhelper.so.1")
    assert world.fix().ok

    def drop_helper(manifest):
        parts = manifest["builds"][0]["parts"]
        parts[:] = [part for part in parts if part["family"] != "libhelper"]

    cudnn(node.home / "cudnn", "7.6.5")
    error = refusal(node, edited(exported(world).path, node.directory / "b.zip", drop_helper))
    assert "`libcudnn.so.7` needs `libhelper.so.1`" in str(error)


def test_other_files_are_neither_read_as_bundles_nor_overwritten(source, node, tmp_path):
    thesis = archives.archive(tmp_path / "thesis.zip", {"thesis.tex": b"years"})
    os.mkfifo(tmp_path / "pipe")
    before = snapshot(tmp_path)
    for path in (thesis, tmp_path / "pipe", tmp_path):
        with pytest.raises(LibshimError, match="is not a bundle"):
            exported(source, path)
    with pytest.raises(LibshimError, match="cannot write"):
        exported(source, tmp_path / "absent/gpu.zip")
    assert snapshot(tmp_path) == before
    assert "not a libshim bundle" in str(refusal(node, thesis))
    assert "Not a regular file" in str(refusal(node, tmp_path / "pipe"))


@pytest.mark.slow
def test_only_a_sound_fix_is_exported(node, bundle):
    with pytest.raises(LibshimError, match="has no fix"):
        exported(node)
    restored(node, bundle)
    file = node.loaded()["libcudnn.so.7"]
    file.chmod(0o755)
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(LibshimError, match="changed since it was put in the store"):
        exported(node)
    node.add_distribution("nvidia-cublas-cu11", "11.0")
    with pytest.raises(LibshimError, match="out of date"):
        exported(node)


def test_a_failed_write_keeps_the_earlier_bundle(source, bundle, tmp_path):
    output = shutil.copy(bundle, tmp_path)
    before = snapshot(tmp_path)
    command = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", sys.executable, "-m", "libshim"]
    done = source.run(*command, "export", source.env, "--output", output)
    assert (done.returncode, "cannot write" in done.stderr) == (1, True), done.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_programs_libraries_travel_by_the_command_line(world, node):
    library = put(world.home / "lib", "libhelper.so.1")
    program = toys.compile_c(
        world.directory / "app", "int main() {}", "-Wl,--no-as-needed", library
    )
    copy = shutil.copy(program, node.directory)
    assert world.cli("fix", program, "--offline").returncode == 0
    assert "fix --from app.zip" in world.cli("export", program, "--output", "app.zip").stdout
    library.unlink()

    assert node.cli("fix", copy, "--from", world.home / "app.zip").returncode == 0

    assert (node.run(copy).returncode, node.cli("run", "--", copy).returncode) == (127, 0)
