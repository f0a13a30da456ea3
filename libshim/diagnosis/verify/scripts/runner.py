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
    pass


def random_array(*shape: int) -> Any:
    if not shape:
        return random.randint(-16, 16) / 8
    return [random_array(*shape[1:]) for _ in range(shape[0])]


def matmul(framework: Any) -> str:
    rows, inner, columns = 48, 64, 32
    left, right = random_array(rows, inner), random_array(inner, columns)
    expected = [
        sum(left[row][at] * right[at][column] for at in range(inner))
        for row, column in index_combinations(rows, columns)
    ]
    return compare_results(framework.matmul(left, right), expected)


def convolution(framework: Any) -> str:
    """One image, channels last, with a stride of one and no padding."""
    side, window, inputs, outputs = 12, 3, 8, 16
    image, kernel = random_array(side, side, inputs), random_array(window, window, inputs, outputs)
    expected = [
        sum(
            image[y + down][x + across][channel] * kernel[down][across][channel][output]
            for down, across, channel in index_combinations(window, window, inputs)
        )
        for y, x, output in index_combinations(side - window + 1, side - window + 1, outputs)
    ]
    return compare_results(framework.convolution([image], kernel), expected)


def xla(framework: Any) -> str:
    """sin(x) * exp(x), for which XLA needs libdevice."""
    values = random_array(256)
    return compare_results(framework.xla(values), [math.sin(x) * math.exp(x) for x in values])


def devices(framework: Any) -> str:
    names = framework.devices()
    if not names:
        raise StageFailed("none is listed")
    return ", ".join(names)


def index_combinations(*sizes: int) -> "itertools.product[tuple[int, ...]]":
    return itertools.product(*map(range, sizes))


def compare_results(actual: "list[float]", expected: "list[float]") -> str:
    if len(actual) != len(expected):
        raise StageFailed(f"it gave {len(actual)} values, and the CPU {len(expected)}")
    allowed = TOLERANCE * max(map(abs, expected))
    for at, right in enumerate(expected):
        if not abs(actual[at] - right) <= allowed:  # Written so that NaN fails.
            raise StageFailed(f"it gave {actual[at]:g} where the CPU gives {right:g}")
    return f"{len(expected)} values agree with the CPU's"


def report(stage: str, status: str, detail: str = "") -> None:
    detail = " ".join(detail.split())[:MAX_DETAIL_LENGTH]
    os.write(1, f"\n@libshim\t{stage}\t{status}\t{detail}\n".encode(errors="replace"))


def describe_error(error: Exception) -> str:
    if isinstance(error, StageFailed):
        return str(error)
    traceback.print_exc()  # For `explain`.
    lines = [line for line in str(error).splitlines() if line.strip()]
    # A message that holds another traceback has its point further down.
    inner = [line for line in lines if line.partition(":")[0].endswith("Error")]
    return inner[0] if inner else f"{type(error).__name__}: {' '.join(lines)}"


def crash_quietly() -> None:
    """No core file of gigabytes in the user's folder, and no dialog that waits for a click."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x8003)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def main(script: str, device: str, *stages: str) -> None:
    crash_quietly()
    random.seed(0)
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
    checks = {check.__name__: check for check in (devices, matmul, convolution, xla)}
    for stage in stages:
        report(stage, "started")
        try:
            if stage == "import":
                framework = runpy.run_path(script)["Framework"](device)
                report(stage, "ok", f"version {framework.version}")
            elif stage != "devices" and hasattr(framework, "model_with"):
                report(stage, "ok", compare_results(*framework.model_with(stage)))
            else:
                report(stage, "ok", checks[stage](framework))
        except Exception as error:
            report(stage, "failed", describe_error(error))
            if stage in ("import", "devices"):
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # A framework that has failed on the GPU may hang while it shuts down.
