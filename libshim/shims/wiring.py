"""The files that lead a program to a shim: the import hook and conda's scripts.

None of them names a generation, and all do nothing while there is no pointer.
"""

import hashlib
import os
import subprocess
from contextlib import suppress
from pathlib import Path

from libshim.formats.pointer import Pointer
from libshim.formats.receipt import Receipt
from libshim.host import Host
from libshim.host.folders import glob_sorted
from libshim.shims import layout
from libshim.shims.generation import HOOK_SOURCES, build_activation, read_hook_files
from libshim.shims.hook import startup
from libshim.shims.placement import Placement
from libshim.shims.shells import conda_scripts
from libshim.targets.interpreter import child_variables

# From here Python ignores the import lines of `.pth` files (PEP 829). 3.15 reads `.start` files
# already, but imports `pkgutil` to do so, which slows every start.
_START_FILES_MIN_VERSION = (3, 18)
_SCRIPTS_BY_FORMAT = {
    1: (layout.HOOK_SCRIPT,),
    2: (layout.HOOK_SCRIPT, layout.FINDING_SCRIPT),
}  # In a generation.

# For `libshim run`, which puts its folder on PYTHONPATH. It then gives way to the real one.
_SITECUSTOMIZE = """\
# Written by libshim.
import os, sys
from importlib.machinery import PathFinder
import {name}
{name}.start()
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_spec = PathFinder.find_spec("sitecustomize")
if _spec and _spec.loader:
    from importlib.util import module_from_spec
    sys.modules["sitecustomize"] = module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["sitecustomize"])
"""


def wiring_files(place: Placement, receipt: Receipt) -> dict[Path, bytes]:
    """In the order in which they must be written."""
    target = place.target
    if not target.interpreter:
        return {}
    contents = {}
    if target.kind == "conda" and place.is_in_environment:
        scripts = conda_scripts(build_activation(place, receipt))
        contents = {target.path / path: data for path, data in scripts.items()}
    module = _hook_module_folder(place) / f"{place.hook_name}.py"
    return {
        **contents,
        module: _render_hook_module(place),
        **_startup_files(place, place.hook_name),
    }


def hook_checksums(place: Placement) -> tuple[str, ...]:
    return tuple(map(_sha256_hex, (_render_hook_module(place), *read_hook_files().values())))


def is_hook_intact(place: Placement, generation: Path, receipt: Receipt) -> bool:
    """Whether every file is whole, from the one that Python reads as it starts to the receipt."""
    newest_module = _render_hook_module(place)

    def is_whole(path: Path) -> bool:
        data = _read_bytes_or_empty(path)
        if data == newest_module:  # A later fix, on another kind of machine, has written it.
            return True
        if receipt.format == 1 and path.parent != generation:  # No checksum is known for it.
            return bool(data)
        return _sha256_hex(data) in receipt.sums

    def is_started(module: Path) -> bool:
        return all(
            _read_bytes_or_empty(path) == data
            for path, data in _startup_files(place, module.stem).items()
        )

    pointer = Pointer.read(place.root / place.pointer_name)
    served = {module for section in receipt.sections for module in section.modules}
    if pointer.generation_for(startup.machine_kind()) != generation.name or not served.issubset(
        pointer.modules
    ):
        return False
    scripts = _SCRIPTS_BY_FORMAT.get(receipt.format) or HOOK_SOURCES
    modules = glob_sorted(
        _hook_module_folder(place), "_libshim_*.py"
    )  # A moved environment's has the old name.
    return not (place.hook_folder or place.target.interpreter) or (
        any(is_whole(module) and is_started(module) for module in modules)
        and all(is_whole(generation / name) for name in scripts)
    )


def compile_hook(place: Placement, host: Host) -> None:
    """Python would write the bytecode at its next start, but only if it may, and only once a
    thousand ranks have raced to."""
    if python := place.target.interpreter:
        folder = _hook_module_folder(place)
        modules = [folder / f"{place.hook_name}.py"]
        modules += [] if place.hook_folder else [folder / "sitecustomize.py"]
        code = "import py_compile, sys; list(map(py_compile.compile, sys.argv[1:]))"
        command = [str(python.executable), "-I", "-B", "-c", code, *map(str, modules)]
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                command,
                env=child_variables(host),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=60,
                check=False,
            )


def _hook_module_folder(place: Placement) -> Path:
    return place.hook_folder or place.root / layout.RUN_FOLDER


def _startup_files(place: Placement, name: str) -> dict[Path, bytes]:
    """What makes Python import the hook's module."""
    python, texts = place.target.interpreter, {}
    if not place.hook_folder:
        return {
            _hook_module_folder(place) / "sitecustomize.py": _SITECUSTOMIZE.format(
                name=name
            ).encode()
        }
    if python and python.version >= _START_FILES_MIN_VERSION:
        texts[f"{name}.start"] = f"{name}:start\n"
    texts[f"{name}.pth"] = f"import {name}; {name}.start()\n"
    return {place.hook_folder / file: text.encode() for file, text in texts.items()}


def _read_bytes_or_empty(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""


def _sha256_hex(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _render_hook_module(place: Placement) -> bytes:
    root = (
        os.path.relpath(place.root, _hook_module_folder(place))
        if place.is_in_environment
        else str(place.root)
    )
    only_for = "" if place.is_in_environment else str(place.target.path)
    source = Path(startup.__file__).read_text(encoding="ascii")
    lines = {'ROOT = ""': f"ROOT = {root!a}", 'ONLY_FOR = ""': f"ONLY_FOR = {only_for!a}"}
    filled = [lines.get(line.partition("  #")[0], line) for line in source.split("\n")]
    return "\n".join(filled).encode("ascii")
