"""A distribution's library that reads files where its package would have installed them."""

import shutil

import pytest

from libshim.commands.export import export
from libshim.commands.fix import fix_from_file, fix_from_lock
from libshim.commands.lock import lock
from libshim.commands.store import prune
from libshim.model.errors import LibshimError
from libshim.model.progress import NULL_PROGRESS
from libshim.repair.mode import RepairMode
from tests.real.test_distribution import apt, either, packages, site  # noqa: F401
from tests.support import toys
from tests.support.releases import earlier_release
from tests.support.world import World, codes

# ruff: noqa: F811

WORDS = "usr/share/libshim-toy/words"
PLUGIN = "usr/lib/libshim-toy/plugin.so"
SPEAKER = f"""
#include <dlfcn.h>
#include <stdio.h>
static char line[99];
const char *speak(void) {{
    FILE *file = fopen("/{WORDS}", "r");
    return file ? fgets(line, sizeof line, file) : "no words";
}}
const char *play(void) {{
    void *plugin = dlopen("/{PLUGIN}", RTLD_NOW);
    return plugin ? ((const char *(*)(void))dlsym(plugin, "play"))() : dlerror();
}}
"""
PACKAGE = """
import ctypes
_library = ctypes.CDLL("libspeaker.so.1")
def call(name):
    function = getattr(_library, name)
    function.restype = ctypes.c_char_p
    return function().decode()
"""
AGREE = RepairMode(consent=lambda plan: True)


def build_speaker(site):
    return toys.library(site.directory / "made/libspeaker.so.1", source=SPEAKER, flags=["-lc"])


def install_user(world):
    (world.site / "user").mkdir()
    (world.site / "user/__init__.py").write_text(PACKAGE)


def publish_split(site, words=b"hello", **relation):
    """Publish the library, with its words in a package of their own."""
    site.add("libspeaker1", build_speaker(site), **(relation or {"depends": ["words"]}))
    site.repository.add("words", {WORDS: words}, Architecture="all")
    site.repository.publish()


def call(world, name="speak", python=None):
    done = world.run(python or world.python, "-c", f"import user; print(user.call({name!r}))")
    return (done.stdout + done.stderr).strip()


@either
def test_a_library_reads_the_files_of_its_own_package(site):
    files = {f"{site.repository.LIB}/libspeaker.so.1": build_speaker(site), WORDS: b"hello"}
    site.repository.add("libspeaker1", files)
    site.repository.publish()
    install_user(site)

    report = site.fix(offline=False)

    assert (codes(report), call(site)) == ([], "hello")
    sees = f"import os; print(os.path.exists('/{WORDS}'))"
    assert site.run(site.python, "-c", sees).stdout == "False\n"
    assert site.run(site.python, "-c", f"import user; {sees}").stdout == "True\n"


@apt
@pytest.mark.parametrize("relation", [{"depends": ["words"]}, {"Recommends": "words"}])
def test_a_package_of_data_comes_along(site, relation):
    publish_split(site, **relation)
    install_user(site)

    assert packages(site.fix(offline=False)) == ["libspeaker1", "words"]

    assert call(site) == "hello"


@apt
def test_a_plugin_comes_with_what_it_links_and_a_tool_stays_behind(site):
    source = 'const char *play(void) { return "music"; }'
    plugin = toys.library(site.directory / "made/plugin.so", source=source, needs=[site.base])
    add = site.repository.add
    add("speaker-plugins", {PLUGIN: plugin}, depends=["foundation"], project="speaker")
    add("speaker-tools", {"usr/bin/speak": b"tool"}, project="speaker")
    recommends = "speaker-plugins, speaker-tools"
    site.add("libspeaker1", build_speaker(site), project="speaker", Recommends=recommends)
    site.repository.publish()
    install_user(site)

    assert packages(site.fix(offline=False)) == ["foundation", "libspeaker1", "speaker-plugins"]

    assert call(site, "play") == "music"


