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
        scheme = _SCHEME.search(word)  # uv writes `NAME=ADDRESS`.
        if scheme and ":" in word[scheme.end() :] and not _LOCAL_ADDRESS.match(word):
            start = len(addresses) - 1
        elif scheme:
            start = None
        elif start is not None and "@" in word and not _LOCAL_ADDRESS.match(word):
            addresses[start:] = [" ".join(addresses[start:])]
    return addresses


def _extract_host(rest: str) -> str:
    """Return the host and port in what follows a scheme, or `***` if they cannot be told.

    `urlsplit` will not do: it takes `me:12` for the host of `me:12/x@example.org`. The host stands
    at the start or after an `@`, but a password and a path can both hold an `@` too.
    """
    *earlier, last = _possible_hosts(rest)
    for shape in (_HOST_AND_PORT, _FULL_HOST_AND_PORT):
        if shape.fullmatch(last) and not any(map(shape.fullmatch, earlier)):
            return last
    may_have_password = ":" in rest.rpartition("@")[0]
    if earlier and not may_have_password:
        first, *later = [*earlier, last]
        shape = _FULL_HOST_AND_PORT
        if shape.fullmatch(first) and not any(map(shape.fullmatch, later)):
            return first
    return _REDACTED_HOST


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
    homes: tuple[str, ...]
    names: dict[str, str]  # What stands for each.

    @classmethod
    def from_host(cls, host: Host) -> "Redactor":
        users = [host.variables.get(name, "") for name in ("USER", "LOGNAME", "USERNAME")]
        if sys.platform != "win32":
            import pwd

            with suppress(KeyError):
                users.append(pwd.getpwuid(os.geteuid()).pw_name)
        machines = [platform.node(), host.variables.get("HOSTNAME", "")]
        machines += [name.partition(".")[0] for name in machines]
        names = dict.fromkeys(machines, "HOST") | dict.fromkeys(users, "USER")
        homes = {str(home) for home in (host.home, real_path(host.home)) if home != home.parent}
        return cls(
            tuple(sorted(homes, key=len, reverse=True)),
            {name: names[name] for name in sorted(names, key=len, reverse=True) if name},
        )

    def __call__(self, text: str) -> str:
        text = redact_in_text(text)
        for home in self.homes:
            text = re.sub(rf"{re.escape(home)}(?![\w-])", "~", text, flags=re.IGNORECASE)
        for name, word in self.names.items():
            before = r"(?<=[/\\-])" if name in _COMMON_NAMES else "(?<![a-z0-9])"
            text = re.sub(rf"(?i){before}{re.escape(name)}(?![a-z0-9])", word, text)
        return text
