"""dnf's settings, from its own report of them.

Only dnf knows which files it reads, which of them it skips, and what each variable stands for.
"""

import re
from dataclasses import dataclass

_HEADING = re.compile(r'(?m)^=+ (?:Main|"(.+)" repository) configuration: =+$')
_SETTING = re.compile(r"(?m)^(\w+) = ?(.*)")
# What dnf 4 says as it leaves out a file or a section. dnf 5 stops instead.
_SKIP_WARNING = re.compile(
    r"(?m)^(?:Warning: )?(failed loading .*|Bad id for repo.*|Repository .*Error parsing config.*)"
)
_OFF = ("0", "False")


@dataclass(frozen=True)
class Repository:
    """One of dnf's enabled repositories."""

    priority: int  # The lowest number wins, whatever the versions.
    checks_signatures: bool
    key_urls: tuple[str, ...]


@dataclass(frozen=True)
class DnfSettings:
    """What dnf has made of the machine's configuration."""

    repositories: dict[str, Repository]  # By id.
    problems: list[str]  # Why some of the configuration is left out.
    sections: list[str]  # The whole report, which may hold passwords.


def parse_settings_report(report: str, warnings: str) -> DnfSettings:
    """Return the settings in what dnf printed for `--dump-main-config --dump-repo-config=*`."""
    parts = _HEADING.split(report)[1:]
    text_by_id = dict(zip(parts[::2], parts[1::2], strict=True))
    repositories = {}
    for repository_id in sorted(filter(None, text_by_id)):
        values = dict(_SETTING.findall(text_by_id[repository_id]))
        if values["enabled"] in _OFF:
            continue
        repositories[repository_id] = Repository(
            priority=int(values["priority"]),
            checks_signatures=values.get("pkg_gpgcheck", values.get("gpgcheck")) not in _OFF,
            key_urls=tuple(re.findall(r"[^\s,]+", values.get("gpgkey", ""))),
        )
    problems = list(dict.fromkeys(_SKIP_WARNING.findall(warnings)))
    return DnfSettings(repositories, problems, sorted(text_by_id.values()))
