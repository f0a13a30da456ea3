"""Takes secrets out of addresses, and the account and the machine out of text for strangers."""

import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from libshim.host import Host
from libshim.host.folders import real_path

_REDACTED_HOST = "***"
_SCHEME = re.compile(r"[a-z0-9][a-z0-9+.-]*://|https?:/", re.IGNORECASE)
_LOCAL_ADDRESS = re.compile(r"file:|[./~\\]|[a-z]:[/\\]", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", re.IGNORECASE)
# A domain or an IP address, which a piece of a password or of a token seldom looks like.
_FULL_HOST_AND_PORT = re.compile(
    r"(([\w-]+\.)+[a-z]{2,}|\d+(\.\d+){3}|localhost|\[[0-9a-f:.]+\])(:\d{1,5})?", re.IGNORECASE
)
_ADDRESS_IN_TEXT = re.compile(
    r"""
    (?<![a-z0-9]) (?!file:) [a-z0-9][a-z0-9+.-]* ://
    (?: [^\s/:]* : (?: (?!\s\S*://) [^\n] )* @ )?  # A login, whose password may hold spaces.
    \S* [^\s`'")>,.:;]  # The rest, without the punctuation that follows it.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PATH_IN_URLLIB3_ERROR = re.compile(r" with url: \S+")
# These are ordinary words too, so they go only from paths.
_COMMON_NAMES = {"root", "user", "localhost", "ubuntu", "debian", "nobody"}


def redact(address: str) -> str:
    """Reduce an address to its scheme, host and port. A local one is returned whole.

    Whatever prints or stores an address calls this. Nothing else of it is safe, because indexes
    take tokens in the login, the path, the query and the fragment.
    """
    address = address.strip()
    if _LOCAL_ADDRESS.match(address):
        return address
    scheme = _SCHEME.match(address)
    if not scheme:
        return _extract_host(address)
    return scheme[0] + _extract_host(address[scheme.end() :])


def redact_in_text(text: str) -> str:
    """Apply `redact` to each address in a text that another program or a library wrote.

    Where an address ends can only be guessed here, so a caller that has one redacts it first.
    """
    text = _PATH_IN_URLLIB3_ERROR.sub("", text)
    return _ADDRESS_IN_TEXT.sub(lambda match: redact(match[0]), text)


def rejoin_logins(words: Iterable[str]) -> list[str]:
    """Put together each address that a list has split at the spaces in its password.

    Each piece would otherwise be shown, as a host, a channel or a folder.
    """
    addresses: list[str] = []
    start = None  # Of the last address that may have stopped inside its password.
    for word in words:
        addresses.append(word)
        is_local = _LOCAL_ADDRESS.match(word)
        scheme = _SCHEME.search(word)  # uv writes `NAME=ADDRESS`.
        if scheme:
            may_have_password = ":" in word[scheme.end() :] and not is_local
            start = len(addresses) - 1 if may_have_password else None
        elif start is not None and "@" in word and not is_local:
            addresses[start:] = [" ".join(addresses[start:])]
    return addresses


def _extract_host(rest: str) -> str:
    """Return the host and port in what follows a scheme, or `***` if they cannot be told.

    `urlsplit` will not do: it takes `me:12` for the host of `me:12/x@example.org`. The host stands
    at the start or after an `@`, but a password and a path can both hold an `@` too.
    """
    *earlier, last = _possible_hosts(rest)
    for shape in (_HOST_AND_PORT, _FULL_HOST_AND_PORT):
        if _is_only_match(shape, last, earlier):
            return last
    may_have_password = ":" in rest.rpartition("@")[0]
    if earlier and not may_have_password:
        first, *later = [*earlier, last]
        if _is_only_match(_FULL_HOST_AND_PORT, first, later):
            return first
    return _REDACTED_HOST


def _is_only_match(shape: re.Pattern[str], piece: str, others: Iterable[str]) -> bool:
    """Say whether `piece` has a shape that none of the others has."""
    return bool(shape.fullmatch(piece)) and not any(map(shape.fullmatch, others))


def _possible_hosts(rest: str) -> list[str]:
    """Return each piece that begins at the start or after an `@`, and ends as a host would."""
    *pieces, last = rest.split("@")
    hosts = []
    for piece in pieces:
        if end := re.search(r"[/?#]", piece):
            hosts.append(piece[: end.start()])
    hosts.append(re.split(r"[/?#]", last)[0])
    return hosts


@dataclass(frozen=True)
class Redactor:
    """A function that takes secrets, the home folder, the account and the machine out of text."""

    homes: tuple[str, ...]
    names: dict[str, str]  # Each name, and the placeholder that stands for it.

    @classmethod
    def from_host(cls, host: Host) -> "Redactor":
        """Return a redactor for this account and machine, which replaces longer texts first."""
        homes = set()
        for home in (host.home, real_path(host.home)):
            is_root_folder = home == home.parent
            if not is_root_folder:
                homes.add(str(home))
        placeholders = dict.fromkeys(_machine_names(host), "HOST")
        placeholders |= dict.fromkeys(_account_names(host), "USER")
        names = {name: placeholders[name] for name in _longest_first(placeholders) if name}
        return cls(tuple(_longest_first(homes)), names)

    def __call__(self, text: str) -> str:
        """Return a text as a stranger may see it."""
        text = redact_in_text(text)
        for home in self.homes:
            text = re.sub(rf"{re.escape(home)}(?![\w-])", "~", text, flags=re.IGNORECASE)
        for name, placeholder in self.names.items():
            before = r"(?<=[/\\-])" if name in _COMMON_NAMES else "(?<![a-z0-9])"
            text = re.sub(rf"(?i){before}{re.escape(name)}(?![a-z0-9])", placeholder, text)
        return text


def _account_names(host: Host) -> list[str]:
    """Return the names that this account goes by. Some may be empty."""
    names = [host.variables.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME")]
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            names.append(pwd.getpwuid(os.geteuid()).pw_name)
    return names


def _machine_names(host: Host) -> list[str]:
    """Return this machine's names, with and without their domain. Some may be empty."""
    full_names = [platform.node(), host.variables.get("HOSTNAME", "")]
    short_names = [name.partition(".")[0] for name in full_names]
    return full_names + short_names


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=len, reverse=True)
