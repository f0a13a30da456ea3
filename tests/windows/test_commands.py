"""Each command of the installed libshim, on toy DLLs and under Wine's loader."""

import json
import os

import pytest

from tests.support import wine
from tests.support.windows_world import cudnn, findings, library, sources, toolkit, xla_tools
from tests.support.world import snapshot

AWKWARD = "a b (x86) %OS% !OS! & 环境"
# It reads its flags with C's `getenv`, and takes the bytes for UTF-8.
AS_XLA_LOOKS = """
import ctypes, json, os, shutil, tensorflow
getenv = ctypes.CDLL("ucrtbase").getenv
getenv.restype = ctypes.c_char_p
value = getenv(b"XLA_FLAGS").decode("utf-8").partition("--xla_gpu_cuda_data_dir=")[2]
folder = json.loads(value) if value.startswith('"') else value
libdevice = folder + "/nvvm/libdevice/libdevice.10.bc"
print(json.dumps([shutil.which("ptxas"), os.path.isfile(libdevice)]))
"""


@pytest.mark.parametrize("kind", ["conda", "venv"])
def test_the_case_to_cure_in_awkward_folders(pc, kind):
    getattr(pc, kind)(f"{AWKWARD} env").install_tensorflow("2.4.0")
    root = xla_tools(pc.directory / f"{AWKWARD} cuda")
    cuda = cudnn(toolkit(root / "bin"))
    cupti = library(root / "extras/CUPTI/lib64/cupti64_2022.3.0.dll")
    assert [name for name, file in pc.loaded(path=[cuda]).items() if not file] == [
        "cusolver64_10.dll"
    ]
    before = snapshot(pc.env), snapshot(root)

    report = pc.report("fix", "--offline", "--with", "profiler", path=[cuda])
    aliases = {link["name"]: link["alias_of"] for link in report["links"] if link["alias_of"]}
    assert aliases == {"cusolver64_10.dll": "cusolver64_11.dll", "cupti64_110.dll": cupti.name}
    assert [item["names"] for item in report["findings"] if item["code"] == "alias-used"] == [
        ["cusolver64_10.dll"],
        ["cupti64_110.dll"],
    ]
    loaded = pc.loaded([*pc.names, "cupti64_110.dll"])
    assert all(file.samefile(sources(report)[name]) for name, file in loaded.items())
    assert not any(path.is_symlink() for path in (pc.env / ".libshim").rglob("*"))
    ptxas, has_libdevice = pc.ask(AS_XLA_LOOKS)
    assert wine.linux_path(ptxas).with_suffix(".exe").samefile(cuda / "ptxas.exe")
    assert has_libdevice

    assert not pc.report("fix", "--offline")["changed"]
    assert pc.report("undo")["changed"]
    assert (snapshot(pc.env), snapshot(root)) == before


def test_python_37_which_has_only_path(pc):
    pc.venv(base=wine.python("3.7").parent).install_tensorflow("2.10.1")
    cudnn(toolkit(pc.home / "Downloads/cuda/bin"))
    active = {"VIRTUAL_ENV": pc.env}
    assert pc.cli("fix", "--offline", variables=active).returncode == 0
    assert pc.has_gpu()


@pytest.mark.parametrize(("page", "shown"), [("cp936", "环境 é"), ("cp1252", r"\u73af\u5883 é")])
def test_output_fits_the_code_page(pc, page, shown):
    pc.venv("环境 é").install_tensorflow("2.10.1")
    python = pc.python.with_suffix("")
    done = pc.cli("check", python, variables={"PYTHONIOENCODING": page}, encoding=page)
    assert (done.returncode, done.stderr) == (1, "")
    assert f"{shown} cannot use the GPU: 8 libraries are missing." in done.stdout


