"""What apt and dnf have in common: a private folder, and a digest of their index kept in it."""

import hashlib
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Literal

import msgspec

from libshim.host import Host
from libshim.host.locks import file_lock
from libshim.host.package_managers import find_manager_programs
from libshim.host.privacy import redact_in_text
from libshim.host.text import read_text_or_empty
from libshim.model.errors import describe_os_error
from libshim.model.progress import NULL_PROGRESS, Progress
from libshim.net.distributions.catalogue import Catalogue, DistroPackage
from libshim.net.distributions.stalls import StallWatch, report_growth
from libshim.net.distributions.whole_packages import AvailablePackage, DependencyGraph

# For a tool that no `StallWatch` waits for. dnf has its own, shorter limits for a silent server.
COMMAND_TIMEOUT_SECONDS = 900
_CACHE_FORMAT = 5
# An activated environment's libraries and modules would break the system's tools.
_EXCLUDED_VARIABLES = re.compile(r"LD_.*|PYTHON.*|LANGUAGE")


class PackageManagerFailed(Exception):
    """A failure of apt or dnf. The text is the manager's own, and holds no credentials."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_in_text(message))


class MirrorStalled(PackageManagerFailed):
    """A tool was stopped because nothing more arrived."""


class _CatalogueCache(msgspec.Struct):
    """The records that were read from an index, and a hash of the state that it was in."""

    key: str
    records: list[DistroPackage]


class PackageManager(ABC):
    """A distribution's package manager, run without root and with its state in the user's cache."""

    kind: Literal["deb", "rpm"]
    program: str
    _file_list_problem = ""  # Set by `_update_index`, for the catalogue.

    def __init__(self, host: Host, progress: Progress = NULL_PROGRESS) -> None:
        self._host = host
        self._progress = progress
        self._refusals: dict[str, str] = {}  # By the address of the source.
        self.title = _read_distribution_title(host)
        # Machines of different releases often share one home.
        system = re.sub(r"[^\w.]+", "-", f"{self.title} {host.machine}").lower()
        self._state_directory = host.cache_directory / self.program / system

    def is_set_up(self) -> bool:
        """Say whether the manager is installed, and has a source."""
        return self.program in find_manager_programs() and self._has_sources()

    def load_catalogue(self, also: Sequence[str] = ()) -> Catalogue:
        """Return an up-to-date catalogue of the sources that could be verified.

        It has the library packages, those that `also` names, and whatever they may bring.
        Raise `PackageManagerFailed` if the manager fails.
        """
        with (
            self._progress.task(f"Reading the index of {self.title}"),
            self._lock_state_directory(),
        ):
            problems = [redact_in_text(problem) for problem in self._update_index()]
            gap = redact_in_text(self._file_list_problem)
            return Catalogue(self._load_records(also), problems, gap)

    def list_refusals(self) -> list[str]:
        """Return the answer of each source that is left out because it refuses downloads."""
        return [redact_in_text(refusal) for refusal in self._refusals.values()]

    def load_dependency_graph(self) -> DependencyGraph:
        """Return all the packages in the index, as `load_catalogue` has left it.

        Raise `PackageManagerFailed` if the manager fails.
        """
        with self._lock_state_directory():
            return DependencyGraph(self._read_all_packages(), self.list_installed_packages())

    @contextmanager
    def download_temporarily(self, records: Sequence[DistroPackage]) -> Iterator[list[Path]]:
        """Download and verify packages, and keep their files for as long as the block lasts.

        Raise `SourceRefused`, or `PackageManagerFailed` if the manager fails in any other way.
        """
        total = sum(record.size for record in records)
        with TemporaryDirectory(dir=self._state_directory) as folder:
            with (
                self._progress.task(f"Downloading from {self.title}", total) as meter,
                report_growth(Path(folder), meter),
                self._lock_state_directory(),
            ):
                files = self._download(records, Path(folder))
            yield files

    @abstractmethod
    def list_installed_packages(self) -> set[str]:
        """Return the names of the packages that the administrator has installed."""

    @abstractmethod
    def list_program_owners(self, name: str) -> list[str]:
        """Return the names of the packages that the index lists as having a program."""

    def find_file_owners(self, paths: Sequence[str]) -> dict[str, list[str]] | None:
        """Return, by path, the names of the packages with that file, or with files in that folder.

        Return None if the mirror has no lists. Raise `PackageManagerFailed` if the manager fails.
        """
        label = f"Searching the lists of files of {self.title}"
        with self._progress.task(label), self._lock_state_directory():
            return self._find_file_owners(paths)

    @abstractmethod
    def _find_file_owners(self, paths: Sequence[str]) -> dict[str, list[str]] | None:
        """Do the work of `find_file_owners`, while the state directory is locked."""

    @abstractmethod
    def _has_sources(self) -> bool:
        """Say whether the machine's settings name any repository."""

    @abstractmethod
    def _update_index(self) -> list[str]:
        """Refresh the index. Leave out each source that fails, and return their problems."""

    @abstractmethod
    def _index_fingerprint(self) -> object:
        """Return a value whose `repr` changes whenever the result of `_read_records` would."""

    @abstractmethod
    def _read_records(self, also: Sequence[str]) -> list[DistroPackage]:
        """Return the records that a catalogue is to have."""

    @abstractmethod
    def _read_all_packages(self) -> list[AvailablePackage]:
        """Return every package that could be installed, with its relations to the others."""

    @abstractmethod
    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        """Download and verify packages, and return their files in the same order."""

    def _load_records(self, also: Sequence[str]) -> list[DistroPackage]:
        """Return the records from the cache, or read and cache them if the index has changed."""
        cache_file = self._state_directory / "digest.json"
        fingerprint = repr((_CACHE_FORMAT, also, self._index_fingerprint()))
        key = hashlib.sha256(fingerprint.encode()).hexdigest()
        with suppress(OSError, msgspec.MsgspecError):
            cached = msgspec.json.decode(cache_file.read_bytes(), type=_CatalogueCache)
            if cached.key == key:
                return cached.records
        records = self._read_records(also)
        cache_file.write_bytes(msgspec.json.encode(_CatalogueCache(key, records)))
        return records

    @contextmanager
    def _lock_state_directory(self) -> Iterator[None]:
        """Create and lock the state directory. An `OSError` becomes `PackageManagerFailed`."""
        try:
            self._state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file_lock(self._state_directory / "libshim.lock"):
                yield
        except OSError as error:
            raise PackageManagerFailed(
                f"`{self.program}` could not be run ({describe_os_error(error)})"
            ) from None

    def _run(
        self,
        *command: str | Path,
        cwd: Path | None = None,
        stdout: IO[str] | None = None,
        watch: StallWatch | None = None,
        **variables: str,
    ) -> subprocess.CompletedProcess[str]:
        """Run a tool of the system, and capture its output unless `stdout` is a file for it."""
        with subprocess.Popen(
            command,
            env=self._tool_variables() | variables,
            cwd=cwd or self._state_directory,
            stdin=subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                if watch:
                    output = watch.communicate(process)
                else:
                    output = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
            except TimeoutError as error:
                raise MirrorStalled(str(error)) from None
            except subprocess.TimeoutExpired:
                raise PackageManagerFailed(
                    f"`{command[0]}` did not finish in {COMMAND_TIMEOUT_SECONDS} s"
                ) from None
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def _tool_variables(self) -> dict[str, str]:
        """Return the user's variables, changed so that a tool speaks English and stays private."""
        variables = {}
        for name, value in self._host.variables.items():
            if not _EXCLUDED_VARIABLES.fullmatch(name):
                variables[name] = value
        variables["PATH"] = os.defpath
        variables["LC_ALL"] = "C.UTF-8"
        variables["HOME"] = str(self._state_directory)
        variables["TMPDIR"] = str(self._state_directory)
        return variables


def _read_distribution_title(host: Host) -> str:
    """Return the distribution's name and release, such as `Debian 13`."""
    os_release = read_text_or_empty(host.root / "etc/os-release")
    fields = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', os_release))
    title = f"{fields.get('NAME', 'this system')} {fields.get('VERSION_ID', '')}".strip()
    return title.replace(" GNU/Linux", "")
