import gzip
import io
import itertools
import json
import re
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from libshim.diagnosis.logs import Explanation, explain_log
from libshim.diagnosis.logs.log_knowledge import LogKnowledge
from libshim.diagnosis.logs.phrases import Phrase, expand_alternatives
from libshim.diagnosis.logs.scan import MAX_MATCHES_PER_PHRASE
from libshim.diagnosis.logs.text import BLOCK_SIZE, EDGE_MARGIN, MAX_QUOTE_LENGTH, WINDOW_OVERLAP
from libshim.model.errors import InputError
from tests.support.hosts import KNOWLEDGE

LOGS = Path(__file__).parent.parent / "fixtures" / "logs"
EXPECTED = json.loads((LOGS / "expected.json").read_text(encoding="utf-8"))
LABELS = {
    f"{folder}/{name}": label
    for folder in ("reports", "blind")
    for name, label in json.loads((LOGS.parent / folder / "expected.json").read_bytes()).items()
}
KNOWN = LogKnowledge(KNOWLEDGE)
ABSENT = "cannot open shared object file: No such file or directory"
SMI = "| NVIDIA-SMI {0}   Driver Version: {0}   CUDA Version: 11.4 |\n"

# For each code: a log that raises it, and the small change after which it must not.
NEAR_MISSES = {
    "unsupported-platform": ("alpine", "Error loading shared", "error while loading shared"),
    "unsupported-cpu": ("tf-windows-no-avx-error-code", "3221225501", "3221225781"),
    "incomplete-python": ("python-without-tkinter", "tkinter", "tkinterdnd2"),
    "missing-program": ("7-psycopg2-no-pg-config", "pg_config executable", "Settings"),
    "missing-data": ("tesseract-no-language", "TESSDATA_PREFIX", "OMP_THREAD_LIMIT"),
    "cpu-only-build": ("conda-mkl-build", "mkl_", "gpu_"),
    "wrong-bitness": ("cudnn-error-193", "193", "126"),
    "glibc-too-old": ("tf-cudnn-needs-newer-glibc", "GLIBC_2.27", "GLIBCXX_3.4.26"),
    "stub-libcuda": ("stub-libcuda", "STUB_LIBRARY: CUDA driver is a stub library", "NO_DEVICE"),
    "driver-mismatch": ("driver-library-mismatch", "does not match", "seems to match"),
    "driver-too-old": ("driver-too-old", "Traceback", "Found no NVIDIA driver on your system"),
    "gpu-arch-mismatch": ("ptx-jit-30-minutes", "was not built", "was built"),
    "driver-fault": ("attribute-13", None, None),
    "broken-file": ("file-too-short", "file too short", ABSENT),
    "bad-shim": ("tf-cudnn-renamed", "6021", "7401"),
    "shadowed-lib": ("nvjitlink-shadowed", "undefined symbol", "file too short"),
    "cudnn-version-mismatch": ("cudnn-too-old-word-wrapped", "8.0.5", "7.6.5"),
    "libstdcxx-too-old": ("glibcxx-jupyter-ansi", "GLIBCXX_3.4.29", "GLIBC_2.29"),
    "framework-conflict": ("winerror127-two-frameworks", "127] 找不到指定的程序", "126]"),
    "missing-dependency": ("cudnn-needs-cublas", "libcublas.so.11", "libcudnn_ops_infer.so.8"),
    "name-mismatch": ("wsl-bare-libcuda", "libcuda.so:", "libcuda.so.1:"),
    "lib-not-on-path": ("cudnn-in-home-dir", "lib64/libcudnn.so.7", "lib64/libcudnn.so.8"),
    "wrong-cuda-version": ("tf114-conda-toolkit", "10.1.243", "10.0.130"),
    "missing-library": ("tf1-couldnt-open", "Couldn't open", "successfully opened"),
    "env-not-inherited": ("pycharm-no-env", "library cudart64_101", "library cudart64_110"),
    "driver-not-visible": ("tf-hidden-gpu", "seems to match DSO", "5.1 does not match DSO version"),
    "xla-tools-missing": ("xla-no-ptxas", None, None),
    "ld-path-pollution": ("conda-lib-breaks-ssh", None, None),
    "not-checked": ("cudnn-handle", "Successfully opened", "Could not load"),
    "executable-stack": ("ctranslate2-executable-stack", "cannot enable executable stack", ABSENT),
    "load-blocked": ("not-library-tmp-noexec", "failed to map segment from shared object", ABSENT),
    "load-order": (
        "torch-c10-winerror1114-after-pyqt",
        "1114] A dynamic link library (DLL) init",
        "126]",
    ),
    "missing-symbol": ("flash-attn-torch-abi", "undefined symbol", "file too short"),
    "wrong-version": ("other-version-listed", "libicuuc.so.72", "libicuuc.so.66"),
    "headers-missing": ("nvrtc-no-header", "cannot open source file", "unknown pragma in"),
    "harmless": ("harmless-tensorrt", "libnvinfer", "libcudnn"),
}
# Where no small change will do: other words on the same subject.
LOOKALIKES = {
    "driver-fault": "failed to allocate 2.00G from device: CUDA_ERROR_OUT_OF_MEMORY: out of memory",
    "xla-tools-missing": "ptxas warning : Registers are spilled to local memory in function 'f'",
    "ld-path-pollution": "app: /opt/app/libfoo.so.1: no version information available (required by",
}


