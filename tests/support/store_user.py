"""A process that uses a store, for tests that kill it, crowd it, or give it another account."""

import json
import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

from libshim.host import Host
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.net.session import Network
from libshim.store import Store


def start(
    store,
    downloads=(),
    *,
    claim=None,
    prune=False,
    prefix=(),
    file_limit=None,
    python=sys.executable,
    **options,
):
    """Fetches, claims for the generation `claim`, and prunes. `options` are Popen's."""
    job = pickle.dumps((store, downloads, claim, prune, file_limit)).hex()
    # The source is passed as text, since another account may not be able to read this file.
    command = [*prefix, python, "-c", Path(__file__).read_text(), job]
    variables = {"PATH": os.environ["PATH"], "HOME": str(store.parent)}
    return subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert (process.returncode, errors) == (0, ""), errors
    return json.loads(output)


def run(*arguments, **options):
    return finish(start(*arguments, **options))


def work(directory, downloads, claim, prune):
    store = Store(directory)
    with store.in_use():
        entries = store.fetch(downloads, "linux", Network(Host.current()), NULL_PROGRESS)
        if claim:
            store.claim(claim, claim.parent, entries)
            claim.mkdir(parents=True, exist_ok=True)
    report = {"entries": [str(entry.directory) for entry in entries]}
    if prune:
        pruned = store.prune(dry_run=False)
        report["removed"] = [entry.family for entry in pruned.entries]
        report["kept"] = [entry.family for entry in pruned.unremovable]
    return report


def main():
    directory, downloads, claim, prune, file_limit = pickle.loads(bytes.fromhex(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A CI runner may have it ignored.
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        report = work(directory, downloads, claim, prune)
    except LibshimError as error:
        report = {"code": error.code, "error": str(error)}
    except KeyboardInterrupt:
        report = {"code": "interrupted"}
    # Not ru_maxrss, which starts from the parent's.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps({**report, "memory": int(peak) * 1024}))


if __name__ == "__main__":
    main()
