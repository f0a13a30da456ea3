"""Downloads from a loopback server that misbehaves."""

import bz2
import io
import os
import pty
import random
import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate

import msgspec
import pytest

from libshim.cli.progress import open_progress
from libshim.model.errors import LibshimError
from libshim.model.formatting import format_size
from libshim.model.progress import NULL_PROGRESS
from libshim.net.retry import RetryPolicy
from libshim.net.session import Network
from libshim.store import Store
from tests.support import archives
from tests.support.hosts import isolated_host
from tests.support.servers import LOGIN_PAGE, Body, Cut, FileServer, Stall, Status

CODE = random.Random(0).randbytes(700_000)
HASTY = RetryPolicy(backoff=0.001)


class Scene:
    def __init__(self, folder, server):
        self.server, self.store = server, Store(folder / "store")
        self.network = Network(isolated_host(folder))
        self.offer(archives.wheel(server.root, "nvidia-cudnn-cu11", "8.6", {"libcudnn.so.8": CODE}))

    def offer(self, path):
        self.path = path
        self.download = archives.download_of(path, self.server.url(path.name), ["cudnn"])

    def fail(self, *faults, forever=False):
        self.server.fail(self.path.name, *faults, forever=forever)

    def fetch(self, *others, progress=NULL_PROGRESS, **retry_policy):
        return self.store.fetch(
            [self.download, *others],
            "linux",
            self.network,
            progress,
            retry_policy=replace(HASTY, **retry_policy),
        )

    def succeeds(self, **options):
        (entry,) = self.fetch(**options)
        assert entry.paths_by_name["libcudnn.so.8"].read_bytes() == CODE
        assert self.kept() == 0

    def refuses(self, cause, *others, **options):
        with pytest.raises(LibshimError, match=cause) as caught:
            self.fetch(*others, **options)
        assert caught.value.code == "download-failed"
        assert self.store.entries() == []
        return caught.value

    def kept(self):
        return sum(path.stat().st_size for path in self.store.directory.rglob("*.part"))

    def starts(self):
        return [request.start for request in self.server.requests]


@pytest.fixture
def scene(tmp_path):
    with FileServer(tmp_path / "served") as server:
        yield Scene(tmp_path, server)


def test_a_file_is_downloaded_once(scene):
    scene.succeeds()
    scene.succeeds()
    assert scene.starts() == [0]


def test_a_file_url_is_read(scene):
    scene.download = replace(scene.download, url=scene.path.as_uri(), size=None)
    scene.succeeds()


@pytest.mark.parametrize(("status", "cause"), [(404, "404 Not Found"), (401, "may need a login")])
def test_a_refusal_is_not_retried(scene, status, cause):
    scene.fail(Status(status), forever=True)
    assert scene.path.name in scene.refuses(cause).hint
    assert len(scene.starts()) == 1


def test_a_passing_failure_is_retried_but_not_for_ever(scene):
    scene.fail(Status(500), forever=True)
    scene.refuses(r"answered 500 .*\(4 tries\)")
    assert len(scene.starts()) == 4
    scene.fail(Status(500), Status(429, {"Retry-After": "soon"}), Status(503))
    scene.succeeds()


def test_a_download_is_retried_as_often_as_pip_is_told_to(scene, tmp_path):
    scene.network = Network(isolated_host(tmp_path, PIP_RETRIES="6"))
    scene.fail(*[Status(503)] * 6)
    scene.succeeds()


@pytest.mark.slow
def test_retry_after_is_obeyed(scene):
    scene.fail(Status(429, {"Retry-After": "1"}))
    scene.succeeds()
    first, second = scene.server.requests
    assert second.time - first.time >= 1


@pytest.mark.parametrize("spelling", [lambda: "3600", lambda: formatdate(time.time() + 3600)])
def test_a_long_wait_is_reported_instead(scene, spelling):
    scene.fail(Status(429, {"Retry-After": spelling()}))
    scene.refuses(r"asks for a wait of 3[56]\d\d s")


@pytest.mark.parametrize("after", [None, 0])
def test_a_stall_times_out(scene, after):
    scene.fail(Stall(after), forever=True)
    scene.refuses(r"did not answer in 0.05 s \(2 tries\)", timeout=0.05, tries=2)


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_cut_connection_is_resumed(scene, ranges, suffix):
    files = {"lib/libcudnn.so.8": CODE}
    scene.offer(archives.conda_package(scene.server.root, "cudnn", "8", files, suffix=suffix))
    scene.server.ranges = ranges
    scene.fail(Cut(300_000))
    scene.succeeds()
    assert scene.starts() == [0, 300_000]


@pytest.mark.slow
def test_reading_stops_at_the_last_wanted_member(scene):
    files = {"lib/libcudnn.so.8": CODE, "lib/libcudnn_static.a": bytes(100_000)}
    path = archives.conda_package(scene.server.root, "cudnn", "8", files, suffix=".tar.bz2")
    path.write_bytes(bz2.compress(bz2.decompress(path.read_bytes())[:-50_000]))  # It ends early.
    scene.offer(path)
    scene.succeeds()


def test_tries_that_bring_bytes_do_not_count_against_the_server(scene):
    scene.fail(Cut(100_000), forever=True)
    scene.succeeds()
    assert len(scene.starts()) == 8


