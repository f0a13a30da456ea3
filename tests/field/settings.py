"""The settings that a job runs in, and its environment in each."""

import shutil
from dataclasses import dataclass

from uv import find_uv_bin

from tests.support import cache
from tests.support.accounts import clone

CONDA_PYTHON = "3.11"


@dataclass(frozen=True)
class Setting:
    """A release of Debian or `windows`, and a kind of environment: `venv` or `conda`."""

    release: str
    manager: str

    @property
    def name(self):
        return f"{self.release}-{self.manager}"

    @property
    def is_windows(self):
        return self.release == "windows"

    @property
    def build_release(self):
        """Return the release to install on. One conda environment serves both releases."""
        if self.manager == "conda":
            return "bookworm"
        return self.release


SETTINGS = {
    "bookworm-venv": Setting("bookworm", "venv"),
    "bookworm-conda": Setting("bookworm", "conda"),
    "trixie-venv": Setting("trixie", "venv"),
    "trixie-conda": Setting("trixie", "conda"),
    "windows-venv": Setting("windows", "venv"),
    "windows-conda": Setting("windows", "conda"),
}


class InstallError(Exception):
    """A job's requirements cannot be installed in a setting. The message is uv's output."""


def job_environment(job, setting, root):
    """Return the cached environment of `job`, building it if need be. Clone it before use.

    uv runs inside `root`, where it finds Debian's Python and no compiler.
    """

    def build(directory):
        clone(_empty_environment(setting, root), directory)
        install = ["pip", "install", "--python", directory / "bin/python", *job.install]
        done = root.administrator.run(_uv(), *install, UV_CACHE_DIR=cache.CACHE / "uv")
        if done.returncode != 0:
            shutil.rmtree(directory)
            raise InstallError(done.stderr)

    name = f"field-{root.release}-{setting.manager}"
    return cache.cached(name, job.install, build)


def _empty_environment(setting, root):
    if setting.manager == "conda":
        return cache.conda_python(CONDA_PYTHON)
    return root.venv("pip")


def _uv():
    """Return a copy of uv in the test cache, which is all that the root sees of the host."""

    def build(directory):
        directory.mkdir()
        shutil.copy(find_uv_bin(), directory / "uv")

    return cache.cached("field-uv", (), build) / "uv"
