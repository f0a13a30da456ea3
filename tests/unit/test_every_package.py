"""Plain `check` and `fix` cover packages that no manifest describes. The real loader judges."""

import shutil
import tarfile

import pytest

from libshim.model.errors import InputError
from tests.support import toys
from tests.support.audio import ANSWERS, SND, SUFFIX, extension, imports, install
from tests.support.world import codes, contents, put, snapshot, toy


@pytest.mark.parametrize(
    "source",
    [
        "import ctypes\nctypes.CDLL('libsnd.so.9')",
        "from ctypes import cdll\nNAME = 'libsnd.so.9'\ncdll.LoadLibrary(NAME)",
    ],
)
@pytest.mark.parametrize("file", ["audio.py", "audio/__init__.py"])
@pytest.mark.slow
def test_a_name_that_is_certain_to_stop_the_import_is_an_error_and_is_fixed(world, file, source):
    install(world, "audio", {file: source})
    put(world.home / "old", SND, **ANSWERS)
    assert (imports(world, "audio"), codes(world.check(), "error")) == (False, ["lib-not-on-path"])
    assert codes(world.fix()) == []
    assert imports(world, "audio")


@pytest.mark.slow
def test_one_features_library_is_named_and_is_fixed_only_when_asked_for_by_any_name(world):
    files = {f"suite/part{number}.py": "" for number in range(20)}
    files["suite/__init__.py"] = ""
    files["suite/contrib/sound.py"] = "import ctypes\nctypes.CDLL('libsnd.so.9')"
    install(world, "suite", files)
    put(world.home / "old", SND, **ANSWERS)
    report = world.fix()
    assert report.links == ()
    (finding,) = report.findings
    assert (finding.code, finding.severity) == ("missing-library", "warning")
    assert "`libsnd.so.9` (`suite.contrib.sound`)" in finding.message
    assert (codes(world.fix(needs=["snd"])), len(world.fix().links)) == ([], 1)
    assert world.fix(forget=["snd"]).links == ()
    with pytest.raises(InputError, match="no `--need snd` is remembered"):
        world.fix(forget=["snd"])


@pytest.mark.parametrize(
    "files",
    [
        {"audio.py": "import ctypes, os\nif os.name == 'nt': ctypes.CDLL('libsnd.so.9')"},
        {"audio.py": "import ctypes.util as u\nimport ctypes\nctypes.CDLL(u.find_library('c'))"},
        {"audio.py": "import ctypes\nctypes.CDLL('libcuda.so.1')"},
        {"audio.py": "import ctypes\ncompiler.find_library('snd', [])"},
        {"audio/macos.py": "import ctypes\nctypes.CDLL('libsnd.so.9')"},
        {"audio.py": "import ctypes\nctypes.CDLL('libsnd.so.9')", "_audio/libsnd_x86.so": ""},
        {"audio.py": "import ctypes\nctypes.CDLL('libsnd.so.9'", "other.py": "\0"},
    ],
)
def test_other_systems_the_driver_and_a_bundled_copy_raise_no_alarm(world, files):
    install(world, "audio", files)
    assert world.check().findings == ()


def test_a_library_that_the_package_opens_by_path_is_followed_and_a_plugin_is_optional(world):
    code = "import ctypes, os\nctypes.CDLL(os.path.join(__path__[0], 'lib', 'libcore.so'))"
    install(world, "boost", {"boost/__init__.py": code})
    put(world.site / "boost/lib", "libcore.so", needs=(SND,))
    put(world.site / "boost/plugins", "libxcb-plugin.so", needs=("libcursor.so.9",))
    put(world.home / "old", SND)
    needs = {need.name: need.required for need in world.check().needs}
    assert needs == {SND: True, "libcursor.so.9": False}

    assert world.fix().ok
    assert imports(world, "boost")


def test_builds_of_one_module_are_one_need(world):
    install(world, "mpi", {"mpi/__init__.py": ""})
    extension(world, "mpi/MPI.mpich", "libmpi.so.912")
    extension(world, "mpi/MPI.openmpi", "libmpi.so.940")
    (finding,) = world.check().findings
    assert (finding.severity, finding.names) == ("error", ("libmpi.so.912",))

    put(world.home / "openmpi", "libmpi.so.940", **ANSWERS)
    report = world.fix()
    assert (codes(report), [link.name for link in report.links]) == ([], ["libmpi.so.940"])


def test_a_module_for_another_python_is_passed_over(world):
    module = extension(world, "fast")
    module.rename(module.with_name("fast.cpython-27-x86_64-linux-gnu.so"))
    assert world.check().findings == ()


