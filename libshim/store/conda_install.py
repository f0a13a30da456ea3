"""Install conda packages that are on disk into a prefix, with py-rattler."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

import rattler
from rattler.exceptions import ExtractError, IoError

from libshim.host.child import describe_exit_status, run_child
from libshim.model.errors import LibshimError
from libshim.model.package import Package
from libshim.store.prefix_openssl import give_own_openssl

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
_OPENCL_VENDORS = "etc/OpenCL/vendors"
_ACTIVATION_SECONDS = 30
_SYSTEM_PATH = "/usr/bin:/bin"
# Sources each argument, and reports every variable in the form that `run_child` collects.
_ACTIVATION_SCRIPT = r"""
for libshim_script in "$@"; do . "$libshim_script"; done
echo
env | while IFS= read -r line; do printf '@libshim\t%s\n' "$line"; done
"""
# Reports them for cmd, whose own `set` would write in a code page.
_REPORT_VARIABLES = r"""
import os
for name, value in os.environ.items():
    print(f"\n@libshim\t{name}={value}")
"""
# These expose a whole folder, change whom Python trusts, or belong to the shell or to conda itself.
_IGNORED_VARIABLES = re.compile(r"PATH|LD_\w+|PYTHON\w+|SSL_CERT_\w+|HOME|(OLD)?PWD|_|\w*CONDA_\w+")


def install_conda_packages(
    archives: Mapping[Package, Path], folder: Path, final_folder: Path, scratch: Path
) -> dict[str, str]:
    """Install verified archives into `folder`, to work once it is renamed to `final_folder`.

    Return the variables that the packages set to point into the prefix. No link script is run.
    Each archive's name must end in `.conda` or `.tar.bz2`. Raise `OSError` if the disk fails.
    The caller removes `scratch`, and `folder` after a failure.
    """
    for package, archive in archives.items():
        _check_paths(package, archive, final_folder)
    _run_rattler(archives.values(), folder, final_folder, scratch)
    give_own_openssl(folder)
    _link_system_drivers(folder)
    return _read_activation_variables(folder, final_folder, scratch)


def _check_paths(package: Package, archive: Path, final_folder: Path) -> None:
    """Raise unless a package's files stay in the prefix, and have room for its path.

    A binary cannot grow, so the path must fit where the folder that it was built in stood.
    """
    try:
        listed = rattler.PathsJson.from_package_archive(archive).paths
    except (ExtractError, IoError, OSError) as error:
        raise _damaged_error(f"`{package}`", _last_cause(str(error))) from None
    length = len(os.fsencode(final_folder))
    for item in listed:
        path = PurePath(item.relative_path)
        if path.anchor or ".." in path.parts:
            raise _damaged_error(f"`{package}`", f"`{path}` would lie outside its folder")
        compiled_in = item.prefix_placeholder
        if not compiled_in or not compiled_in.file_mode.binary:
            continue
        room = len(compiled_in.placeholder)
        if length > room:
            raise LibshimError(
                "download-failed",
                f"the store's path is too long for `{package}`",
                cause=f"its folder would have {length} characters, and there is room for {room}",
                hint="set `store` in libshim's configuration to a shorter path.",
            )


def _run_rattler(archives: Iterable[Path], folder: Path, final_folder: Path, scratch: Path) -> None:
    """Unpack the archives under `scratch`, and link their files into `folder`, in a child."""
    request = {
        "import_path": sys.path,
        "archives": [str(archive) for archive in archives],
        "folder": str(folder),
        "final_folder": str(final_folder),
        "cache": str(scratch / "packages"),
    }
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("rattler_child.py"))]
    encoded = json.dumps(request).encode()
    done = subprocess.run(command, input=encoded, capture_output=True, check=False)
    if done.returncode == 0:
        return
    if done.stdout:
        raise _convert_error(done.stdout.decode(errors="replace"), folder)
    raise LibshimError(
        "download-failed",
        f"the process that unpacks conda packages {describe_exit_status(done.returncode)}",
        cause=done.stderr.decode(errors="replace").strip().rpartition("\n")[2],
        hint="nothing was changed. If this machine limits memory, try on one that allows more.",
    )


def _link_system_drivers(folder: Path) -> None:
    """Lead a prefix's OpenCL loader to the machine's drivers, as `ocl-icd-system` would."""
    vendors = folder / _OPENCL_VENDORS
    link = vendors / "ocl-icd-system"
    is_own_folder = vendors.is_dir() and vendors.resolve().is_relative_to(folder.resolve())
    if is_own_folder and not os.path.lexists(link):
        link.symlink_to(f"/{_OPENCL_VENDORS}")


def _convert_error(text: str, folder: Path) -> OSError | LibshimError:
    """Return the disk's error if py-rattler's text names one, and else blame the package."""
    match = re.search(r"\(os error (\d+)\)", text)
    if match and int(match[1]) in _DISK_ERRORS:
        number = int(match[1])
        return OSError(number, os.strerror(number), str(folder))
    filename = re.search(r"\S+(\.conda|\.tar\.bz2)", text)
    subject = f"`{filename[0]}`" if filename else "a conda package"
    return _damaged_error(subject, _last_cause(text))


def _last_cause(text: str) -> str:
    return text.rpartition("Caused by: ")[2]


def _damaged_error(subject: str, cause: str) -> LibshimError:
    return LibshimError(
        "broken-file",
        f"cannot install {subject}",
        cause=cause,
        hint="the package itself is damaged: tell whoever keeps the channel, or use another.",
    )


def _read_activation_variables(folder: Path, final_folder: Path, scratch: Path) -> dict[str, str]:
    """Run the activation scripts in a child, and return the variables that name the prefix."""
    activate = _activate_in_cmd if os.name == "nt" else _activate_in_shell
    variables = {}
    for assignment in activate(folder, scratch):
        name, _, value = assignment.partition("=")
        value = value.replace(str(folder), str(final_folder))
        is_wanted = name.isidentifier() and not _IGNORED_VARIABLES.fullmatch(name)
        if is_wanted and str(final_folder) in value:
            variables[name] = value
    return variables


def _activate_in_shell(folder: Path, scratch: Path) -> list[str]:
    """Return `NAME=VALUE` for each variable that a shell has after the `.sh` scripts."""
    scripts = sorted(folder.glob("etc/conda/activate.d/*.sh"))
    if not scripts:
        return []
    shell = shutil.which("bash", path=_SYSTEM_PATH) or "/bin/sh"
    given = {"CONDA_PREFIX": str(folder), "HOME": str(scratch), "PATH": _SYSTEM_PATH}
    command = [shell, "-c", _ACTIVATION_SCRIPT, "activate", *map(str, scripts)]
    result = run_child(command, given, scratch, _ACTIVATION_SECONDS)
    return ["\t".join(report) for report in result.reports]


def _activate_in_cmd(folder: Path, scratch: Path) -> list[str]:
    """Return `NAME=VALUE` for each variable that cmd has after the `.bat` scripts."""
    scripts = sorted(folder.glob("etc/conda/activate.d/*.bat"))
    if not scripts:
        return []
    # The paths come from variables, since cmd reads a batch file in a code page too.
    lines = [f'@call "%CONDA_PREFIX%\\{script.relative_to(folder)}"' for script in scripts]
    lines.append('@"%PYTHON%" -I -X utf8 report.py')
    windows = os.environ.get("SYSTEMROOT", "C:\\Windows")
    system = Path(windows, "System32")
    given = {"CONDA_PREFIX": str(folder), "SYSTEMROOT": windows, "PATH": str(system)}
    given["PYTHON"] = sys.executable
    (scratch / "activate.bat").write_text("\n".join(lines), errors="replace")
    (scratch / "report.py").write_text(_REPORT_VARIABLES)
    command = [str(system / "cmd.exe"), "/d", "/c", "activate.bat"]
    result = run_child(command, given, scratch, _ACTIVATION_SECONDS)
    return ["\t".join(report) for report in result.reports]
