"""Tell what the name of an archive, or of a folder in one, says about it."""

import re

from libshim.model.platform import Platform

_EXTENSION = re.compile(
    r"\.(whl|conda|zip|tgz|txz|solitairetheme8|tar(\.(gz|xz|bz2))?)$", re.IGNORECASE
)
_BROWSER_COPY_SUFFIX = re.compile(r" ?\(\d+\)(?=(\.\w+){0,2}$)")
_ARCHITECTURE_SPELLINGS = {
    "aarch64": "aarch64(sbsa)?|arm64|sbsa",
    "ppc64le": "ppc64le",
    "x86_64": "x86[_-]64|amd64|x64|(linux|win)-64",
    "x86": "x86|i[36]86|win32|lib32|32",
}


def split_archive_name(name: str) -> tuple[str, str] | None:
    """Return an archive's stem and extension, without the ` (1)` that a browser adds."""
    name = _BROWSER_COPY_SUFFIX.sub("", name)
    extension = _EXTENSION.search(name)
    if not extension:
        return None
    return name[: extension.start()], extension[0]


def is_archive_name(name: str) -> bool:
    return split_archive_name(name) is not None


def platform_from_name(text: str) -> Platform | None:
    """Return the platform that a wheel's tag, a conda subdir or a vendor's file name states."""
    machine = architecture_from_name(text)
    if machine and "linux" in text:
        return Platform("linux", machine)
    if machine and re.search(r"\bwin", text):
        return Platform("windows", machine)
    return None


def architecture_from_name(text: str) -> str | None:
    """Return the architecture that `text` mentions, in any of its spellings."""
    for machine, spellings in _ARCHITECTURE_SPELLINGS.items():
        if re.search(rf"(?<![a-z\d.])({spellings})(?![a-z\d])", text, re.IGNORECASE):
            return machine
    return None
