"""A conda channel's index: fetched by our session, and parsed by py-rattler.

py-rattler's own client is not used. It takes no certificate bundle or client certificate as an
argument, and would bring a second retry policy.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import rattler
import requests

from libshim.model.errors import describe_os_error
from libshim.net.index_reader import (
    IndexFailure,
    IndexReader,
    InvalidIndexResponse,
    limit_size_and_time,
)
from libshim.net.listing import authorize_link
from libshim.net.session import file_url_to_path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")
RecordLoader = Callable[[str], list[rattler.RepoDataRecord]]  # Of the package with that name.

MAX_REPODATA_MB = 4096
MAX_SHARD_MB = 64
CACHE_SECONDS = 24 * 3600
_MIN_CACHED_BYTES = (
    4 << 20
)  # A smaller channel is probably the user's own, and changes as they work.
_DAMAGED_INDEX_MESSAGE = (
    "sent a list of packages that is damaged or cut short, or a page, perhaps to log in"
)


class _ShardIndex(msgspec.Struct):
    """The table of a sharded index, which has a small file for each package (CEP 16)."""

    info: dict[str, Any]
    shards: dict[str, bytes]


def channel_key(url: str) -> str:
    """Return what tells one channel from another, whichever login or conda token is used.

    It is never shown or stored, because the rest of the path can hold a token too.
    """
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    path = re.sub(r"/t/[^/]+(?=/)", "", parts.path)
    return f"{parts.scheme}://{host}{path}"


@dataclass(frozen=True)
class Subdir:
    """One platform's folder of a channel."""

    channel: str
    name: str
    reader: IndexReader
    cache: Path

    def open(self) -> RecordLoader | None:
        """None if the channel has no such folder."""
        with suppress(OSError, InvalidIndexResponse):
            if self.channel.startswith("file:"):
                return partial(
                    self._load_records,
                    self._parse_repodata(file_url_to_path(self._url + "repodata.json")),
                )
            if 0 <= time.time() - self._cache_file.stat().st_mtime < CACHE_SECONDS:
                return partial(self._load_records, self._parse_repodata(self._cache_file))
        for file, parse in (
            ("repodata_shards.msgpack.zst", self._read_shard_index),
            ("repodata.json.zst", self._read_full_repodata),
        ):
            try:
                if records := self.reader.read(self._url + file, parse):
                    return records
            except IndexFailure as failure:
                if (
                    failure.is_transient
                ):  # Otherwise it may only be how this server says "not found".
                    raise
        return self.reader.read(
            self._url + "repodata.json", partial(self._read_full_repodata, packed=False)
        )

    @property
    def _url(self) -> str:
        return f"{self.channel}/{self.name}/"

    @property
    def _cache_file(self) -> Path:
        key = f"{channel_key(self.channel)}/{self.name}/"
        return self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _read_full_repodata(
        self, response: requests.Response, *, packed: bool = True
    ) -> RecordLoader:
        """It goes through a file, which py-rattler maps, because it can be hundreds of MB."""
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self.cache.mkdir(parents=True, exist_ok=True, mode=0o700)
        parent = self.cache if os.access(self.cache, os.W_OK) else None
        try:
            with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
                draft = Path(folder, "repodata.json")
                with draft.open("wb") as file:
                    file.writelines(_iter_body(response, MAX_REPODATA_MB, packed=packed))
                if draft.stat().st_size < _MIN_CACHED_BYTES:  # Windows cannot delete a mapped file.
                    return partial(self._load_records, self._parse_repodata(draft.read_bytes()))
                index = self._parse_repodata(draft)
                with suppress(OSError):
                    draft.replace(self._cache_file)
        except OSError as error:
            place = parent or "a temporary folder"
            raise InvalidIndexResponse(
                f"could not be saved in {place} ({describe_os_error(error)})"
            ) from None
        return partial(self._load_records, index)

    def _read_shard_index(self, response: requests.Response) -> RecordLoader:
        return partial(self._fetch_shard_records, _decode_msgpack(_ShardIndex, response))

    def _fetch_shard_records(
        self, table: _ShardIndex, package: str
    ) -> list[rattler.RepoDataRecord]:
        def parse(response: requests.Response) -> rattler.SparseRepoData:
            repodata = {**_decode_msgpack(dict[str, Any], response), "info": info}
            return self._parse_repodata(json.dumps(repodata, default=bytes.hex).encode())

        if package not in table.shards:
            return []
        info = {"subdir": self.name, "base_url": table.info.get("base_url") or None}
        folder = urljoin(self._url, f"{table.info.get('shards_base_url') or '.'}").rstrip("/")
        url = authorize_link(f"{folder}/{table.shards[package].hex()}.msgpack.zst", self.channel)
        if not (index := url and self.reader.read(url, parse)):
            raise IndexFailure(self._url, f"lists `{package}`, but has no shard for it")
        return self._load_records(index, package)

    def _parse_repodata(self, source: Path | bytes) -> rattler.SparseRepoData:
        parts = urlsplit(self.channel)
        channel = rattler.Channel(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
        try:
            if isinstance(source, bytes):
                return rattler.SparseRepoData.from_bytes(channel, self.name, source)
            return rattler.SparseRepoData(channel, self.name, source)
        except OSError:
            raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None

    def _load_records(
        self, index: rattler.SparseRepoData, package: str
    ) -> list[rattler.RepoDataRecord]:
        try:
            return index.load_records(rattler.PackageName.unchecked(package))
        except OSError:
            raise IndexFailure(self._url, f"has a damaged record of `{package}`") from None


def _decode_msgpack(shape: type[T], response: requests.Response) -> T:
    try:
        return msgspec.msgpack.decode(b"".join(_iter_body(response, MAX_SHARD_MB)), type=shape)
    except msgspec.MsgspecError:
        raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None


def _iter_body(
    response: requests.Response, megabytes: int, *, packed: bool = True
) -> Iterator[bytes]:
    response.raw.decode_content = True
    stream = zstd.open(response.raw) if packed else response.raw
    try:
        yield from limit_size_and_time(iter(partial(stream.read, 1 << 20), b""), megabytes)
    except (zstd.ZstdError, EOFError):
        raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None
