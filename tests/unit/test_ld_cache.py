"""ld.so.cache, against `ldconfig` and against a copy of the loader that reads the test's cache."""

import os
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.glibc import GlibcSearch
from libshim.loader.ld_cache import read_ld_cache
from libshim.loader.process import SimulatedProcess
from libshim.model.platform import Platform
from tests.support import toys
from tests.support.elf_toys import Toys
from tests.support.hosts import isolated_host

LDCONFIG = shutil.which("ldconfig", path="/usr/sbin:/sbin:/usr/bin")


def listed_by_ldconfig(cache):
    found = {}
    for line in os.fsdecode(subprocess.check_output([LDCONFIG, "-p", "-C", cache])).splitlines():
        if " => " in line and "hwcap" not in line:
            found.setdefault(line.split()[0], []).append(Path(line.partition(" => ")[2]))
    return found


def write_cache(directory, layout):
    """A cache of a 32-bit `libx.so.1`, two fitting ones, and a build for newer processors."""
    kit = Toys()
    for folder in ("a", "b 环境", "a/glibc-hwcaps/x86-64-v9"):
        kit.write(directory / folder / "libx.so.1", soname="libx.so.1")
    toys.library(directory / "32/libx.so.1", flags=["-m32"])
    # `ldconfig -r` touches nothing outside its root, which has these files at the same paths.
    root, folders = directory / "root", [directory / name for name in ("32", "a", "b 环境")]
    for folder in folders:
        shutil.copytree(folder, root / folder.relative_to("/"))
    (root / "etc").mkdir()
    (root / "etc/ld.so.conf").write_text("".join(f"{folder}\n" for folder in folders), "utf-8")
    subprocess.run([LDCONFIG, "-X", "-r", root, "-c", layout], check=True)
    return (root / "etc").rename(directory / "etc") / "ld.so.cache"


def test_the_systems_cache():
    cache = Path("/etc/ld.so.cache")
    assert "libc.so.6" in read_ld_cache(cache)
    assert read_ld_cache(cache) == listed_by_ldconfig(cache)


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_each_layout(tmp_path, layout):
    cache = write_cache(tmp_path, layout)
    assert read_ld_cache(cache) == listed_by_ldconfig(cache)
    assert read_ld_cache(cache, "x86_64") == {
        "libx.so.1": [tmp_path / "a/libx.so.1", tmp_path / "b 环境/libx.so.1"]
    }
    assert read_ld_cache(cache, "x86") == {"libx.so.1": [tmp_path / "32/libx.so.1"]}


@pytest.mark.parametrize("first_is_gone", [False, True])
def test_the_loader_tries_only_the_first_entry(tmp_path, first_is_gone):
    write_cache(tmp_path, "new")
    program = Toys().write(tmp_path / "program", "program")
    original = Path(Inspector().read(program).interpreter).read_bytes()
    loader = tmp_path / "loader"
    loader.write_bytes(original.replace(b"/etc/ld.so.cache\0", b"etc/ld.so.cache\0\0"))
    loader.chmod(0o755)
    if first_is_gone:
        (tmp_path / "a/libx.so.1").unlink()
    real = subprocess.check_output([loader, program, "-1", "libx.so.1"], cwd=tmp_path, env={})
    host = replace(isolated_host(tmp_path), root=tmp_path)
    search = GlibcSearch.for_host(host, Platform("linux", host.machine))
    found = SimulatedProcess(search, Inspector()).open("libx.so.1").lookups[0].found
    expected = "" if first_is_gone else f"{tmp_path}/a/libx.so.1"
    assert os.fsdecode(real).splitlines()[0] == f"opened {expected}"
    assert (str(found.place.path) if found else "") == expected


@pytest.mark.parametrize("layout", ["new", "compat"])
def test_a_damaged_cache_is_never_an_error(tmp_path, layout):
    cache = write_cache(tmp_path, layout)
    whole, sound = cache.read_bytes(), read_ld_cache(cache)
    for length in range(len(whole)):
        cache.write_bytes(whole[:length])
        assert read_ld_cache(cache) in ({}, sound)
    chance = random.Random(layout)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(200)] = chance.randrange(256)
        cache.write_bytes(damaged)
        assert len(read_ld_cache(cache)) <= 4


def test_no_cache(tmp_path):
    assert read_ld_cache(tmp_path / "absent") == read_ld_cache(tmp_path) == {}
