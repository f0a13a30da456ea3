"""The stages in PyTorch. runner.py says what each must do."""

import importlib
from typing import Any


class Framework:
    """PyTorch, aimed at one kind of device."""

    def __init__(self, device: str) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.version = self.torch.__version__
        is_intel = getattr(self.torch._C, "_has_xpu", False)
        if device == "CPU":
            self.device = "cpu"
        elif is_intel:
            self.device = "xpu"
        else:
            self.device = "cuda"  # AMD's GPUs are called `cuda` too.

    def devices(self) -> "list[str]":
        """Return the names of the devices that PyTorch sees."""
        if self.device == "cpu":
            return ["CPU"]
        gpus = getattr(self.torch, self.device)
        gpus.init()  # Its error says why there is no GPU, which counting them does not.
        return [gpus.get_device_name(index) for index in range(gpus.device_count())]

    def matmul(self, left: Any, right: Any) -> Any:
        return (self.tensor(left) @ self.tensor(right)).flatten().tolist()

    def convolution(self, images: Any, kernel: Any) -> Any:
        """Convolve images that have their channels last. PyTorch wants the channels first."""
        result = self.torch.nn.functional.conv2d(
            self.tensor(images).permute(0, 3, 1, 2), self.tensor(kernel).permute(3, 2, 0, 1)
        )
        return result.permute(0, 2, 3, 1).flatten().tolist()

    def tensor(self, values: Any) -> Any:
        return self.torch.tensor(values, device=self.device)
