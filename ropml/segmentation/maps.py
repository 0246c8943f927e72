"""Batched network inference on working photographs."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby
from threading import Lock
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ropml.onnx_networks import OnnxNetwork
from ropml.segmentation.contrast import build_vessel_input

if TYPE_CHECKING:
    import keras

Network: TypeAlias = "OnnxNetwork | keras.Model"

STRIDE = 16  # the networks downsample by 2 four times
# On JAX, `predict_on_batch` donates the weights' buffers, so concurrent calls would fail.
XLA_LOCK = Lock()


def compute_vessel_maps(
    network: Network, photos: Sequence[np.ndarray], retina_masks: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return each photograph's coverage and centreline ridge maps, of shape (2, height, width)."""
    row_slices = [_find_lit_rows(retina_mask) for retina_mask in retina_masks]
    inputs = [
        build_vessel_input(*pair)[rows]
        for *pair, rows in zip(photos, retina_masks, row_slices, strict=True)
    ]
    maps = [np.zeros((2, *retina_mask.shape), np.float32) for retina_mask in retina_masks]
    for index, probabilities in enumerate(predict_probabilities(network, inputs)):
        rows = row_slices[index]
        np.multiply(probabilities, retina_masks[index][rows], out=maps[index][:, rows])
    return maps


def predict_probabilities(network: Network, images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each image, an array of shape (output_count, height, width).

    Under XLA, which TensorFlow uses on a GPU, images of one shape share a batch. It is padded to
    `len(images)`, since XLA compiles for each batch size.
    """
    if isinstance(network, OnnxNetwork):
        return [_compute_probabilities(network(image[None]))[0] for image in images]
    if len(images) > 1 and not network.jit_compile:
        return [predict_probabilities(network, [image])[0] for image in images]
    results: dict[int, np.ndarray] = {}
    by_shape = sorted(range(len(images)), key=lambda index: images[index].shape)
    for shape, group in groupby(by_shape, lambda index: images[index].shape):
        indices = list(group)
        batch = np.zeros((len(images), *shape), np.float32)
        np.stack([images[index] for index in indices], out=batch[: len(indices)])
        with XLA_LOCK if network.jit_compile else nullcontext():
            logits = network.predict_on_batch(batch)[: len(indices)]
        results |= dict(zip(indices, _compute_probabilities(logits), strict=True))
    return [results[index] for index in range(len(images))]


def _compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Apply the logistic function to a batch, and move its channels before the rows."""
    probabilities = np.multiply(logits.transpose(0, 3, 1, 2), 0.5, order="C")
    np.tanh(probabilities, out=probabilities)  # unlike exp, it cannot overflow
    probabilities += 1
    probabilities /= 2
    return probabilities


def _find_lit_rows(retina_mask: np.ndarray) -> slice:
    """Return the rows that contain retina, aligned to `STRIDE`. Many cameras truncate the rest."""
    first, last = np.flatnonzero(retina_mask.any(axis=1))[[0, -1]] // STRIDE
    return slice(first * STRIDE, (last + 1) * STRIDE)
