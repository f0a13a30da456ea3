"""RHEL, Rocky, Alma, Fedora and their kin."""

import configparser
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.net.distributions.catalogue import (
    LIBRARY_PACKAGE_NAME,
    DistroPackage,
    dependency_closure,
)
from libshim.net.distributions.manager import PackageManager, PackageManagerFailed
from libshim.net.session import file_url_to_path

_FIELDS = "name epoch version release arch sourcerpm repoid downloadsize provides requires"
_QUERY = "@@" + "".join(f"%{{{field}}}@|" for field in _FIELDS.split())
_SONAME = re.compile(r"(?m)^(lib[\w.+-]*\.so[\w.]*)\(\)\(64bit\)$")
_CAPABILITY = re.compile(r"(?m)^[^\s(]\S*")
_SKIP_UNAVAILABLE_OPTION = (
    "--setopt=*.skip_if_unavailable=1"  # One broken repository should not stop the rest.
)


class Dnf(PackageManager):
    kind = "rpm"
    program = "dnf"
    _skipped_repositories: Sequence[str] = ()  # The repositories that could not be refreshed.

    def list_installed_packages(self) -> set[str]:
        names = self._run("rpm", "-qa", "--qf", r"%{NAME}\n")
        return set(names.stdout.split())

    def _has_sources(self) -> bool:
        return bool(glob_sorted(self._host.root, "etc/yum.repos.d/*.repo"))

    def _update_index(self) -> list[str]:
        # With `repo_gpgcheck`, dnf asks before it takes the key that the configuration names.
        done = self._run_dnf("--assumeyes", "--refresh", "makecache")
        if done.returncode:
            raise _error_from_process(done)
        self._skipped_repositories = re.findall(r"(?m)^Error: .* for repo '(.+?)'", done.stderr)
        return list(dict.fromkeys(re.findall(r"(?m)^Error: (.*)", done.stderr)))

    def _index_fingerprint(self) -> object:
        indexes = glob_sorted(self._state_directory, "cache/*/repodata/repomd.xml")
        modules = glob_sorted(self._host.root, "etc/dnf/modules.d/*")
        return self._skipped_repositories, list(
            map(read_text_or_empty, [*indexes, *modules, *self._list_config_files()])
        )

    def _read_records(self) -> list[DistroPackage]:
        query = ["--available", "--latest-limit=1", f"--arch={self._host.machine},noarch"]
        query += [f"--disablerepo={name}" for name in self._skipped_repositories]
        done = self._run_dnf("--quiet", "repoquery", *query, "--queryformat", _QUERY)
        if done.returncode:
            raise _error_from_process(done)
        rows = [
            dict(zip(_FIELDS.split(), row.split("@|"), strict=False))
            for row in done.stdout.split("@@")[1:]
        ]
        rows.sort(key=lambda row: -int(row["downloadsize"]))  # The smallest provider wins.
        providers = {name: row for row in rows for name in _CAPABILITY.findall(row["provides"])}
        records = {row["name"]: _record_from_row(row, providers) for row in rows}
        libraries = [
            name
            for name, r in records.items()
            if r.libraries
            or r.private_libraries
            or any(map(LIBRARY_PACKAGE_NAME.fullmatch, (name, *r.aliases)))
        ]
        return dependency_closure(libraries, records, records.__getitem__)

    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        # dnf 4 leaves `download` to a plugin, which slim images lack.
        ours = f"--setopt=pluginpath={Path(__file__).with_name('dnf_plugins')}"
        plugin = [ours] if "No such command" in self._run_dnf("download").stderr else []
        for origin in dict.fromkeys(record.repository for record in records):
            names = [r.filename.removesuffix(".rpm") for r in records if r.repository == origin]
            done = self._run_dnf(*plugin, f"--repo={origin}", "download", *names, cwd=folder)
            if done.returncode:
                raise _error_from_process(done)
            self._check_signatures([folder / f"{name}.rpm" for name in names], origin, folder)
        return [folder / record.filename for record in records]

    def _check_signatures(self, files: list[Path], origin: str, folder: Path) -> None:
        """dnf checks them only as it installs: by the machine's keys, and the repository's."""
        settings = configparser.ConfigParser(interpolation=None, strict=False)
        for file in self._list_config_files():
            settings.read_string(read_text_or_empty(file))
        repository = {**settings.defaults(), **_config_section(settings, "main")}
        repository |= _config_section(settings, origin)
        wanted = repository.get("pkg_gpgcheck", repository.get("gpgcheck", "1"))
        if wanted.lower() in ("0", "no", "false", "off"):
            return
        rpmkeys = ("rpmkeys", "--dbpath", str(folder / f"keys-{origin}"))
        machine = self._run("rpm", "-qi", "gpg-pubkey").stdout
        (folder / "machine.asc").write_text(machine, "utf-8")
        keys = [
            key
            for url in re.findall(r"[^\s,]+", repository.get("gpgkey", ""))
            for key in _resolve_gpg_keys(url)
        ]
        for key in (folder / "machine.asc", *keys):
            self._run(*rpmkeys, "--import", key)
        for file in files:
            done = self._run(*rpmkeys, "--define", "_pkgverify_level all", "--checksig", file)
            if done.returncode:
                raise PackageManagerFailed(
                    f"`{file.name}` is not signed by a key that `{origin}` names"
                )

    def _list_config_files(self) -> list[Path]:
        etc = self._host.root / "etc"
        return glob_sorted(etc, "dnf/dnf.conf") + glob_sorted(etc, "yum.repos.d/*.repo")

    def _run_dnf(
        self, *arguments: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        options = dict.fromkeys(("cachedir", "system_cachedir"), self._state_directory / "cache")
        options |= {
            "logdir": self._state_directory / "log",
            "persistdir": self._state_directory / "lib",
        }
        moved = []
        if (root := self._host.root) != Path("/"):
            options["reposdir"] = root / "etc/yum.repos.d"
            moved = [f"--config={file}" for file in glob_sorted(root, "etc/dnf/dnf.conf")]
        settings = [f"--setopt={name}={value}" for name, value in options.items()]
        return self._run("dnf", *moved, *settings, _SKIP_UNAVAILABLE_OPTION, *arguments, cwd=cwd)


def _record_from_row(row: dict[str, str], providers: dict[str, dict[str, str]]) -> DistroPackage:
    release = f"{row['version']}-{row['release']}"
    libraries = _SONAME.findall(row["provides"])
    required = (providers.get(name) for name in _CAPABILITY.findall(row["requires"]))
    companions = [o["name"] for o in required if o and not _SONAME.search(o["provides"])]
    return DistroPackage(
        name=row["name"],
        version=release if row["epoch"] == "0" else f"{row['epoch']}:{release}",
        source_package=row["sourcerpm"].rsplit("-", 2)[0],
        repository=row["repoid"],
        filename=f"{row['name']}-{release}.{row['arch']}.rpm",
        size=int(row["downloadsize"]),
        sha256=None,
        libraries=tuple(libraries),
        links=tuple(name for name in _SONAME.findall(row["requires"]) if name not in libraries),
        companions=tuple(dict.fromkeys(companions)),
    )


def _resolve_gpg_keys(url: str) -> Sequence[str | Path]:
    """Fedora's is `file:///.../KEY-fedora-$releasever-$basearch`."""
    if not url.startswith("file:"):
        return [url]
    return glob_sorted(
        Path("/"), re.sub(r"\$\{?\w+\}?", "*", str(file_url_to_path(url))).lstrip("/")
    )


def _config_section(settings: configparser.ConfigParser, name: str) -> dict[str, str]:
    return dict(settings[name]) if name in settings else {}


def _error_from_process(done: subprocess.CompletedProcess[str]) -> PackageManagerFailed:
    """A download's failure is told only among its progress."""
    lines = re.findall(r"(?m)^\[MIRROR\] (.*)", done.stdout)[-1:] or done.stderr.splitlines()[-2:]
    silent = f"`dnf` ended with status {done.returncode}"
    return PackageManagerFailed(" ".join(" ".join(lines).split()) or silent)
