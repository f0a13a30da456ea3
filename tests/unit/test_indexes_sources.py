"""Which indexes are asked, what they list, and what happens when one misbehaves."""

import asyncio
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import uv
from rattler.index import index_fs

from libshim.model.errors import InputError
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.net.conda import conda_channels, matches_version_spec
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.parallel import start_in_threads
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network, file_url_to_path
from libshim.net.wheels import wheel_indexes
from tests.support.hosts import isolated_host
from tests.support.indexes import JSON_PAGE, LOGIN_PAGE, STALL, serve, sha256, zstd

CUBLAS = (wheel_indexes, "nvidia-cublas-cu12")
CUDART = (conda_channels, "cudatoolkit")
WHEEL = "files/nvidia_cublas_cu12-12.3.4.1-py3-none-manylinux2014_x86_64.whl"
QUICK = RetryPolicy(tries=2, backoff=0, max_retry_after=30)


@pytest.fixture
def server(tmp_path):
    with serve(tmp_path / "server") as server:
        server.add_wheel("nvidia-cublas-cu12", "12.3.4.1")
        server.add_conda("cudatoolkit", "10.1.243")
        yield server


@pytest.fixture
def indexes(tmp_path, server):
    """Whatever a test leaves unset can only lead to the loopback server, as a proxy."""

    def indexes(kind, mirrors=None, retry_policy=QUICK, **variables):
        guard = {"all_proxy": server.url, "no_proxy": "127.0.0.1"}
        host = replace(isolated_host(tmp_path, **guard, **variables), root=tmp_path)
        reader = IndexReader(Network(host), retry_policy)
        return kind(Platform("linux", "x86_64"), host, mirrors or Mirrors(), reader)

    return indexes


@pytest.fixture
def ask(indexes):
    """The newest file of the first index that has any."""

    def ask(question, *arguments, **variables):
        kind, package = question
        listings = (index.list_files(package) for index in indexes(kind, *arguments, **variables))
        return next((files[-1] for files in listings if files), None)

    return ask


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))


@pytest.mark.parametrize("html", [False, True])
def test_both_kinds_of_page_give_the_hash_and_size(ask, server, tmp_path, html):
    server.html = html
    download, file = ask(CUBLAS, **server.variables), server.folder / WHEEL
    size = (
        IndexReader(Network(isolated_host(tmp_path))).fetch_size(download.url)
        if html
        else download.size
    )
    assert (download.sha256, size) == (sha256(file), file.stat().st_size)
    assert download.url == f"{server.url}/{WHEEL}"
    server.yanked.add(file.name)
    assert ask(CUBLAS, **server.variables) is None


def test_a_remote_file_may_have_no_hash(ask, server):
    server.hashes = False
    assert ask(CUBLAS, **server.variables).sha256 is None


def test_folders_serve_as_indexes(ask, server, tmp_path):
    download = ask(CUBLAS, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(server.folder / "files"))
    assert (download.url, download.is_local) == ((server.folder / WHEEL).as_uri(), True)
    assert ask(CUBLAS, Mirrors(python_indexes=(str(server.folder / "files"),))).url == download.url
    channel = (server.folder / "conda-forge").rename(tmp_path / "my é #1 [lab]")
    download = ask(CUDART, Mirrors(conda_channels=(str(channel),)))
    assert file_url_to_path(download.url) == channel / "linux-64/cudatoolkit-10.1.243-0.conda"
    assert server.requests == []


def test_an_extra_index_may_be_a_folder_of_pages(indexes, server, tmp_path):
    copy = tmp_path / "simple/nvidia-cublas-cu12" / Path(WHEEL).name
    write(copy, "wheel")
    write(copy.with_name("index.html"), f'<a href="{copy.name}">{copy.name}</a>')
    found = indexes(wheel_indexes, PIP_EXTRA_INDEX_URL=copy.parents[1].as_uri(), **server.variables)
    urls = [file.url for index in found for file in index.list_files("nvidia-cublas-cu12")]
    assert urls == [f"{server.url}/{WHEEL}", copy.as_uri()]


