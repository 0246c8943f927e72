"""Least-squares fits of a blurred cylinder to cross-sections of vessels in optical density.

Width and blur both broaden a profile, so one profile cannot determine both: each function takes one
and fits the other. Amplitude and a linear background are free. Lengths are in a canvas's steps.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

OFFSETS = np.arange(-20.0, 21)  # of a profile's samples from the centreline
WIDTHS = np.geomspace(0.5, 32, 140)
BLUR_SIGMAS = np.geomspace(0.3, 5, 70)
CHORD_COUNT = 32  # over which a cylinder's cross-section is integrated
MIN_WINDOW_EXPONENT = -100  # a lower one would give subnormal floats, which are slow


def fit_blur_sigmas(profiles: np.ndarray, radii: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each profile's Gaussian blur, given its vessel's width.

    Args:
        profiles: Optical density at `OFFSETS`, of shape (profile_count, offset_count).
        radii: The half-width of each profile's fitting window.
        widths: Each vessel's diameter.
    """
    width_indices = np.abs(widths[:, None] - WIDTHS).argmin(axis=1)
    templates = _build_templates()
    return BLUR_SIGMAS[_select_templates(profiles, radii, width_indices, templates.__getitem__)]


def fit_widths(profiles: np.ndarray, radii: np.ndarray, blur_sigmas: np.ndarray) -> np.ndarray:
    """Return each vessel's diameter, given its profile's blur. See `fit_blur_sigmas`."""
    positions = np.interp(blur_sigmas, BLUR_SIGMAS, np.arange(len(BLUR_SIGMAS)))
    # Profiles share templates, at whole steps from the least blur, which stays exact.
    positions = positions.min() + np.rint(positions - positions.min())
    return WIDTHS[_select_templates(profiles, radii, positions, _interpolate_templates)]


def _interpolate_templates(position: float) -> np.ndarray:
    """Return the template of each width at a fractional index into `BLUR_SIGMAS`."""
    coefficients = np.maximum(1 - np.abs(np.arange(len(BLUR_SIGMAS)) - position), 0)
    return coefficients.astype(np.float32) @ _build_templates()


@cache
def _build_templates() -> np.ndarray:
    """Return blurred cylinders, of shape (width_count, blur_count, offset_count)."""
    positions = (2 * np.arange(CHORD_COUNT) + 1) / CHORD_COUNT - 1
    chords = np.sqrt(1 - positions**2).astype(np.float32)
    exponents = (-0.5 / BLUR_SIGMAS[:, None, None] ** 2).astype(np.float32)
    distances = (OFFSETS[:, None] - WIDTHS[:, None, None] / 2 * positions).astype(np.float32)
    # The lower limit avoids subnormal floats, which are slow.
    return np.stack([np.exp((exponents * row**2).clip(-20)) @ chords for row in distances])


def _select_templates(
    profiles: np.ndarray,
    radii: np.ndarray,
    keys: np.ndarray,
    get_templates: Callable[[Any], np.ndarray],
) -> np.ndarray:
    """Return the index of the template with the highest windowed correlation with each profile.

    `get_templates` maps a profile's key to its candidates, of shape (template_count, offset_count).
    They are symmetric, as is the window, so a linear background has no effect.
    """
    exponents = -np.square(np.square(OFFSETS / radii[:, None])) / 2
    windows = np.exp(exponents.clip(MIN_WINDOW_EXPONENT))
    windows /= windows.sum(axis=1, keepdims=True)
    weighted = windows * (profiles - (profiles * windows).sum(axis=1, keepdims=True))
    indices = np.empty(len(keys), int)
    for key in np.unique(keys):
        rows, templates = np.flatnonzero(keys == key), get_templates(key).T.astype(float)
        variances = windows[rows] @ templates**2 - (windows[rows] @ templates) ** 2
        correlations = weighted[rows] @ templates / np.sqrt(np.maximum(variances, 1e-12))
        indices[rows] = correlations.argmax(axis=1)
    return indices
