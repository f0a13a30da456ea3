"""The stages in CuPy. runner.py says what each must do."""

import importlib
from typing import Any


class Framework:
    """CuPy, aimed at one kind of device."""

    def __init__(self, device: str) -> None:
        self.cupy: Any = importlib.import_module("cupy")
        self.version = self.cupy.__version__
        # CuPy has no CPU device, but it mirrors NumPy.
        self.arrays: Any = self.cupy if device == "GPU" else importlib.import_module("numpy")

    def devices(self) -> "list[str]":
        """Return the names of the devices that CuPy sees."""
        if self.arrays is not self.cupy:
            return ["CPU"]
        return [f"GPU:{index}" for index in range(self.cupy.cuda.runtime.getDeviceCount())]

    def matmul(self, left: Any, right: Any) -> Any:
        return (self.array(left) @ self.array(right)).ravel().tolist()

    def convolution(self, images: Any, kernel: Any) -> Any:
        """Convolve by slices and sums, whose kernels NVRTC compiles. CuPy needs no cuDNN."""
        image = self.array(images)[0]
        kernel = self.array(kernel)
        window = len(kernel)
        side = len(image) - window + 1
        result: Any = 0
        for down in range(window):
            for across in range(window):
                shifted = image[down : down + side, across : across + side]
                result = result + shifted @ kernel[down, across]
        return result.ravel().tolist()

    def array(self, values: Any) -> Any:
        return self.arrays.array(values, dtype="float32")
