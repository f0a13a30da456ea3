"""What apt and dnf have in common: a private folder, and a digest of their index kept in it."""

import hashlib
import os
import re
import shutil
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
from libshim.host.privacy import redact_in_text
from libshim.host.text import read_text_or_empty
from libshim.model.errors import describe_os_error
from libshim.net.distributions.catalogue import Catalogue, DistroPackage

COMMAND_TIMEOUT_SECONDS = (
    900  # Seconds. The manager has its own, shorter limits for a server that is silent.
)
_FORMAT = 2
# An activated environment's libraries and modules would break the system's tools.
_EXCLUDED_VARIABLES = re.compile(r"LD_.*|PYTHON.*|LANGUAGE")


class PackageManagerFailed(Exception):
    """The text is the manager's own complaint, and holds no credentials."""

    def __init__(self, complaint: str) -> None:
        super().__init__(redact_in_text(complaint))


class _CatalogueCache(msgspec.Struct):
    key: str
    records: list[DistroPackage]


class PackageManager(ABC):
    kind: Literal["deb", "rpm"]
    program: str
    _file_list_problem = ""  # Set by `_update`, for the catalogue.

    def __init__(self, host: Host) -> None:
        self._host = host
        release = read_text_or_empty(host.root / "etc/os-release")
        facts = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', release))
        self.title = f"{facts.get('NAME', 'this system')} {facts.get('VERSION_ID', '')}".strip()
        self.title = self.title.replace(" GNU/Linux", "")
        # Machines of different releases often share one home.
        system = re.sub(r"[^\w.]+", "-", f"{self.title} {host.machine}").lower()
        self._state_directory = host.cache_directory / self.program / system

    def is_set_up(self) -> bool:
        return bool(shutil.which(self.program, path=os.defpath)) and self._has_sources()

    def load_catalogue(self) -> Catalogue:
        """Up to date, from the sources that could be verified. Raises `PackageManagerFailed`."""
        file = self._state_directory / "digest.json"
        with self._lock_state_directory():
            problems = [redact_in_text(problem) for problem in self._update_index()]
            key = hashlib.sha256(repr((_FORMAT, self._index_fingerprint())).encode()).hexdigest()
            with suppress(OSError, msgspec.MsgspecError):
                if (
                    kept := msgspec.json.decode(file.read_bytes(), type=_CatalogueCache)
                ).key == key:
                    return Catalogue(kept.records, problems, self._file_list_problem)
            records = self._read_records()
            file.write_bytes(msgspec.json.encode(_CatalogueCache(key, records)))
            return Catalogue(records, problems, self._file_list_problem)

    @contextmanager
    def download_temporarily(self, records: Sequence[DistroPackage]) -> Iterator[list[Path]]:
        """Their files, verified, for as long as the block lasts. Raises `PackageManagerFailed`."""
        with TemporaryDirectory(dir=self._state_directory) as folder:
            with self._lock_state_directory():
                files = self._download(records, Path(folder))
            yield files

    @abstractmethod
    def list_installed_packages(self) -> set[str]:
        """The names of the packages that the administrator has installed."""

    @abstractmethod
    def _has_sources(self) -> bool: ...

    @abstractmethod
    def _update_index(self) -> list[str]:
        """Refreshes the index. A source that fails is left out of it, and its problem returned."""

    @abstractmethod
    def _index_fingerprint(self) -> object:
        """It changes whenever `_records` would."""

    @abstractmethod
    def _read_records(self) -> list[DistroPackage]:
        """Of the libraries, and whatever they may bring."""

    @abstractmethod
    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]: ...

    @contextmanager
    def _lock_state_directory(self) -> Iterator[None]:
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
        into: IO[str] | None = None,
        **variables: str,
    ) -> subprocess.CompletedProcess[str]:
        passed = {
            k: v for k, v in self._host.variables.items() if not _EXCLUDED_VARIABLES.fullmatch(k)
        }
        passed |= {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}
        passed |= {"HOME": str(self._state_directory), "TMPDIR": str(self._state_directory)}
        try:
            return subprocess.run(
                command,
                env=passed | variables,
                cwd=cwd or self._state_directory,
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=COMMAND_TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise PackageManagerFailed(
                f"`{command[0]}` did not finish in {COMMAND_TIMEOUT_SECONDS} s"
            ) from None
