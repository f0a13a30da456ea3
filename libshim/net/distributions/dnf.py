"""RHEL, Rocky, Alma, Fedora and their kin."""

import math
import re
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from libshim.host.folders import glob_sorted
from libshim.host.package_managers import DNF, find_manager_programs
from libshim.host.text import read_text_or_empty
from libshim.net.distributions.catalogue import (
    DistroPackage,
    dependency_closure,
)
from libshim.net.distributions.dnf_settings import DnfSettings, parse_settings_report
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
# A build for one MPI adds a suffix: `libmpi.so.40()(64bit)(openmpi-x86_64)`.
_SONAME = re.compile(r"(?m)^(?P<name>\w[\w.+-]*\.so[\w.]*)\(\)\(64bit\)(?P<suffix>\(\S+\))?$")
_CAPABILITY = re.compile(r"(?m)^[^\s(]\S*")
_LOADER_FOLDERS = ("/usr/lib64", "/lib64")
# A machine with none of these has dnf only as a tool, for building images.
_SIGNS_OF_USE = ("etc/yum.repos.d/*.repo", "var/lib/rpm/*", "usr/lib/sysimage/rpm/*")
_OWN_PLUGIN_OPTIONS = (
    "--setopt=plugins=1",
    f"--setopt=pluginpath={Path(__file__).with_name('dnf_plugins')}",
)
# dnf 4 reports a mirror's failure among its progress or in a list, and dnf 5 behind `>>>`.
_MIRROR_ERROR = re.compile(r"(?m)^(?:\[MIRROR\]|  -|>>>) (.*)")

_Row = dict[str, str]  # One package as `dnf repoquery` prints it, by field.


