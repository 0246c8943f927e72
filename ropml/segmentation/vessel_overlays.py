"""Vessels of known width, up to those of plus disease, for rendering into real training patches.

No infant dataset has true widths, so these supply them, on each camera's own background.
"""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from ropml.segmentation.degradations import sample_log_uniform

TILE_SIZE, TILE_COUNT = 160, 400
WIDTH_RANGE = (1.8, 11.0)  # of a tile's widest vessel, in working pixels
MAX_CURVATURE = 0.12  # RMS, in 1/px
STEP = 0.25  # px between a centreline's points


def sample_overlay(size: int, rng: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the RGB transmission, coverage and centreline ridge of a square of `size` pixels."""
    tile = _draw_tile(int(rng.integers(TILE_COUNT)))
    tile = np.rot90(tile, int(rng.integers(4)))[:: rng.choice([1, -1])]
    x, y = rng.integers(TILE_SIZE - size, size=2)
    absorption, coverage, ridge = cv2.split(tile[y : y + size, x : x + size])
    absorption = cv2.GaussianBlur(absorption, (0, 0), rng.uniform(0.5, 1.5))
    if rng.random() < 0.3:  # the camera's sharpening
        absorption += rng.uniform(0, 0.5) * (absorption - cv2.GaussianBlur(absorption, (0, 0), 2))
    spectrum = rng.uniform((0.1, 1, 0.4), (0.6, 1, 1)).astype(np.float32)
    contrast = sample_log_uniform(rng, 0.07, 0.45)
    return 1 - contrast * absorption[..., None] * spectrum, coverage, ridge


@cache
def _draw_tile(seed: int) -> np.ndarray:
    """Draw one to four vessels, as channels of absorption in 0..1, coverage and ridge."""
    rng = np.random.default_rng(seed)
    tile = np.zeros((TILE_SIZE**2, 3), np.float32)
    pixels = np.indices((TILE_SIZE, TILE_SIZE)).reshape(2, -1).T[:, ::-1]
    max_width, curvature = sample_log_uniform(rng, *WIDTH_RANGE), MAX_CURVATURE * rng.random() ** 2
    attenuation = sample_log_uniform(rng, 0.03, 0.4)  # per px of blood
    for index in range(rng.integers(1, 5)):
        width = max(max_width * (rng.uniform(0.3, 0.9) if index else 1), 1.3)
        points = _draw_centreline(min(curvature, 0.6 / width), rng)
        distances = KDTree(points).query(pixels, distance_upper_bound=width / 2 + 4)[0]
        is_near = np.isfinite(distances)
        distances = distances[is_near]
        # Beer-Lambert absorption along a cylinder's chords, averaged across each pixel.
        offsets = distances[:, None] + np.linspace(-0.4, 0.4, 5)
        chords = np.sqrt(np.maximum(width**2 - 4 * offsets**2, 0))
        absorption = np.expm1(-attenuation * chords).mean(axis=1) / np.expm1(
            -attenuation * max_width
        )
        if width > 5 and rng.random() < 0.3:  # a central light reflex
            absorption *= 1 - rng.uniform(0.1, 0.5) * np.exp(-((distances / (0.15 * width)) ** 2))
        coverage = np.clip(width / 2 + 0.5 - distances, 0, 1)
        layers = np.c_[absorption * rng.uniform(0.6, 1), coverage, np.exp(-(distances**2) / 2)]
        tile[is_near] = np.maximum(tile[is_near], layers)
    return tile.reshape(TILE_SIZE, TILE_SIZE, 3)


def _draw_centreline(curvature: float, rng: Generator) -> np.ndarray:
    """Draw a curve across a tile as rows of (x, y), with about this RMS `curvature` in 1/px."""
    point_count = int(3 * TILE_SIZE / STEP)
    headings = gaussian_filter1d(rng.normal(size=point_count), rng.uniform(4, 14) / STEP)
    headings *= min((curvature + 0.004) * STEP / np.diff(headings).std(), 1 / headings.std())
    points = np.cumsum(STEP * np.exp(1j * (headings + rng.uniform(0, 2 * np.pi))))
    points += complex(*rng.uniform(0.2, 0.8, 2) * TILE_SIZE) - points[point_count // 2]
    return np.c_[points.real, points.imag]
