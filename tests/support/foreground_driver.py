"""Stands in for libshim: `foreground_driver.py REPORT RUNS COMMAND...`.

It runs the command RUNS times, and writes what it learned to REPORT as JSON. The variable `SETUP`
holds code to run first.
"""

import json
import os
import shutil
import sys

from libshim.host.foreground import ForegroundRunner


def main(report, runs, *words):
    exec(os.environ.get("SETUP", ""))
    with ForegroundRunner(sys.stdout.buffer, sys.stderr.buffer) as foreground:
        for _ in range(int(runs)):
            ending = foreground.run(words, shutil.which(words[0]), os.environ)
        result = {
            "status": ending.status,
            "output": ending.output.decode("latin-1"),
            "errors": ending.errors.decode("latin-1"),
            "stop_signal": ending.stop_signal,
            "obstacle": foreground.rerun_obstacle(),
            "is_stale": foreground.has_stale_output(),
        }
    with open(report, "w") as file:
        json.dump(result, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