class Dnf(PackageManager):
    """dnf, with its cache and logs in a private folder."""

    kind = "rpm"
    program = DNF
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
            rows = self._query_available_packages(path, f"{path}/*")
            owners[path] = [row["name"] for row in rows]
        return owners

    @cached_property
    def _settings(self) -> DnfSettings:
        """The settings that dnf reports. Raises `PackageManagerFailed`."""
        program = find_manager_programs().get(self.program, self.program)
        if Path(program).resolve().name == "dnf5":
            process = self._run_checked("--dump-main-config", "--dump-repo-config=*")
        else:
            process = self._run_checked(*_OWN_PLUGIN_OPTIONS, "dump-config")
        return parse_settings_report(process.stdout, process.stderr)

    def _has_sources(self) -> bool:
        if not any(glob_sorted(self._host.root, pattern) for pattern in _SIGNS_OF_USE):
            return False
        try:
            with self._lock_state_directory():
                return bool(self._settings.repositories or self._settings.problems)
        except PackageManagerFailed:
            return True  # So that the failure is reported, if the index is needed.

    def _update_index(self) -> list[str]:
        """Refresh dnf's cache, note the repositories that failed, and return dnf's errors.

        Each has a run of its own, since dnf 5 does not say which of several it has skipped.
        """
        errors = {}
        for repository in self._settings.repositories:
            # With `repo_gpgcheck`, dnf asks before it takes the key that the configuration names.
            options = ("--assumeyes", "--refresh", f"--repo={repository}")
            process = self._run_dnf(*options, "makecache", skips_unavailable=False)
            if process.returncode:
                errors[repository] = str(_error_from_process(process))
        self._skipped_repositories = list(errors)
        return [*self._settings.problems, *errors.values()]

    def _index_fingerprint(self) -> object:
        """Return the settings, the skipped repositories, and each `repomd.xml` and module file."""
        indexes = glob_sorted(self._state_directory, "cache/*/repodata/repomd.xml")
        modules = glob_sorted(self._host.root, "etc/dnf/modules.d/*")
        texts = list(map(read_text_or_empty, [*indexes, *modules]))
        return self._settings.sections, self._skipped_repositories, texts

    def _read_records(self, also: Sequence[str]) -> list[DistroPackage]:
        """Build the records from what each available package provides and requires."""
        rows = self._query_available_packages()
        rows.sort(key=lambda row: (self._priority_of(row["repoid"]), int(row["downloadsize"])))
        providers: dict[str, _Row] = {}
        for row in rows:
            for capability in _CAPABILITY.findall(row["provides"]):
                providers.setdefault(capability, row)
        records = {row["name"]: _record_from_row(row, providers) for row in rows}
        for name, sonames in self._find_outranked_libraries(list(records.values())).items():
            records[name] = replace(records[name], outranked=tuple(sonames))
        libraries = [name for name, record in records.items() if _is_library_package(record)]
        return dependency_closure([*libraries, *also], records, records.__getitem__)

    def _find_outranked_libraries(self, records: Sequence[DistroPackage]) -> dict[str, list[str]]:
        """Return, by package, the sonames for which another package is to be preferred.

        A package also provides the copies that it keeps for itself, as under `/opt`. So a copy in
        the loader's folders comes first, and then the repository's priority decides.
        """
        holders = defaultdict(list)
        for record in records:
            for soname in record.libraries:
                holders[soname].append(record)
        contested = {soname: rivals for soname, rivals in holders.items() if len(rivals) > 1}
        names: set[str] = set()
        for rivals in contested.values():
            names.update(record.name for record in rivals)
        public = self._list_files_in_loader_folders(sorted(names))

        outranked = defaultdict(list)
        for soname, rivals in contested.items():
            ranks = {}
            for record in rivals:
                is_private = soname not in public.get(record.name, ())
                ranks[record.name] = (is_private, self._priority_of(record.repository))
            best = min(ranks.values())
            for name, rank in ranks.items():
                if rank > best:
                    outranked[name].append(soname)
        return outranked

    def _list_files_in_loader_folders(self, packages: Sequence[str]) -> dict[str, set[str]]:
        """Return, by package, the names of its files that the loader would find."""
        if not packages:
            return {}
        # From 4.19 on, dnf fetches the lists of files only when it is asked to.
        filters = ("--setopt=optional_metadata_types=filelists", *packages)
        names = defaultdict(set)
        for row in self._query_available_packages(*filters, fields=("name", "files")):
            for path in row["files"].splitlines():
                folder, _, name = path.rpartition("/")
                if folder in _LOADER_FOLDERS:
                    names[row["name"]].add(name)
        return names

    def _priority_of(self, repository: str) -> float:
        """Return a repository's priority. One that only a plugin of dnf knows comes last."""
        settings = self._settings.repositories.get(repository)
        return settings.priority if settings else math.inf

    def _read_all_packages(self) -> list[AvailablePackage]:
        packages = []
        for row in self._query_available_packages():
            provides = _CAPABILITY.findall(row["provides"])
            requires = [[name] for name in _CAPABILITY.findall(row["requires"])]
            packages.append(AvailablePackage(_record_from_row(row, {}), provides, requires))
        return packages

    def _query_available_packages(
        self, *filters: str, fields: Sequence[str] = _FIELDS
    ) -> list[_Row]:
        """Return the version that dnf would install of each package that passes the filters.

        `repoquery` takes no notice of priorities. So the repositories above the lowest are asked
        again, level by level, and what they have replaces the rest.
        """
        levels = defaultdict(list)
        for repository, settings in self._settings.repositories.items():
            if repository not in self._skipped_repositories:
                levels[settings.priority].append(f"--repo={repository}")
        if not levels:
            return []
        selections = [[f"--disablerepo={each}" for each in self._skipped_repositories]]
        selections += [levels[priority] for priority in sorted(levels, reverse=True)[1:]]
        rows = {}
        for selection in selections:
            for row in self._run_repoquery([*selection, *filters], fields):
                rows[row["name"]] = row
        return list(rows.values())

    def _run_repoquery(self, filters: Sequence[str], fields: Sequence[str]) -> list[_Row]:
        """Return the latest version of each package for this machine that passes the filters."""
        # `@@` begins a package, and `@|` ends a field.
        layout = "@@" + "".join(f"%{{{field}}}@|" for field in fields)
        query = ["--available", "--latest-limit=1", f"--arch={self._host.machine},noarch"]
        process = self._run_checked("--quiet", "repoquery", *query, f"--qf={layout}", *filters)
        rows = []
        for text in process.stdout.split("@@")[1:]:
            values = text.split("@|")[:-1]
            if len(values) == len(fields):  # Else a file's name has one of the marks in it.
                rows.append(dict(zip(fields, values, strict=True)))
        return rows

    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        """Download packages from one repository at a time, and check their signatures."""
        options: Sequence[str] = ()
        # dnf 4 leaves `download` to a plugin, which slim images lack.
        if "No such command" in self._run_dnf("download").stderr:
            options = _OWN_PLUGIN_OPTIONS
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
        settings = self._settings.repositories.get(repository)
        if settings and not settings.checks_signatures:
            return
        machine_keys = folder / "machine.asc"
        machine_keys.write_text(self._run("rpm", "-qi", "gpg-pubkey").stdout, "utf-8")
        keys: list[str | Path] = [machine_keys]
        for url in settings.key_urls if settings else ():
            keys.append(file_url_to_path(url) if url.startswith("file:") else url)

        rpmkeys = ("rpmkeys", "--dbpath", str(folder / f"keys-{repository}"))
        for key in keys:
            self._run(*rpmkeys, "--import", key)
        for file in files:
            process = self._run(*rpmkeys, "--define", "_pkgverify_level all", "--checksig", file)
            if process.returncode:
                raise PackageManagerFailed(
                    f"`{file.name}` is not signed by a key that `{repository}` names"
                )

    def _run_checked(
        self, *arguments: str, cwd: Path | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run dnf, and raise `PackageManagerFailed` if it fails."""
        process = self._run_dnf(*arguments, cwd=cwd)
        if process.returncode:
            raise _error_from_process(process)
        return process

    def _run_dnf(
        self, *arguments: str, cwd: Path | None = None, skips_unavailable: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run dnf with the machine's settings, and its state in our folder."""
        folders = {
            "cachedir": self._state_directory / "cache",
            "system_cachedir": self._state_directory / "cache",
            "logdir": self._state_directory / "log",
            "persistdir": self._state_directory / "lib",
        }
        options = [f"--setopt=*.skip_if_unavailable={skips_unavailable:d}"]
        root = self._host.root
        if root != Path("/"):
            folders["reposdir"] = root / "etc/yum.repos.d"
            folders["varsdir"] = root / "etc/dnf/vars"
            for file in glob_sorted(root, "etc/dnf/dnf.conf"):
                options.append(f"--config={file}")
        for name, folder in folders.items():
            options.append(f"--setopt={name}={folder}")
        return self._run("dnf", *options, *arguments, cwd=cwd)


def _record_from_row(row: _Row, providers: dict[str, _Row]) -> DistroPackage:
    """Return a package's record. `providers` has the package that provides each capability."""
    release = f"{row['version']}-{row['release']}"
    version = release if row["epoch"] == "0" else f"{row['epoch']}:{release}"
    libraries = dict.fromkeys(match["name"] for match in _SONAME.finditer(row["provides"]))
    links = []
    for match in _SONAME.finditer(row["requires"]):
        if match["name"] in libraries:
            continue
        # The soname alone may lead to the build for another MPI.
        provider = providers.get(match[0]) if match["suffix"] else None
        links.append(provider["name"] if provider else match["name"])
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
        links=tuple(dict.fromkeys(links)),
        companions=tuple(dict.fromkeys(companions)),
    )


def _is_library_package(record: DistroPackage) -> bool:
    """Say whether a package lists a library, or is named like a package that has one."""
    if record.libraries or record.private_libraries:
        return True
    return any(map(LIBRARY_PACKAGE_NAME.fullmatch, (record.name, *record.aliases)))


def _error_from_process(process: subprocess.CompletedProcess[str]) -> PackageManagerFailed:
    """Return the failure of a run: its last message and its first mirror error, or its status."""
    messages = re.findall(r"(?m)^\S.*(?:\n[ \t].*)*", process.stderr)  # With indented lines.
    text = messages[-1].removeprefix("Error: ") if messages else ""
    mirror_error = _MIRROR_ERROR.search(process.stdout + process.stderr)
    if mirror_error and mirror_error[1] not in text:
        text = f"{text} ({mirror_error[1]})" if text else mirror_error[1]
    words = text.split()
    return PackageManagerFailed(" ".join(words) or f"`dnf` ended with status {process.returncode}")
