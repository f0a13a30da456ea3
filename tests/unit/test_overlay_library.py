"""The overlay library under the real loader: preloaded in a program, and attached in Python."""

import os
import platform
import shutil
import subprocess
import sys

import pytest

from libshim.overlay import LIBRARY_NAME, ROOT_FOLDER, overlay_library
from tests.support import toys

pytestmark = pytest.mark.slow

SHARE = "/usr/share/libshim-toy"
READER = """
#include <dlfcn.h>
#include <stdio.h>
int first_byte(const char *path) { FILE *f = fopen(path, "r"); return f ? fgetc(f) : -1; }
const char *call_plugin(const char *path) {
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle) return dlerror();
    const char *(*run)(void) = dlsym(handle, "run");
    return run();
}
"""
PLUGIN = f"""
#include <unistd.h>
const char *run(void) {{ return access("{SHARE}/a", R_OK) ? "blind" : "sees"; }}
"""
PYTHON_HEAD = f"""
import ctypes, os
def attach(folder, name="libreader.so", serves_python=False):
    library = ctypes.CDLL(folder + "/" + name)
    library.call_plugin.restype = ctypes.c_char_p
    ctypes.CDLL(folder + "/{LIBRARY_NAME}").libshim_overlay_attach(serves_python)
    return library
"""


def make_overlay(folder, files):
    folder.mkdir(exist_ok=True)
    shutil.copy(overlay_library(platform.machine()), folder / LIBRARY_NAME)
    for path, text in files.items():
        file = folder / f"{ROOT_FOLDER}{path}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
    return folder


def library(path, source, **options):
    return toys.library(path, source=source, flags=["-lc", "-Wl,-z,now,-z,relro"], **options)


def run_preloaded(folder, *command):
    variables = os.environ | {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": LIBRARY_NAME}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    return done.stdout + done.stderr


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", PYTHON_HEAD + code], text=True).split()


@pytest.fixture
def overlay(tmp_path):
    files = {f"{SHARE}/a": "A", "/etc/passwd": "ours", "/usr/bin/toy": '#!/bin/sh\necho "$@"'}
    return make_overlay(tmp_path / "overlay", files)


def test_other_processors_have_none():
    assert overlay_library("aarch64")
    assert overlay_library("riscv64") is None


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"cat {SHARE}/a", "A"),
        (f"ls {SHARE}; echo {SHARE}/*; cd {SHARE} && cat a", f"a\n{SHARE}/a\nA"),
        ("/usr/bin/toy 1 2", "1 2\n"),
        (f"""perl -MPOSIX -e 'open(F, "{SHARE}/a"); print <F>, -s "{SHARE}/a"'""", "A1"),
        ("head -c 4 /etc/passwd", "root"),
        (f"(echo B >> {SHARE}/a) 2> /dev/null; cat {SHARE}/a", "A"),
    ],
)
def test_a_script_sees_what_the_machine_lacks(overlay, script, expected):
    assert run_preloaded(overlay, "/bin/sh", "-c", script) == expected


@pytest.mark.parametrize("flags", [["-fno-pie", "-no-pie"], ["-fno-plt", "-Wl,-z,now"]])
def test_a_program_keeps_errno_and_long_argument_lists(overlay, tmp_path, flags):
    source = f"""
    #include <dlfcn.h>
    #include <errno.h>
    #include <glob.h>
    #include <stdio.h>
    #include <unistd.h>
    int main(void) {{
        int (*volatile check)(const char *, int) = access;
        glob_t found;
        errno = 77;
        int result = check("{SHARE}/a", R_OK);
        printf("%d %d %d ", result, errno, dlerror() != 0);
        printf("%d ", glob("{SHARE}/*", 0, 0, &found));
        fflush(stdout);
        execl("/usr/bin/toy", "toy", "1", "2", "3", "4", "5", "6", "7", NULL);
    }}"""
    program = toys.compile_c(tmp_path / "program", source, *flags)
    assert run_preloaded(overlay, program) == "0 77 0 0 1 2 3 4 5 6 7\n"


def test_the_tree_is_not_shown_as_a_place_to_write(overlay):
    code = f"import os; print(os.access('{SHARE}', os.R_OK), os.access('{SHARE}', os.W_OK))"
    assert run_preloaded(overlay, sys.executable, "-c", code) == "True False\n"


def test_a_function_that_is_looked_up_by_name_sees_the_tree(overlay, tmp_path):
    source = f"""
#include <dlfcn.h>
#include <stdio.h>
int main(void) {{
    int (*check)(const char *, int) = dlsym(0, "access");
    printf("%d", check("{SHARE}/a", 0));
}}
"""
    assert run_preloaded(overlay, toys.compile_c(tmp_path / "program", source)) == "0"