def test_why_and_explain(pc):
    pc.conda("home/miniforge3/envs/tf").install_tensorflow("2.4.0")
    cuda = cudnn(toolkit(pc.directory / "cuda"))
    done = pc.cli("why", "CUSOLVER64_10.DLL", "-n", "tf", "--json", path=[cuda])
    answer = json.loads(done.stdout)
    places = [wine.linux_path(item["path"]).parent for item in answer["tried"]]
    assert places[:2] == [pc.env, wine.windows_folder() / "System32"]
    assert cuda in places
    (chosen,) = (item for item in answer["candidates"] if item["chosen"])
    assert wine.linux_path(chosen["path"]) == cuda / "cusolver64_11.dll"

    log = "Could not load dynamic library 'cudart64_101.dll'; dlerror: cudart64_101.dll not found"
    (pc.home / "日志.txt").write_text(f"{log}\r\n", encoding="utf-16")  # As PowerShell's `>` does.
    done = pc.cli("explain", "日志.txt", "--json")
    assert json.loads(done.stdout)["missing"] == ["cudart64_101.dll"]


def test_run_and_activate_serve_a_process_that_imports_nothing(pc):
    pc.conda("a b (x86) !OS! & env").install_tensorflow("2.10.1")
    pc.report("fix", "--offline", "--search", cudnn(toolkit(pc.directory / "cuda")))
    (pc.home / "load.py").write_text(
        "import ctypes, sys\n"
        "kernel = ctypes.windll.kernel32\n"
        "print(bool(kernel.LoadLibraryW('cudnn64_8.dll')), *sys.argv[2:], flush=True)\n"
        "kernel.ExitProcess(int(sys.argv[1]))"
    )
    done = pc.cli("run", "--target", pc.env, "--", "python", "load.py", "7", "a & b", "%OS%", "*")
    assert (done.returncode, done.stdout) == (7, "True a & b %OS% *\n"), done.stderr

    crash = 0xC0000005 - 2**32
    steps = [
        '"%PYTHON%" load.py 0',
        '"%LIBSHIM%" activate --shell cmd "%ENV%" > on.bat',
        "call on.bat >nul",
        '"%PYTHON%" load.py 0',
        f'"%LIBSHIM%" run --target "%ENV%" -- python load.py {crash}',
        "echo %ERRORLEVEL%",
    ]
    (pc.home / "session.bat").write_text("".join(f"@{step}\r\n" for step in steps))
    libshim = pc.tool.parent / "Scripts/libshim.exe"
    variables = {"PYTHON": pc.python, "ENV": pc.env, "LIBSHIM": libshim}
    done = pc.run("cmd", "/c", "session.bat", variables=variables)
    assert done.stdout.split() == ["False", "True", "True", str(crash)], done.stderr


def test_a_program_is_fixed_and_run(pc):
    source = "__declspec(dllimport) int toy(void); int main(void) { return toy() + 42; }"
    exported = wine.compiled("toy.dll", "int toy(void) { return 0; }", "-shared")
    pc.env = pc.directory / "app/app.exe"
    library(pc.env.with_name("own.dll"))
    os.link(wine.compiled("app.exe", source, exported), pc.env)
    found = library(pc.directory / "found/toy.dll", "own.dll")
    assert pc.run(pc.env).returncode != 42
    assert sources(pc.report("fix", "--offline", "--search", found.parent))["toy.dll"] == found
    assert pc.cli("run", "--", pc.env).returncode == 42


def test_tensorflow_after_210_downloads_nothing(pc, server):
    pc.venv().install_tensorflow("2.15.0", distribution="tensorflow_intel")
    (pc.site / "tensorflow-2.15.0.dist-info").mkdir()
    before = snapshot(pc.env)
    report = pc.report("fix", "--yes", status=1)
    assert list(findings(report)) == ["cpu-only-build"]
    assert "2.10" in report["findings"][0]["hint"]
    assert "WSL2" in report["findings"][0]["hint"]
    assert (server.requests, snapshot(pc.env)) == ([], before)


def test_a_32_bit_python_is_named(pc):
    pc.env = library(pc.directory / "Python38-32/python.exe", machine="x86").parent
    assert "32-bit" in findings(pc.report("check", status=1))["wrong-bitness"]


def test_the_accounts_path_is_told_from_the_shells(pc):
    code = "from libshim.host import Host; print(*Host.current().login_path, sep='\\n')"
    done = pc.run(pc.tool, "-c", code, path=[pc.directory])
    assert r"C:\windows\system32" in done.stdout.splitlines()
    assert wine.windows_path(pc.directory) not in done.stdout
