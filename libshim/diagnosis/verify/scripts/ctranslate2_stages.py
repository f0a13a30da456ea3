"""The stages in CTranslate2, which runs only whole models. runner.py says what each must do."""

import importlib
import tempfile
from typing import Any

WIDTH = 16  # Of every layer, and of the vocabulary.
TOKENS = [str(token) for token in range(WIDTH - 3)] + ["<unk>", "<s>", "</s>"]


class Framework:
    """CTranslate2, aimed at one kind of device."""

    def __init__(self, device: str) -> None:
        self.ct2: Any = importlib.import_module("ctranslate2")
        self.numpy: Any = importlib.import_module("numpy")
        self.version = self.ct2.__version__
        self.device = "cuda" if device == "GPU" else "cpu"
        self.random = self.numpy.random.RandomState(0)

    def devices(self) -> "list[str]":
        """Return the names of the devices that CTranslate2 sees."""
        if self.device == "cpu":
            return ["CPU"]
        return [f"GPU:{index}" for index in range(self.ct2.get_cuda_device_count())]

    def model_with(self, stage: str) -> "list[Any]":
        """Return a tiny model's output on the device, and then on the CPU."""
        spec = self.build_model(stage)
        run = self.score_text if stage == "matmul" else self.encode_sound
        values = self.random_weights(1, WIDTH, WIDTH)
        with tempfile.TemporaryDirectory() as folder:
            spec.save(folder)
            outputs = [run(folder, device, values) for device in (self.device, "cpu")]
        return [self.numpy.array(output).ravel().tolist() for output in outputs]

    def build_model(self, stage: str) -> Any:
        """Return the specification of a tiny model that does a stage's computation.

        A text model is matrix products. Whisper's encoder also begins with two convolutions.
        """
        specs = self.ct2.specs
        if stage == "matmul":
            spec = specs.TransformerDecoderModelSpec(
                specs.TransformerDecoderSpec(1, 1, with_encoder_attention=False)
            )
        else:
            spec = specs.WhisperSpec(1, 1, 1, 1)
            spec.encoder.position_encodings.encodings = self.random_weights(WIDTH // 2, WIDTH)
        specs.model_spec.visit_spec(spec, self.fill_missing_weights)
        spec.register_vocabulary(TOKENS)
        spec.validate()
        return spec

    def score_text(self, folder: str, device: str, values: Any) -> Any:
        """Return a text model's scores for the whole vocabulary.

        Scores come back as plain numbers. Before 4.0, an array cannot be taken off the GPU.
        """
        generator = self.ct2.Generator(folder, device, compute_type="float32")
        return generator.score_batch([TOKENS])[0].log_probs

    def encode_sound(self, folder: str, device: str, values: Any) -> Any:
        """Return what Whisper's encoder makes of `values`."""
        whisper = self.ct2.models.Whisper(folder, device, compute_type="float32")
        return whisper.encode(self.ct2.StorageView.from_array(values), to_cpu=True)

    def fill_missing_weights(self, layer: Any, path: str, value: Any) -> None:
        """Give a layer random weights of the right shape, if the value at `path` is unset."""
        if value is not None:
            return
        shape = [WIDTH, WIDTH] if path.endswith("weight") else [WIDTH]
        if "/conv" in path:
            shape.append(3)
        elif "self_attention/linear_0" in path:  # Queries, keys and values in one.
            shape[0] *= 3
        setattr(layer, path.rpartition("/")[2], self.random_weights(*shape))

    def random_weights(self, *shape: int) -> Any:
        return self.random.uniform(-0.5, 0.5, shape).astype("float32")
