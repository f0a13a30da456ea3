"""The model of glibc's search. Every case is also put to the real loader, and both must agree."""

import os
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from libshim.binaries.inspector import Inspector
from libshim.loader.glibc import GlibcSearch
from libshim.loader.process import SimulatedProcess
from libshim.model.platform import Platform
from libshim.model.versions import newest_glibc_version
from tests.support import toys
from tests.support.elf_toys import Toys
from tests.support.hosts import isolated_host

LAYOUTS = int(os.environ.get("LIBSHIM_TEST_LAYOUTS", "200"))
NAMES = ["liba.so", "libb.so", "libc.so.0", "libv.so"]
FOLDERS = ["a", "b", "c", "c/d"]


@pytest.fixture(scope="module")
def kit():
    return Toys()


class Layout:
    """Files under one folder, which is also the working directory of the program."""

    def __init__(self, directory, kit):
        self.directory, self.kit = directory, kit
        self.program = kit.write(directory / "bin/program", "program")

    def library(self, path, kind="plain", **tags):
        self.kit.write(self.directory / path, kind, **tags)

    def link(self, path, target):
        (self.directory / path).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / path).symlink_to(target)

    def bad(self, path, kind):
        path = self.directory / path
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind in ("dangling", "loop"):
            path.symlink_to("nowhere" if kind == "dangling" else path.name)
        elif kind == "folder":
            path.mkdir()
        elif kind == "other machine":
            whole = self.kit.write(path).read_bytes()
            path.write_bytes(whole[:18] + b"\x16\0" + whole[20:])
        else:
            contents = {"empty": b"", "short": b"\x7fELF\2\1\1", "text": b"INPUT(libz.so)\n" * 9}
            path.write_bytes({**contents, "32-bit": self.kit.other_class}[kind])

    def opens(self, *steps, path=None):
        """What each step opens ("" for a failure), then all that is loaded. A step is a name,
        or the number of the earlier step whose library asks, and a name."""
        steps = [(-1, step) if isinstance(step, str) else step for step in steps]
        variables = {} if path is None else {"LD_LIBRARY_PATH": path}
        real = self._real(steps, variables)
        assert self._modelled(steps, variables) == real, (self.directory, steps, path)
        return real

    def _real(self, steps, variables):
        command = [self.program, *(str(word) for step in steps for word in step)]
        done = subprocess.run(
            command, cwd=self.directory, env=variables, capture_output=True, text=True, check=False
        )
        if done.returncode:
            assert "error while loading" in done.stderr or "not found" in done.stderr
            return None
        rows = [line.split(" ", 1) for line in done.stdout.splitlines()]
        opened = [self._short(path) for word, path in rows if word == "opened"]
        return opened, self._ours(path for word, path in rows if word == "loaded")

    def _modelled(self, steps, variables):
        host = replace(isolated_host(self.directory, **variables), cwd=self.directory)
        search = GlibcSearch.for_host(host, Platform("linux", host.machine))
        process = SimulatedProcess(search, Inspector(), checks_symbols=lambda _: False)
        loads, opened = [process.start(self.program)], []
        if not loads[0].ok:
            return None
        for caller, name in steps:
            loads.append(process.open(name, opened[caller] if caller >= 0 else None))
            opened.append(loads[-1].lookups[0].found if loads[-1].ok else None)
        loaded = dict.fromkeys(each.found for load in loads if load.ok for each in load.lookups)
        return (
            [self._short(file.place.path) if file else "" for file in opened],
            self._ours(file.place.path for file in list(loaded)[1:]),
        )

    def _short(self, path):
        return path and str(self.directory / path).removeprefix(f"{self.directory}/")

    def _ours(self, paths):
        paths = map(self._short, paths)
        return [path for path in paths if not path.startswith(("/", "linux-vdso"))]


@pytest.fixture
def layout(tmp_path, kit):
    """With a copy of `libx.so` in each of three folders."""
    layout = Layout(tmp_path, kit)
    for folder in "abc":
        layout.library(f"{folder}/libx.so")
    return layout


@pytest.mark.parametrize(
    ("tags", "path", "winner"),
    [
        ({"rpath": "a"}, "b", "a"),
        ({"runpath": "a"}, "b", "b"),
        ({"runpath": "a"}, None, "a"),
        ({"rpath": "a", "runpath": "c"}, None, "c"),
        ({"rpath": "a", "runpath": ""}, "b", "b"),
        ({"rpath": ["a", "c"]}, None, "c"),
        ({"rpath": "none:${ORIGIN}/c/:a"}, None, "c"),
        ({"rpath": "$ORIGINAL/a"}, "none;b", "b"),
    ],
)
def test_the_order_of_search(layout, tags, path, winner):
    layout.library("top.so", needed=["libx.so"], **tags)
    assert layout.opens("./top.so", path=path)[1] == ["top.so", f"{winner}/libx.so"]


