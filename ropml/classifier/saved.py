"""A trained classifier on disk: a `.keras` file, and a model card in a `.json` file beside it."""

import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from ropml.classifier.architecture import INPUT_SIZE
from ropml.classifier.inputs import (
    DEFAULT_INPUT_SPEC,
    InputKind,
    InputSpec,
    iterate_augmentations,
    iterate_batches,
    to_network_batch,
)
from ropml.classifier.keras_network import KerasNetwork, load_keras_model
from ropml.classifier.lazy_array import Array
from ropml.errors import InputError
from ropml.files import write_atomically
from ropml.onnx_conversion import ConversionError, call_with_tensorflow, convert_model
from ropml.onnx_networks import OnnxNetwork, embed_graphs, read_embedded_graph
from ropml.runtime.process import import_keras, pause_garbage_collection
from ropml.runtime.processor import query_gpu

if TYPE_CHECKING:
    import keras

GRAPH_NAME = "classifier"
NONDETERMINISTIC_KEYS = ("date_saved", "shared_object_id")
# The fields that each format adds. A card is written in the lowest format that can hold it.
FIELDS_BY_FORMAT = {2: {"semi_synthetic"}, 3: {"input", "input_size", "test_time_augmentations"}}


class InitialWeights(BaseModel):
    """The origin of the weights that training started from, and the checksum of their file."""

    kind: Literal["imagenet", "published", "file", "random"]  # published: on Hugging Face
    sha256: str | None = None


class ModelCard(BaseModel):
    """The metadata of a trained classifier."""

    format: Literal[1, 2, 3] = 1
    network: str
    input: InputKind = "vessels"
    input_size: int = INPUT_SIZE
    test_time_augmentations: Literal[1, 2, 4, 8] = 1
    classes: list[str]
    ordered: bool
    synthetic: bool  # true for drawn retinas and for edited photographs
    semi_synthetic: bool = False
    start: InitialWeights
    training_set: str  # a hash of the image ids, labels and folds
    segmenter_sha256: str | None  # None if the user supplied the vessel masks
    device: str  # used in training
    precision: str  # used in training; the model is saved in float32
    thresholds: list[float]  # for each class against the rest
    preprocessing: str = DEFAULT_INPUT_SPEC.description

    @property
    def input_spec(self) -> InputSpec:
        return InputSpec(self.input, self.input_size)

    @property
    def uses_masks(self) -> bool:
        """Whether the classifier was trained on the user's vessel masks."""
        return self.segmenter_sha256 is None

    @property
    def trained_on(self) -> str:
        """One of "real", "synthetic" and "semi-synthetic"."""
        if self.semi_synthetic:
            return "semi-synthetic"
        return "synthetic" if self.synthetic else "real"


