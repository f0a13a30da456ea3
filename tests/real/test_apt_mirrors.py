"""The command line with the real apt, when a mirror refuses, changes, stalls or moves on."""

import json

import pytest

from tests.real.test_distribution import Site
from tests.support.indexes import serve
from tests.support.repositories import AptRepository
from tests.support.servers import Stall

pytestmark = pytest.mark.slow


class Machine(Site):
    """A site whose command line has apt read the sources under its own root."""

    def __init__(self, folder, repository, channel):
        super().__init__(folder, repository, channel)
        (folder / "apt.conf").write_text(f'Dir "{self.root}";\n')
        self.variables["APT_CONFIG"] = folder / "apt.conf"
        self.variables["LIBSHIM_DISTRIBUTION"] = "on"

    def fix_json(self, *flags, status=0):
        done = self.cli("fix", self.app, "--json", *flags)
        assert done.returncode == status, done.stdout + done.stderr
        self.stderr = done.stderr
        return json.loads(done.stdout)

    def plan(self):
        return versions(self.fix_json("--dry-run", status=1))


@pytest.fixture
def machine(tmp_path):
    with AptRepository(tmp_path / "repository") as repository, serve(tmp_path / "conda") as channel:
        yield Machine(tmp_path, repository, channel)


@pytest.fixture
def esm(machine, tmp_path):
    """A second source, pinned above the first as Ubuntu Pro's is."""
    with AptRepository(tmp_path / "esm") as esm:
        esm.configure(machine.root, name="esm")
        pin = "Package: *\nPin: release o=UbuntuESMApps\nPin-Priority: 510\n"
        (machine.root / "etc/apt/preferences.d/esm").write_text(pin)
        esm.add("libtoy1", {f"{esm.LIB}/libtoy.so.1": machine.toy}, "1.0+esm1", ["foundation"])
        esm.publish(Origin="UbuntuESMApps")
        yield esm


def fail_pool(repository, *faults):
    for file in (repository.served / "pool").iterdir():
        repository.server.fail(f"pool/{file.name}", *faults, forever=True)


def versions(report):
    return {each["package"]: each["version"] for each in report["downloads"]}


@pytest.mark.parametrize("field", ["Label", "Origin", "Codename", "NotAutomatic"])
def test_a_source_may_change_its_description(machine, field):
    machine.plan()
    machine.repository.publish(**{field: "yes"})
    assert machine.fix_json("--yes")["findings"] == []
    assert machine.prints() == "1.0"


@pytest.mark.parametrize("pattern", ["*_Packages*", "contents-*"])
@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_a_damaged_file_in_the_cache_is_fetched_again(machine, pattern, damage):
    planned = machine.plan()
    cache = machine.host.cache_directory / "apt-get"
    files = list(cache.rglob(pattern))
    assert files
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:20].ljust(len(content) if damage == "zeroed" else 0, b"\0"))
    if pattern == "contents-*":  # It is read again only when the digest is out of date.
        next(cache.rglob("digest.json")).unlink()

    report = machine.fix_json("--yes")

    assert (versions(report), report["findings"]) == (planned, [])


def keep_apt_trying(machine):
    """Have apt wait only briefly for each answer, and never give up by itself."""
    settings = 'Acquire::http::Timeout "2";\nAcquire::Retries "1000";\n'
    (machine.root / "etc/apt/apt.conf.d/toy").write_text(settings)


def test_a_stalled_source_is_named_and_the_others_serve(machine, esm):
    keep_apt_trying(machine)
    esm.server.fail("dists/toy/InRelease", Stall(), forever=True)

    report = machine.fix_json("--yes")

    assert versions(report) == {"foundation": "1.0", "libtoy1": "1.0"}
    assert esm.server.url().rstrip("/") in machine.stderr
    assert "Still waiting" in machine.stderr


def test_a_stalled_download_is_given_up(machine):
    keep_apt_trying(machine)
    fail_pool(machine.repository, Stall())
    assert "sent nothing for" in machine.fix_json("--yes", status=1)["error"]["message"]
