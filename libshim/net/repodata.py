"""A conda channel's index: fetched by our session, and parsed by py-rattler.

py-rattler's own client is not used. It takes no certificate bundle or client certificate as an
argument, and would bring a second retry policy.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import requests

from libshim.host.resource_limits import raise_if_exhausted
from libshim.model.errors import describe_os_error
from libshim.net.index_reader import (
    IndexFailure,
    IndexReader,
    InvalidIndexResponse,
    limit_size_and_time,
)
from libshim.net.listing import authorize_link
from libshim.net.session import file_url_to_path

if TYPE_CHECKING:  # It takes 60 MB of address space, which a fix from the distribution may need.
    import rattler

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")

MAX_REPODATA_MB = 4096
MAX_SHARD_MB = 64
CACHE_SECONDS = 24 * 3600
# A smaller channel is probably the user's own, and changes as they work.
_MIN_CACHED_BYTES = 4 << 20
_DAMAGED_INDEX_MESSAGE = (
    "sent a list of packages that is damaged or cut short, or a page, perhaps to log in"
)


class SubdirIndex(NamedTuple):
    """The index of one folder of a channel, whose parts are read when they are asked for."""

    load_records: Callable[[str], list[rattler.RepoDataRecord]]  # Given a package's name.
    list_package_names: Callable[[], Iterable[str]]


class _ShardIndex(msgspec.Struct):
    """The table of a sharded index, which has a small file for each package (CEP 16)."""

    info: dict[str, Any]
    shards: dict[str, bytes]


def channel_key(url: str) -> str:
    """Return what tells one channel from another, whichever login or conda token is used.

    The key is never shown or stored, because the rest of the path can hold a token too.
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

    def open(self) -> SubdirIndex | None:
        """Read the folder's index. Return None if the channel has no such folder."""
        return self._open_from_disk() or self._open_from_server()

    @property
    def _url(self) -> str:
        return f"{self.channel}/{self.name}/"

    @property
    def _cache_file(self) -> Path:
        key = f"{channel_key(self.channel)}/{self.name}/"
        return self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def _open_from_disk(self) -> SubdirIndex | None:
        """Read a local channel's index, or a fresh copy in the cache, if there is a sound one."""
        with suppress(OSError, InvalidIndexResponse):
            if self.channel.startswith("file:"):
                file = file_url_to_path(self._url + "repodata.json")
                return self._wrap(self._parse_repodata(file))
            age = time.time() - self._cache_file.stat().st_mtime
            if 0 <= age < CACHE_SECONDS:
                return self._wrap(self._parse_repodata(self._cache_file))
        return None

    def _open_from_server(self) -> SubdirIndex | None:
        """Fetch the smallest form of the index that there is: sharded, compressed or plain."""
        compressed_forms = (
            ("repodata_shards.msgpack.zst", self._read_shard_index),
            ("repodata.json.zst", self._read_full_repodata),
        )
        for filename, parse in compressed_forms:
            try:
                if index := self.reader.read(self._url + filename, parse):
                    return index
            except IndexFailure as failure:
                # A lasting failure may only be how this server says "not found".
                if failure.is_transient:
                    raise
        parse_plain = partial(self._read_full_repodata, is_compressed=False)
        return self.reader.read(self._url + "repodata.json", parse_plain)

    def _read_full_repodata(
        self, response: requests.Response, *, is_compressed: bool = True
    ) -> SubdirIndex:
        """Parse a whole `repodata.json`, and keep a large one in the cache.

        The index goes through a file, which py-rattler maps, because it can be hundreds of MB.
        """
        with suppress(OSError):  # A cache that cannot be written only costs time.
            self.cache.mkdir(parents=True, exist_ok=True, mode=0o700)
        parent = self.cache if os.access(self.cache, os.W_OK) else None
        try:
            with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
                draft = Path(folder, "repodata.json")
                with draft.open("wb") as file:
                    body = _iter_body(response, MAX_REPODATA_MB, is_compressed=is_compressed)
                    file.writelines(body)
                index = self._parse_and_cache(draft)
        except OSError as error:
            place = parent or "a temporary folder"
            raise InvalidIndexResponse(
                f"could not be saved in {place} ({describe_os_error(error)})"
            ) from None
        return self._wrap(index)

    def _wrap(self, index: rattler.SparseRepoData) -> SubdirIndex:
        return SubdirIndex(partial(self._load_records, index), index.package_names)

    def _parse_and_cache(self, draft: Path) -> rattler.SparseRepoData:
        """Parse a downloaded index, and move it into the cache if it is large enough."""
        if draft.stat().st_size < _MIN_CACHED_BYTES:
            return self._parse_repodata(draft.read_bytes())  # Windows cannot delete a mapped file.
        index = self._parse_repodata(draft)
        with suppress(OSError):
            draft.replace(self._cache_file)
        return index

    def _read_shard_index(self, response: requests.Response) -> SubdirIndex:
        table = _decode_msgpack(_ShardIndex, response)
        return SubdirIndex(partial(self._fetch_shard_records, table), table.shards.keys)

    def _fetch_shard_records(
        self, table: _ShardIndex, package: str
    ) -> list[rattler.RepoDataRecord]:
        """Fetch one package's shard, and return its records."""
        if package not in table.shards:
            return []
        folder = urljoin(self._url, f"{table.info.get('shards_base_url') or '.'}").rstrip("/")
        url = authorize_link(f"{folder}/{table.shards[package].hex()}.msgpack.zst", self.channel)
        index = url and self.reader.read(url, partial(self._parse_shard, table))
        if not index:
            raise IndexFailure(self._url, f"lists `{package}`, but has no shard for it")
        return self._load_records(index, package)

    def _parse_shard(
        self, table: _ShardIndex, response: requests.Response
    ) -> rattler.SparseRepoData:
        """Parse a shard as though it were a small `repodata.json`."""
        repodata = _decode_msgpack(dict[str, Any], response)
        repodata["info"] = {"subdir": self.name, "base_url": table.info.get("base_url") or None}
        return self._parse_repodata(json.dumps(repodata, default=bytes.hex).encode())

    def _parse_repodata(self, source: Path | bytes) -> rattler.SparseRepoData:
        """Have py-rattler parse an index, under the channel's address without its login."""
        import rattler

        parts = urlsplit(self.channel)
        host = parts.netloc.rpartition("@")[2]
        channel = rattler.Channel(parts._replace(netloc=host).geturl())
        try:
            if isinstance(source, bytes):
                return rattler.SparseRepoData.from_bytes(channel, self.name, source)
            return rattler.SparseRepoData(channel, self.name, source)
        except OSError as error:
            raise_if_exhausted(error)
            raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None

    def _load_records(
        self, index: rattler.SparseRepoData, package: str
    ) -> list[rattler.RepoDataRecord]:
        """Return one package's records from a parsed index."""
        import rattler

        try:
            return index.load_records(rattler.PackageName.unchecked(package))
        except OSError:
            raise IndexFailure(self._url, f"has a damaged record of `{package}`") from None


def _decode_msgpack(shape: type[T], response: requests.Response) -> T:
    """Decode a `.msgpack.zst` response into the given type."""
    try:
        return msgspec.msgpack.decode(b"".join(_iter_body(response, MAX_SHARD_MB)), type=shape)
    except msgspec.MsgspecError:
        raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None


def _iter_body(
    response: requests.Response, megabytes: int, *, is_compressed: bool = True
) -> Iterator[bytes]:
    """Yield a response's body, decompressed, up to a limit in megabytes."""
    response.raw.decode_content = True
    stream = zstd.open(response.raw) if is_compressed else response.raw
    try:
        chunks = iter(partial(stream.read, 1 << 20), b"")
        yield from limit_size_and_time(chunks, megabytes)
    except (zstd.ZstdError, EOFError):
        raise InvalidIndexResponse(_DAMAGED_INDEX_MESSAGE) from None