@pytest.mark.parametrize("ranges", [True, False])
def test_the_next_run_resumes(scene, ranges):
    scene.server.ranges = ranges
    scene.fail(Cut(300_000), Status(404))
    assert "300 kB are kept for next time" in scene.refuses("404").hint
    scene.succeeds()
    assert scene.starts() == [0, 300_000, 300_000]


@pytest.mark.parametrize("junk", [b"x" * 10, b"x" * 800_000], ids=["short", "long"])
def test_a_spoilt_partial_file_is_started_afresh(scene, junk):
    scene.fail(Cut(300_000), Status(404))
    scene.refuses("404")
    next(scene.store.directory.rglob("*.part")).write_bytes(junk)
    scene.succeeds()
    assert scene.starts()[-1] == 0


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_sound_archive_with_the_wrong_hash_is_never_published(scene, suffix):
    files = {"lib/libcudnn.so.8": b"other"}
    scene.offer(archives.conda_package(scene.server.root, "cudnn", "8", files, suffix=suffix))
    package = msgspec.structs.replace(scene.download.package, sha256="0" * 64)
    scene.download = replace(scene.download, package=package)
    scene.refuses("its index says 0000")
    assert (scene.kept(), scene.starts()) == (0, [0])
    assert not list(scene.store.directory.glob("entries/*/*"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(LOGIN_PAGE, "login form"), (Body(b"junk"), "SHA-256"), (Body(bytes(10**6)), "sent more")],
    ids=["page", "short", "long"],
)
def test_other_content_is_refused_and_not_kept(scene, fault, cause):
    scene.fail(fault)
    scene.refuses(cause)
    assert scene.kept() == 0


@pytest.mark.parametrize("sha256", [None, "../../x"])
def test_nothing_is_fetched_without_a_hash(scene, sha256):
    package = msgspec.structs.replace(scene.download.package, sha256=sha256)
    scene.download = replace(scene.download, package=package)
    scene.refuses("no SHA-256")
    assert scene.starts() == []


def test_a_file_past_the_limit_is_not_asked_for(scene):
    scene.download = replace(scene.download, size=10**11)
    scene.refuses("limit is 16 GB")
    assert scene.starts() == []


def test_a_package_without_the_family_is_reported_and_not_fetched_again(scene):
    scene.download = replace(scene.download, families={"cublas": ["libcublas.so*"]})
    scene.refuses("holds no cublas")
    scene.refuses("holds no cublas")
    assert scene.starts() == [0]


def test_credentials_reach_neither_messages_nor_the_store(scene):
    secret = scene.download.url.replace("//", "//me:hunter2@") + "?token=hunter2"
    log = io.StringIO()
    with socket.socket() as deaf, open_progress(log, verbose=True) as progress:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/t/hunter2/a.whl?k=hunter2"
        scene.download = replace(scene.download, url=url)
        error = scene.refuses("could not be reached .*refused", progress=progress)
        scene.download = replace(scene.download, url=secret)
        scene.succeeds(progress=progress)
    stored = [path.read_bytes() for path in scene.store.directory.rglob("*") if path.is_file()]
    assert "hunter2" not in f"{error} {error.hint} {log.getvalue()} {stored}"


def test_one_failure_stops_the_downloads_beside_it(scene):
    path = archives.wheel(scene.server.root, "nvidia-cublas-cu11", "11", {"libcublas.so.11": b"1"})
    other = archives.download_of(path, scene.server.url(path.name), ["cublas"])
    scene.server.fail(path.name, Status(404))
    scene.fail(Stall(10))
    started = time.monotonic()
    scene.refuses("nvidia-cublas-cu11", other)
    assert time.monotonic() - started < HASTY.timeout / 2


def test_a_verbose_log_gets_plain_lines(scene):
    scene.fail(Status(500))
    log = io.StringIO()
    with open_progress(log, verbose=True) as progress:
        scene.succeeds(progress=progress)
    assert log.getvalue().splitlines() == [
        "Downloading nvidia-cudnn-cu11 8.6 (701 kB)",
        "the test server answered 500 Internal Server Error. Trying again.",
        "Unpacking nvidia-cudnn-cu11 8.6",
    ]


def test_a_terminal_gets_bars_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    shown = []

    def watch():
        while b"the end" not in b"".join(shown):
            shown.append(os.read(ours, 65536))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    with open(theirs, "w", encoding="utf-8") as terminal, open_progress(terminal) as progress:
        with progress.task("Downloading [bold]x", 2 * 10**6) as meter:
            meter(10**6)
            progress.note("a [red]note")
        progress.note("the end")
        watcher.join(10)
    os.close(ours)
    text = b"".join(shown).decode()
    assert "Downloading [bold]x" in text
    assert "a [red]note" in text
    assert "━" in text
    assert text.rindex("\x1b[?25l") < text.rindex("\x1b[?25h") < text.index("the end")


def test_sizes_read_naturally():
    sizes = [0, 999, 1000, 999_999, 262_886_937, 1_200_000_000]
    texts = ["0 bytes", "999 bytes", "1.0 kB", "1.0 MB", "263 MB", "1.2 GB"]
    assert list(map(format_size, sizes)) == texts