def explained(text: str) -> Explanation:
    return explain_log(io.BytesIO(text.encode()), KNOWLEDGE)


def codes(text: str) -> list[str]:
    return [finding.code for finding in explained(text).findings]


def read(name: str) -> str:
    (path,) = LOGS.parent.glob(f"*/{name}.txt")
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", EXPECTED)
def test_fixture(name):
    with (LOGS / name).open("rb") as log:
        result = explain_log(log, KNOWLEDGE)
    found = [finding.code for finding in result.findings]
    assert list(result.missing_libraries) == EXPECTED[name]["missing"]
    assert found[0] == EXPECTED[name]["codes"][0]
    assert set(found) <= {*EXPECTED[name]["codes"], "harmless"}
    assert all(finding.evidence and finding.hint for finding in result.findings)


@pytest.mark.parametrize("name", LABELS)
def test_report(name):
    with (LOGS.parent / name).open("rb") as log:
        first = explain_log(log, KNOWLEDGE).findings[0]
    assert first.code in LABELS[name]["codes"]
    assert LABELS[name]["says"].lower() in f"{first.message} {first.hint}".lower()


def test_every_log_is_labelled_and_every_code_has_a_near_miss():
    logs = set()
    for folder in ("logs", "reports", "blind"):
        logs.update(f"{folder}/{path.name}" for path in (LOGS.parent / folder).glob("*.txt"))
    assert logs == {*LABELS, *(f"logs/{name}" for name in EXPECTED)}
    advice = (*KNOWN.logs.rule, *KNOWN.logs.cause, *KNOWN.logs.program_cause)
    advice += tuple(KNOWN.logs.remark.values())
    assert {each.code for each in advice} == set(NEAR_MISSES)


@pytest.mark.parametrize("code", NEAR_MISSES)
def test_near_miss(code):
    name, old, new = NEAR_MISSES[code]
    assert code in codes(read(name))
    assert code not in codes(read(name).replace(old, new) if old else LOOKALIKES[code])


def test_every_phrase_matches_and_fills_its_rules_message():
    samples = {
        "<lib>": "libfoo.so.1", "<dep>": "libbar.so.2", "<have>": "8.1", "<want>": "9.2",
        "<word>": "cuFFT", "<build>": "h12_0", "<...>": "x", "<end>": "",
        "<lib=lib>": "libcufft.so.10", "<lib=cu>": "cudnn64_8.dll", "<lib=nv>": "nvml.dll",
        "<libs>": "liba.so.1 libb.so", "<name>": "libfoo",
        "<libs=lib>": "liba.so", "<tag=glibc>": "GLIBC_2.3", "<name=library>": "library libfoo",
        "<symbol>": "f", "<tag>": "FOO_1.2",
        "<release>": "2.4.1", "<answer>": "()", "<colon>": ":", "<stop>": "", "<plain>": "",
    }  # fmt: skip
    for sign in KNOWN.logs.patterns:
        sources = sign.phrases + getattr(sign, "beside", ())
        for source in itertools.chain(*map(expand_alternatives, sources)):
            line = source
            for slot, sample in samples.items():
                line = line.replace(slot, sample)
            text = line.encode()
            matches = list(Phrase(source).find_matches(text, text.lower(), KNOWN))
            assert matches, source
            slots = matches[0][2] | dict.fromkeys(["by", "release", "wanted", "listed"], "it")
            for template in (getattr(sign, "message", ""), getattr(sign, "hint", "")):
                assert "{" not in template.format_map(slots), source


