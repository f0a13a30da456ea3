"""A virtual X server for the jobs that open a window."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.support import cache


@contextmanager
def x_server():
    """Run Xvfb on the host, and yield its `DISPLAY`.

    The minimal root shares the host's network namespace, so it reaches the abstract socket.
    """
    if not shutil.which("Xvfb"):
        cache.run_installer("apt-get", "update", "-qq")
        cache.run_installer("apt-get", "install", "-qqy", "--no-install-recommends", "xvfb")
    # Without `-noreset`, it drops a client that connects just as the last one leaves.
    command = ["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp"]
    command += ["-screen", "0", "800x600x24"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            number = server.stdout.readline().strip()
            assert number, "Xvfb did not start"
            yield f":{number}"
        finally:
            server.terminate()