def test_a_channel_lists_its_platform_and_noarch_oldest_first(indexes, server):
    depends = ("__glibc >=2.17,<3.0.a0", "libzlib >=1.2 *_1")
    newest = server.add_conda("toy", "1.10", depends=depends, license="MIT")
    server.add_conda("toy", "1.10", build="9", build_number=9, suffix=".tar.bz2")
    server.add_conda("toy", "1.09", subdir="noarch")
    server.add_conda("toy", "2.0rc1")
    server.add_conda("toy", "3", subdir="win-64")
    server.add_conda("toy-devel", "4")
    (channel,) = indexes(conda_channels, **server.variables)
    files, *others = (
        job.result() for job in start_in_threads([lambda: channel.list_files("toy")] * 4)
    )
    assert others == [files] * 3
    assert [file.version for file in files] == ["1.09", "1.10", "1.10"]
    last = files[-1]
    assert (last.sha256, last.size) == (sha256(newest), newest.stat().st_size)
    assert (last.depends, last.glibc, last.licence) == (depends, (2, 17), "MIT")
    assert channel.list_files("absent") == channel.list_files("not a name!") == []
    assert len(server.paths()) == len(set(server.paths()))


def test_of_a_sharded_index_only_the_packages_shard_is_read(ask, server):
    server.add_conda("toy", "1.0", subdir="noarch")
    server.login = "me:hunter2"
    mirrors = Mirrors((server.channel_url.replace("//", "//me:hunter2@"),))
    questions = (CUDART, (conda_channels, "toy"), (conda_channels, "absent"))
    unsharded = [ask(question, mirrors) for question in questions]
    asyncio.run(index_fs(server.folder / "conda-forge", write_shards=True, force=True))
    server.requests.clear()
    assert [ask(question, mirrors) for question in questions] == unsharded
    assert all(path.endswith(".msgpack.zst") for path in server.paths())
    assert sum("/shards/" in path for path in server.paths()) == 2
    server.fault = lambda path: (404, {}, b"") if "/shards/" in path else None
    with pytest.raises(IndexFailure, match="no shard"):
        ask(CUDART, mirrors)


@pytest.mark.parametrize(
    ("version", "spec", "expected"),
    [
        ("10.1.243", ">=10.1,<10.2.0a0", True),
        ("10.10", "10.1.*", False),
        ("1.1.1w", ">=1.1.1k,<1.1.2a", True),
        ("3", "1|2", False),
        ("3", "", True),
        ("3", "<<?", True),
        ("?", "<1", True),
    ],
)
def test_condas_version_specs(version, spec, expected):
    assert matches_version_spec(version, spec) is expected


def test_a_remote_index_cannot_name_a_local_file(ask, server):
    file = server.folder / WHEEL
    page = f'<a href="{file.as_uri()}#sha256={sha256(file)}">{file.name}</a>'
    server.fault = lambda path: (200, {}, page.encode())
    assert ask(CUBLAS, **server.variables) is None


