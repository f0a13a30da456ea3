"""Packages and binaries that do not lie, or are not loaded, in the usual way."""

import json
import shutil

import pytest

from tests.support import toy_packages, toys
from tests.support.audio import ANSWERS, SND, extension, imports, install
from tests.support.watched import Session, links
from tests.support.world import codes, put, toy
from tests.unit.test_any_binary import program

pytestmark = pytest.mark.slow

OPENS_SND = "import ctypes.util as u, ctypes\nctypes.CDLL(u.find_library('dns'[::-1])).snd_answer"
AHEAD_OF_US = """
import sys, importlib.machinery as m, importlib.util as u
class Rewriter:
    def find_spec(self, name, path=None, target=None):
        spec = m.PathFinder.find_spec(name, path)
        if name == "audio": return u.spec_from_file_location(name, spec.origin, loader=self)
    def create_module(self, spec): pass
    def exec_module(self, module): exec(open(module.__spec__.origin).read(), vars(module))
sys.meta_path.insert(0, Rewriter())
import audio
"""
LAZILY = """
import sys, importlib.util as u
spec = u.find_spec("audio")
spec.loader = u.LazyLoader(spec.loader)
module = sys.modules["audio"] = u.module_from_spec(spec)
spec.loader.exec_module(module)
module.__doc__
"""


@pytest.fixture
def with_snd(world):
    put(world.home / "old", SND, **ANSWERS)
    return world


def install_editable(world, files):
    metadata = install(world, "audio", files)
    (metadata / "direct_url.json").write_text('{"dir_info": {"editable": true}, "url": "file:///"}')


@pytest.mark.parametrize("route", ["path", "finder"])
def test_an_editable_install_is_fixed_and_its_scripts_are_not_run(with_snd, route):
    world = with_snd
    project = world.directory / "project"
    script = f"import ctypes; ctypes.CDLL; open({str(project / 'ran')!r}, 'w')"
    toy_packages.write(project, {"audio/__init__.py": OPENS_SND, "train.py": script})
    finder = f"""if True:
        import sys, importlib.util as u
        MAPPING = {{'audio': {str(project / "audio")!r}}}
        class Finder:
            def find_spec(self, name, path=None, target=None):
                if name in MAPPING:
                    return u.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
        sys.meta_path.append(Finder())
    """
    files = {"__editable__.audio.pth": f"{project}\n"}
    if route == "finder":
        files = {"__editable__.audio.pth": "import __editable___audio_finder\n"}
        files["__editable___audio_finder.py"] = finder
    install_editable(world, files)
    assert world.check().not_covered == ("audio",)
    assert (codes(world.fix()), imports(world, "audio")) == ([], True)
    assert not (project / "ran").exists()


def test_a_part_of_a_namespace_is_judged_by_itself(with_snd):
    others = {f"corp/other/part{number}.py": "" for number in range(30)}
    install(with_snd, "corp-other", {**others, "corp/other/__init__.py": ""})
    install(with_snd, "corp-audio", {"corp/audio/__init__.py": OPENS_SND})
    assert (codes(with_snd.fix()), imports(with_snd, "corp.audio")) == ([], True)


def test_a_library_that_a_wheel_puts_outside_site_packages_is_read(with_snd):
    source = "import ctypes, sys\ndef start(): ctypes.CDLL(sys.prefix + '/lib/libmesh.so.4')"
    metadata = install(with_snd, "mesh", {"mesh.py": source})
    put(with_snd.env / "lib", "libmesh.so.4", needs=(SND,))
    with (metadata / "RECORD").open("a") as record:
        record.write("../../libmesh.so.4,,\n")
    assert [finding.names for finding in with_snd.check().findings] == [(SND,)]
    assert codes(with_snd.fix()) == []
    assert with_snd.run(with_snd.python, "-c", "import mesh; mesh.start()").returncode == 0


def test_a_program_inside_a_wheel_gets_its_library(world):
    source = "import subprocess\ndef run(): print(subprocess.call(__path__[0] + '/driver/node'))"
    install(world, "browser", {"browser/__init__.py": source})
    (world.site / "browser/driver").mkdir()
    program(world.site / "browser/driver/node")
    search = [Session(world).libraries]
    assert codes(world.fix(search=search)) == []
    assert world.run(world.python, "-c", "import browser; browser.run()").stdout == "42\n"
    assert (world.check().findings, world.fix().changed) == ((), False)


def test_a_node_add_on_in_a_folder_is_required(world):
    folder = world.directory / "node_modules"
    put(folder / "canvas", "canvas.node", needs=(SND,))
    toys.compile_c(folder / "esbuild", "int main() { return 0; }")
    report = world.check(target=str(folder))
    assert [(f.severity, f.names) for f in report.findings] == [("error", (SND,))]


@pytest.mark.parametrize(
    "arguments",
    [("-m", "audio"), ("-c", AHEAD_OF_US), ("-c", LAZILY)],
    ids=["-m", "finder", "lazy"],
)
def test_the_fix_applies_however_a_module_is_loaded(with_snd, arguments):
    install(with_snd, "audio", {"audio.py": OPENS_SND})
    assert with_snd.run(with_snd.python, *arguments).returncode == 1
    with_snd.fix()
    assert with_snd.run(with_snd.python, *arguments).stderr == ""


def test_the_fix_applies_to_an_extension_module_that_is_loaded_lazily(with_snd):
    extension(with_snd, "audio")
    with_snd.fix()
    assert with_snd.run(with_snd.python, "-c", LAZILY).stderr == ""


def test_a_need_under_dash_m_is_the_packages(with_snd):
    install(with_snd, "audio", {"audio.py": OPENS_SND})
    done = with_snd.cli("fix", "--offline", "--json", "--", with_snd.python, "-m", "audio")
    assert [link["wanted_by"] for link in json.loads(done.stdout)["links"]] == [["audio"]]


@pytest.mark.parametrize(
    "work",
    [
        "assert os.system('./app') == 42 << 8",
        "assert os.spawnv(os.P_WAIT, './app', ['app']) == 42",
        "assert os.waitpid(os.posix_spawn('./app', ['app'], os.environ), 0)[1] == 42 << 8",
    ],
)
def test_a_childs_need_is_that_of_the_package_that_started_it(world, work):
    program(world.home / "app")
    session = Session(world).given(f"os.chdir(os.environ['HOME']); {work}")
    assert links(session.fix()) == {"libanswer.so.1": ("pkg",)}
    assert session.works()


def test_a_fix_outlives_the_folder_that_its_library_was_found_in(world):
    opens_module = """
    int dladdr(void *, char **); void *dlopen(char *, int); char *realpath(char *, char *);
    char *strrchr(char *, int), *strcpy(char *, char *), *volatile module = "libtoken.so";
    int snd_answer(void) {
        char *found[4], path[4096];
        dladdr(snd_answer, found);
        strcpy(strrchr(realpath(found[0], path), '/') + 1, module);
        return dlopen(path, 2) != 0;
    }"""
    unpacked = world.home / "debs/usr/lib"
    put(unpacked, SND, source=opens_module)
    shutil.copy(toy("libtoken.so"), unpacked)
    extension(world, "audio")
    assert codes(world.fix()) == []
    shutil.rmtree(world.home / "debs")
    assert (imports(world, "audio"), world.check().findings) == (True, ())