@pytest.mark.parametrize(
    ("top", "middle", "found"),
    [
        ({"rpath": "a"}, {}, True),
        ({"runpath": "a"}, {}, False),
        ({"rpath": "a"}, {"runpath": "none"}, False),
    ],
)
def test_only_rpath_is_inherited(layout, top, middle, found):
    layout.library("top.so", needed=["middle.so"], **top)
    layout.library("a/middle.so", needed=["libx.so"], **middle)
    assert layout.opens("./top.so")[0] == ["top.so" if found else ""]


def test_what_a_library_opens_inherits_the_programs_rpath_but_not_the_librarys(layout):
    layout.library("bin/program", "program", rpath="b")
    layout.library("top.so", rpath="a")
    layout.library("a/middle.so", needed=["libx.so"])
    assert layout.opens("./top.so", (0, "middle.so"))[1] == ["top.so", "a/middle.so", "b/libx.so"]


def test_origin_is_the_folder_of_a_librarys_link(layout):
    layout.library("a/top.so", needed=["libx.so"], runpath="$ORIGIN")
    layout.link("b/top.so", "../a/top.so")
    assert layout.opens("b/top.so")[1] == ["b/top.so", "b/libx.so"]


def test_origin_is_the_folder_of_the_program_behind_its_link(layout):
    layout.library("a/program", "program", runpath="$ORIGIN")
    layout.link("b/program", "../a/program")
    layout.program = layout.directory / "b/program"
    assert layout.opens("libx.so")[0] == ["a/libx.so"]


def test_a_needed_name_may_be_a_path_from_origin(layout):
    for folder in "ab":
        layout.library(f"{folder}/top.so", needed=["$ORIGIN/libx.so"])
    loaded = layout.opens("a/top.so", "b/top.so")[1]
    assert loaded == ["a/top.so", "a/libx.so", "b/top.so", "b/libx.so"]


def test_the_lib_token(layout):
    for folder in ("lib", "lib64", f"lib/{os.uname().machine}-linux-gnu"):
        layout.library(f"{folder}/libx.so")
    assert layout.opens("libx.so", path=f"{layout.directory}/$LIB")[0] != [""]


@pytest.mark.parametrize(("path", "found"), [("none:", "libx.so"), (":a", "libx.so"), ("", "")])
def test_an_empty_entry_is_the_working_directory(layout, path, found):
    layout.library("libx.so")
    assert layout.opens("libx.so", path=path)[0] == [found]


def test_a_loaded_file_answers_to_its_soname_and_to_the_name_asked_for(layout):
    layout.library("a/asked.so", soname="libx.so")
    layout.library("b/asked.so")
    layout.library("top.so", rpath="b")
    opened, _ = layout.opens("asked.so", "./top.so", (1, "libx.so"), (1, "asked.so"), path="a")
    assert opened[2:] == ["a/asked.so", "a/asked.so"]


def test_a_file_opened_by_path_does_not_answer_to_its_file_name(layout):
    assert layout.opens("a/libx.so", "libx.so", path="b")[0] == ["a/libx.so", "b/libx.so"]


def test_a_failed_load_leaves_no_file_behind(layout):
    layout.library("top.so", needed=["libx.so", "absent.so"], rpath="a")
    assert layout.opens("./top.so", "libx.so", path="b") == (["", "b/libx.so"], ["b/libx.so"])


def test_a_failed_load_leaves_a_new_name_on_an_old_file(layout):
    layout.library("top.so", needed=["libx.so", "absent.so"], rpath="a")
    opened, _ = layout.opens("a/libx.so", "./top.so", "libx.so", path="b")
    assert opened == ["a/libx.so", "", "a/libx.so"]


SKIPPED, FATAL = ["dangling", "32-bit", "other machine"], ["empty", "short", "text", "folder"]


@pytest.mark.parametrize("kind", [*SKIPPED, *FATAL, "loop"])
def test_a_bad_file_is_skipped_or_ends_a_list_or_ends_the_search(layout, kind):
    layout.bad("bad/libx.so", kind)
    layout.library("bin/program", "program", rpath="bad:a")
    expected = "a/libx.so" if kind in SKIPPED else "" if kind in FATAL else "b/libx.so"
    assert layout.opens("libx.so", path="b")[0] == [expected]


@pytest.mark.parametrize("kind", ["text", "loop"])
def test_a_bad_folder_ends_its_list_only_if_it_is_relative(layout, kind):
    layout.bad("bad", kind)
    assert layout.opens("libx.so", path=f"{layout.directory}/bad:a")[0] == ["a/libx.so"]
    assert layout.opens("libx.so", path="bad:a")[0] == [""]


@pytest.mark.parametrize(("kind", "found"), [("new", "top.so"), ("plain", "top.so"), ("old", "")])
def test_an_absent_version_fails_the_load_with_no_second_try(layout, kind, found):
    layout.library("top.so", "user")
    layout.library("a/libv.so", kind)
    layout.library("b/libv.so", "new")
    assert layout.opens("./top.so", path="a:b")[0] == [found]


