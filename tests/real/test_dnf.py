"""`fix` with the real dnf 4 and dnf 5, as an ordinary user in a root that has no other source."""

import os
import shutil

import pytest

from tests.support import toys
from tests.support.accounts import installed_libshim, scratch_folder
from tests.support.indexes import serve
from tests.support.minimal_root import PACKAGES, MinimalRoot
from tests.support.repositories import STRANGER, RpmRepository

pytestmark = pytest.mark.slow

RELEASES = {"dnf": "bookworm", "dnf5": "sid"}  # The release of Debian that has each package.
REPOSITORY_FOLDERS = ("etc/yum.repos.d", "usr/share/dnf5/repos.d", "etc/site.repos.d")
PROGRAM = "#include <stdio.h>\nchar *toy(void); int main(void) { return puts(toy()) < 0; }"
BALLAST = f'char *ballast = "{os.urandom(10_000).hex()}";'


@pytest.fixture(scope="module", params=RELEASES)
def root(request):
    program = request.param
    with scratch_folder() as folder:
        root = MinimalRoot(folder, RELEASES[program], (*PACKAGES, "rpm", program))
        (root.path / "usr/bin/apt-get").unlink()
        if program != "dnf":
            (root.path / "usr/bin/dnf").symlink_to(program)
        # What any machine that dnf manages has.
        done = root.administrator.run("rpmdb", "--initdb", "--dbpath=/var/lib/rpm")
        assert done.returncode == 0, done.stderr
        (root.path / "etc/dnf/vars").mkdir(exist_ok=True)
        (root.path / "etc/dnf/vars/releasever").write_text("9\n")
        yield root


class Machine:
    """A user whose `app` prints which `libtoy.so.1` it got, and two signed repositories."""

    def __init__(self, root, folder, main, site):
        self.root = root
        self.folder = folder
        self.main = main
        self.site = site
        self.user = root.user_in(folder)
        self.app = toys.compile_c(self.user.home / "app", PROGRAM, self.library("none"))
        for name in REPOSITORY_FOLDERS:
            shutil.rmtree(root.path / name, ignore_errors=True)
        self.write("etc/dnf/dnf.conf", "[main]\ngpgcheck=1\n")

    def library(self, says, ballast=""):
        source = f'char *toy(void) {{ return "{says}"; }} {ballast}'
        return toys.library(self.folder / says / "libtoy.so.1", source=source)

    def add(self, repository, name, says, folder="usr/lib64", ballast="", **fields):
        repository.add(name, {f"{folder}/libtoy.so.1": self.library(says, ballast)}, **fields)

    def write(self, name, text):
        path = self.root.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def enable(self, repository, *settings, section=None, folder="etc/yum.repos.d", key=None):
        """Publish a repository, and name it and its key in a file of dnf's."""
        name = repository.folder.name
        repository.publish()
        repository.write_key(self.root.path / f"etc/pki/{name}-9")
        lines = [f"[{section or name}]", f"name={name}", f"baseurl={repository.server.url()}"]
        lines += [f"gpgkey={key or f'file:///etc/pki/{name}-9'}", *settings]
        self.write(f"{folder}/{name}.repo", "\n".join(lines) + "\n")

    def fix(self, *arguments, status=0):
        """Return all that `fix` says, on one line."""
        done = self.user.run(installed_libshim(), "fix", "--yes", self.app, *arguments)
        output = " ".join((done.stdout + done.stderr).split())
        assert "Traceback" not in output
        assert (done.returncode != 0) == (status != 0), output
        return output

    def prints(self):
        return self.user.run(installed_libshim(), "run", "--", self.app).stdout.strip()


@pytest.fixture
def machine(root, scratch):
    with (
        RpmRepository(scratch / "main-os") as main,
        RpmRepository(scratch / "site") as site,
        serve(scratch / "conda") as channel,
    ):
        machine = Machine(root, scratch, main, site)
        machine.user.variables |= channel.variables
        yield machine


def test_a_malformed_file_is_named(machine, request):
    machine.add(machine.main, "libtoy", "main")
    machine.enable(machine.main)
    machine.write("etc/yum.repos.d/pasted.repo", "baseurl=\n[half\n")
    is_fatal = "dnf5" in request.node.name  # dnf 4 skips the file.

    assert "pasted.repo" in machine.fix(status=is_fatal)
    assert machine.prints() == ("" if is_fatal else "main")


def test_a_variable_in_a_sections_name_is_expanded(machine):
    machine.add(machine.main, "libtoy", "main")
    machine.enable(machine.main, section="os-$releasever")
    machine.fix()
    assert machine.prints() == "main"


