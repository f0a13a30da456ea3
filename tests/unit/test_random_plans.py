"""Any plan, once applied, loads under the real loader, and `undo` restores the tree.

`LIBSHIM_TEST_PLANS` raises the number of seeds above 12.
"""

import os
import random

import pytest

from tests.support.world import BUILDS, TOOLKITS, World, cudnn, snapshot, toolkit

pytestmark = pytest.mark.slow

PLACES = ["env/nvidia", "home/a", "home/b/lib", "root/opt/cuda/lib64", "shell", "named"]


def scatter(world, chance, cuda):
    """Pieces of toolkits of every version, some of them damaged."""
    for place in PLACES:
        folder = world.site / "nvidia/x/lib" if place == "env/nvidia" else world.directory / place
        folder.mkdir(parents=True)
        version = chance.choice([cuda, cuda, *TOOLKITS])
        toolkit(folder, version, only=[stem for stem in TOOLKITS[version] if chance.random() < 0.7])
        if chance.random() < 0.6:
            cudnn(folder, chance.choice(["7.4.2", "7.6.5", "8.1.0", "8.9.7"]))
        for file in sorted(folder.iterdir()):
            if file.is_file() and not file.is_symlink() and chance.random() < 0.05:
                data = file.read_bytes()
                file.write_bytes(
                    chance.choice([data[:700], b"text", data[:18] + b"\xb7" + data[19:]])
                )


def test_random_machines(tmp_path):
    seeds = range(int(os.environ.get("LIBSHIM_TEST_PLANS", 12)))
    reports = [fix_a_random_machine(World(tmp_path / str(seed)), seed) for seed in seeds]
    cured = [report for report in reports if report.ok and report.links]
    assert len(cured) >= 3  # Of the first 12. Each of the others lacks a library that fits.
    assert min(len(report.links) for report in reports[:12]) >= 4  # Those get what can be had.


def fix_a_random_machine(world, seed):
    """Fix and undo one machine, check each promise, and return the fix's report."""
    print(f"Seed {seed}")  # pytest shows this if the test fails.
    chance = random.Random(seed)
    release = chance.choice(sorted(BUILDS))
    world.install_tensorflow(release)
    scatter(world, chance, {"11.0": "11.8"}.get(BUILDS[release][0], BUILDS[release][0]))
    world.variables["LD_LIBRARY_PATH"] = str(world.directory / "shell")
    flags = {
        "search": [world.directory / "named"],
        "link_mode": chance.choice(["auto", "hardlink", "copy"]),
    }
    before = snapshot(world.env)
    planned = world.fix(dry_run=True, **flags)
    assert world.fix(dry_run=True, **flags) == planned

    report = world.fix(**flags)

    assert {(x.name, x.source) for x in report.links} == {(x.name, x.source) for x in planned.links}
    linked = [link.name for link in report.links]
    promised = {n.name: n.path for n in report.needs if n.status == "ok" and n.name in linked}
    assert promised.keys() >= set(world.names) & set(linked)
    for variables in ({}, world.variables) if promised else ():
        assert {n: str(f) for n, f in world.loaded(list(promised), **variables).items()} == promised
    assert not report.ok or world.has_gpu()
    assert not world.fix().changed
    world.undo()
    assert snapshot(world.env) == before
    return report
