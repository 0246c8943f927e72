"""Converting a photograph to a model's input."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import cv2
import numpy as np

from ropml.errors import InputError

VESSEL_MAP = "vessel-map"
INTERPOLATIONS = {
    "area": cv2.INTER_AREA,
    "bilinear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST_EXACT,
}
# Each scaling's mean and standard deviation, for pixels from 0 to 255 in the model's channel order.
SCALINGS = {
    "0-255": "0/1",
    "0-1": "0/255",
    "symmetric": "127.5/127.5",
    "imagenet": "123.675,116.28,103.53/58.395,57.12,57.375",
    "caffe": "103.939,116.779,123.68/1",
}
CHANNEL_COUNTS = (1, 3)


class InputShape(NamedTuple):
    height: int
    width: int
    channel_count: int
    is_channels_first: bool

    @classmethod
    def resolve(cls, model_shape: tuple[int | None, ...], text: str | None) -> Self:
        """Combine the shape in a model's file with the value of --input-shape, if any."""
        sizes = model_shape
        if text is not None:
            sizes = tuple(map(int, re.findall(r"\d+", text)))
            if model_shape and not (
                len(sizes) == len(model_shape)
                and all(
                    fixed in (None, size) for fixed, size in zip(model_shape, sizes, strict=True)
                )
            ):
                raise InputError(
                    f"--input-shape {text} contradicts the model's input, of shape {model_shape}."
                )
        fixed_sizes = [size for size in sizes if size]
        if len(fixed_sizes) == len(sizes) == 3:
            first, middle, last = fixed_sizes
            if last in CHANNEL_COUNTS and first not in CHANNEL_COUNTS:
                return cls(first, middle, last, False)
            if first in CHANNEL_COUNTS and last not in CHANNEL_COUNTS:
                return cls(middle, last, first, True)
        raise InputError(
            f"One input image has the shape {sizes or 'unknown'}; expected a height, a width and 1 "
            "or 3 channels. Give the size that the model was trained on, in its axis order, as in "
            "--input-shape 224,224,3 or --input-shape 3,224,224."
        )


@dataclass(frozen=True)
class Preprocessing:
    """How a model's input is computed. Each field is an option of `ropml explain`."""

    input: str
    scaling: str
    channel_order: str = "rgb"
    resize: str = "stretch"
    interpolation: str = "area"

    def resize_image(self, image: np.ndarray, shape: InputShape) -> np.ndarray:
        """Convert an RGB photograph, or a vessel map, to uint8 (height, width, channel_count)."""
        if self.input == "grey":
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        elif self.input == "green":
            image = image[..., 1]
        elif self.input == "photo" and self.channel_order == "bgr":
            image = image[..., ::-1]
        if self.resize != "stretch":
            image = _match_aspect_ratio(image, shape, self.resize)
        image = cv2.resize(
            image, (shape.width, shape.height), interpolation=INTERPOLATIONS[self.interpolation]
        )
        return np.broadcast_to(np.atleast_3d(image), shape[:3])

    def scale_images(self, images: np.ndarray, shape: InputShape) -> np.ndarray:
        """Convert stacked results of `resize_image` to the model's float32 batch."""
        mean, deviation = parse_scaling(self.scaling, shape.channel_count)
        batch = (images.astype(np.float32) - mean) / deviation
        return np.ascontiguousarray(np.moveaxis(batch, 3, 1) if shape.is_channels_first else batch)


def parse_scaling(scaling: str, channel_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and standard deviations of a name in SCALINGS, or of `MEAN/STD`."""
    try:
        mean, deviation = (
            np.broadcast_to(np.array(part.split(","), np.float32), channel_count)
            for part in SCALINGS.get(scaling, scaling).split("/")
        )
        if not (np.isfinite([mean, deviation]).all() and deviation.min() > 0):
            raise ValueError
    except ValueError:
        raise InputError(
            f"--scaling must be one of {', '.join(list_scalings(channel_count))}, or MEAN/STD with "
            f"1 or {channel_count} numbers each, as in 127.5/64; received {scaling!r}."
        ) from None
    if deviation.max() < 1:
        raise InputError(
            f"--scaling {scaling} seems to be for pixels from 0 to 1. Multiply its numbers by 255."
        )
    return mean, deviation


def list_scalings(channel_count: int) -> list[str]:
    """Return the names in SCALINGS that apply to images with this many channels."""
    return [name for name, values in SCALINGS.items() if channel_count == 3 or "," not in values]


def _match_aspect_ratio(image: np.ndarray, shape: InputShape, resize: str) -> np.ndarray:
    """Crop the centre of `image`, or pad it with black, to the aspect ratio of `shape`."""
    sizes, model_sizes = np.array(image.shape[:2]), np.array(shape[:2])
    zoom = (min if resize == "crop" else max)(sizes / model_sizes)
    changes = np.rint(zoom * model_sizes).astype(int) - sizes
    before, after = np.abs(changes) // 2, (np.abs(changes) + 1) // 2
    if resize == "crop":
        return image[before[0] : sizes[0] - after[0], before[1] : sizes[1] - after[1]]
    return cv2.copyMakeBorder(image, before[0], after[0], before[1], after[1], cv2.BORDER_CONSTANT)
