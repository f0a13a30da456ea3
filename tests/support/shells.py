"""A shim with a toy library, and real shells to activate it in."""

import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from libshim.shims import layout, shells

WATCHED = ("torch-", "nvidia_", "tensorflow-")
INSTALLED = ("nvidia_cudnn_cu12-8.9.dist-info", "tensorflow-2.16.1.dist-info")
AWKWARD = "a b'c\"d $HOME !x `id` *?[a] (x86) %OS% & \\ {x,y} #~ 环境"

COMMANDS = {
    "sh": ["dash", "-eu"],
    "bash": ["bash", "--norc", "-eu", "-O", "expand_aliases", "-O", "failglob"],
    "zsh": ["zsh", "-feu", "-o", "nomatch"],
    "fish": ["fish", "--no-config"],
    "tcsh": ["tcsh", "-fe"],
}


@dataclass
class Shim:
    prefix: Path
    system: str = "linux"
    root: Path | None = None

    def __post_init__(self):
        self.root = self.root or self.prefix / "share/libshim"
        self.site = self.prefix / "lib/site-packages"
        for name in (*INSTALLED, "numpy-1.26.dist-info", "torchvision-0.1.dist-info"):
            (self.site / name).mkdir(parents=True)
        self.activation = shells.Activation(
            self.root, self.system, self.prefix, (self.site,), WATCHED, INSTALLED
        )
        write_files(self.prefix, shells.conda_scripts(self.activation))
        self.exported = self.generation("g1")
        (self.root / layout.POINTER_FILE).write_text("g1\ntensorflow\n")

    def generation(self, name):
        """Writes a generation without switching to it, and gives its exported folder."""
        files = {
            **shells.generation_files(self.activation),
            f"{layout.EXPORTED_FOLDER}/libtoy.so": b"",
        }
        write_files(self.root / name, files)
        return os.path.realpath(self.root / name / layout.EXPORTED_FOLDER)

    def script(self, shell, deactivate=False):
        text = shells.render_script(shell, self.activation, generation="g1", deactivate=deactivate)
        return os.fsencode(text)


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def awkward_names(seed, count, alphabet=AWKWARD + "=^|<>,@\t-é😀‘“"):
    generator = random.Random(seed)
    return ["".join(generator.choices(alphabet, k=generator.randint(1, 12))) for _ in range(count)]


def run_session(command, lines, directory, **variables):
    """Runs `lines` in one shell, which must print nothing. Gives its variables at each `LOOK`."""
    looks = []
    with (directory / "session").open("w") as session:
        for line in lines:
            if line == "LOOK":
                looks.append(directory / f"look{len(looks)}")
                line = f"/usr/bin/env -0 > {looks[-1].name}"
            print(line, file=session)
    defaults = {"PATH": "/usr/bin:/bin", "HOME": str(directory), "LANG": "C.UTF-8"}
    done = subprocess.run(
        [*command, "session"],
        cwd=directory,
        env={name: str(v) for name, v in {**defaults, **variables}.items() if v is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stdout + done.stderr
    return [_variables(look) for look in looks]


def library_paths(looks):
    return [look.get("LD_LIBRARY_PATH") for look in looks]


def _variables(look):
    pairs = (os.fsdecode(pair).partition("=") for pair in look.read_bytes().split(b"\0"))
    return {name: value for name, _, value in pairs if name not in ("", "_")}
