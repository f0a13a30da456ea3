"""The Linux activation scripts, each in its real shell."""

import os
import shutil
from dataclasses import replace

import pytest

from libshim.model.errors import InputError
from libshim.shims import shells
from tests.support.shells import (
    AWKWARD,
    COMMANDS,
    INSTALLED,
    Shim,
    awkward_names,
    library_paths,
    run_session,
    write_files,
)

SUFFIXES = {"fish": "fish", "tcsh": "csh"}
# As docs/guide.md tells users to, with `cat` standing where `libshim activate` does.
EVALUATE = {"fish": "/bin/cat {} | source", "tcsh": 'eval "`/bin/cat {}`"'}
EXPORT = {"fish": "set -gx {} {}", "tcsh": "setenv {} {}"}


class Terminal:
    def __init__(self, shell, directory):
        self.shell, self.directory = shell, directory

    def on(self, shim):
        return self._evaluate(shim.script(self.shell))

    def off(self, shim):
        return self._evaluate(shim.script(self.shell, deactivate=True))

    def source(self, action):
        path = f"etc/conda/{action}.d/libshim.{SUFFIXES.get(self.shell, 'sh')}"
        return f'{"source" if self.shell in SUFFIXES else "."} "$CONDA_PREFIX/{path}"'

    def export(self, name, value):
        return EXPORT.get(self.shell, "export {}={}").format(name, value)

    def run(self, *lines, **variables):
        return run_session(COMMANDS[self.shell], lines, self.directory, **variables)

    def paths(self, *lines, **variables):
        return library_paths(self.run(*lines, **variables))

    def _evaluate(self, script):
        name = f"script{len(list(self.directory.glob('script*')))}"
        (self.directory / name).write_bytes(script)
        return EVALUATE.get(self.shell, 'eval "$(/bin/cat {})"').format(name)


@pytest.fixture(params=COMMANDS)
def terminal(request, tmp_path):
    return Terminal(request.param, tmp_path)


@pytest.fixture
def dash(tmp_path):
    """For what the program that all shells share decides."""
    return Terminal("sh", tmp_path)


@pytest.fixture
def shim(tmp_path):
    return Shim(tmp_path / "env")


@pytest.mark.parametrize("before", [None, "", "/a:/b", f":/{AWKWARD}::"])
def test_a_round_trip_leaves_every_variable_as_it_was(terminal, tmp_path, before):
    shim = Shim(tmp_path / AWKWARD)
    on, off = terminal.on(shim), terminal.off(shim)
    steps = ["LOOK", off, "LOOK", on, "LOOK", on, "LOOK", off, "LOOK"]
    start, idle, once, twice, end = terminal.run(*steps, LD_LIBRARY_PATH=before)
    assert once["LD_LIBRARY_PATH"] == (f"{shim.exported}:{before}" if before else shim.exported)
    assert twice == once
    assert start == idle == end
    assert end.get("LD_LIBRARY_PATH") == before


def test_the_users_own_changes_are_kept(terminal, shim):
    change = terminal.export("LD_LIBRARY_PATH", '"/first:$LD_LIBRARY_PATH"":/last"')
    steps = [terminal.on(shim), change, terminal.off(shim), "LOOK"]
    assert terminal.paths(*steps, LD_LIBRARY_PATH="/old") == ["/first:/old:/last"]


def test_an_entry_that_the_user_made_is_not_ours_to_remove(dash, shim):
    steps = [dash.off(shim), "LOOK", dash.on(shim), dash.off(shim), "LOOK"]
    assert dash.paths(*steps, LD_LIBRARY_PATH=shim.exported) == [shim.exported] * 2


def test_a_variable_that_was_not_exported_is_kept(dash, shim):
    assert dash.paths("LD_LIBRARY_PATH=/a", dash.on(shim), "LOOK") == [f"{shim.exported}:/a"]


