"""Puts the audit library, `audit.c`, into every process that a watched command starts."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from libshim.host import Host
from libshim.host.disk import atomic_write
from libshim.model.versions import parse_version

LOG_VARIABLE = "LIBSHIM_WATCH_LOG"

_LIBRARY_NAME = "libshim-audit"
# What the loader may put for `$PLATFORM` on x86, and the build that each needs. One fixed path
# would make every program of the other word size print an error.
_X86_PLATFORMS = {
    "x86_64": "x86_64",
    "haswell": "x86_64",
    "xeon_phi": "x86_64",
    "i686": "x86",
    "i586": "x86",
}
_OLDEST_AARCH64_GLIBC = (2, 35)  # Before it, auditing corrupts registers in calls through the PLT.
# Under auditing, glibc fixes the size of static TLS before it loads a program's libraries, and
# jemalloc then does not fit. Each thread's stack pays for this reserve, so it is kept small.
_TLS_RESERVE = "glibc.rtld.optional_static_tls=4096"
_PROBE_COMMAND = ("/bin/sh", "-c", ":")
_PROBE_VARIABLES = ("LD_PRELOAD", "LD_LIBRARY_PATH", "GLIBC_TUNABLES")
_PROBE_TIMEOUT = 20


def audit_variables(host: Host, variables: Mapping[str, str], log: Path) -> dict[str, str]:
    """Return the variables that make the loader write to `log`, or none if it cannot do so safely.

    `variables` are the command's own. `log` is an empty file, and is left empty.
    """
    if not _can_audit(host):
        return {}
    for library in _iter_audit_libraries(host):
        if _passes_probe(library, variables, log):
            return _build_audit_variables(library, variables, log)
    return {}


def _can_audit(host: Host) -> bool:
    """Say whether there is an audit library for this machine, and its glibc is safe to audit."""
    if host.system != "linux" or not _packaged_library(host.machine).is_file():
        return False
    return host.machine != "aarch64" or _glibc_version() >= _OLDEST_AARCH64_GLIBC


def _glibc_version() -> tuple[int, ...]:
    """Return the version of the glibc that this process runs on, or `()`."""
    text = None
    if sys.platform != "win32":
        with suppress(OSError, ValueError):
            text = os.confstr("CS_GNU_LIBC_VERSION")
    return parse_version((text or "").removeprefix("glibc "))


def _packaged_library(machine: str) -> Path:
    return Path(__file__).with_name(f"{_LIBRARY_NAME}-{machine}.elf")


def _iter_audit_libraries(host: Host) -> Iterator[Path]:
    """Yield the entries for `LD_AUDIT` that may work, the best first."""
    if _fits_in_variable(host.data_directory):
        with suppress(OSError):
            yield _install_audit_library(host)
    packaged = _packaged_library(host.machine)
    if _fits_in_variable(packaged):
        yield packaged


def _fits_in_variable(path: Path) -> bool:
    return ":" not in str(path) and "$" not in str(path)


def _install_audit_library(host: Host) -> Path:
    """Copy the library to a lasting folder, and return its entry for `LD_AUDIT`.

    A background job keeps the variable after libshim has ended or been upgraded, and each program
    that the job starts prints an error if the file is gone.
    """
    subfolder = host.machine
    builds = {host.machine: host.machine}
    if host.machine in _X86_PLATFORMS.values():
        subfolder = "$PLATFORM"
        builds = _X86_PLATFORMS

    contents = {}
    digest = hashlib.sha256()
    for platform, machine in builds.items():
        contents[platform] = _packaged_library(machine).read_bytes()
        digest.update(contents[platform])

    folder = host.data_directory / "audit" / digest.hexdigest()[:12]
    for platform, data in contents.items():
        _write_if_different(folder / platform / f"{_LIBRARY_NAME}.elf", data)
    return folder / subfolder / f"{_LIBRARY_NAME}.elf"


def _write_if_different(path: Path, data: bytes) -> None:
    """Write a file in one step, unless it holds these bytes already."""
    with suppress(OSError):
        if path.read_bytes() == data:
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(data)


def _build_audit_variables(
    library: Path, variables: Mapping[str, str], log: Path
) -> dict[str, str]:
    """Return the variables that turn auditing on.

    They add to the user's own settings, and replace those of a libshim that is watching this one.
    """
    libraries = []
    for entry in variables.get("LD_AUDIT", "").split(":"):
        if entry and not os.path.basename(entry).startswith(_LIBRARY_NAME):
            libraries.append(entry)
    libraries.append(str(library))

    tunables = [_TLS_RESERVE]  # The last value of a tunable counts, so the user's comes after.
    for entry in variables.get("GLIBC_TUNABLES", "").split(":"):
        if entry and entry != _TLS_RESERVE:
            tunables.append(entry)

    return {
        "LD_AUDIT": ":".join(libraries),
        "GLIBC_TUNABLES": ":".join(tunables),
        LOG_VARIABLE: str(log),
    }


def _passes_probe(library: Path, variables: Mapping[str, str], log: Path) -> bool:
    """Say whether a trivial process writes to the log, and otherwise behaves as it does alone."""
    plain = {name: variables[name] for name in _PROBE_VARIABLES if name in variables}
    audited = plain | _build_audit_variables(library, plain, log)
    try:
        is_unchanged = _run_probe(audited) == _run_probe(plain)
    except (OSError, subprocess.TimeoutExpired):
        is_unchanged = False
    has_logged = log.stat().st_size > 0
    log.write_bytes(b"")
    return is_unchanged and has_logged


def _run_probe(variables: Mapping[str, str]) -> tuple[int, bytes]:
    """Run a shell that does nothing, and return its exit status and all that it printed."""
    result = subprocess.run(
        _PROBE_COMMAND,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_PROBE_TIMEOUT,
        check=False,
    )
    return result.returncode, result.stdout
