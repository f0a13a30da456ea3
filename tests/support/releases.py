"""Earlier releases, installed from this repository's history, and toy packages to download."""

import json
import os
import re

from tests.support import cache
from tests.support.accounts import PROJECT
from tests.support.world import cudnn, put, toolkit, xla_tools

COMMITS = {
    "0.1.0": "487c171335973e3b4e093e4c9f6354c81b40e421",
    "0.2.0": "5a523e47ae6b74f8ad69ae45fd14720655bc0cf4",
}
# Root obeys modes too, once it has given this up.
OBEDIENT = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
WHEELS = {
    "cudart": ("cuda-runtime", "12.3.101"),
    "nvJitLink": ("nvjitlink", "12.3.101"),
    "cublas": ("cublas", "12.3.4.1"),
    "cufft": ("cufft", "11.0.12.1"),
    "cusparse": ("cusparse", "12.2.0.103"),
    "cusolver": ("cusolver", "11.5.4.101"),
    "cudnn": ("cudnn", "8.9.7.29"),
}


class Release:
    """Calling it runs a command and gives its JSON, once the exit status is as expected."""

    def __init__(self, python):
        self.python = python

    def start(self, world, *arguments, status=0):
        variables = {**world.variables, "PYTHONDONTWRITEBYTECODE": ""}
        done = world.run(*OBEDIENT, self.python, *arguments, **variables)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def text(self, world, *arguments, status=0):
        return self.start(world, "-m", "libshim", *arguments, status=status)

    def __call__(self, world, *arguments, status=0):
        return json.loads(self.text(world, *arguments, "--json", status=status))


def earlier_release(version):
    commit = COMMITS[version]

    def build(directory):
        cache.uv("venv", "-q", "--python", cache.python("3.11"), directory)
        source = directory / f"libshim-{version}.tar.gz"
        archive = ["archive", f"--prefix=libshim-{version}/", "-o", source, commit]
        cache.run_installer("git", "-C", PROJECT, *archive)
        cache.uv("pip", "install", "-q", "--compile-bytecode", "--python", directory, source)

    return Release(cache.cached(f"release{version}", commit, build) / "bin/python")


def _members(folder, prefix, pattern="**/*"):
    files = (path for path in folder.glob(pattern) if path.is_file())
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in files}


def publish_cuda(server, folder):
    """CUDA 10.1 as conda packages, and CUDA 12.3 with ptxas as wheels."""
    old = toolkit(folder / "10.1", "10.1")
    put(old, "libcupti.so.10.1")
    (old / "libdevice.10.bc").write_bytes(b"BC\xc0\xde")
    server.add_conda("cudatoolkit", "10.1.243", _members(old, "lib/"))
    files = _members(cudnn(folder / "7.6", "7.6.5"), "lib/")
    server.add_conda("cudnn", "7.6.5", files, depends=["cudatoolkit 10.1.*"], suffix=".tar.bz2")

    libraries = cudnn(toolkit(folder / "12.3", "12.3"), "8.9.7")
    for stem, (name, version) in WHEELS.items():
        files = _members(libraries, f"nvidia/{name.replace('-', '_')}/lib/", f"lib{stem}*")
        sonames = {path: data for path, data in files.items() if re.search(r"so\.\d+$", path)}
        server.add_wheel(f"nvidia-{name}-cu12", version, sonames)
    tools = _members(xla_tools(folder / "nvcc", "12.3.107"), "nvidia/cuda_nvcc/")
    server.add_wheel("nvidia-cuda-nvcc-cu12", "12.3.107", tools)
