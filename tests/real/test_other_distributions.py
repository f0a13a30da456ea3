"""Stand-ins for CentOS 7 and SLES 15, which have neither apt nor dnf.

Each is a root with that system's `os-release`. Its glibc, its C++ runtime and its shell tools are
conda-forge's, and it has no other library. The kernel is this machine's.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import cache
from tests.support.accounts import PROJECT, scratch_folder
from tests.support.minimal_root import NETWORK_FILES, AccountInRoot

pytestmark = pytest.mark.slow

# Each has a glibc, a C++ runtime and an `os-release`. The sysroot for 2.17 is CentOS 7's own glibc.
SYSTEMS = {
    "centos7": ("2.17", ["libgcc=4.8.5"], 'NAME="CentOS Linux"\nID="centos"\nVERSION_ID="7"'),
    "sles15": (
        "2.34",
        ["libstdcxx-ng=12", "libgcc-ng=12"],
        'NAME="SLES"\nID="sles"\nVERSION_ID="15"',
    ),
}
TOOLS = ("bash", "coreutils", "grep", "sed", "micromamba")
# By requirement: code that does real work, and what it prints.
WORK = {
    "opencv-python": (
        "import cv2, numpy; print(cv2.resize(numpy.zeros((8, 8), 'uint8'), (4, 2)).shape)",
        "(2, 4)",
    ),
    "python-magic": (
        "import magic; print(magic.from_buffer(b'%PDF-1.4', mime=True))",
        "application/pdf",
    ),
    "weasyprint": (
        "import weasyprint; print(weasyprint.HTML(string='Hello').write_pdf()[:4])",
        "b'%PDF'",
    ),
    "graphviz": ("import graphviz; print(graphviz.Source('graph {a}').pipe('png')[1:4])", "b'PNG'"),
}


def make_root(path, glibc, runtime, os_release):
    sysroot = cache.conda_environment(f"sysroot{glibc}", f"sysroot_linux-64={glibc}")
    subprocess.run(["cp", "-a", sysroot / "x86_64-conda-linux-gnu/sysroot", path], check=True)
    libraries = cache.conda_environment(f"runtime{glibc}", *runtime) / "lib"
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(libraries / name, path / "lib64")
    for folder in ("proc", "dev", "tmp", "usr/bin", "etc/ssl/certs", cache.CACHE.relative_to("/")):
        (path / folder).mkdir(parents=True, exist_ok=True)
    (path / "tmp").chmod(0o1777)
    for name in NETWORK_FILES:
        shutil.copyfile(Path("/", name), path / name)
    (path / "etc/os-release").write_text(os_release + "\n")
    (path / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (path / "etc/nsswitch.conf").write_text("passwd: files\nhosts: files dns\n")

    tools = cache.conda_environment("old-glibc-tools", *TOOLS, "sysroot_linux-64=2.17") / "bin"
    for tool in tools.iterdir():
        if not (path / "usr/bin" / tool.name).exists():
            (path / "usr/bin" / tool.name).symlink_to(tool)
    (path / "usr/bin/sh").symlink_to("bash")
    if not (path / "bin").exists():
        (path / "bin").symlink_to("usr/bin")


def succeed(account, *command):
    done = account.run(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module", params=SYSTEMS)
def user(request):
    """An ordinary user who has installed libshim as the README says, and has a Python."""
    with scratch_folder() as folder:
        make_root(folder / "image", *SYSTEMS[request.param])
        succeed(AccountInRoot(folder / "image", folder, "root"), "/sbin/ldconfig")
        user = AccountInRoot(folder / "image", folder, "nobody")
        user.variables["PATH"] += f":{user.home}/.local/bin"
        ignored = shutil.ignore_patterns(".*", "tests", "__pycache__")
        source = user.own(shutil.copytree(PROJECT, user.home / "source", ignore=ignored))
        succeed(user, source / "scripts/install")
        create = ["create", "-qy", "-p", user.home / "python", "-c", "conda-forge", "python=3.12"]
        succeed(user, "micromamba", *create)
        yield user


@pytest.mark.parametrize("requirement", WORK)
def test_a_package_works_after_one_fix_from_conda_forge(user, requirement):
    code, expected = WORK[requirement]
    environment = user.home / requirement
    python = environment / "bin/python"
    succeed(user, "python/bin/python", "-m", "venv", environment)
    succeed(user, python, "-m", "pip", "install", "--only-binary=:all:", requirement)
    assert user.run(python, "-c", code).returncode != 0

    succeed(user, "libshim", "fix", "--yes", environment)

    assert succeed(user, python, "-c", code) == expected
    succeed(user, "libshim", "check", environment)


def test_a_watched_command_gets_the_library_that_it_opens(user):
    succeed(user, "python/bin/python", "-m", "venv", "own")
    command = ["own/bin/python", "-c", "import ctypes; ctypes.CDLL('libsnap' + 'py.so.1')"]
    assert user.run(*command).returncode != 0
    succeed(user, "libshim", "fix", "--yes", "own", "--", *command)
    succeed(user, *command)
