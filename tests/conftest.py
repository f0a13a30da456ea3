import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.world import World


def pytest_configure(config):
    os.umask(0o022)  # The trust rule would pass over group-writable toys.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job's is ignored.


@pytest.fixture(autouse=True)
def no_inherited_descriptors():
    """A watched command would get the shell's, and the marks of fixes that earlier tests ran."""
    if sys.platform == "win32":
        return
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with suppress(OSError):  # The listing's own is closed by now.
                os.set_inheritable(descriptor, False)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its fixtures. Wine's take turns, since one of them could not delete a
    hard link to a DLL that another has loaded."""
    for item in items:
        suite = item.path.parent.name
        if suite != "stress":
            uses_wine = suite == "windows" or item.path.stem == "test_windows"
            group = "windows" if uses_wine else f"{suite}-{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def open_path():
    """As `tmp_path`, but other accounts can reach it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def open_world(open_path):
    return World(open_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A skipped test proves nothing, so it fails."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


@pytest.fixture(scope="module")
def workspace():
    from tests.field.workspace import Workspace  # Not on Windows, where this file is read too.

    with Workspace() as shared:
        yield shared
