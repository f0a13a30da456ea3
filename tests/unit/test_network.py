import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import requests

from libshim.model.errors import InputError
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.net.conda import conda_channels
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from libshim.net.wheels import wheel_indexes
from tests.support.hosts import isolated_host
from tests.support.indexes import STALL, basic, serve
from tests.support.servers import socks_proxy

WHEEL, CONDA = "/simple/", "/conda-forge/noarch/repodata.json"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls") / "loopback.pem")


def self_signed(path):
    """A key and its self-signed certificate, in one file."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    subject = f"-subj /CN={path.stem} -addext subjectAltName=IP:127.0.0.1"
    key = path.with_suffix(".key")
    words = [*command.split(), *subject.split(), "-keyout", key, "-out", path]
    subprocess.run(words, check=True, capture_output=True)
    path.write_text(path.read_text() + key.read_text())
    return path


@pytest.fixture
def tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    return context


@pytest.fixture
def get(tmp_path):
    def get(url, **variables):
        host = replace(isolated_host(tmp_path, **variables), root=tmp_path)
        return Network(host).session_for(url).get(url, timeout=5)

    return get


@pytest.mark.parametrize(
    ("path", "variable", "value", "accepted"),
    [
        (WHEEL, "PIP_CERT", None, True),
        (WHEEL, "REQUESTS_CA_BUNDLE", None, True),
        (CONDA, "SSL_CERT_FILE", None, True),
        (CONDA, "CONDA_SSL_VERIFY", None, True),
        (CONDA, "PIP_CERT", None, True),
        (WHEEL, "PIP_TRUSTED_HOST", "127.0.0.1", True),
        (WHEEL, "UV_INSECURE_HOST", "127.0.0.1", True),
        (CONDA, "CONDA_SSL_VERIFY", "false", True),
        (WHEEL, "CONDA_SSL_VERIFY", "false", False),
        (WHEEL, "PIP_TRUSTED_HOST", "example.org 127.0.0.1:1", False),
    ],
)
def test_trust_follows_the_clients(
    get, tmp_path, tls, certificate, path, variable, value, accepted
):
    variables = {variable: value or str(certificate)}
    with serve(tmp_path / "server", tls) as server:
        if accepted:
            assert get(server.url + path, **variables).ok
        else:
            with pytest.raises(requests.exceptions.SSLError):
                get(server.url + path, **variables)


@pytest.mark.parametrize("kind", [wheel_indexes, conda_channels])
def test_an_index_is_read_only_if_its_certificate_is_trusted(tmp_path, tls, certificate, kind):
    def files(**variables):
        host = replace(isolated_host(tmp_path, **server.variables, **variables), root=tmp_path)
        (index,) = kind(Platform("linux", "x86_64"), host, Mirrors(), IndexReader(Network(host)))
        return index.list_files("toy")

    with serve(tmp_path / "server", tls) as server:
        server.add_wheel("toy", "1.0")
        server.add_conda("toy", "1.0")
        with pytest.raises(IndexFailure, match="certificate that could not be verified"):
            files()
        assert [file.version for file in files(PIP_CERT=str(certificate))] == ["1.0"]


@pytest.mark.parametrize("path", [WHEEL, CONDA])
def test_the_bundle_that_condas_activation_sets_only_adds_trust(
    get, tmp_path, tls, certificate, monkeypatch, path
):
    activated = {"SSL_CERT_FILE": str(self_signed(tmp_path / "cacert.pem"))}
    with serve(tmp_path / "server", tls) as server:
        with pytest.raises(requests.exceptions.SSLError):
            get(server.url + path, **activated)
        assert get(server.url + path, CONDA_SSL_VERIFY=str(certificate), **activated).ok
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # OpenSSL's system store.
        assert get(server.url + path, **activated).ok
        with pytest.raises(requests.exceptions.SSLError):
            get(server.url + path, REQUESTS_CA_BUNDLE=activated["SSL_CERT_FILE"])


@pytest.mark.parametrize(
    ("variable", "scheme"), [("ALL_PROXY", "socks5"), ("PIP_PROXY", "socks5h")]
)
def test_a_socks_proxy_carries_tls(get, tmp_path, tls, certificate, variable, scheme):
    with serve(tmp_path / "server", tls) as server, socks_proxy() as proxy:
        setting = {variable: f"{scheme}://127.0.0.1:{proxy.server_address[1]}"}
        assert get(server.url + WHEEL, PIP_CERT=str(certificate), **setting).ok
        with pytest.raises(requests.exceptions.SSLError):
            get(server.url + WHEEL, **setting)
        assert proxy.ports == [server.server_port] * 2


@pytest.mark.parametrize(
    ("path", "settings", "tries"),
    [
        (WHEEL, "PIP_TIMEOUT=0.05 PIP_RETRIES=0", 1),
        (WHEEL, "PIP_DEFAULT_TIMEOUT=0.05 PIP_RETRIES=2", 3),
        (WHEEL, "UV_HTTP_TIMEOUT=0.05 HTTP_TIMEOUT=9 UV_HTTP_RETRIES=2", 3),
        (CONDA, "CONDA_REMOTE_READ_TIMEOUT_SECS=0.05 CONDA_REMOTE_MAX_RETRIES=0 PIP_RETRIES=9", 1),
        (CONDA, "PIP_TIMEOUT=0.05 PIP_RETRIES=2", 3),
        (CONDA, "PIP_TIMEOUT=0.05 PIP_RETRIES=0", 2),
    ],
)
def test_the_clients_timeouts_and_retries_are_kept_to(tmp_path, path, settings, tries):
    variables = dict(setting.split("=") for setting in settings.split())
    host = replace(isolated_host(tmp_path, **variables), root=tmp_path)
    reader = IndexReader(Network(host), RetryPolicy(timeout=0.01, tries=2, backoff=0))
    with serve(tmp_path / "server") as server:
        server.fault = lambda path: STALL
        with pytest.raises(IndexFailure, match=rf"did not answer in 0.05 s \({tries} tr"):
            reader.read(server.url + path, bool)


def test_a_client_certificate_is_presented(get, tmp_path, tls, certificate):
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate)
    with serve(tmp_path / "server", tls) as server:
        url, pem = server.url + WHEEL, str(certificate)
        assert get(url, PIP_CERT=pem, PIP_CLIENT_CERT=pem).ok
        with pytest.raises(requests.ConnectionError):
            get(url, PIP_CERT=pem)
        with pytest.raises(InputError, match=r"gone\.pem"):
            get(url, PIP_CERT="gone.pem")


@pytest.mark.parametrize(
    ("variable", "no_proxy", "is_proxied"),
    [
        ("http_proxy", "example.org", True),
        ("ALL_PROXY", "", True),
        ("PIP_PROXY", "", True),
        ("http_proxy", "example.org, 127.0.0.1", False),
        ("http_proxy", "127.0.0.0/8", False),
        ("http_proxy", "*", False),
    ],
)
def test_proxies(get, tmp_path, variable, no_proxy, is_proxied):
    with serve(tmp_path / "a") as server, serve(tmp_path / "b") as proxy:
        assert get(server.url + WHEEL, NO_PROXY=no_proxy, **{variable: proxy.url}).ok
        assert proxy.paths() == ([server.url + WHEEL] if is_proxied else [])


def test_netrc_logs_in_but_a_login_does_not_follow_a_redirect(get, tmp_path):
    with serve(tmp_path / "a") as server, serve(tmp_path / "b") as other:
        server.fault = lambda path: (302, {"Location": other.url + WHEEL}, b"")
        get(server.url.replace("//", "//me:pw@"))
        assert server.requests[0][2]["Authorization"] == basic("me:pw")
        assert "Authorization" not in other.requests[0][2]
        (tmp_path / "home/.netrc").write_text("machine 127.0.0.1 login you password word\n")
        other.login = "you:word"
        assert get(other.url + WHEEL).ok


def test_local_files_are_read_but_never_by_redirect(get, tmp_path):
    file = tmp_path / "a é#.whl"
    file.write_bytes(b"data")
    assert get(file.as_uri()).content == b"data"
    assert get(file.as_uri() + "x").status_code == 404
    with serve(tmp_path / "server") as server:
        server.fault = lambda path: (302, {"Location": file.as_uri()}, b"")
        with pytest.raises(requests.exceptions.InvalidSchema):
            get(server.url)


def test_threads_share_one_network(tmp_path, tls, certificate):
    network = Network(isolated_host(tmp_path, PIP_CERT=str(certificate)))
    with serve(tmp_path / "server", tls) as server, ThreadPoolExecutor(4) as pool:
        urls = [server.url + WHEEL, server.url + CONDA] * 6
        assert all(pool.map(lambda url: network.session_for(url).get(url, timeout=5).ok, urls))


def test_a_stalled_handshake_does_not_hold_up_other_requests(tmp_path, tls, certificate):
    host = isolated_host(tmp_path, CONDA_SSL_VERIFY=str(certificate))  # Joins the system's store.
    network = Network(replace(host, root=tmp_path))

    def get(url):
        return network.session_for(url).get(url, timeout=3)

    with (
        serve(tmp_path / "server", tls) as server,
        socket.create_server(("127.0.0.1", 0)) as silent,
        ThreadPoolExecutor(1) as pool,
    ):
        stalled = pool.submit(get, f"https://127.0.0.1:{silent.getsockname()[1]}/")
        with silent.accept()[0] as connection:
            connection.recv(1)
            assert get(server.url + WHEEL).ok
            connection.settimeout(0.05)
            connection.recv(1 << 16)
            with pytest.raises(TimeoutError):  # The first client has not given up yet.
                connection.recv(1)
        assert isinstance(stalled.exception(), requests.ConnectionError)