def test_a_bare_name_is_found_by_the_callers_runpath(overlay, tmp_path):
    library(tmp_path / "private/libplugin.so", PLUGIN)
    source = READER + 'int main(void) { puts(call_plugin("libplugin.so")); }'
    program = toys.compile_c(tmp_path / "program", source, "-Wl,-rpath,$ORIGIN/private")
    assert run_preloaded(overlay, program) == "sees\n"


def test_attaching_serves_only_the_folders_libraries(overlay, tmp_path):
    (overlay / "libreader.so").symlink_to(library(tmp_path / "libreader.so", READER))
    stranger = library(tmp_path / "libstranger.so", READER)
    code = f"""
stranger = ctypes.CDLL("{stranger}")
reader = attach("{overlay}")
path = b"{SHARE}/a"
print(reader.first_byte(path), stranger.first_byte(path), os.path.exists(path))
"""
    assert run_python(code) == ["65", "-1", "False"]


def test_python_can_be_shown_the_files_too(overlay, tmp_path):
    (overlay / "libreader.so").symlink_to(library(tmp_path / "libreader.so", READER))
    code = f"""
attach("{overlay}", serves_python=True)
print(open("{SHARE}/a").read(1), os.path.isdir("{SHARE}"), os.system("test -e {SHARE}") > 0)
"""
    assert run_python(code) == ["A", "True", "True"]


def test_a_library_finds_files_beside_its_own_place_in_the_store(overlay, tmp_path):
    (overlay / "libreader.so").symlink_to(library(tmp_path / "libreader.so", READER))
    path = f"{tmp_path}/entries/reader-0123{SHARE}/a"
    assert run_python(f"print(attach('{overlay}').first_byte(b'{path}'))") == ["65"]


def test_a_private_copy_of_a_library_is_served(overlay, tmp_path):
    (overlay / "libreader.so").symlink_to(library(tmp_path / "libreader.so", READER))
    copy = shutil.copy(tmp_path / "libreader.so", tmp_path / "copy.so")
    code = f"""
attach("{overlay}")
print(ctypes.CDLL("{copy}").first_byte(b"{SHARE}/a"))
"""
    assert run_python(code) == ["65"]


def test_a_plugin_finds_what_it_links_and_errors_are_kept(overlay, tmp_path):
    library(overlay / "libreader.so", READER)
    deep = library(overlay / "libdeep.so.1", "")
    linked = library(overlay / "liblinked.so.1", "", needs=[deep])
    gone = library(tmp_path / "libgone.so.1", "")
    library(overlay / f"{ROOT_FOLDER}{SHARE}/good.so", PLUGIN, needs=[linked])
    library(overlay / f"{ROOT_FOLDER}{SHARE}/bad.so", PLUGIN, needs=[linked, gone])
    code = f"""
reader = attach("{overlay}")
for name in ("good", "bad", "absent"):
    print(reader.call_plugin(b"{SHARE}/%s.so" % name.encode()).decode().split()[0])
"""
    assert run_python(code) == ["sees", "libgone.so.1:", f"{SHARE}/absent.so:"]


def test_a_plugin_has_the_same_path_for_dladdr_as_for_realpath(overlay, tmp_path):
    host = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    int is_its_own(const char *path) {
        Dl_info info;
        dladdr(dlsym(dlopen(path, RTLD_NOW), "run"), &info);
        return strcmp(info.dli_fname, realpath(path, 0)) == 0;
    }
    """
    library(overlay / "libreader.so", host + READER)
    plugin = library(tmp_path / "plugin.so", PLUGIN)
    (overlay / f"{ROOT_FOLDER}{SHARE}/plugin.so").symlink_to(plugin)

    assert run_python(f"print(attach('{overlay}').is_its_own(b'{SHARE}/plugin.so'))") == ["1"]


def test_two_overlays_share_a_library_that_opens_files_for_both(overlay, tmp_path):
    shared = library(tmp_path / "libshared.so", READER)
    other = make_overlay(tmp_path / "other", {f"{SHARE}/b": "B"})
    library(overlay / "libone.so", "", needs=[shared], runpath=tmp_path)
    library(other / "libtwo.so", "", needs=[shared], runpath=tmp_path)
    code = f"""
one = attach("{overlay}", "libone.so")
two = attach("{other}", "libtwo.so")
attach("{overlay}", "libone.so")
print(one.first_byte(b"{SHARE}/a"), two.first_byte(b"{SHARE}/b"), two.first_byte(b"{SHARE}/c"))
"""
    assert run_python(code) == ["65", "66", "-1"]
