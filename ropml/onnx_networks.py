"""Running ONNX graphs on the CPU with ONNX Runtime, which imports far faster than TensorFlow."""

import os
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

FATAL_LOG_LEVEL = 4
# The directory, in a .keras archive, of its networks' graphs. The name holds the format version.
EMBEDDED_DIRECTORY = "onnx-v1"


class OnnxNetwork:
    """A picklable graph with one float32 input. Calls are thread-safe, and release the GIL.

    Attributes:
        graph: The serialized ONNX model.
        metadata: The model's `metadata_props`.
    """

    def __init__(self, graph: bytes) -> None:
        self.graph, self._session = graph, create_session(graph)
        self._input_name = self._session.get_inputs()[0].name
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return OnnxNetwork, (self.graph,)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """Return the first output."""
        return self.compute_outputs(batch)[0]

    def compute_outputs(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self._input_name: np.asarray(batch, np.float32, "C")})


def create_session(graph: bytes) -> "InferenceSession":
    """Load a serialized ONNX model, with `OMP_NUM_THREADS` threads or else one for each core."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import, also outside ropml's commands
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_LOG_LEVEL
    thread_limit = os.getenv("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = (
        int(thread_limit) if thread_limit.isdecimal() else cv2.getNumberOfCPUs()
    )
    # A spinning thread would compete with those that prepare other photographs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def run_network(weights_path: Path, planes: np.ndarray) -> np.ndarray:
    """Return a bundled network's output for `planes` of shape (channel_count, height, width)."""
    return _load_bundled_network(weights_path)(planes[None])[0]


def embed_graphs(keras_path: Path, graphs: Mapping[str, bytes]) -> None:
    """Add serialized `graphs`, by name, to the .keras archive that they were converted from.

    Keras ignores them, and omits them when it saves a model, so they never outlive their weights.
    """
    with zipfile.ZipFile(keras_path, "a") as archive:
        for name, graph in graphs.items():
            archive.writestr(zipfile.ZipInfo(f"{EMBEDDED_DIRECTORY}/{name}.onnx"), graph)


def read_embedded_graph(keras_path: Path, name: str) -> bytes | None:
    """Return a graph that `embed_graphs` added, or None if the file has no intact one."""
    try:
        with zipfile.ZipFile(keras_path) as archive:
            return archive.read(f"{EMBEDDED_DIRECTORY}/{name}.onnx")
    except (KeyError, zipfile.BadZipFile):
        return None


@cache
def _load_bundled_network(weights_path: Path) -> OnnxNetwork:
    return OnnxNetwork(weights_path.read_bytes())