def test_a_variable_in_a_keys_name_stands_for_this_release_alone(machine):
    machine.add(machine.site, "libtoy", "site")
    machine.enable(machine.site, key="file:///etc/pki/site-$releasever")
    keys = machine.root.path / "etc/pki"
    (keys / "site-9").rename(keys / "site-8")
    machine.main.write_key(keys / "site-9")
    assert "is not signed by a key that `site` names" in machine.fix(status=1)

    (keys / "site-8").rename(keys / "site-9")
    machine.fix()
    assert machine.prints() == "site"


@pytest.mark.parametrize("package", ["libtoy", "site-toy"])
def test_a_higher_priority_beats_a_higher_version(machine, package):
    machine.add(machine.main, "libtoy", "main", version="2.0")
    machine.add(machine.site, package, "site", ballast=BALLAST)
    machine.enable(machine.main)
    machine.enable(machine.site, "priority=10")
    machine.fix()
    assert machine.prints() == "site"


@pytest.mark.parametrize("folder", ["opt/suite/lib", "usr/lib64/suite"])
def test_the_real_package_beats_a_smaller_one_with_a_private_copy(machine, folder):
    machine.add(machine.main, "toy-libs", "main", ballast=BALLAST)
    machine.add(machine.site, "suite", "private", folder)
    machine.enable(machine.main)
    machine.enable(machine.site, "priority=10")
    machine.fix()
    assert machine.prints() == "main"


def test_a_library_for_one_mpi_is_found_and_gets_that_mpis_dependencies(machine):
    for mpi, ballast in (("openmpi", BALLAST), ("mpich", "")):
        source = f'char *mpi(void) {{ return "{mpi}"; }} {ballast}'
        base = toys.library(machine.folder / mpi / "libbase.so.2", source=source)
        tags = {"AutoReqProv": "no", "Provides": f"libbase.so.2()(64bit)({mpi}-x86_64)"}
        machine.main.add(f"base-{mpi}", {f"usr/lib64/{mpi}/lib/libbase.so.2": base}, **tags)
    source = "char *mpi(void); char *toy(void) { return mpi(); }"
    toy = toys.library(machine.folder / "libtoy.so.1", needs=[base], source=source)
    machine.main.add(
        "toy-openmpi",
        {"usr/lib64/openmpi/lib/libtoy.so.1": toy},
        AutoReqProv="no",
        Provides="libtoy.so.1()(64bit)(openmpi-x86_64)",
        Requires="libbase.so.2()(64bit)(openmpi-x86_64)",
    )
    machine.enable(machine.main)
    machine.fix()
    assert machine.prints() == "openmpi"
    assert [name.split("-")[1] for name in machine.main.downloads()] == ["openmpi", "openmpi"]


def test_repositories_are_wherever_dnf_looks(machine, request):
    folder = "usr/share/dnf5/repos.d"
    if "dnf5" not in request.node.name:
        folder = "etc/site.repos.d"
        machine.write("etc/dnf/dnf.conf", f"[main]\ngpgcheck=1\nplugins=0\nreposdir=/{folder}\n")
    machine.add(machine.main, "libtoy", "main")
    machine.enable(machine.main, folder=folder)
    machine.fix()
    assert machine.prints() == "main"


def test_a_repository_that_is_down_is_named_and_does_not_stop_the_rest(machine):
    machine.add(machine.site, "libtoy", "site")
    machine.enable(machine.site)
    machine.enable(machine.main)
    shutil.rmtree(machine.site.served / "repodata")
    output = machine.fix(status=1)
    assert "could not look up `libtoy.so.1`" in output
    assert "404" in output

    machine.add(machine.main, "libtoy", "main")
    machine.main.publish()
    machine.fix()
    assert machine.prints() == "main"


def test_a_strangers_package_is_refused_unless_the_repository_checks_none(machine):
    machine.add(machine.main, "libtoy", "main", signer=STRANGER)
    machine.enable(machine.main)
    assert "is not signed by a key" in machine.fix(status=1)

    machine.enable(machine.main, "gpgcheck=0")
    machine.fix()
    assert machine.prints() == "main"


def test_a_folder_at_a_full_path_leads_to_its_package(machine):
    machine.add(machine.main, "libtoy", "main")
    machine.main.add("tables", {"usr/share/toy-words/english": b"word"})
    machine.enable(machine.main)
    environment = machine.user.home / "env"
    machine.user.run("python3", "-m", "venv", "--without-pip", environment)
    need = "--need=__main__:/usr/share/toy-words"
    plan = machine.user.libshim("fix", "--yes", environment, need)
    assert "tables" in str(plan["downloads"])


def test_a_damaged_package_is_refused(machine):
    machine.add(machine.main, "libtoy", "main")
    machine.enable(machine.main, "gpgcheck=0")
    (package,) = machine.main.served.glob("*/*.rpm")
    package.write_bytes(package.read_bytes()[:-4] + b"junk")
    assert "checksum" in machine.fix(status=1).lower()
