"""Real conda environments, over the life of a fix."""

import pytest

from tests.support import cache
from tests.support.accounts import installed_libshim
from tests.support.minimal_root import MinimalRoot

FILTER = """jq --null-input '"abc" | test("b+")'"""


def change(environment, action, *arguments):
    cache.run_installer(cache.micromamba(), action, "-qy", "-p", environment, *arguments)


@pytest.fixture
def slim_user(scratch):
    return MinimalRoot(scratch).user


def test_a_program_is_fixed_for_as_long_as_its_environment_is_active(slim_user):
    env = slim_user.home / "env"
    cache.conda_create(env, "jq")
    change(env, "remove", "--force", "oniguruma")
    slim_user.own(env)
    micromamba = cache.conda_environment("micromamba", "micromamba") / "bin/micromamba"
    libshim = installed_libshim()
    session = f"""
        eval "$({micromamba} shell hook --shell bash)"
        micromamba activate {env}
        {FILTER} || echo broken
        {libshim} fix --yes >&2
        micromamba deactivate && micromamba activate {env}
        {FILTER}
        ls "$LD_LIBRARY_PATH"
        {libshim} undo >&2
        micromamba deactivate
        echo "${{LD_LIBRARY_PATH-unset}}"
        find {env} -name '*libshim*'
    """

    done = slim_user.run("bash", "-c", session)

    assert done.stdout.split() == ["broken", "true", "libonig.so.5", "unset"], done.stderr


def test_a_library_that_conda_installs_later_is_the_one_in_use(slim_user):
    env = slim_user.home / "env"
    cache.conda_create(env, "python=3.11", "pillow")
    change(env, "remove", "--force", "libtiff")
    slim_user.own(env)
    code = "import PIL.Image; print(open('/proc/self/maps').read())"
    slim_user.libshim("fix", "--yes", env)
    assert "/store/entries/" in slim_user.python(env, code).stdout

    change(env, "install", "--override-channels", "-c", "conda-forge", "libtiff")

    maps = slim_user.python(env, code).stdout
    assert (f"{env}/lib/libtiff" in maps, "/store/entries/" in maps) == (True, False)


def test_an_add_on_for_another_tensorflow_is_named_and_nothing_is_downloaded(user):
    wheels = ["tensorflow-cpu==2.8.4", "protobuf<3.21", "numpy<2"]
    env = user.clone(cache.conda_environment("tf2.8-cpu", "python=3.10", pip=wheels), "env")
    add_on = ["--no-deps", "tensorflow-text==2.10.0"]
    cache.uv("pip", "install", "-q", "--python", env / "bin/python", *add_on)

    report = user.libshim("fix", "--yes", env, status=1)

    (finding,) = [each for each in report["findings"] if each["code"] == "missing-symbol"]
    assert finding["hint"].startswith("install `tensorflow-cpu>=2.10.0,<2.11`")
    assert report["downloads"] == []
