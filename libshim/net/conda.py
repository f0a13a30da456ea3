"""Conda channels."""

import re
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import urlsplit

import rattler
from rattler.exceptions import InvalidChannelError, InvalidVersionError, InvalidVersionSpecError

from libshim.host import Host
from libshim.host.privacy import redact, rejoin_logins
from libshim.model.errors import InputError
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.model.versions import Version, parse_version
from libshim.net.clients.conda import read_conda_settings
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.listing import (
    IndexFile,
    PackageIndex,
    authorize_link,
    index_label,
    public_channel_suffix,
)
from libshim.net.parallel import start_in_threads
from libshim.net.repodata import RecordLoader, Subdir, channel_key

FALLBACK_CHANNEL = "conda-forge"
SUBDIRS = {
    Platform("linux", "x86_64"): "linux-64",
    Platform("linux", "aarch64"): "linux-aarch64",
    Platform("windows", "x86_64"): "win-64",
}


class CondaChannel:
    def __init__(
        self, url: str, source: str, platform: Platform, reader: IndexReader, cache: Path
    ) -> None:
        self._url = url
        self._source = source
        self._subdirs = [Subdir(url, name, reader, cache) for name in (SUBDIRS[platform], "noarch")]
        self._lock = threading.Lock()
        self._subdir_futures: list[Future[RecordLoader | None]] = []

    def list_files(self, package: str) -> list[IndexFile]:
        with self._lock:  # One reading, or one failure, answers for every package.
            self._subdir_futures = self._subdir_futures or start_in_threads(
                subdir.open for subdir in self._subdirs
            )
        found = list(filter(None, (reading.result() for reading in self._subdir_futures)))
        if not found:
            raise IndexFailure(self._url, "answered 404 Not Found")
        records = sorted(
            (record for load in found for record in load(package)), key=_record_sort_key
        )
        return list(filter(None, map(self._to_index_file, records)))

    def _to_index_file(self, record: rattler.RepoDataRecord) -> IndexFile | None:
        version, url = str(record.version), authorize_link(record.url, self._url)
        is_plain_name = re.fullmatch(r"[\w.+!-]+", record.file_name)
        if not (url and is_plain_name) or re.search(r"dev|rc|alpha|beta", version):
            return None
        return IndexFile(
            version=version,
            filename=record.file_name,
            url=url,
            source=self._source,
            sha256=record.sha256.hex() if record.sha256 else None,
            size=record.size,
            glibc=max(
                map(spec_lower_bound, dependency_specs(record.depends, "__glibc")), default=()
            ),
            licence=record.license,
            depends=tuple(record.depends),
        )


def _record_sort_key(record: rattler.RepoDataRecord) -> tuple[rattler.Version, bool, int, str]:
    """A `.conda` counts as newer, because it unpacks many times faster than a `.tar.bz2`."""
    filename = record.file_name
    return record.version, filename.endswith(".conda"), record.build_number, filename


def conda_channels(
    platform: Platform, host: Host, mirrors: Mirrors, reader: IndexReader
) -> list[PackageIndex]:
    """In order of preference."""
    settings = read_conda_settings(host)

    def addresses(channels: Iterable[str]) -> list[str]:
        return [
            _channel_url(place)
            for channel in channels
            for place in settings.resolve_channel(channel)
        ]

    urls = addresses(
        rejoin_logins(mirrors.conda_channels) or (*settings.channels, FALLBACK_CHANNEL)
    )
    if not mirrors.conda_channels:
        allowed = set(
            map(
                channel_key,
                addresses(settings.allowed_channels) if settings.allowed_channels else urls,
            )
        )
        allowed -= set(map(channel_key, addresses(settings.denied_channels)))
        urls = [url for url in urls if channel_key(url) in allowed]
    cache = host.cache_directory / "repodata"
    return [
        CondaChannel(url, source, platform, reader, cache)
        for url, source in _channel_labels(urls).items()
    ]


def _channel_labels(urls: Iterable[str]) -> dict[str, str]:
    """Return, by address, what to call each channel in output.

    Files are told apart by their source and name, so channels that would be called the same get
    their places in the order of preference.
    """
    sources = {}
    for url in urls:
        sources[url] = index_label(url) + public_channel_suffix(url)
    counts = Counter(sources.values())
    for place, url in enumerate(sources, start=1):
        if counts[sources[url]] > 1:
            sources[url] += f" (channel {place})"
    return sources


def _channel_url(channel: str) -> str:
    try:
        url = channel if urlsplit(channel).scheme else rattler.Channel(channel).base_url
    except (InvalidChannelError, ValueError):
        raise InputError(
            "download-failed",
            f"`{redact(channel)}` is not the name or address of a conda channel",
            hint="correct it in `.condarc`, or in libshim's configuration.",
        ) from None
    channel, _, last = url.rstrip("/").rpartition("/")
    return channel if last in ("noarch", *SUBDIRS.values()) else url.rstrip("/")


def matches_version_spec(version: str, spec: str) -> bool:
    """`spec` has no name, as in `>=1.2,<2`. What cannot be parsed rules nothing out."""
    try:
        return rattler.VersionSpec(spec).matches(rattler.Version(version))
    except (InvalidVersionError, InvalidVersionSpecError):
        return True


def dependency_specs(depends: Iterable[str], name: str) -> list[str]:
    """The version specs that a package's `depends` put on one dependency."""
    matches = (re.match(r"([\w.-]+)\s*(\S*)", dependency) for dependency in depends)
    return [match[2] for match in matches if match and match[1] == name and match[2]]


def spec_lower_bound(spec: str) -> Version:
    return () if spec.startswith("<") else parse_version(spec)
