"""Run a neural network with ONNX Runtime, on the calling thread."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from headctl.types import Array
from headctl.vision.detectors.onnx_graph import ShapeConverter, resize_model_input
from headctl.vision.types import Image

Tensor = NDArray[np.float32]

LOG_SEVERITY_ERROR = 3


class Network:
    """An inference session. With `input_size_px`, see `resize_model_input` for the parameters."""

    def __init__(
        self,
        model_path: Path,
        input_size_px: tuple[int, int] | None = None,
        convert_shape: ShapeConverter | None = None,
    ) -> None:
        # By default ONNX Runtime uploads telemetry, and only this variable stops its first event.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # for Windows builds that ignore the variable
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # no thread pool is created, so no thread spins
        options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # it would double the memory arena
        options.log_severity_level = LOG_SEVERITY_ERROR
        model_bytes = model_path.read_bytes()
        if input_size_px:
            model_bytes = resize_model_input(model_bytes, input_size_px, convert_shape)
        self._session = onnxruntime.InferenceSession(
            model_bytes, options, providers=["CPUExecutionProvider"]
        )
        self._input_names = [node.name for node in self._session.get_inputs()]

    def run_inference(self, *inputs: Tensor) -> list[Tensor]:
        """Return the outputs. Inputs and outputs are in the order that the model declares."""
        return list(self._session.run(None, dict(zip(self._input_names, inputs, strict=True))))


def convert_to_tensor(image: Image) -> Tensor:
    """Return `image` as 1 × BGR × height × width, with values from 0 to 255."""
    return image.transpose(2, 0, 1).astype(np.float32, order="C")[None]


def compute_sigmoid(logits: Array) -> Array:
    """Return the logistic function of `logits`, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)
