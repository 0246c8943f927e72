"""A photograph's vessel map in the working frame, from the U-Net or the user's mask."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ropml.images import quantize_to_uint8
from ropml.images.mirroring import mirror_image
from ropml.segmentation.frame import WORKING_SIZE
from ropml.segmentation.mirroring import (
    FRAME_COLUMN,
    find_oriented_frame,
    mirror_frame,
    read_stored_frame,
    resample_photo,
)
from ropml.segmentation.posterior_pole import NO_POSTERIOR_POLE

if TYPE_CHECKING:
    from ropml.segmentation import Frame, WorkingSegmentation

SEGMENTER_FILE_NAME = "segmenter.keras"
DISC_COLUMNS = ["disc_x", "disc_y", "disc_diameter"]
QUALITY_COLUMNS = ["quality_score", "shows_posterior_pole"]


class MotionEstimate(NamedTuple):
    """A result of `estimate_motion`, in the segmented orientation, and the arrays it describes."""

    motion: complex
    photo: np.ndarray
    retina_mask: np.ndarray


@dataclass(frozen=True, eq=False)
class VesselMap:
    """The vessels and the optic disc of one photograph, in the working frame.

    Attributes:
        pixels: Vessel coverage as uint8, of shape (WORKING_SIZE, WORKING_SIZE).
        problem: Why the photograph is ungradable, or "" if it is gradable.
        disc: The (x, y) centre of the optic disc in working pixels, or None if it is unknown.
        disc_diameter: In working pixels, or None if it is unknown.
        photo: The 8-bit RGB photograph in the working frame, or None for a stored map.
        retina_mask: Boolean, of the shape of `pixels`. None if `photo` is.
        quality_score: As in `Segmentation`.
        shows_posterior_pole: As in `Segmentation`.
        is_mirrored: Whether the photograph's mirror image was segmented, and is to be measured.
            The other attributes are in the photograph's own orientation regardless.
        frame: The field of view in the original photograph, or None if it is unknown.
        motion_estimate: The quality check's, or None. Replacing `photo` or `retina_mask` drops it.
    """

    pixels: np.ndarray
    problem: str = ""
    disc: tuple[float, float] | None = None
    disc_diameter: float | None = None
    photo: np.ndarray | None = None
    retina_mask: np.ndarray | None = None
    quality_score: float = 0.0
    shows_posterior_pole: bool = False
    is_mirrored: bool = False
    frame: "Frame | None" = None
    motion_estimate: MotionEstimate | None = None

    def __post_init__(self) -> None:
        estimate = self.motion_estimate
        if estimate and not (
            estimate.photo is self.photo and estimate.retina_mask is self.retina_mask
        ):
            object.__setattr__(self, "motion_estimate", None)

    @classmethod
    def from_segmentation(
        cls, segmentation: "WorkingSegmentation", require_posterior_pole: bool = True
    ) -> Self:
        """Quantize the U-Net's output to 8 bits. By default a peripheral view has a `problem`."""
        pixels, problem = quantize_to_uint8(segmentation.vessels), segmentation.problem or ""
        if require_posterior_pole and not segmentation.shows_posterior_pole:
            problem = problem or NO_POSTERIOR_POLE
        vessel_map = cls(
            pixels,
            problem,
            segmentation.disc,
            segmentation.disc_diameter,
            quality_score=segmentation.quality_score,
            shows_posterior_pole=segmentation.shows_posterior_pole,
        )
        if not (frame := segmentation.frame):
            return vessel_map
        return replace(
            vessel_map, photo=segmentation.photo, retina_mask=frame.retina_mask, frame=frame
        ).attach_motion(segmentation.motion)

    @classmethod
    def from_row(cls, pixels: np.ndarray, row: Mapping[Any, Any]) -> Self:
        """Combine stored `pixels` with the output of `to_row`, in which None may be NaN."""
        # Earlier studies lack these columns.
        optional = {name: row[name] for name in (*QUALITY_COLUMNS, "is_mirrored") if name in row}
        optional["frame"] = read_stored_frame(row)
        if pd.isna(row["disc_x"]):
            return cls(pixels, row["problem"], **optional)
        return cls(
            pixels, row["problem"], (row["disc_x"], row["disc_y"]), row["disc_diameter"], **optional
        )

    def mirror(self) -> Self:
        """Return the map of the photograph's mirror image."""
        return replace(
            self,
            pixels=mirror_image(self.pixels),
            disc=self.disc and (WORKING_SIZE - 1 - self.disc[0], self.disc[1]),
            photo=None if self.photo is None else mirror_image(self.photo),
            retina_mask=None if self.retina_mask is None else mirror_image(self.retina_mask),
            is_mirrored=not self.is_mirrored,
            frame=self.frame and mirror_frame(self.frame),
        ).attach_motion(self.motion_estimate.motion if self.motion_estimate else None)

    def find_frame(self, photo: np.ndarray) -> "Frame | None":
        """Return the frame in which this map was computed from `photo`, fitting it if unknown."""
        return self.frame or find_oriented_frame(photo, self.is_mirrored)

    def attach_photo(self, photo: np.ndarray, frame: "Frame | None") -> Self:
        """Return a copy with `photo`, which has its original size, resampled by its `frame`."""
        if not frame:
            return self
        working_photo = resample_photo(photo, frame, self.is_mirrored)
        return replace(self, photo=working_photo, retina_mask=frame.retina_mask, frame=frame)

    def attach_motion(self, motion: complex | None) -> Self:
        """Return a copy with the `motion` that was estimated for `photo`, if there is one."""
        if motion is None or self.photo is None or self.retina_mask is None:
            return self
        return replace(self, motion_estimate=MotionEstimate(motion, self.photo, self.retina_mask))

    def to_row(self) -> dict[str, Any]:
        """Return the photograph's row of segmentation.parquet, without its id."""
        disc_values = (*(self.disc or (None, None)), self.disc_diameter)
        return {
            "problem": self.problem,
            **dict(zip(DISC_COLUMNS, disc_values, strict=True)),
            **self.get_quality(),
            "is_mirrored": self.is_mirrored,
            FRAME_COLUMN: self.frame and self.frame.to_json(),
        }

    def get_quality(self) -> dict[str, Any]:
        """Return the values of `QUALITY_COLUMNS` by name."""
        return {name: getattr(self, name) for name in QUALITY_COLUMNS}
