"""RHEL, Rocky, Alma, Fedora and their kin."""

import configparser
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from libshim.host.folders import glob_sorted
from libshim.host.text import read_text_or_empty
from libshim.net.distributions.catalogue import (
    DistroPackage,
    dependency_closure,
)
from libshim.net.distributions.manager import PackageManager, PackageManagerFailed
from libshim.net.distributions.package_names import LIBRARY_PACKAGE_NAME
from libshim.net.distributions.whole_packages import AvailablePackage
from libshim.net.session import file_url_to_path

_FIELDS = (
    "name",
    "epoch",
    "version",
    "release",
    "arch",
    "sourcerpm",
    "repoid",
    "downloadsize",
    "provides",
    "requires",
)
# `@@` begins a package, and `@|` ends a field.
_QUERY = "@@" + "".join(f"%{{{field}}}@|" for field in _FIELDS)
_SONAME = re.compile(r"(?m)^(\w[\w.+-]*\.so[\w.]*)\(\)\(64bit\)$")
_CAPABILITY = re.compile(r"(?m)^[^\s(]\S*")
# One broken repository should not stop the rest.
_SKIP_UNAVAILABLE_OPTION = "--setopt=*.skip_if_unavailable=1"

_Row = dict[str, str]  # One package as `dnf repoquery` prints it, by field.


