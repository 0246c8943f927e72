"""Sampling and augmentation of training patches.

A sample has the shape (view_count, size, size, channel_count). Its channels are the network's
inputs, then its targets, then each target's loss weight.
"""

import cv2
import numpy as np
from numpy.random import Generator

from ropml.segmentation.centrelines import RIDGE_AREA
from ropml.segmentation.contrast import build_vessel_input
from ropml.segmentation.degradations import degrade_patch, quantize_levels, sample_log_uniform
from ropml.segmentation.vessel_overlays import sample_overlay

# In a vessel example, after the photograph's RGB levels.
COVERAGE_CHANNEL, CENTRELINE_CHANNEL, WEIGHT_CHANNEL, RETINA_CHANNEL = 3, 4, 5, 6
VESSEL_PATCH_SIZE = 112
DISC_PATCH_SIZE = 96
RIDGE_WEIGHT = 2.0  # a stroke's ridge represents the full width of its vessel


def sample_vessel_patch(example: np.ndarray, rng: Generator) -> np.ndarray:
    """Sample a clean and a degraded view of a patch of an example with true widths."""
    patch = _sample_crop(example, rng, zoom_range=(0.55, 1.35), warp_probability=0.6)
    return _render_views(patch, rng)


def sample_stroke_patch(example: np.ndarray, rng: Generator) -> np.ndarray:
    """Sample both views of a stroke-annotated patch, often with added vessels of known width."""
    patch = _sample_crop(example, rng, zoom_range=(0.75, 1.3), warp_probability=0.55)
    # Interpolation spreads a ridge over two pixels. Keep the nearer, and give the other weight 0.
    ridge_mask = patch[..., COVERAGE_CHANNEL] > 0.45
    patch[..., WEIGHT_CHANNEL] = np.where(
        patch[..., COVERAGE_CHANNEL] > 0, RIDGE_WEIGHT * ridge_mask, patch[..., WEIGHT_CHANNEL]
    )
    patch[..., COVERAGE_CHANNEL] = ridge_mask
    if rng.random() < 0.35:
        transmission, *labels = sample_overlay(VESSEL_PATCH_SIZE, rng)
        patch[..., :3] *= transmission
        for channel, label in zip((COVERAGE_CHANNEL, CENTRELINE_CHANNEL), labels, strict=True):
            patch[..., channel] = np.maximum(
                patch[..., channel], label * patch[..., RETINA_CHANNEL]
            )
        patch[labels[0] > 0.5, WEIGHT_CHANNEL] = 1
    return _render_views(patch, rng)


def _render_views(patch: np.ndarray, rng: Generator) -> np.ndarray:
    """Normalize a clean and a degraded copy of the photograph, and append the same labels."""
    photo, retina_mask = np.ascontiguousarray(patch[..., :3]), patch[..., RETINA_CHANNEL] > 0.999
    inputs = [
        build_vessel_input(levels * retina_mask[..., None], retina_mask)
        for levels in (quantize_levels(photo), degrade_patch(photo, rng))
    ]
    coverage, ridge, weight = cv2.split(patch)[COVERAGE_CHANNEL:RETINA_CHANNEL]
    # A stroke's flanks label the centreline but not the width.
    labels = cv2.merge([coverage, ridge, weight, np.where(ridge > 0.02, np.float32(1), weight)])
    labels[~retina_mask] = 0
    views = np.split(_jitter_colour(np.concatenate(inputs), rng), 2)
    return np.stack([cv2.merge([view, labels]) for view in views])


