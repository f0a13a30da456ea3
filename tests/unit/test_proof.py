"""A fix counts only if the package then loads, and one that cannot be cured holds up no other."""

import json

import pytest

from tests.support.audio import ANSWERS, SND, extension, imports, install
from tests.support.indexes import serve
from tests.support.world import codes, contents, cudnn, put, snapshot, toolkit, toy

# Each loads, and has the symbol. Only the import shows that it is no good.
REFUSES = {"source": "int snd_answer(void) { return 0; }"}
CRASHES = {"source": "int snd_answer(void) { return *(volatile int *)0; }"}


@pytest.fixture
def channel(world, tmp_path):
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        yield server


def opener(world, package, name):
    install(world, package, {f"{package}.py": f"import ctypes; ctypes.CDLL('{name}')"})


def with_tensorflow(world):
    cudnn(toolkit(world.home / "cuda/lib64", "10.1"), "7.6.5")
    return world.install_tensorflow("2.2.0")


@pytest.mark.parametrize("fault", [REFUSES, CRASHES])
@pytest.mark.slow
def test_a_library_that_fails_the_import_changes_nothing_or_gives_way(world, fault):
    extension(world, "audio")
    bad, before = put(world.home / "a", SND, **fault), snapshot(world.env)
    report = world.fix(search=[bad.parent])
    assert ("verify-failed" in codes(report, "error"), report.links) == (True, ())
    assert snapshot(world.env) == before

    good = put(world.home / "b", SND, **ANSWERS)
    links = world.fix(search=[bad.parent]).links
    assert contents(link.source for link in links) == contents([good])
    assert imports(world, "audio")


@pytest.mark.slow
def test_the_one_good_mixture_is_found(world):
    extension(world, "audio")
    base = toy("libbase.so.9", source="int base(void) { return 1; }")
    source = "int base(void); int snd_answer(void) { return base() == 1; }"
    files = [put(world.home / "a", SND, source=source, needs=[base])]
    put(world.home / "a", "libbase.so.9", source="int base(void) { return 2; }")
    put(world.home / "b", SND, needs=[base], **REFUSES)
    files.append(put(world.home / "b", "libbase.so.9", source="int base(void) { return 1; }"))
    report = world.fix(search=[world.home / "a"])
    assert contents(link.source for link in report.links) == contents(files)
    assert imports(world, "audio")


def test_a_dependency_that_uses_its_users_symbols_loads_with_it(world):
    extension(world, "audio")
    uses = {"source": "extern int shared; int base(void) { return shared; }"}
    source = "int shared = 1, base(void); int snd_answer(void) { return base(); }"
    put(world.home / "lib", "libbase.so.9", **uses)
    put(world.home / "lib", SND, source=source, needs=[toy("libbase.so.9", **uses)], runpath="/no")
    assert codes(world.fix()) == []
    assert world.run(world.python, "-c", "import audio").stderr == ""


@pytest.mark.slow
def test_a_file_that_fails_one_package_still_serves_another(world):
    extension(world, "audio")
    opener(world, "mixer", SND)
    put(world.home / "lib", SND, **REFUSES)
    report = world.fix()
    assert (report.ok, [link.wanted_by for link in report.links]) == (False, [("mixer",)])
    assert imports(world, "mixer")


@pytest.mark.slow
def test_a_package_that_lacks_one_of_two_libraries_gets_neither_and_blocks_nobody(world):
    both = "import ctypes\nctypes.CDLL('libsnd.so.9')\nctypes.CDLL('libnone.so.9')"
    install(with_tensorflow(world), "audio", {"audio.py": both})
    put(world.home / "lib", SND)
    report = world.fix()
    assert (report.ok, {link.wanted_by for link in report.links}) == (False, {("tensorflow",)})
    assert world.has_gpu()


@pytest.mark.slow
def test_a_download_that_needs_consent_holds_up_only_its_own_package(world, channel):
    opener(with_tensorflow(world), "audio", SND)
    channel.add_conda("snd", "1", {f"lib/{SND}": toy(SND).read_bytes()})
    report = world.fix(offline=False, yes=False)
    assert ("consent-needed" in codes(report), report.downloads) == (True, ())
    assert (world.has_gpu(), imports(world, "audio")) == (True, False)


