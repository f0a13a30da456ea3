"""No part of an address but its scheme, host and port is printed or stored."""

import json
import re
import socket
import subprocess
import threading
import zipfile

import pytest
from urllib3 import HTTPConnectionPool
from urllib3.exceptions import MaxRetryError

from libshim.commands.report import report
from libshim.host.privacy import Redactor
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.net.conda import conda_channels
from libshim.net.distributions import apt_errors
from libshim.net.distributions.manager import PackageManagerFailed
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from libshim.net.wheels import wheel_indexes
from tests.support.hosts import isolated_host
from tests.support.indexes import serve
from tests.support.ordinary import NAME, cog, gadget

LINUX = Platform("linux", "x86_64")
PASSWORDS = [
    "s3/cret",
    "s3@cret",
    "s3#cret",
    "s3?cret",
    "s3:cret",
    "s3 cret",
    "s3` `cret",
    "8080/s3cret",
    "8080?s3cret",
    "8080 s3cret",
    "s3@cr/et",
    "s3[cret",
    "s3://cret",
    "/s3cret/",
]
TAILS = ["/s3cret/simple", "/t/s3cret/lab", "?key=s3cret", "#s3cret", "/s3`cret/", "/a;s3cret"]
REDACTED = [
    *((f"https://me:{word}@example.org/simple", "https://example.org") for word in PASSWORDS),
    *((f"https://example.org:8443{tail}", "https://example.org:8443") for tail in TAILS),
    ("https://me@lab.example.org:s3/cret@mirror/simple", "https://mirror"),
    ("https://s3/cret@example.org/simple", "https://example.org"),
    ("https://example.org/s3@cret/simple", "https://example.org"),
    ("HTTP://me:s3/cret@[::1]:8080/simple", "HTTP://[::1]:8080"),
    # Either piece could be the host, and the other a secret.
    ("https://me:s3@cr.et/x@example.org/simple", "https://***"),
    ("https://me:8080/s3cret@mirror/simple", "https://***"),
    ("https://me:s3cret/simple", "https://***"),
]
# Only a caller that has the whole address can tell that these are one.
WHOLE = [
    ("https://example.org/s3 cret/simple", "https://example.org"),
    ("me:s3cret@example.org/s3cret", "example.org"),
    ("https:/me:s3cret@example.org/s3cret", "https:/example.org"),
    ("conda-forge/s3cret", "conda-forge"),
]


def reader_for(host):
    return IndexReader(Network(host), RetryPolicy(tries=1))


@pytest.mark.parametrize(("address", "shown"), REDACTED + WHOLE)
def test_an_error_names_only_the_scheme_and_host(address, shown):
    assert str(IndexFailure(address, "is down")).startswith(f"`{shown}` ")


@pytest.mark.parametrize(("address", "shown"), REDACTED)
@pytest.mark.parametrize("form", ["See `{}`, then.", "for {} (IP: 1)", "{0} and '{0}': 404"])
def test_an_address_is_found_in_another_programs_text(address, shown, form):
    assert str(PackageManagerFailed(form.format(address))) == form.format(shown)
    assert Redactor((), {})(form.format(address)) == form.format(shown)


def test_a_local_address_keeps_its_path():
    address = "file:///srv/t/a@b/wheels"
    assert str(IndexFailure(address, "is not a folder")) == f"`{address}` is not a folder"
    text = f"{address},https://example.org/s3cret"
    assert str(PackageManagerFailed(text)) == f"{address},https://example.org"


def test_the_path_that_urllib3_quotes_is_removed():
    error = MaxRetryError(HTTPConnectionPool("example.org"), "/s3cret/simple/?key=s3cret")
    assert "example.org" in str(PackageManagerFailed(str(error)))
    assert "s3cret" not in str(PackageManagerFailed(str(error)))


def test_the_names_of_apts_lists_are_removed():
    complaint = "E: Could not open file /c/lists/example.org_s3cret_dists_toy_Release - open (13)"
    failure = apt_errors.error_from_process(
        subprocess.CompletedProcess(["apt-get"], 100, "", complaint)
    )
    assert str(failure) == "Could not open file /c/lists/... - open (13)"


@pytest.mark.parametrize("key", ["python-indexes", "conda-channels"])
def test_the_report_names_only_the_hosts_of_mirrors(world, key):
    addresses = [address for address, _ in REDACTED + WHOLE]
    folder = world.host.user_config_directory
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(f"{key} = {json.dumps(addresses)}")

    page, _ = report(world.request())

    (line,) = re.findall(r"Its mirrors are (.*)", page)
    assert set(re.findall(r"`(.*?)`", line)) == {shown for _, shown in REDACTED + WHOLE}


