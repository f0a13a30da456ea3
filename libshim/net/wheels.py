"""Python indexes (PEP 503 and 691) and find-links locations."""

import json
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import pypi_simple
import requests
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename

from libshim.host import Host
from libshim.host.privacy import rejoin_logins
from libshim.model.errors import describe_os_error
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.model.versions import Version
from libshim.net.clients.pip import read_pip_settings
from libshim.net.clients.settings import location_to_url
from libshim.net.clients.uv import read_uv_settings
from libshim.net.index_reader import (
    IndexFailure,
    IndexReader,
    InvalidIndexResponse,
    limit_size_and_time,
)
from libshim.net.listing import (
    IndexFile,
    PackageIndex,
    authorize_link,
    index_label,
    normalize_sha256,
)
from libshim.net.session import file_url_to_path

MAX_PAGE_MB = 16
_GLIBC_BY_LEGACY_TAG = {
    "linux": (),
    "manylinux1": (2, 5),
    "manylinux2010": (2, 12),
    "manylinux2014": (2, 17),
}


@dataclass(frozen=True)
class _WheelLink:
    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class WheelIndex:
    url: str
    is_flat: bool  # One page or folder lists every package, as with `--find-links`.
    platform: Platform
    reader: IndexReader

    def list_files(self, package: str) -> list[IndexFile]:
        page = self.url if self.is_flat else f"{self.url.rstrip('/')}/{package}/"
        is_local = page.startswith("file:")
        links = (
            self._read_local_links(page, package) if is_local else self._fetch_links(page, package)
        )
        source = index_label(self.url)
        found = []
        for link in links:
            try:
                name, version, build, tags = parse_wheel_filename(link.filename)
                url = authorize_link(link.url, self.url)
            except ValueError:  # A source package, or not a package at all.
                continue
            glibc = _minimum_glibc(tags, self.platform)
            is_ours = name == canonicalize_name(package) and not re.search(r"[/\\]", link.filename)
            if is_ours and url and glibc is not None and not version.is_prerelease:
                sha256 = normalize_sha256(link.sha256)
                file = IndexFile(str(version), link.filename, url, source, sha256, link.size, glibc)
                found.append(((version, build, link.filename), file))
        return [file for _, file in sorted(found, key=lambda pair: pair[0])]

    def _fetch_links(self, page: str, package: str) -> list[_WheelLink]:
        accept = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}
        links = self.reader.read(page, partial(self._parse_project_page, package), headers=accept)
        if links is None and (self.is_flat or not self.reader.exists(self.url.rstrip("/") + "/")):
            raise IndexFailure(self.url, "answered 404 Not Found")
        return links or []

    def _read_local_links(self, page: str, package: str) -> list[_WheelLink]:
        path = file_url_to_path(page)
        try:
            if not self.is_flat and (path / "index.html").is_file():
                return self._fetch_links(page + "index.html", package)
            if path.is_file():
                return self._fetch_links(page, package)
            if not self.is_flat and not path.parent.is_dir():
                raise IndexFailure(self.url, "is not a folder")
            folder = path if self.is_flat or path.is_dir() else path.parent  # A plain wheelhouse.
            return [_WheelLink(file.name, file.as_uri()) for file in folder.glob("*.whl")]
        except OSError as error:
            raise IndexFailure(self.url, f"cannot be read ({describe_os_error(error)})") from None

    def _parse_project_page(self, package: str, response: requests.Response) -> list[_WheelLink]:
        body = b"".join(limit_size_and_time(response.iter_content(1 << 16), MAX_PAGE_MB))
        # A later minor version of the protocol only adds to it.
        warnings.simplefilter("ignore", pypi_simple.UnexpectedRepoVersionWarning)
        try:
            if "json" in response.headers.get("Content-Type", ""):
                page = pypi_simple.ProjectPage.from_json_data(json.loads(body), response.url)
            else:
                page = pypi_simple.ProjectPage.from_html(package, body, response.url)
        except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError):
            raise InvalidIndexResponse("did not send a list of packages") from None
        lists_packages = any(file.package_type for file in page.packages)
        if not (lists_packages or page.repository_version or b"Links for" in body):
            raise InvalidIndexResponse(
                "sent a web page in place of a list of packages, perhaps to log in"
            )
        return [
            _WheelLink(file.filename, file.url, file.digests.get("sha256"), file.size)
            for file in page.packages
            if not file.is_yanked
        ]


def wheel_indexes(
    platform: Platform, host: Host, mirrors: Mirrors, reader: IndexReader
) -> list[PackageIndex]:
    """In order of preference."""
    flat: list[str] = []
    urls = [location_to_url(url, host) for url in rejoin_logins(mirrors.python_indexes)]
    if not urls:
        clients = (read_pip_settings(host), read_uv_settings(host))
        flat = [url for client in clients for url in client.find_links]
        if not any(client.no_index for client in clients):
            urls = [client.index for client in clients if client.index]
            urls = urls or [pypi_simple.PYPI_SIMPLE_ENDPOINT]
            urls += [url for client in clients for url in client.extra_indexes]
    return [WheelIndex(url, url in flat, platform, reader) for url in dict.fromkeys(flat + urls)]


def _minimum_glibc(tags: Iterable[Tag], platform: Platform) -> Version | None:
    """None for another platform's wheel. Python tags do not matter: only libraries are taken."""
    names = {tag.platform for tag in tags}
    if platform.system == "windows":
        return () if "win_amd64" in names else None
    needs: list[Version] = []
    for name in names:
        policy = name.removesuffix(f"_{platform.machine}")
        if match := re.fullmatch(r"manylinux_(\d+)_(\d+)", policy):
            needs.append((int(match[1]), int(match[2])))
        elif policy in _GLIBC_BY_LEGACY_TAG:
            needs.append(_GLIBC_BY_LEGACY_TAG[policy])
    return min(needs, default=None)
