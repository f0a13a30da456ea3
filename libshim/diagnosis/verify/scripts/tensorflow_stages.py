"""The stages in TensorFlow, 1.14 to the newest. runner.py says what each must do."""

import importlib
import os
from typing import Any


class Framework:
    """TensorFlow, aimed at the first device of one kind."""

    def __init__(self, device: str) -> None:
        # Some releases do not otherwise log which library they missed.
        os.environ.update(TF_CPP_MIN_LOG_LEVEL="0", TF_CPP_VMODULE="dso_loader=2")
        # The GPU may be shared, and by default TensorFlow takes all of its memory.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        self.tf: Any = importlib.import_module("tensorflow")
        self.version = self.tf.__version__
        self.release = tuple(map(int, self.version.split(".")[:2]))
        self.kind = device
        self.device = f"/device:{device}:0"

    def devices(self) -> "list[str]":
        found = self.tf.config.experimental.list_physical_devices(self.kind)
        return [device.name.partition(":")[2] for device in found]

    def matmul(self, left: Any, right: Any) -> Any:
        return self.compute(self.tf.matmul, left, right)

    def convolution(self, images: Any, kernel: Any) -> Any:
        """Convolve images that have their channels last."""

        def convolve(inputs: Any, weights: Any) -> Any:
            return self.tf.nn.conv2d(inputs, weights, [1] * 4, "VALID")

        return self.compute(convolve, images, kernel)

    def xla(self, values: Any) -> Any:
        """Compute sin(x) * exp(x) through XLA, in the way that this release offers."""
        tf = self.tf

        def function(x: Any) -> Any:
            return tf.sin(x) * tf.exp(x)

        if self.release < (2, 1):
            return self.compute(lambda x: tf.xla.experimental.compile(function, [x])[0], values)
        option = "jit_compile" if self.release >= (2, 5) else "experimental_compile"
        return self.compute(tf.function(function, autograph=False, **{option: True}), values)

    def compute(self, function: Any, *inputs: Any) -> Any:
        """Call a function on the device, and return its result as a flat list."""
        run = self.run_eagerly if self.release >= (2, 1) else self.run_in_session
        return run(function, inputs).ravel().tolist()

    def run_eagerly(self, function: Any, inputs: Any) -> Any:
        """Call a function on the device, and raise `RuntimeError` if it ran on another."""
        self.tf.config.set_soft_device_placement(False)
        with self.tf.device(self.device):
            result = function(*map(self.tf.constant, inputs))
        if not result.device.endswith(self.device):
            raise RuntimeError(f"TensorFlow computed on {result.device} instead")
        return result.numpy()

    def run_in_session(self, function: Any, inputs: Any) -> Any:
        """Call a function on the device through a graph and a session, for releases before 2.1."""
        v1 = self.tf.compat.v1
        with v1.Graph().as_default(), v1.device(self.device):
            # Constants would be folded on the CPU before the graph runs.
            feeds = {}
            for values in inputs:
                placeholder = v1.placeholder(v1.float32, v1.constant(values).shape)
                feeds[placeholder] = values
            result = function(*feeds)
            with v1.Session(config=v1.ConfigProto(allow_soft_placement=False)) as session:
                return session.run(result, feeds)
