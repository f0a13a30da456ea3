"""Windows programs under Wine: real CPython, TensorFlow and CUDA DLLs, and the stand-in driver.

On Windows itself they run as they are, and the stand-in driver has to be in System32 already.
"""

import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path, PureWindowsPath

import tomli

from tests.support.cache import FIXTURES, TENSORFLOW_BUILDS, cached, conda_create, uv
from tests.support.toys import compile_c

NATIVE = os.name == "nt"
CHECKOUT = FIXTURES.parent.parent
COMPILERS = {"x86_64": "x86_64-w64-mingw32-gcc", "x86": "i686-w64-mingw32-gcc"}
PYTHONS = {"3.7": "3.7.12", "3.8": "3.8.20", "3.11": "3.11"}
TEST_TOOLS = ("filelock", "hypothesis", "pytest", "pytest-timeout", "uv")
COMPILE_ALL = ("-m", "compileall", "-q", "Lib")
# Wine has its own Visual C++ runtimes, and a new Windows has none.
_RUNTIME_PATTERNS = ("concrt1*", "msvc[pr]1[0-9]0*", "vcomp1*", "vcruntime1*")
CUDA_WHEELS = (
    "nvidia-cublas-cu11==11.11.3.6",
    "nvidia-cuda-cupti-cu11==11.8.87",
    "nvidia-cuda-nvcc-cu11==11.8.89",
    "nvidia-cuda-nvrtc-cu11==11.8.89",
    "nvidia-cuda-runtime-cu11==11.8.89",
    "nvidia-cudnn-cu11==8.9.5.29",
    "nvidia-cufft-cu11==10.9.0.58",
    "nvidia-curand-cu11==10.3.0.86",
    "nvidia-cusolver-cu11==11.4.1.48",
    "nvidia-cusparse-cu11==11.7.5.86",
)


@cache
def prefix():
    """A Windows 10 with the stand-in driver. Wine uses only a prefix that the account owns."""
    sources = {
        "nvcuda.dll": (FIXTURES / "driver/cuda.c").read_text(),
        "bcryptprimitives.dll": (FIXTURES / "driver/bcryptprimitives.c").read_text(),
    }

    def build(directory):
        directory.mkdir()
        for command in (["wineboot", "-i"], ["winecfg", "-v", "win10"]):
            _run(["wine", *command], _variables(directory), directory, 600).check_returncode()
        # The registry is written when the server ends.
        _run(["wineserver", "-w"], _variables(directory), directory, 600)
        for pattern in _RUNTIME_PATTERNS:
            for runtime in list(directory.glob(f"drive_c/windows/system32/{pattern}.dll")):
                runtime.unlink()
        for name, source in sources.items():
            dll = directory / "drive_c/windows/system32" / name
            compile_c(dll, source, "-shared", "-ladvapi32", compiler=COMPILERS["x86_64"])

    return cached(f"wine{os.getuid()}", (sources, _RUNTIME_PATTERNS), build)


# Wine sets some variables itself whatever it is given, so this sets them once it has started.
_LAUNCHER = r"""
#include <windows.h>
int wmain(void) {
    for (wchar_t *entry = GetEnvironmentStringsW(), *next; *entry; entry = next) {
        next = entry + wcslen(entry) + 1;
        if (wcsncmp(entry, L"OVERRIDE_", 9)) continue;
        wchar_t *value = wcschr(entry, '=');
        *value++ = 0;
        SetEnvironmentVariableW(entry, NULL);
        SetEnvironmentVariableW(entry + 9, value);
    }
    STARTUPINFOW startup = {sizeof startup};
    PROCESS_INFORMATION child;
    DWORD status;
    wchar_t *command = wcsstr(GetCommandLineW(), L" -- ") + 4;
    if (!CreateProcessW(0, command, 0, 0, TRUE, 0, 0, 0, &startup, &child)) return 127;
    WaitForSingleObject(child.hProcess, INFINITE);
    GetExitCodeProcess(child.hProcess, &status);
    return status;
}
"""


