"""`ulimit -v` and `ulimit -u`, as on login nodes: the work is done, or one error says why not."""

import json

import pytest

from tests.support.accounts import installed_libshim
from tests.support.minimal_root import MinimalRoot
from tests.support.world import snapshot

USES_MAGIC = "import magic; print(magic.from_buffer(b'GIF89a' + bytes(99), mime=True))"


@pytest.fixture
def root(scratch):
    return MinimalRoot(scratch)


@pytest.fixture
def env(root):
    return root.user.clone(root.venv("python-magic", "python-magic"), "env")


def run_limited(root, limit, *arguments, **variables):
    script = f'ulimit {limit} && exec "$@"'
    done = root.user.run("bash", "-c", script, "bash", installed_libshim(), *arguments, **variables)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_fix_from_the_distribution_fits_in_200_mb(root, env):
    assert "libmagic.so" in run_limited(root, "-v 200000", "check", env).stdout

    done = run_limited(root, "-v 200000", "fix", "--yes", env)

    assert done.returncode == 0, done.stdout + done.stderr
    assert root.user.run(env / "bin/python", "-c", USES_MAGIC).stdout == "image/gif\n"


@pytest.mark.parametrize("limit", ["-v 130000", "-u 1"])
def test_a_limit_that_is_too_low_is_named_and_nothing_changes(root, env, limit):
    before = snapshot(env)

    done = run_limited(root, limit, "fix", "--yes", "--json", env, LIBSHIM_DISTRIBUTION="off")

    error = json.loads(done.stdout)["error"]
    flag, value = limit.split()
    assert (done.returncode, error["code"]) == (1, "system-error")
    assert error["message"].endswith(f"`ulimit {flag}` is {value}")
    assert snapshot(env) == before


def test_a_users_command_does_not_get_the_savings(root, env):
    done = run_limited(root, "-v 200000", "check", env, "--", "env")
    assert "HOME=" in done.stdout
    assert "MALLOC_ARENA_MAX" not in done.stdout
    assert "TOKIO" not in done.stdout
