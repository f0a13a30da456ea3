"""Show that a job is fair: it fails in the bare root, and passes once root has installed `apt`."""

import time

from tests.field.outcomes import Outcome, Verdict, last_line
from tests.field.workspace import Case
from tests.support.minimal_root import MinimalRoot

APT_SECONDS = 800


def prove(workspace, job, setting):
    """Return the outcome of proving `job` in a root of its own. libshim is not run."""
    with workspace.case_folder(job, setting) as folder:
        root = MinimalRoot(folder, setting.release)
        case = Case(workspace, job, setting, root.user)
        outcome = _prove_case(workspace, case, root)
        outcome.log = case.log
        if workspace.keep:
            outcome.entry_script = case.write_entry_script()
        return outcome


def _prove_case(workspace, case, root):
    before = case.run_job()
    if before.returncode == 0:
        return Outcome(Verdict.ALREADY_PASSES)

    started = time.monotonic()
    installed = _install_debian_packages(workspace, case, root)
    seconds = time.monotonic() - started
    if installed.returncode != 0:
        return Outcome(Verdict.NOT_PROVED, last_line(installed), seconds=seconds)

    after = case.run_job()
    if after.returncode != 0:
        return Outcome(Verdict.NOT_PROVED, last_line(after), seconds=seconds)
    return Outcome(Verdict.PROVED, last_line(before), seconds=seconds)


def _install_debian_packages(workspace, case, root):
    """Install the job's packages as root, and return apt's process.

    The package lists and the downloads are kept outside the root, for the worker's next case.
    """
    administrator = root.administrator
    shared = workspace.worker_folder("apt", root.release, administrator)
    apt = ["apt-get", "-qq", "--yes", "--no-install-recommends"]
    apt += ["-o", f"Dir::State::Lists={shared}/lists", "-o", f"Dir::Cache={shared}"]
    apt += ["-o", "Dpkg::Options::=--force-unsafe-io", "-o", "Dpkg::Use-Pty=false"]
    if not (shared / "lists").exists():
        (shared / "lists/partial").mkdir(parents=True)
        (shared / "archives/partial").mkdir(parents=True)
        case.run(administrator, *apt, "update", seconds=APT_SECONDS)

    no_daemons = root.path / "usr/sbin/policy-rc.d"
    no_daemons.write_text("#!/bin/sh\nexit 101\n")
    no_daemons.chmod(0o755)
    install = [*apt, "install", *case.job.debian_packages(root.release)]
    return case.run(administrator, *install, seconds=APT_SECONDS, DEBIAN_FRONTEND="noninteractive")