def test_every_cause_can_be_worded_whatever_the_message_held():
    always = {"lib", "libs", "by", "fix", "proof", "wanted_by"}
    phrases = {reason.id: reason.phrases for reason in KNOWN.logs.reason}
    for cause in KNOWN.logs.cause:
        for slot in (
            set(re.findall(r"{(\w+)}", cause.message + cause.hint)) - always - {*cause.only}
        ):
            assert all(f"<{slot}" in each for why in cause.why for each in phrases[why]), cause


@pytest.mark.parametrize(
    "text", ["", "\n", "Epoch 1/3\nloss: 0.25\n", "Do I need libcudnn.so.8?", SMI.format("470.82")]
)
def test_nothing_known(text):
    assert explained(text) == Explanation((), ())


@pytest.mark.parametrize(
    "text",
    [
        "Traceback (most recent call last):\n  File 'a.py', line 1\nValueError: bad shape",
        "Segmentation fault (core dumped)",
        "make: *** [all] Error 2\nbuild failed",
        "ModuleNotFoundError: No module named 'librosa'",
        "ImportError: transformers library not found",
        read("harmless-factory") + "Traceback (most recent call last):\nRuntimeError: diverged",
        read("harmless-factory") + "RuntimeError: diverged",
        read("harmless-factory") + "Killed",
        "Could not load dynamic library 'libcudart.so.11.0'\nNameError: name 'x' is not defined",
    ],
    ids=range(9),
)
def test_an_unrecognised_failure_is_not_ok(text):
    result = explained(text)
    assert (result.ok, result.findings[0]) == (False, result.unrecognised_failure)
    assert "does not recognise" in result.unrecognised_failure.message
    assert result.unrecognised_failure not in result.causes


def test_a_warning_is_ok_unless_the_program_stopped():
    message = "RuntimeError: Found no NVIDIA driver on your system."
    assert explained(read("harmless-factory") + read("xla-no-ptxas")).ok
    assert not explained(f"Traceback (most recent call last):\n{message}").ok


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        (ABSENT, "missing-library"),
        ("cannot open shared object file: Permission denied", "load-blocked"),
        ("cannot map zero-fill pages", "load-blocked"),
        ("cannot allocate memory in static TLS block", "load-order"),
        ("invalid ELF header", "broken-file"),
        ("wrong ELF class: ELFCLASS32", "wrong-bitness"),
        ("something that no loader has said yet", "not-checked"),
    ],
)
def test_glibcs_reason_chooses_the_code(reason, code):
    assert codes(f"./app: error while loading shared libraries: libfoo.so.1: {reason}") == [code]
    assert codes(f"ImportError: libfoo.so.1: {reason}") == [code]


@pytest.mark.parametrize(
    ("number", "words", "code"),
    [
        (126, "The specified module could not be found.", "missing-dependency"),
        (127, "The specified procedure could not be found.", "missing-symbol"),
        (193, "%1 is not a valid Win32 application.", "wrong-bitness"),
        (1114, "A dynamic link library (DLL) initialization routine failed.", "load-order"),
        (1455, "The paging file is too small for this operation to complete.", "load-blocked"),
        (4551, "An Application Control policy has blocked this file.", "load-blocked"),
    ],
)
def test_windows_reason_chooses_the_code(number, words, code):
    loading = r'Error loading "C:\env\foo.dll" or one of its dependencies.'
    assert codes(f"OSError: [WinError {number}] Erreur inconnue. {loading}") == [code]
    assert codes(f"ImportError: DLL load failed while importing _foo: {words}") == [code]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("ImportError: Unable to find kelp shared library", "kelp"),
        ("ImportError: failed to find libkelp.  Check your installation", "libkelp"),
        ('OSError: no library called "kelp-2" was found', "kelp-2"),
        ("RuntimeError: The 'kelp' C library was not found.", "kelp"),
        ("OSError: Couldn't locate the Kelp library", "Kelp"),
    ],
)
def test_a_packages_own_words(words, name):
    (finding,) = explained(words).findings
    assert (finding.code, finding.names) == ("missing-library", (name,))


