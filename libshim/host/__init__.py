"""The machine and shell that libshim runs in, read once and passed to whatever needs them."""

import os
import platform
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from libshim.host.notebook import NotebookKernel, find_parent_kernel

_APP_NAME = "libshim"
_MACHINE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64", "i386": "x86", "i686": "x86"}


@dataclass(frozen=True)
class Host:
    system: str  # linux, windows, darwin
    machine: str
    variables: Mapping[str, str]  # Names are upper case on Windows.
    home: Path
    cwd: Path
    data_directory: Path
    user_config_directory: Path
    site_config_directory: Path
    uid: int | None  # None on Windows.
    root: Path = Path("/")  # Where /etc, /usr/local and /opt are looked for.
    login_path: tuple[Path, ...] = ()  # On Windows, the `PATH` that every new program gets.
    kernel: NotebookKernel | None = None  # The notebook's, if a cell started libshim.

    @classmethod
    def current(cls) -> "Host":
        machine = platform.machine().lower()
        home = Path(os.path.expanduser("~"))
        if not home.is_absolute():  # A container's account may have a number and nothing else.
            home = Path(os.path.abspath(os.sep))
        try:
            cwd = Path.cwd()
        except OSError:  # The shell sits in a deleted folder.
            cwd = home
        if sys.platform == "win32":
            system, uid = "windows", None
        else:
            system, uid = sys.platform, os.geteuid()
        return cls(
            system=system,
            machine=_MACHINE_ALIASES.get(machine, machine),
            variables=dict(os.environ),
            home=home,
            cwd=cwd,
            data_directory=_platform_directory(platformdirs.user_data_path, home / ".local/share"),
            user_config_directory=_platform_directory(
                platformdirs.user_config_path, home / ".config"
            ),
            site_config_directory=platformdirs.site_config_path(_APP_NAME, appauthor=False),
            uid=uid,
            login_path=tuple(
                Path(entry) for entry in _read_windows_login_path().split(";") if entry
            ),
            kernel=find_parent_kernel(os.environ),
        )

    @property
    def cache_directory(self) -> Path:
        if self.system == "windows":
            base = self.variables.get("LOCALAPPDATA") or "~/AppData/Local"
            return self.absolute_path(base) / _APP_NAME / "Cache"
        return self.absolute_path(self.variables.get("XDG_CACHE_HOME") or "~/.cache") / _APP_NAME

    @property
    def is_hook_disabled(self) -> bool:
        return self.variables.get("LIBSHIM_DISABLE", "0") not in ("", "0")

    def paths_in_variable(self, variable: str) -> list[Path]:
        """The folders that a variable such as `PATH` lists, without its empty entries."""
        entries = self.variables.get(variable, "").split(os.pathsep)
        return [self.absolute_path(entry.strip('"')) for entry in entries if entry]

    def absolute_path(self, path: str | Path) -> Path:
        """A path as the user typed it, with `~` expanded and links left alone."""
        parts = Path(path).parts
        if parts[:1] == ("~",):
            path = self.home.joinpath(*parts[1:])
        return Path(os.path.normpath(self.cwd / path))


def _platform_directory(usual: Callable[..., Path], without_home: Path) -> Path:
    """With no home, platformdirs raises or leaves the `~` in, depending on its release."""
    try:
        path = usual(_APP_NAME, appauthor=False)
    except RuntimeError:
        path = Path()
    return path if path.is_absolute() else without_home / _APP_NAME


def _read_windows_login_path() -> str:
    """`PATH` as Windows composes it for this account, before any shell has added to it."""
    if sys.platform != "win32":
        return ""
    import ctypes

    userenv, block = ctypes.WinDLL("userenv"), ctypes.c_void_p()
    token, this_process, query_and_duplicate = ctypes.c_void_p(), ctypes.c_void_p(-1), 0xA
    ctypes.WinDLL("advapi32").OpenProcessToken(
        this_process, query_and_duplicate, ctypes.byref(token)
    )
    userenv.CreateEnvironmentBlock(ctypes.byref(block), token, False)
    ctypes.WinDLL("kernel32").CloseHandle(token)
    address, path = block.value, ""
    while address and (entry := ctypes.wstring_at(address)):
        address += len(entry.encode("utf-16-le", "surrogatepass")) + 2
        if entry.upper().startswith("PATH="):
            path = entry.partition("=")[2]
    if block:
        userenv.DestroyEnvironmentBlock(block)
    return path
