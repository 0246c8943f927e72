"""Editing the vessels that the bundled U-Net finds in a photograph."""

from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from ropml.editing import TracedVessel, UneditablePhotoError, VesselEditor
from ropml.images import ImageSource, read_photo
from ropml.inference.measurement import replace_blank_photo
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import Unmeasurable
from ropml.measures.features import find_segments
from ropml.segmentation import WORKING_SIZE, Frame, load_segmenter
from ropml.segmentation.quality import NO_RETINA


def edit_vessels(
    photo: ImageSource,
    width_factor: float = 1.0,
    curvature_factor: float = 1.0,
    seed: int = 0,
    *,
    rectangular_field: bool = False,
) -> np.ndarray:
    """Widen or narrow, and bend or straighten, the vessels of a retinal photograph.

    The optic disc, the rim and the background stay as they are. With both factors at 1 the result
    is a sham edit: the vessels are removed and rendered again, shifted by about a pixel.

    Args:
        photo: A path, or an 8-bit RGB array of shape (height, width, 3).
        width_factor: Multiplies the vessels' width; from 0.5 to 2.
        curvature_factor: Multiplies their mean absolute curvature; from 0.25 to 4.
        seed: Seeds the small shift that every edit includes.
        rectangular_field: As in `ropml.segment`.

    Returns:
        The edited 8-bit RGB array, of the same shape.

    Raises:
        InputError: If a factor is outside its range, or the photograph cannot be graded.

    Examples:
        >>> from ropml.synthetic import draw_retina
        >>> edit_vessels(draw_retina(0.3, 0.3, seed=0).photo, width_factor=1.3).shape
        (480, 640, 3)
    """
    editor = create_vessel_editor(
        read_photo(photo), require_posterior_pole=False, rectangular_field=rectangular_field
    )
    return editor.edit(width_factor, curvature_factor, seed)


def create_vessel_editor(
    photo: np.ndarray, require_posterior_pole: bool = True, rectangular_field: bool = False
) -> VesselEditor:
    """Segment and trace an 8-bit RGB photograph once, for any number of edits."""
    segmentation = load_segmenter().segment_in_working_frame(photo, rectangular_field)
    return create_editor_from_map(
        photo, segmentation.frame, VesselMap.from_segmentation(segmentation, require_posterior_pole)
    )


def create_editor_from_map(
    photo: np.ndarray, frame: Frame | None, vessel_map: VesselMap
) -> VesselEditor:
    """Return an editor of `photo`, in its own pixels, for the vessels in `vessel_map`.

    Raises:
        UneditablePhotoError: If the photograph is ungradable, or no vessel can be traced.
    """
    if frame is None or vessel_map.problem:
        raise UneditablePhotoError(vessel_map.problem or NO_RETINA)
    disc_mask = np.zeros(frame.retina_mask.shape, np.float32)
    if vessel_map.disc and vessel_map.disc_diameter:
        center = np.rint(vessel_map.disc).astype(int).tolist()
        cv2.circle(disc_mask, center, round(vessel_map.disc_diameter / 2), 1, -1)
    try:
        vessels = _trace_vessels(vessel_map.pixels / np.float32(255), frame)
    except Unmeasurable as error:
        raise UneditablePhotoError(str(error)) from error
    return VesselEditor(
        photo,
        vessels,
        retina_mask=frame.to_photo(frame.retina_mask.astype(np.float32)) > 0.5,
        disc_mask=frame.to_photo(disc_mask) > 0.5,
        spacing=1 / frame.scale,
        vessel_map=frame.to_photo(vessel_map.pixels),
    )


def create_map_editor(photo: np.ndarray, frame: Frame, vessel_map: VesselMap) -> VesselEditor:
    """Return an editor in the working frame, whose `edit_map` replaces `vessel_map.pixels`."""
    working_photo = replace_blank_photo(frame.to_working(photo), vessel_map.pixels)
    return create_editor_from_map(working_photo, _convert_to_working(frame), vessel_map)


def _convert_to_working(frame: Frame) -> Frame:
    """Return the frame of `frame.to_working(photo)`, for which resampling changes nothing."""
    bounds = (np.array(frame.lit_bounds) - [frame.left, frame.top] * 2) * np.tile(
        frame.axis_scales, 2
    )
    left, top, right, bottom = np.rint(bounds).astype(int).tolist()
    return replace(
        frame,
        shape=(WORKING_SIZE, WORKING_SIZE),
        left=0,
        top=0,
        width=WORKING_SIZE,
        height=WORKING_SIZE,
        lit_bounds=(left, top, right, bottom),
    )


def _trace_vessels(vessel_map: np.ndarray, frame: Frame) -> list[TracedVessel]:
    """Trace a map in the working frame, and return its vessels in the photograph's pixels."""
    segments = find_segments(vessel_map)
    points = frame.points_to_photo(segments.mask_points) @ [1, 1j]
    vessels = []
    for start, stop in pairwise(segments.lines.bounds):
        steps = np.gradient(segments.mask_points[start:stop], axis=0)
        tangents = steps / np.hypot(*steps.T)[:, None]
        widths = frame.widths_to_photo(segments.widths[start:stop], tangents)
        vessels.append(TracedVessel(points[start:stop], float(widths.mean())))
    return vessels
