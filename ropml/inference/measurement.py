"""The features of one vessel map."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from ropml.images.mirroring import mirror_image
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import Unmeasurable
from ropml.measures.features import MaskTracer, Segments, compute_features
from ropml.measures.major_vessels import measure_major_vessels
from ropml.segmentation.motion_blur import estimate_motion
from ropml.segmentation.posterior_pole import locate_convergence

BACKGROUND_KERNEL_SIZE = 25  # working pixels, of the median filter that removes the vessels
MIN_VESSEL_CONTRAST = 0.5  # 8-bit levels; below it, a photograph does not show a mask's vessels
# The median filter is slow, and a subsample suffices where the contrast is far above that limit.
SUBSAMPLING_STRIDE, MIN_SUBSAMPLED_CONTRAST = 3, 2.0
RENDERED_BACKGROUND_LEVEL, RENDERED_DENSITY, RENDERED_BLUR_SIGMA = 200, 0.5, 1.0


@dataclass(frozen=True)
class Measurement:
    """The vessel features of one photograph, or the reason why it has none.

    Attributes:
        problem: Why the photograph is ungradable, or "" if it is gradable.
        features: The defined features by name. Lengths are in working pixels.
        segments: The entire map's, in its segmented orientation. None if it was not traced.
    """

    problem: str = ""
    features: Mapping[str, float] = field(default_factory=dict)
    segments: Segments | None = field(default=None, compare=False, repr=False)

    def to_row(self) -> dict[str, Any]:
        """Return `problem` and the features, as features.parquet stores them."""
        return {"problem": self.problem, **self.features}


def measure_features(
    vessel_map: VesselMap, artery_vein_masks: tuple[np.ndarray, np.ndarray] | None = None
) -> Measurement:
    """Measure `vessel_map`, or pass on its `problem`.

    If the map has a `photo`, the major vessels are measured too. Where there are none, those
    measures are omitted and the photograph stays gradable, since no classifier requires them.

    Args:
        vessel_map: The map to measure.
        artery_vein_masks: Two boolean masks in the working frame that label its vessels, or None.
    """
    if vessel_map.problem:
        return Measurement(vessel_map.problem)
    try:
        return _measure_map(vessel_map, artery_vein_masks, with_features=True)
    except Unmeasurable as error:
        return Measurement(str(error))


def measure_major_features(vessel_map: VesselMap) -> dict[str, float]:
    """Return the defined major-vessel measures: none without a `photo`, or without such vessels."""
    try:
        return dict(_measure_map(vessel_map, None, with_features=False).features)
    except Unmeasurable:
        return {}


def _measure_map(
    vessel_map: VesselMap, masks: tuple[np.ndarray, np.ndarray] | None, with_features: bool
) -> Measurement:
    """Measure the major vessels and, if `with_features`, the 143 features, from one skeleton."""
    if vessel_map.is_mirrored:
        masks = masks and (mirror_image(masks[0]), mirror_image(masks[1]))
        measurement = _measure_map(vessel_map.mirror(), masks, with_features)
        features = {_swap_sides(name): value for name, value in measurement.features.items()}
        return replace(measurement, features=features)
    coverage, retina_mask = vessel_map.pixels / np.float32(255), vessel_map.retina_mask
    disc, diameter = vessel_map.disc, vessel_map.disc_diameter
    tracer, segments = MaskTracer(coverage), None
    values = compute_features(tracer.find_segments(disc, diameter)) if with_features else {}
    if vessel_map.photo is not None and retina_mask is not None:
        photo = replace_blank_photo(vessel_map.photo, vessel_map.pixels)
        motion, estimate = 0j, vessel_map.motion_estimate
        if photo is vessel_map.photo:
            motion = estimate.motion if estimate else estimate_motion(photo, retina_mask)
        convergence = None if disc else locate_convergence(coverage, retina_mask)
        with suppress(Unmeasurable):
            segments = tracer.find_segments()
            values |= measure_major_vessels(
                photo, retina_mask, segments, disc, diameter, masks, motion, convergence
            )
    features = {name: float(value) for name, value in values.items() if not math.isnan(value)}
    return Measurement(features=features, segments=segments)


def replace_blank_photo(photo: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the working-frame `photo`, or a rendering of the 8-bit map if it shows no vessels.

    A user's mask is accepted whatever its photograph's quality, and a profile fitted to a
    featureless photograph would give an arbitrary width.
    """
    for stride, min_contrast in (
        (SUBSAMPLING_STRIDE, MIN_SUBSAMPLED_CONTRAST),
        (1, MIN_VESSEL_CONTRAST),
    ):
        green, weights = photo[::stride, ::stride, 1].copy(), pixels[::stride, ::stride]
        background = cv2.medianBlur(green, math.ceil(BACKGROUND_KERNEL_SIZE / stride))
        contrasts = background.astype(np.float32) - green
        if weights.any() and np.average(contrasts, weights=weights) >= min_contrast:
            return photo
    return _render_vessels(pixels / np.float32(255))


def _swap_sides(name: str) -> str:
    """Return the name of a quadrant's measure in the mirror image."""
    return re.sub("left|right", lambda side: "right" if side[0] == "left" else "left", name)


def _render_vessels(coverage: np.ndarray) -> np.ndarray:
    """Return an 8-bit RGB photograph whose vessels have the widths of `coverage`."""
    densities = RENDERED_DENSITY * cv2.GaussianBlur(coverage, (0, 0), RENDERED_BLUR_SIGMA)
    levels = np.rint(RENDERED_BACKGROUND_LEVEL * np.exp(-densities)).astype(np.uint8)
    return cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)
