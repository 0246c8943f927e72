"""A classifier that Keras runs: on a GPU, or because its file has no ONNX graph."""

from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from ropml.classifier.inputs import pad_batch
from ropml.runtime.process import import_keras

if TYPE_CHECKING:
    import keras

XLA_BATCH_SIZE = 16


class KerasNetwork:
    """Maps a batch to its logits, like `OnnxNetwork`. It is thread-safe and picklable.

    Args:
        archive: The content of a `.keras` file.
    """

    def __init__(self, archive: bytes) -> None:
        import_keras()
        self._archive, self._lock = archive, Lock()  # JAX donates the weights' buffers to a call
        with TemporaryDirectory() as directory:
            (path := Path(directory, "classifier.keras")).write_bytes(archive)
            self._model = load_keras_model(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return KerasNetwork, (self._archive,)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        is_padded = self._model.jit_compile and len(batch) > 1  # XLA compiles for each batch size
        padded = pad_batch(batch, XLA_BATCH_SIZE) if is_padded else batch
        with self._lock:
            return self._model.predict_on_batch(padded)[: len(batch)]


def load_keras_model(path: Path | str) -> "keras.Model":
    """Load a `.keras` file that may contain ropml's layers."""
    import keras

    from ropml.classifier.backbones.inception import LocalResponseNorm
    from ropml.classifier.backbones.stages import FusedStage, Stage

    layer_classes = {layer.__name__: layer for layer in (LocalResponseNorm, Stage, FusedStage)}
    return keras.saving.load_model(path, layer_classes, compile=False)
