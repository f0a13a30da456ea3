"""Reads what `apt-get indextargets` says of a package list, and the release that it is from."""

import re
from pathlib import Path

from libshim.net.distributions.debian_index import Stanza

# Ubuntu's lists of the files in its updates are several times its main one, and add few sonames.
_MAX_UPDATES_CONTENTS_BYTES = 20 * 10**6


def describe_source(target: Stanza) -> str:
    """Return the address and the suite of a package list, as apt's errors give them."""
    return f"{target['Repo-URI'].rstrip('/')} {target['Release']}"


def _is_updates_suite(target: Stanza) -> bool:
    return "-" in target["Release"]


def rank_as_main_list(target: Stanza) -> tuple[bool, int]:
    """Return a key that is highest for the list with most of the distribution's packages."""
    return not _is_updates_suite(target), Path(target["Filename"]).stat().st_size


def find_contents(target: Stanza, architecture: str) -> tuple[str, list[str]] | None:
    """Return the hash and the addresses of a package list's Contents index, if it has one."""
    release = _read_release_files(target)
    filename = f"Contents-{architecture}.gz"
    component = re.escape(target.get("Component", ""))
    entry = re.search(rf"(?m)^ (\w{{64}}) +(\d+) ({component}/)?{filename}$", release)
    if not entry:
        return None
    sha256, size, folder = entry.groups(default="")
    if _is_updates_suite(target) and int(size) >= _MAX_UPDATES_CONTENTS_BYTES:
        return None
    base_url = target["Base-URI"] + folder
    urls = [base_url + filename]
    if "By-Hash: yes" in release:  # By its plain name, a cache may serve an older one.
        urls.insert(0, f"{base_url}by-hash/SHA256/{sha256}")
    return sha256, urls


def _read_release_files(target: Stanza) -> str:
    """Return the text of the release files that apt has verified for a package list."""
    prefix = target["Filename"].rpartition(target["MetaKey"].replace("/", "_"))[0]
    text = ""
    for file in (Path(prefix + "InRelease"), Path(prefix + "Release")):
        if file.exists():
            text += file.read_text("utf-8", "replace")
    return text
