"""Every vessel measure of one photograph, for `ropml.measure_photo` and `ropml measure`."""

import os
from typing import Any

import numpy as np
import pandas as pd

from ropml.deidentification import deidentify_photo
from ropml.errors import InputError
from ropml.images import ImageSource, read_mask, read_photo
from ropml.inference.measurement import Measurement, measure_features
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import CATALOGUE, Unmeasurable
from ropml.measures.major_vessels import NO_MAJOR_VESSELS, list_measure_names
from ropml.segmentation import load_segmenter
from ropml.segmentation.segmenter import override_problem

MAX_MASK_OVERLAP = 0.5  # of the smaller mask; arteries and veins overlap only where they cross
MIN_MASK_COVERAGE = 0.1  # of a working pixel, which keeps a thin line in a large mask connected


class InvalidMaskError(InputError):
    """An artery or vein mask is unreadable, or does not match the photograph or the other mask."""


def list_columns(has_masks: bool) -> list[str]:
    """Return the index of `measure_photo`, with or without artery and vein masks."""
    return [*list_measure_names(has_masks), *CATALOGUE]


def measure_photo(
    photo: ImageSource,
    *,
    artery_mask: ImageSource | None = None,
    vein_mask: ImageSource | None = None,
    weights: str | os.PathLike[str] | None = None,
    rectangular_field: bool = False,
) -> pd.Series:
    """De-identify and segment a photograph, and measure its vessels.

    Lengths are in working pixels, as in a study: the field of view is 640 across.

    Args:
        photo: A path, or an RGB array of shape (height, width, 3).
        artery_mask: A path or an array of the photograph's size that marks the arteries. It labels
            the segmented vessels, so the width of its strokes does not matter.
        vein_mask: The same for the veins. Give both masks or neither.
        weights: A .keras file from the segmenter pipeline, or None for the bundled weights.
        rectangular_field: As in `ropml.segment`.

    Returns:
        A float series with `major_width` in px, `major_tortuosity` in rad/px and the 143 features.
            The masks add `venous_width` and `arterial_tortuosity`. Each of those four is also given
            for the image's quadrants around the disc (`_upper_left` to `_lower_right`), and in disc
            diameters (`_dd`). Values that need a disc are NaN without one, as are those of a
            quadrant or a mask with too little vessel.

    Raises:
        Unmeasurable: If the photograph is ungradable, or shows too little posterior pole. The
            message states the reason.
        InputError: If a file cannot be read, or the masks are invalid.

    Examples:
        >>> from ropml.synthetic import draw_retina
        >>> normal, plus = (measure_photo(draw_retina(s, s, seed=0).photo) for s in (0.1, 0.9))
        >>> (plus > normal)[["major_width", "major_tortuosity"]].tolist()
        [True, True]
    """
    row = measure_photo_row(photo, artery_mask, vein_mask, weights, rectangular_field)
    if row["problem"]:
        raise Unmeasurable(row["problem"])
    return pd.Series(row).reindex(list_columns(artery_mask is not None)).astype(float)


def measure_photo_row(
    photo: ImageSource,
    artery_mask: ImageSource | None = None,
    vein_mask: ImageSource | None = None,
    weights: str | os.PathLike[str] | None = None,
    rectangular_field: bool = False,
) -> dict[str, Any]:
    """Return `problem`, `QUALITY_COLUMNS` and the defined values of `measure_photo`."""
    pixels = read_photo(photo)
    masks = _read_artery_vein_masks(artery_mask, vein_mask, pixels.shape[:2])
    segmenter = load_segmenter(weights)
    deidentified = deidentify_photo(pixels)
    segmentation = segmenter.segment_in_working_frame(deidentified.pixels, rectangular_field)
    vessel_map = VesselMap.from_segmentation(segmentation)
    vessel_map = override_problem(vessel_map, deidentified.problem)
    if masks is not None and (frame := segmentation.frame):
        arteries, veins = (frame.to_working(mask) > MIN_MASK_COVERAGE for mask in masks)
        masks = arteries, veins
    measurement = measure_features(vessel_map, masks)
    if not (measurement.problem or "major_width" in measurement.features):
        measurement = Measurement(NO_MAJOR_VESSELS)
    return measurement.to_row() | vessel_map.get_quality()


def _read_artery_vein_masks(
    artery_mask: ImageSource | None, vein_mask: ImageSource | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray] | None:
    if artery_mask is None and vein_mask is None:
        return None
    if artery_mask is None or vein_mask is None:
        raise InputError("Expected both artery_mask and vein_mask, or neither; received one.")
    try:
        arteries, veins = read_mask(artery_mask) > 0.5, read_mask(vein_mask) > 0.5
    except InputError as error:
        raise InvalidMaskError(str(error)) from error
    for name, mask in (("artery", arteries), ("vein", veins)):
        if mask.shape != shape:
            raise InvalidMaskError(
                f"The {name} mask is {mask.shape[1]}×{mask.shape[0]} px; expected the "
                f"photograph's size, {shape[1]}×{shape[0]}."
            )
    overlap = (arteries & veins).sum() / max(min(arteries.sum(), veins.sum()), 1)
    if overlap > MAX_MASK_OVERLAP:
        raise InvalidMaskError(
            f"The artery and vein masks overlap by {overlap:.0%}; expected at most "
            f"{MAX_MASK_OVERLAP:.0%}. Split a label map into one mask for each class."
        )
    return arteries, veins