@pytest.mark.parametrize(
    ("file", "text", "wish", "encoding"),
    [
        ("home/.config/pip/pip.conf", "[global]\nindex-url = URL/simple\n", CUBLAS, "utf-8-sig"),
        ("etc/pip.conf", "[install]\nindex_url = URL/simple\n", CUBLAS, "utf-16"),
        ("home/.config/uv/uv.toml", '[[index]]\nurl="URL/simple"\ndefault=true', CUBLAS, "utf-16"),
        ("etc/uv/uv.toml", '[pip]\nindex-url = "URL/simple"\n', CUBLAS, "utf-8"),
        ("home/.condarc", "channel_alias: URL\nchannels:\n", CUDART, "utf-16"),
        ("home/.condarc", "channels: [defaults, URL/conda-forge]\n", CUDART, "utf-8-sig"),
        ("home/.condarc", "custom_channels:\n  conda-forge: URL/\n", CUDART, "utf-8"),
        ("home/.mambarc", "mirrored_channels:\n  conda-forge: [URL/conda-forge]", CUDART, "utf-8"),
    ],
)
def test_the_clients_own_files_are_followed(ask, server, tmp_path, file, text, wish, encoding):
    write(tmp_path / file, text.replace("URL", server.url), encoding)
    assert ask(wish).url.startswith(server.url)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".pip/pip.conf", "index-url = https://me:hunter2@example.org"),
        (".config/uv/uv.toml", "index-url = https://me:hunter2@example.org"),
        (".condarc", "channels: [https://me:hunter2@example.org"),
        (".condarc", "channels: 7"),
        (".condarc", "#" * (2 << 20)),
    ],
    ids=["pip", "uv", "yaml", "type", "huge"],
)
def test_broken_settings_are_named_but_not_quoted(ask, server, tmp_path, file, text):
    write(tmp_path / "home" / file, text)
    with pytest.raises(InputError, match=file) as caught:
        ask(CUBLAS, **server.variables)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("own", ["channel_alias: URL", "custom_channels: {conda-forge: URL}"])
def test_the_users_own_mirror_outranks_those_that_miniforge_ships(ask, server, tmp_path, own):
    base = tmp_path / "miniforge3"
    shipped = f"channels: [conda-forge]\nmirrored_channels:\n  conda-forge: [{server.url}/shipped]"
    write(base / ".condarc", shipped)
    write(tmp_path / "home/.condarc", own.replace("URL", server.url))
    assert ask(CUDART, CONDA_EXE=str(base / "bin/conda")).url.startswith(server.channel_url)
    assert not any(path.startswith("/shipped") for path in server.paths())


RIGHT, WRONG = 'index-url = "URL/simple"', 'index-url = "URL/wrong"'
IN_PROJECT = '[[tool.uv.index]]\nurl = "URL/simple"\ndefault = true'


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"home/pyproject.toml": IN_PROJECT, "home/.config/uv/uv.toml": WRONG}, {}),
        ({"home/uv.toml": RIGHT, "home/pyproject.toml": f"[tool.uv]\n{WRONG}"}, {}),
        ({"home/pyproject.toml": "[tool.ruff]", "uv.toml": RIGHT}, {}),
        ({"home/pyproject.toml": "[tool.uv", "pyproject.toml": IN_PROJECT}, {}),
        ({"home/uv.toml": "", "uv.toml": WRONG, "home/.config/uv/uv.toml": RIGHT}, {}),
        ({"home/uv.toml": WRONG}, {"UV_DEFAULT_INDEX": "URL/simple"}),
    ],
)
def test_a_projects_index_is_the_one_that_uv_asks(ask, server, tmp_path, files, variables):
    for name, text in files.items():
        write(tmp_path / name, text.replace("URL", server.url))
    variables = {name: text.replace("URL", server.url) for name, text in variables.items()}
    host = isolated_host(tmp_path, all_proxy=server.url, no_proxy="127.0.0.1", **variables)
    command = [uv.find_uv_bin(), "pip", "compile", "--python", sys.executable, "--no-cache", "-"]
    subprocess.run(command, input=b"toy", env=host.variables, cwd=host.cwd, capture_output=True)
    assert server.paths() == ["/simple/toy/"]
    assert ask(CUBLAS, **variables).url == f"{server.url}/{WHEEL}"
    assert server.paths()[1:] == ["/simple/nvidia-cublas-cu12/"]


def test_mirrors_replace_the_clients_settings(ask, server):
    mirrors = Mirrors((server.channel_url,), (server.index_url,))
    for wish in (CUBLAS, CUDART):
        assert ask(
            wish, mirrors, PIP_INDEX_URL=f"{server.url}/no", CONDA_CHANNELS=f"{server.url}/no"
        )
    assert not any(path.startswith("/no/") for path in server.paths())


