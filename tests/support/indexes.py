"""A Python index and a conda channel on loopback, which serve the files in a folder.

with serve(tmp_path / "server") as server:
    server.add_wheel("nvidia-cublas-cu12", "12.3.4.1", {"nvidia/cublas/lib/libcublas.so.12": data})
    server.add_conda("cudatoolkit", "10.1.243", {"lib/libcudart.so.10.1": data})
    host = isolated_host(tmp_path, **server.variables)
"""

import base64
import hashlib
import json
import re
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from tests.support.archives import conda_paths_json, tar_bytes

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STALL = "stall"
LOGIN_PAGE = (200, {"Content-Type": "text/html"}, b"<html><form>Please log in</form></html>")
JSON_PAGE = "application/vnd.pypi.simple.v1+json"


class IndexServer(ThreadingHTTPServer):
    """Wheels lie in `folder/files`, and conda packages in `folder/CHANNEL/SUBDIR`."""

    request_queue_size = 64  # Look-ups arrive all at once.

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.folder = folder
        (folder / "files").mkdir(parents=True, exist_ok=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.index_url = f"{self.url}/simple"
        self.channel_url = f"{self.url}/conda-forge"
        self.requests = []  # (method, path, headers)
        self.fault = lambda path: None  # May give `STALL`, or (status, headers, body).
        self.login = None  # "user:password", if one is demanded.
        self.html = False  # PEP 503 pages, which have no sizes, in place of PEP 691's.
        self.hashes = True
        self.ranges = True
        self.compressed = True  # Whether there is a `repodata.json.zst`.
        self.yanked = set()
        self.stopping = threading.Event()

    @property
    def variables(self):
        """What points pip and conda, conda-forge included, at this server alone."""
        return {"PIP_INDEX_URL": self.index_url, "CONDA_CHANNEL_ALIAS": self.url}

    def add_wheel(self, name, version, members=None, platform="manylinux2014_x86_64"):
        stem = f"{name.replace('-', '_')}-{version}"
        path = self.folder / "files" / f"{stem}-py3-none-{platform}.whl"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        with zipfile.ZipFile(path, "w") as archive:
            for member, data in {**(members or {}), f"{stem}.dist-info/METADATA": metadata}.items():
                archive.writestr(member, data)
        return path

    def add_conda(
        self, name, version, members=None, *, build="0", subdir="linux-64", channel="conda-forge",
        suffix=".conda", **fields,
    ):  # fmt: skip
        """`fields`, such as `depends`, go into the package's record."""
        members, stem = members or {}, f"{name}-{version}-{build}"
        record = {"name": name, "version": version, "build": build, "subdir": subdir}
        record |= {"build_number": 0, **fields}
        info = {
            "info/index.json": json.dumps(record).encode(),
            "info/files": "\n".join(members).encode(),
            "info/paths.json": conda_paths_json(members),
        }
        path = self.folder / channel / subdir / f"{stem}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".conda":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("metadata.json", '{"conda_pkg_format_version": 2}')
                archive.writestr(f"info-{stem}.tar.zst", zstd.compress(tar_bytes(info)))
                archive.writestr(f"pkg-{stem}.tar.zst", zstd.compress(tar_bytes(members)))
        else:
            path.write_bytes(tar_bytes({**info, **members}, "bz2"))
        index = path.with_name("repodata.json")
        repodata = json.loads(index.read_text() if index.exists() else "{}")
        section = repodata.setdefault("packages.conda" if suffix == ".conda" else "packages", {})
        section[path.name] = {"sha256": sha256(path), "size": path.stat().st_size, **record}
        index.write_text(json.dumps(repodata, indent=1))
        return path

    def paths(self):
        return [path for _, path, _ in self.requests]

    def answer(self, path):
        if project := re.fullmatch(r"/simple/([^/]+)/", path):
            return self._project_page(project[1])
        file = self.folder / re.sub(r"^/(t/[^/]+/)?", "", path)
        if file.is_file():
            return 200, {}, file.read_bytes()
        if self.compressed and file.suffix == ".zst" and file.with_suffix("").is_file():
            return 200, {}, zstd.compress(file.with_suffix("").read_bytes())
        if path == "/simple/" or path.endswith("/noarch/repodata.json"):
            return 200, {}, b'{"packages": {}}'
        return 404, {}, b""

    def _project_page(self, project):
        files = [
            {
                "filename": file.name,
                "url": f"{self.url}/files/{file.name}",
                "hashes": {"sha256": sha256(file)} if self.hashes else {},
                "size": file.stat().st_size,
                "yanked": file.name in self.yanked,
            }
            for file in sorted((self.folder / "files").iterdir())
            if canonicalize_name(file.name.partition("-")[0]) == project
        ]
        if not files:
            return 404, {}, b""
        if self.html:
            return 200, {"Content-Type": "text/html"}, "\n".join(map(_anchor, files)).encode()
        page = {"meta": {"api-version": "1.1"}, "name": project, "files": files}
        return 200, {"Content-Type": JSON_PAGE}, json.dumps(page).encode()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # Clients are free to hang up.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers))
        path = unquote(urlsplit(self.path).path)  # As a proxy, we are sent a whole URL.
        answer = server.fault(path)
        if answer == STALL:
            server.stopping.wait()
            return
        if server.login and self.headers["Authorization"] != basic(server.login):
            answer = 401, {}, b""
        status, headers, body = answer or server.answer(path)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if wanted and status == 200 and server.ranges:
            first, last = int(wanted[1]), int(wanted[2] or len(body) - 1)
            headers = {**headers, "Content-Range": f"bytes {first}-{last}/{len(body)}"}
            status, body = 206, body[first : last + 1]
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve(folder, tls=None):
    with IndexServer(folder, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _anchor(file):
    fragment = "".join(f"#{name}={digest}" for name, digest in file["hashes"].items())
    yanked = ' data-yanked=""' if file["yanked"] else ""
    return f'<a href="../../files/{file["filename"]}{fragment}"{yanked}>{file["filename"]}</a>'