def run_overriding(overrides, *command, variables=None, **options):
    """`run`, with other values for variables that Wine sets, such as `USERPROFILE`."""
    if NATIVE:
        return run(*command, variables=overrides | (variables or {}), **options)
    marked = {f"OVERRIDE_{name}": value for name, value in overrides.items()}
    launcher = compiled("launcher.exe", _LAUNCHER, "-municode")
    return run(launcher, "--", *command, variables=marked | (variables or {}), **options)


def compiled(name, source, *flags):
    """A 64-bit program or DLL, kept between runs."""

    def build(directory):
        directory.mkdir()
        compile_c(directory / name, source, *flags, compiler=COMPILERS["x86_64"])

    return cached("windows-toy", (name, source, flags), build) / name


def run(*command, path=(), variables=None, cwd=None, timeout=300, encoding="utf-8"):
    """Runs a Windows program with no input, and gives a `CompletedProcess` with `\\n` line ends.

    Every `Path` in `command`, `path` and `variables` is converted. The folders in `path` go before
    Windows' own on `PATH`. Wine itself sets `TEMP`, `USERPROFILE` and `LOCALAPPDATA`.
    """
    chosen = {name: _word(value) for name, value in (variables or {}).items()}
    if NATIVE:
        return _run_natively(list(map(_word, command)), path, chosen, cwd, timeout, encoding)
    plain = _variables(prefix())
    # A server that lingers saves the next run from booting. If one is up, this does nothing.
    _run(["wineserver", "-p30"], plain, prefix(), 60)
    if path:
        chosen["WINEPATH"] = ";".join(map(_word, path))
    words = ["wine", *map(_word, command)]
    return _run(words, plain | chosen, cwd or prefix() / "drive_c", timeout, encoding)


def windows_folder():
    return Path(os.environ["SYSTEMROOT"]) if NATIVE else prefix() / "drive_c/windows"


def windows_path(path):
    if NATIVE:
        return str(Path(path).absolute())
    path, drive_c = Path(path).absolute(), prefix() / "drive_c"
    if path.is_relative_to(drive_c):
        return str(PureWindowsPath("C:/", path.relative_to(drive_c)))
    return str(PureWindowsPath("Z:", path))


def linux_path(text):
    path = PureWindowsPath(text.removeprefix("\\\\?\\"))
    if NATIVE:
        return Path(path)
    root = {"C:": prefix() / "drive_c", "Z:": Path("/")}[path.drive.upper()]
    return root.joinpath(*path.parts[1:])


def conda_environment(name, python_version, *requirements, conda=()):
    """The prefix of a win-64 conda environment, with `requirements` as `pip install` takes them."""
    spec = f"python={PYTHONS.get(python_version, python_version)}"

    def build(directory):
        conda_create(directory, "--platform", "win-64", spec, *conda)
        site = directory / "Lib/site-packages"
        # On Linux, micromamba puts pure packages where Linux would look for them.
        for misplaced in directory.glob("lib/python*/site-packages"):
            shutil.copytree(misplaced, site, dirs_exist_ok=True, copy_function=_link)
            shutil.rmtree(directory / "lib")
        if requirements:
            install_wheels(site, python_version, *requirements)

    environment = cached(f"windows-{name}", (spec, *conda, requirements), build)
    # On Linux, micromamba damages this file as it writes the prefix into it.
    (environment / "DLLs/_tkinter.pyd").unlink(missing_ok=True)
    return environment


def python(version):
    """`python.exe` of a bare conda environment. `version` is exact, or a key of `PYTHONS`."""
    return conda_environment(f"python{version}", version) / "python.exe"


def tensorflow(build):
    """The prefix of a bare environment of one Windows build in fixtures/tensorflow.json."""
    facts = TENSORFLOW_BUILDS["windows"][build]
    version = facts["python"].rpartition(".")[0]
    return conda_environment("tf" + build.split("==")[1], version, *facts["install"])


def cuda_toolkit():
    """CUDA 11.8 with cuDNN 8 copied into it: `bin`, `extras/CUPTI/lib64` and `nvvm/libdevice`."""

    def build(directory):
        wheels = directory / "wheels"
        install_wheels(wheels, "3.11", "--no-deps", *CUDA_WHEELS)
        for pattern, folder in (
            ("cuda_cupti/*/*.dll", "extras/CUPTI/lib64"),
            ("cuda_nvcc/nvvm/libdevice/*.bc", "nvvm/libdevice"),
            ("*/bin/*.dll", "bin"),
            ("*/bin/*.exe", "bin"),
        ):
            (directory / folder).mkdir(parents=True, exist_ok=True)
            for file in list((wheels / "nvidia").glob(pattern)):
                file.rename(directory / folder / file.name)
        shutil.rmtree(wheels)

    return cached("windows-cuda11.8", CUDA_WHEELS, build)


