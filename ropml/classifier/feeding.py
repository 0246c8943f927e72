"""Feeding batches to a network, from host memory or from a copy on the device."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from ropml.classifier.inputs import (
    AUGMENTATIONS,
    augment_image,
    iterate_batches,
    pad_batch,
    to_network_batch,
)
from ropml.classifier.lazy_array import Array


class DeviceOptions(NamedTuple):
    """Where a network runs. The caller builds it, and makes every call, in that device's scope."""

    device: str = "cpu"  # or "gpu"
    max_input_bytes: int = 0  # inputs up to this size stay in device memory

    @property
    def uses_xla(self) -> bool:
        """XLA is slower on a CPU, but TensorFlow enables it by default if a GPU is visible."""
        return self.device == "gpu" or keras.backend.backend() == "jax"


class Feed(ABC):
    """Trains and runs a network on samples selected by index.

    A feed's inputs are either 8-bit images of shape (image_count, height, width, ...), which it
    augments, or floating-point activations of shape (image_count, augmentation_count, ...).
    `index_pairs` has the shape (sample_count, 2): an image index and an augmentation index.

    Args:
        model: The model that is compiled and called.
        batch_size: The number of samples per step.
        uses_xla: Whether to compile with XLA.
    """

    steps_per_execution = 1

    def __init__(self, model: keras.Model, batch_size: int, uses_xla: bool) -> None:
        self.model, self.batch_size = model, batch_size
        self.model.jit_compile, self.model.steps_per_execution = uses_xla, self.steps_per_execution

    def compile(self, optimizer: keras.Optimizer) -> None:
        # Summed, so that a sample has the same weight in a short batch as in a padded one.
        loss = keras.losses.CategoricalCrossentropy(from_logits=True, reduction="sum")
        self.model.compile(
            optimizer,
            loss,
            jit_compile=self.model.jit_compile,
            steps_per_execution=self.steps_per_execution,
        )
        self.model.optimizer.build(self.model.trainable_variables)

    @abstractmethod
    def train(self, index_pairs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        """Take one step per batch, in order, and return the mean weighted loss."""

    @abstractmethod
    def predict(self, index_pairs: np.ndarray) -> Any:
        """Return the network's output, of shape (sample_count, ...), or a list of several."""


class HostFeed(Feed):
    """Gathers batches with NumPy, so `inputs` may be lazy.

    XLA compiles once per batch size, so with `uses_xla` the last batch is padded, with weight 0.
    """

    def __init__(
        self, network: keras.Model, inputs: Array, batch_size: int, uses_xla: bool
    ) -> None:
        super().__init__(network, batch_size, uses_xla)
        self.inputs = inputs

    def train(self, index_pairs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        total_loss = 0.0
        for batch in zip(*map(self._split_batches, (index_pairs, targets, weights)), strict=True):
            batch_pairs, batch_targets, batch_weights = batch
            self.model.reset_metrics()
            total_loss += self.model.train_on_batch(
                gather_samples(self.inputs, batch_pairs),
                batch_targets,
                batch_weights / self.batch_size,
            )
        # Applies the optimizer's weight averaging, as `Model.fit` does after its last epoch.
        self.model.optimizer.finalize_variable_values(self.model.trainable_variables)
        return float(total_loss * self.batch_size / len(index_pairs))

    def predict(self, index_pairs: np.ndarray) -> Any:
        outputs = [
            self.model.predict_on_batch(gather_samples(self.inputs, batch_pairs))
            for batch_pairs in self._split_batches(index_pairs)
        ]
        return keras.tree.map_structure(
            lambda *batches: np.concatenate(batches)[: len(index_pairs)], *outputs
        )

    def _split_batches(self, array: np.ndarray) -> list[np.ndarray]:
        return list(iterate_batches(array, self.batch_size, pad=self.model.jit_compile))


class DeviceFeed(Feed):
    """Keeps `inputs` on the device. The host sends only indices, for many steps per call."""

    steps_per_execution = 16

    def __init__(
        self, network: keras.Model, inputs: Array, batch_size: int, uses_xla: bool
    ) -> None:
        index_pairs = keras.Input((2,), dtype="int32")
        model = keras.Model(index_pairs, network(GatherInputs(inputs[:])(index_pairs)))
        super().__init__(model, batch_size, uses_xla)

    def train(self, index_pairs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        padded_pairs = pad_batch(index_pairs.astype("int32"), self.batch_size)
        history = self.model.fit(
            padded_pairs,
            pad_batch(targets.astype("float32"), self.batch_size),
            self.batch_size,
            sample_weight=pad_batch(weights.astype("float32"), self.batch_size) / self.batch_size,
            shuffle=False,
            verbose=0,
        )
        return float(history.history["loss"][0] * len(padded_pairs) / len(index_pairs))

    def predict(self, index_pairs: np.ndarray) -> Any:
        padded_pairs = pad_batch(index_pairs.astype("int32"), self.batch_size)
        outputs = self.model.predict(padded_pairs, self.batch_size, verbose=0)
        return keras.tree.map_structure(lambda output: output[: len(index_pairs)], outputs)


class GatherInputs(keras.layers.Layer):
    """Holds a feed's `inputs` as a variable, and maps index pairs to a batch of samples."""

    def __init__(self, inputs: np.ndarray) -> None:
        super().__init__(dtype="float32")
        self.holds_images, self.inputs_shape = inputs.dtype == np.uint8, inputs.shape
        self.sample_shape = (
            to_network_batch(inputs).shape[1:] if self.holds_images else inputs.shape[2:]
        )
        sample_count = len(inputs) * (1 if self.holds_images else inputs.shape[1])
        self.samples = self._add_constant(inputs.reshape(sample_count, -1))
        if self.holds_images:  # an augmentation is a permutation of the pixels
            # TensorFlow keeps int32 variables on the host, where XLA cannot access them.
            pixels = np.arange(inputs[0].size, dtype=np.float32).reshape(inputs.shape[1:])
            orders = [augment_image(pixels, index).ravel() for index in range(len(AUGMENTATIONS))]
            self.pixel_orders = self._add_constant(np.stack(orders))

    def call(self, index_pairs: Any) -> Any:
        rows, augmentations = index_pairs[:, 0], index_pairs[:, 1]
        indices = rows if self.holds_images else rows * self.inputs_shape[1] + augmentations
        batch = ops.cast(ops.take(self.samples, indices, axis=0), "float32")
        if self.holds_images:
            orders = ops.cast(ops.take(self.pixel_orders, augmentations, axis=0), "int32")
            batch = ops.take_along_axis(batch, orders, axis=1)
            if len(self.inputs_shape) == 3:  # greyscale
                batch = ops.stack([batch] * 3, axis=-1)
        return ops.reshape(batch, (-1, *self.sample_shape))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.sample_shape)

    def _add_constant(self, value: np.ndarray) -> keras.Variable:
        return self.add_weight(
            shape=value.shape,
            initializer=lambda *_, **__: value,
            dtype=value.dtype.name,
            trainable=False,
            autocast=False,
        )


def create_feed(
    network: keras.Model, inputs: Array, batch_size: int, options: DeviceOptions
) -> Feed:
    """Return a `DeviceFeed` if `inputs` fit on the device, and otherwise a `HostFeed`."""
    feed_class = DeviceFeed if inputs.nbytes <= options.max_input_bytes else HostFeed
    return feed_class(network, inputs, batch_size, options.uses_xla)


def gather_samples(inputs: Array, index_pairs: np.ndarray) -> np.ndarray:
    """Return the network's batch for `index_pairs`, from a feed's `inputs`."""
    rows, augmentations = index_pairs.T
    if inputs.dtype != np.uint8:
        return inputs[rows, augmentations]
    unique_rows, positions = np.unique(rows, return_inverse=True)
    images = inputs[unique_rows]  # each is decoded once
    samples = map(augment_image, (images[position] for position in positions), augmentations)
    return to_network_batch(np.stack(list(samples)))
