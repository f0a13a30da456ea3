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
    version: str
    filename: str
    url: str = field(repr=False)
    source: str
    sha256: str | None
    size: int | None
    glibc: Version = ()  # The least that it runs on.
    licence: str | None = None
    depends: tuple[str, ...] = ()  # As conda writes them: `libzlib >=1.2,<2`.

    @property
    def is_local(self) -> bool:
        return self.url.startswith("file:")


class PackageIndex(Protocol):
    def list_files(self, package: str) -> list[IndexFile]:
        """The package's files for our platform, oldest first. Raises `IndexFailure`."""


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
    return text.lower() if text and re.fullmatch(r"[0-9a-fA-F]{64}", text) else None


def authorize_link(link: str, index: str) -> str | None:
    """A link with the index's login if it stays on that server, or None if it may not be used."""
    ours, theirs = urlsplit(index), urlsplit(link)
    if theirs.scheme not in ("http", "https", ours.scheme):  # No server may name a local file.
        return None
    if (theirs.scheme, theirs.netloc) == (ours.scheme, ours.netloc.rpartition("@")[2]):
        theirs = theirs._replace(netloc=ours.netloc)
    return theirs._replace(fragment="").geturl()