def test_conda_forge_serves_only_what_the_users_channels_lack(ask, server):
    server.add_conda("libffi", "3.3", channel="lab")
    download = ask(CUDART, CONDA_CHANNELS="lab", **server.variables)
    assert download.source == f"127.0.0.1:{server.server_port} (conda-forge)"
    server.add_conda("cudatoolkit", "10.1.168", channel="lab")
    server.compressed = False
    assert ask(CUDART, CONDA_CHANNELS="lab", **server.variables).url.startswith(
        f"{server.url}/lab/"
    )


@pytest.mark.parametrize("rule", ["denylist_channels: [conda-forge]", "allowlist_channels: [lab]"])
def test_a_channel_that_conda_forbids_is_not_asked(ask, server, tmp_path, rule):
    server.add_conda("libffi", "3.3", channel="lab")
    write(tmp_path / "home/.condarc", f"channels: [lab]\n{rule}")
    assert ask(CUDART, **server.variables) is None
    assert {path.split("/")[1] for path in server.paths()} == {"lab"}


def test_a_channels_address_may_end_with_a_platform(ask, server):
    download = ask(CUDART, Mirrors((f"{server.channel_url}/linux-64/",)))
    assert download.url.startswith(f"{server.channel_url}/linux-64/cudatoolkit-")


def test_an_empty_channel_is_not_a_failure(ask, server):
    server.fault = lambda path: (200, {}, b"{}\n")
    assert ask(CUDART, **server.variables) is None


def test_a_package_that_a_channel_has_removed_is_not_offered(ask, server):
    index = server.folder / "conda-forge/linux-64/repodata.json"
    removed = list(json.loads(index.read_text())["packages.conda"])
    index.write_text(json.dumps({"packages.conda": {}, "removed": removed}))
    assert ask(CUDART, **server.variables) is None


def test_a_later_minor_version_of_the_protocol_is_read_in_silence(ask, server, recwarn):
    link = f'<a href="/{WHEEL}#sha256={sha256(server.folder / WHEEL)}">{Path(WHEEL).name}</a>'
    page = f'<meta name="pypi:repository-version" content="1.99">{link}'
    server.fault = lambda path: (200, {}, page.encode())
    assert ask(CUBLAS, **server.variables).url == f"{server.url}/{WHEEL}"
    assert not [warning for warning in recwarn if "1.99" in str(warning.message)]


def test_credentials_are_used_but_never_shown(ask, server):
    server.login = "me:hunter2"
    secret = server.url.replace("//", "//me:hunter2@")
    mirrors = Mirrors((f"{secret}/t/hunter2/conda-forge",), (f"{secret}/simple",))
    for wish in (CUBLAS, CUDART):
        download = ask(wish, mirrors)
        assert download.url.startswith(secret)
        assert "hunter2" not in repr(download)
    named = {"UV_INDEX_LAB_USERNAME": "me", "UV_INDEX_LAB_PASSWORD": "hunter2"}
    assert ask(CUBLAS, UV_DEFAULT_INDEX=f"lab={server.index_url}", **named).url.startswith(secret)


@pytest.mark.parametrize("wish", [CUBLAS, CUDART], ids=["wheel", "conda"])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((404, {}, b""), "404"),
        ((401, {}, b""), "401"),
        ((500, {}, b""), "500 Internal Server Error (2 tries)"),
        ((429, {"Retry-After": "3600"}, b""), "asks for a wait of 3600 s"),
        ((200, {"Content-Length": 999}, b"{"), "broke off"),
        ((200, {"Content-Type": JSON_PAGE}, b"[1]"), "list of packages"),
        (LOGIN_PAGE, "perhaps to log in"),
        (STALL, "did not answer in 0.1 s"),
    ],
)
def test_a_failing_index_is_reported(ask, tmp_path, wish, fault, words):
    retry_policy = replace(QUICK, timeout=0.1) if fault == STALL else QUICK
    with serve(tmp_path / "bad") as bad:
        bad.fault = lambda path: fault
        url = bad.url.replace("//", "//me:hunter2@") + "/t/hunter2/x"
        with pytest.raises(IndexFailure) as caught:
            ask(wish, Mirrors((url,), (url,)), retry_policy)
        assert words in str(caught.value)
        assert "hunter2" not in str(caught.value)
        assert max(map(bad.paths().count, bad.paths())) <= 2


