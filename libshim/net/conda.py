"""Conda channels: which ones to use, the files that they list, and conda's version specs."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from libshim.host import Host
from libshim.host.privacy import redact, rejoin_logins
from libshim.model.errors import InputError
from libshim.model.package import Mirrors
from libshim.model.platform import Platform
from libshim.model.versions import Version, parse_version
from libshim.net.clients.conda import CondaSettings, read_conda_settings
from libshim.net.index_reader import IndexFailure, IndexReader
from libshim.net.listing import (
    IndexFile,
    PackageIndex,
    authorize_link,
    index_label,
    public_channel_suffix,
)
from libshim.net.parallel import start_in_threads
from libshim.net.repodata import Subdir, SubdirIndex, channel_key

if TYPE_CHECKING:  # It takes 60 MB of address space, which a fix from the distribution may need.
    import rattler

FALLBACK_CHANNEL = "conda-forge"
SUBDIRS = {
    Platform("linux", "x86_64"): "linux-64",
    Platform("linux", "aarch64"): "linux-aarch64",
    Platform("windows", "x86_64"): "win-64",
}


class CondaChannel:
    """One conda channel: its folder for our platform, and its `noarch` folder."""

    def __init__(
        self, url: str, source: str, platform: Platform, reader: IndexReader, cache: Path
    ) -> None:
        self._url = url
        self._source = source
        self._subdirs = [Subdir(url, name, reader, cache) for name in (SUBDIRS[platform], "noarch")]
        self._lock = threading.Lock()
        self._subdir_futures: list[Future[SubdirIndex | None]] = []
        self._records_by_package: dict[str, list[rattler.RepoDataRecord]] = {}
        self._files_by_package: dict[str, list[IndexFile]] = {}

    def list_files(self, package: str) -> list[IndexFile]:
        """Return a package's files for our platform, oldest first, without pre-releases."""
        if package not in self._files_by_package:
            records = sorted(self.list_records(package), key=_record_sort_key)
            self._files_by_package[package] = list(map(self.to_index_file, records))
        return self._files_by_package[package]

    def list_records(self, package: str) -> list[rattler.RepoDataRecord]:
        """Return the index's records of a package's usable files, or raise `IndexFailure`."""
        if package not in self._records_by_package:
            records: list[rattler.RepoDataRecord] = []
            for index in self._open_subdirs():
                records += filter(self._is_usable, index.load_records(package))
            self._records_by_package[package] = records
        return self._records_by_package[package]

    def is_readable(self) -> bool:
        """Say whether the channel's index can be had."""
        try:
            return bool(self._open_subdirs())
        except IndexFailure:
            return False

    @cached_property
    def package_names(self) -> frozenset[str]:
        """The names of all the channel's packages. Raises `IndexFailure`."""
        names: set[str] = set()
        for index in self._open_subdirs():
            names.update(index.list_package_names())
        return frozenset(names)

    def to_index_file(self, record: rattler.RepoDataRecord) -> IndexFile:
        """Convert one of the records that `list_records` gave."""
        sha256 = record.sha256.hex() if record.sha256 else None
        glibc_specs = dependency_specs(record.depends, "__glibc")
        return IndexFile(
            version=str(record.version),
            filename=record.file_name,
            url=str(authorize_link(record.url, self._url)),
            source=self._source,
            sha256=sha256,
            size=record.size,
            glibc=max(map(spec_lower_bound, glibc_specs), default=()),
            licence=record.license,
            depends=tuple(record.depends),
        )

    def _open_subdirs(self) -> list[SubdirIndex]:
        """Return the index of each folder that exists. Raise `IndexFailure` if neither does.

        The folders are read once: one reading, or one failure, answers for every package.
        """
        with self._lock:
            if not self._subdir_futures:
                self._subdir_futures = start_in_threads(subdir.open for subdir in self._subdirs)
        indexes = []
        for future in self._subdir_futures:
            if index := future.result():
                indexes.append(index)
        if not indexes:
            raise IndexFailure(self._url, "answered 404 Not Found")
        return indexes

    def _is_usable(self, record: rattler.RepoDataRecord) -> bool:
        """Say whether a record has a safe name and address, and is no pre-release."""
        if re.search(r"dev|rc|alpha|beta", str(record.version)):
            return False
        is_plain_name = re.fullmatch(r"[\w.+!-]+", record.file_name)
        return bool(is_plain_name and authorize_link(record.url, self._url))


