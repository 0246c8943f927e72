"""Reading a vessel mask: a label map, a compressed or resized one, or a probability map."""

import numpy as np

from ropml.errors import InputError
from ropml.images.channels import reduce_channels
from ropml.images.decoding import (
    ImageSource,
    describe_source,
    get_encoded_image,
    is_jpeg,
    read_jpeg_ycbcr,
    read_pixels,
)
from ropml.images.levels import MIN_CLASS_LEVEL, convert_to_probabilities
from ropml.images.pixels import composite_over_black

MIN_JPEG_INTENSITY = 0.75


def read_mask(source: ImageSource | bytes) -> np.ndarray:
    """Read a vessel mask or probability map.

    Every class of a label map is vessel. Grey floats in 0..1 are always probabilities.

    Args:
        source: A file's path or content, or an array of shape (height, width[, channels]).

    Returns:
        Vessel probabilities as float32 in 0..1, of shape (height, width).

    Raises:
        InputError: `source` is not a readable image, or lossy compression or interpolation has
            made its vessels ambiguous.
    """
    pixels = read_pixels(source)
    if pixels.shape[2] in (2, 4) and not pixels[..., :-1].any() and np.ptp(pixels[..., -1]):
        pixels = pixels[..., -1:]  # black strokes on a transparent layer
    encoded = get_encoded_image(source)
    is_compressed = encoded is not None and is_jpeg(encoded)
    ycbcr = read_jpeg_ycbcr(encoded) if encoded and is_compressed and pixels.shape[2] == 3 else None
    try:
        mask = convert_to_probabilities(reduce_channels(composite_over_black(pixels), ycbcr))
    except ValueError as error:
        raise InputError(
            f"{describe_source(source)} can't be read as a mask: {error}. Save the original as a "
            "greyscale PNG, and resize a label map by nearest neighbour."
        ) from None
    if is_compressed and _is_faint(mask):
        raise InputError(
            f"{describe_source(source)} is a JPEG whose vessels are too faint to separate from its "
            "compression noise. Save the original mask as PNG."
        )
    return mask


def _is_faint(mask: np.ndarray) -> bool:
    """Whether a threshold at 0.5 would drop an arbitrary part of a JPEG's vessels."""
    foreground = mask[mask > MIN_CLASS_LEVEL / 255]
    return bool(len(foreground) and np.quantile(foreground, 0.95) < MIN_JPEG_INTENSITY)