def test_ctrl_c_does_not_wait_for_a_stalled_index(server, tmp_path):
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from libshim.host import Host\n"
        "from libshim.net.conda import Mirrors, Platform, IndexReader, conda_channels\n"
        "from libshim.net.session import Network\n"
        f"host, mirrors = Host.current(), Mirrors(({server.channel_url!r},))\n"
        "platform, reader = Platform('linux', 'x86_64'), IndexReader(Network(host))\n"
        "conda_channels(platform, host, mirrors, reader)[0].list_files('toy')"
    )
    variables = isolated_host(tmp_path).variables
    server.fault = lambda path: ("noarch" in path and child.send_signal(signal.SIGINT)) or STALL
    child = subprocess.Popen([sys.executable, "-c", program], env=variables, stderr=subprocess.PIPE)
    assert child.communicate(timeout=15)[1].endswith(b"KeyboardInterrupt\n")


@pytest.mark.slow
def test_retry_after_is_obeyed(ask, server):
    faults = [(429, {"Retry-After": "1"}, b"")]
    server.fault = lambda path: faults.pop() if faults else None
    start = time.monotonic()
    assert ask(CUBLAS, **server.variables).version == "12.3.4.1"
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize("compress", [zstd.compress, bytes])
def test_a_channel_index_that_is_cut_short_is_refused(ask, server, compress):
    data = compress((server.folder / "conda-forge/linux-64/repodata.json").read_bytes())
    server.fault = lambda path: (200, {}, data[:-30])
    with pytest.raises(IndexFailure, match="cut short"):
        ask(CUDART, **server.variables)


def test_a_damaged_record_spoils_only_its_package(ask, server):
    server.add_conda("toy", "1.0", depends=7)
    with pytest.raises(IndexFailure, match="damaged record of `toy`"):
        ask((conda_channels, "toy"), **server.variables)
    assert ask(CUDART, **server.variables).version == "10.1.243"


def test_a_large_channel_is_read_once(ask, server, tmp_path):
    def newest_and_readings(**variables):
        newest = ask(CUDART, **server.variables, **variables)
        return newest, server.paths().count("/conda-forge/linux-64/repodata.json.zst")

    index = server.folder / "conda-forge/linux-64/repodata.json"
    (record,) = json.loads(index.read_text())["packages.conda"].values()
    records = {f"cudatoolkit-10.1.243-{n}.conda": {**record, "x": "x" * 9000} for n in range(500)}
    index.write_text(json.dumps({"info": {"base_url": "../../pool"}, "packages.conda": records}))
    first, _ = newest_and_readings()
    assert first.url.startswith(f"{server.url}/pool/cudatoolkit-")
    assert newest_and_readings() == (first, 1)
    (cache,) = (tmp_path / "home/.cache/libshim/repodata").iterdir()
    cache.unlink()
    cache.write_text("{")
    assert newest_and_readings() == (first, 2)
    assert newest_and_readings(XDG_CACHE_HOME=str(index)) == (first, 3)  # It cannot be made.


@pytest.mark.slow
def test_the_manifest_check_fails_on_a_package_that_lacks_a_file(server, tmp_path):
    server.add_conda("libffi", "3.3", {"lib/libffi.so.7": b""})
    server.add_wheel("nvidia-cublas-cu12", "12.3.4.1", {"lib/libcublas.so.12": b""})
    script = Path(__file__).parents[2] / "scripts/check-manifests"
    variables = {**isolated_host(tmp_path).variables, **server.variables}
    command = [sys.executable, script, "libffi", "nvidia-cublas-cu12"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "lacks libcublasLt.so.12\n" in done.stdout
    assert done.stdout.endswith("1 ok, 7 unconfirmed, 1 wrong\n")
