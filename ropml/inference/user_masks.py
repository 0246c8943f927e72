"""Vessel maps from the user's own masks."""

import numpy as np

from ropml.cohort import ImportedCohort
from ropml.images import quantize_to_uint8, read_mask, read_photo
from ropml.inference.vessel_maps import VesselMap
from ropml.segmentation import WORKING_SIZE, find_frame
from ropml.segmentation.posterior_pole import detect_posterior_pole
from ropml.segmentation.quality import NO_RETINA, assess_quality
from ropml.segmentation.segmenter import find_field_problem


def resample_mask(
    photo: np.ndarray, mask: np.ndarray | None, rectangular_field: bool = False
) -> VesselMap:
    """Resample the user's `mask`, which must have the size of `photo`. It shows no disc.

    The photograph's quality and view are reported, but never make it ungradable.
    """
    if mask is None:
        problem = "no mask"
    elif mask.shape != photo.shape[:2]:
        problem = "mask of another size"
    elif not (frame := find_frame(photo, rectangular_field)):
        problem = NO_RETINA
    elif frame.problem:
        problem = find_field_problem(frame.to_working(photo), frame) or frame.problem
    else:
        working_photo, coverage = frame.to_working(photo), frame.to_working(mask)
        quality = assess_quality(working_photo, frame, coverage)
        return VesselMap(
            quantize_to_uint8(coverage),
            photo=working_photo,
            retina_mask=frame.retina_mask,
            quality_score=quality.score,
            shows_posterior_pole=detect_posterior_pole(coverage, frame.retina_mask, disc=None),
            frame=frame,
        ).attach_motion(quality.motion)
    return VesselMap(np.zeros((WORKING_SIZE, WORKING_SIZE), np.uint8), problem)


def read_photo_and_mask(
    cohort: ImportedCohort, image_id: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return an imported photograph, and the user's mask of it or None."""
    mask_path = cohort.get_mask_path(image_id)
    return read_photo(cohort.get_photo_path(image_id)), read_mask(mask_path) if mask_path else None