@apt
def test_a_program_that_is_a_target_reads_them_too(site):
    publish_split(site)
    source = "#include <stdio.h>\nchar *speak(void); int main(void) { return puts(speak()) < 0; }"
    toys.compile_c(site.app, source, site.directory / "made/libspeaker.so.1")

    site.fix_app()

    assert site.prints() == "hello"


@apt
def test_data_that_is_lost_is_noticed_and_fetched_again(site):
    publish_split(site)
    install_user(site)
    site.fix(offline=False)

    next(site.home.glob(f".local/share/libshim/store/entries/*/{WORDS}")).unlink()

    assert "stale-shim" in codes(site.check())
    assert site.fix(offline=False).findings == ()
    assert call(site) == "hello"


@apt
def test_a_lone_copy_of_such_a_library_is_never_called_sound(site):
    install_user(site)

    report = site.fix(search=[build_speaker(site).parent])

    assert call(site) == "no words"
    [finding] = [each for each in report.findings if each.code == "missing-data"]
    assert "`/usr/share/libshim-toy`" in finding.message
    assert "missing-data" in codes(site.check())


@apt
def test_a_lock_pins_data_from_another_package(site):
    publish_split(site)
    install_user(site)
    site.fix(offline=False)
    path, _ = lock(site.request(), "data.lock")
    site.undo()
    shutil.rmtree(site.host.data_directory)
    assert fix_from_lock(site.request(), path, AGREE).report.ok
    assert call(site) == "hello"

    site.undo()
    shutil.rmtree(site.host.data_directory)
    site.repository.add("words", {WORDS: b"HELLO"}, version="9", Architecture="all")
    site.repository.publish()
    with pytest.raises(LibshimError, match="cannot get the `data/words`"):
        fix_from_lock(site.request(), path, AGREE)


@apt
def test_a_lock_stays_small_however_many_files_the_data_has(site):
    publish_split(site)
    many = {f"{WORDS}-{number}": b"word" for number in range(300)}
    site.repository.add("words", {WORDS: b"hello", **many}, version="2", Architecture="all")
    site.repository.publish()
    install_user(site)
    site.fix(offline=False)

    _, written = lock(site.request(), "data.lock")

    assert sorted(written.consumers["user"].files) == ["data/words", "libspeaker.so.1"]


@apt
def test_a_bundle_carries_the_data(site, tmp_path):
    publish_split(site)
    install_user(site)
    site.fix(offline=False)
    export(site.request(), str(tmp_path / "bundle.zip"), NULL_PROGRESS)
    node = World(tmp_path / "node")
    install_user(node)

    report = fix_from_file(node.request(), str(tmp_path / "bundle.zip"), RepairMode()).report

    shutil.rmtree(site.home)
    assert (codes(report), call(node)) == ([], "hello")


@apt
def test_prune_keeps_the_data_package_of_a_copied_environment(site):
    publish_split(site)
    install_user(site)
    site.fix(offline=False)
    copy = shutil.copytree(site.env, site.env.with_name("copy"), symlinks=True)
    shutil.rmtree(site.env)

    prune(site.host, NULL_PROGRESS, dry_run=False)

    assert call(site, python=copy / "bin/python") == "hello"


def fix_with_release(site, release):
    """Let an earlier release fix the environment. It runs apt as this site has configured it."""
    configuration = site.directory / "apt.conf"
    configuration.write_text(f'Dir::Etc "{site.root}/etc/apt";\n')
    site.variables = {**site.variables, "APT_CONFIG": configuration, "LIBSHIM_DISTRIBUTION": "on"}
    done = site.run(release.python, "-m", "libshim", "fix", site.env, "--yes", **site.variables)
    assert done.returncode == 0, done.stderr


@apt
def test_a_fix_that_a_release_made_without_the_data_is_named_and_mended(site):
    publish_split(site)
    install_user(site)
    fix_with_release(site, earlier_release("0.2.0"))
    assert call(site) == "no words"

    assert "`/usr/share/libshim-toy`" in site.cli("check", site.env).stdout
    assert "warning" not in site.cli("fix", site.env, "--yes").stdout

    assert call(site) == "hello"
