"""The system's files that a watched command is seen to lack, and the packages named after them."""

import pytest

from libshim.needs.blame import split_misses_by_blame
from libshim.needs.observed import MissedLibrary
from libshim.net.distributions.catalogue import DistroPackage
from libshim.net.distributions.file_owners import guess_file_owners
from tests.support import toys
from tests.support.watching import watched

LOOKER = """
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int look(void) {
    struct stat status;
    open("/usr/share/toy/by-open", O_RDONLY);
    fopen("/usr/share/toy/by-fopen", "r");
    stat("/usr/share/toy/by-stat", &status);
    access("/etc/toy/by-access", R_OK);
    opendir("/usr/lib/toy/by-opendir");
    access("/etc/ssl/toy.cnf", R_OK);
    access("/srv/toy", R_OK);
    access("/etc/passwd", R_OK);
    errno = 0;
    return open("/usr/share/toy/by-open", O_RDONLY) != -1 || errno != ENOENT;
}
"""
SEEN = [
    "/usr/share/toy/by-open",
    "/usr/share/toy/by-fopen",
    "/usr/share/toy/by-stat",
    "/etc/toy/by-access",
    "/usr/lib/toy/by-opendir",
]
TRACEBACK = 'Traceback (most recent call last):\n  File "job.py", line 1, in <module>\n'
FOLDER = "/usr/share/tesseract-ocr/5/tessdata"


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt"])
def test_each_way_to_look_for_a_file_is_seen_in_a_program_and_in_a_library(world, tmp_path, flag):
    toys.compile_c(tmp_path / "looker", LOOKER + "int main(void) { return 3 + look(); }", flag)
    library = toys.library(tmp_path / "liblooker.so", source=LOOKER, flags=[flag, "-lc"])
    call = f"import ctypes, os; os._exit(3 + ctypes.CDLL({str(library)!r}).look())"

    for command in ([tmp_path / "looker"], [world.python, "-c", call]):
        run = watched(world, *command)
        assert run.status == 3
        assert [miss.name for miss in run.misses] == SEEN


def blame(error, *paths):
    misses = [MissedLibrary("job.py", path, is_file=True) for path in paths]
    blamed, others = split_misses_by_blame(misses, "", TRACEBACK + error)
    return [miss.name for miss in blamed], [miss.name for miss in others]


def test_an_error_that_names_a_folder_blames_the_file_that_was_sought_in_it():
    paths = ["/etc/mime.types", FOLDER, f"{FOLDER}/eng.traineddata"]
    assert blame(f"RuntimeError: invalid path: {FOLDER}", *paths) == (paths[2:], [FOLDER])


def test_a_file_is_a_guess_only_if_the_failure_hints_at_it_or_gives_no_reason():
    paths = ["/etc/mime.types", "/usr/lib/mod_spatialite.so"]
    assert blame("SpatialiteNotFound", *paths) == ([], paths[1:])
    assert blame("KeyError: 'price'", *paths) == ([], [])
    assert blame("AssertionError", *paths) == ([], paths)


@pytest.mark.slow
def test_a_plugin_that_could_not_be_opened_is_the_first_guess(world):
    plugin = "/usr/lib/toy/plugins/libEngine.so"
    code = f"""
import ctypes, os
os.path.exists("/etc/toy/servers.conf")
try:
    ctypes.CDLL({plugin!r})
except OSError:
    pass
raise ConnectionError("no server answers")
"""
    run = watched(world, world.python, "-c", code)

    assert [miss.name for miss in run.misses] == [plugin, "/etc/toy/servers.conf"]


def test_of_many_folders_for_fonts_the_one_that_holds_them_all_is_tried_first():
    paths = ["/usr/share/fonts/type1", "/usr/share/fonts/X11/misc", "/usr/share/fonts"]
    assert blame("TTFontError: unknown url type", *paths)[1][0] == "/usr/share/fonts"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"{FOLDER}/eng.traineddata", "tesseract-ocr-eng"),
        ("/usr/lib/mono/4.5/mscorlib.dll", "libmono-corlib4.5-dll"),
        ("/usr/lib/x86_64-linux-gnu/mod_spatialite.so", "libsqlite3-mod-spatialite"),
        ("/usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc", "fonts-noto-cjk"),
        ("/usr/share/proj/proj.db", "proj-data"),
        ("/etc/myapp/settings.conf", None),
    ],
)
def test_a_package_is_guessed_from_a_path(path, expected):
    data = ["tesseract-ocr-eng", "tesseract-ocr-deu", "libmono-corlib4.5-dll", "proj-data"]
    data += ["fonts-noto-core", "fonts-noto-cjk", "python3-settings"]
    code = ["tesseract-ocr", "libspatialite8", "libsqlite3-mod-spatialite", "proj-bin"]
    packages = []
    for name in (*code, *data):
        filename = f"{name}_all.deb" if name in data else f"{name}_amd64.deb"
        packages.append(DistroPackage(name, "1", name, "", filename, 1, None))

    names = [record.name for record in guess_file_owners(path, packages)]

    assert next(iter(names), None) == expected
