"""Debian, Ubuntu and their kin."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from urllib.parse import unquote

from libshim.host.folders import glob_sorted
from libshim.host.hashing import sha256_of_file
from libshim.host.package_managers import APT
from libshim.host.text import read_text_or_empty
from libshim.model.errors import SourceRefused
from libshim.net.distributions import debian_index
from libshim.net.distributions.apt_errors import error_from_process, parse_errors, parse_refusal
from libshim.net.distributions.apt_targets import describe_source, find_contents, rank_as_main_list
from libshim.net.distributions.catalogue import DistroPackage
from libshim.net.distributions.debian_index import Stanza, parse_stanzas
from libshim.net.distributions.manager import (
    COMMAND_TIMEOUT_SECONDS,
    MirrorStalled,
    PackageManager,
    PackageManagerFailed,
)
from libshim.net.distributions.stalls import StallWatch
from libshim.net.distributions.whole_packages import AvailablePackage
from libshim.net.parallel import start_in_threads

_APT_HELPER = "/usr/lib/apt/apt-helper"
# Read after the machine's own settings: no hooks, and no index but that of the packages.
# A signed release may change its label and the like, since an empty cache would accept it too.
_APT_CONFIG = """
#clear APT::Update;
#clear Acquire::AllowReleaseInfoChange;
Acquire::AllowReleaseInfoChange "true";
#clear Acquire::IndexTargets;
Acquire::IndexTargets::deb::Packages {
  MetaKey "$(COMPONENT)/binary-$(ARCHITECTURE)/Packages";
  flatMetaKey "Packages";
  ShortDescription "Packages";
  Description "$(RELEASE)/$(COMPONENT) $(ARCHITECTURE) Packages";
  flatDescription "$(RELEASE) Packages";
  Optional "false";
  KeepCompressed "true";
};
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "";
Dir::State::status "/dev/null";
Debug::NoLocking "true";
"""
_DEFAULT_TIMEOUT_SECONDS = 30  # apt's own. It waits eight times that for each file in turn.
_RECONNECT_SECONDS = 10  # How long apt's second try at a silent mirror is given.
_IMPATIENT_OPTIONS = (
    "-oAcquire::Retries=0",
    "-oAcquire::http::Timeout=5",
    "-oAcquire::https::Timeout=5",
)


class Apt(PackageManager):
    """apt, with its lists and caches in a private folder."""

    kind = "deb"
    program = APT

    def list_installed_packages(self) -> set[str]:
        """Return the names of the packages that dpkg's status file lists as installed."""
        status_file = self._host.root / "var/lib/dpkg/status"
        if not status_file.is_file():
            return set()
        installed = set()
        for stanza in parse_stanzas(status_file.read_text("utf-8", "replace")):
            if stanza.get("Status", "").endswith(" installed"):
                installed.add(stanza["Package"])
        return installed

    def list_program_owners(self, name: str) -> list[str]:
        return debian_index.find_program_owners(name, self._iter_contents_lines())

    def _find_file_owners(self, paths: Sequence[str]) -> dict[str, list[str]] | None:
        """Search the whole Contents indexes, which are fetched only for this, and then kept."""
        if self._file_list_problem:
            return None
        wanted = {}
        for architecture in (self._architecture, "all"):
            for sha256, urls in self._list_remote_contents(architecture).items():
                wanted[self._state_directory / f"files-{sha256}.gz"] = (sha256, urls)
        cached = set(glob_sorted(self._state_directory, "files-*.gz"))
        sound = {file for file in cached & wanted.keys() if sha256_of_file(file) == wanted[file][0]}
        for file in cached - sound:
            file.unlink()
        try:
            for file in wanted.keys() - sound:
                with self._download_contents(*wanted[file]) as archive:
                    archive.replace(file)
        except PackageManagerFailed:
            return None
        return debian_index.find_file_owners(paths, wanted) if wanted else None

    def _has_sources(self) -> bool:
        patterns = ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources")
        return any(glob_sorted(self._host.root / "etc/apt", pattern) for pattern in patterns)

    def _update_index(self) -> list[str]:
        """Refresh the package lists and the Contents indexes, and return apt's errors."""
        (self._state_directory / "lists/partial").mkdir(parents=True, exist_ok=True)
        (self._state_directory / "apt.conf").write_text(_APT_CONFIG)
        (self._state_directory / "root.conf").write_text(f'Dir "{self._host.root}";\n', "utf-8")
        with self._discarding_damaged_files():
            problems = parse_errors(self._update_lists())
            if problems:
                self._delete_failed_lists(problems)
            self._leave_out_refusing_sources()
            self._update_contents()
        return problems

    @contextmanager
    def _discarding_damaged_files(self) -> Iterator[None]:
        """Delete each cached index that is not as the last such block left it.

        apt checks a list only as it arrives, and never fetches one again that has been cut short.
        """
        record = self._state_directory / "hashes.txt"
        recorded = read_text_or_empty(record).split()
        for file, sha256 in self._hash_indexes().items():
            if sha256 not in recorded:
                file.unlink()
        yield
        record.write_text("\n".join(self._hash_indexes().values()))

    def _hash_indexes(self) -> dict[Path, str]:
        files = [*(self._state_directory / "lists").rglob("*"), *self._list_cached_contents()]
        return {file: sha256_of_file(file) for file in files if file.is_file()}

    def _update_lists(self) -> subprocess.CompletedProcess[str]:
        """Run `apt-get update`. If it stalls, run it with little patience, to learn on what."""
        try:
            return self._run_apt("apt-get", "update", max_silence=self._max_silence)
        except MirrorStalled:
            arguments = (*_IMPATIENT_OPTIONS, "update")
            return self._run_apt("apt-get", *arguments, max_silence=COMMAND_TIMEOUT_SECONDS)

    def _delete_failed_lists(self, problems: Sequence[str]) -> None:
        """Delete the package list of each source that a problem names.

        apt would carry on with the lists that it had, though they may have expired since.
        """
        for target in self._list_index_targets():
            base_url = target["Base-URI"]
            url_and_release = describe_source(target) + " "
            if any(base_url in problem or url_and_release in problem for problem in problems):
                Path(target["Filename"]).unlink(missing_ok=True)

    def _leave_out_refusing_sources(self) -> None:
        """Delete the lists of each source that shows its index to all, and its packages to few.

        Ubuntu Pro's are such, with a login that only root can read. Sources are asked only once
        a download has been refused, and from then on for as long as one of them refuses.
        """
        if not self._refusal_marker.exists():
            return
        asked = set()
        for target in self._list_index_targets():
            url = target["Repo-URI"]
            if url not in asked and (filename := self._find_any_package_file(target)):
                asked.add(url)
                if refusal := self._find_refusal(url + filename):
                    self._refusals[url] = f"{url.rstrip('/')} answers a download with {refusal}"
            if url in self._refusals:
                Path(target["Filename"]).unlink()
        if not self._refusals:
            self._refusal_marker.unlink()

    def _find_any_package_file(self, target: Stanza) -> str | None:
        """Return the path on the mirror of a list's first package, unless the list is empty."""
        stanzas = self._iter_printed_stanzas(_APT_HELPER, "cat-file", target["Filename"])
        return next(stanzas, {}).get("Filename")

    def _find_refusal(self, url: str) -> str | None:
        """Return the status with which a mirror refuses a file, if it does.

        Told to expect one byte, apt hangs up after the headers.
        """
        with TemporaryDirectory(dir=self._state_directory) as folder, suppress(MirrorStalled):
            arguments = ("download-file", url, Path(folder, "file"), "Checksum-FileSize:1")
            process = self._run_apt(_APT_HELPER, *arguments, max_silence=self._max_silence)
            return parse_refusal(process)
        return None

    @property
    def _refusal_marker(self) -> Path:
        return self._state_directory / "refused"

    def _index_fingerprint(self) -> object:
        """Return the lists' times and sizes, the Contents indexes, and apt's policy and pins."""
        stamps = []
        for target in self._list_index_targets():
            file = Path(target["Filename"])
            status = file.stat()
            stamps.append((file.name, status.st_mtime_ns, status.st_size))
        return stamps, self._list_cached_contents(), self._check_output("apt-cache", "policy")

    def _read_records(self, also: Sequence[str]) -> list[DistroPackage]:
        """Build the records from the packages that apt would install, and the Contents indexes."""
        return debian_index.build_records(self._iter_stanzas(), self._iter_contents_lines(), also)

    def _read_all_packages(self) -> list[AvailablePackage]:
        return debian_index.build_available_packages(self._iter_stanzas())

    def _iter_stanzas(self) -> Iterator[Stanza]:
        """Yield the stanza of each package that apt would install on this machine."""
        return filter(
            self._is_for_this_machine, self._iter_printed_stanzas("apt-cache", "dumpavail")
        )

    def _iter_printed_stanzas(self, *command: str) -> Iterator[Stanza]:
        """Yield the stanzas of the packages that one of apt's programs prints, as it runs."""
        read_end, write_end = os.pipe()

        def print_to_pipe() -> None:
            with open(write_end, "w") as pipe:
                self._check_output(*command, stdout=pipe)

        with open(read_end, encoding="utf-8", errors="replace") as index:
            (printing,) = start_in_threads([print_to_pipe])
            yield from debian_index.read_package_stanzas(index)
        printing.result()

    def _is_for_this_machine(self, stanza: Stanza) -> bool:
        return stanza.get("Architecture") in (self._architecture, "all")

    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        """Download packages with `apt-get download`, which verifies them."""
        wanted = [f"{record.name}={record.version}" for record in records]
        arguments = ("download", "--", *wanted)
        process = self._run_apt("apt-get", *arguments, cwd=folder, max_silence=self._max_silence)
        if process.returncode:
            if parse_refusal(process):
                self._raise_if_source_refuses()
            raise error_from_process(process)
        by_name = {unquote(file.name).partition("_")[0]: file for file in folder.iterdir()}
        return [by_name[record.name] for record in records]

    def _raise_if_source_refuses(self) -> None:
        """Raise `SourceRefused` if a refusal was a whole source's, and not just one file's."""
        known = len(self._refusals)
        self._refusal_marker.touch()
        self._leave_out_refusing_sources()
        if len(self._refusals) > known:
            raise SourceRefused

    def _list_cached_contents(self) -> list[Path]:
        """Return the files that each hold the useful lines of one Contents index."""
        return glob_sorted(self._state_directory, "contents-*.txt")

    def _iter_contents_lines(self) -> Iterator[str]:
        for file in self._list_cached_contents():
            yield from file.read_text("utf-8").splitlines()

    def _update_contents(self) -> None:
        """Fetch the Contents indexes that are new, and delete those that no release names.

        apt itself would fetch those of every suite and of `all`, which are many times the size.
        """
        main = max(self._list_index_targets(), key=rank_as_main_list, default=None)
        if main and not find_contents(main, self._architecture):
            self._file_list_problem = f"{describe_source(main)} has no `Contents` index"
        wanted = {}
        for sha256, urls in self._list_remote_contents(self._architecture).items():
            name = f"contents-{debian_index.CONTENTS_FORMAT}-{sha256}.txt"
            wanted[self._state_directory / name] = (sha256, urls)
        cached = set(self._list_cached_contents())
        for file in cached - wanted.keys():
            file.unlink()
        for file in wanted.keys() - cached:
            try:
                with self._download_contents(*wanted[file]) as archive:
                    draft = archive.with_suffix(".txt")
                    draft.write_text("".join(debian_index.read_useful_lines(archive)), "utf-8")
                    draft.replace(file)
            except PackageManagerFailed as failure:
                self._file_list_problem = f"`Contents-{self._architecture}.gz` from {failure}"
                if isinstance(failure, MirrorStalled):  # Each of the others would take as long.
                    return

    @contextmanager
    def _download_contents(self, sha256: str, urls: Sequence[str]) -> Iterator[Path]:
        """Download a Contents index from the first address that works, into a temporary folder."""
        with TemporaryDirectory(dir=self._state_directory) as folder:
            for number, url in enumerate(urls):
                archive = Path(folder, f"{number}.gz")
                arguments = ("download-file", url, archive, f"SHA256:{sha256}")
                process = self._run_apt(_APT_HELPER, *arguments, max_silence=self._max_silence)
                if process.returncode == 0:
                    yield archive
                    return
        raise error_from_process(process)

    def _list_remote_contents(self, architecture: str) -> dict[str, list[str]]:
        """Return the addresses of each Contents index that a verified release names, by hash."""
        found = (find_contents(target, architecture) for target in self._list_index_targets())
        return dict(filter(None, found))

    def _list_index_targets(self) -> list[Stanza]:
        """Return apt's description of each package list that it has."""
        return list(parse_stanzas(self._check_output("apt-get", "indextargets")))

    @cached_property
    def _architecture(self) -> str:
        return self._check_output("apt-config", "dump", "--format", "%v", "APT::Architecture")

    @cached_property
    def _max_silence(self) -> int:
        """How many seconds a mirror may send nothing: a little over the machine's own timeout."""
        names = ("Acquire::http::Timeout", "Acquire::https::Timeout")
        values = self._check_output("apt-config", "dump", "--format", "%v%n", *names)
        timeouts = map(int, re.findall(r"\d+", values))
        return max(timeouts, default=_DEFAULT_TIMEOUT_SECONDS) + _RECONNECT_SECONDS

    def _check_output(self, *command: str, stdout: IO[str] | None = None) -> str:
        """Run one of apt's programs, and return its output or raise `PackageManagerFailed`."""
        process = self._run_apt(*command, stdout=stdout)
        if process.returncode:
            raise error_from_process(process)
        return process.stdout

    def _run_apt(
        self,
        program: str,
        *arguments: str | Path,
        cwd: Path | None = None,
        stdout: IO[str] | None = None,
        max_silence: int | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run one of apt's programs with our settings, and its state in our folder.

        Raise `MirrorStalled` if it receives nothing for `max_silence` seconds.
        """
        state = self._state_directory
        options = ["-c", str(state / "apt.conf")]
        options += ["-o", f"Dir::State::Lists={state}/lists", "-o", f"Dir::Cache={state}"]
        variables = {}
        if self._host.root != Path("/"):
            variables["APT_CONFIG"] = str(state / "root.conf")
        watch = StallWatch(state, max_silence, self._progress) if max_silence else None
        command = (program, *options, *arguments)
        return self._run(*command, cwd=cwd, stdout=stdout, watch=watch, **variables)
