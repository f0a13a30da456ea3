"""Run by the target's Python, 3.6 or newer: `runner.py SCRIPT DEVICE STAGE...`.

SCRIPT defines a class `Framework`. Making one, from "GPU" or "CPU", imports the package. It has a
`version`, a method `devices` that gives names, and a method for each computation below, which takes
nested lists and gives a flat one. The right answers are worked out here, on the CPU and in plain
Python, so that they owe nothing to the framework. One that runs only whole models has instead a
method `model_with(stage)`, which gives a tiny model's output on the device and then on the CPU.
"""

import itertools
import math
import os
import random
import runpy
import sys
import traceback
from typing import Any

# Of the largest value. Recent GPUs round to ten bits inside products and convolutions.
TOLERANCE = 0.01
MAX_DETAIL_LENGTH = 400


class StageFailed(Exception):
    """A stage ran, but gave a wrong answer or none."""


def random_array(*shape: int) -> Any:
    """Return nested lists of the given shape, filled with multiples of 1/8 from -2 to 2."""
    if not shape:
        return random.randint(-16, 16) / 8
    return [random_array(*shape[1:]) for _ in range(shape[0])]


def check_devices(framework: Any) -> str:
    """Return the names of the framework's devices. Raise `StageFailed` if it has none."""
    names = framework.devices()
    if not names:
        raise StageFailed("none is listed")
    return ", ".join(names)


def check_matmul(framework: Any) -> str:
    """Check the product of two matrices."""
    rows = 48
    inner = 64
    columns = 32
    left = random_array(rows, inner)
    right = random_array(inner, columns)
    expected = []
    for row, column in index_combinations(rows, columns):
        expected.append(sum(left[row][index] * right[index][column] for index in range(inner)))
    return compare_results(framework.matmul(left, right), expected)


def check_convolution(framework: Any) -> str:
    """Check a convolution of one image, channels last, with a stride of one and no padding."""
    side = 12
    window = 3
    inputs = 8
    outputs = 16
    image = random_array(side, side, inputs)
    kernel = random_array(window, window, inputs, outputs)
    result_side = side - window + 1
    expected = []
    for y, x, output in index_combinations(result_side, result_side, outputs):
        total = 0.0
        for down, across, channel in index_combinations(window, window, inputs):
            total += image[y + down][x + across][channel] * kernel[down][across][channel][output]
        expected.append(total)
    return compare_results(framework.convolution([image], kernel), expected)


def check_xla(framework: Any) -> str:
    """Check sin(x) * exp(x), for which XLA needs libdevice."""
    values = random_array(256)
    expected = [math.sin(x) * math.exp(x) for x in values]
    return compare_results(framework.xla(values), expected)


CHECKS = {
    "devices": check_devices,
    "matmul": check_matmul,
    "convolution": check_convolution,
    "xla": check_xla,
}


def run_check(stage: str, framework: Any) -> str:
    """Run one stage that follows the import, and return the detail of its success."""
    if stage != "devices" and hasattr(framework, "model_with"):
        return compare_results(*framework.model_with(stage))
    return CHECKS[stage](framework)


def index_combinations(*sizes: int) -> "itertools.product[tuple[int, ...]]":
    return itertools.product(*map(range, sizes))


def compare_results(actual: "list[float]", expected: "list[float]") -> str:
    """Raise `StageFailed` if the values differ by more than rounding, or return a summary."""
    if len(actual) != len(expected):
        raise StageFailed(f"it gave {len(actual)} values, and the CPU {len(expected)}")
    allowed = TOLERANCE * max(map(abs, expected))
    for index, correct in enumerate(expected):
        if not abs(actual[index] - correct) <= allowed:  # Written so that NaN fails.
            raise StageFailed(f"it gave {actual[index]:g} where the CPU gives {correct:g}")
    return f"{len(expected)} values agree with the CPU's"


def report(stage: str, status: str, detail: str = "") -> None:
    """Write one report for the parent process, as a line of tab-separated fields."""
    detail = " ".join(detail.split())[:MAX_DETAIL_LENGTH]
    os.write(1, f"\n@libshim\t{stage}\t{status}\t{detail}\n".encode(errors="replace"))


def describe_error(error: Exception) -> str:
    """Return the point of a stage's error, and print the traceback if the framework raised it."""
    if isinstance(error, StageFailed):
        return str(error)
    traceback.print_exc()  # For `explain`.
    lines = [line for line in str(error).splitlines() if line.strip()]
    # A message that holds another traceback has its point further down.
    for line in lines:
        if line.partition(":")[0].endswith("Error"):
            return line
    return f"{type(error).__name__}: {' '.join(lines)}"


def crash_quietly() -> None:
    """Turn off core files and crash dialogs.

    A core file would put gigabytes in the user's folder, and a dialog would wait for a click.
    """
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(script: str, device: str, *stages: str) -> None:
    """Run and report each stage. A failed import, or finding no device, ends the run."""
    crash_quietly()
    random.seed(0)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    for stage in stages:
        report(stage, "started")
        try:
            if stage == "import":
                framework = runpy.run_path(script)["Framework"](device)
                report(stage, "ok", f"version {framework.version}")
            else:
                report(stage, "ok", run_check(stage, framework))
        except Exception as error:
            report(stage, "failed", describe_error(error))
            if stage in ("import", "devices"):
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # A framework that has failed on the GPU may hang while it shuts down.
