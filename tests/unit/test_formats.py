"""What each earlier libshim left on disk still works. tests/fixtures/formats/ has the files."""

import pytest

from libshim.commands.fix import fix_from_file
from libshim.commands.store import list_store, prune
from libshim.formats.configuration import Settings
from libshim.model.progress import NULL_PROGRESS
from libshim.repair.mode import RepairMode
from libshim.shims.registry import list_registrations
from tests.fixtures.formats.record import CURRENT, FOLDER, LIBDEVICE, add_libraries, furnish, replay
from tests.support.world import snapshot


@pytest.fixture(params=range(1, CURRENT + 1))
def version(request, world):
    folder = FOLDER / str(request.param)
    add_libraries(furnish(world, (folder / "config.toml").read_text()))
    return folder


def test_a_configuration_file(version, world):
    settings = Settings.read(world.host)
    assert (settings.store, settings.search) == (world.home / "store", (world.home / "cuda",))
    assert (settings.driver, settings.capabilities) == ("450.80.02", ("7.0",))
    assert settings.conda_channels == ("https://example.org/conda-forge",)
    assert settings.python_indexes == ("https://example.org/simple",)


@pytest.mark.slow
def test_an_installed_shim_loads_and_can_be_checked_fixed_and_undone(version, world):
    before = snapshot(world.env)
    replay(world, version / "files.json")
    assert world.has_gpu()
    assert world.check().ok
    (world.host.user_config_directory / "config.toml").unlink()
    assert "libdevice.10.bc" in [link.name for link in world.fix().links]
    assert world.has_gpu()
    assert world.undo().changed
    assert snapshot(world.env) == before


def test_a_hook_that_was_cut_short_is_noticed(version, world):
    replay(world, version / "files.json")
    (hook,) = world.env.glob(".libshim/*/hook.py")
    hook.write_text(hook.read_text()[:-2000])
    assert not world.check().ok


def test_a_store_entry_its_claim_and_a_registration(version, world):
    replay(world, version / "files.json")
    ((entry, users),) = list_store(world.host).entries
    assert (entry.family, str(entry.package)) == ("libdevice", "cudatoolkit 10.1.243")
    assert users == [world.env]
    assert prune(world.host, NULL_PROGRESS, dry_run=False).is_empty
    assert len(list(world.home.glob("store/claims/*.json"))) == 1
    assert [item.target for item in list_registrations(world.host)] == [str(world.env)]


def test_a_bundle(version, world):
    fix_from_file(world.request(), str(version / "bundle.zip"), RepairMode())
    (libdevice,) = world.env.glob(".libshim/*/for/*/nvvm/libdevice/*")
    assert libdevice.read_bytes() == LIBDEVICE
