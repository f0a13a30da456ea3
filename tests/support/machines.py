"""Machines that share a toy world's home, each with its own `os-release` and `ld.so.cache`."""

import json
import subprocess
import sys

# The mounts are in a namespace of their own, and end with the command.
_ENTER = """
mount --bind "$1/os-release" /etc/os-release
mount --bind "$1/ld.so.cache" /etc/ld.so.cache
shift
exec "$@"
"""


class Machine:
    """Its system has the real libraries, and those that were in `lib` at the last `ldconfig`."""

    def __init__(self, world, name, release='ID=toy\nVERSION_ID="1"\n'):
        self.world = world
        self.folder = world.directory / f"machine-{name}"
        self.lib = self.folder / "lib"
        self.lib.mkdir(parents=True)
        (self.folder / "os-release").write_text(release)
        self.ldconfig()

    def ldconfig(self):
        cache = self.folder / "ld.so.cache"
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-C", cache, self.lib], check=True)

    def run(self, *command, **variables):
        enter = ["unshare", "--map-root-user", "--mount", "sh", "-ec", _ENTER, "enter", self.folder]
        return self.world.run(*enter, *command, **variables)

    def cli(self, *arguments, **variables):
        return self.run(sys.executable, "-m", "libshim", *arguments, **variables)

    def fix(self, *arguments, **variables):
        done = self.cli("fix", self.world.env, "--offline", "--json", *arguments, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def imported(self, code="import gadget"):
        done = self.run(self.world.python, "-c", code)
        return done.stdout.strip(), done.stderr
