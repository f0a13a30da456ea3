"""The programs that reading shows a package to exist to wrap."""

import pytest

from libshim.repair.target_state import read_target_state
from tests.support.toy_packages import write
from tests.support.world import codes

RUNS_FROB = "import subprocess\ndef go(): subprocess.run(['frob'])\n"
RUNS_FFMPEG = "import subprocess\ndef go(): subprocess.run(['ffmpeg', '-i'])\n"
FILLER = {f"part{number}.py": "" for number in range(50)}


@pytest.fixture(autouse=True)
def no_programs(world, tmp_path):
    world.variables = {**world.variables, "PATH": str(tmp_path / "bin")}


def install(world, name, source, metadata="", files=None):
    """Install a package. Its metadata is some headers, and perhaps a blank line and prose."""
    texts = {f"{name}/{path}": text for path, text in (files or {}).items()}
    texts[f"{name}/__init__.py"] = source
    record = "".join(f"{path},,\n" for path in texts)
    texts[f"{name}-1.dist-info/RECORD"] = record
    texts[f"{name}-1.dist-info/METADATA"] = f"Name: {name}\nVersion: 1\n{metadata}\n"
    write(world.site, texts)


def helpers(world, **flags):
    found = []
    for consumer in read_target_state(world.request(**flags)).scan.consumers:
        found += [("|".join(need.names), need.required) for need in consumer.helpers]
    return found


@pytest.mark.parametrize(
    "source",
    [
        RUNS_FROB,
        "import os\ndef go(file): os.system(f'frob -v {file}')\n",
        "import subprocess\ndef go(what='frob'): subprocess.Popen([what, 'x'])\n",
        "import os, subprocess\nA = os.environ.get('A', 'frob')\nsubprocess.call([A] + [])\n",
        "import subprocess as s\ndef start(words): s.Popen(words)\ndef go(): start(['frob'])\n",
        "import shutil, subprocess\nfor each in ('other', 'frob'): shutil.which(each)\n",
    ],
)
def test_an_unlisted_program_is_followed_to_the_call_that_starts_it(world, source):
    install(world, "pyfrob", source)
    assert helpers(world) == [("frob", True)]


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ("Summary: A thin wrapper around Frob.", [("frob", True)]),
        ("\nFirst run `sudo apt-get install -y frob`.", [("frob", True)]),
        ("\nMake sure that `frob` is on your PATH.", [("frob", True)]),
        ("\nOptionally, make sure that `frob` is on your PATH.", []),
        ("Summary: Like frob, but in Python.", []),
        ("", []),
    ],
)
def test_metadata_says_whether_an_unlisted_program_matters(world, metadata, expected):
    install(world, "thing", RUNS_FROB, metadata)
    assert helpers(world) == expected


def test_a_name_that_is_never_started_is_no_program(world):
    install(world, "pyfrob", "import subprocess\nTITLE = 'frob'\nsubprocess.run(['other'])\n")
    assert helpers(world) == []


def test_alternatives_and_the_programs_of_one_package_are_one_need(world):
    source = (
        "import shutil, subprocess\nfor each in 'avconv', 'ffprobe', 'ffmpeg': shutil.which(each)"
    )
    install(world, "sound", source)
    assert helpers(world) == [("ffmpeg|avconv", True)]


def test_a_wrapper_may_hand_its_command_to_another_package(world):
    install(world, "cuts", "import runner\nrunner.go(['ffmpeg', '-i'])", "Summary: Using ffmpeg")
    assert helpers(world) == [("ffmpeg", True)]


def test_a_summary_may_name_the_software_and_not_its_program(world):
    install(world, "repos", "import subprocess\nsubprocess.run(['hg'])", "Summary: For Mercurial")
    assert helpers(world) == [("hg", True)]


@pytest.mark.parametrize(
    ("source", "metadata", "files"),
    [
        (RUNS_FFMPEG, "\nMovies require ffmpeg.", FILLER),
        ("import subprocess\nsubprocess.run(['git', 'describe'])", "", {}),
        ("import subprocess\nsubprocess.run(['gcc', '-c'])", "Summary: Wraps gcc", {}),
        ("import subprocess\nMODES = ['convert']", "Summary: Convert units", {}),
        (RUNS_FFMPEG, "Summary: Plays with FFmpeg, SoX or MPlayer", {}),
        (RUNS_FFMPEG, "Summary: FFmpeg downloader", {}),
        ("", "", {"_version.py": RUNS_FFMPEG}),
    ],
)
def test_a_package_that_merely_can_start_a_program_needs_none(world, source, metadata, files):
    install(world, "thing", source, metadata, files)
    assert helpers(world) == []


def test_a_program_that_a_required_wheel_ships_is_no_need(world):
    install(world, "sound", RUNS_FFMPEG, "Requires-Dist: bundle")
    install(world, "bundle", "", files={"ffmpeg-linux-x86_64-v7.0": ""})
    (world.site / "bundle/ffmpeg-linux-x86_64-v7.0").chmod(0o755)
    assert helpers(world) == []


