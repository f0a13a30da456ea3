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
from libshim.host.locks import locked
from libshim.host.privacy import redact_in_text
from libshim.host.text import text_or_nothing
from libshim.model.errors import reason
from libshim.net.distributions.catalogue import Catalogue, Record

LONGEST_RUN = 900  # Seconds. The manager has its own, shorter limits for a server that is silent.
_FORMAT = 2
# An activated environment's libraries and modules would break the system's tools.
_NOT_PASSED_ON = re.compile(r"LD_.*|PYTHON.*|LANGUAGE")


class ManagerFailed(Exception):
    """The text is the manager's own complaint, and holds no credentials."""

    def __init__(self, complaint: str) -> None:
        super().__init__(redact_in_text(complaint))


class _Digest(msgspec.Struct):
    key: str
    records: list[Record]


class Manager(ABC):
    kind: Literal["deb", "rpm"]
    program: str
    _gap = ""  # Set by `_update`, for the catalogue.

    def __init__(self, host: Host) -> None:
        self._host = host
        release = text_or_nothing(host.root / "etc/os-release")
        facts = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', release))
        self.title = f"{facts.get('NAME', 'this system')} {facts.get('VERSION_ID', '')}".strip()
        self.title = self.title.replace(" GNU/Linux", "")
        # Machines of different releases often share one home.
        system = re.sub(r"[^\w.]+", "-", f"{self.title} {host.machine}").lower()
        self._state = host.cache_directory / self.program / system

    def is_set_up(self) -> bool:
        return bool(shutil.which(self.program, path=os.defpath)) and self._has_sources()

    def catalogue(self) -> Catalogue:
        """Up to date, from the sources that could be verified. Raises `ManagerFailed`."""
        file = self._state / "digest.json"
        with self._private():
            problems = [redact_in_text(problem) for problem in self._update()]
            key = hashlib.sha256(repr((_FORMAT, self._fingerprint())).encode()).hexdigest()
            with suppress(OSError, msgspec.MsgspecError):
                if (kept := msgspec.json.decode(file.read_bytes(), type=_Digest)).key == key:
                    return Catalogue(kept.records, problems, self._gap)
            records = self._records()
            file.write_bytes(msgspec.json.encode(_Digest(key, records)))
            return Catalogue(records, problems, self._gap)

    @contextmanager
    def downloaded(self, records: Sequence[Record]) -> Iterator[list[Path]]:
        """Their files, verified, for as long as the block lasts. Raises `ManagerFailed`."""
        with TemporaryDirectory(dir=self._state) as folder:
            with self._private():
                files = self._download(records, Path(folder))
            yield files

    @abstractmethod
    def installed(self) -> set[str]:
        """The names of the packages that the administrator has installed."""

    @abstractmethod
    def _has_sources(self) -> bool: ...

    @abstractmethod
    def _update(self) -> list[str]:
        """Refreshes the index. A source that fails is left out of it, and its problem returned."""

    @abstractmethod
    def _fingerprint(self) -> object:
        """It changes whenever `_records` would."""

    @abstractmethod
    def _records(self) -> list[Record]:
        """Of the libraries, and whatever they may bring."""

    @abstractmethod
    def _download(self, records: Sequence[Record], folder: Path) -> list[Path]: ...

    @contextmanager
    def _private(self) -> Iterator[None]:
        try:
            self._state.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(self._state / "libshim.lock"):
                yield
        except OSError as error:
            raise ManagerFailed(f"`{self.program}` could not be run ({reason(error)})") from None

    def _run(
        self,
        *command: str | Path,
        cwd: Path | None = None,
        into: IO[str] | None = None,
        **variables: str,
    ) -> subprocess.CompletedProcess[str]:
        passed = {k: v for k, v in self._host.variables.items() if not _NOT_PASSED_ON.fullmatch(k)}
        passed |= {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}
        passed |= {"HOME": str(self._state), "TMPDIR": str(self._state)}
        try:
            return subprocess.run(
                command,
                env=passed | variables,
                cwd=cwd or self._state,
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=LONGEST_RUN,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ManagerFailed(f"`{command[0]}` did not finish in {LONGEST_RUN} s") from None