def _record_sort_key(record: rattler.RepoDataRecord) -> tuple[object, ...]:
    """Return a key that sorts records from the oldest to the newest.

    A variant that the solver avoids counts as older. A `.conda` counts as newer, because it unpacks
    many times faster than a `.tar.bz2`.
    """
    filename = record.file_name
    is_default = not record.track_features
    return record.version, is_default, filename.endswith(".conda"), record.build_number, filename


def conda_channels(
    platform: Platform, host: Host, mirrors: Mirrors, reader: IndexReader
) -> list[PackageIndex]:
    """Return the channels in order of preference: the mirrors, or else those that conda allows."""
    settings = read_conda_settings(host)
    names = rejoin_logins(mirrors.conda_channels) or (*settings.channels, FALLBACK_CHANNEL)
    urls = _resolve_channels(names, settings)
    if not mirrors.conda_channels:
        urls = _keep_allowed_channels(urls, settings)
    cache = host.cache_directory / "repodata"
    labels = _channel_labels(urls)
    return [CondaChannel(url, label, platform, reader, cache) for url, label in labels.items()]


def _resolve_channels(channels: Iterable[str], settings: CondaSettings) -> list[str]:
    """Return the addresses that some channels stand for, in order."""
    urls = []
    for channel in channels:
        for location in settings.resolve_channel(channel):
            urls.append(_channel_url(location))
    return urls


def _keep_allowed_channels(urls: list[str], settings: CondaSettings) -> list[str]:
    """Return the addresses that pass conda's allowlist, if it has one, and its denylist."""
    allowed = urls
    if settings.allowed_channels:
        allowed = _resolve_channels(settings.allowed_channels, settings)
    allowed_keys = set(map(channel_key, allowed))
    denied = _resolve_channels(settings.denied_channels, settings)
    allowed_keys -= set(map(channel_key, denied))
    return [url for url in urls if channel_key(url) in allowed_keys]


def _channel_labels(urls: Iterable[str]) -> dict[str, str]:
    """Return, by address, what to call each channel in output.

    Files are told apart by their source and name, so channels that would be called the same get
    their places in the order of preference.
    """
    labels = {}
    for url in urls:
        labels[url] = index_label(url) + public_channel_suffix(url)
    counts = Counter(labels.values())
    for place, url in enumerate(labels, start=1):
        if counts[labels[url]] > 1:
            labels[url] += f" (channel {place})"
    return labels


def _channel_url(channel: str) -> str:
    """Return the address for a channel's name or address, without a platform's folder."""
    import rattler
    from rattler.exceptions import InvalidChannelError

    try:
        url = channel if urlsplit(channel).scheme else rattler.Channel(channel).base_url
    except (InvalidChannelError, ValueError):
        raise InputError(
            "download-failed",
            f"`{redact(channel)}` is not the name or address of a conda channel",
            hint="correct it in `.condarc`, or in libshim's configuration.",
        ) from None
    url = url.rstrip("/")
    parent, _, last_folder = url.rpartition("/")
    if last_folder in ("noarch", *SUBDIRS.values()):
        return parent
    return url


def matches_version_spec(version: str, spec: str) -> bool:
    """Say whether a version meets a spec that has no name, such as `>=1.2,<2`.

    A version or a spec that cannot be parsed rules nothing out.
    """
    import rattler
    from rattler.exceptions import InvalidVersionError, InvalidVersionSpecError

    try:
        return rattler.VersionSpec(spec).matches(rattler.Version(version))
    except (InvalidVersionError, InvalidVersionSpecError):
        return True


def dependency_specs(depends: Iterable[str], name: str) -> list[str]:
    """Return the version specs that a package's `depends` put on one dependency."""
    specs = []
    for dependency in depends:
        match = re.match(r"(?P<name>[\w.-]+)\s*(?P<spec>\S*)", dependency)
        if match and match["name"] == name and match["spec"]:
            specs.append(match["spec"])
    return specs


def spec_lower_bound(spec: str) -> Version:
    """Return the oldest version that a spec allows, or `()` if it sets only an upper bound."""
    if spec.startswith("<"):
        return ()
    return parse_version(spec)
