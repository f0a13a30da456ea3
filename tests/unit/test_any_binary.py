"""Programs, folders and extension modules that no manifest describes."""

import sysconfig

import pytest

from libshim.model.errors import InputError
from tests.support import toys
from tests.support.world import codes, put, toy

SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
ANSWER = {"source": "int answer(void) { return 42; }"}


def program(path, *flags):
    library = toy("libanswer.so.1", **ANSWER)
    return toys.compile_c(path, "int answer(); int main() { return answer(); }", library, *flags)


def versioned(folder, soname, *versions):
    """A library with one function, `in_N`, in each of its symbol versions."""
    script = folder / "versions.map"
    folder.mkdir(parents=True, exist_ok=True)
    script.write_text("".join(f"{v} {{ global: in_{i}; }};" for i, v in enumerate(versions)))
    source = "".join(f"void in_{i}(void) {{}}" for i in range(len(versions)))
    return toys.library(folder / soname, source=source, flags=[f"-Wl,--version-script={script}"])


def package(world, name, modules, init="", requires=()):
    """`modules` gives what each extension module links. ctypes stands in for their import."""
    folder = world.site / name
    folder.mkdir()
    files = [put(folder, f"{module}{SUFFIX}", needs=needs) for module, needs in modules.items()]
    load = "import ctypes, os\ndef load(m): ctypes.CDLL(os.path.join(__path__[0], m + {!r}))\n"
    (folder / "__init__.py").write_text(load.format(SUFFIX) + init)
    metadata = world.add_distribution(name, "1.0", files)
    (metadata / "METADATA").write_text("".join(f"Requires-Dist: {r}>=1\n" for r in requires))
    return files


def test_a_program_is_fixed_and_run(world):
    app = program(world.home / "app")
    put(world.home / "old/lib", "libanswer.so.1", **ANSWER)
    assert codes(world.check(target=str(app))) == ["lib-not-on-path"]

    report = world.fix(target=str(app))

    assert (report.ok, codes(report)) == (True, [])
    assert world.run(app).returncode == 127
    assert world.cli("run", "--", app).returncode == 42
    assert not list(world.home.glob(".local/share/libshim/shims/*/*/exported/*"))


def test_a_folder_is_judged_through_its_programs(world):
    """The library has no search path of its own, and the plugin is optional."""
    root = world.home / "suite"
    program(root / "bin/app", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib")
    put(root / "lib", "libanswer.so.1", needs=("libbase.so.1",), **ANSWER)
    base = put(root / "lib", "libbase.so.1")
    put(root / "plugins", "libplugin.so", needs=("libqt.so.5",))
    assert world.check(target=str(root)).ok

    base.unlink()
    assert [f.names for f in world.check(target=str(root)).findings] == [("libbase.so.1",)]


@pytest.mark.parametrize(
    ("soname", "version", "code"),
    [
        ("libc.so.6", "GLIBC_2.99", "glibc-too-old"),
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "libstdcxx-too-old"),
    ],
)
def test_a_newer_libstdcxx_is_provided_and_a_newer_glibc_only_explained(
    world, soname, version, code
):
    newer = versioned(world.home / "newer", soname, version)
    source = "void in_0(); void f() { in_0(); }"
    library = toys.library(world.home / "libuser.so", needs=[newer], source=source)

    (finding,) = world.check(target=str(library)).findings
    assert (finding.code, version in finding.message) == (code, True)
    assert codes(world.fix(target=str(library))) == ([code] if code == "glibc-too-old" else [])


@pytest.mark.slow
def test_check_names_the_command_that_repairs_a_package(world):
    package(world, "vision", {"core": ("libGL.so.99",)})
    package(world, "sound", {"core": ()})
    put(world.home / "gl", "libGL.so.99")
    (finding,) = world.check().findings
    assert f"libshim fix {world.env}`" in finding.hint

    assert world.as_conda().fix().ok

    assert world.check().ok
    assert not world.fix().changed
    code = "import {0}; {0}.load('core'); print('libGL' in open('/proc/self/maps').read())"
    assert world.run(world.python, "-c", code.format("vision")).stdout == "True\n"
    assert world.run(world.python, "-c", code.format("sound")).stdout == "False\n"
    assert not list(world.env.glob(".libshim/*/exported/*"))


@pytest.mark.parametrize(
    ("init", "is_error"),
    [
        ("from . import tbb\n", True),
        ("try:\n from . import tbb\nexcept ImportError: pass\n", False),
    ],
)
def test_a_plugin_is_an_error_only_if_the_package_imports_it_at_once(world, init, is_error):
    package(world, "jit", {"core": (), "tbb": ("libtbb.so.99",)}, init)
    report = world.check()
    assert [(n.name, n.required) for n in report.needs] == [("libtbb.so.99", is_error)]
    assert report.ok != is_error


@pytest.mark.parametrize("requires", [["engine"], []])
def test_a_library_that_a_requirement_loads_first_is_no_alarm(world, requires):
    world.add_distribution("engine", "1.0", [put(world.site / "engine/lib", "libengine.so")])
    package(world, "addon", {"ops": ("libengine.so",)}, requires=requires)
    assert world.check().ok == bool(requires)


def test_a_name_that_is_composed_at_run_time_needs_its_package(world):
    package(world, "audio", {}, "ctypes.CDLL('lib' + 'SND'.lower() + '.so.99')")
    put(world.home / "snd", "libsnd.so.99")
    for need, message in [
        ("libsnd.so.99", "cannot tell which package"),
        ("nope:libsnd.so.99", "imported as `nope`"),
    ]:
        with pytest.raises(InputError, match=message):
            world.fix(needs=[need])

    assert world.fix(needs=["audio:libsnd.so.99"]).ok
    assert world.run(world.python, "-c", "import audio").returncode == 0
