"""Run real packages' jobs in the minimal root or Wine, and count how many `libshim fix` cures.

Run it as root. Each case prints a line as it ends: what plain `fix` did, whether `fix -- JOB` then
cured the job, the seconds spent in libshim and the megabytes that it downloaded. Exits 1 if a case
is a silent failure or, with --prove, is not proved.
"""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

from tests.field.jobs import KINDS, WINDOWS_BATCH, batch_names, load_batch
from tests.field.outcomes import Outcome, Verdict
from tests.field.proof import prove
from tests.field.repair import repair
from tests.field.settings import SETTINGS, InstallError
from tests.field.workspace import Workspace
from tests.support import cache
from tests.support.accounts import installed_libshim

DETAIL_WIDTH = 150
UNCURED = (Verdict.REFUSED, Verdict.SILENT)
COUNTED_APART = [
    Verdict.ALREADY_PASSES.value,
    Verdict.NOT_INSTALLABLE.value,
    Verdict.NOT_IN_CHANNEL.value,
]
REPAIR_COLUMNS = [
    "broken",
    "cured",
    "refused",
    "silent failure",
    "refused, then cured by `-- JOB`",
    "silent failure, then cured by `-- JOB`",
    "cured either way",
]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/field", description=__doc__)
    add = parser.add_argument
    add("--batch", action="append", choices=batch_names(), help="default: listed, or windows")
    add("--job", action="append", metavar="NAME", help="only this job of those batches")
    add("--setting", action="append", choices=SETTINGS, help="default: all, or the venvs to prove")
    add("--kind", choices=KINDS, help="only jobs of this kind")
    add("--workers", type=int, default=2, help="how many cases run at once")
    add("--logs", type=Path, metavar="DIR", help="save each case's commands and output here")
    add("--libshim", type=Path, metavar="PATH", help="a `libshim` command in the test cache")
    add("--keep", action="store_true", help="leave each case in place, and say how to enter it")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prove", action="store_true", help="let root install `apt`; no libshim")
    mode.add_argument("--build", action="store_true", help="only build the environments")
    arguments = parser.parse_args()

    if os.geteuid() != 0:
        parser.error("only root can enter the minimal root")
    if arguments.libshim:
        arguments.libshim = arguments.libshim.resolve()
        if not (arguments.libshim.is_file() and arguments.libshim.is_relative_to(cache.CACHE)):
            parser.error(f"--libshim must be a file in {cache.CACHE}: the root sees no other")
    on_windows = {SETTINGS[name].is_windows for name in arguments.setting or ()}
    on_windows |= {batch == WINDOWS_BATCH for batch in arguments.batch or ()}
    arguments.is_windows = any(on_windows)
    if len(on_windows) > 1:
        parser.error("the batch `windows` and the Windows settings go only with each other")
    if arguments.is_windows and (arguments.prove or arguments.build or arguments.libshim):
        parser.error("--prove, --build and --libshim are for the Linux settings")
    arguments.jobs = select_jobs(arguments)
    if (arguments.prove or arguments.build) and any(job.conda for job in arguments.jobs):
        parser.error("--prove and --build are not for the batch `conda`")
    unknown = set(arguments.job or ()) - {job.name for job in arguments.jobs}
    if unknown:
        parser.error(f"the chosen batches and kind have no job {', '.join(sorted(unknown))}")
    return arguments


def select_jobs(arguments):
    """Return the jobs that the options ask for."""
    jobs = []
    default = WINDOWS_BATCH if arguments.is_windows else "listed"
    for batch in arguments.batch or [default]:
        for job in load_batch(batch):
            if arguments.job and job.name not in arguments.job:
                continue
            if arguments.kind in (None, job.kind):
                jobs.append(job)
    return jobs


def select_settings(arguments):
    """Return the settings that the options ask for."""
    if arguments.setting:
        return [SETTINGS[name] for name in arguments.setting]
    if arguments.prove:
        return [SETTINGS["bookworm-venv"], SETTINGS["trixie-venv"]]
    return [each for each in SETTINGS.values() if each.is_windows == arguments.is_windows]


