"""pip's, uv's and conda's settings mean to libshim what they mean to those programs."""

from dataclasses import replace

import pytest

from libshim.model.errors import InputError
from libshim.model.platform import Platform
from libshim.model.target import Interpreter, Target
from libshim.net.clients.conda import read_conda_settings
from libshim.net.clients.pip import read_pip_settings
from libshim.net.clients.settings import host_with_target_activated
from libshim.net.clients.uv import read_uv_settings
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from tests.support.hosts import isolated_host

A, B, C = (f"https://example.org/{name}" for name in "abc")


@pytest.fixture
def machine(tmp_path):
    def machine(files, **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return replace(isolated_host(tmp_path, **variables), root=tmp_path)

    return machine


def test_pips_strongest_file_wins_however_each_spells_the_key(machine):
    files = {
        "etc/pip.conf": f"[global]\nindex-url = {A}\nno-index = 1",
        "home/.pip/pip.conf": f"[global]\nindex_url = {B}",
        "home/.config/pip/pip.conf": f"[global]\nIndex-URL = {C}\nno_index =",
    }
    settings = read_pip_settings(machine(files))
    assert (settings.index, settings.no_index) == (C, False)


def test_quotes_and_remarks_are_not_part_of_pips_addresses(machine):
    text = f"[global]\nindex-url = \"{A}\"  # ours\nextra-index-url =\n  '{B}' ; old\n  {C}#x"
    settings = read_pip_settings(machine({"etc/pip.conf": text}))
    assert (settings.index, settings.extra_indexes) == (A, (B, f"{C}#x"))


def test_uv_reads_one_system_file_and_the_user_may_overrule_it(machine):
    files = {
        "etc/uv/uv.toml": f'extra-index-url = ["{A}"]',
        "etc/xdg/uv/uv.toml": f'extra-index-url = ["{B}"]\nno-index = true',
    }
    assert read_uv_settings(machine(files)).no_index
    settings = read_uv_settings(machine({"home/.config/uv/uv.toml": "no-index = false"}))
    assert (settings.extra_indexes, settings.no_index) == ((B,), False)


def test_the_environments_project_outranks_the_current_folders(machine, tmp_path):
    files = {"home/uv.toml": f'index-url = "{A}"', "lab/uv.toml": f'index-url = "{B}"'}
    assert read_uv_settings(machine(files, VIRTUAL_ENV=str(tmp_path / "lab/.venv"))).index == B
    assert read_uv_settings(machine(files, VIRTUAL_ENV=str(tmp_path / "envs/tf"))).index == A


def test_a_project_file_that_others_can_change_is_read_only_if_named(machine, open_path):
    host, file = replace(machine({}), cwd=open_path), open_path / "uv.toml"
    file.write_text(f'index-url = "{A}"')
    assert read_uv_settings(host).index == A
    file.chmod(0o666)
    assert read_uv_settings(host).index is None
    assert read_uv_settings(machine({}, UV_CONFIG_FILE=str(file))).index == A


def test_timeouts_and_retries_are_read_from_files(machine):
    files = {
        "etc/pip.conf": "[global]\ntimeout = 5\nretries = 9",
        "home/.pip/pip.conf": "[global]\ndefault-timeout = 1e30",
        "home/.condarc": "remote_connect_timeout_secs: 9.15\nremote_read_timeout_secs: 0\n"
        "remote_max_retries: 0\nremote_backoff_factor: 2",
    }
    network = Network(machine(files))
    wheel, conda = (
        RetryPolicy().apply_client_settings(*network.connection_settings_for(A + end))
        for end in (".whl", ".conda")
    )
    assert (wheel.connect_timeout, wheel.timeout, wheel.tries) == (10**6, 10**6, 10)
    assert conda == RetryPolicy(connect_timeout=9.15, timeout=30, tries=1, backoff=2)


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("PIP_TIMEOUT", "60s", "pip's setting `timeout`"),
        ("UV_HTTP_RETRIES", "-1", "uv's setting `UV_HTTP_RETRIES`"),
        ("CONDA_REMOTE_MAX_RETRIES", "nan", "conda's setting `remote_max_retries`"),
    ],
)
def test_a_setting_that_is_no_number_is_named(machine, variable, value, named):
    with pytest.raises(InputError, match=named):
        Network(machine({}, **{variable: value})).connection_settings_for(A)


def test_a_final_conda_key_cannot_be_changed(machine):
    files = {
        "etc/conda/.condarc": "channels: #!final\n  - site\nssl_verify: true  #!final\n",
        "home/.condarc": "channels: [mine]\nssl_verify: false",
    }
    settings = read_conda_settings(machine(files, CONDA_CHANNELS="other"))
    assert (settings.channels, settings.connection.unverified_hosts) == (("site",), ())


def test_condas_other_spellings(machine):
    host = machine({"home/.condarc": "verify_ssl: 0\nclient_cert: ~/me.pem"}, CONDA_CHANNEL="a,b")
    settings = read_conda_settings(host)
    assert settings.channels == ("a", "b")
    assert settings.connection.unverified_hosts == ("*",)
    assert settings.connection.client_certificate == host.home / "me.pem"


@pytest.mark.parametrize(("system", "spelling"), [("linux", "${CA}"), ("windows", "%ca%")])
def test_a_variable_in_a_condarc_stays_text(machine, tmp_path, system, spelling):
    bundle = tmp_path / "it's #1.pem"
    host = machine({"home/.condarc": f"ssl_verify: '{spelling}'"}, CA=str(bundle))
    assert read_conda_settings(replace(host, system=system)).connection.ca_bundles == (bundle,)


def test_only_the_files_that_conda_reads_are_read(machine, tmp_path):
    files = {"home/condarc": "channels: [a_backup]", "lab/1.yml": "channels: [lab]"}
    assert read_conda_settings(machine(files, CONDARC=str(tmp_path / "lab"))).channels == ("lab",)


def test_a_mistake_in_a_condarc_is_given_its_line(machine):
    with pytest.raises(InputError, match="line 2"):
        read_conda_settings(machine({"home/.condarc": "channels:\n\t- lab"}))


def test_the_targets_own_files_replace_those_of_the_active_environment(machine, tmp_path):
    files = {
        "active/pip.conf": f"[global]\nindex-url = {A}",
        "active/.condarc": "channels: [active]",
        "conda/.condarc": "channels: [base]",
        "conda/envs/tf/pip.conf": f"[global]\nindex-url = {B}",
        "conda/envs/tf/.condarc": "channels: [tf]",
    }
    prefix = tmp_path / "conda/envs/tf"
    python = Interpreter(prefix / "python", prefix / "python", prefix, (3, 8), (), prefix, None)
    target = Target(prefix, "conda", Platform("linux", "x86_64"), python)
    host = host_with_target_activated(target, machine(files, CONDA_PREFIX=str(tmp_path / "active")))
    assert (read_pip_settings(host).index, read_conda_settings(host).channels) == (
        B,
        ("tf", "base"),
    )
