"""Flags beat variables, which beat the user's file, which beats the site's."""

from dataclasses import replace
from pathlib import Path

import pytest

from libshim.diagnosis.driver import HardwareOverrides
from libshim.formats.configuration import Settings
from libshim.model.errors import InputError
from tests.support.hosts import KNOWLEDGE, isolated_host
from tests.support.world import codes, cudnn, toolkit


def configure(folder, text, **keywords):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.toml").write_text(text, **keywords)


def test_each_layer_beats_the_next(world):
    """A driver that is too old for CUDA 10.1 shows which value was taken."""
    world.install_tensorflow("2.2.0")

    def too_old(**flags):
        return "driver-too-old" in codes(world.check(**flags))

    configure(world.host.site_config_directory, 'driver = "410.48"')
    assert too_old()
    configure(world.host.user_config_directory, "driver = 535")
    assert not too_old()
    world.variables["LIBSHIM_DRIVER"] = "410.48"
    assert too_old()
    assert not too_old(driver="535.104.05")


def test_search_paths_add_up_with_the_strongest_first(world):
    site = cudnn(toolkit(world.directory / "site", "10.1"), "7.6.5")
    mine, variable, flag = (cudnn(world.directory / name, "7.6.5") for name in "mvf")
    configure(world.host.site_config_directory, f'search = ["/absent", "{site}"]')
    configure(world.host.user_config_directory, f'search = "{mine}"')
    world.install_tensorflow("2.2.0")
    assert Settings.read(world.host).search == (mine, Path("/absent"), site)
    world.variables["LIBSHIM_SEARCH"] = str(variable)
    assert Settings.read(world.host).search[0] == variable
    world.fix(search=[flag])
    assert {path.parent for path in world.loaded().values()} == {site, flag}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_key_however_the_file_was_saved(tmp_path, encoding):
    host = isolated_host(tmp_path, LOGNAME="ada")
    text = """
    Store = "/scratch/$USER/store"
    search = ["~/cuda", "beside", " /opt/é "]
    conda_channels = "https://example.org/conda-forge"
    python-indexes = ["https://example.org/simple"]
    driver =\xa0"535.104.05"
    compute-capability = [8.0, "7.5"]
    """
    configure(host.user_config_directory, text, encoding=encoding, newline="\r\n")
    assert Settings.read(host) == Settings(
        store=Path("/scratch/ada/store"),
        search=(host.home / "cuda", host.user_config_directory / "beside", Path("/opt/é")),
        conda_channels=("https://example.org/conda-forge",),
        python_indexes=("https://example.org/simple",),
        driver="535.104.05",
        capabilities=("8.0", "7.5"),
    )


def test_windows_1252_is_refused_unless_only_a_comment_suffers(tmp_path):
    host = isolated_host(tmp_path)
    configure(host.user_config_directory, "driver = 535 # Größe", encoding="cp1252")
    assert Settings.read(host).driver == "535"
    configure(host.user_config_directory, 'search = ["/opt/Größe"]', encoding="cp1252")
    with pytest.raises(InputError, match=r"config\.toml`: `search` is not UTF-8.*Windows-1252"):
        Settings.read(host)


def test_xdg_config_dirs_adds_site_files_and_hides_none(tmp_path):
    host = isolated_host(tmp_path, XDG_CONFIG_DIRS=f"{tmp_path}/desktop:{tmp_path}/lab")
    host = replace(host, root=tmp_path, site_config_directory=tmp_path / "desktop/libshim")
    configure(tmp_path / "lab/libshim", 'store = "/lab"')
    configure(tmp_path / "etc/xdg/libshim", 'store = "/site"\ndriver = 535')
    assert Settings.read(host) == Settings(store=Path("/lab"), driver="535")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("store = /lab", "line 1"),
        ('stor = "/lab"', "unknown field `stor`"),
        ("driver = 470.10", "`driver`"),
        ("format = 2\nnovelty = 1", "newer libshim"),
        ('store = "$SCRATCH/store"', "`$SCRATCH`, which is not set"),
        (r'store = "C:\temp"', "backslash"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, reason):
    host = isolated_host(tmp_path)
    configure(host.site_config_directory, text)
    with pytest.raises(InputError) as caught:
        Settings.read(host)
    assert reason in caught.value.cause
    assert str(host.site_config_directory) in caught.value.message


def test_a_bad_value_is_blamed_on_the_file_or_variable_that_set_it(tmp_path):
    host = isolated_host(tmp_path, LIBSHIM_DRIVER="12.2")
    configure(host.site_config_directory, 'driver = 535\ncompute-capability = "A100"')
    settings, file = Settings.read(host), host.site_config_directory / "config.toml"
    with (
        pytest.raises(InputError, match="`LIBSHIM_DRIVER`: `12"),
        settings.explain_errors_for("driver"),
    ):
        HardwareOverrides(KNOWLEDGE, settings.driver)
    with pytest.raises(InputError) as caught, settings.explain_errors_for("compute_capability"):
        HardwareOverrides(KNOWLEDGE, capabilities=settings.capabilities)
    assert caught.value.message == f"cannot use `compute-capability` in `{file}`"
    assert "--compute-capability" not in caught.value.hint


@pytest.mark.parametrize(("value", "is_on"), [("off", False), ("OFF", False), ("On", True)])
def test_the_distribution_variable_is_read_in_any_case(tmp_path, value, is_on):
    host = isolated_host(tmp_path, LIBSHIM_DISTRIBUTION=value)
    assert Settings.read(host).distribution is is_on


@pytest.mark.parametrize("value", ["0", "false", "of", "off on"])
def test_another_value_of_the_distribution_variable_is_not_taken_for_on(tmp_path, value):
    host = isolated_host(tmp_path, LIBSHIM_DISTRIBUTION=value)
    with pytest.raises(InputError, match="`LIBSHIM_DISTRIBUTION`") as caught:
        Settings.read(host)
    assert f"`{value}`" in caught.value.cause
    assert "`off`" in caught.value.hint


def test_a_flag_replaces_a_bad_setting(world):
    world.install_tensorflow("2.2.0")
    configure(world.host.site_config_directory, 'driver = "12.2"')
    with pytest.raises(InputError, match=r"`driver` in `.*config\.toml`"):
        world.check()
    assert "driver-too-old" in codes(world.check(driver="410.48"))
