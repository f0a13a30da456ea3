"""The batch files, in Wine's cmd.

It cannot show two things. It expands a `%` inside a variable's value, which Windows does not, and
it has no `chcp 65001`, which a path outside ASCII needs when it is written into a script.
"""

import ast
import re
import shutil
from dataclasses import replace
from pathlib import PureWindowsPath

import pytest

from libshim.shims import shells
from tests.support import wine
from tests.support.shells import INSTALLED, Shim, awkward_names, write_files

AWKWARD = "a b (x86) !OS! & ^ = ' $x [a] 环境"
BEFORE = r"C:\Program Files (x86)\a&b;;C:\!x!;"
ON = r'pushd "%ENV%\etc\conda"' + "\r\n@call activate.d\\libshim.bat\r\n@popd"
OFF = ON.replace("activate.d", "deactivate.d")


def cmd(directory, *lines, **variables):
    """`PATH` at each `LOOK`. The scripts must print nothing, and leave no variable behind."""
    # cmd cannot print text outside its code page, but a child can write down what it inherits.
    look = '"%PYTHON%" -S look.py'
    steps = ['set "PATH=%BEFORE%"', *(look if line == "LOOK" else line for line in lines)]
    write_files(
        directory,
        {
            "session.bat": "".join(f"@{step}\r\n" for step in steps).encode(),
            "look.py": b"import nt\n"
            b"assert not [name for name in nt.environ if 'libshim' in name.lower()]\n"
            b"print(ascii(nt.environ.get('PATH')))",
        },
    )
    variables = {"BEFORE": BEFORE, "PYTHON": wine.python("3.8"), **variables}
    done = wine.run("cmd", "/c", "session.bat", variables=variables, cwd=directory, timeout=120)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    # Unlike Windows, Wine echoes labels and the commands that `@call` runs.
    printed = re.sub(r'\n[A-Z]:.*>(:\w+|.*\.bat"?) *\n', "", done.stdout)
    return [ast.literal_eval(line) for line in printed.splitlines()]


def exported(prefix, generation="g1"):
    return wine.windows_path(prefix / "share/libshim" / generation / "exported")


def as_on_windows(shim):
    """The same shim, described by the paths that Windows knows it by."""
    root, prefix, *sites = (
        PureWindowsPath(wine.windows_path(path))
        for path in (shim.root, shim.prefix, *shim.activation.sites)
    )
    return replace(shim.activation, root=root, prefix=prefix, sites=tuple(sites))


@pytest.fixture
def shim(tmp_path):
    return Shim(tmp_path / "env", "windows")


def test_a_round_trip_in_a_moved_environment(tmp_path, shim):
    prefix = shim.prefix.rename(tmp_path / AWKWARD)
    seen = cmd(tmp_path, OFF, "LOOK", ON, ON, "LOOK", OFF, "LOOK", ENV=prefix)
    assert seen == [BEFORE, f"{exported(prefix)};{BEFORE}", BEFORE]


def test_a_new_generation_and_the_users_own_changes(tmp_path, shim):
    shim.generation("g2")
    steps = [ON, r"echo g2> env\share\libshim\current", 'set "PATH=mine;%PATH%"', ON, "LOOK"]
    assert cmd(tmp_path, *steps, OFF, "LOOK", ENV=shim.prefix) == [
        f"{exported(shim.prefix, 'g2')};mine;{BEFORE}",
        f"mine;{BEFORE}",
    ]


def test_the_entry_goes_among_condas_own(tmp_path, shim):
    prefix = wine.windows_path(shim.prefix)
    before = rf"{prefix};{prefix}\bin"
    assert cmd(tmp_path, ON, "LOOK", OFF, "LOOK", ENV=prefix, BEFORE=before) == [
        rf"{prefix};{exported(shim.prefix)};{prefix}\bin",
        before,
    ]


def test_a_quoted_entry_runs_nothing(tmp_path, shim):
    steps = ['set PATH="C:\\a&echo oops";C:\\b', OFF, "LOOK", ON, "LOOK"]
    assert cmd(tmp_path, *steps, ENV=shim.prefix) == [
        r'"C:\a&echo oops";C:\b',
        rf"{exported(shim.prefix)};C:\a&echo oops;C:\b",
    ]


def test_an_unset_path(tmp_path, shim):
    seen = cmd(tmp_path, "set PATH=", ON, "LOOK", OFF, "LOOK", ENV=shim.prefix)
    assert seen == [exported(shim.prefix), None]


def test_nothing_is_exported_from_an_absent_or_stale_shim(tmp_path):
    shims = [Shim(tmp_path / str(number), "windows") for number in range(6)]
    shutil.rmtree(shims[0].root)
    (shims[1].root / "current").unlink()
    shutil.rmtree(shims[2].root / "g1")
    (shims[3].root / "g1/exported/libtoy.so").unlink()
    (shims[4].site / "Torch-2.3.dist-info").mkdir()
    (shims[5].site / INSTALLED[0]).rmdir()
    shims.append(Shim(tmp_path / "a;b", "windows"))
    sound = Shim(tmp_path / "sound", "windows")
    sound.activation = replace(sound.activation, sites=(sound.prefix / "absent", sound.site))
    sound.generation("g1")
    steps = [step for s in (*shims, sound) for step in (f'set "ENV={s.prefix.name}"', ON, "LOOK")]
    assert cmd(tmp_path, *steps) == [BEFORE] * len(shims) + [f"{exported(sound.prefix)};{BEFORE}"]


def test_paths_stay_text_in_printed_scripts(tmp_path):
    alphabet = AWKWARD.removesuffix("环境")
    names = [alphabet, *awkward_names("cmd", 5, alphabet)]
    shims = [Shim(tmp_path / f"{n} {name}x", "windows") for n, name in enumerate(names)]
    steps = []
    for deactivate in (False, True):
        for shim in shims:
            text = shells.render_script(
                "cmd", as_on_windows(shim), generation="g1", deactivate=deactivate
            )
            (tmp_path / f"script{len(steps)}.bat").write_bytes(text.encode())
            steps.append(f"call script{len(steps)}.bat")
        steps.append("LOOK")
    entries = "".join(f"{exported(shim.prefix)};" for shim in reversed(shims))
    assert cmd(tmp_path, *steps) == [entries + BEFORE, BEFORE]


def test_a_hook_that_could_not_be_installed_goes_on_the_python_path(tmp_path, shim):
    write_files(shim.root, {"g1/complete/sitecustomize.py": b""})
    activation = replace(as_on_windows(shim), starts_hook=True)
    for name, deactivate in (("on.bat", False), ("off.bat", True)):
        text = shells.render_script("cmd", activation, generation="g1", deactivate=deactivate)
        (tmp_path / name).write_bytes(text.encode())
    both = ["LOOK", 'set "KEPT=%PATH%"', 'set "PATH=%PYTHONPATH%"', "LOOK", 'set "PATH=%KEPT%"']
    seen = cmd(tmp_path, "call on.bat", *both, "call off.bat", *both, PYTHONPATH="mine")
    folder = wine.windows_path(shim.root / "g1/complete")
    assert seen == [f"{folder};{BEFORE}", f"{folder};mine", BEFORE, "mine"]