def test_a_new_generation_replaces_the_old_one(terminal, shim):
    newer = shim.generation("g2")
    on, switch = terminal.on(shim), "echo g2 > env/share/libshim/current"
    steps = [on, switch, on, "LOOK", terminal.off(shim), "LOOK"]
    assert terminal.paths(*steps, LD_LIBRARY_PATH="") == [newer, ""]


def test_the_entry_is_removed_after_the_shim_has_gone(dash, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    shim = Shim(tmp_path / "link/env")
    steps = [dash.on(shim), "LOOK", "rm -r real/env", dash.off(shim), "LOOK"]
    assert dash.paths(*steps) == [f"{tmp_path}/real/env/share/libshim/g1/exported", None]


@pytest.mark.parametrize("before", [None, ""])
def test_stacked_environments_come_off_in_any_order(terminal, tmp_path, shim, before):
    other = Shim(tmp_path / "env2")
    steps = ["LOOK", terminal.on(shim), terminal.on(other), "LOOK"]
    steps += [terminal.off(shim), "LOOK", terminal.off(other), "LOOK"]
    start, both, one, end = terminal.run(*steps, LD_LIBRARY_PATH=before)
    assert library_paths([both, one]) == [f"{other.exported}:{shim.exported}", other.exported]
    assert end == start


def test_a_moved_environment_uses_its_own_shim_and_packages(terminal, tmp_path, shim):
    moved = shim.prefix.rename(tmp_path / "moved 环境")
    steps = [terminal.source("activate"), "LOOK", terminal.source("deactivate"), "LOOK"]
    assert terminal.paths(*steps, CONDA_PREFIX=moved) == [
        f"{moved}/share/libshim/g1/exported",
        None,
    ]


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_conda_scripts_depend_on_neither_place_nor_generation(tmp_path, system):
    first = Shim(tmp_path / "one", system).activation
    later = replace(
        Shim(tmp_path / "two", system).activation,
        sites=(),
        watched_prefixes=(),
        installed_packages=(),
    )
    assert shells.conda_scripts(first) == shells.conda_scripts(later)
    assert not any(bytes(tmp_path) in file for file in shells.generation_files(first).values())


def test_a_shim_and_a_site_outside_the_environment(terminal, tmp_path):
    shim = Shim(tmp_path / "env", root=tmp_path / AWKWARD)
    user_site = tmp_path / f"{AWKWARD} site"
    shim.activation = replace(shim.activation, sites=(shim.site, user_site, tmp_path / "absent"))
    shim.generation("g1")
    user_site.mkdir()
    (shim.site / INSTALLED[0]).rename(user_site / INSTALLED[0])
    paths = terminal.paths(terminal.source("activate"), "LOOK", CONDA_PREFIX=shim.prefix)
    assert paths == [shim.exported]


DAMAGE = {
    "no root": lambda shim: shutil.rmtree(shim.root),
    "no pointer": lambda shim: (shim.root / "current").unlink(),
    "empty pointer": lambda shim: (shim.root / "current").write_text(""),
    "no generation": lambda shim: shutil.rmtree(shim.root / "g1"),
    "no package list": lambda shim: (shim.root / "g1/packages").unlink(),
    "no exported folder": lambda shim: shutil.rmtree(shim.exported),
    "nothing exported": lambda shim: os.unlink(f"{shim.exported}/libtoy.so"),
    "torch installed": lambda shim: (shim.site / "torch-2.3.dist-info").mkdir(),
    "in capitals": lambda shim: (shim.site / "NVIDIA_nccl-2.dist-info").mkdir(),
    "one removed": lambda shim: (shim.site / INSTALLED[1]).rmdir(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_nothing_is_exported_from_an_absent_or_stale_shim(terminal, shim, damage):
    DAMAGE[damage](shim)
    steps = ["LOOK", terminal.source("activate"), "LOOK", terminal.source("deactivate"), "LOOK"]
    start, active, end = terminal.run(*steps, CONDA_PREFIX=shim.prefix)
    assert start == active == end


def test_other_packages_and_line_ends_make_no_difference(dash, shim):
    (shim.site / "pandas-2.dist-info").mkdir()
    (shim.site / "nvidia_data").mkdir()
    (shim.root / "current").write_bytes(b"g1\r\ntensorflow\r\n")
    assert dash.paths(dash.on(shim), "LOOK") == [shim.exported]


def test_an_environment_with_no_gpu_packages(dash, shim):
    shutil.rmtree(shim.site)
    write_files(
        shim.root / "g1", shells.generation_files(replace(shim.activation, installed_packages=()))
    )
    assert dash.paths(dash.on(shim), "LOOK") == [shim.exported]


@pytest.mark.parametrize("name", ["a:b", "a;b", "$ORIGIN", "x$LIB.y", "${PLATFORM}s"])
def test_a_path_that_the_loader_would_misread_is_not_exported(dash, tmp_path, name):
    shim = Shim(tmp_path / name)
    assert dash.paths(dash.source("activate"), "LOOK", CONDA_PREFIX=shim.prefix) == [None]
    with pytest.raises(InputError, match="cannot go on `LD_LIBRARY_PATH`"):
        shim.script("bash")


def test_a_word_that_only_begins_like_a_token_is_exported(dash, tmp_path):
    shim = Shim(tmp_path / "$LIBRARY")
    assert dash.paths(dash.on(shim), "LOOK") == [shim.exported]


def test_aliases_options_and_an_empty_path_do_not_interfere(terminal, shim):
    form = "alias {} false" if terminal.shell in SUFFIXES else "alias {}=false"
    steps = [form.format(name) for name in ("ls", "grep", "cd", "cat", "sh", "printenv")]
    steps += {"fish": [], "tcsh": ["set noglob"]}.get(terminal.shell, ["set -f", "IFS=:/e"])
    steps += [terminal.export("PATH", "/nowhere"), terminal.on(shim), "LOOK"]
    assert terminal.paths(*steps, terminal.off(shim), "LOOK") == [shim.exported, None]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
@pytest.mark.slow
def test_random_paths_stay_text(terminal, tmp_path, locale):
    shims = [
        Shim(tmp_path / str(number) / name)
        for number, name in enumerate(awkward_names(f"{terminal.shell} {locale}", 10))
    ]
    steps = [*map(terminal.on, shims), "LOOK", *map(terminal.off, shims), "LOOK"]
    expected = ":".join(shim.exported for shim in reversed(shims))
    assert terminal.paths(*steps, LANG=locale) == [expected, None]


def test_a_path_that_is_not_utf8(terminal, tmp_path):
    shim = Shim(tmp_path / os.fsdecode("环境".encode("gbk")))
    assert terminal.paths(terminal.on(shim), "LOOK", LANG="C") == [shim.exported]


def test_the_git_bash_script_changes_path(tmp_path):
    bash, shim = Terminal("bash", tmp_path), Shim(tmp_path / "env", "windows")
    active, end = bash.run(bash.on(shim), "LOOK", bash.off(shim), "LOOK", PATH="/usr/bin:/bin")
    assert (active["PATH"], end["PATH"]) == (f"{shim.exported}:/usr/bin:/bin", "/usr/bin:/bin")


@pytest.mark.parametrize(
    ("system", "shell"), [("linux", "cmd"), ("linux", "ksh93"), ("windows", "lua")]
)
def test_a_shell_of_another_system_is_refused(tmp_path, system, shell):
    with pytest.raises(InputError, match=f"no `{shell}` script") as refusal:
        Shim(tmp_path, system).script(shell)
    assert "`bash`" in refusal.value.hint


def test_a_module_is_deactivated_by_unloading_it(shim):
    with pytest.raises(InputError) as refusal:
        shim.script("lua", deactivate=True)
    assert "module unload" in refusal.value.hint
