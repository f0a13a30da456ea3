"""Debian, Ubuntu and their kin."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO
from urllib.parse import unquote

from libshim.host.folders import glob_sorted
from libshim.net.distributions import debian_index
from libshim.net.distributions.catalogue import DistroPackage
from libshim.net.distributions.debian_index import Stanza, parse_stanzas
from libshim.net.distributions.manager import PackageManager, PackageManagerFailed

_APT_HELPER = "/usr/lib/apt/apt-helper"
# Read after the machine's own settings: no hooks, and no index but that of the packages.
_APT_CONFIG = """
#clear APT::Update;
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
# Ubuntu's lists of the files in its updates are several times its main one, and add few sonames.
_MAX_UPDATES_CONTENTS_BYTES = 20 * 10**6


class Apt(PackageManager):
    kind = "deb"
    program = "apt-get"

    def list_installed_packages(self) -> set[str]:
        status = self._host.root / "var/lib/dpkg/status"
        text = status.read_text("utf-8", "replace") if status.is_file() else ""
        return {
            s["Package"] for s in parse_stanzas(text) if s.get("Status", "").endswith(" installed")
        }

    def _has_sources(self) -> bool:
        patterns = ("sources.list", "sources.list.d/*.list", "sources.list.d/*.sources")
        return any(glob_sorted(self._host.root / "etc/apt", pattern) for pattern in patterns)

    def _update_index(self) -> list[str]:
        (self._state_directory / "lists/partial").mkdir(parents=True, exist_ok=True)
        (self._state_directory / "apt.conf").write_text(_APT_CONFIG)
        (self._state_directory / "root.conf").write_text(f'Dir "{self._host.root}";\n', "utf-8")
        done = self._run_apt("apt-get", "update")
        problems = _parse_errors(done)
        # apt carries on with the lists that it had, though they may have expired since.
        for target in self._list_index_targets() if problems else ():
            marks = (target["Base-URI"], f"{target['Repo-URI'].rstrip('/')} {target['Release']} ")
            if any(mark in problem for mark in marks for problem in problems):
                Path(target["Filename"]).unlink(missing_ok=True)
        self._update_contents()
        return problems

    def _index_fingerprint(self) -> object:
        lists = [Path(target["Filename"]) for target in self._list_index_targets()]
        stamps = [(file.name, file.stat().st_mtime_ns, file.stat().st_size) for file in lists]
        return (
            stamps,
            self._list_cached_contents(),
            self._check_output("apt-cache", "policy"),
        )  # With the pins.

    def _read_records(self) -> list[DistroPackage]:
        files = (
            line
            for file in self._list_cached_contents()
            for line in file.read_text("utf-8").splitlines()
        )
        with TemporaryFile(
            "w+", encoding="utf-8", errors="replace", dir=self._state_directory
        ) as index:
            self._check_output("apt-cache", "dumpavail", into=index)
            index.seek(0)
            available = debian_index.read_package_stanzas(index)
            ours = (s for s in available if s.get("Architecture") in (self._architecture, "all"))
            return debian_index.build_records(ours, files)

    def _download(self, records: Sequence[DistroPackage], folder: Path) -> list[Path]:
        wanted = [f"{record.name}={record.version}" for record in records]
        self._check_output("apt-get", "download", "--", *wanted, cwd=folder)
        by_name = {unquote(file.name).partition("_")[0]: file for file in folder.iterdir()}
        return [by_name[record.name] for record in records]

    def _list_cached_contents(self) -> list[Path]:
        """The lines about libraries in each Contents index."""
        return glob_sorted(self._state_directory, "contents-*.txt")

    def _update_contents(self) -> None:
        """apt would fetch those of every suite and of `all`, which are many times the size."""
        wanted = {
            self._state_directory / f"contents-{h}.txt": (h, urls)
            for h, urls in self._list_remote_contents()
        }
        for file in set(self._list_cached_contents()) - wanted.keys():
            file.unlink()
        for file in wanted.keys() - set(self._list_cached_contents()):
            try:
                self._fetch_contents(file, *wanted[file])
            except PackageManagerFailed as failure:
                self._file_list_problem = f"`Contents-{self._architecture}.gz` from {failure}"

    def _fetch_contents(self, file: Path, sha256: str, urls: Sequence[str]) -> None:
        with TemporaryDirectory(dir=self._state_directory) as folder:
            for number, url in enumerate(urls):
                packed, draft = Path(folder, f"{number}.gz"), Path(folder, "draft")
                done = self._run_apt(_APT_HELPER, "download-file", url, packed, f"SHA256:{sha256}")
                if not done.returncode:
                    draft.write_text("".join(debian_index.read_library_lines(packed)), "utf-8")
                    draft.replace(file)
                    return
        raise _error_from_process(done)

    def _list_remote_contents(self) -> Iterator[tuple[str, list[str]]]:
        """The hash and addresses of each one that a verified release names."""
        for target in self._list_index_targets():
            prefix = target["Filename"].rpartition(target["MetaKey"].replace("/", "_"))[0]
            releases = filter(Path.exists, (Path(prefix + "InRelease"), Path(prefix + "Release")))
            text = "".join(release.read_text("utf-8", "replace") for release in releases)
            component, name = (
                re.escape(target.get("Component", "")),
                f"Contents-{self._architecture}.gz",
            )
            line = rf"(?m)^ (\w{{64}}) +(\d+) ({component}/)?{name}$"
            for sha256, size, folder in re.findall(line, text)[:1]:
                # By its plain name, a cache may serve an older one.
                names = [f"by-hash/SHA256/{sha256}", name] if "By-Hash: yes" in text else [name]
                if "-" not in target["Release"] or int(size) < _MAX_UPDATES_CONTENTS_BYTES:
                    yield sha256, [target["Base-URI"] + folder + name for name in names]

    def _list_index_targets(self) -> list[Stanza]:
        """The package lists that apt holds."""
        return list(parse_stanzas(self._check_output("apt-get", "indextargets")))

    @cached_property
    def _architecture(self) -> str:
        return self._check_output("apt-config", "dump", "--format", "%v", "APT::Architecture")

    def _check_output(
        self, *command: str, cwd: Path | None = None, into: IO[str] | None = None
    ) -> str:
        if (done := self._run_apt(*command, cwd=cwd, into=into)).returncode:
            raise _error_from_process(done)
        return done.stdout

    def _run_apt(
        self,
        program: str,
        *arguments: str | Path,
        cwd: Path | None = None,
        into: IO[str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        state = self._state_directory
        options = ["-o", f"Dir::State::Lists={state}/lists", "-o", f"Dir::Cache={state}"]
        is_moved = self._host.root != Path("/")
        root = {"APT_CONFIG": str(state / "root.conf")} if is_moved else {}
        return self._run(
            program, "-c", state / "apt.conf", *options, *arguments, cwd=cwd, into=into, **root
        )


def _parse_errors(done: subprocess.CompletedProcess[str]) -> list[str]:
    """A source that cannot be reached is only an `Err` among the progress, with status 0."""
    found = re.findall(r"(?m)^Err:\d+ (.*\n.*)", done.stdout or "")
    found = [re.sub(r"\s*\n\s*", ": ", lines) for lines in dict.fromkeys(found)]
    errors = re.findall(r"(?m)^E: (?!Failed to fetch|Some index|Download Failed)(.*)", done.stderr)
    return [_redact_list_names(" ".join(line.split())) for line in found + errors]


def _redact_list_names(text: str) -> str:
    """Remove the names of apt's list files, which spell out the whole path of their source."""
    return re.sub(r"(/lists/(?:partial/)?)[^\s/]*_\S+", r"\1...", text)


def _error_from_process(done: subprocess.CompletedProcess[str]) -> PackageManagerFailed:
    silent = f"`{done.args[0]}` ended with status {done.returncode}"
    everything = _redact_list_names(done.stderr.strip())
    return PackageManagerFailed(next(iter(_parse_errors(done)), everything or silent))
