"""A file as an index lists it."""

import re
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from libshim.host.privacy import redact
from libshim.model.versions import Version
from libshim.net.session import file_url_to_path

# No token is spelt like one of these, so they may be named though they stand in a path.
_PUBLIC_CHANNELS = ("conda-forge", "bioconda", "nvidia", "pytorch", "rapidsai")


@dataclass(frozen=True)
class IndexFile:
    """One wheel or conda package that an index offers."""

    version: str
    filename: str
    url: str = field(repr=False)
    source: str
    sha256: str | None
    size: int | None
    glibc: Version = ()  # The oldest that it runs on.
    licence: str | None = None
    depends: tuple[str, ...] = ()  # As conda writes them: `libzlib >=1.2,<2`.

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")


class PackageIndex(Protocol):
    """A Python index or a conda channel."""

    def list_files(self, package: str) -> list[IndexFile]:
        """Return a package's files for our platform, oldest first, or raise `IndexFailure`."""


def index_label(index: str) -> str:
    """Return what to call the place that an index's files come from: its folder, or its host."""
    if index.startswith("file:"):
        return str(file_url_to_path(index))
    return redact(index).rpartition("/")[2]


def public_channel_suffix(url: str) -> str:
    """Return ` (conda-forge)` or the like, to follow a redacted address, or else nothing."""
    if url.startswith("file:"):
        return ""
    for name in _PUBLIC_CHANNELS:
        if f"/{name}/" in f"{url}/":
            return f" ({name})"
    return ""


def normalize_sha256(text: str | None) -> str | None:
    """Return a SHA-256 in lower case, or None if the text is not one."""
    if text and re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return text.lower()
    return None


def authorize_link(link: str, index: str) -> str | None:
    """Return a link that an index gave, with the index's login if it stays on that server.

    Return None if the link may not be used: no server may name a local file.
    """
    index_parts = urlsplit(index)
    link_parts = urlsplit(link)
    if link_parts.scheme not in ("http", "https", index_parts.scheme):
        return None
    index_host = index_parts.netloc.rpartition("@")[2]
    if link_parts.scheme == index_parts.scheme and link_parts.netloc == index_host:
        link_parts = link_parts._replace(netloc=index_parts.netloc)
    return link_parts._replace(fragment="").geturl()
