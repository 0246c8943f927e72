"""A disk cache of frozen layers' activations, shared by all epochs, folds and trials."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from filelock import FileLock
from tqdm import tqdm

from ropml.classifier.feeding import DeviceOptions, create_feed, gather_samples
from ropml.classifier.freezing import select_last_frozen_layer
from ropml.classifier.inputs import iterate_batches
from ropml.classifier.lazy_array import Array, LazyArray, open_array_file
from ropml.classifier.settings import ClassifierSettings
from ropml.files import write_atomically
from ropml.onnx_conversion import ConversionError, convert_model
from ropml.onnx_networks import OnnxNetwork

POOLED_NAME = "pooled.npy"
IMAGES_PER_WRITE = 32
BATCH_SIZES = {"cpu": 16, "gpu": 64}
ONNX_BATCH_SIZE = 2  # a larger batch exceeds the CPU's cache size
MIN_ONNX_SAMPLES = 512  # with fewer samples, conversion takes longer than it saves


class Activations(NamedTuple):
    """Outputs of the initial network, each of shape (image_count, augmentation_count, ...)."""

    pooled: Array  # the last layer's input, in float32
    cut: Array | None = None  # the last frozen layer's output, in float16


class _CacheFile(NamedTuple):
    path: Path
    tensor: keras.KerasTensor
    dtype: str
    augmentation_count: int


def find_cut_layer(model: keras.Model, settings: ClassifierSettings) -> keras.Layer | None:
    """Return the last frozen layer, or None if all layers or only the last one are trained."""
    if settings.fine_tune and settings.frozen_through:
        return select_last_frozen_layer(model, settings.frozen_through)
    return None


def cache_activations(
    model: keras.Model,
    inputs: Array,
    settings: ClassifierSettings,
    directory: Path,
    options: DeviceOptions,
) -> Activations:
    """Run `model` once on every image and augmentation, unless `directory` has the outputs.

    Args:
        model: Ends in a dense layer of logits.
        inputs: 8-bit network inputs, with one image per row.
        settings: They select the cut layer and the augmentations.
        directory: Unique to `inputs`, to `model` without its last layer, and to
            `settings.augmentation_count`. A frozen and a fine-tuned model can share it.
        options: Where the network runs.
    """
    count = settings.augmentation_count
    files = [_CacheFile(directory / POOLED_NAME, model.layers[-1].input, "float32", count)]
    if cut_layer := find_cut_layer(model, settings):
        tensor = cut_layer.output
        count = settings.count_cached_augmentations(len(inputs) * prod(tensor.shape[1:]) * 2)
        # Not the layer's name, whose automatic suffix depends on the models built before.
        path = directory / f"layer-{model.layers.index(cut_layer)}-{count}.npy"
        files.append(_CacheFile(path, tensor, "float16", count))
    with FileLock(directory / "storing.lock"):  # one process fills the cache
        if not all(file.path.exists() for file in files):
            network = keras.Model(model.input, [file.tensor for file in files])
            sample_shape = len(inputs), settings.augmentation_count
            predict = _create_predictor(network, inputs, prod(sample_shape), options)
            _write_outputs(predict, sample_shape, files)
    return Activations(*(open_array_file(file.path) for file in files))


def open_pooled(directory: Path) -> LazyArray | None:
    """Return the pooled features that `cache_activations` wrote to `directory`, if it has."""
    path = directory / POOLED_NAME
    return open_array_file(path) if path.exists() else None


def _create_predictor(
    network: keras.Model, inputs: Array, sample_count: int, options: DeviceOptions
) -> Callable[[np.ndarray], np.ndarray | list[np.ndarray]]:
    """Return a function like `Feed.predict`. On a CPU, ONNX Runtime is faster than TensorFlow."""
    is_convertible = not options.uses_xla and all(
        layer.compute_dtype == "float32" for layer in network._flatten_layers()
    )
    if is_convertible and sample_count >= MIN_ONNX_SAMPLES:
        with suppress(ConversionError):  # such as a network of over 2 GB
            session = OnnxNetwork(convert_model(network).SerializeToString())
            return partial(_predict_with_onnx, session, inputs)
    return create_feed(network, inputs, BATCH_SIZES[options.device], options).predict


def _predict_with_onnx(
    session: OnnxNetwork, inputs: Array, index_pairs: np.ndarray
) -> list[np.ndarray]:
    batches = iterate_batches(gather_samples(inputs, index_pairs), ONNX_BATCH_SIZE)
    outputs = map(session.compute_outputs, batches)
    return [np.concatenate(arrays) for arrays in zip(*outputs, strict=True)]


def _write_outputs(
    predict: Callable[[np.ndarray], np.ndarray | list[np.ndarray]],
    sample_shape: tuple[int, int],
    files: list[_CacheFile],
) -> None:
    """Write each output for `sample_shape` = (image_count, augmentation_count), clipped."""
    image_count, augmentation_count = sample_shape
    index_pairs = np.argwhere(np.ones(sample_shape))
    chunks = list(iterate_batches(index_pairs, IMAGES_PER_WRITE * augmentation_count))
    # Writing through a memory map would turn a full disk into SIGBUS instead of OSError.
    with ExitStack() as stack:
        streams = []
        for file in files:
            temporary_path = stack.enter_context(write_atomically(file.path))
            streams.append(stack.enter_context(temporary_path.open("wb")))
            shape = (image_count, file.augmentation_count, *file.tensor.shape[1:])
            header = {"descr": np.dtype(file.dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(streams[-1], header)
        for chunk in tqdm(chunks, "Caching frozen layers", leave=False, unit="batch"):
            outputs = keras.tree.flatten(predict(chunk))
            for file, stream, output in zip(files, streams, outputs, strict=True):
                max_value = np.finfo(file.dtype).max
                values = output[chunk[:, 1] < file.augmentation_count].clip(-max_value, max_value)
                stream.write(values.astype(file.dtype).tobytes())