def test_fallbacks_are_one_need_and_give_way_to_a_cause():
    log = read("torchcodec-no-ffmpeg")
    (finding,) = explained(log).findings
    assert "any one of" in finding.message
    assert finding.hint.count("--need") == 1
    log = log.replace(f"libavutil.so.58: {ABSENT}", "core6.so: undefined symbol: _ZN3c105ErrorC2E")
    assert codes(log) == ["missing-symbol"]


@pytest.mark.parametrize(
    "session",
    [
        ">>> tf.test.is_built_with_cuda()\nFalse",
        "In [2]: tf.test.is_built_with_cuda()\nOut[2]: False",
        ">>> print(torch.version.cuda)\nNone",
        "  tensorflow-base    pkgs/main/linux-64::tensorflow-base-2.4.1-mkl_py39h43e0292_0",
        "    tensorflow-2.6.0           |eigen_py39h1a2b3c4_0           4 KB",
    ],
)
def test_a_cpu_build_shown_without_an_error(session):
    assert codes(session) == ["cpu-only-build"]
    for cpu, gpu in {"False": "True", "None": "12.1", "mkl": "gpu", "eigen": "gpu"}.items():
        session = session.replace(cpu, gpu)
    assert codes(session) == []


def test_a_cpu_build_is_not_blamed_for_another_failure():
    listing = "PyTorch version: 2.3.1+cpu\nCUDA used to build PyTorch: None\n"
    assert codes(listing) == ["cpu-only-build"]
    assert codes(f"ImportError: libfoo.so.1: {ABSENT}\n{listing}") == ["missing-library"]
    assert codes(f"{listing}RuntimeError: shapes cannot be multiplied") == ["not-checked"]


def test_noise_comes_after_faults():
    assert codes(read("harmless-factory") + read("libdevice")) == ["xla-tools-missing", "harmless"]


def test_tensorrt_is_no_noise_to_a_program_that_imports_it():
    assert codes(f"ImportError: libnvinfer.so.8: {ABSENT}") == ["missing-library"]


@pytest.mark.parametrize(
    ("names", "generation"),
    [
        (["libcudart.so.10.1"], "(CUDA 10.1, as used by TensorFlow 2.1 to 2.3)"),
        (["libcusolver.so.10", "libcublas.so.11"], "(CUDA 11.0, as used by TensorFlow 2.4)"),
        (["cudart64_110.dll"], "(CUDA 11, as used by TensorFlow 2.4 to 2.14)"),
        (["libcufft.so.11"], "(CUDA 12, as used by TensorFlow 2.15 and later)"),
    ],
)
def test_cuda_generation(names, generation):
    log = "".join(f"Could not load dynamic library '{name}'\n" for name in names)
    (finding,) = explained(log).findings
    assert generation in finding.message


def test_the_library_behind_the_one_named():
    (finding,) = explained(read("cudnn-needs-cublas")).findings
    assert finding.names == ("libcublas.so.11",)
    assert finding.message.startswith("`libcudnn_ops_infer.so.8` is there")


def test_says_what_it_cannot_know():
    assert "no cure is confirmed" in explained(read("attribute-13")).findings[0].hint
    assert "cannot tell" in explained(read("onnxruntime-error-126")).findings[0].message


def test_nvidia_smi_is_evidence_about_the_driver_and_not_the_toolkit():
    log = f"ImportError: libcudart.so.12: {ABSENT}\n"
    assert codes(log + SMI.format("470.82.01")) == ["missing-library", "driver-too-old"]
    assert codes(log + SMI.format("535.54.03")) == ["missing-library"]