class Dnf(PackageManager):
    """dnf, with its cache and logs in a private folder."""

    kind = "rpm"
    program = "dnf"
    _skipped_repositories: Sequence[str] = ()  # The repositories that could not be refreshed.

    def list_installed_packages(self) -> set[str]:
        process = self._run("rpm", "-qa", "--qf", r"%{NAME}\n")
        return set(process.stdout.split())

    def list_program_owners(self, name: str) -> list[str]:
        rows = self._query_available_packages(f"--whatprovides=/usr/bin/{name}")
        return [row["name"] for row in rows]

    def _find_file_owners(self, paths: Sequence[str]) -> dict[str, list[str]]:
        owners = {}
        for path in paths:
            rows = self._query_available_packages("--file", path, f"{path}/*")
            owners[path] = [row["name"] for row in rows]
        return owners

    def _has_sources(self) -> bool:
        return bool(glob_sorted(self._host.root, "etc/yum.repos.d/*.repo"))

    def _update_index(self) -> list[str]:
        """Refresh dnf's cache, note the repositories that failed, and return dnf's errors."""
        # With `repo_gpgcheck`, dnf asks before it takes the key that the configuration names.
        stderr = self._run_checked("--assumeyes", "--refresh", "makecache").stderr
        self._skipped_repositories = re.findall(r"(?m)^Error: .* for repo '(.+?)'", stderr)
        return list(dict.fromkeys(re.findall(r"(?m)^Error: (.*)", stderr)))

    def _index_fingerprint(self) -> object:
        """Return the skipped repositories, and the text of each `repomd.xml` and settings file."""
        indexes = glob_sorted(self._state_directory, "cache/*/repodata/repomd.xml")
        modules = glob_sorted(self._host.root, "etc/dnf/modules.d/*")
        files = [*indexes, *modules, *self._list_config_files()]
        return self._skipped_repositories, list(map(read_text_or_empty, files))

    def _read_records(self, also: Sequence[str]) -> list[DistroPackage]:
        """Build the records from what each available package provides and requires."""
        rows = self._query_available_packages()
        rows.sort(key=lambda row: -int(row["downloadsize"]))  # The smallest provider wins.
        providers = {}
        for row in rows:
            for capability in _CAPABILITY.findall(row["provides"]):
                providers[capability] = row
        records = {row["name"]: _record_from_row(row, providers) for row in rows}
        libraries = [name for name, record in records.items() if _is_library_package(record)]
        return dependency_closure([*libraries, *also], records, records.__getitem__)

    def _read_all_packages(self) -> list[AvailablePackage]:
        packages = []
        for row in self._query_available_packages():
            provides = _CAPABILITY.findall(row["provides"])
            requires = [[name] for name in _CAPABILITY.findall(row["requires"])]
            packages.append(AvailablePackage(_record_from_row(row, {}), provides, requires))
        return packages

    def _query_available_packages(self, *filters: str) -> list[_Row]:
        """Return the latest version of each package for this machine that passes the filters."""
        query = ["--available", "--latest-limit=1", f"--arch={self._host.machine},noarch", *filters]
        for repository in self._skipped_repositories:
            query.append(f"--disablerepo={repository}")
        output = self._run_checked("--quiet", "repoquery", *query, "--queryformat", _QUERY).stdout
        rows = []
        for text in output.split("@@")[1:]:
            rows.append(dict(zip(_FIELDS, text.split("@|"), strict=False)))
        return rows

    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        """Download packages from one repository at a time, and check their signatures."""
        options = []
        # dnf 4 leaves `download` to a plugin, which slim images lack.
        if "No such command" in self._run_dnf("download").stderr:
            options.append(f"--setopt=pluginpath={Path(__file__).with_name('dnf_plugins')}")
        names_by_repository: dict[str, list[str]] = {}
        for record in records:
            name = record.filename.removesuffix(".rpm")
            names_by_repository.setdefault(record.repository, []).append(name)
        for repository, names in names_by_repository.items():
            self._run_checked(*options, f"--repo={repository}", "download", *names, cwd=folder)
            self._check_signatures([folder / f"{name}.rpm" for name in names], repository, folder)
        return [folder / record.filename for record in records]

    def _check_signatures(self, files: list[Path], repository: str, folder: Path) -> None:
        """Raise `PackageManagerFailed` unless the machine's or the repository's keys signed each.

        dnf checks signatures only as it installs. A repository's settings can turn the check off.
        """
        settings = self._read_repository_settings(repository)
        gpgcheck = settings.get("pkg_gpgcheck", settings.get("gpgcheck", "1"))
        if gpgcheck.lower() in ("0", "no", "false", "off"):
            return
        machine_keys = folder / "machine.asc"
        machine_keys.write_text(self._run("rpm", "-qi", "gpg-pubkey").stdout, "utf-8")
        keys: list[str | Path] = [machine_keys]
        for url in re.findall(r"[^\s,]+", settings.get("gpgkey", "")):
            keys += _resolve_gpg_keys(url)

        rpmkeys = ("rpmkeys", "--dbpath", str(folder / f"keys-{repository}"))
        for key in keys:
            self._run(*rpmkeys, "--import", key)
        for file in files:
            process = self._run(*rpmkeys, "--define", "_pkgverify_level all", "--checksig", file)
            if process.returncode:
                raise PackageManagerFailed(
                    f"`{file.name}` is not signed by a key that `{repository}` names"
                )

    def _read_repository_settings(self, repository: str) -> dict[str, str]:
        """Return a repository's settings, with those of `[main]` where it has none."""
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        for file in self._list_config_files():
            parser.read_string(read_text_or_empty(file))
        settings = dict(parser.defaults())
        for section in ("main", repository):
            if section in parser:
                settings.update(parser[section])
        return settings

    def _list_config_files(self) -> list[Path]:
        etc = self._host.root / "etc"
        return glob_sorted(etc, "dnf/dnf.conf") + glob_sorted(etc, "yum.repos.d/*.repo")

    def _run_checked(
        self, *arguments: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run dnf, and raise `PackageManagerFailed` if it fails."""
        process = self._run_dnf(*arguments, cwd=cwd)
        if process.returncode:
            raise _error_from_process(process)
        return process

    def _run_dnf(
        self, *arguments: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run dnf with the machine's settings, and its state in our folder."""
        folders = {
            "cachedir": self._state_directory / "cache",
            "system_cachedir": self._state_directory / "cache",
            "logdir": self._state_directory / "log",
            "persistdir": self._state_directory / "lib",
        }
        options = []
        root = self._host.root
        if root != Path("/"):
            folders["reposdir"] = root / "etc/yum.repos.d"
            for file in glob_sorted(root, "etc/dnf/dnf.conf"):
                options.append(f"--config={file}")
        for name, folder in folders.items():
            options.append(f"--setopt={name}={folder}")
        return self._run("dnf", *options, _SKIP_UNAVAILABLE_OPTION, *arguments, cwd=cwd)


def _record_from_row(row: _Row, providers: dict[str, _Row]) -> DistroPackage:
    """Return a package's record. `providers` has the package that provides each capability."""
    release = f"{row['version']}-{row['release']}"
    version = release if row["epoch"] == "0" else f"{row['epoch']}:{release}"
    libraries = _SONAME.findall(row["provides"])
    companions = []
    for capability in _CAPABILITY.findall(row["requires"]):
        provider = providers.get(capability)
        if provider and not _SONAME.search(provider["provides"]):
            companions.append(provider["name"])
    return DistroPackage(
        name=row["name"],
        version=version,
        source_package=row["sourcerpm"].rsplit("-", 2)[0],
        repository=row["repoid"],
        filename=f"{row['name']}-{release}.{row['arch']}.rpm",
        size=int(row["downloadsize"]),
        sha256=None,
        libraries=tuple(libraries),
        links=tuple(name for name in _SONAME.findall(row["requires"]) if name not in libraries),
        companions=tuple(dict.fromkeys(companions)),
    )


def _is_library_package(record: DistroPackage) -> bool:
    """Say whether a package lists a library, or is named like a package that has one."""
    if record.libraries or record.private_libraries:
        return True
    return any(map(LIBRARY_PACKAGE_NAME.fullmatch, (record.name, *record.aliases)))


def _resolve_gpg_keys(url: str) -> Sequence[str | Path]:
    """Return the keys that a `gpgkey` address names: itself, or the local files that match it.

    A variable matches anything. Fedora's is `file:///.../KEY-fedora-$releasever-$basearch`.
    """
    if not url.startswith("file:"):
        return [url]
    pattern = re.sub(r"\$\{?\w+\}?", "*", str(file_url_to_path(url)))
    return glob_sorted(Path("/"), pattern.lstrip("/"))


def _error_from_process(process: subprocess.CompletedProcess[str]) -> PackageManagerFailed:
    """Return the failure of a run: its last mirror error, or else its stderr, or else its status.

    dnf reports a download's failure only among its progress.
    """
    mirror_errors = re.findall(r"(?m)^\[MIRROR\] (.*)", process.stdout)
    lines = mirror_errors[-1:] or process.stderr.splitlines()[-2:]
    words = " ".join(lines).split()
    return PackageManagerFailed(" ".join(words) or f"`dnf` ended with status {process.returncode}")
