"""Kills a `fix` in the middle of installing a conda prefix."""

import os
import signal
import subprocess
import sys
import time


def kill_fix_while_installing(world, channel, need):
    """Publish the package `slow`, run a fix that installs it, and kill that while it waits.

    The package of `need` must depend on `slow`. A later fix does not wait.
    """
    go = world.directory / "go"
    waiting = world.directory / "waiting"
    waits = f"[ -e {go} ] || {{ : > {waiting}; /bin/sleep 20; }}\n"
    channel.add_conda("slow", "1", {"etc/conda/activate.d/slow.sh": waits.encode()})
    command = [sys.executable, "-m", "libshim", "fix", "--yes", world.env, "--need", need]
    variables = {**channel.variables, "HOME": str(world.home), "LIBSHIM_DISTRIBUTION": "off"}
    with subprocess.Popen(command, env=variables, start_new_session=True) as process:
        while process.poll() is None and not waiting.exists():
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGKILL)
    go.touch()
