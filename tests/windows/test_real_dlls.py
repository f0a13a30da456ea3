"""The PE reader and the search on files that Microsoft's and NVIDIA's tools made."""

import pefile
import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.process import SimulatedProcess
from libshim.loader.windows import WindowsSearch
from libshim.model.platform import Platform
from libshim.model.versions import parse_version
from tests.support import wine
from tests.support.cache import TENSORFLOW_BUILDS
from tests.support.hosts import KNOWLEDGE, isolated_host


@pytest.mark.parametrize("name", ["cudnn64_8.dll", "cusolver64_11.dll", "cudart32_110.dll"])
def test_the_tables_are_read_as_pefile_reads_them(name):
    inspector = Inspector()
    binary = inspector.read(wine.cuda_toolkit() / "bin" / name)
    with pefile.PE(binary.path, fast_load=True) as whole:
        whole.parse_data_directories([0, 1])
        exports = {symbol.name.decode() for symbol in whole.DIRECTORY_ENTRY_EXPORT.symbols}
        imports = {
            entry.dll.decode(): {symbol.name.decode() for symbol in entry.imports}
            for entry in whole.DIRECTORY_ENTRY_IMPORT
        }
    assert inspector.exports(binary) == exports
    assert inspector.imports(binary) == imports
    assert binary.needed == tuple(imports)


def test_cudnn_gives_its_version_in_its_resources_and_not_in_its_code():
    inspector = Inspector()
    cudnn = inspector.read(wine.cuda_toolkit() / "bin/cudnn64_8.dll")
    assert cudnn.file_version == (8, 9, 5, 29)
    assert inspector.constant_returned_by(cudnn, "cudnnGetVersion") is None


@pytest.mark.parametrize("build", TENSORFLOW_BUILDS["windows"])
def test_from_linux_every_module_of_tensorflow_is_seen_to_load(tmp_path, build):
    prefix = wine.tensorflow(build)
    search = WindowsSearch.for_host(
        isolated_host(tmp_path),
        Platform("windows", "x86_64"),
        KNOWLEDGE.windows_dlls,
        python=parse_version(TENSORFLOW_BUILDS["windows"][build]["python"]),
        conda_prefix=prefix,
    )
    process = SimulatedProcess(search, Inspector())
    (core,) = prefix.glob("Lib/site-packages/tensorflow*/python/_pywrap_tensorflow_internal.pyd")
    loads = [process.start(prefix / "python.exe")]
    # TensorFlow opens these first. Python 3.7 would not look beside itself for a module's imports.
    loads += map(process.open, ["msvcp140.dll", "msvcp140_1.dll"])
    loads += map(process.import_module, [core, *core.parent.rglob("*.pyd")])
    assert len(loads) > 10
    assert [lookup.name for load in loads for lookup in load.lookups if not lookup.ok] == []
