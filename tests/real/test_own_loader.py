"""A program and a Python on another release's glibc, with its own cache, as EESSI has them."""

import shutil
import subprocess

from tests.support import toys
from tests.support.accounts import installed_libshim
from tests.support.minimal_root import MinimalRoot, image
from tests.support.own_loader import LOADER, copy_glibc, copy_with_loader

LIBRARIES = "usr/lib/x86_64-linux-gnu"
OWN_LOADER = f"/nix/{LOADER}"
USES_MAGIC = "import magic; print(magic.from_buffer(b'GIF89a' + bytes(99), mime=True))"
USES_SQLITE = "int sqlite3_libversion_number(); int main() { return !sqlite3_libversion_number(); }"


def root_with_prefix(scratch, release, glibc_release):
    """Return a root with `/nix`, whose loader finds what Python links only through its cache."""
    root = MinimalRoot(scratch, release)
    staging = scratch / "staging"
    loader = copy_glibc(
        image(glibc_release), staging / "nix/x86_64-linux-gnu", "/nix/x86_64-linux-gnu"
    )
    (staging / "nix" / LOADER).symlink_to(loader.relative_to(staging / "nix"))
    (staging / "nix/cached").mkdir()
    for name in ("libz.so.1", "libexpat.so.1", "libffi.so.8", "libcrypto.so.3"):
        shutil.copy(image("bookworm") / LIBRARIES / name, staging / "nix/cached")
    ldconfig = ["/sbin/ldconfig", "-X", "-r", staging, "-C", "/nix/ld.so.cache", "/nix/cached"]
    subprocess.run(ldconfig, check=True)
    (staging / "nix").rename(root.path / "nix")
    return root


def findings(root, *arguments, status):
    return root.user.libshim(*arguments, status=status)["findings"]


def test_a_python_gets_the_libraries_that_only_the_machines_loader_finds(scratch):
    root = root_with_prefix(scratch, "bookworm", glibc_release="trixie")
    env = root.user.clone(root.venv("python-magic", "python-magic"), "env")
    python = root.path / "usr/bin/python3.11"
    copy_with_loader(python, python, OWN_LOADER)
    for command in ("update", "install --yes libmagic1"):
        assert root.administrator.run("apt-get", *command.split()).returncode == 0
    assert "libmagic" in root.user.run(env / "bin/python", "-c", USES_MAGIC).stderr

    assert "libmagic.so" in str(findings(root, "check", env, status=0))  # Only a run is certain.
    root.user.libshim("fix", "--offline", env)

    done = root.user.run(env / "bin/python", "-c", USES_MAGIC)
    assert (done.stdout, done.stderr) == ("image/gif\n", "")
    assert findings(root, "check", env, status=0) == []


def test_a_download_is_loaded_though_the_machine_gains_the_library(scratch):
    root = root_with_prefix(scratch, "bookworm", glibc_release="trixie")
    env = root.user.clone(root.venv("python-magic", "python-magic"), "env")
    python = root.path / "usr/bin/python3.11"
    copy_with_loader(python, python, OWN_LOADER)

    root.user.libshim("fix", "--yes", env)
    for command in ("update", "install --yes libmagic1"):
        assert root.administrator.run("apt-get", *command.split()).returncode == 0

    done = root.user.run(env / "bin/python", "-c", USES_MAGIC)
    assert (done.stdout, done.stderr) == ("image/gif\n", "")


def sqlite_program(root):
    library = image("bookworm") / LIBRARIES / "libsqlite3.so.0"
    flag = f"-Wl,--dynamic-linker={OWN_LOADER}"
    return toys.compile_c(root.user.home / "app", USES_SQLITE, library, flag)


def test_a_program_on_a_newer_glibc_can_use_what_the_machine_cannot(scratch):
    root = root_with_prefix(scratch, "bookworm", glibc_release="trixie")
    app = sqlite_program(root)
    newer = root.user.home / "newer"
    newer.mkdir()
    shutil.copy(image("trixie") / LIBRARIES / "libsqlite3.so.0", newer)
    assert "libsqlite3.so.0: cannot open" in root.user.run(app).stderr

    root.user.libshim("check", app, status=1)
    report = root.user.libshim("fix", "--offline", "--search", newer, app)

    assert str(newer) in str(report)
    assert root.user.run(installed_libshim(), "run", "--", app).returncode == 0
    root.user.libshim("check", app)


def test_a_program_on_an_older_glibc_is_not_given_the_machines_library(scratch):
    root = root_with_prefix(scratch, "trixie", glibc_release="bookworm")
    app = sqlite_program(root)
    with_machines = root.user.run(app, LD_LIBRARY_PATH=f"/nix/x86_64-linux-gnu:/{LIBRARIES}")
    assert "GLIBC_2.38' not found" in with_machines.stderr

    (finding,) = findings(root, "fix", "--offline", app, status=1)
    assert "GLIBC_2.38" in finding["message"]
    root.user.libshim("fix", "--yes", app)

    assert root.user.run(installed_libshim(), "run", "--", app).returncode == 0
