"""Conversions of pixel arrays: bit depth, alpha, orientation and hash."""

import hashlib

import numpy as np

# EXIF orientation: whether to transpose, then the step along rows and along columns.
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def quantize_to_uint8(fractions: np.ndarray) -> np.ndarray:
    """Quantise intensities to 8 bits.

    Args:
        fractions: Floats or booleans of any shape. They are clipped to 0..1.

    Returns:
        uint8 values in 0..255, of the same shape.
    """
    return np.rint(np.clip(fractions, 0, 1) * 255).astype(np.uint8)


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale from the lowest bit depth that holds the data: cameras pad 10 to 14 bits to 16."""
    max_value = pixels.max()
    if max_value < 2 and pixels.dtype.kind in "bf":
        return quantize_to_uint8(pixels)
    bit_depth = next(bits for bits in (8, 10, 12, 14, 16) if max_value < 2**bits)
    if pixels.dtype.kind == "f":
        pixels = np.rint(pixels).clip(max=2**bit_depth - 1)
    return (pixels.astype(np.uint16) >> (bit_depth - 8)).astype(np.uint8)


def composite_over_black(pixels: np.ndarray) -> np.ndarray:
    """Multiply by the alpha channel and drop it. A constant alpha channel is ignored."""
    if pixels.shape[2] in (1, 3):
        return pixels
    colour, alpha = pixels[..., :-1], pixels[..., -1:]
    if not np.ptp(alpha):
        return np.ascontiguousarray(colour)
    return (colour * (alpha / np.float32(alpha.max()))).astype(pixels.dtype)


def apply_orientation(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Rotate and flip `pixels` as the value of an EXIF or TIFF orientation tag specifies."""
    if orientation not in ORIENTATIONS:
        return pixels
    is_transposed, row_step, column_step = ORIENTATIONS[orientation]
    pixels = pixels.swapaxes(0, 1) if is_transposed else pixels
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def compute_image_id(pixels: np.ndarray) -> str:
    """Compute an image's content hash, which is independent of its file format and metadata.

    Args:
        pixels: The decoded image, of any shape.

    Returns:
        The first 16 hexadecimal digits of the SHA-256 of its shape and values.
    """
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]
