"""Programs installed whole by the real apt and dnf, from signed repositories on this machine."""

import pytest

from tests.support import toys
from tests.support.indexes import serve
from tests.support.repositories import AptRepository, RpmRepository

TOY = """
#include <stdio.h>
int base(void);
int main(void) {
    char word[20];
    FILE *table = fopen("/usr/share/toy/current", "r");
    return !(table && fgets(word, 20, table) && printf("%s %d", word, base()));
}
"""
STARTS = "import subprocess, user; subprocess.run('{}', check=True)"


@pytest.fixture(params=[AptRepository, RpmRepository])
def repository(request, world, tmp_path):
    """`toyrun` is in `toy-tools`. Its library lies in a private folder, and its data elsewhere."""
    (world.site / "user").mkdir()
    (world.site / "user/__init__.py").touch()
    base = toys.library(tmp_path / "libtoybase.so.2", source="int base(void) { return 42; }")
    toys.compile_c(tmp_path / "toyrun", TOY, "-Wl,--no-as-needed", base)
    with request.param(tmp_path / "repository") as repository, serve(tmp_path / "conda") as channel:
        repository.add("toy-base", {f"{repository.LIB}/toy/libtoybase.so.2": base})
        repository.add("toy-data", {"usr/share/toy/table": b"table"})
        files = {"usr/bin/toyrun": tmp_path / "toyrun", "usr/share/toy/current": "table"}
        repository.add("toy-tools", files, depends=["toy-base", "toy-data"])
        repository.publish()
        repository.configure(world.root)
        channel.add_conda("toyrun", "1", {"bin/toyrun": b"#!/bin/sh\nprintf conda\n"})
        world.variables = {**channel.variables, "LIBSHIM_DISTRIBUTION": "on"}
        yield repository


def test_a_program_finds_its_libraries_and_data_outside_usr(world, repository):
    report = world.fix(needs=["user:bin/toyrun"], offline=False)
    assert {each.package for each in report.downloads} == {"toy-tools", "toy-base", "toy-data"}
    done = world.run(world.python, "-c", STARTS.format("toyrun"))
    assert (done.stdout, done.stderr) == ("table 42", "")
    assert not (repository.folder / "script-ran").exists()
    variables = world.run(world.python, "-c", STARTS.format("env")).stdout
    assert "LD_" not in variables


def test_a_well_known_program_of_a_dependency_comes_too_if_the_source_names_it(world, repository):
    script = b"#!/bin/sh\n"
    repository.add("toy-client", {"usr/bin/mysqladmin": script, "usr/bin/toyhelp": script})
    repository.add("toyserver", {"usr/bin/toyserver": script}, depends=["toy-client"])
    repository.publish()
    (world.site / "user/__init__.py").write_text("NAMES = ['mysqladmin', 'toyhelp']")

    assert world.fix(needs=["user:bin/toyserver"], offline=False).ok

    code = "import shutil, user; print(*filter(shutil.which, user.NAMES))"
    assert world.run(world.python, "-c", code).stdout == "mysqladmin\n"


def test_conda_serves_when_the_distributions_download_fails(world, repository):
    for file in repository.served.rglob("toy-data*"):
        file.unlink()
    assert world.fix(needs=["user:bin/toyrun"], offline=False).ok
    assert world.run(world.python, "-c", STARTS.format("toyrun")).stdout == "conda"


def test_a_prefix_has_the_names_and_settings_that_install_scripts_would_add(world, repository):
    script = b"#!/bin/sh\n/usr/bin/toyvm && cat /etc/toy/settings /etc/toy/registry/main\n"
    script += b"[ ! /usr/lib/toy/settings.ucf -nt /usr/bin/toystart ]\n"
    files = {
        "usr/bin/toystart.toy-java": script,
        "usr/lib/toy/bin/toyvm": b"#!/bin/sh\necho vm\n",
        "usr/lib/toy/settings": "/etc/toy/settings",
        "usr/lib/toy/settings.ucf": b"settings\n",
        "usr/lib/toy/registry": "/etc/toy/registry",
        "usr/lib/toy/.registry/main": b"registry\n",
    }
    repository.add("toystart", files)
    repository.publish()

    assert world.fix(needs=["user:bin/toystart"], offline=False).ok

    done = world.run(world.python, "-c", STARTS.format("toystart"))
    assert (done.stdout, done.stderr) == ("vm\nsettings\nregistry\n", "")


def test_our_setup_script_builds_what_an_install_script_would(world, repository):
    script = b'#!/bin/sh\ncase "$1" in -c) mkdir -p var/lib/toy; echo built > var/lib/toy/list;;\n'
    script += b"*) cat /usr/lib/toy/list;; esac\n"
    repository.add("graphviz", {"usr/bin/dot": script, "usr/lib/toy/list": "/var/lib/toy/list"})
    repository.publish()

    assert world.fix(needs=["user:bin/dot"], offline=False).ok

    assert world.run(world.python, "-c", STARTS.format("dot")).stdout == "built\n"


@pytest.mark.parametrize("repository", [AptRepository], indirect=True)
def test_a_package_that_needs_its_install_scripts_is_not_taken(world, repository):
    repository.add("pdflatex", {"usr/bin/pdflatex": b"#!/bin/sh\n"}, depends=["texlive-kpathsea"])
    repository.add("texlive-kpathsea", {"usr/share/texlive/plain.tex": b"macros"})
    repository.publish()

    report = world.fix(needs=["user:bin/pdflatex"], offline=False)

    assert (report.downloads, [each.code for each in report.findings]) == ((), ["missing-program"])
    assert "only once root has installed it" in report.findings[0].hint
