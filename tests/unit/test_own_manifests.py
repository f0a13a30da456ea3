"""Users' and sites' own manifests, and what they may not say."""

import re
import shutil

import pytest

from libshim.knowledge import Knowledge
from libshim.knowledge.schema import render_json_schema
from libshim.model.errors import InputError
from tests.support import toy_packages
from tests.support.accounts import PROJECT
from tests.support.hosts import KNOWLEDGE
from tests.support.indexes import serve
from tests.support.world import toy

EXAMPLE = re.findall(r"```toml\n(.*?)```", (PROJECT / "docs/manifests.md").read_text(), re.S)[0]
HEAD = 'name = "acme"\ntitle = "Acme"\ndistributions = ["acme"]\nmodules = ["acme"]\n'
STACK = HEAD + "files.linux = {}\n"
FAMILY = 'family = [{{ id = "x", title = "X", {} }}]'


def knowing(*folders):
    return Knowledge(custom_folders=lambda: folders)


@pytest.mark.slow
def test_the_guides_example_is_all_that_an_in_house_package_needs(world):
    code = "import ctypes; ctypes.CDLL('lib' + 'solver'.lower() + '.so.%d' % len('ab'))"
    toy_packages.write(world.site, {"acme/__init__.py": code})
    world.add_distribution("acme", "1.0")
    config = {"config.toml": 'manifests = "ours"', "ours/acme.toml": EXAMPLE}
    toy_packages.write(world.host.user_config_directory, config)
    assert "libsolver.so.2" in world.run(world.python, "-c", "import acme").stderr

    with serve(world.directory / "server") as server:
        library = toy("libsolver.so.2").read_bytes()
        server.add_wheel("acme-solver", "2.3", {"lib/libsolver.so.2": library})
        fixed = world.cli("fix", "--yes", world.env, **server.variables)

    assert fixed.returncode == 0, fixed.stdout + fixed.stderr
    assert world.run(world.python, "-c", "import acme").returncode == 0
    assert len(EXAMPLE.splitlines()) <= 10


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STACK + 'modul = ["x"]', "unknown field `modul`: expected one of .*`modules`"),
        (HEAD + 'files.linux.open = ["x"]', "`open`: expected one of .*`opens`.* at `files"),
        (HEAD + "files.mac = {}", "expected one of `linux` and `windows`"),
        (STACK + 'uses = "cuda"', "Expected `array`, got `str` - at `uses`"),
        (STACK + 'uses = ["rocm"]', "`uses` has `rocm`: expected one of .*`cuda`"),
        (FAMILY.format('kind = "lib"'), r"expected one of .*`general`.* at `family\[0\].kind`"),
        ('title = "x"', "missing required field `name`"),
        ("name = acme", "line 1"),
        ("format = 2\nnovel = 1", "newer libshim: its format is 2"),
        (STACK.replace('s = ["acme"]', 's = ["Acme_X"]', 1), "`distributions` has `Acme_X`"),
        (STACK.replace('modules = ["acme"]', 'modules = ["torch"]'), "`modules` has `torch`"),
        (STACK + 'minimums.cudnn = "new"', "`minimums.cudnn` has `new`: expected a version"),
        ('package = [{ wheel = "a", families = ["zlib"], versions = "2" }]', "`package.versions`"),
        ('family = [{ id = "cudnn", title = "X" }]', "`id` has `cudnn`"),
        # It can run nothing.
        (STACK + 'verify_script = "/tmp/x.py"', "`verify_script` .* runs nothing"),
        (STACK + 'variables.LD_PRELOAD = "x"', "`LD_PRELOAD`: expected .* `ACME_"),
        (STACK + 'variables."" = "x"', "expected a variable of its own"),
        (STACK + 'variables.ACME_PLUGIN = "x.so"', "not a file"),
        (STACK + 'toolkit.jit_variables.PYTHONPATH = "x"', "`PYTHONPATH`"),
        (STACK + 'tools = { families = ["ptxas"], variable = "PYTHONPATH" }', "`PYTHONPATH`"),
        ('name = "ld"\ntitle = "x"\nvariables.LD_AUDIT = "x"', "`LD_AUDIT`, which is another"),
        (STACK.replace('"acme"', '"../a"', 1), "`name` has `../a`"),
        (STACK.replace('s = ["acme"]', 's = ["a$(id)"]', 1), "`distributions`"),
        (STACK + 'toolkit.carriers = ["a\\nexpect b"]', "`toolkit.carriers`"),
        (HEAD + 'files.linux.required = ["../../x.so"]', "`files.linux.required`"),
        (HEAD + 'files.linux.one_of = { "../../x.so" = "x" }', "has `..` in it"),
        (HEAD + 'files.linux.builds = { extends = "torch", file = "{}{}" }', "`files.*file`"),
        (HEAD + 'files.linux.opens = ["/tmp/x.so"]', "`files.linux.opens`"),
        (HEAD + 'files.linux.opens = ["l{toolkit.real}.so"]', "only {toolkit} and {declared}"),
        (STACK + 'cpu_builds = [{ why = "{package.__class__}" }]', "`cpu_builds.why`"),
        (STACK + 'cpu_builds = [{ why = "", pip = ["a; id"] }]', "`cpu_builds.pip`"),
        (FAMILY.format('folder = "../../bin"'), "`family.folder`"),
        (FAMILY.format('linux = ["../x"]'), "`family.linux`"),
        # The driver and glibc stay the administrator's.
        ('name = "cuda"\ntitle = "x"', "`name` is `cuda`"),
        ('package = [{ conda = "a", families = ["glibc"] }]', "only an administrator"),
        ('alias = [{ wanted = ["libcuda.so.1"], actual = ["a.so"], reason = "" }]', "only an adm"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(tmp_path, text, words):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"(?s)`{tmp_path}/mine.toml`.*{words}"):
        knowing(tmp_path).family_of("libz.so.1")