@pytest.mark.parametrize("variable", ["LIBSHIM_PYTHON_INDEXES", "LIBSHIM_CONDA_CHANNELS"])
def test_the_report_shows_no_word_of_a_password_in_a_list(world, variable):
    world.variables[variable] = "https://me:12 s3cret words@example.org/a https://b.example.org lab"
    page, _ = report(world.request())
    assert "Its mirrors are `https://example.org`, `https://b.example.org`, `lab`\n" in page


@pytest.mark.parametrize("variable", ["PIP_EXTRA_INDEX_URL", "UV_INDEX"])
def test_a_password_with_spaces_is_not_taken_for_several_indexes(tmp_path, variable):
    address = "https://me:12 s3cret words@example.org/simple"
    host = isolated_host(tmp_path, PIP_INDEX_URL="https://b.example.org", **{variable: address})
    indexes = wheel_indexes(LINUX, host, Mirrors(), reader_for(host))
    assert [index.url for index in indexes] == ["https://b.example.org", address]


def test_an_index_with_a_login_and_no_scheme_is_not_shown_as_a_folder(tmp_path):
    host = isolated_host(tmp_path, PIP_INDEX_URL="me:s3cret@example.org/simple")
    (index,) = wheel_indexes(LINUX, host, Mirrors(), reader_for(host))
    with pytest.raises(IndexFailure, match=r"^`example\.org` is not a usable address"):
        index.list_files("toy")


def test_a_server_that_echoes_the_request_is_not_quoted(tmp_path):
    def echo():
        connection, _ = listener.accept()
        with connection:
            connection.sendall(connection.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=echo, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(IndexFailure) as caught:
            reader_for(isolated_host(tmp_path)).read(f"{url}/s3cret/simple/", print)
    assert str(caught.value).startswith(f"`{url}` could not be reached")
    assert "s3cret" not in str(caught.value)


def test_channels_of_one_server_stay_apart(tmp_path):
    """Their indexes are large enough to be cached, and the third is denied under another login."""
    with serve(tmp_path / "server") as server:
        for number in "123":
            server.add_conda("toy", number, channel=f"s3cret{number}", padding="x" * (5 << 20))
        host = isolated_host(tmp_path, **server.variables)
        denied = server.url.replace("//", "//me:old@") + "/t/old/s3cret3"
        rules = f"channels: [s3cret1, s3cret2, s3cret3]\ndenylist_channels: [conda-forge, {denied}]"
        (host.home / ".condarc").write_text(rules)
        channels = conda_channels(LINUX, host, Mirrors(), reader_for(host))
        files = [file for channel in channels for file in channel.list_files("toy")]

    assert [(file.version, file.source) for file in files] == [
        ("1", f"127.0.0.1:{server.server_port} (channel 1)"),
        ("2", f"127.0.0.1:{server.server_port} (channel 2)"),
    ]


@pytest.mark.slow
def test_a_token_in_a_channels_path_reaches_neither_the_output_nor_the_disk(world):
    library = cog(world.directory / "source", 12).read_bytes()
    bundle = world.home / "bundle.zip"
    gadget(world)
    with serve(world.directory / "server") as server:
        server.add_conda("libcog", "1.0", {f"lib/{NAME}": library}, channel="s3cret/conda-forge")
        world.variables = {
            **server.variables,
            "LIBSHIM_CONDA_CHANNELS": f"{server.url}/s3cret/conda-forge",
        }
        server.fault = lambda path: (403, {}, b"")
        refused = world.cli("fix", "--yes", world.env)
        server.fault = lambda path: None
        planned = world.cli("fix", "--dry-run", "--verbose", world.env)
        fixed = world.cli("fix", "--yes", "--json", world.env)
    locked = world.cli("lock", world.env)
    exported = world.cli("export", "--output", bundle, world.env)
    reported = world.cli("report", world.env)

    assert [done.returncode for done in (fixed, locked, exported, reported)] == [0] * 4
    for done in (refused, planned, fixed, locked, exported, reported):
        assert "s3cret" not in done.stdout + done.stderr
    assert f"`{server.url}` (conda-forge) answered 403" in refused.stdout + refused.stderr
    (download,) = json.loads(fixed.stdout)["downloads"]
    assert download["source"] == f"127.0.0.1:{server.server_port} (conda-forge)"
    for path in [*world.home.rglob("*"), *(world.env / ".libshim").rglob("*")]:
        assert "s3cret" not in path.name
        assert not path.is_file() or b"s3cret" not in path.read_bytes()
    with zipfile.ZipFile(bundle) as archive:
        assert not any(b"s3cret" in archive.read(name) for name in archive.namelist())
