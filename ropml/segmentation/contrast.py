"""The networks' inputs: a square photograph normalized for illumination and pigmentation."""

from functools import reduce

import cv2
import numpy as np

from ropml.jit import compile_kernel

DOWNSAMPLE_FACTOR = 4  # the disc network runs at a quarter of the working size
DARK_OFFSET = 12  # grey levels added to the divisor, to limit noise amplification in shadows
BACKGROUND_SIGMA, RMS_SIGMA, DISC_BACKGROUND_SIGMA = 2.5, 10, 12  # coarse pixels
RMS_OFFSET = 0.004  # added to the local RMS contrast, which limits the gain
MAX_CONTRAST = 8  # a network's input is clipped to this magnitude
WEIGHT_OFFSET = 1e-6  # added to a masked mean's divisor


def build_vessel_input(photo: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    """Return each channel's local contrast, divided by the green channel's local RMS contrast."""
    retina_fraction = _compute_retina_fraction(retina_mask)
    contrast = _compute_unmasked_contrast(photo, retina_fraction)
    green = _apply_mask(cv2.extractChannel(contrast, 1), retina_mask)
    power = downsample_to_coarse(np.square(green, out=green))
    local_rms = np.sqrt(_compute_masked_mean(power, retina_fraction, RMS_SIGMA))
    gain = _apply_mask(_upsample_from_coarse(1 / (local_rms + RMS_OFFSET)), retina_mask)
    _apply_gain(contrast.ravel(), gain.ravel())
    return contrast


def compute_local_contrast(channel: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    """Return each pixel's relative difference from its local mean, and 0 outside `retina_mask`."""
    contrast = _compute_unmasked_contrast(channel, _compute_retina_fraction(retina_mask))
    return _apply_mask(contrast, retina_mask)


def build_disc_input(photo: np.ndarray, retina_mask: np.ndarray, vessels: np.ndarray) -> np.ndarray:
    """Stack coarse colour contrast with `vessels`, which locate a disc that has no contrast."""
    pixels = downsample_to_coarse(photo).astype(np.float32)
    retina_fraction = _compute_retina_fraction(retina_mask)
    background = _compute_masked_mean(pixels, retina_fraction, DISC_BACKGROUND_SIGMA)
    is_retina = retina_fraction == 1
    contrast = (pixels - background) / (background + DARK_OFFSET) * is_retina[..., None]
    contrast /= np.sqrt((contrast**2).sum() / (3 * is_retina.sum() + 1)) + 0.01
    planes = [contrast.clip(-MAX_CONTRAST, MAX_CONTRAST), 4 * downsample_to_coarse(vessels)]
    return np.dstack(planes).astype(np.float32)


def downsample_to_coarse(array: np.ndarray) -> np.ndarray:
    return cv2.resize(array, (len(array) // DOWNSAMPLE_FACTOR,) * 2, interpolation=cv2.INTER_AREA)


def _upsample_from_coarse(array: np.ndarray) -> np.ndarray:
    return cv2.resize(array, (len(array) * DOWNSAMPLE_FACTOR,) * 2, interpolation=cv2.INTER_LINEAR)


def _compute_retina_fraction(retina_mask: np.ndarray) -> np.ndarray:
    """Return the fraction of each coarse pixel that `retina_mask` covers."""
    pixels, offsets = retina_mask.view(np.uint8), range(DOWNSAMPLE_FACTOR)
    row_sums = reduce(np.add, (pixels[offset::DOWNSAMPLE_FACTOR] for offset in offsets))
    sums = reduce(np.add, (row_sums[:, offset::DOWNSAMPLE_FACTOR] for offset in offsets))
    return sums / np.float32(DOWNSAMPLE_FACTOR**2)


def _compute_unmasked_contrast(image: np.ndarray, retina_fraction: np.ndarray) -> np.ndarray:
    coarse = downsample_to_coarse(image).astype(np.float32)
    contrast = _upsample_from_coarse(
        _compute_masked_mean(coarse, retina_fraction, BACKGROUND_SIGMA)
    )
    _write_relative_contrast(image.ravel(), contrast.ravel())
    return contrast


def _compute_masked_mean(
    coarse: np.ndarray, retina_fraction: np.ndarray, sigma: float
) -> np.ndarray:
    """Return a Gaussian mean within the retina, so that the black surround causes no halo."""
    weight = cv2.GaussianBlur(retina_fraction, (0, 0), sigma) + WEIGHT_OFFSET
    weighted_sum = cv2.GaussianBlur(coarse, (0, 0), sigma)
    return weighted_sum / (weight[..., None] if coarse.ndim == 3 else weight)


# These work in place: allocating an array of this size takes longer than filling it.
def _apply_mask(plane: np.ndarray, mask: np.ndarray) -> np.ndarray:
    np.copyto(plane, 0, where=~mask)
    return plane


@compile_kernel(error_model="numpy")
def _write_relative_contrast(levels: np.ndarray, background: np.ndarray) -> None:
    for i in range(len(levels)):
        background[i] = (levels[i] - background[i]) / (background[i] + np.float32(DARK_OFFSET))


@compile_kernel()
def _apply_gain(contrast: np.ndarray, gain: np.ndarray) -> None:
    limit = np.float32(MAX_CONTRAST)
    for i in range(len(gain)):
        for c in range(3):
            contrast[3 * i + c] = min(max(contrast[3 * i + c] * gain[i], -limit), limit)
