"""A case under Wine: Windows' own Python, wheels and libshim, with nothing activated."""

import subprocess
import threading
import time

from tests.field.settings import CONDA_PYTHON, InstallError
from tests.field.workspace import FIX_SECONDS, JOB_SECONDS, format_log_entry
from tests.support import cache, wine
from tests.support.windows_world import WindowsWorld

# Conda's Python has these beside it, and the one from python.org has not.
_CONDA_ONLY_RUNTIMES = ("concrt*", "msvcp*", "vcamp*", "vccorlib*", "vcomp*")
_INSTALLING = threading.Lock()


class WindowsCase:
    """One job in one Windows setting: a profile, an environment, and a log of its commands."""

    def __init__(self, job, setting, folder, tool):
        self.job = job
        self.log = ""
        self.pc = WindowsWorld(folder, tool)
        python = wine.with_bytecode(wine.python(CONDA_PYTHON).parent, *wine.COMPILE_ALL)
        if setting.manager == "conda":
            self.pc.conda(source=python)
        else:
            self.pc.venv(base=_clone_without_cxx_runtime(python, folder / "base"))
        subprocess.run(["cp", "-al", f"{cached_wheels(job.install)}/.", self.pc.site], check=True)
        (self.pc.home / "job.py").write_text(job.job)
        self.environment = self.pc.env
        self.job_command = [self.pc.python, "job.py"]
        self.job_variables = {}

    def run_job(self):
        """Run the job, without libshim's command."""
        return self._run(self.pc.run, self.job_command, JOB_SECONDS)

    def run_libshim(self, *arguments):
        """Run libshim, and return the finished process."""
        return self._run(self.pc.cli, arguments, FIX_SECONDS)

    def _run(self, run, command, seconds):
        started = time.monotonic()
        try:
            done = run(*command, timeout=seconds)
        except subprocess.TimeoutExpired:
            done = subprocess.CompletedProcess(command, 124, "", "timed out\n")
        self.log += format_log_entry(command, done, started)
        return done


def windows_libshim(folder):
    """Return a Windows Python that has this checkout, which is installed in `folder` once."""
    directory = folder / "windows-libshim"
    with _INSTALLING:
        if not directory.exists():
            wine.python_with_libshim(directory)
    return directory / "python.exe"


def cached_wheels(requirements):
    """Return a cached folder with these packages for Windows, or raise `InstallError`."""

    def build(directory):
        try:
            wine.install_wheels(directory, CONDA_PYTHON, *requirements)
        except AssertionError as error:
            raise InstallError(str(error)) from None

    return cache.cached("field-windows", requirements, build)


def _clone_without_cxx_runtime(python, folder):
    """Return a copy of a conda Python without the Visual C++ DLLs that python.org's lacks."""
    base = wine.clone(python, folder)
    for pattern in _CONDA_ONLY_RUNTIMES:
        for file in list(base.rglob(f"{pattern}.dll")):
            file.unlink()
    return base
