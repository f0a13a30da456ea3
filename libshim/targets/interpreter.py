"""What a target's Python says of itself."""

import json
import os
import re
import subprocess
from pathlib import Path

from libshim.host import Host
from libshim.host.folders import glob_sorted, real_path
from libshim.host.text import read_text_or_empty
from libshim.model.errors import InputError, describe_os_error
from libshim.model.target import Interpreter
from libshim.model.versions import format_version, parse_version

OLDEST_PYTHON = (3, 6)
_QUERY_TIMEOUT_SECONDS = 60  # Seconds. A cold network file system can be that slow.

# Python 2 runs this too, so that it can be refused by name. The first line keeps a stray
# `json.py` in the current folder from being imported. On Windows `sys` may name a launcher, or the
# Microsoft Store's alias, which cannot be read.
_QUERY_SCRIPT = """\
import sys; sys.path[:] = filter(None, sys.path)
import json, site, sysconfig
program = getattr(sys, "_base_executable", sys.executable)
if sys.platform == "win32" and sys.version_info[0] > 2:
    import _winapi
    program = _winapi.GetModuleFileName(0)
print("\\nlibshim:" + json.dumps({
    "executable": sys.executable,
    "program": program,
    "prefix": sys.prefix,
    "version": list(sys.version_info[:3]),
    "path": sys.path,
    "site": sysconfig.get_path("purelib"),
    "sites": site.getsitepackages() if hasattr(site, "getsitepackages") else [],
    "user_site": site.USER_SITE if site.ENABLE_USER_SITE else None,
}))"""


def child_variables(host: Host) -> dict[str, str]:
    """For a child that must write no bytecode, and see the environment as it is without a shim."""
    return {**host.variables, "LIBSHIM_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def query_interpreter(executable: Path, host: Host) -> Interpreter:
    try:
        done = subprocess.run(
            [executable, "-c", _QUERY_SCRIPT],
            env=child_variables(host),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUERY_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise cannot_run_error(
            executable, f"it did not answer in {_QUERY_TIMEOUT_SECONDS} s"
        ) from None
    except OSError as error:
        raise cannot_run_error(executable, describe_os_error(error)) from None
    answer = re.search(rb"^libshim:(\{.*\})", done.stdout, re.MULTILINE)
    if not answer:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise cannot_run_error(
            executable, lines[-1] if lines else "it did not answer as Python does"
        )
    facts = json.loads(answer[1])
    version = tuple(facts["version"])
    if version < OLDEST_PYTHON:
        raise InputError(
            "unsupported-platform",
            f"`{executable}` is Python {format_version(version)}, which is too old",
            hint=f"give libshim an environment with Python {format_version(OLDEST_PYTHON)} or newer.",
        )
    return Interpreter(
        executable=Path(facts["executable"]),
        program=real_path(Path(facts["program"])),
        prefix=real_path(Path(facts["prefix"])),
        version=version,
        import_path=tuple(dict.fromkeys(real_path(Path(entry)) for entry in facts["path"])),
        site=_effective_site_packages(
            real_path(Path(facts["site"])), [real_path(Path(site)) for site in facts["sites"]]
        ),
        user_site=real_path(Path(facts["user_site"])) if facts["user_site"] else None,
    )


def _effective_site_packages(stated: Path, read: list[Path]) -> Path:
    """Before 3.10, Debian's and Ubuntu's Pythons state a folder that they never read."""
    return stated if stated in read or not read or os.name == "nt" else read[0]


def read_windows_layout(executable: Path) -> Interpreter:
    """The same facts from the files alone, for a Windows Python that is not to be run."""
    folder = real_path(executable.parent)
    prefix = folder.parent if folder.name.lower() == "scripts" else folder
    config = re.search(r"^version\w* *= *(.+)", read_text_or_empty(prefix / "pyvenv.cfg"), re.M)
    runtimes = [
        dll.stem.removeprefix("python3") for dll in glob_sorted(prefix, "python3[0-9]*.dll")
    ]
    version = parse_version(config[1] if config else f"3.{runtimes[0]}" if runtimes else "")
    site = next(iter(glob_sorted(prefix, "[Ll]ib/site-packages")), prefix / "Lib/site-packages")
    program = folder / executable.name
    return Interpreter(program, program, prefix, version, (site,), site, None, runs_here=False)


def find_python(prefix: Path) -> Path | None:
    names = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    return next((prefix / name for name in names if os.path.lexists(prefix / name)), None)


def cannot_run_error(executable: Path, cause: str) -> InputError:
    return InputError(
        "bad-target",
        f"cannot run `{executable}`",
        cause=cause,
        hint="repair or recreate that environment, or name another one.",
    )
