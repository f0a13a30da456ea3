"""A slim Debian image with Python, no compiler and empty package lists. Entering it needs root.

root = MinimalRoot(scratch)
env = root.user.clone(root.venv("opencv", "opencv-python"), "env")
assert "libGL.so.1" in root.user.run(env / "bin/python", "-c", "import cv2").stderr
root.user.libshim("fix", "--yes", env)

The test cache, and so every scratch folder, has the same path inside as outside.
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from tests.support import cache
from tests.support.accounts import Account, clone

PACKAGES = ("python3", "python3-venv", "ca-certificates")
# How this machine reaches its mirrors.
NETWORK_FILES = ("etc/hosts", "etc/resolv.conf", "etc/ssl/certs/ca-certificates.crt")
# The mounts are in a namespace of their own, and end with the command.
_ENTER = """
root=$1 cache=$2 account=$3; shift 3
mount --rbind /proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --bind "$cache" "$root$cache"
exec /usr/sbin/chroot --userspec="$account" --groups= "$root" env --chdir="$PWD" "$@"
"""


def debian_mirror():
    """The one that this machine's apt uses."""
    query = ["--no-release-info", "--format", "$(REPO_URI)", "Created-By: Packages"]
    query += ["Component: main"]
    addresses = subprocess.check_output(["apt-get", "indextargets", *query], text=True).split()
    return next(address for address in addresses if address.endswith("/debian/"))


def image(release, packages=PACKAGES):
    def build(directory):
        options = ["--variant=minbase", "--include=" + ",".join(packages)]
        debootstrap = ["debootstrap", *options, release, directory, debian_mirror()]
        cache.run_installer("unshare", "--mount", *debootstrap)
        for folder in ("var/lib/apt/lists", "var/cache/apt/archives"):
            for file in filter(Path.is_file, (directory / folder).iterdir()):
                file.unlink()

    return cache.cached(f"root-{release}", packages, build)


class MinimalRoot:
    """A copy of the image, at `path`. Its `user` is ordinary, and its `administrator` is root."""

    def __init__(self, folder, release="bookworm", packages=PACKAGES):
        original = image(release, packages)
        self.release, self.path = release, clone(original, folder / "image")
        for edited in ("etc", "var"):  # In the rest, dpkg replaces files and never edits one.
            shutil.rmtree(self.path / edited)
            subprocess.run(["cp", "-a", original / edited, self.path], check=True)
        for name in NETWORK_FILES:
            shutil.copyfile(Path("/", name), self.path / name)
        (self.path / cache.CACHE.relative_to("/")).mkdir(parents=True, exist_ok=True)
        self.account = partial(AccountInRoot, self.path, folder)
        self.user = self.account("nobody")
        self.administrator = self.account("root")
        self.administrator.variables["PATH"] += ":/usr/sbin:/sbin"

    def user_in(self, folder):
        """Return the ordinary user with another, empty home, which is made in `folder`."""
        return AccountInRoot(self.path, folder, "nobody")

    def venv(self, name, *requirements):
        """Of Debian's Python, which unlike conda's brings no libraries. Clone it before use."""

        def build(directory):
            pip = [directory / "bin/python", "-m", "pip", "install", "--no-cache-dir", "pip"]
            for command in (["python3", "-m", "venv", directory], [*pip, *requirements]):
                done = self.administrator.run(*command)
                assert done.returncode == 0, done.stdout + done.stderr

        return cache.cached(f"root-{self.release}-{name}", requirements, build)


class AccountInRoot(Account):
    def __init__(self, root, folder, name):
        assert os.geteuid() == 0, "only root can enter the minimal root"
        super().__init__(folder, name)
        self._root = root

    def command_line(self, *command, **variables):
        """Return the words that run `command` inside. It starts in the caller's folder."""
        # The variables are set inside, so that `LD_LIBRARY_PATH` reaches only the command.
        settings = [f"{name}={value}" for name, value in (self.variables | variables).items()]
        place = [self._root, cache.CACHE, f"{self.uid}:{self.gid}"]
        enter = ["unshare", "--mount", "sh", "-ec", _ENTER, "enter", *place, "env", "-i"]
        return [str(word) for word in (*enter, *settings, *command)]

    def start(self, *command, **variables):
        return subprocess.Popen(
            self.command_line(*command, **variables),
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
