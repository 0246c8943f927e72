"""Read the caller's images in batches, and verify that their order is the order of the rows."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ropml.batching import split_into_batches
from ropml.errors import InputError

CHUNK_SIZE = 4  # a backward pass keeps every layer's output; larger chunks are slower on a CPU
ORDER_HINT = (
    "Pass the images in row order: set shuffle=False in image_dataset_from_directory and sort "
    "your table like its `file_paths`, remove .shuffle() from the dataset, or set shuffle=False in "
    "the DataLoader."
)


def iterate_batches(images: Any) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each batch's pixels, and its class labels if it has any. An array is one batch.

    Raises:
        InputError: A dataset yields different images on a second pass, made after the last batch.
    """
    if _is_numeric_array(images):  # not converted, since it may read its rows on demand
        yield images, None
        return
    if hasattr(images, "shape"):
        images = [images]
    if not isinstance(images, Iterable) and not hasattr(images, "__getitem__"):
        raise InputError(
            f"`images` must be an array or an iterable of batches; "
            f"received {type(images).__name__}."
        )
    is_dataset = not isinstance(images, list | tuple | Iterator)
    checksums: list[int] = []
    for batch in images:
        pixels = _read_pixels(batch)
        if is_dataset:
            checksums += _compute_checksums(pixels)
        yield pixels, _read_labels(batch, len(pixels))
    if is_dataset:
        second_pass = (crc for batch in images for crc in _compute_checksums(_read_pixels(batch)))
        # A dataset that wraps a generator is empty on the second pass.
        for index, (first, second) in enumerate(zip(checksums, second_pass, strict=False)):
            if first != second:
                raise InputError(
                    f"`images` yielded another image at index {index} on a second pass, so it is "
                    f"shuffled or randomly augmented. {ORDER_HINT} Remove any random augmentation."
                )


def iterate_chunks(batch: np.ndarray, rows: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield `rows` of `batch`, CHUNK_SIZE at a time, to bound the memory use of a memory map."""
    for chunk_rows in split_into_batches(list(rows), CHUNK_SIZE):
        yield np.asarray(batch[np.array(chunk_rows)], np.float32)


def validate_batch_labels(
    batch_labels: np.ndarray,
    labels: np.ndarray,
    test_rows: np.ndarray,
    class_names: Sequence[str] | None,
) -> None:
    """Raise InputError if the labels in the batches contradict `labels`.

    Labels with the same set of values must be equal. Otherwise they are different encodings, and
    the batch label must determine the label. `class_names` name the dataset's class indices.
    """
    table = pd.DataFrame({"batch_label": batch_labels, "label": labels})
    if table["batch_label"].nunique() == 1:  # a placeholder
        return
    # Outside `test_rows`, `labels` may be missing, or all one placeholder.
    table = table[table["label"].isin(labels[test_rows])]
    if table["label"].drop(test_rows).nunique() < 2:
        table = table.loc[test_rows]
    values = set(table["label"])
    if class_names is not None and values <= set(class_names):
        table = table.assign(batch_label=table["batch_label"].map(dict(enumerate(class_names))))
    pairs = set(table.itertuples(index=False, name=None))
    batch_values = set(table["batch_label"])
    if batch_values == values:
        is_consistent = all(batch_label == label for batch_label, label in pairs)
    else:
        is_consistent = len(pairs) == len(batch_values)
    if not is_consistent:
        examples = ", ".join(sorted(map(str, pairs))[:6])
        raise InputError(
            "The labels in the batches of `images` contradict `labels`: the images have the "
            f"(batch label, label) pairs {examples}. {ORDER_HINT} If the order is right and the "
            "batches' labels mean something else, pass batches of images alone."
        )


def _is_numeric_array(images: Any) -> bool:
    dtype = getattr(images, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and len(images.shape) > 1


def _has_targets(batch: Any) -> bool:
    """Whether `batch` is (images, ...): a tuple or a DataLoader's list, not a list of images."""
    if not (isinstance(batch, list) and batch and hasattr(batch[0], "detach")):
        return isinstance(batch, tuple)
    return batch[0].ndim > 3 or len({getattr(part, "shape", None) for part in batch}) > 1


def _to_array(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a PyTorch tensor, on any device and of any dtype
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def _read_pixels(batch: Any) -> np.ndarray:
    try:
        pixels = _to_array(batch[0] if _has_targets(batch) else batch)
    except ValueError as error:
        raise InputError(
            "Each batch of `images` must be one array or an (images, labels) tuple, but one has "
            "parts of different shapes."
        ) from error
    if pixels.dtype.kind in "OSU" or not pixels.ndim:
        raise InputError(
            f"`images` must contain numeric arrays; received dtype {pixels.dtype} and shape "
            f"{pixels.shape}. Read the files into an array or batches."
        )
    return pixels


def _read_labels(batch: Any, image_count: int) -> np.ndarray | None:
    """Return one label per image from index, name or one-hot targets; None for other targets."""
    if not _has_targets(batch) or len(batch) < 2:
        return None
    if isinstance(batch[1], (tuple, dict, type(batch))):  # several targets
        return None
    targets = _to_array(batch[1])
    if targets.shape in ((image_count,), (image_count, 1)):
        return targets.ravel()
    is_matrix = targets.ndim == 2 and len(targets) == image_count
    return targets.argmax(axis=1) if is_matrix and ((targets == 1).sum(1) == 1).all() else None


def _compute_checksums(pixels: np.ndarray) -> list[int]:
    return [zlib.crc32(image.tobytes()) for image in pixels]