def select_mode(arguments):
    """Return the function that runs one case, and the columns that count its outcomes."""
    if arguments.prove:
        return prove, [Verdict.PROVED.value, Verdict.NOT_PROVED.value]
    if arguments.build:
        return build, [Verdict.BUILT.value]
    if arguments.is_windows:
        return partial(repair, libshim=None), REPAIR_COLUMNS
    return partial(repair, libshim=arguments.libshim or installed_libshim()), REPAIR_COLUMNS


def build(workspace, job, setting):
    """Build the environment of one case, and run nothing in it."""
    workspace.environment(job, setting)
    return Outcome(Verdict.BUILT)


def run_case(action, workspace, job, setting):
    """Return the outcome of `action`, or that the job cannot be installed in this setting."""
    try:
        return action(workspace, job, setting)
    except InstallError as error:
        return Outcome(Verdict.NOT_INSTALLABLE, " ".join(str(error).split()), log=str(error))


def report_case(job, setting, outcome, logs):
    """Print one case's line, and save its log if `logs` is a folder."""
    verdict = outcome.verdict.value
    if outcome.cured_by_command:
        verdict += "; `-- JOB` cured"
    line = f"{job.name:22} {setting.name:14} {verdict:30}"
    line += f" {outcome.seconds:4.0f} s {outcome.megabytes:6.1f} MB"
    print(f"{line}  {outcome.detail[:DETAIL_WIDTH]}".rstrip(), flush=True)
    if outcome.entry_script:
        print(f"    to run a command inside: {outcome.entry_script} env/bin/python job.py")
    if logs:
        logs.mkdir(parents=True, exist_ok=True)
        (logs / f"{job.batch}-{job.name}-{setting.name}.log").write_text(outcome.log)


def columns_of(outcome):
    """Return the columns of the table that count this outcome."""
    columns = [outcome.verdict.value]
    if outcome.verdict is Verdict.CURED or outcome.verdict in UNCURED:
        columns.append("broken")
    if outcome.cured_by_command:
        columns.append(f"{outcome.verdict.value}, then cured by `-- JOB`")
    if outcome.verdict is Verdict.CURED or outcome.cured_by_command:
        columns.append("cured either way")
    return columns


def print_table(counts, columns):
    """Print a Markdown table with a row for each batch and setting."""
    headings = ["batch", "setting", *columns]
    print("\n| " + " | ".join(heading[0].upper() + heading[1:] for heading in headings) + " |")
    print("|" + "---|" * len(headings))
    for (batch, setting), count in counts.items():
        cells = [str(count[column]) for column in columns]
        print("| " + " | ".join([batch, setting.name, *cells]) + " |")


def main():
    arguments = parse_arguments()
    os.umask(0o022)  # The user must read what is built here, and libshim must trust it.
    action, columns = select_mode(arguments)
    counts = {}
    with Workspace(arguments.keep) as workspace:
        pool = ThreadPoolExecutor(arguments.workers)
        try:
            cases = {}
            for setting in select_settings(arguments):
                for job in arguments.jobs:
                    if job.conda and setting.manager != "conda":
                        continue
                    counts[job.batch, setting] = Counter()
                    cases[pool.submit(run_case, action, workspace, job, setting)] = (job, setting)
            for finished in as_completed(cases):
                job, setting = cases[finished]
                report_case(job, setting, finished.result(), arguments.logs)
                counts[job.batch, setting].update(columns_of(finished.result()))
        finally:
            pool.shutdown(cancel_futures=True)
    print_table(counts, columns + COUNTED_APART)
    if arguments.keep:
        print(f"\nDelete {workspace.folder} when you are done with it.")
    total = sum(counts.values(), Counter())
    return int(total[Verdict.SILENT.value] + total[Verdict.NOT_PROVED.value] > 0)


if __name__ == "__main__":
    sys.exit(main())
