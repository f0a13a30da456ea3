"""Prepares the files and variables with which a command is watched."""

import os
from dataclasses import dataclass
from pathlib import Path

from libshim.host import Host
from libshim.loader.target_loader import Loader
from libshim.needs.audit import audit_variables
from libshim.needs.package_locations import list_editable_folders
from libshim.shims.hook import finding, startup, watcher
from libshim.shims.launch import prepend_path

# Every Python that the command starts runs this, even Python 2. It then gives way to the real
# `sitecustomize`. Where there is none, `site` expects the ImportError and passes over it.
_SITECUSTOMIZE = """\
# Written by libshim.
import os, sys

if sys.version_info >= (3, 6):
    try:
        import _libshim_watcher
        _libshim_watcher.start()
    except Exception:
        pass

folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != folder]
sys.path_importer_cache.pop(folder, None)
this = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to.
import sitecustomize
"""


@dataclass(frozen=True)
class WatchSetup:
    """How to start a command so that the libraries which it misses are logged."""

    variables: dict[str, str]  # All that the command is started with.
    log: Path
    sees_all_loads: bool  # The loader itself writes to the log, and not only Python.


def set_up_watch(
    scratch: Path, variables: dict[str, str], loader: Loader, host: Host
) -> WatchSetup:
    """Fill the empty folder `scratch`, and return how to start a command so that it is watched."""
    target = loader.target
    log = scratch / "log"
    log.touch()
    audit = audit_variables(host, variables, log)
    variables = variables | audit
    if target.interpreter:
        variables[watcher.LOG_VARIABLE] = str(log)
        variables[watcher.PREFIX_VARIABLE] = str(target.interpreter.prefix)
        editable = list_editable_folders(target, loader.knowledge)
        variables[watcher.EDITABLE_VARIABLE] = os.pathsep.join(map(str, editable))
        prepend_path(variables, "PYTHONPATH", _write_watcher(scratch / "watcher"))
    return WatchSetup(variables, log, sees_all_loads=bool(audit))


def _write_watcher(folder: Path) -> Path:
    """Make a folder that starts the watcher in each Python that has it on its `PYTHONPATH`."""
    folder.mkdir()
    for module in (watcher, startup, finding):
        source = Path(str(module.__file__))
        (folder / f"_libshim_{source.name}").write_bytes(source.read_bytes())
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    return folder
