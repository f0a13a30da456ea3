"""The stages in ONNX Runtime. runner.py says what each must do."""

import importlib
from typing import Any

# Field numbers of `GraphProto`.
GRAPH_INPUT = 11
GRAPH_OUTPUT = 12


def encode_field(number: int, value: "int | str | bytes") -> bytes:
    """Encode one field of a protocol buffer.

    The `onnx` package, which could do this, is seldom installed beside the runtime.
    """
    if isinstance(value, int):
        return encode_varint(number << 3) + encode_varint(value)
    data = value.encode() if isinstance(value, str) else value
    return encode_varint(number << 3 | 2) + encode_varint(len(data)) + data


def encode_varint(number: int) -> bytes:
    """Encode an integer as a protocol buffer does: seven bits to a byte, the lowest first."""
    if number < 128:
        return bytes([number])
    return bytes([number & 127 | 128]) + encode_varint(number >> 7)


def model(operator: str) -> bytes:
    """Return an ONNX model of `y = operator(a, b)`, on floats of any shape.

    The field numbers are those of onnx.proto.
    """
    floats = encode_field(2, encode_field(1, encode_field(1, 1)))
    node = (
        encode_field(1, "a")
        + encode_field(1, "b")
        + encode_field(2, "y")
        + encode_field(4, operator)
    )
    graph = encode_field(1, node) + encode_field(2, operator)
    for role, name in ((GRAPH_INPUT, "a"), (GRAPH_INPUT, "b"), (GRAPH_OUTPUT, "y")):
        graph += encode_field(role, encode_field(1, name) + floats)
    ir_version = encode_field(1, 7)
    operator_set = encode_field(8, encode_field(2, 13))
    return ir_version + encode_field(7, graph) + operator_set


class Framework:
    """ONNX Runtime, aimed at one execution provider."""

    def __init__(self, device: str) -> None:
        self.runtime: Any = importlib.import_module("onnxruntime")
        self.numpy: Any = importlib.import_module("numpy")
        self.version = self.runtime.__version__
        self.provider = "CUDAExecutionProvider" if device == "GPU" else "CPUExecutionProvider"

    def devices(self) -> "list[str]":
        """Return the provider's name, once a session has shown that it loads.

        The runtime's own list has every provider that it was built with. Only a session loads one.
        """
        self.create_session("MatMul")
        return [self.provider]

    def matmul(self, left: Any, right: Any) -> Any:
        return self.compute("MatMul", self.array(left), self.array(right)).ravel().tolist()

    def convolution(self, images: Any, kernel: Any) -> Any:
        """Convolve images that have their channels last. ONNX wants the channels first."""
        images = self.array(images)
        kernel = self.array(kernel)
        result = self.compute("Conv", images.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1))
        return result.transpose(0, 2, 3, 1).ravel().tolist()

    def compute(self, operator: str, a: Any, b: Any) -> Any:
        return self.create_session(operator).run(None, {"a": a.copy(), "b": b.copy()})[0]

    def create_session(self, operator: str) -> Any:
        """Return a session for one operator, which cannot fall back to another provider."""
        session = self.runtime.InferenceSession(model(operator), providers=[self.provider])
        if self.provider not in session.get_providers():
            raise RuntimeError(f"ONNX Runtime could not start its {self.provider}")
        session.disable_fallback()
        return session

    def array(self, values: Any) -> Any:
        return self.numpy.array(values, dtype="float32")
