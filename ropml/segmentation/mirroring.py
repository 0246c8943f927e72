"""The working frame of a photograph that was processed as its mirror image."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ropml.images.mirroring import mirror_image
from ropml.segmentation.frame import Frame, find_frame

FRAME_COLUMN = "frame"  # of segmentation.parquet, with `Frame.to_json`


def mirror_frame(frame: Frame) -> Frame:
    """Return `frame` in the coordinates of its photograph's mirror image."""
    width, (left, top, right, bottom) = frame.shape[1], frame.lit_bounds
    return replace(
        frame,
        left=width - frame.left - frame.width,
        lit_bounds=(width - right, top, width - left, bottom),
        oblique_edges=tuple((-a, b, c + a * (width - 1)) for a, b, c in frame.oblique_edges),
    )


def find_oriented_frame(photo: np.ndarray, is_mirrored: bool) -> Frame | None:
    """Return the frame of `photo`, detected in its mirror image if `is_mirrored`."""
    if not is_mirrored:
        return find_frame(photo)
    frame = find_frame(mirror_image(photo))
    return frame and mirror_frame(frame)


def read_stored_frame(row: Mapping[Any, Any]) -> Frame | None:
    """Return the frame in a `row` of segmentation.parquet. Earlier studies store none."""
    text = row.get(FRAME_COLUMN)
    return Frame.from_json(text) if isinstance(text, str) else None


def resample_photo(photo: np.ndarray, frame: Frame, is_mirrored: bool) -> np.ndarray:
    """Return `frame.to_working(photo)`, rounded as for its mirror image if `is_mirrored`."""
    if not is_mirrored:
        return frame.to_working(photo)
    return mirror_image(mirror_frame(frame).to_working(mirror_image(photo)))


def resample_usable_photo(
    photo: np.ndarray, row: Mapping[Any, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the working photograph and retina mask for a `row` of segmentation.parquet."""
    is_mirrored = row.get("is_mirrored", False)
    frame = read_stored_frame(row) or find_oriented_frame(photo, is_mirrored)
    assert frame is not None  # every usable photograph has a field
    return resample_photo(photo, frame, is_mirrored), frame.retina_mask
