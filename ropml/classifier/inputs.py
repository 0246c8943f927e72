"""Preprocessing, augmentation and batching of a classifier's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import cv2
import numpy as np

from ropml.batching import split_into_batches
from ropml.classifier.architecture import INPUT_SIZE
from ropml.classifier.lazy_array import Array

InputKind = Literal["vessels", "colour", "fused"]

# (number of 90° rotations, horizontal flip). A left eye mirrors a right eye, so the first four
# keep the optic disc at the left or right, as in real photographs.
AUGMENTATIONS = (
    (0, False),
    (0, True),
    (2, False),
    (2, True),
    (1, False),
    (1, True),
    (3, False),
    (3, True),
)


class MeasureEncoding(NamedTuple):
    """Maps a measure's logarithm to 8 bits. It is fixed, so nothing leaks between folds.

    Attributes:
        low: The value at level 0.
        high: The value at level 255.
        default: A normal eye's value, which replaces an undefined one.
    """

    low: float
    high: float
    default: float

    def encode_value(self, value: float | None) -> int:
        """Return the level of `value`, clipped to the range. None and NaN are undefined."""
        if value is None or np.isnan(value):
            value = self.default
        ratio = np.clip(value, self.low, self.high) / self.low
        return round(255 * np.log(ratio) / np.log(self.high / self.low))


# In working pixels and radians. Stored models depend on the order and the values.
FUSED_MEASURES = {
    "major_width": MeasureEncoding(2.0, 20.0, 4.0),
    "major_tortuosity": MeasureEncoding(0.003, 0.15, 0.014),
    "apd_mean": MeasureEncoding(1.2, 12.0, 2.3),
    "curvature_median": MeasureEncoding(0.003, 0.15, 0.014),
    "cti_median": MeasureEncoding(1.0, 1.5, 1.03),
}
FUSED_IMAGE_CHANNEL_COUNT = 4  # red, green, blue and the vessel map
# The index of each image's own input in the last axis of a fused one, in the order of the branches.
FUSED_BRANCH_CHANNELS: dict[InputKind, slice | int] = {"colour": slice(3), "vessels": 3}


def encode_measures(measures: Mapping[str, float]) -> list[int]:
    """Return the 8-bit level of each of FUSED_MEASURES."""
    return [item.encode_value(measures.get(name)) for name, item in FUSED_MEASURES.items()]


@dataclass(frozen=True)
class InputSpec:
    """What a network takes. Training and every kind of prediction go through `prepare`.

    Attributes:
        kind: The vessel map, the photograph, or both with `FUSED_MEASURES`.
        size: The height and width in pixels.
    """

    kind: InputKind = "vessels"
    size: int = INPUT_SIZE

    @property
    def reads_photo(self) -> bool:
        return self.kind != "vessels"

    @property
    def reads_measures(self) -> bool:
        return self.kind == "fused"

    @property
    def shape(self) -> tuple[int, int, int]:
        """The network's input shape, without the batch axis."""
        fused_channel_count = FUSED_IMAGE_CHANNEL_COUNT + len(FUSED_MEASURES)
        return self.size, self.size, fused_channel_count if self.reads_measures else 3

    @property
    def description(self) -> str:
        """The preprocessing, for the model card."""
        resizing = f"of the field of view, shrunk by area to {self.size}×{self.size}"
        return {
            "vessels": f"8-bit vessel map {resizing}, as RGB",
            "colour": f"8-bit RGB photograph {resizing}",
            "fused": f"8-bit RGB photograph and vessel map {resizing}, then a constant channel "
            f"for the 8-bit logarithm of each of {', '.join(FUSED_MEASURES)}",
        }[self.kind]

    def prepare(
        self,
        vessel_map: np.ndarray,
        photo: np.ndarray | None = None,
        measures: Mapping[str, float] | None = None,
    ) -> np.ndarray:
        """Return one image's input as uint8.

        Args:
            vessel_map: 8-bit, in the working frame.
            photo: 8-bit RGB, in the working frame. Required if `reads_photo`.
            measures: The vessel features by name. Required if `reads_measures`.

        Returns:
            An array of `shape`, or for `vessels` without its last axis. A fused input holds each
            measure as a constant channel, which rotations and flips leave unchanged.

        Raises:
            ValueError: If a required argument is None.
        """
        if not self.reads_photo:
            return self._resize_image(vessel_map)
        if photo is None:
            raise ValueError(f"photo is required for the input {self.kind!r}.")
        if not self.reads_measures:
            return self._resize_image(photo)
        if measures is None:
            raise ValueError(f"measures is required for the input {self.kind!r}.")
        levels = encode_measures(measures)
        channels = np.full((self.size, self.size, len(levels)), levels, np.uint8)
        return np.dstack([self._resize_image(photo), self._resize_image(vessel_map), channels])

    def select_image_channels(self, inputs: np.ndarray) -> np.ndarray:
        """Return prepared `inputs` without the measures' channels."""
        return inputs[..., :FUSED_IMAGE_CHANNEL_COUNT] if self.reads_measures else inputs

    def _resize_image(self, image: np.ndarray) -> np.ndarray:
        # Area interpolation preserves thin vessels' intensity.
        return cv2.resize(image, (self.size, self.size), interpolation=cv2.INTER_AREA)


DEFAULT_INPUT_SPEC = InputSpec()


def to_network_batch(inputs: np.ndarray) -> np.ndarray:
    """Return stacked results of `InputSpec.prepare` with a channel axis. It may be read-only."""
    return inputs if inputs.ndim == 4 else np.broadcast_to(inputs[..., None], (*inputs.shape, 3))


def augment_image(image: np.ndarray, augmentation_index: int) -> np.ndarray:
    """Apply one of AUGMENTATIONS to an `image` of shape (height, width, ...)."""
    rotation_count, is_flipped = AUGMENTATIONS[augmentation_index]
    return np.rot90(image[:, ::-1] if is_flipped else image, rotation_count)


def iterate_augmentations(
    images: Sequence[np.ndarray] | np.ndarray, count: int
) -> Iterator[np.ndarray]:
    """Yield `images` as one stacked batch under each of the first `count` AUGMENTATIONS."""
    return (np.stack([augment_image(image, index) for image in images]) for index in range(count))


def iterate_batches(array: Array, batch_size: int = 16, pad: bool = False) -> Iterator[np.ndarray]:
    """Slice `array` along its first axis.

    With `pad`, the last batch is zero-padded to `batch_size`, so that XLA compiles only once.
    """
    batches = split_into_batches(cast(np.ndarray, array), batch_size)
    return (pad_batch(batch, batch_size) if pad else batch for batch in batches)


def pad_batch(array: np.ndarray, batch_size: int) -> np.ndarray:
    """Append zeros along the first axis, up to a multiple of `batch_size`."""
    return np.pad(array, [(0, -len(array) % batch_size)] + [(0, 0)] * (array.ndim - 1))