def sample_disc_patch(example: np.ndarray, rng: Generator) -> np.ndarray:
    """Sample a coarse patch, magnified up to the scale of a narrow-field camera."""
    disc_points = np.argwhere(example[..., 4] > 0.5)[:, ::-1]
    zoom = (
        sample_log_uniform(rng, 0.75, 1.4)
        if rng.random() < 0.6
        else sample_log_uniform(rng, 1.4, 3.6)
    )
    centre = rng.uniform(0.2, 0.8, 2) * len(example)
    if len(disc_points) and rng.random() < 0.7:
        centre = disc_points.mean(axis=0) + rng.uniform(-0.4, 0.4, 2) * DISC_PATCH_SIZE / zoom
    patch = _warp_patch(example, centre, zoom, DISC_PATCH_SIZE, rng)
    image = patch[..., :3]
    if rng.random() < 0.45:  # in haze and in plus disease, only the vessels locate the disc
        other_patch = _warp_patch(
            example, rng.uniform(0.3, 0.7, 2) * len(example), zoom, DISC_PATCH_SIZE, rng
        )
        background = (
            other_patch[..., :3]
            * (1 - _dilate_disc_mask(other_patch, zoom))
            * rng.uniform(0.7, 1.8)
        )
        occlusion_mask = _dilate_disc_mask(patch, zoom) if rng.random() < 0.5 else 1
        image = image + min(rng.uniform(0.7, 1.3), 1) * occlusion_mask * (background - image)
        # A congested disc is darker than the retina around it.
        image -= rng.uniform(0, 1) * cv2.GaussianBlur(patch[..., 4], (0, 0), zoom)[..., None]
    image = _jitter_colour(image, rng)
    if rng.random() < 0.3:  # a bright distractor, like a reflection or an exudate
        spot = np.zeros((DISC_PATCH_SIZE, DISC_PATCH_SIZE), np.float32)
        cv2.circle(
            spot, rng.integers(DISC_PATCH_SIZE, size=2).tolist(), int(rng.integers(2, 9)), 1, -1
        )
        glint = cv2.GaussianBlur(spot, (0, 0), rng.uniform(0.7, 3))
        image += glint[..., None] * rng.uniform(2, 5) * rng.uniform(0.5, 1, 3)
    patch[..., :3] = image.clip(-8, 8)
    patch[..., 3] *= sample_log_uniform(rng, 0.7, 1.7)
    patch[..., 5] = 1  # the padding outside the example is labelled as background
    return patch[None]


def _dilate_disc_mask(patch: np.ndarray, zoom: float) -> np.ndarray:
    return np.minimum(4 * cv2.GaussianBlur(patch[..., 4], (0, 0), 3 * zoom), 1)[..., None]


def _sample_crop(
    example: np.ndarray, rng: Generator, zoom_range: tuple[float, float], warp_probability: float
) -> np.ndarray:
    size, max_offset = VESSEL_PATCH_SIZE, len(example) - VESSEL_PATCH_SIZE
    # Centre on the retina, and on a vessel with probability 0.5: an infant's vessels are sparse.
    candidates = rng.integers(len(example), size=(1000, 2))
    centre = candidates[
        (
            example[
                candidates[:, 1], candidates[:, 0], rng.choice([COVERAGE_CHANNEL, WEIGHT_CHANNEL])
            ]
            > 0
        ).argmax()
    ]
    if rng.random() < warp_probability:
        zoom = sample_log_uniform(rng, *zoom_range)
        patch = _warp_patch(example, centre, zoom, size, rng)
    else:  # interpolation attenuates sensor noise, so some patches are not warped
        zoom = 1
        x, y = np.clip(centre - size // 2, 0, max_offset)
        patch = np.rot90(example[y : y + size, x : x + size], int(rng.integers(4)))
        patch = patch[:: rng.choice([1, -1])].astype(np.float32, order="C")
    # Give the ridge the same profile at every zoom, allowing for the example's existing blur.
    ridge = cv2.GaussianBlur(patch[..., CENTRELINE_CHANNEL], (0, 0), np.sqrt(1 - 0.45 * zoom**2))
    patch[..., CENTRELINE_CHANNEL] = np.minimum(ridge * (RIDGE_AREA / zoom), 1)
    return patch


def _warp_patch(
    example: np.ndarray, centre: np.ndarray, zoom: float, size: int, rng: Generator
) -> np.ndarray:
    """Rotate, flip and scale at random. Occasional elastic deformation adds high curvature."""
    coordinates = np.arange(size, dtype=np.float32) - size / 2
    grid = coordinates * int(rng.choice([1, -1])) + 1j * coordinates[:, None]  # x + iy
    if rng.random() < 0.35:
        knot_count = int(rng.integers(6, 15))
        displacement_std = rng.uniform(0.08, 0.22) * size / knot_count
        knot_displacements = rng.normal(0, displacement_std, (knot_count, knot_count, 2)).astype(
            np.float32
        )
        displacements = cv2.resize(knot_displacements, (size, size), interpolation=cv2.INTER_CUBIC)
        grid += displacements.view(np.complex64)[..., 0]
    grid *= np.exp(2j * np.pi * rng.random()) / zoom
    grid += complex(*centre)
    source_coordinates = grid.view(np.float32).reshape(size, size, 2)
    return cv2.remap(example, source_coordinates, None, cv2.INTER_LINEAR)


def _jitter_colour(image: np.ndarray, rng: Generator) -> np.ndarray:
    if rng.random() < 0.05:  # a monochrome camera
        mixing = np.outer(np.ones(3), [0.2, 0.7, 0.1])
    else:
        mixing = np.diag(np.exp(rng.normal(0, [0.3, 0.1, 0.3])))
        mixing[[0, 2], 1] = rng.normal(0, 0.15, 2)
    return cv2.transform(np.ascontiguousarray(image), mixing * sample_log_uniform(rng, 0.8, 1.25))