def python_with_libshim(directory):
    """`python.exe` of a new environment with pytest, and the checkout as `Scripts/libshim.exe`."""
    if NATIVE:
        return Path(sys.executable)
    project = tomli.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = (*project["dependencies"], *TEST_TOOLS)
    source = with_bytecode(conda_environment("libshim", "3.11", *requirements), *COMPILE_ALL)
    executable = clone(source, directory) / "python.exe"
    with tempfile.TemporaryDirectory() as scratch:
        uv("build", "-q", "--wheel", "--python", sys.executable, "--out-dir", scratch, CHECKOUT)
        (wheel,) = Path(scratch).glob("*.whl")
        # Only an installer that runs on Windows writes the `.exe`.
        done = run(executable, "-m", "pip", "install", "--no-index", "--no-deps", wheel)
    assert done.returncode == 0, done.stdout + done.stderr
    return executable


def with_bytecode(source, *arguments):
    """A clone in which Python has run once with `arguments`, so that its imports are quick."""

    def build(directory):
        run(clone(source, directory) / "python.exe", *arguments, cwd=directory, timeout=900)

    return cached("windows-compiled", source.name, build)


def clone(source, directory):
    """A copy to add files to or delete them from. They are hard links: never write into one."""
    return Path(shutil.copytree(source, directory, symlinks=True, copy_function=_link))


def install_wheels(site, python_version, *requirements):
    platform = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", python_version]
    place = ["--python", sys.executable, "--target", site]
    uv("pip", "install", "-q", *platform, *place, *requirements)
    shutil.rmtree(site / "bin", ignore_errors=True)  # Its scripts are for Linux.


def _link(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def _word(value):
    return windows_path(value) if isinstance(value, Path) else str(value)


def _variables(directory):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(directory),
        "LC_ALL": "C.UTF-8",  # Wine reads file names in the locale's encoding.
        "WINEPREFIX": str(directory),
        "WINEDEBUG": "-all",
        # Wine would load its own C++ runtime even in place of a file that is there.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;msvcp140,vcomp140=n",
    }


def _run_natively(command, path, chosen, cwd, timeout, encoding):
    kept = ("SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "PATHEXT", "TEMP", "USERPROFILE", "OS")
    variables = {name: os.environ[name] for name in kept if name in os.environ}
    folders = (*path, windows_folder() / "System32", windows_folder())
    variables["PATH"] = ";".join(map(_word, folders))
    return subprocess.run(
        command,
        env=variables | chosen,
        cwd=cwd or windows_folder().anchor,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding=encoding,
        errors="replace",
        timeout=timeout,
        check=False,
    )


def _run(command, variables, cwd, timeout, encoding="utf-8"):
    with subprocess.Popen(
        # Debian's Wine has no preloader. A heap at a random address now and then covers a page
        # that it needs, and the process exits with 1: "failed to map the shared user data".
        ["setarch", "--addr-no-randomize", *command],
        env=variables,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,  # Under Wine, Python cannot start with a file as its output.
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output = _output(process, timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    texts = (data.decode(encoding, "replace").replace("\r\n", "\n") for data in output)
    return subprocess.CompletedProcess(command, process.returncode, *texts)


def _output(process, timeout):
    """Reads until the program ends. Wine's services inherit the pipes and keep them open longer."""
    deadline = time.monotonic() + timeout
    output = {process.stdout: bytearray(), process.stderr: bytearray()}
    with selectors.DefaultSelector() as pipes:
        for pipe in output:
            pipes.register(pipe, selectors.EVENT_READ)
        while True:
            ended = process.poll() is not None
            if not ended and time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(process.args, timeout, *map(bytes, output.values()))
            ready = pipes.select(0 if ended else 0.02)
            if ended and not ready:
                return output.values()
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    output[key.fileobj] += data
                else:
                    pipes.unregister(key.fileobj)
