"""A limit on memory, with no network."""

import sys

import pytest

from tests.support.world import cudnn, toolkit


@pytest.mark.slow
def test_a_fix_from_this_machine_fits_in_200_mb(world):
    world.install_tensorflow("2.2.0")
    cudnn(toolkit(world.home / "cuda/lib64", "10.1"), "7.6.5")
    limited = ["bash", "-c", 'ulimit -v 200000 && exec "$@"', "bash", sys.executable]

    done = world.run(*limited, "-m", "libshim", "fix", "--offline", world.env)

    assert done.returncode == 0, done.stdout + done.stderr
    assert world.has_gpu()
