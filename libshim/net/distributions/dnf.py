"""RHEL, Rocky, Alma, Fedora and their kin."""

import configparser
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from libshim.host.folders import matching
from libshim.host.text import text_or_nothing
from libshim.net.distributions.catalogue import LIBRARY_PACKAGE, Record, reached_from
from libshim.net.distributions.manager import Manager, ManagerFailed
from libshim.net.session import local_path

_FIELDS = "name epoch version release arch sourcerpm repoid downloadsize provides requires"
_QUERY = "@@" + "".join(f"%{{{field}}}@|" for field in _FIELDS.split())
_SONAME = re.compile(r"(?m)^(lib[\w.+-]*\.so[\w.]*)\(\)\(64bit\)$")
_CAPABILITY = re.compile(r"(?m)^[^\s(]\S*")
_SKIPPED = "--setopt=*.skip_if_unavailable=1"  # One broken repository should not stop the rest.


class Dnf(Manager):
    kind = "rpm"
    program = "dnf"
    _skipped: Sequence[str] = ()  # The repositories that could not be refreshed.

    def installed(self) -> set[str]:
        names = self._run("rpm", "-qa", "--qf", r"%{NAME}\n")
        return set(names.stdout.split())

    def _has_sources(self) -> bool:
        return bool(matching(self._host.root, "etc/yum.repos.d/*.repo"))

    def _update(self) -> list[str]:
        # With `repo_gpgcheck`, dnf asks before it takes the key that the configuration names.
        done = self._dnf("--assumeyes", "--refresh", "makecache")
        if done.returncode:
            raise _failure(done)
        self._skipped = re.findall(r"(?m)^Error: .* for repo '(.+?)'", done.stderr)
        return list(dict.fromkeys(re.findall(r"(?m)^Error: (.*)", done.stderr)))

    def _fingerprint(self) -> object:
        indexes = matching(self._state, "cache/*/repodata/repomd.xml")
        modules = matching(self._host.root, "etc/dnf/modules.d/*")
        return self._skipped, list(map(text_or_nothing, [*indexes, *modules, *self._settings()]))

    def _records(self) -> list[Record]:
        query = ["--available", "--latest-limit=1", f"--arch={self._host.machine},noarch"]
        query += [f"--disablerepo={name}" for name in self._skipped]
        done = self._dnf("--quiet", "repoquery", *query, "--queryformat", _QUERY)
        if done.returncode:
            raise _failure(done)
        rows = [
            dict(zip(_FIELDS.split(), row.split("@|"), strict=False))
            for row in done.stdout.split("@@")[1:]
        ]
        rows.sort(key=lambda row: -int(row["downloadsize"]))  # The smallest provider wins.
        providers = {name: row for row in rows for name in _CAPABILITY.findall(row["provides"])}
        records = {row["name"]: _record(row, providers) for row in rows}
        libraries = [
            name
            for name, r in records.items()
            if r.libraries or r.private or any(map(LIBRARY_PACKAGE.fullmatch, (name, *r.aliases)))
        ]
        return reached_from(libraries, records, records.__getitem__)

    def _download(self, records: Sequence[Record], folder: Path) -> list[Path]:
        # dnf 4 leaves `download` to a plugin, which slim images lack.
        ours = f"--setopt=pluginpath={Path(__file__).with_name('dnf_plugins')}"
        plugin = [ours] if "No such command" in self._dnf("download").stderr else []
        for origin in dict.fromkeys(record.origin for record in records):
            names = [r.filename.removesuffix(".rpm") for r in records if r.origin == origin]
            done = self._dnf(*plugin, f"--repo={origin}", "download", *names, cwd=folder)
            if done.returncode:
                raise _failure(done)
            self._check_signatures([folder / f"{name}.rpm" for name in names], origin, folder)
        return [folder / record.filename for record in records]

    def _check_signatures(self, files: list[Path], origin: str, folder: Path) -> None:
        """dnf checks them only as it installs: by the machine's keys, and the repository's."""
        settings = configparser.ConfigParser(interpolation=None, strict=False)
        for file in self._settings():
            settings.read_string(text_or_nothing(file))
        repository = {**settings.defaults(), **_section(settings, "main")}
        repository |= _section(settings, origin)
        wanted = repository.get("pkg_gpgcheck", repository.get("gpgcheck", "1"))
        if wanted.lower() in ("0", "no", "false", "off"):
            return
        rpmkeys = ("rpmkeys", "--dbpath", str(folder / f"keys-{origin}"))
        machine = self._run("rpm", "-qi", "gpg-pubkey").stdout
        (folder / "machine.asc").write_text(machine, "utf-8")
        keys = [
            key
            for url in re.findall(r"[^\s,]+", repository.get("gpgkey", ""))
            for key in _keys(url)
        ]
        for key in (folder / "machine.asc", *keys):
            self._run(*rpmkeys, "--import", key)
        for file in files:
            done = self._run(*rpmkeys, "--define", "_pkgverify_level all", "--checksig", file)
            if done.returncode:
                raise ManagerFailed(f"`{file.name}` is not signed by a key that `{origin}` names")

    def _settings(self) -> list[Path]:
        etc = self._host.root / "etc"
        return matching(etc, "dnf/dnf.conf") + matching(etc, "yum.repos.d/*.repo")

    def _dnf(self, *arguments: str, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        options = dict.fromkeys(("cachedir", "system_cachedir"), self._state / "cache")
        options |= {"logdir": self._state / "log", "persistdir": self._state / "lib"}
        moved = []
        if (root := self._host.root) != Path("/"):
            options["reposdir"] = root / "etc/yum.repos.d"
            moved = [f"--config={file}" for file in matching(root, "etc/dnf/dnf.conf")]
        settings = [f"--setopt={name}={value}" for name, value in options.items()]
        return self._run("dnf", *moved, *settings, _SKIPPED, *arguments, cwd=cwd)


def _record(row: dict[str, str], providers: dict[str, dict[str, str]]) -> Record:
    release = f"{row['version']}-{row['release']}"
    libraries = _SONAME.findall(row["provides"])
    required = (providers.get(name) for name in _CAPABILITY.findall(row["requires"]))
    companions = [o["name"] for o in required if o and not _SONAME.search(o["provides"])]
    return Record(
        name=row["name"],
        version=release if row["epoch"] == "0" else f"{row['epoch']}:{release}",
        project=row["sourcerpm"].rsplit("-", 2)[0],
        origin=row["repoid"],
        filename=f"{row['name']}-{release}.{row['arch']}.rpm",
        size=int(row["downloadsize"]),
        sha256=None,
        libraries=tuple(libraries),
        links=tuple(name for name in _SONAME.findall(row["requires"]) if name not in libraries),
        companions=tuple(dict.fromkeys(companions)),
    )


def _keys(url: str) -> Sequence[str | Path]:
    """Fedora's is `file:///.../KEY-fedora-$releasever-$basearch`."""
    if not url.startswith("file:"):
        return [url]
    return matching(Path("/"), re.sub(r"\$\{?\w+\}?", "*", str(local_path(url))).lstrip("/"))


def _section(settings: configparser.ConfigParser, name: str) -> dict[str, str]:
    return dict(settings[name]) if name in settings else {}


def _failure(done: subprocess.CompletedProcess[str]) -> ManagerFailed:
    """A download's failure is told only among its progress."""
    lines = re.findall(r"(?m)^\[MIRROR\] (.*)", done.stdout)[-1:] or done.stderr.splitlines()[-2:]
    silent = f"`dnf` ended with status {done.returncode}"
    return ManagerFailed(" ".join(" ".join(lines).split()) or silent)