@pytest.mark.slow
def test_a_library_that_lacks_a_symbol_is_reported_and_is_no_candidate(world):
    extension(world, "audio")
    lacking = put(world.home / "a", SND, source="int snd_other;")
    world.variables["LD_LIBRARY_PATH"] = str(lacking.parent)
    (finding,) = world.check().findings
    assert (finding.code, finding.names) == ("missing-symbol", (SND,))
    assert f"`{lacking}` lacks `snd_answer`" in finding.message

    world.variables, before = {}, snapshot(world.env)
    assert codes(world.fix()) == ["missing-symbol"]
    assert snapshot(world.env) == before

    good = put(world.home / "b", SND, **ANSWERS)
    links = world.fix(search=[lacking.parent]).links
    assert contents(link.source for link in links) == contents([good])
    assert imports(world, "audio")


def test_a_symbol_that_another_file_supplies_is_not_missing(world):
    extension(world, "audio")
    put(world.home / "lib", SND, needs=[toy("libbase.so.9", **ANSWERS)])
    put(world.home / "lib", "libbase.so.9", **ANSWERS)
    assert codes(world.fix()) == []
    assert imports(world, "audio")


def test_a_part_of_glibc_that_is_linked_for_nothing_is_not_blamed_for_a_symbol(world):
    source = "void snd_gone(void), (*used)(void) = snd_gone;"
    toys.library(world.site / f"lost{SUFFIX}", source=source, needs=[toy("libm.so.6")])
    (finding,) = world.check().findings
    assert ("`snd_gone`" in finding.message, "libm" in finding.message) == (True, False)


def test_a_symbol_that_python_lacks_is_the_packages_own_fault(world):
    source = "void PyFuture_New(void), (*used)(void) = PyFuture_New;"
    toys.library(world.site / f"modern{SUFFIX}", source=source)
    (finding,) = world.check().findings
    assert (finding.code, "`PyFuture_New`" in finding.message) == ("missing-symbol", True)
    assert "undefined symbol" in world.run(world.python, "-c", "import modern").stderr


def test_a_remembered_verdict_ends_with_any_change_to_what_it_rested_on(world):
    install(world, "audio", {"audio/__init__.py": "from . import core"})
    extension(world, "audio/core")
    library = put(world.home / "lib", SND, **ANSWERS)
    (world.root / "usr/lib").unlink()
    system = world.root / "usr/lib64"
    system.unlink()
    shutil.copytree(library.parent, system)
    assert world.check().ok
    assert list(world.host.cache_directory.glob("packages/*.json"))

    (system / SND).rename(system / "aside")
    assert not world.check().ok
    (system / "aside").rename(system / SND)
    assert world.check().ok
    (world.site / "audio/__init__.py").write_text("import ctypes; ctypes.CDLL('libnew.so.9')")
    assert [finding.names for finding in world.check().findings] == [("libnew.so.9",)]


@pytest.mark.slow
def test_the_report_names_the_environment_and_its_limits_and_why_knows_a_sound_package(world):
    install(world, "packer", {"packer.py": "import ctypes; ctypes.CDLL('libz.so.1')"})
    lines = world.cli("check", world.env).stdout.splitlines()
    assert lines[0] == f"Checked 1 package in {world.env}: no required library is missing."
    assert lines[1] == f"Only a run can judge `packer`. `libshim fix {world.env}` imports it."
    assert "`libz.so.1` is required for packer 1.0" in world.cli("why", "z", world.env).stdout


def test_an_archive_that_is_named_supplies_a_library_that_no_manifest_lists(world):
    extension(world, "audio")
    with tarfile.open(archive := world.directory / "x.tar.gz", "w:gz") as tar:
        tar.add(toy(SND, **ANSWERS), f"snd-1.0/lib/{SND}")
    assert world.fix(search=[archive]).ok
    assert imports(world, "audio")


@pytest.mark.parametrize("name", ["libnvcuvid.so.1", "libnvidia-encode.so.1", "libnvoptix.so.1"])
def test_no_file_of_the_driver_is_ever_linked(world, name):
    extension(world, "video", name)
    put(world.home / "lib", name, **ANSWERS)
    report = world.fix(search=[world.home / "lib"])
    assert report.links == ()
    assert [(f.code, f.names) for f in report.findings] == [("driver-not-visible", (name,))]


def test_cudas_words_stay_with_cuda(world):
    probe = "import ctypes\ndef nvmlInit(): ctypes.CDLL('libnvidia-ml.so.1')"
    install(world, "nvidia-ml-py", {"pynvml.py": probe})
    assert world.check().findings == ()
    extension(world, "audio")
    put(world.home / "lib", "libsnd.so.8")
    assert [finding.code for finding in world.check().findings] == ["wrong-version"]