def test_nodefaultlib_shuts_out_the_system(layout):
    for name, flags in (("with.so", []), ("without.so", ["-Wl,-z,nodefaultlib"])):
        toys.library(layout.directory / name, needs=["-lm"], flags=flags)
    assert layout.opens("./without.so", "./with.so")[0] == ["", "with.so"]


@pytest.mark.parametrize("elsewhere", [True, False])
def test_a_versioned_symbol_may_come_from_another_library(tmp_path, elsewhere):
    """As glibc 2.34 moved libpthread's functions into libc."""
    (tmp_path / "versions").write_text("V1 { *; };")
    flags, function = [f"-Wl,--version-script={tmp_path}/versions"], "void moved(void) {}"
    former = toys.library(tmp_path / "former.so", source=function, flags=flags)
    later = toys.library(tmp_path / "later.so", source=function * elsewhere, flags=flags)
    source = "void moved(void); int main(void) { moved(); }"
    links = ["-Wl,--no-as-needed,-rpath,$ORIGIN", former, later]
    program = toys.compile_c(tmp_path / "program", source, *links)
    toys.library(former, source="void stays(void) {}", flags=flags)
    host = isolated_host(tmp_path)
    load = SimulatedProcess(
        GlibcSearch.for_host(host, Platform("linux", host.machine)), Inspector()
    ).start(program)
    ran = subprocess.run([program], capture_output=True, check=False).returncode == 0
    assert load.ok == ran == elsewhere
    assert load.lookups[1].absent_symbols == (() if elsewhere else ("moved",))


@pytest.mark.parametrize("name", ["ls", "gcc", "readelf", "fish"])
def test_a_system_program_loads_what_ldd_lists(tmp_path, name):
    program, host = Path(shutil.which(name)), isolated_host(tmp_path)
    load = SimulatedProcess(
        GlibcSearch.for_host(host, Platform("linux", host.machine)), Inspector()
    ).start(program)
    listed = subprocess.check_output(["ldd", program], text=True, env=host.variables)
    assert load.ok
    assert {str(lookup.found.place.path) for lookup in load.lookups[1:]} == {
        line.split()[2] for line in listed.splitlines() if "=>" in line
    }


def random_case(layout, chance):
    def search_path():
        entries = [f"{layout.directory}/{folder}" for folder in (*FOLDERS, "linked", "odd")]
        entries += [*FOLDERS, "", ".", "odd", "$ORIGIN", "$ORIGIN", "${ORIGIN}/../b", "$ORIGIN/d"]
        return ":".join(chance.choices(entries, k=chance.randint(1, 4)))

    def name():
        start = chance.choices(["", "a/", f"{layout.directory}/b/", "$ORIGIN/"], [20, 1, 1, 1])[0]
        return start + chance.choice(NAMES)

    def tags(most_needed):
        chosen = {tag: search_path() for tag in ("rpath", "runpath") if chance.random() < 0.45}
        return {**chosen, "needed": [name() for _ in range(chance.randint(0, most_needed))]}

    layout.link("linked", "c/d")
    layout.bad("odd", chance.choice(["text", "loop", "dangling"]))
    for path in (f"{folder}/{each}" for folder in (".", *FOLDERS) for each in NAMES):
        what = chance.choices(["library", "link", "bad", "nothing"], [11, 2, 2, 5])[0]
        if what == "library":
            soname = chance.choice([None, Path(path).name, Path(path).name, chance.choice(NAMES)])
            kind = chance.choice(["plain", "old", "new", "new", "user"])
            layout.library(path, kind, soname=soname, **tags(2))
        elif what == "link":
            layout.link(path, layout.directory / chance.choice(FOLDERS) / chance.choice(NAMES))
        elif what == "bad":
            layout.bad(path, chance.choice([*SKIPPED, *FATAL, "loop", "loop"]))
    layout.library("bin/program", "program", **tags(chance.random() < 0.4))
    steps = [(chance.randint(-1, step - 1), name()) for step in range(5)]
    return layout.opens(*steps, path=search_path() if chance.random() < 0.8 else None)


@pytest.mark.slow
def test_random_layouts(tmp_path, kit):
    outcomes = []
    for seed in range(LAYOUTS):
        layout = Layout(tmp_path / str(seed), kit)
        result = random_case(layout, random.Random(seed))
        outcomes += [bool(path) for path in result[0]] if result else []
        shutil.rmtree(layout.directory)
    # Layouts in which nearly everything loads, or nearly nothing, would prove little.
    assert min(outcomes.count(True), outcomes.count(False)) > LAYOUTS


def test_glibcs_version_is_not_taken_from_a_mark_with_a_number_in_it():
    defined = ["libc.so.6", "GLIBC_2.2.5", "GLIBC_2.41", "GLIBC_ABI_DT_X86_64_PLT", "GLIBC_PRIVATE"]
    assert newest_glibc_version(defined) == (2, 41)
