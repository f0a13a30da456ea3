"""Python indexes (PEP 503 and 691) and find-links locations."""

import json
import re
import warnings
from collections.abc import Iterable, Sequence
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
from libshim.net.clients.settings import PythonIndexSettings, location_to_url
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
    """A file that an index's page or a folder lists. It may turn out not to be a wheel."""

    filename: str
    url: str
    sha256: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class WheelIndex:
    """One Python index, or one find-links page or folder."""

    url: str
    is_flat: bool  # One page or folder lists every package, as with `--find-links`.
    platform: Platform
    reader: IndexReader

    def list_files(self, package: str) -> list[IndexFile]:
        """Return a package's wheels for our platform, oldest first, without pre-releases."""
        links = self._list_links(package)
        source = index_label(self.url)
        found = []
        for link in links:
            try:
                name, version, build, tags = parse_wheel_filename(link.filename)
                url = authorize_link(link.url, self.url)
            except ValueError:  # A source package, or not a package at all.
                continue
            glibc = _minimum_glibc(tags, self.platform)
            if name != canonicalize_name(package) or re.search(r"[/\\]", link.filename):
                continue
            if not url or glibc is None or version.is_prerelease:
                continue
            sha256 = normalize_sha256(link.sha256)
            file = IndexFile(str(version), link.filename, url, source, sha256, link.size, glibc)
            sort_key = (version, build, link.filename)
            found.append((sort_key, file))
        found.sort(key=lambda pair: pair[0])
        return [file for _, file in found]

    def _list_links(self, package: str) -> list[_WheelLink]:
        """Return the links on the page, or in the folder, that lists a package."""
        page = self.url if self.is_flat else f"{self.url.rstrip('/')}/{package}/"
        if page.startswith("file:"):
            return self._read_local_links(page, package)
        return self._fetch_links(page, package)

    def _fetch_links(self, page: str, package: str) -> list[_WheelLink]:
        """Return a page's links. Raise `IndexFailure` if the index itself is not there."""
        accept = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED}
        links = self.reader.read(page, partial(self._parse_project_page, package), headers=accept)
        if links is not None:
            return links
        if self.is_flat or not self.reader.exists(self.url.rstrip("/") + "/"):
            raise IndexFailure(self.url, "answered 404 Not Found")
        return []

    def _read_local_links(self, page: str, package: str) -> list[_WheelLink]:
        """Return the links at a `file:` address, which may be a page or a folder of wheels."""
        path = file_url_to_path(page)
        try:
            if not self.is_flat and (path / "index.html").is_file():
                return self._fetch_links(page + "index.html", package)
            if path.is_file():
                return self._fetch_links(page, package)
            if not self.is_flat and not path.parent.is_dir():
                raise IndexFailure(self.url, "is not a folder")
            # An index with no folder for the package may be a plain wheelhouse.
            folder = path if self.is_flat or path.is_dir() else path.parent
            return [_WheelLink(file.name, file.as_uri()) for file in folder.glob("*.whl")]
        except OSError as error:
            raise IndexFailure(self.url, f"cannot be read ({describe_os_error(error)})") from None

    def _parse_project_page(self, package: str, response: requests.Response) -> list[_WheelLink]:
        """Return the links on a JSON or HTML page, except those to yanked files."""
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
        links = []
        for file in page.packages:
            if not file.is_yanked:
                sha256 = file.digests.get("sha256")
                links.append(_WheelLink(file.filename, file.url, sha256, file.size))
        return links


def wheel_indexes(
    platform: Platform, host: Host, mirrors: Mirrors, reader: IndexReader
) -> list[PackageIndex]:
    """Return the Python indexes in order of preference: the mirrors, or else pip's and uv's."""
    find_links: list[str] = []
    index_urls = [location_to_url(url, host) for url in rejoin_logins(mirrors.python_indexes)]
    if not index_urls:
        clients = (read_pip_settings(host), read_uv_settings(host))
        for client in clients:
            find_links += client.find_links
        index_urls = _list_index_urls(clients)
    urls = dict.fromkeys(find_links + index_urls)
    return [WheelIndex(url, url in find_links, platform, reader) for url in urls]


def _list_index_urls(clients: Sequence[PythonIndexSettings]) -> list[str]:
    """Return the clients' main indexes, or else PyPI, and then their extra indexes."""
    if any(client.no_index for client in clients):
        return []
    urls = [client.index for client in clients if client.index]
    if not urls:
        urls.append(pypi_simple.PYPI_SIMPLE_ENDPOINT)
    for client in clients:
        urls += client.extra_indexes
    return urls


def _minimum_glibc(tags: Iterable[Tag], platform: Platform) -> Version | None:
    """Return the oldest glibc that a wheel runs on, or None for another platform's wheel.

    Python tags do not matter, because only libraries are taken from the wheel.
    """
    platform_tags = {tag.platform for tag in tags}
    if platform.system == "windows":
        if "win_amd64" in platform_tags:
            return ()
        return None
    versions: list[Version] = []
    for platform_tag in platform_tags:
        policy = platform_tag.removesuffix(f"_{platform.machine}")
        if match := re.fullmatch(r"manylinux_(\d+)_(\d+)", policy):
            versions.append((int(match[1]), int(match[2])))
        elif policy in _GLIBC_BY_LEGACY_TAG:
            versions.append(_GLIBC_BY_LEGACY_TAG[policy])
    return min(versions, default=None)
