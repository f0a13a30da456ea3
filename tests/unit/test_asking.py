"""`fix` imports packages to learn what they lack, and believes them over what reading predicts."""

import os
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from libshim.knowledge import Knowledge
from libshim.repair import asking
from tests.support import toy_packages
from tests.support.audio import ANSWERS, MODULE, SND, SUFFIX, extension, imports, install
from tests.support.indexes import serve
from tests.support.toolkit import install_toolkit, publish_toolkit_libraries
from tests.support.world import codes, put, snapshot, toy

pytestmark = pytest.mark.slow

COMPOSED = "'lib' + 'dns'[::-1] + '.so.9'"
# Each import fails without libsnd, in a way that reading cannot be sure of.
BROKEN = {
    "platform branch": "import ctypes, sys\nif sys.platform == 'win32': ctypes.WinDLL('snd.dll')"
    "\nelse: ctypes.CDLL('libsnd.so.9')",
    "find_library": "import ctypes.util\npath = ctypes.util.find_library('snd')\n"
    "if not path: raise ImportError('no snd')\nctypes.CDLL(path)",
    "find_library with a suffix": "import ctypes.util\n"
    "path = ctypes.util.find_library('dns'[::-1] + '.so')\n"
    "if not path: raise ImportError('no snd')\nctypes.CDLL(path)",
    "in a function": "import ctypes\ndef load(): return ctypes.CDLL('libsnd.so.9')\nload()",
    "raised again": "import ctypes\ntry: ctypes.CDLL('libsnd.so.9')\n"
    "except OSError as error: raise ImportError(error)",
    "composed name": f"import ctypes\nctypes.CDLL({COMPOSED})",
    "renamed loader": f"from ctypes import CDLL as L\nL({COMPOSED})",
    "subscript": f"import ctypes\nctypes.cdll[{COMPOSED}]",
    "blames nothing": f"import ctypes\ntry: lib = ctypes.CDLL({COMPOSED})\n"
    "except OSError: lib = None\nlib.snd_answer",
    "exits": f"import ctypes, os\ntry: ctypes.CDLL({COMPOSED})\nexcept OSError: os._exit(3)",
    "several names": "import ctypes\nfor name in ('libsound.so.9', 'libsnd.so.9'):\n"
    " try: ctypes.CDLL(name[:]); break\n except OSError: pass\n"
    "else: raise ImportError('tried libsound and libsnd')",
}
# Each import works without libsnd.
HEALTHY = {
    "caught": "import ctypes\ntry: ctypes.CDLL('libsnd.so.9')\nexcept OSError: pass",
    "suppressed": "import ctypes, contextlib\n"
    "with contextlib.suppress(OSError): ctypes.CDLL('libsnd.so.9')",
    "never": "import ctypes\nif False: ctypes.CDLL('libsnd.so.9')",
    "short circuit": "import ctypes\nlib = 0 and ctypes.CDLL('libsnd.so.9')",
    "own loader": "import ctypes\ndef CDLL(name): pass\nCDLL('libsnd.so.9')",
    "replaced name": "import ctypes\nNAME = 'libsnd.so.9'\nNAME = None\nctypes.CDLL(NAME)",
    "only asks": "import ctypes.util\nlib = ctypes.CDLL(ctypes.util.find_library('snd'))",
}
FIRST_CALL = {
    "literal": "import ctypes\ndef play(): ctypes.CDLL('libsnd.so.9')",
    "through a helper": "import ctypes\ndef names(): return ['libsnd.so.9']\n"
    "def play(): ctypes.CDLL(names()[0])",
    "table of names": "import ctypes.util as u, ctypes\nclass Driver:\n"
    " names = {'main': ('snd2', 'snd'), 'darwin': ('mac',)}\n"
    " def open(self, key):\n  for name in self.names.get(key):\n"
    "   if u.find_library(name): return ctypes.CDLL(u.find_library(name))\n"
    "def play(): Driver().open('main').snd_answer",
    "looked for at import": f"import ctypes\ntry: lib = ctypes.CDLL({COMPOSED})\n"
    "except OSError: lib = None\ndef play(): lib.snd_answer",
    "own function": "import ctypes.util as u, ctypes\n"
    "def load_library(name): return ctypes.CDLL(u.find_library(name)).snd_answer\n"
    "def play(): load_library('snd')",
}
BROKEN_ADD_ON = "import ctypes\nctypes.CDLL('libsnd.so.9')"
NOTES_IMPORT = "import os; open(os.environ['HOME'] + '/imported', 'a').write(__name__ + ' ')\n"
LOADS_ZLIB = NOTES_IMPORT + "import ctypes; ctypes.CDLL('libz.so.1')"