@pytest.mark.slow
def test_a_download_that_fails_holds_up_only_its_own_package(world, channel, tmp_path):
    for name in ("snd", "img"):
        opener(world, f"uses_{name}", soname := f"lib{name}.so.9")
        channel.add_conda(name, "1", {f"lib/{soname}": toy(soname).read_bytes()})
    assert len(world.fix(offline=False, dry_run=True).downloads) == 2
    (archive,) = (tmp_path / "server").rglob("snd-1-*")
    archive.write_bytes(archive.read_bytes().replace(b"ELF", b"FLE") + b"spoilt")
    report = world.fix(offline=False)
    assert "download-failed" in codes(report, "error")
    assert (imports(world, "uses_img"), imports(world, "uses_snd")) == (True, False)


@pytest.mark.slow
def test_a_missing_python_module_does_not_refute_the_library(world):
    install(world, "audio", {"audio/__init__.py": "import nothing\nfrom . import core"})
    extension(world, "audio/core")
    put(world.home / "lib", SND, **ANSWERS)
    report = world.fix()
    assert [link.name for link in report.links] == [SND]
    (finding,) = report.findings
    assert (finding.code, finding.severity) == ("verify-failed", "error")
    assert "No module named 'nothing'" in finding.message
    assert world.cli("verify", world.env).returncode == 1


@pytest.mark.slow
def test_a_seeming_probe_that_stops_the_import_is_fixed(world):
    source = """
import ctypes
def attempt():
    try: return ctypes.CDLL('libsnd.so.9')
    except OSError as error: reasons.append(str(error))
def extra():
    try: return ctypes.CDLL('libextra.so.9')
    except OSError: pass
reasons = []
if not (extra(), attempt())[1]: raise ImportError(reasons)
"""
    install(world, "audio", {"audio.py": source})
    for name in (SND, "libextra.so.9"):
        put(world.directory / "elsewhere", name)
    assert world.check().ok
    assert not world.fix().ok
    assert world.fix(search=[world.directory / "elsewhere"]).ok
    assert imports(world, "audio")
    assert [need.name for need in world.check().needs if need.required] == [SND]


@pytest.mark.slow
def test_verify_imports_any_package(world):
    def stages(*flags):
        report = json.loads(world.cli("verify", world.env, "--json", *flags).stdout)
        return {stage["package"]: stage["status"] for stage in report["stages"]}, report["ok"]

    extension(world, "audio")
    install(world, "plain", {"plain.py": ""})
    assert stages() == ({"audio": "failed"}, False)
    put(world.home / "lib", SND, **ANSWERS)
    world.fix()
    assert stages() == ({"audio": "ok"}, True)
    assert stages("--package", "plain") == ({"plain": "ok"}, True)
    assert world.cli("verify", world.env, "--package", "absent").returncode == 2
    assert world.cli("verify", world.env, "--package", "").returncode == 2


@pytest.mark.slow
def test_verify_ends_with_the_one_hint_that_check_gives(world):
    extension(world, "audio")
    put(world.home / "lib", SND, **ANSWERS)
    lines = world.cli("verify", world.env).stdout.splitlines()
    hints = [line for line in lines if line.startswith("hint:")]
    assert hints == world.cli("check", world.env).stdout.splitlines()[-1:]
    assert any("could not be imported" in line for line in lines)


def test_verify_names_a_cause_that_only_the_import_shows_beside_another_packages(world):
    extension(world, "audio")
    hidden = "import ctypes, os; ctypes.CDLL(os.environ.get('NONE', '').join(['libi', 'mg.so.9']))"
    install(world, "image", {"image.py": hidden})
    assert [f.names for f in world.check().findings] == [(SND,)]
    report = json.loads(world.cli("verify", world.env, "--package", "image", "--json").stdout)
    missing = {f["names"][0] for f in report["findings"] if f["code"] == "missing-library"}
    assert missing == {SND, "libimg.so.9"}


def test_a_plugin_that_is_named_like_a_module_is_left_to_its_package(world):
    install(world, "audio", {"audio/__init__.py": "import ctypes; ctypes.CDLL('libsnd.so.9')"})
    aborts = "void abort(void); __attribute__((constructor)) void twice(void) { abort(); }"
    put(world.site / "audio", "_ops.so", source=aborts, needs=[SND])
    put(world.home / "lib", SND)
    assert codes(world.fix()) == []
    assert imports(world, "audio")