def test_a_program_that_the_machine_has_is_no_need_though_the_scan_is_cached(world, tmp_path):
    install(world, "pyfrob", RUNS_FROB)
    assert helpers(world) == [("frob", True)]
    write(tmp_path, {"bin/frob": ""})
    (tmp_path / "bin/frob").chmod(0o755)
    assert helpers(world) == []


def test_a_wrapper_that_came_for_one_feature_of_another_package_only_warns(world):
    install(world, "sound", RUNS_FFMPEG)
    install(world, "app", "", "Requires-Dist: sound", {**FILLER, "audio.py": "import sound"})
    report = world.check()
    assert codes(report, "warning") == ["missing-program"]
    assert "--need sound:bin/ffmpeg" in report.findings[0].hint
    assert report.ok
    assert helpers(world, module="sound") == [("ffmpeg", True)]


@pytest.mark.parametrize(
    ("source", "requirement"), [("import sound", "sound"), ("", "sound; extra == 'audio'")]
)
def test_a_wrapper_that_is_built_on_or_was_asked_for_is_required(world, source, requirement):
    install(world, "sound", RUNS_FFMPEG)
    install(world, "app", source, f"Requires-Dist: {requirement}", FILLER)
    assert helpers(world) == [("ffmpeg", True)]


def test_one_of_many_output_formats_is_not_what_a_package_wraps(world):
    source = "import subprocess\ndef go(): subprocess.run(['xelatex', 'a.tex'])\n"
    summary = "Summary: Converts notebooks. Formats include html, latex, markdown, pdf, rst."
    files = {f"part{number}.py": "# latex" for number in range(50)}
    install(world, "converter", source, summary, files)
    assert helpers(world) == []


def test_a_package_whose_code_is_mostly_about_git_needs_it(world):
    calls = [f"subprocess.run(['git', '{word}'])" for word in ("tag", "add", "commit", "push")]
    source = "\n".join(["import subprocess", *calls])
    install(world, "bump", source)
    install(world, "plots", source, files={"figures.py": "# Draws a figure.\n" * 1000})
    consumers = read_target_state(world.request()).scan.consumers
    assert [(each.name, each.helpers[0].names) for each in consumers] == [("bump", ("git",))]


def test_each_distribution_in_a_namespace_is_judged_by_itself(world):
    parts = {
        "frob": {"frob.py": RUNS_FROB},
        "large": {f"large/{name}": RUNS_FFMPEG for name in FILLER},
    }
    for part, files in parts.items():
        texts = {f"testing/{path}": text for path, text in files.items()}
        texts[f"testing_{part}-1.dist-info/RECORD"] = "".join(f"{path},,\n" for path in texts)
        texts[f"testing_{part}-1.dist-info/METADATA"] = f"Name: testing-{part}\nVersion: 1\n"
        write(world.site, texts)
    assert helpers(world) == [("frob", True)]
    assert world.check().findings[0].message.startswith("`testing` starts the program `frob`")


@pytest.mark.parametrize(("jar_size", "expected"), [(5000, [("java", True)]), (10, [])])
def test_a_package_that_is_mostly_a_jar_needs_java(world, jar_size, expected):
    install(world, "tables", "# Reads tables.\n" * 10, files={"core.jar": "x" * jar_size})
    assert helpers(world) == expected


def test_a_package_that_downloads_its_program_needs_none(world):
    download = "import tarfile\ntarfile.open(urlopen('https://ffmpeg.org/build.tar'))"
    install(world, "sound", RUNS_FFMPEG, files={"fetch.py": download})
    assert helpers(world) == []


@pytest.mark.parametrize(
    ("heading", "expected"), [("Installing", [("frob", True)]), ("Development", [])]
)
def test_what_only_a_packages_developers_install_is_no_need(world, heading, expected):
    install(world, "thing", RUNS_FROB, f"\n## {heading}\n\nRun `apt-get install frob`.")
    assert helpers(world) == expected


@pytest.mark.parametrize(
    ("summary", "expected"),
    [("Screenshots with headless Chrome", [("chromium", True)]), ("Shows a report", [])],
)
def test_a_browser_is_needed_only_by_a_package_that_announces_it(world, summary, expected):
    source = "import subprocess\nsubprocess.run(['chromium', '--headless'])"
    install(world, "pages", source, f"Summary: {summary}")
    assert helpers(world) == expected


def test_a_pure_python_rival_of_a_program_does_not_need_it(world):
    files = {f"part{number}.py": "# ffmpeg" for number in range(50)}
    install(world, "films", RUNS_FFMPEG, "Summary: A reader of films, with ffmpeg", files)
    install(world, "sound", RUNS_FFMPEG, "Summary: A pure Python rival of ffmpeg", files)
    consumers = read_target_state(world.request()).scan.consumers
    assert [each.name for each in consumers] == ["films"]
