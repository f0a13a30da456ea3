"""A small machine to test on: a toy TensorFlow, toy CUDA libraries and the real loader."""

import json
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from libshim.commands.check import check
from libshim.commands.fix import fix
from libshim.commands.undo import undo
from libshim.formats.options import parse_alias, parse_need
from libshim.repair.mode import RepairMode
from libshim.repair.request import Request
from tests.support import toys
from tests.support.cache import cached
from tests.support.hosts import KNOWLEDGE, isolated_host

CUDNN_PARTS = ["ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"]
# By toolkit: each library's soname suffix, its own version, and what it links.
TOOLKITS = {
    "10.1": {
        "cudart": ("10.1", "10.1.243"),
        "cublasLt": ("10", "10.2.1.243"),
        "cublas": ("10", "10.2.1.243", "cublasLt"),
        "cufft": ("10", "10.1.1.243"),
        "curand": ("10", "10.1.1.243"),
        "cusolver": ("10", "10.2.0.243"),
        "cusparse": ("10", "10.3.0.243"),
    },
    "11.8": {
        "cudart": ("11.0", "11.8.89"),
        "cublasLt": ("11", "11.11.3.6"),
        "cublas": ("11", "11.11.3.6", "cublasLt"),
        "cufft": ("10", "10.9.0.58"),
        "curand": ("10", "10.3.0.86"),
        "cusolver": ("11", "11.4.1.48", "cublas", "cublasLt"),
        "cusparse": ("11", "11.7.5.86"),
    },
    "12.3": {
        "cudart": ("12", "12.3.101"),
        "nvJitLink": ("12", "12.3.101"),
        "cublasLt": ("12", "12.3.4.1"),
        "cublas": ("12", "12.3.4.1", "cublasLt"),
        "cufft": ("11", "11.0.12.1"),
        "cusparse": ("12", "12.2.0.103", "nvJitLink"),
        "cusolver": ("11", "11.5.4.101", "cublas", "cusparse", "nvJitLink"),
    },
}
# By release: the CUDA that it was built with, and the suffix of each name that it opens.
_STEMS = ["cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "cudnn"]
BUILDS = {
    "2.2.0": ("10.1", ["10.1", "10", None, "10", "10", "10", "10", "7"]),
    "2.3.0": ("10.1", ["10.1", "10", None, "10", "10", "10", "10", "7"]),
    "2.4.0": ("11.0", ["11.0", "11", "11", "10", "10", "10", "11", "8"]),
    "2.13.1": ("11.8", ["11.0", "11", "11", "10", "10", "11", "11", "8"]),
    "2.16.1": ("12.3", ["12", "12", "12", "11", None, "11", "12", "8"]),
}

_OPENER = """
void *dlopen(const char *, int);
void *volatile opened;
int toy_open(const char *name) { opened = dlopen(name, 2); return opened != 0; }
"""
_PACKAGE = """
import ctypes, os
from tensorflow import python
_here = os.path.dirname(__file__)
ctypes.CDLL(os.path.join(_here, "python", "_pywrap_tensorflow_internal.so"))
_framework = ctypes.CDLL(os.path.join(_here, "libtensorflow_framework.so.2"))

def libraries(names={names!r}):
    "The file that the loader gives for each name, or None."
    found = dict.fromkeys(names)
    for name in names:
        if _framework.toy_open(name.encode()):
            link_map = ctypes.c_void_p.in_dll(_framework, "opened").value
            path = ctypes.c_char_p.from_address(link_map + 8).value
            found[name] = os.path.realpath(os.fsdecode(path))
    return found
"""


def toy(soname, *, needs=(), **keywords):
    """A compiled library, kept between runs. `needs` holds sonames, or files to link against."""
    needs = [toy(need) if isinstance(need, str) else need for need in needs]

    def build(directory):
        toys.library(directory / soname, needs=needs, **keywords)

    return cached("toy", (soname, needs, sorted(keywords.items())), build) / soname


def put(folder, soname, version=None, **keywords):
    """Installs a toy as NVIDIA does: a file named for its version, and a link by its soname."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / (f"{soname.partition('.so')[0]}.so.{version}" if version else soname)
    shutil.copyfile(toy(soname, **keywords), file)
    if file.name != soname:
        (folder / soname).unlink(missing_ok=True)
        (folder / soname).symlink_to(file.name)
    return file


def toolkit(folder, cuda, *, without=(), only=None):
    libraries = TOOLKITS[cuda]
    for stem, (suffix, version, *needs) in libraries.items():
        if stem not in without and (only is None or stem in only):
            sonames = tuple(f"lib{need}.so.{libraries[need][0]}" for need in needs)
            put(folder, f"lib{stem}.so.{suffix}", version, needs=sonames, runpath="$ORIGIN")
    return folder


def cudnn(folder, version):
    major = version.partition(".")[0]
    put(folder, f"libcudnn.so.{major}", version, runpath="$ORIGIN")
    for part in KNOWLEDGE.families["cudnn"].required_parts["9"] if major == "9" else ():
        put(folder, f"libcudnn_{part}.so.9", version)
    for part in CUDNN_PARTS if major == "8" else ():
        needs = () if part == "ops_infer" else ("libcudnn_ops_infer.so.8",)
        put(folder, f"libcudnn_{part}.so.8", version, needs=needs, runpath="$ORIGIN")
    return folder


def xla_tools(root, version):
    text = f'char t[] = "Cuda compilation tools, release {version.rpartition(".")[0]}, V{version}";'
    (root / "bin").mkdir(parents=True, exist_ok=True)
    shutil.copy(toy("ptxas", source=text), root / "bin/ptxas")
    (root / "nvvm/libdevice").mkdir(parents=True, exist_ok=True)
    (root / "nvvm/libdevice/libdevice.10.bc").write_bytes(b"BC\xc0\xde")
    return root


def snapshot(folder):
    """Everything about a tree that `undo` has to restore."""
    state = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode)
            content = (status.st_size, status.st_mtime_ns) if is_file else None
            target = os.readlink(path) if path.is_symlink() else None
            state[str(path.relative_to(folder))] = (status.st_mode, content, target)
    return state


def snapshot_without_cache(folder):
    """Return a snapshot without libshim's own cache, which any look may fill."""
    return {path: state for path, state in snapshot(folder).items() if "home/.cache" not in path}


def contents(files):
    """Return the bytes of each file, which tell a copy in the store as well as its original."""
    return sorted(Path(file).read_bytes() for file in files)


def codes(report, severity=None):
    """Of the findings that do not depend on this machine's driver and its /usr/local/cuda."""
    ignored = {"driver-not-visible", "xla-tools-missing"}
    findings = [f for f in report.findings if severity in (None, f.severity)]
    return [finding.code for finding in findings if finding.code not in ignored]


class World:
    """`root` stands for `/`, though the system's own libraries are the real ones."""

    def __init__(self, directory, *, name="env", python=None):
        self.directory = directory
        self.root, self.home = directory / "root", directory / "home"
        for shared in ("etc/ld.so.cache", "lib", "lib64", "usr/lib", "usr/lib64", "proc"):
            (self.root / shared).parent.mkdir(parents=True, exist_ok=True)
            if os.path.exists(f"/{shared}") and not (self.root / shared).exists():
                (self.root / shared).symlink_to(f"/{shared}")
        self.home.mkdir(exist_ok=True)
        self.variables, self.knowledge = {}, KNOWLEDGE
        self.env, self.python = directory / name, directory / name / "bin/python"
        base = Path(os.path.realpath(python or sys.executable))
        self.site = self.env / "lib" / base.name / "site-packages"
        self.site.mkdir(parents=True)
        self.python.parent.mkdir()
        self.python.symlink_to(base)
        config = f"home = {base.parent}\ninclude-system-site-packages = false\n"
        (self.env / "pyvenv.cfg").write_text(config)
        self.names = []

    def install_tensorflow(self, version, *, cudnn_header=None, functions=()):
        for old in self.site.glob("tensorflow*"):
            shutil.rmtree(old)
        cuda, suffixes = BUILDS[version]
        stems = {stem: suffix for stem, suffix in zip(_STEMS, suffixes, strict=True) if suffix}
        self.names = [f"lib{stem}.so.{suffix}" for stem, suffix in stems.items()]
        package = self.site / "tensorflow"
        titles = ["CudaRuntime" if s == "cudart" else s[0].upper() + s[1:] for s in stems]
        source = _OPENER + "".join(f"void Get{t}DsoHandle(void) {{}}" for t in [*titles, "Cupti"])
        source += "".join(f'char *use_{name} = "\\0{name}";' for name in functions)
        framework = "libtensorflow_framework.so.2"
        put(package, framework, source=source, runpath="$ORIGIN")
        put(
            package / "python",
            "_pywrap_tensorflow_internal.so",
            needs=(framework,),
            runpath="$ORIGIN/..",
        )
        macros = {"CUDA": cuda, **{stem.upper(): suffix for stem, suffix in stems.items()}}
        macros["CUPTI"] = "12" if cuda.startswith("12") else cuda
        texts = {
            "__init__.py": _PACKAGE.format(names=self.names),
            "python/__init__.py": "",
            "python/platform/build_info.py": "is_cuda_build = True\n",
            "include/external/local_config_cuda/cuda/cuda/cuda_config.h": "".join(
                f'#define TF_{name}_VERSION "{value}"\n' for name, value in macros.items()
            ),
        }
        if cudnn_header:
            text = "#define CUDNN_MAJOR {}\n#define CUDNN_MINOR {}\n".format(*cudnn_header)
            texts["include/third_party/gpus/cudnn/include/cudnn_version.h"] = text
        for name, text in texts.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text)
        self.add_distribution("tensorflow", version)
        return self

    def add_distribution(self, name, version, files=()):
        metadata = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (metadata / "RECORD").write_text("".join(f"{f.relative_to(self.site)},,\n" for f in files))
        return metadata

    def as_conda(self):
        (self.env / "conda-meta").mkdir()
        return self

    @property
    def host(self):
        return replace(isolated_host(self.directory, **self.variables), root=self.root)

    def request(self, **flags):
        lists = {key: tuple(map(str, v)) if isinstance(v, list) else v for key, v in flags.items()}
        for key in ("needs", "forget"):
            lists[key] = tuple(map(parse_need, lists.get(key, ())))
        lists["aliases"] = dict(map(parse_alias, lists.get("aliases", ())))
        return Request(
            **{"target": str(self.env), "host": self.host, "knowledge": self.knowledge, **lists}
        )

    def check(self, **flags):
        return check(self.request(**flags)).report

    def fix(self, *, offline=True, dry_run=False, yes=True, **flags):
        request = self.request(**flags)
        consent = (lambda plan: True) if yes else None
        return fix(request, RepairMode(offline, dry_run, consent)).report

    def undo(self):
        return undo(self.request())

    def run(self, *command, **variables):
        """In a fresh process that has none of `self.variables`."""
        base = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "PYTHONDONTWRITEBYTECODE": "1"}
        base["LIBSHIM_DISTRIBUTION"] = "off"
        return subprocess.run(
            [str(word) for word in command],
            env={**base, **{name: str(value) for name, value in variables.items()}},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=False,
        )

    def cli(self, *arguments, **variables):
        """The real command, which sees the real `/`."""
        variables = {**self.variables, "PYTHONDONTWRITEBYTECODE": "", **variables}
        return self.run(sys.executable, "-m", "libshim", *arguments, **variables)

    def loaded(self, names=None, *, advice="", **variables):
        """What the real loader gives the toy TensorFlow. `advice` is expected on standard error."""
        names = names or self.names
        code = f"import json, tensorflow as t; print(json.dumps(t.libraries({names})))"
        done = self.run(self.python, "-c", code, **variables)
        assert done.returncode == 0, done.stderr
        assert len(done.stderr.splitlines()) == bool(advice), done.stderr
        assert advice in done.stderr
        return {name: path and Path(path) for name, path in json.loads(done.stdout).items()}

    def has_gpu(self, **keywords):
        return all(self.loaded(**keywords).values())