def test_evidence_is_short_and_printable():
    log = "x" * 5000 + f" \x07\x9b\u202e\x1b]0;title\x07 libcudnn.so.8: {ABSENT} " + "y" * 5000
    (finding,) = explained(log).findings
    assert f"libcudnn.so.8: {ABSENT}" in finding.evidence
    assert len(finding.evidence) <= MAX_QUOTE_LENGTH
    assert finding.evidence.isprintable()


@pytest.mark.parametrize(
    "cut",
    [
        BLOCK_SIZE,
        BLOCK_SIZE - EDGE_MARGIN,
        BLOCK_SIZE - WINDOW_OVERLAP,
        BLOCK_SIZE - WINDOW_OVERLAP + EDGE_MARGIN,
    ],
)
def test_a_message_across_two_blocks(cut):
    message = f" Could not load library libcudnn.so.8. Error: libcublasLt.so.11: {ABSENT} "
    for before in (5, 30, 37, 50, 61, 75):
        log = "." * (cut - before) + message + "." * 2 * WINDOW_OVERLAP
        assert explained(log).missing_libraries == ("libcudnn.so.8", "libcublasLt.so.11")


def test_a_flood_of_errors_hides_no_gpu_library():
    flood = "".join(f"libplugin{n}.so: {ABSENT}\n" for n in range(5 * MAX_MATCHES_PER_PHRASE))
    result = explained(f"{flood}libcudnn.so.8: {ABSENT}\n")
    assert len(result.missing_libraries) == MAX_MATCHES_PER_PHRASE + 1
    assert result.findings[0].names == ("libcudnn.so.8",)
    assert result.findings[-1].code == "not-checked"


@pytest.mark.parametrize("unit", [b"step 7 loss 0.25\n", b"step 7 loss 0.25 ", b" ", b"\xff"])
@pytest.mark.slow
def test_memory_does_not_grow_with_the_log(unit):
    def peak(blocks):
        log = io.BytesIO(
            unit * (blocks * BLOCK_SIZE // len(unit)) + f" libcudnn.so.8: {ABSENT}".encode()
        )
        tracemalloc.start()
        try:
            assert explain_log(log, KNOWLEDGE).missing_libraries == ("libcudnn.so.8",)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3) + 2 * BLOCK_SIZE > peak(8)


@pytest.mark.slow
def test_one_huge_line_costs_about_as_much_as_many_short_ones():
    """It cost over ten times as much when each phrase was searched for in turn."""

    def processor_time(unit):
        half = unit * (16 * BLOCK_SIZE // len(unit))
        log = io.BytesIO(half + f" libcudnn.so.8: {ABSENT} ".encode() + half)
        start = time.process_time()
        assert explain_log(log, KNOWLEDGE).missing_libraries == ("libcudnn.so.8",)
        return time.process_time() - start

    costs = [processor_time(b"x") / processor_time(b"step 7 loss 0.25\n") for _ in range(3)]
    assert min(costs) < 5


def test_an_unbuffered_pipe():
    drip = "import os, sys\nfor byte in sys.argv[1].encode('utf-16'): os.write(1, bytes([byte]))"
    command = [sys.executable, "-c", drip, f"libcudnn.so.8: {ABSENT}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as child:
        assert explain_log(child.stdout, KNOWLEDGE).missing_libraries == ("libcudnn.so.8",)


@pytest.mark.parametrize(
    ("data", "kind"),
    [(gzip.compress(b"log"), "compressed"), (b"\x89PNG\r\n\x1a\n", "picture")],
    ids=["gzip", "png"],  # gzip's bytes hold the time, and every worker must see the same names.
)
def test_what_is_not_text_is_refused(data, kind):
    with pytest.raises(InputError, match=kind):
        explain_log(io.BytesIO(data), KNOWLEDGE)


def test_a_stream_that_cannot_be_read(tmp_path):
    with (tmp_path / "log").open("wb") as stream, pytest.raises(InputError, match="could not read"):
        explain_log(stream, KNOWLEDGE)


def test_source_lines_in_a_notebook_traceback_are_not_messages():
    log = """    289     raise AssertionError("Torch not compiled with CUDA enabled")
--> 298 torch._C._cuda_init()
RuntimeError: Found no NVIDIA driver on your system."""
    assert codes(log) == ["driver-not-visible"]