@dataclass(frozen=True)
class TrainedClassifier:
    """A network, applied as its card specifies. It is thread-safe and picklable.

    Attributes:
        network: Maps a batch of images to their calibrated logits.
        card: The classifier's metadata.
    """

    network: Callable[[np.ndarray], np.ndarray]
    card: ModelCard

    def predict_logits(self, inputs: Array) -> np.ndarray:
        """Return calibrated logits, averaged over the card's test-time augmentations.

        Args:
            inputs: The results of `card.input_spec.prepare`, stacked along the first axis.

        Returns:
            A float64 array of shape (image_count, class_count).
        """
        return np.concatenate([self.average_logits(batch) for batch in iterate_batches(inputs)])

    def predict_probabilities(self, inputs: Array) -> np.ndarray:
        """Return the softmax of `predict_logits`."""
        return compute_softmax(self.predict_logits(inputs))

    def average_logits(
        self, batch: np.ndarray, unaugmented_logits: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `predict_logits(batch)`, without repeating a pass whose logits are known."""
        logits = [] if unaugmented_logits is None else [unaugmented_logits]
        augmented = iterate_augmentations(batch, self.card.test_time_augmentations)
        logits += map(self.network, map(to_network_batch, islice(augmented, len(logits), None)))
        return np.mean(logits, axis=0, dtype=float)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return each row's probabilities. SciPy's import would take longer than a prediction."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def save_classifier(model: "keras.Model", card: ModelCard, path: Path) -> None:
    """Write `model` to the `.keras` file `path`, and `card` to the `.json` file beside it."""
    with write_atomically(path) as temporary_path:
        model.save(temporary_path)
        _remove_nondeterministic_metadata(temporary_path)
    with write_atomically(path.with_suffix(".json")) as temporary_path:
        temporary_path.write_text(_serialize_card(card) + "\n", encoding="utf-8")


def read_model_card(path: Path) -> ModelCard:
    """Read the model card beside the `.keras` file `path`.

    Raises:
        InputError: If the card is corrupt or has an unknown format.
    """
    card_path = path.with_suffix(".json")
    try:
        return ModelCard.model_validate_json(card_path.read_bytes())
    except ValidationError as error:
        raise InputError(
            f"{card_path} is not a valid model card: it is corrupt, or needs a newer ropml."
        ) from error


def load_classifier(path: Path, allow_gpu: bool = True) -> TrainedClassifier:
    """Load the `.keras` file `path`, and the model card beside it.

    ONNX Runtime runs the file's embedded graph. Keras runs a file without one, and with
    `allow_gpu` also a classifier that was trained on a GPU, if this machine has one.
    """
    card = read_model_card(path)
    uses_gpu = allow_gpu and card.device == "gpu" and query_gpu().free_bytes
    graph = None if uses_gpu else read_embedded_graph(path, GRAPH_NAME)
    return TrainedClassifier(OnnxNetwork(graph) if graph else KerasNetwork(path.read_bytes()), card)


def embed_classifier_graph(path: Path) -> None:
    """Add an ONNX graph to the `.keras` file `path`, if ONNX can express its network."""
    with suppress(ConversionError):
        embed_graphs(path, {GRAPH_NAME: read_classifier_graph(path)})


def read_classifier_graph(path: Path) -> bytes:
    """Return the serialized ONNX graph of the `.keras` file `path`, converting it if necessary.

    Raises:
        ConversionError: If ONNX cannot express the network.
    """
    if graph := read_embedded_graph(path, GRAPH_NAME):
        return graph
    import_keras()
    return call_with_tensorflow(_convert_file, path)


def load(path: Path | str) -> "keras.Model":
    """Load a trained classifier.

    Args:
        path: A study's `model/classifier.keras`.

    Returns:
        An uncompiled model that maps vessel maps of shape (image_count, 224, 224, 3), with values
        from 0 to 255, to calibrated logits of shape (image_count, class_count). The class order is
        `classes` in `model/classifier.json`, whose `preprocessing` describes any other input. The
        study's own scores are the mean over that file's `test_time_augmentations`.

    Raises:
        ValueError: If `path` is not a `.keras` file.
    """
    return load_keras_model(path)


def _convert_file(path: Path) -> bytes:
    import_keras()
    with pause_garbage_collection():
        return convert_model(load(path)).SerializeToString()


def _serialize_card(card: ModelCard) -> str:
    """Return `card` as JSON, in the lowest format that can hold it."""
    changed_fields = card.model_dump(exclude_defaults=True).keys()
    number = max(
        (number for number, fields in FIELDS_BY_FORMAT.items() if fields & changed_fields),
        default=1,
    )
    if card.start.kind == "published":
        number = max(number, 3)
    later_fields = {
        name for later, fields in FIELDS_BY_FORMAT.items() if later > number for name in fields
    }
    update = {"format": number, "preprocessing": card.input_spec.description}
    return card.model_copy(update=update).model_dump_json(indent=2, exclude=later_fields)


def _remove_nondeterministic_metadata(path: Path) -> None:
    """Remove Keras's timestamps and object ids, so that DVC gives equal models equal hashes."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name in ("metadata.json", "config.json"):
        document = json.loads(
            members[name],
            object_hook=lambda fields: {
                key: value for key, value in fields.items() if key not in NONDETERMINISTIC_KEYS
            },
        )
        members[name] = json.dumps(document).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