def imported_so_far(world):
    notes = world.home / "imported"
    return notes.read_text().split() if notes.exists() else []


def works(world, code):
    return world.run(world.python, "-c", code).returncode == 0


@pytest.fixture
def noting(world):
    world.variables["HOME"] = str(world.home)
    return world


@pytest.mark.slow
@pytest.mark.parametrize("form", BROKEN)
def test_check_leaves_a_doubtful_import_to_a_run_and_fix_cures_it(world, form):
    install(world, "audio", {"audio/__init__.py": BROKEN[form]})
    put(world.home / "old", SND, **ANSWERS)
    assert not imports(world, "audio")
    report = world.check()
    assert (report.ok, report.not_covered) == (True, ("audio",))

    report = world.fix()
    assert (report.ok, report.not_covered, imports(world, "audio")) == (True, (), True)
    assert (world.check().not_covered, world.fix().changed) == ((), False)


@pytest.mark.slow
@pytest.mark.parametrize("form", BROKEN)
def test_an_import_that_cannot_be_cured_is_an_error(world, form):
    install(world, "audio", {"audio/__init__.py": BROKEN[form]})
    before = snapshot(world.env)
    assert (world.fix().ok, snapshot(world.env)) == (False, before)


@pytest.mark.slow
@pytest.mark.parametrize("form", HEALTHY)
def test_a_package_that_imports_is_never_called_broken(world, form):
    install(world, "audio", {"audio.py": HEALTHY[form]})
    assert (imports(world, "audio"), world.check().ok, world.fix().ok) == (True, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("form", FIRST_CALL)
def test_a_library_for_the_first_call_is_downloaded(world, form, tmp_path):
    install(world, "audio", {"audio.py": FIRST_CALL[form]})
    with serve(tmp_path / "server") as server:
        server.add_conda("snd", "1", {f"lib/{SND}": toy(SND, **ANSWERS).read_bytes()})
        world.variables = server.variables
        unasked = world.fix(offline=False, yes=False)
        assert (unasked.ok, unasked.links, codes(unasked)) == (True, (), ["missing-library"])
        assert world.fix(offline=False).findings == ()
    assert works(world, "import audio; audio.play()")


def test_each_library_of_a_chain_is_found_in_one_fix(world):
    source = "import ctypes\nfor stem in 'abc': ctypes.CDLL('libchain' + stem + '.so.9')"
    install(world, "audio", {"audio.py": source})
    for stem in "abc":
        put(world.home / "old", f"libchain{stem}.so.9")
    assert (world.fix().findings, imports(world, "audio")) == ((), True)


def test_the_submodule_that_calls_the_loader_is_imported(world):
    files = {
        "snd/__init__.py": "",
        "snd/loader.py": f"import ctypes\ndef load(): return ctypes.CDLL({COMPOSED})",
        "snd/api.py": "from .loader import load\nlibrary = load()",
    }
    install(world, "snd", files)
    assert codes(world.fix(), "error") == ["missing-library"]
    put(world.home / "old", SND, **ANSWERS)
    assert (world.fix().findings, imports(world, "snd.api")) == ((), True)


def test_only_modules_that_load_are_imported_and_only_by_a_real_fix(noting):
    skipped = ("tests/test_it", "test_api", "__main__", "_macos", "setup", "_vendor/other")
    files = {f"audio/{name}.py": LOADS_ZLIB for name in ("api", *skipped)}
    files |= {f"audio/plain{number}.py": NOTES_IMPORT for number in range(3)}
    install(noting, "audio", {**files, "audio/__init__.py": "", "bystander.py": NOTES_IMPORT})
    noting.check()
    noting.fix(dry_run=True)
    assert imported_so_far(noting) == []
    noting.fix()
    assert imported_so_far(noting) == ["audio.api"]


def test_a_result_is_remembered_until_the_package_or_the_machine_changes(noting):
    install(noting, "audio", {"audio.py": LOADS_ZLIB})
    noting.fix()
    install(noting, "other", {"other.py": ""})
    noting.fix()
    assert imported_so_far(noting) == ["audio"]

    (noting.site / "audio.py").write_text(LOADS_ZLIB + "\n")
    noting.fix()
    ld_cache = noting.root / "etc/ld.so.cache"
    saved = ld_cache.read_bytes()
    ld_cache.unlink()
    ld_cache.write_bytes(saved)
    noting.fix()
    assert imported_so_far(noting) == ["audio"] * 3


@pytest.mark.parametrize("changed", ["helper/__init__.py", "space/part.py", "optional.py"])
def test_a_result_is_forgotten_when_python_code_that_it_imports_changes(noting, changed):
    imports_others = "import helper, space.part\ntry: import optional\nexcept ImportError: pass\n"
    install(noting, "audio", {"audio.py": imports_others + LOADS_ZLIB})
    install(noting, "helper", {"helper/__init__.py": "", "space/part.py": ""})
    assert noting.fix().ok

    (noting.site / changed).write_text("raise TypeError('too new')")

    assert codes(noting.fix(), "error") == ["verify-failed"]


def test_a_fix_that_is_undone_is_not_remembered_as_working(world):
    install(world, "audio", {"audio.py": BROKEN["composed name"]})
    put(world.home / "old", SND, **ANSWERS)
    world.fix()
    world.undo()
    assert (world.fix().changed, imports(world, "audio")) == (True, True)


@pytest.mark.slow
def test_an_import_that_hangs_is_an_error_and_holds_up_no_other(world, monkeypatch):
    monkeypatch.setattr(asking, "TIMEOUT_SECONDS", 2)
    install(world, "slow", {"slow.py": "import ctypes, time; time.sleep(99); ctypes.CDLL(time)"})
    extension(world, "audio")
    put(world.home / "old", SND, **ANSWERS)
    (finding,) = world.fix().findings
    assert (finding.severity, "did not answer in 2 s" in finding.message) == ("error", True)
    assert imports(world, "audio")


def test_a_submodule_that_crashes_does_not_hide_the_next(world):
    files = {
        "audio/__init__.py": "",
        "audio/a.py": "import ctypes; ctypes.CDLL; ctypes.string_at(0)",
        "audio/b.py": BROKEN["composed name"],
    }
    install(world, "audio", files)
    put(world.home / "old", SND, **ANSWERS)
    assert (world.fix().ok, imports(world, "audio.b")) == (True, True)


def test_an_import_that_succeeds_overrules_a_prediction(world):
    library = put(world.directory / "hidden", SND, **ANSWERS)
    source = f"import ctypes, pathlib\nctypes.CDLL(str(pathlib.Path({str(library.parent)!r}, "
    source += f"{COMPOSED})))\nfrom . import core"
    install(world, "audio", {"audio/__init__.py": source})
    extension(world, "audio/core")
    assert not world.check().ok
    report = world.fix()
    assert (report.findings, report.links) == ((), ())
    assert world.check().findings == ()


def test_a_missing_display_neither_refutes_a_library_nor_fails_the_fix(world):
    source = "import ctypes, os\nctypes.CDLL('libsnd.so.9')\nos.environ['DISPLAY']"
    install(world, "audio", {"audio.py": source})
    put(world.home / "old", SND)
    report = world.fix()
    assert (report.ok, codes(report), len(report.links)) == (True, ["verify-failed"], 1)


def test_a_package_that_fails_through_another_is_cured_with_it(world):
    install(world, "audio", {"audio.py": BROKEN["composed name"]})
    install(world, "player", {"player.py": "import ctypes, audio; ctypes.CDLL('libz.so.1')"})
    put(world.home / "old", SND, **ANSWERS)
    report = world.fix()
    assert (report.findings, [link.wanted_by for link in report.links]) == ((), [("audio",)])


def test_modules_and_main_plugins_get_their_libraries_and_extras_are_named(world, tmp_path):
    install_toolkit(world)
    with serve(tmp_path / "server") as server:
        publish_toolkit_libraries(server)
        world.variables = server.variables
        report = world.fix(offline=False)
    assert {link.name for link in report.links} == {SND, "libcursor.so.9"}
    (finding,) = report.findings
    for named in ("`libsql.so.9` (database drivers)", "(GPU back ends)", "(`gui.pool_a`)"):
        assert named in finding.message


def test_an_offered_download_that_fails_does_not_hold_up_a_required_one(world, tmp_path):
    source = "import ctypes\nctypes.CDLL('libsnd.so.9')\ndef show(): ctypes.CDLL('libimg.so.9')"
    install(world, "audio", {"audio.py": source})
    with serve(tmp_path / "server") as server:
        for name in (SND, "libimg.so.9"):
            server.add_conda(name[3:6], "1", {f"lib/{name}": toy(name).read_bytes()})
        world.variables = server.variables
        world.fix(offline=False, dry_run=True)
        (archive,) = (tmp_path / "server").rglob("img-1-*")
        archive.write_bytes(archive.read_bytes() + b"spoilt")
        report = world.fix(offline=False)
    assert (report.ok, "download-failed" in codes(report), imports(world, "audio")) == (True,) * 3


def test_a_package_that_counts_on_another_lacks_only_what_that_one_lacks(world):
    core = put(world.site / "jit", "libjit-core.so", needs=(SND,))
    source = "import ctypes; ctypes.CDLL(__path__[0] + '/libjit-core.so')"
    toy_packages.write(world.site, {"jit/__init__.py": source, "tracer/__init__.py": "import jit"})
    module = put(world.site / "tracer", "ext.abi3.so", needs=("libjit-core.so",))
    toy_packages.distribution(world, "jit", "1.0", files=[core])
    toy_packages.distribution(world, "tracer", "1.0", files=[module], requires=["jit"])
    assert {need.name for need in world.check().needs if need.status == "missing"} == {SND}
    put(world.home / "old", SND)
    assert (world.fix().findings, imports(world, "tracer")) == ((), True)


def test_what_c_code_opens_is_named_and_the_window_system_is_fetched(world):
    names = ["libX11-toy.so.9", "libX11-toycursor.so.9", "libxcb-toy.so.9", "libbidi.so.9"]
    calls = "".join(f'dlopen("{name}", 2);' for name in names)
    source = f"void *dlopen(const char *, int); void start(void) {{ {calls} }}"
    put(world.site / "window", "_native.abi3.so", source=source)
    for name in names[:3]:
        put(world.home / "old", name)
    report = world.fix()
    assert sorted(link.name for link in report.links) == sorted(names[:3])
    assert [(f.severity, f.names) for f in report.findings] == [("warning", ("libbidi.so.9",))]


def test_a_packages_own_link_to_a_file_with_another_soname_is_no_alias(world, tmp_path):
    install(world, "audio", {"audio.py": "import ctypes; ctypes.CDLL('libsnd.so.1')"})
    with serve(tmp_path / "server") as server:
        server.add_conda("snd", "1", {"lib/libsnd.so.1": toy(SND).read_bytes()})
        world.variables = server.variables
        assert world.fix(offline=False).findings == ()
    assert (imports(world, "audio"), world.fix().changed) == (True, False)


def test_a_library_that_a_package_ships_out_of_reach_is_not_taken_for_loaded(world):
    install(world, "audio", {"audio/__init__.py": "from . import core"})
    extension(world, "audio/core")
    put(world.site / "audio/lib", SND, **ANSWERS)
    assert world.check().not_covered == ("audio",)
    assert (world.fix().findings, imports(world, "audio")) == ((), True)


def test_a_plugins_library_gets_a_dependency_that_the_package_also_ships(world):
    install(world, "gui", {"gui/__init__.py": ""})
    put(world.site / "gui", "libauth.so.9")
    put(world.site / "gui", "core.abi3.so", needs=("libauth.so.9",), runpath="$ORIGIN")
    put(world.site / "gui", "libdisplay.so", needs=("libwindow.so.9",))
    put(world.home / "old", "libauth.so.9")
    put(world.home / "old", "libwindow.so.9", needs=("libauth.so.9",))
    assert world.fix().findings == ()


def test_another_pythons_modules_in_a_wheel_are_passed_over(world):
    extension(world, "deploy_libs/_sqlite3")
    report = world.fix()
    assert (report.findings, report.not_covered) == ((), ())


def test_a_name_that_no_index_has_becomes_an_extra_and_is_not_sought_again(world, tmp_path):
    source = "from ctypes import CDLL\ndef a(): CDLL('libsnd.so.9')\ndef b(): CDLL('libwin.so.9')"
    install(world, "audio", {"audio.py": source})
    with serve(tmp_path / "server") as server:
        server.add_conda("snd", "1", {f"lib/{SND}": toy(SND).read_bytes()})
        world.variables = server.variables
        reports = [world.fix(offline=False)]
    reports += [world.fix(offline=False), world.check()]  # The server is gone.
    for report in reports:
        assert ["may do without `libwin.so.9`" in f.message for f in report.findings] == [True]


@pytest.mark.slow
def test_a_vital_library_that_no_index_has_is_still_called_missing(world, tmp_path):
    world.knowledge = Knowledge()
    world.knowledge.parts = replace(world.knowledge.parts, vital_libraries=("libwords.so",))
    source = 'void *dlopen(const char *, int); void start(void) { dlopen("libwords.so", 2); }'
    put(world.site / "runtime", "_native.abi3.so", source=source)
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        fixed = world.fix(offline=False)
    for report in (fixed, world.check()):
        [finding] = report.findings
        assert finding.names == ("libwords.so",)
        assert "may do without" not in finding.message


@pytest.mark.parametrize("form", ["literal", "looked for at import"])
def test_the_library_that_a_wrapper_is_named_after_is_never_an_extra(world, form, tmp_path):
    (world.site / "pysnd.py").write_text(FIRST_CALL[form])
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        [finding] = world.fix(offline=False).findings
    assert finding.names == (SND,)
    assert "may do without" not in finding.message


def test_each_row_of_a_table_of_libraries_is_a_need_of_its_own(world):
    code = (
        "import ctypes\nNAMES = {'bus': ['libbus.so.9'], 'out': ['libsnd.so.9', 'libold.so.9']}\n"
    )
    code += "def load(key):\n for name in NAMES[key]: ctypes.CDLL(name)"
    install(world, "device", {"device.py": code})
    for name in ("libbus.so.9", SND, "libold.so.9"):
        put(world.home / "old", name)

    assert sorted(link.name for link in world.fix().links) == ["libbus.so.9", SND]


@pytest.mark.parametrize(("module", "links"), [("json", []), ("absent", ["libsnd.so"])])
def test_a_fallback_for_a_failed_import_counts_only_if_it_runs(world, module, links):
    code = f"import ctypes.util\ntry: import {module}\n"
    code += "except ImportError: ctypes.CDLL(ctypes.util.find_library('snd'))"
    install(world, "pysnd", {"pysnd.py": code})
    put(world.home / "old", SND)

    assert [link.name for link in world.fix().links] == links


def test_what_compiled_code_looks_for_at_every_import_is_offered(world):
    source = "void *dlopen(const char *, int); int snd_answer(void) { return 1; }"
    source += '__attribute__((constructor)) void start(void) { dlopen("libjit.so", 2); }'
    put(world.site / "fast", f"core{SUFFIX}", source=source + MODULE.replace("NAME", "core"))
    code = "import ctypes\nfrom . import core\ndef f(name): ctypes.CDLL(name)"
    (world.site / "fast/__init__.py").write_text(code)
    put(world.home / "old", "libjit.so")

    assert [link.name for link in world.fix().links] == ["libjit.so"]


def test_an_add_on_is_in_use_by_a_package_that_only_has_its_owners_name(world):
    files = {f"web/part{number}.py": "" for number in range(20)}
    install(world, "web", {**files, "web/__init__.py": "", "web/contrib/gis.py": BROKEN_ADD_ON})
    install(world, "web-maps", {"maps.py": "import web.contrib.gis"})

    [finding] = world.check().findings

    assert "may do without" not in finding.message


def test_a_wrapper_that_shows_no_library_is_left_to_a_watched_run(world):
    install(world, "finder", {"finder.py": "import ctypes\ndef load(name): ctypes.CDLL(name)"})
    install(world, "zipper", {"zipper.py": "import ctypes\nctypes.CDLL('libz.so.1')"})

    done = world.cli("fix", world.env)

    assert "Only real work shows which libraries `finder` will open" in done.stdout


def test_a_library_that_was_tried_and_taken_back_is_not_called_an_extra(world, tmp_path):
    code = "import ctypes.util\nif not ctypes.util.find_library('snd'): raise ImportError('engine')"
    code += "\nraise ImportError('resources')"
    install(world, "logic", {"logic.py": code})
    put(world.home / "old", SND)
    with serve(tmp_path / "server") as server:
        world.variables = server.variables
        report = world.fix(offline=False)

    assert not report.ok
    assert not any("may do without" in finding.message for finding in report.findings)
    assert any("ImportError: resources" in finding.hint for finding in report.findings)


@pytest.mark.parametrize("order", [("liba.so.9", "libb.so.9"), ("libb.so.9", "liba.so.9")])
def test_a_symbol_binds_to_the_first_library_that_is_linked(world, order):
    old = world.home / "old"
    first = put(old, order[0], source="int level(void) { return 1; } void first(void) {}")
    second = put(old, order[1], source="int level(void) { return 2; } void second(void) {}")
    source = "int level(void); int snd_answer(void) { return level(); }"
    put(old, SND, source=source, needs=[first, second])
    install(world, "audio", {"audio.py": "import ctypes\nsnd = ctypes.CDLL('libsnd.so.9')"})

    assert len(world.fix().links) == 3
    assert works(world, "import audio; assert audio.snd.snd_answer() == 1")


def test_what_a_grafted_library_opens_counts_whatever_its_folder_is_called(world):
    names = ["libX11-toy.so.9", "libX11-toycursor.so.9", "libxcb-toy.so.9"]
    calls = "".join(f'dlopen("{name}", 2);' for name in names)
    source = f"void *dlopen(const char *, int); void start(void) {{ {calls} }}"
    grafted = put(world.site / "game_ce.libs", "libwindow-1a2b.so.2", source=source)
    module = put(world.site / "game", "_native.abi3.so")
    world.add_distribution("game-ce", "1.0", [module, grafted])
    for name in names:
        put(world.home / "old", name)

    assert sorted(link.name for link in world.fix().links) == sorted(names)


@pytest.mark.parametrize(
    ("file", "code", "is_wanted"),
    [
        ("maps/fields.py", "from web.contrib.gis import forms", True),
        ("maps/fields.py", "if GIS:\n    from web.contrib.gis import forms", False),
        ("maps/fields.py", "import web.contrib.gist", False),
        ("maps/tests/fields.py", "from web.contrib.gis import forms", False),
    ],
)
def test_an_add_on_that_another_package_imports_is_no_extra(world, file, code, is_wanted):
    files = {f"web/part{number}.py": "" for number in range(20)}
    install(world, "web", {**files, "web/__init__.py": "", "web/contrib/gis.py": BROKEN_ADD_ON})
    toy_packages.write(world.site, {file: code})
    metadata = world.add_distribution("maps", "1.0", [world.site / file])
    with (metadata / "METADATA").open("a") as text:
        text.write("Requires-Dist: web\n")

    [finding] = world.check().findings

    assert ("may do without" not in finding.message) == is_wanted


def test_code_that_asks_for_the_name_of_libpython_is_known_to_open_it(world):
    code = "import ctypes, sysconfig\ndef f(): ctypes.CDLL(sysconfig.get_config_var('INSTSONAME'))"
    install(world, "embed", {"embed.py": code})
    name = f"libpython{sys.version_info.major}.{sys.version_info.minor}.so.1.0"

    why = world.cli("why", "embed", world.env).stdout

    assert f"`{name}` is optional (programs that embed Python)" in why


def test_a_back_end_that_refuses_to_start_does_not_refute_the_library_that_it_links(world):
    refusing = MODULE.replace("NAME", "gpu").replace(
        "return snd_answer() ?", "return !snd_answer() ?"
    )
    put(world.site / "render", f"gpu{SUFFIX}", source=refusing, needs=[toy(SND, **ANSWERS)])
    extension(world, "render/cpu")
    (world.site / "render/__init__.py").touch()
    put(world.home / "old", SND, **ANSWERS)

    assert world.fix().ok
    assert (imports(world, "render.cpu"), imports(world, "render.gpu")) == (True, False)


def test_a_submodule_that_fails_on_the_library_that_it_was_given_is_named(world):
    code = "import ctypes\nctypes.CDLL('libsnd.so.9').snd_answer"
    install(world, "player", {"player/__init__.py": "", "player/output.py": code})
    put(world.home / "old", SND)

    [finding] = world.fix().findings

    assert finding.code == "verify-failed"
    assert "`import player.output` still fails" in finding.message


def test_an_import_that_stops_before_its_library_keeps_it_and_names_the_real_cause(world):
    install(world, "audio", {"audio.py": "import ctypes\ninput()\nctypes.CDLL('libsnd.so.9')"})
    put(world.home / "old", SND)
    report = world.fix()
    assert (len(report.links), ["EOFError" in f.message for f in report.findings]) == (1, [True])


@pytest.mark.slow
def test_a_signal_ends_the_imports_at_once(world):
    note = world.home / "pid"
    source = f"import ctypes, os, time; os.symlink(str(os.getpid()), {str(note)!r}); time.sleep(99)"
    install(world, "slow", {"slow.py": source + "; ctypes.CDLL(time)"})
    command = [sys.executable, "-m", "libshim", "fix", "--offline", world.env]
    with subprocess.Popen(command, env={"HOME": str(world.home)}) as process:
        while not note.is_symlink():
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert process.wait(10) == 143
    assert not os.path.exists(f"/proc/{os.readlink(note)}")


def test_the_spellings_that_are_tried_before_the_one_that_loads_are_not_needs(world):
    source = """if True:
        import ctypes, ctypes.util
        names = ['wand' + suffix for suffix in ('', 'HDRI', '-Q16', '-7', '-6')]
        found = next(filter(None, map(ctypes.util.find_library, names)), None)
        if not found: raise ImportError('Wand shared library not found')
    """
    install(world, "magick", {"magick.py": source})
    put(world.home / "old", "libwand-6.so.9")
    assert (world.fix().findings, imports(world, "magick")) == ((), True)
    assert world.check().findings == ()


@pytest.mark.parametrize(("requires", "severity"), [(["plugin"], "warning"), ([], "error")])
def test_a_dependency_that_does_not_import_by_itself_is_only_a_warning(world, requires, severity):
    install(world, "plugin", {"plugin.py": "import ctypes\nhost.register(ctypes.CDLL(host.path))"})
    toy_packages.distribution(world, "host", "1.0", requires=requires)
    assert [finding.severity for finding in world.fix().findings] == [severity]


def test_an_add_on_for_an_absent_framework_does_not_hold_up_the_package(world):
    package = world.site / "geometry"
    put(package, "ops.so", needs=("libtorch_cpu.so", "libsnd.so.9"))
    put(package, "core.so", needs=("libsnd.so.9",))
    code = "import ctypes, glob\nctypes.CDLL(glob.glob(__path__[0] + '/c*')[0])"
    (package / "__init__.py").write_text(code)
    put(world.home / "lib", "libsnd.so.9")

    report = world.fix()

    assert report.ok
    assert world.run(world.python, "-c", "import geometry").returncode == 0


def test_an_import_that_lacks_tkinter_is_not_sent_to_pip(world):
    absent = "raise ModuleNotFoundError(\"No module named 'tkinter'\", name='tkinter')"
    install(world, "audio", {"audio.py": f"{absent}\n{BROKEN['composed name']}"})
    (finding,) = world.fix().findings
    assert "`python3-tk`" in finding.hint