@pytest.mark.slow
def test_a_mistake_is_the_users_error_and_does_not_prevent_an_undo(world):
    toy_packages.write(world.home, {"m/mine.toml": "nonsense"})
    for folder, words in (("m", "mine.toml"), ("absent", "cannot read the folder")):
        done = world.cli("check", world.env, LIBSHIM_MANIFESTS=folder)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 3)
        assert words in done.stderr
    assert world.cli("undo", world.env, LIBSHIM_MANIFESTS="m").returncode == 0


def test_a_stack_replaces_a_weaker_one_of_its_name(tmp_path):
    toy_packages.write(tmp_path, {"site/a.toml": STACK, "my/b.toml": STACK.replace("Acme", "Mine")})
    for name in ("torch", "tensorflow"):
        shutil.copy(KNOWLEDGE.directory / f"stacks/{name}.toml", tmp_path / "site")
    stacks = knowing(tmp_path / "my", tmp_path / "site").stacks
    assert stacks.pop("acme").title == "Mine"
    assert stacks == KNOWLEDGE.stacks


def test_the_published_schema_is_current():
    command = "scripts/dev python -m libshim.knowledge.schema > docs/manifest.schema.json"
    is_current = (PROJECT / "docs/manifest.schema.json").read_text() == render_json_schema()
    assert is_current, f"run `{command}`"


@pytest.mark.parametrize(
    ("name", "serves"),
    [
        ("librocblas.so.4", "GPU back ends"),
        ("libamdhip64.so.6", "GPU back ends"),
        ("libnvinfer.so.10", "GPU back ends"),
        ("librocksdb.so", ""),
        ("libamd.so.3", ""),
        ("libnvme.so.1", ""),
        ("libhipercontracer.so.1", ""),
    ],
)
def test_a_library_is_not_an_extra_for_only_beginning_like_one(name, serves):
    assert Knowledge().parts.describe_libraries([name]) == serves
