"""What the cases of one run share, and what each has to itself."""

import os
import shlex
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.field.display import x_server
from tests.field.settings import job_environment
from tests.support import cache, wine
from tests.support.minimal_root import MinimalRoot

JOB_SECONDS = 180
FIX_SECONDS = 600


class Workspace:
    """A scratch folder with one minimal root for each release, and an X server.

    Each is made when a case first asks for it. With `keep`, the files stay afterwards.
    """

    def __init__(self, keep=False):
        self.keep = keep
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self._roots = {}
        self._display = None
        (cache.CACHE / "scratch").mkdir(parents=True, exist_ok=True)
        self.folder = self._cleanup.enter_context(self._folder_in(cache.CACHE / "scratch", "field"))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._cleanup.close()

    def root(self, release):
        """Return the shared root of `release`. Nothing may be installed in it."""
        with self._lock:
            if release not in self._roots:
                (self.folder / release).mkdir()
                self._roots[release] = MinimalRoot(self.folder / release, release)
            return self._roots[release]

    def display(self):
        """Return the `DISPLAY` of the X server."""
        with self._lock:
            if self._display is None:
                self._display = self._cleanup.enter_context(x_server())
            return self._display

    def environment(self, job, setting):
        """Return the cached environment of `job`, or raise `InstallError`."""
        return job_environment(job, setting, self.root(setting.build_release))

    def worker_folder(self, purpose, release, owner):
        """Return a folder that the calling thread's cases on `release` share."""
        folder = self.folder / f"{purpose}-{release}-{threading.get_native_id()}"
        folder.mkdir(exist_ok=True)
        os.chown(folder, owner.uid, owner.gid)
        return folder

    def case_folder(self, job, setting):
        """Return a context manager that yields an empty folder for one case."""
        if setting.is_windows:  # Its path is then about as long as a real profile's.
            return self._folder_in(wine.prefix() / "drive_c/users", job.name)
        return self._folder_in(self.folder, f"{job.name}-{setting.name}")

    @contextmanager
    def _folder_in(self, parent, name):
        folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))
        folder.chmod(0o755)
        try:
            yield folder
        finally:
            if not self.keep:
                shutil.rmtree(folder, ignore_errors=True)


class Case:
    """One job in one setting: a user, its clone of the environment, and a log of its commands."""

    def __init__(self, workspace, job, setting, user):
        self.job = job
        self.user = user
        self.log = ""
        # Only the first run then has to compile what the job imports.
        del user.variables["PYTHONDONTWRITEBYTECODE"]
        self.environment = self.install_environment(workspace, setting)
        program, *options = job.program or ["python", "-c"]
        self.job_command = [self.environment / "bin" / program, *options, job.job]
        self.job_variables = {}
        if job.display:
            self.job_variables["DISPLAY"] = workspace.display()

    def install_environment(self, workspace, setting):
        """Give the user a clone of the job's cached environment, and return that."""
        original = workspace.environment(self.job, setting)
        environment = self.user.clone(original, "env")
        _relocate_scripts(original, environment)
        return environment

    def run(self, account, *command, seconds, **variables):
        """Run `command` for at most `seconds`, log it, and return the finished process."""
        started = time.monotonic()
        done = account.run("timeout", "--kill-after=5", seconds, *command, **variables)
        self.log += format_log_entry(command, done, started)
        return done

    def run_job(self, **variables):
        """Run the job as the user, without libshim's command."""
        variables |= self.job_variables
        return self.run(self.user, *self.job_command, seconds=JOB_SECONDS, **variables)

    def write_entry_script(self, **variables):
        """Write and return a script that runs its arguments, or a shell, inside as the user.

        The job is saved as `job.py` in the user's home, where the command starts.
        """
        (self.user.home / "job.py").write_text(self.job.job)
        enter = shlex.join(self.user.command_line(**variables))
        script = self.user.home.parent / "enter"
        script.write_text(
            "#!/bin/sh\n"
            "[ $# -gt 0 ] || set -- bash\n"
            f"cd {shlex.quote(str(self.user.home))}\n"
            f'exec {enter} ${{DISPLAY:+"DISPLAY=$DISPLAY"}} "$@"\n'
        )
        script.chmod(0o755)
        return script


def format_log_entry(command, done, started):
    """Return a command that has just ended, with its output, its exit status and its time."""
    elapsed = time.monotonic() - started
    entry = f"$ {shlex.join(map(str, command))}\n{done.stdout}{done.stderr}"
    return f"{entry}[exit {done.returncode} after {elapsed:.1f} s]\n\n"


def _relocate_scripts(original, clone):
    """Make a cloned environment's commands start its own Python, and not the original's."""
    old_line = b"#!" + bytes(original)
    for script in (clone / "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        with script.open("rb") as file:
            if file.read(len(old_line)) != old_line:
                continue
            rest = file.read()
        script.unlink()  # It is a hard link into the cache.
        script.write_bytes(b"#!" + bytes(clone) + rest)
        script.chmod(0o755)
