"""A vessel's optical density in its own coordinates: along the centreline, and across it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from ropml.editing.centrelines import compute_end_taper, compute_normals
from ropml.editing.kernels import add_sections, compute_running_median, stretch_sections

SAMPLES_PER_RADIUS = 12
CROSSING_LENGTH = 9  # samples along the vessel; a shorter feature belongs to another vessel
NOISE_SIGMA = 1.5  # samples along the vessel; finer detail is sensor noise, and stays in place
CENTROID_SIGMA = 2.0  # samples along the vessel
END_TAPER = 3
MAX_SHARPENING = 1.6  # the largest gain of any spatial frequency


@dataclass(frozen=True)
class Profile:
    """Cross-sections of one vessel.

    Attributes:
        density: Of shape (point_count, offset_count, 3), centred on the centreline.
        step: Pixels between offsets.
    """

    density: np.ndarray
    step: float

    @classmethod
    def extract(cls, density: np.ndarray, points: np.ndarray, radius: float) -> Self:
        """Sample a density image of shape (height, width, 3) within `radius` pixels of `points`."""
        fractions = np.linspace(-1, 1, 2 * SAMPLES_PER_RADIUS + 1)
        grid = points[:, None] + compute_normals(points)[:, None] * radius * fractions
        x, y = grid.real.astype(np.float32), grid.imag.astype(np.float32)
        samples = cv2.remap(density, x, y, cv2.INTER_CUBIC)
        medians = compute_running_median(samples.reshape(len(points), -1), CROSSING_LENGTH)
        samples = medians.reshape(samples.shape)
        samples = gaussian_filter1d(samples, NOISE_SIGMA, axis=0, mode="nearest")
        # A camera's sharpening gives the whole vessel a faint halo. Anything brighter than that is
        # background, or a neighbour that was subtracted twice, and must not move with the vessel.
        samples = np.maximum(samples, np.median(samples, axis=0).min(axis=0).clip(max=0))
        window = np.outer(
            compute_end_taper(len(points), END_TAPER),
            compute_end_taper(len(fractions), SAMPLES_PER_RADIUS / 4),
        )
        return cls((samples * window[..., None]).astype(np.float32), radius / SAMPLES_PER_RADIUS)

    @property
    def section(self) -> np.ndarray:
        """The mean cross-section in green, where vessels have most contrast."""
        return self.density[..., 1].mean(axis=0)

    @property
    def sigma(self) -> float:
        """The standard deviation, in pixels, of a Gaussian with the section's area and peak."""
        return float(self.step * self.section.sum() / self.section.max() / np.sqrt(2 * np.pi))

    @cached_property
    def centre_offsets(self) -> np.ndarray:
        """Each section's centroid in pixels from the traced centreline, along its normal."""
        green = gaussian_filter1d(self.density[..., 1], CENTROID_SIGMA, axis=0).clip(0) ** 2
        offsets = self.step * (np.arange(green.shape[1]) - green.shape[1] // 2)
        totals = green.sum(axis=1)
        return green @ offsets / (totals + 0.05 * totals.mean() + 1e-12)

    def scale_width(self, factor: float, weights: np.ndarray, blur_sigma: float) -> Self:
        """Return the profile of a vessel `factor` times as wide, under the same optical blur.

        Stretching a section would also stretch the blur, so that part is filtered out again.
        `weights` gives the fraction of the change to apply at each point.
        """
        margin = int(np.ceil(SAMPLES_PER_RADIUS * max(factor - 1, 0.25)))
        factors = 1 + (factor - 1) * weights.astype(float)
        density = stretch_sections(
            self.density, factors, margin, blur_sigma / self.step, MAX_SHARPENING
        )
        return replace(self, density=density)

    def add_to_image(self, image: np.ndarray, points: np.ndarray, sign: int = 1) -> None:
        """Add `sign` times this vessel, laid along `points`, to a density image in place."""
        add_sections(image, self.density, self.step, points, sign)
