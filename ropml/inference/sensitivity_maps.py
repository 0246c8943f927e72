"""One photograph's sensitivity maps, from a stored ONNX graph of the gradients or else by Keras."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np

from ropml.attribution import ConceptVectors
from ropml.attribution.adapters import hash_weights
from ropml.classifier import saved
from ropml.errors import InputError
from ropml.files import compute_checksum, write_atomically
from ropml.onnx_conversion import ConversionError
from ropml.onnx_networks import OnnxNetwork
from ropml.runtime.process import import_keras, pause_garbage_collection

GRAPH_FILE_NAME = "gradients-v1.onnx"  # the name holds the format version


class SensitivityMapper:
    """Applies the concept vectors at one layer of a classifier. It is thread-safe.

    Args:
        classifier_path: The `.keras` file.
        concepts_directory: Holds the vectors that were fitted to that classifier.
        layer: A layer at which vectors were fitted.
        pooling: The pooling of those vectors.
    """

    def __init__(
        self, classifier_path: Path, concepts_directory: Path, layer: str, pooling: str
    ) -> None:
        self._classifier_path, self._site = classifier_path, (layer, pooling)
        self._vectors = ConceptVectors.load(concepts_directory / "vectors.npz")
        self._keras_lock = Lock()  # tracing the gradients hooks the classifier's layers
        self._graph_path = concepts_directory / GRAPH_FILE_NAME

    @cached_property
    def network(self) -> OnnxNetwork | None:
        """The stored graph, or None if there is none for this classifier and these vectors."""
        if not self._graph_path.exists():
            return None
        network, layer = OnnxNetwork(self._graph_path.read_bytes()), self._site[0]
        provenance = _describe_source(self._classifier_path, self._vectors.fingerprint, layer)
        return network if network.metadata == provenance else None

    def load_network(self) -> None:
        """Load the graph, or else the Keras model. Raise `InputError` as `compute_with_keras`."""
        _ = self.network or self._keras_mapper

    def compute_maps(self, batch: np.ndarray) -> np.ndarray:
        """Return the result of `compute_with_keras`, from the stored graph if there is one."""
        return self.compute_with_graph(batch)[1] if self.network else self.compute_with_keras(batch)

    def compute_with_graph(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of a `batch` of one image, and the result of `compute_with_keras`."""
        assert self.network
        logits, gradients = self.network.compute_outputs(batch)
        class_gradients = gradients[:, self._vectors.outputs]
        return logits, self._vectors.project_gradients(class_gradients, *self._site)[0]

    def compute_with_keras(self, batch: np.ndarray) -> np.ndarray:
        """Return maps of shape (concept_count, class_count, height, width) for a batch of one.

        Raises:
            InputError: If the vectors were fitted to another classifier.
        """
        with self._keras_lock:
            return self._keras_mapper(batch)[0]

    @cached_property
    def _keras_mapper(self) -> Callable[[np.ndarray], np.ndarray]:
        import_keras()
        model = saved.load(self._classifier_path)
        try:
            return self._vectors.mapper(model, *self._site)
        except InputError as error:
            raise InputError(
                f"The concept vectors in {self._graph_path.parent} were fitted to other weights "
                f"than those of {self._classifier_path}, or not at {self._site}. Finish the study "
                "with `ropml run`."
            ) from error


def write_gradient_graph(classifier_path: Path, concepts_directory: Path, layer: str) -> None:
    """Store the graph if ONNX can express it. Call this through `call_with_tensorflow`."""
    import_keras()
    from onnx.helper import set_model_props

    from ropml.attribution.adapters.gradient_graph import convert_gradients

    model = saved.load(classifier_path)
    try:
        with pause_garbage_collection():
            graph = convert_gradients(model, layer)
    except ConversionError:
        return
    set_model_props(graph, _describe_source(classifier_path, hash_weights(model), layer))
    with write_atomically(concepts_directory / GRAPH_FILE_NAME) as temporary_path:
        temporary_path.write_bytes(graph.SerializeToString())


def _describe_source(classifier_path: Path, weights_hash: str, layer: str) -> dict[str, str]:
    return {"file": compute_checksum(classifier_path), "weights": weights_hash, "layer": layer}
