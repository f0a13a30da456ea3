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
_CURRENT_PROCESS_HANDLE = -1
_TOKEN_QUERY_AND_DUPLICATE = 0xA


@dataclass(frozen=True)
class Host:
    """The system, account, variables and folders that libshim was started with."""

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
        """Read the host from this process."""
        machine = platform.machine().lower()
        home = _find_home()
        try:
            cwd = Path.cwd()
        except OSError:  # The shell sits in a deleted folder.
            cwd = home
        if sys.platform == "win32":
            system = "windows"
            uid = None
        else:
            system = sys.platform
            uid = os.geteuid()
        data_directory = _platform_directory(platformdirs.user_data_path, home / ".local/share")
        config_directory = _platform_directory(platformdirs.user_config_path, home / ".config")
        login_entries = _read_windows_login_path().split(";")
        return cls(
            system=system,
            machine=_MACHINE_ALIASES.get(machine, machine),
            variables=dict(os.environ),
            home=home,
            cwd=cwd,
            data_directory=data_directory,
            user_config_directory=config_directory,
            site_config_directory=platformdirs.site_config_path(_APP_NAME, appauthor=False),
            uid=uid,
            login_path=tuple(Path(entry) for entry in login_entries if entry),
            kernel=find_parent_kernel(os.environ),
        )

    @property
    def cache_directory(self) -> Path:
        """The folder for this account's libshim caches."""
        if self.system == "windows":
            base = self.variables.get("LOCALAPPDATA") or "~/AppData/Local"
            return self.absolute_path(base) / _APP_NAME / "Cache"
        return self.absolute_path(self.variables.get("XDG_CACHE_HOME") or "~/.cache") / _APP_NAME

    @property
    def is_hook_disabled(self) -> bool:
        """Whether `LIBSHIM_DISABLE` turns the import hook off."""
        return self.variables.get("LIBSHIM_DISABLE", "0") not in ("", "0")

    def paths_in_variable(self, variable: str) -> list[Path]:
        """Return the folders that a variable such as `PATH` lists, without its empty entries."""
        entries = self.variables.get(variable, "").split(os.pathsep)
        return [self.absolute_path(entry.strip('"')) for entry in entries if entry]

    def absolute_path(self, path: str | Path) -> Path:
        """Make a path that the user typed absolute, with `~` expanded and links left alone."""
        parts = Path(path).parts
        if parts[:1] == ("~",):
            path = self.home.joinpath(*parts[1:])
        return Path(os.path.normpath(self.cwd / path))


def _find_home() -> Path:
    """Return the account's home folder, or the root folder if it has none."""
    home = Path(os.path.expanduser("~"))
    if not home.is_absolute():  # A container's account may have a number and nothing else.
        return Path(os.path.abspath(os.sep))
    return home


def _platform_directory(find_directory: Callable[..., Path], fallback_parent: Path) -> Path:
    """Return the folder that a platformdirs function gives libshim, or one in `fallback_parent`.

    With no home, platformdirs raises or leaves the `~` in, depending on its release.
    """
    fallback = fallback_parent / _APP_NAME
    try:
        path = find_directory(_APP_NAME, appauthor=False)
    except RuntimeError:
        return fallback
    return path if path.is_absolute() else fallback


def _read_windows_login_path() -> str:
    """Return `PATH` as Windows composes it for this account, before any shell has added to it."""
    if sys.platform != "win32":
        return ""
    import ctypes

    userenv = ctypes.WinDLL("userenv")
    advapi32 = ctypes.WinDLL("advapi32")
    this_process = ctypes.c_void_p(_CURRENT_PROCESS_HANDLE)
    token = ctypes.c_void_p()
    block = ctypes.c_void_p()
    advapi32.OpenProcessToken(this_process, _TOKEN_QUERY_AND_DUPLICATE, ctypes.byref(token))
    userenv.CreateEnvironmentBlock(ctypes.byref(block), token, False)
    ctypes.WinDLL("kernel32").CloseHandle(token)

    # The block is a run of `NAME=VALUE` strings that each end in a NUL, and then an empty one.
    path = ""
    address = block.value
    while address:
        entry = ctypes.wstring_at(address)
        if not entry:
            break
        address += len(entry.encode("utf-16-le", "surrogatepass")) + 2
        if entry.upper().startswith("PATH="):
            path = entry.partition("=")[2]
    if block:
        userenv.DestroyEnvironmentBlock(block)
    return path
