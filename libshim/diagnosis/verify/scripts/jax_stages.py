"""The stages in JAX. runner.py says what each must do."""

import importlib
import os
from typing import Any


class Framework:
    """JAX, aimed at one kind of device."""

    def __init__(self, device: str) -> None:
        # The GPU may be shared, and by default JAX takes most of its memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.backend = "cuda" if device == "GPU" else "cpu"
        self.jax: Any = importlib.import_module("jax")
        self.numpy: Any = importlib.import_module("jax.numpy")
        self.version = self.jax.__version__

    def devices(self) -> "list[str]":
        return [device.device_kind for device in self.jax.devices(self.backend)]

    def matmul(self, left: Any, right: Any) -> Any:
        return self.compute(self.numpy.matmul, left, right)

    def convolution(self, images: Any, kernel: Any) -> Any:
        """Convolve images that have their channels last."""

        def convolve(inputs: Any, weights: Any) -> Any:
            """Convolve with a stride of one and no padding."""
            layouts = ("NHWC", "HWIO", "NHWC")
            return self.jax.lax.conv_general_dilated(
                inputs, weights, (1, 1), "VALID", None, None, layouts
            )

        return self.compute(convolve, images, kernel)

    def xla(self, values: Any) -> Any:
        return self.compute(self.jax.jit(lambda x: self.numpy.sin(x) * self.numpy.exp(x)), values)

    def compute(self, function: Any, *inputs: Any) -> Any:
        """Call a function with its inputs on the first device, and return a flat list."""
        device = self.jax.devices(self.backend)[0]
        placed = [self.jax.device_put(self.numpy.array(values), device) for values in inputs]
        return function(*placed).ravel().tolist()
