"""Conda's own Python, started as an IDE starts it: with nothing activated."""

import pytest

from tests.field.jobs import WINDOWS_BATCH, load_batch
from tests.support import cache, wine
from tests.support.windows_world import findings, sources

pytestmark = pytest.mark.wine
JOBS = {job.name: job.job for job in load_batch(WINDOWS_BATCH)}


def old_runtime():
    """Return a folder with Visual C++ 14.29's DLLs."""
    specs = ("--platform", "win-64", "--no-deps", "vs2015_runtime=14.29")
    return cache.cached("windows-vc14.29", specs, lambda folder: cache.conda_create(folder, *specs))


def test_condas_own_runtime_is_replaced_for_a_package_that_it_would_crash(pc):
    pc.conda(source=wine.conda_environment("onnx", "3.11", "onnxruntime==1.21.0", "numpy<2"))
    for runtime in list(pc.env.rglob("msvcp140.dll")):
        runtime.unlink()
        runtime.write_bytes((old_runtime() / runtime.name).read_bytes())
    job = "import onnxruntime as o, onnxruntime.datasets as d; "
    job += "o.InferenceSession(d.get_example('mul_1.onnx'))"
    assert pc.run(pc.python, "-c", job).returncode != 0

    before = pc.report("check")
    assert "is older than Visual C++ 14.38" in findings(before)["wrong-version"]

    pc.report("fix", "--yes")
    assert pc.run(pc.python, "-c", job).returncode == 0


def test_pythons_own_modules_find_the_environments_libraries(pc):
    pc.conda(source=wine.python("3.7").parent)
    assert "DLL load failed" in pc.run(pc.python, "-c", "import ssl").stderr
    assert "which is not searched" in findings(pc.report("check"))["lib-not-on-path"]

    pc.report("fix", "--offline")

    assert pc.ask("import ssl, sqlite3; print(1)") == 1


def test_the_environments_own_libraries_and_programs_are_found(pc):
    packages = ("cairocffi==1.7.1", "pdf2image==1.17.0")
    pc.conda(source=wine.conda_environment("poppler", "3.11", *packages, conda=["poppler"]))
    for name in ("cairocffi", "pdf2image"):
        assert pc.run(pc.python, "-c", JOBS[name]).returncode != 0
    activated = pc.report("check", path=[pc.env / "Library/bin"])
    assert "cairo" in findings(activated, "warning")["env-not-inherited"]

    report = pc.report("fix", "--offline")

    assert sources(report)["cairo.dll"] == pc.env / "Library/bin/cairo.dll"
    for name in ("cairocffi", "pdf2image"):
        done = pc.run(pc.python, "-c", JOBS[name])
        assert done.returncode == 0, done.stderr


def test_pywin32_is_healthy(pc):
    wine.install_wheels(pc.conda(source=wine.python("3.11").parent).site, "3.11", "pywin32==312")
    assert findings(pc.report("fix", "--offline")) == {}
